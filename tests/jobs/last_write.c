/* last_write ENTRY exit|_exit|exec|stop LENGTH...: a process posts many runs of writes that ask for no completion, then
 * one more write, and ends or stops at once. That write must land. */
#define _GNU_SOURCE
#include "../verbs/side.h"
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

enum { ROUNDS = 120, FLAG = 700, RUN = 1024, LARGEST = 8 << 20 };

/* What the target tells the sender. */
static struct { struct card card; DAT_RMR_TRIPLET last; _Atomic int is_ready; struct card senders; } *shared;

/* Writes that ask for no completion keep their places in the queue. */
static struct side open_with_room(char *entry)
{
	static DAT_EP_PARAM usual;
	struct side side = open_side(entry);
	alarm(30);
	make_endpoint(&side);
	OK(dat_ep_query(side.ep, DAT_EP_FIELD_ALL, &usual));
	usual.ep_attr.max_request_dtos = 5 * ROUNDS;
	side.attributes = &usual.ep_attr;
	return side;
}

static DAT_LMR_TRIPLET large_region(struct side *side, DAT_RMR_TRIPLET *remote)
{
	DAT_LMR_TRIPLET local = { (DAT_VADDR)calloc(1, LARGEST), LARGEST, 0 };
	DAT_LMR_HANDLE lmr;
	*remote = (DAT_RMR_TRIPLET){ local.virtual_address, LARGEST, 0 };
	OK(dat_lmr_create(side->ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){ .for_va = (void *)local.virtual_address }, LARGEST,
			  side->pz, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &lmr, &local.lmr_context, &remote->rmr_context, NULL, NULL));
	return local;
}

static void put(struct side *side, DAT_LMR_TRIPLET local, DAT_RMR_TRIPLET remote)
{
	OK(dat_ep_post_rdma_write(side->ep, 1, &local, (DAT_DTO_COOKIE){ 0 }, &remote, DAT_COMPLETION_SUPPRESS_FLAG));
}

static void put_flag(struct side *side, struct card *peer, int round)
{
	side->memory[RUN + FLAG - 1] = round;
	put(side, segment(side, RUN, FLAG), peer->memory);
}

/* It polls as Intel MPI does. */
static void await_flag(struct side *side, int round)
{
	for (DAT_EVENT event; ((volatile unsigned char *)side->memory)[FLAG - 1] != round; sched_yield())
		dat_evd_dequeue(side->requests, &event);
}

static void send_and_end(char *entry, const char *ending, size_t length)
{
	struct side side = open_with_room(entry);
	DAT_RMR_TRIPLET unused, elsewhere;
	DAT_LMR_TRIPLET last = large_region(&side, &unused);
	memset((void *)last.virtual_address, 1, last.segment_length = length);
	while (!shared->is_ready)
		usleep(1000);
	shared->senders = side.card;
	request(&side, &shared->card);
	expect(side.connections, DAT_CONNECTION_EVENT_ESTABLISHED);
	elsewhere = shared->card.memory;
	elsewhere.virtual_address += 2 * RUN;
	elsewhere.segment_length -= 2 * RUN;
	for (int round = 1; round <= ROUNDS; round++) {
		for (int count = 0; count < 3; count++)
			put(&side, segment(&side, 2 * RUN, length < MEMORY / 2 ? length : 64), elsewhere);
		put_flag(&side, &shared->card, round);
		await_flag(&side, round);
	}
	put(&side, last, shared->last);
	if (!strcmp(ending, "exit"))
		exit(0);
	if (!strcmp(ending, "exec"))
		execl("/bin/true", "true", NULL);
	if (!strcmp(ending, "stop"))
		raise(SIGSTOP);
	_exit(0);
}

static void receive(char *entry, size_t length)
{
	struct side side = open_with_room(entry);
	volatile char *last = (void *)large_region(&side, &shared->last).virtual_address;
	shared->card = side.card;
	shared->is_ready = 1;
	accept_request(&side);
	expect(side.connections, DAT_CONNECTION_EVENT_ESTABLISHED);
	for (int round = 1; round <= ROUNDS; round++) {
		await_flag(&side, round);
		put_flag(&side, &shared->senders, round);
	}
	for (double began = seconds(); !last[length - 1]; usleep(1000))
		if (seconds() - began > 10)
			FAIL("a last write of %zu bytes never landed", length);
	for (size_t index = 0; index < length; index++)
		if (last[index] != 1)
			FAIL("byte %zu of %zu never landed", index, length);
	_exit(0);
}

int main(int argc, char **argv)
{
	for (int index = 3, status; index < argc; index++) {
		shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
		pid_t target = fork();
		if (!target)
			receive(argv[1], atol(argv[index]));
		pid_t sender = fork();
		if (!sender)
			send_and_end(argv[1], argv[2], atol(argv[index]));
		waitpid(target, &status, 0);
		kill(sender, SIGKILL);
		waitpid(sender, NULL, 0);
		if (status)
			return 1;
	}
	puts("last_write: passed");
}
