/* lost-mapping ENTRY: an EVD and an SRQ that are in use cannot be mapped as they grow. The calls are refused, and the
 * receives and completions that the queues hold are all still there. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "ends.h"

enum { MESSAGES = 5, LARGER = 16000 };
/* A device's queues are shared mappings. */
static atomic_size_t largest = SIZE_MAX;

void *mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset)
{
	if (flags & MAP_SHARED && size > largest)
		return errno = ENOMEM, MAP_FAILED;
	return (void *)syscall(SYS_mmap, at, size, protection, flags, fd, offset);
}

static int is_starved(void) { return 0; }

static void post_receive(struct end *end, int number)
{
	EXPECT(!dat_srq_post_recv(end->srq, 1, &end->local, (DAT_DTO_COOKIE){ .as_64 = number }));
}

static void send_to_far(struct end *near)
{
	EXPECT(!dat_ep_post_send(near->ep, 0, NULL, (DAT_DTO_COOKIE){ 0 }, 0) && completes(near));
}

static void expect_receive(struct end *end, int number)
{
	DAT_EVENT event;
	EXPECT(next(end->transfers, DAT_DTO_COMPLETION_EVENT, &event));
	DAT_DTO_COMPLETION_EVENT_DATA *data = &event.event_data.dto_completion_event_data;
	EXPECT(!data->status && data->user_cookie.as_64 == (DAT_UINT64)number);
}

static void run(size_t limit)
{
	struct end near = { 0 }, far = { 0 };
	DAT_EP_PARAM usual;

	EXPECT(set_up(&near, memory[0]) && set_up(&far, memory[1]));
	EXPECT(!dat_ep_query(far.ep, DAT_EP_FIELD_ALL, &usual));
	usual.ep_attr.max_recv_iov = 1;
	EXPECT(!dat_ep_create_with_srq(far.ia, far.pz, far.transfers, far.transfers, far.connections, far.srq, &usual.ep_attr, &far.ep));
	EXPECT(join(&near, &far));
	for (int number = 0; number < MESSAGES - 1; number++)
		post_receive(&far, number);
	send_to_far(&near), send_to_far(&near);

	largest = limit;
	EXPECT(IS_REFUSED(dat_evd_resize(far.transfers, LARGER)));
	EXPECT(IS_REFUSED(dat_srq_resize(far.srq, LARGER)));
	send_to_far(&near);
	if (!limit) {
		dat_evd_wait(far.transfers, 1000, MESSAGES, &(DAT_EVENT){ 0 }, &(DAT_COUNT){ 0 });
		EXPECT(IS_REFUSED(dat_srq_post_recv(far.srq, 1, &far.local, (DAT_DTO_COOKIE){ 0 })));
		largest = SIZE_MAX;
	}
	post_receive(&far, MESSAGES - 1);
	send_to_far(&near);
	expect_receive(&far, 0);

	largest = SIZE_MAX;
	EXPECT(!dat_evd_resize(far.transfers, LARGER) && !dat_srq_resize(far.srq, LARGER));
	send_to_far(&near);
	for (int number = 1; number < MESSAGES; number++)
		expect_receive(&far, number);
	EXPECT(!dat_ia_close(near.ia, DAT_CLOSE_ABRUPT_FLAG) && !dat_ia_close(far.ia, DAT_CLOSE_ABRUPT_FLAG));
}

int main(int argc, char **argv)
{
	if (argc != 2)
		FAIL("usage: lost-mapping ENTRY");
	entry = argv[1];
	/* With room for each queue as it was, and then for none. */
	run(768 << 10);
	run(0);
	puts("passed");
}
