/* One of two processes that trade checked sends, writes and reads until they are told to finish.
 *
 *   dat_traffic FOLDER SEED LEAST MOST REST ENTRY 0|1
 *
 * rank.h explains the first five. Rank 0 calls rank 1, and one that is asked to pause does so in the handshake.
 * Nothing here has a deadline, so that no stop is too long. Each operation must complete once, and in its turn. */
#include "../verbs/side.h"
#include "rank.h"

/* Buffers, which number the messages too. A read's is the peer's EXPOSED, and a write's the peer's WRITTEN. */
enum { SENDS = 3, SENT = 0, WRITTEN = SENT + SENDS, EXPOSED, RECEIVED, LANDED = RECEIVED + SENDS, FETCHED, BUFFERS };
enum { ORDER_OUT = BUFFERS, ORDER_IN, QUEUE = 8, NAP_US = 200000 };
enum kind { RECEIVE, REQUEST };

static struct side side;
static struct card peer;
static size_t stride;
static uint64_t posted[2], completed[2];
static size_t due_length[QUEUE];

static void *buffer(int number)
{
	return side.memory + number * stride;
}

static DAT_LMR_TRIPLET *local(int number, size_t length)
{
	static DAT_LMR_TRIPLET triplet;
	triplet = segment(&side, number * stride, length);
	return &triplet;
}

static DAT_RMR_TRIPLET *remote(int number, size_t length)
{
	static DAT_RMR_TRIPLET triplet;
	triplet = (DAT_RMR_TRIPLET){ peer.memory.virtual_address + number * stride, length, peer.memory.rmr_context };
	return &triplet;
}

static DAT_DTO_COOKIE cookie(enum kind kind)
{
	return (DAT_DTO_COOKIE){ .as_64 = posted[kind]++ * 2 + kind };
}

static void register_buffers(void)
{
	DAT_LMR_HANDLE lmr;
	DAT_VLEN length;
	DAT_VADDR address;

	stride = (most + GUARD + 7) / 8 * 8;
	size_t size = ORDER_IN * stride + sizeof(enum order);
	if (!(side.memory = calloc(1, size)))
		FAIL("no memory for %zu bytes", size);
	OK(dat_lmr_create(side.ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){ .for_va = side.memory }, size,
			  side.pz, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &lmr, &side.local_key,
			  &side.card.memory.rmr_context, &length, &address));
	side.card.memory.virtual_address = (DAT_VADDR)side.memory;
}

/* Returns once the peer has got as far. */
static void swap_cards(const char *name)
{
	int file = openat(folder, file_of(name, rank), O_WRONLY | O_CREAT, 0644);
	if (write(file, &side.card, sizeof side.card) != sizeof side.card || close(file))
		FAIL("cannot write %s", file_of(name, rank));
	while ((file = openat(folder, file_of(name, !rank), O_RDONLY)) < 0)
		usleep(NAP_US);
	while (pread(file, &peer, sizeof peer, 0) != sizeof peer)
		usleep(NAP_US);
	close(file);
}

static DAT_EVENT next_event(DAT_EVD_HANDLE evd)
{
	DAT_EVENT event;
	DAT_COUNT more;
	OK(dat_evd_wait(evd, DAT_TIMEOUT_INFINITE, 1, &event, &more));
	return event;
}

static void fail_with(DAT_EVENT event)
{
	FAIL("rank %d, round %u: connection event %#x%s", rank, rounds, event.event_number,
	     event.event_number == DAT_CONNECTION_EVENT_BROKEN ? ", BROKEN" : "");
}

static void await_connection(DAT_EVENT_NUMBER number)
{
	DAT_EVENT event = next_event(side.connections);
	if (event.event_number != number)
		fail_with(event);
}

static void connect_ranks(void)
{
	/* Before the request comes, before it is accepted, or before the accept is confirmed. */
	unsigned moment = mix(seed, 0) % 3;

	make_endpoint(&side);
	swap_cards("card");
	if (rank == 0) {
		OK(dat_ep_connect(side.ep, (DAT_IA_ADDRESS_PTR)&peer.address, peer.qualifier, DAT_TIMEOUT_INFINITE, 0,
				  NULL, DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
	} else {
		if (moment == 0)
			pause_if_asked();
		DAT_CR_HANDLE call = next_event(side.requests).event_data.cr_arrival_event_data.cr_handle;
		if (moment == 1)
			pause_if_asked();
		OK(dat_cr_accept(call, side.ep, 0, NULL));
	}
	pause_if_asked();
	await_connection(DAT_CONNECTION_EVENT_ESTABLISHED);
}

static void complete_all(void)
{
	while (completed[RECEIVE] < posted[RECEIVE] || completed[REQUEST] < posted[REQUEST]) {
		DAT_DTO_COMPLETION_EVENT_DATA done = next_event(side.transfers).event_data.dto_completion_event_data;
		uint64_t kind = done.user_cookie.as_64 % 2, number = done.user_cookie.as_64 / 2;
		if (done.status != DAT_DTO_SUCCESS) {
			fprintf(stderr, "rank %d: an operation ended with status %d\n", rank, done.status);
			fail_with(next_event(side.connections));
		}
		if (number != completed[kind]++ || number >= posted[kind])
			FAIL("rank %d, round %u: a completion came twice, or out of turn", rank, rounds);
		if (kind == RECEIVE && done.transfered_length != due_length[number % QUEUE])
			FAIL("rank %d: %u bytes came, not %zu", rank, done.transfered_length, due_length[number % QUEUE]);
	}
}

static void post_send(int number, size_t length)
{
	OK(dat_ep_post_send(side.ep, 1, local(number, length), cookie(REQUEST), 0));
}

static void post_receive(int number, size_t room, size_t length)
{
	due_length[posted[RECEIVE] % QUEUE] = length;
	OK(dat_ep_post_recv(side.ep, 1, local(number, room), cookie(RECEIVE), 0));
}

/* The peer's sends say that its write has landed, and that there is something to read. */
static void trade(void)
{
	struct message written = message_of(rank, WRITTEN), fetched = message_of(!rank, EXPOSED);

	for (int number = SENT; number <= EXPOSED; number++)
		fill(buffer(number), message_of(rank, number));
	OK(dat_ep_post_rdma_write(side.ep, 1, local(WRITTEN, written.length), cookie(REQUEST),
				  remote(LANDED, written.length), 0));
	for (int i = 0; i < SENDS; i++)
		post_send(SENT + i, message_of(rank, SENT + i).length);
	/* So the receives are late on at least one side. */
	rest();
	for (int i = 0; i < SENDS; i++) {
		guard(buffer(RECEIVED + i), message_of(!rank, SENT + i));
		post_receive(RECEIVED + i, most, message_of(!rank, SENT + i).length);
	}
	complete_all();
	for (int i = 0; i < SENDS; i++)
		verify(buffer(RECEIVED + i), message_of(!rank, SENT + i), "a send");
	verify(buffer(LANDED), message_of(!rank, WRITTEN), "a write");

	guard(buffer(FETCHED), fetched);
	OK(dat_ep_post_rdma_read(side.ep, 1, local(FETCHED, fetched.length), cookie(REQUEST),
				 remote(EXPOSED, fetched.length), 0));
	complete_all();
	verify(buffer(FETCHED), fetched, "a read");
}

/* Also tells the peer that it may write the next round's data. */
static enum order agree(void)
{
	enum order *mine = buffer(ORDER_OUT), *theirs = buffer(ORDER_IN);
	*mine = read_order();
	post_receive(ORDER_IN, sizeof *theirs, sizeof *theirs);
	post_send(ORDER_OUT, sizeof *mine);
	complete_all();
	return *mine > *theirs ? *mine : *theirs;
}

int main(int argc, char **argv)
{
	DAT_EVENT event;
	DAT_COUNT more;

	if (argc != 8)
		FAIL("usage: dat_traffic FOLDER SEED LEAST MOST REST ENTRY 0|1");
	begin(argv + 1, atoi(argv[7]));
	side = open_side(argv[6]);
	register_buffers();
	guard(buffer(LANDED), message_of(!rank, WRITTEN));
	connect_ranks();
	for (enum order order = GO_ON; order != FINISH;) {
		trade();
		rounds++;
		guard(buffer(LANDED), message_of(!rank, WRITTEN));
		order = agree();
		report(order == IDLE ? "idle" : "busy");
		while (order == IDLE && exists("idle"))
			if (dat_evd_wait(side.connections, NAP_US, 1, &event, &more) == DAT_SUCCESS)
				fail_with(event);
	}

	/* Until both are through, an acknowledgement may have to be sent again. */
	swap_cards("through");
	if (rank == 0)
		OK(dat_ep_disconnect(side.ep, DAT_CLOSE_ABRUPT_FLAG));
	await_connection(DAT_CONNECTION_EVENT_DISCONNECTED);
	if (dat_evd_dequeue(side.transfers, &event) == DAT_SUCCESS)
		FAIL("rank %d: a completion came for nothing that was posted", rank);
	OK(dat_ia_close(side.ia, DAT_CLOSE_ABRUPT_FLAG));
	report("done");
}
