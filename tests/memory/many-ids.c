/* many-ids ENTRY: the kernel numbers the ids of all processes together, so another's listeners make librdmacm's table of
 * ids grow in this one. With no memory for that, a listener and a connect are refused, and a request waits. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/wait.h>

#include "ends.h"

enum { IDS = 1024, TABLE = IDS * sizeof(void *) };
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t);
static atomic_int is_short;
static atomic_long refusals;

static int refused(size_t size) { return is_short && size >= TABLE && ++refusals && (errno = ENOMEM); }
void *malloc(size_t size) { return refused(size) ? NULL : __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return refused(count * size) ? NULL : __libc_calloc(count, size); }

static int is_starved(void) { return is_short; }

struct place { struct sockaddr_in6 address; DAT_CONN_QUAL qualifier; };

static void crowd_and_call(int from_parent)
{
	struct end end = { 0 };
	struct place place;
	DAT_EVENT event;

	EXPECT(read(from_parent, &place, sizeof place) == sizeof place && set_up(&end, memory[0]));
	for (int count = 0; count < IDS; count++)
		EXPECT(listen_at(&end, &(DAT_IA_ATTR){ 0 }, &(DAT_CONN_QUAL){ 0 }));
	EXPECT(!dat_ep_connect(end.ep, (DAT_IA_ADDRESS_PTR)&place.address, place.qualifier, DAT_TIMEOUT_INFINITE, 0, NULL, 0, 0));
	EXPECT(next(end.connections, DAT_CONNECTION_EVENT_ESTABLISHED, &event));
	_exit(read(from_parent, &place, 1));
}

int main(int argc, char **argv)
{
	struct end end = { 0 };
	struct place place;
	DAT_IA_ATTR attributes;
	DAT_EVENT event;
	int to_child[2], status;

	if (argc != 2)
		FAIL("usage: many-ids ENTRY");
	entry = argv[1];
	EXPECT(!pipe(to_child));
	if (!fork())
		close(to_child[1]), crowd_and_call(to_child[0]);
	EXPECT(set_up(&end, memory[0]) && listen_at(&end, &attributes, &place.qualifier));
	memcpy(&place.address, attributes.ia_address_ptr, sizeof place.address);

	is_short = 1;
	long before = refusals;
	EXPECT(write(to_child[1], &place, sizeof place) == sizeof place);
	while (refusals == before)
		EXPECT(!usleep(10000) && !waitpid(-1, &status, WNOHANG));
	EXPECT(!next(end.connections, DAT_CONNECTION_REQUEST_EVENT, &event));
	/* An event thread that did not rest would try thousands of times meanwhile. */
	EXPECT(refusals - before < 200);
	EXPECT(IS_REFUSED(dat_psp_create(end.ia, place.qualifier + 2 * IDS, end.connections, DAT_PSP_CONSUMER_FLAG, &(DAT_PSP_HANDLE){ 0 })));
	EXPECT(IS_REFUSED(dat_ep_connect(end.ep, attributes.ia_address_ptr, place.qualifier, 1000000, 0, NULL, 0, 0)));

	is_short = 0;
	EXPECT(next(end.connections, DAT_CONNECTION_REQUEST_EVENT, &event));
	EXPECT(!dat_cr_accept(event.event_data.cr_arrival_event_data.cr_handle, end.ep, 0, NULL));
	EXPECT(next(end.connections, DAT_CONNECTION_EVENT_ESTABLISHED, &event));
	EXPECT(!close(to_child[1]) && wait(&status) > 0 && !status && !dat_ia_close(end.ia, DAT_CLOSE_ABRUPT_FLAG));
	puts("passed");
}
