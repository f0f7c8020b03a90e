/* Two processes on one host, each on its own core, through the DAT API. Buffers come from malloc.
 *
 *   dat_bench ENTRY latency BYTES COUNT   send and receive in turn: microseconds one way
 *   dat_bench ENTRY stream BYTES COUNT    sends in a row: gigabytes (10^9) a second
 *   dat_bench ENTRY idle BYTES COUNT      COUNT connections that each carried BYTES both ways and fell idle:
 *                                         nanoseconds for an empty poll, and kilobytes for each connection
 */
#define _GNU_SOURCE
#include <dat2/udat.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { WINDOW = 32, DEPTH = 2 * WINDOW, CHUNK = 8192, PATIENCE_US = 10000000 };

static DAT_IA_HANDLE ia;
static DAT_PZ_HANDLE pz;
static DAT_EVD_HANDLE connections, completions;
static int is_server, ready[2];
static struct { struct sockaddr_in6 address; DAT_CONN_QUAL qualifier; } listener;

static void fail(const char *what, unsigned status)
{
	fprintf(stderr, "dat_bench: %s gave %#x\n", what, status);
	exit(1);
}

#define TRY(call) do { DAT_RETURN status = (call); if (status) fail(#call, status); } while (0)

static double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void take_core(int index)
{
	cpu_set_t allowed, chosen;
	sched_getaffinity(0, sizeof allowed, &allowed);
	CPU_ZERO(&chosen);
	for (int core = 0; core < CPU_SETSIZE; core++)
		if (CPU_ISSET(core, &allowed) && index-- == 0)
			CPU_SET(core, &chosen);
	if (sched_setaffinity(0, sizeof chosen, &chosen))
		fail("taking a core of its own", 0);
}

static void open_adapter(char *entry)
{
	DAT_EVD_HANDLE errors = DAT_HANDLE_NULL;
	DAT_PSP_HANDLE psp;
	DAT_IA_ATTR attributes;
	TRY(dat_ia_open(entry, 8, &errors, &ia));
	TRY(dat_pz_create(ia, &pz));
	TRY(dat_evd_create(ia, 4096, NULL, DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG, &connections));
	TRY(dat_evd_create(ia, 2 * DEPTH, NULL, DAT_EVD_DTO_FLAG, &completions));
	if (is_server) {
		TRY(dat_psp_create_any(ia, &listener.qualifier, connections, DAT_PSP_CONSUMER_FLAG, &psp));
		TRY(dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, &attributes, 0, NULL));
		memcpy(&listener.address, attributes.ia_address_ptr, sizeof listener.address);
	}
	if ((is_server ? write(ready[1], &listener, sizeof listener) : read(ready[0], &listener, sizeof listener)) <= 0)
		fail("passing the address", 0);
}

static DAT_EVENT expect(DAT_EVENT_NUMBER number)
{
	DAT_EVENT event;
	DAT_COUNT more;
	TRY(dat_evd_wait(connections, PATIENCE_US, 1, &event, &more));
	if (event.event_number != number)
		fail("a connection event", event.event_number);
	return event;
}

static DAT_EP_HANDLE connect_one(void)
{
	DAT_EP_ATTR attributes = {.max_recv_dtos = DEPTH, .max_request_dtos = DEPTH, .max_recv_iov = 1, .max_request_iov = 1};
	DAT_EP_HANDLE ep;
	TRY(dat_ep_create(ia, pz, completions, completions, connections, &attributes, &ep));
	if (is_server)
		TRY(dat_cr_accept(expect(DAT_CONNECTION_REQUEST_EVENT).event_data.cr_arrival_event_data.cr_handle, ep, 0, NULL));
	else
		TRY(dat_ep_connect(ep, (void *)&listener.address, listener.qualifier, PATIENCE_US, 0, NULL, 0, 0));
	expect(DAT_CONNECTION_EVENT_ESTABLISHED);
	return ep;
}

static DAT_LMR_TRIPLET buffer(size_t bytes)
{
	DAT_REGION_DESCRIPTION region = {.for_va = memset(malloc(bytes), 1 + is_server, bytes)};
	DAT_LMR_TRIPLET triplet = {(DAT_VADDR)region.for_va, bytes, 0};
	DAT_LMR_HANDLE lmr;
	TRY(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, region, bytes, pz, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &lmr,
			   &triplet.lmr_context, NULL, NULL, NULL));
	return triplet;
}

static DAT_LMR_TRIPLET out, in;
static long unfinished_sends, unseen_receives;

static void poll_once(void)
{
	DAT_EVENT event;
	if (dat_evd_dequeue(completions, &event) != DAT_SUCCESS)
		return;
	if (event.event_data.dto_completion_event_data.status)
		fail("a completion", event.event_data.dto_completion_event_data.status);
	if (event.event_data.dto_completion_event_data.operation == DAT_DTO_RECEIVE)
		unseen_receives++;
	else
		unfinished_sends--;
}

/* Every send asks for its completion. */
static void post_send(DAT_EP_HANDLE ep, int segments)
{
	while (unfinished_sends >= WINDOW)
		poll_once();
	TRY(dat_ep_post_send(ep, segments, &out, (DAT_DTO_COOKIE){0}, 0));
	unfinished_sends++;
}

static void post_receives(DAT_EP_HANDLE ep, int count)
{
	while (count--)
		TRY(dat_ep_post_recv(ep, 1, &in, (DAT_DTO_COOKIE){0}, 0));
}

static void await_receive(void)
{
	while (!unseen_receives)
		poll_once();
	unseen_receives--;
}

static void ping_pong(DAT_EP_HANDLE ep, long count)
{
	for (long round = 0; round < count; round++) {
		if (is_server)
			await_receive();
		post_send(ep, 1);
		post_receives(ep, 1);
		if (!is_server)
			await_receive();
	}
}

/* It ends when the server says that all has come. */
static void stream(DAT_EP_HANDLE ep, long count)
{
	for (long sent = 0; sent < count; sent++) {
		if (is_server) {
			await_receive();
			post_receives(ep, 1);
		} else {
			post_send(ep, 1);
		}
	}
	if (is_server)
		post_send(ep, 0);
	else
		await_receive();
}

/* Seconds for `count` rounds, after a tenth as many to warm up. */
static double timed(void (*work)(DAT_EP_HANDLE, long), long count)
{
	DAT_EP_HANDLE ep = connect_one();
	post_receives(ep, DEPTH - 2);
	work(ep, count / 10 + 1);
	double start = now();
	work(ep, count);
	double seconds = now() - start;
	const char *received = (char *)in.virtual_address;
	if (is_server && (received[0] != 1 || memcmp(received, received + 1, in.segment_length - 1)))
		fail("checking the data", 0);
	return seconds;
}

/* Shared pages count half for each of their two users. */
static long proportional_kilobytes(void)
{
	char line[256];
	long kilobytes = 0;
	FILE *file = fopen("/proc/self/smaps_rollup", "r");
	while (file && fgets(line, sizeof line, file) && sscanf(line, "Pss: %ld", &kilobytes) != 1)
		;
	if (!file || fclose(file))
		fail("reading smaps_rollup", 0);
	return kilobytes;
}

static void idle(long bytes, long count)
{
	enum { POLLS = 1000000 };
	long before = proportional_kilobytes();
	for (long made = 0; made < count; made++) {
		DAT_EP_HANDLE ep = connect_one();
		post_receives(ep, 1);
		for (long moved = 0; moved < bytes; moved += CHUNK)
			ping_pong(ep, 1);
	}
	while (unfinished_sends)
		poll_once();
	if (is_server)
		return;
	usleep(50000);
	double kilobytes = (double)(proportional_kilobytes() - before) / count, start = now();
	for (int poll = 0; poll < POLLS; poll++)
		poll_once();
	printf("%.1f %.1f\n", (now() - start) / POLLS * 1e9, kilobytes);
}

int main(int argc, char **argv)
{
	long bytes = argc == 5 ? atol(argv[3]) : 0, count = argc == 5 ? atol(argv[4]) : 0;
	if (bytes <= 0 || count <= 0 || pipe(ready)) {
		fputs("usage: dat_bench ENTRY latency|stream|idle BYTES COUNT\n", stderr);
		return 2;
	}
	int is_idle = !strcmp(argv[2], "idle"), status = 0;
	is_server = fork() == 0;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	close(ready[!is_server]);
	take_core(is_server);
	open_adapter(argv[1]);
	out = buffer(is_idle && bytes > CHUNK ? CHUNK : bytes);
	in = buffer(out.segment_length);
	if (is_idle) {
		idle(bytes, count);
	} else {
		int is_stream = !strcmp(argv[2], "stream");
		double seconds = timed(is_stream ? stream : ping_pong, count);
		if (!is_server)
			printf("%.4f\n", is_stream ? bytes * count / seconds / 1e9 : seconds / count / 2 * 1e6);
	}
	if (is_server)
		expect(DAT_CONNECTION_EVENT_DISCONNECTED);
	TRY(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
	return !is_server && (wait(&status) < 0 || status);
}
