/* One of two processes that trade checked data while a test script spoils the link between them.
 *
 *   link_check ENTRY FILE active|passive ROUNDS|stream|idle|=STEPS
 *
 * The two find each other through FILE.*, and each makes FILE.ROLE.running once it is connected. With a number they
 * trade that many rounds. With `stream` they trade until the connection breaks, and with `idle` they only wait for that;
 * the active side's port must be the one that went down.
 * With STEPS the active side trades one round, waits for FILE.cut, takes the steps and makes FILE.active.posted. Each is
 * a letter: `r` posts a read, `w` an empty write, and `p` pauses.
 * A wrong byte fails, and so does an operation that does not complete exactly once. */
#include "side.h"

enum { BLOCK = 20001, NOTE = 8, OUTGOING = 2 * BLOCK, NOTES = 3 * BLOCK, MAX_WORK = 1 << 20, QUIET_US = 200000 };
enum { PAUSE_S = 2 };
enum kind { RECEIVE, REQUEST };

static struct side side;
static struct card peer;
static unsigned char kinds[MAX_WORK], completed[MAX_WORK];
static unsigned posted, outstanding[2], received, failures;

static char *path(const char *file, const char *role, const char *suffix)
{
	static char text[4096];
	snprintf(text, sizeof text, "%s.%s%s", file, role, suffix);
	return text;
}

static void publish(const char *name)
{
	FILE *out = fopen(name, "w");
	if (!out || fwrite(&side.card, sizeof side.card, 1, out) != 1 || fclose(out))
		FAIL("cannot write %s", name);
}

static void read_peer(const char *name)
{
	for (double until = seconds() + WAIT_US / 1e6; seconds() < until; usleep(100000)) {
		FILE *in = fopen(name, "r");
		size_t whole = in ? fread(&peer, sizeof peer, 1, in) : 0;
		if (in)
			fclose(in);
		if (whole)
			return;
	}
	FAIL("%s never came", name);
}

static DAT_DTO_COOKIE cookie(enum kind kind)
{
	if (posted == MAX_WORK)
		FAIL("the connection never broke");
	kinds[posted] = kind;
	outstanding[kind]++;
	return (DAT_DTO_COOKIE){ .as_64 = posted++ };
}

static void post_receive(void)
{
	DAT_LMR_TRIPLET note = segment(&side, NOTES, NOTE);
	OK(dat_ep_post_recv(side.ep, 1, &note, cookie(RECEIVE), 0));
}

static void post_write(size_t offset, size_t length)
{
	DAT_LMR_TRIPLET block = segment(&side, OUTGOING, length);
	DAT_RMR_TRIPLET target = { peer.memory.virtual_address + offset, length, peer.memory.rmr_context };
	OK(dat_ep_post_rdma_write(side.ep, length != 0, &block, cookie(REQUEST), &target, 0));
}

static unsigned char pattern(unsigned round, unsigned index)
{
	return round * 31 + index * 7 + (index >> 8);
}

/* Takes one completion. A note says that the peer's block for that round has landed. */
static int take_completion(DAT_TIMEOUT timeout)
{
	DAT_EVENT event;
	DAT_COUNT more;
	if (dat_evd_wait(side.transfers, timeout, 1, &event, &more) != DAT_SUCCESS)
		return 0;
	DAT_DTO_COMPLETION_EVENT_DATA *done = &event.event_data.dto_completion_event_data;
	DAT_UINT64 work = done->user_cookie.as_64;
	if (work >= posted || completed[work]++)
		FAIL("operation %llu completed twice, or was never posted", (unsigned long long)work);
	outstanding[kinds[work]]--;
	failures += done->status != DAT_DTO_SUCCESS;
	if (done->status == DAT_DTO_SUCCESS && kinds[work] == RECEIVE) {
		for (unsigned index = 0; index < BLOCK; index++)
			if (side.memory[received % 2 * BLOCK + index] != pattern(received, index))
				FAIL("byte %u of round %u is wrong", index, received);
		received++;
	}
	return 1;
}

static void trade(unsigned round)
{
	DAT_LMR_TRIPLET note = segment(&side, OUTGOING, NOTE);
	for (unsigned index = 0; index < BLOCK; index++)
		side.memory[OUTGOING + index] = pattern(round, index);
	post_receive();
	post_write(round % 2 * BLOCK, BLOCK);
	OK(dat_ep_post_send(side.ep, 1, &note, cookie(REQUEST), 0));
	/* Only a side that has something in flight can find that the link is gone. */
	while (!failures && (received <= round || outstanding[REQUEST]))
		if (!take_completion(QUIET_US) && !outstanding[REQUEST])
			post_write(0, 0);
}

static void take_steps(const char *file, const char *steps)
{
	DAT_LMR_TRIPLET sink = segment(&side, 0, NOTE);
	while (access(path(file, "cut", ""), F_OK))
		usleep(100000);
	for (; *steps; steps++) {
		if (*steps == 'r')
			OK(dat_ep_post_rdma_read(side.ep, 1, &sink, cookie(REQUEST), &peer.memory, 0));
		else if (*steps == 'w')
			post_write(0, 0);
		else
			sleep(PAUSE_S);
	}
	publish(path(file, "active", ".posted"));
	while (outstanding[REQUEST])
		if (!take_completion(WAIT_US))
			FAIL("%u requests stalled", outstanding[REQUEST]);
}

int main(int argc, char **argv)
{
	if (argc != 5)
		FAIL("usage: link_check ENTRY FILE active|passive ROUNDS|stream|idle|=STEPS");
	const char *file = argv[2], *role = argv[3];
	int active = !strcmp(role, "active");
	int has_steps = argv[4][0] == '=';
	unsigned wanted = has_steps ? 1 : atoi(argv[4]), rounds = strcmp(argv[4], "stream") ? wanted : -1u;
	DAT_EVENT event;
	DAT_COUNT more;

	side = open_side(argv[1]);
	publish(path(file, role, ""));
	read_peer(path(file, active ? "passive" : "active", ""));
	active ? request(&side, &peer) : accept_request(&side);
	post_receive();
	expect(side.connections, DAT_CONNECTION_EVENT_ESTABLISHED);
	if (!rounds)
		publish(path(file, role, ".running"));
	for (unsigned round = 0; round < rounds && !failures; round++) {
		trade(round);
		if (round == 0)
			publish(path(file, role, ".running"));
		/* Several streams share one emulated processor with those that are still connecting. */
		usleep(wanted ? 0 : QUIET_US);
	}
	if (has_steps && active)
		take_steps(file, argv[4] + 1);
	if (wanted) {
		if (failures)
			FAIL("the connection broke after %u rounds", received);
		/* Until both are done, an acknowledgement may have to be sent again. */
		publish(path(file, role, ".done"));
		read_peer(path(file, active ? "passive" : "active", ".done"));
		OK(dat_ep_disconnect(side.ep, DAT_CLOSE_ABRUPT_FLAG));
	}

	OK(dat_evd_wait(side.connections, WAIT_US, 1, &event, &more));
	if (event.event_number != (wanted ? DAT_CONNECTION_EVENT_DISCONNECTED : DAT_CONNECTION_EVENT_BROKEN))
		FAIL("the connection ended with event %#x", event.event_number);
	while (take_completion(QUIET_US))
		;
	if (outstanding[RECEIVE] || outstanding[REQUEST])
		FAIL("%u receives and %u requests never completed", outstanding[RECEIVE], outstanding[REQUEST]);
	if (active && !wanted) {
		expect(side.async, DAT_ASYNC_ERROR_IA_CATASTROPHIC);
		puts("the adapter reported its port");
	}
	OK(dat_ia_close(side.ia, DAT_CLOSE_ABRUPT_FLAG));
	printf("%s after %u whole rounds\n", wanted ? "disconnected" : "broken", received);
}
