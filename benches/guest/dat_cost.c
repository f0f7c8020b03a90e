/* What DAT costs, on whichever libraries LD_LIBRARY_PATH names.
 *
 *   dat_cost ENTRY write     under callgrind: posts 1-byte RDMA writes and dequeues, counting each call
 *   dat_cost ENTRY open      prints the milliseconds from exec to the end of the first dat_ia_open
 *   dat_cost ENTRY reopen    prints the milliseconds of each further dat_ia_open
 *   dat_cost ENTRY register  prints the milliseconds to register and free the same MiB again
 *   dat_cost ENTRY connect   prints connections a second: each is made, disconnected and freed on both sides */
#include "../../tests/verbs/side.h"
#include "count.h"

enum { CONNECTIONS = 60, WARM_UP = 5, OPENS = 50, REGISTRATIONS = 500 };

static void count_writes(struct side *writer, struct side *target)
{
	DAT_LMR_TRIPLET byte = segment(writer, 0, 1);
	DAT_EVENT event;

	join(writer, target);
	for (int sample = 0; sample < SAMPLES; sample++) {
		(void)COUNTED("nothing", 0, 0);
		if (!COUNTED("post", dat_ep_post_rdma_write(writer->ep, 1, &byte, (DAT_DTO_COOKIE){ 0 }, &target->card.memory, 0), 0))
			FAIL("the post failed");
		do
			usleep(2000);
		while (!COUNTED("completion", dat_evd_dequeue(writer->transfers, &event), DAT_SUCCESS));
		OK(event.event_data.dto_completion_event_data.status);
		if (!COUNTED("empty", dat_evd_dequeue(writer->transfers, &event), DAT_QUEUE_EMPTY))
			FAIL("the EVD was not empty");
	}
}

static void time_connections(struct side *active, struct side *passive)
{
	double start = 0;
	for (int made = -WARM_UP; made < CONNECTIONS; made++) {
		if (made == 0)
			start = seconds();
		join(active, passive);
		OK(dat_ep_disconnect(active->ep, DAT_CLOSE_ABRUPT_FLAG));
		expect(passive->connections, DAT_CONNECTION_EVENT_DISCONNECTED);
		expect(active->connections, DAT_CONNECTION_EVENT_DISCONNECTED);
		OK(dat_ep_free(active->ep));
		OK(dat_ep_free(passive->ep));
	}
	printf("%.1f\n", CONNECTIONS / (seconds() - start));
}

static void time_registrations(struct side side)
{
	DAT_REGION_DESCRIPTION memory = { .for_va = calloc(1, 1 << 20) };
	DAT_LMR_HANDLE lmr;
	double start = 0;
	for (int made = -WARM_UP; made < REGISTRATIONS; made++) {
		if (made == 0)
			start = seconds();
		OK(dat_lmr_create(side.ia, DAT_MEM_TYPE_VIRTUAL, memory, 1 << 20, side.pz, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &lmr,
				  &(DAT_LMR_CONTEXT){ 0 }, &(DAT_RMR_CONTEXT){ 0 }, &(DAT_VLEN){ 0 }, &(DAT_VADDR){ 0 }));
		OK(dat_lmr_free(lmr));
	}
	printf("%.4f\n", (seconds() - start) * 1e3 / REGISTRATIONS);
}

static double time_open(char *entry, double start, DAT_IA_HANDLE *ia)
{
	DAT_EVD_HANDLE async = NULL;
	OK(dat_ia_open(entry, 8, &async, ia));
	return (seconds() - start) * 1e3;
}

/* OFED reads dat.conf as it is loaded, and we at the first open, so the time starts before either. */
static void time_first_open(char **argv)
{
	DAT_IA_HANDLE ia;
	char now[32], *start = getenv("DAT_COST_START");

	if (!start) {
		snprintf(now, sizeof now, "%f", seconds());
		setenv("DAT_COST_START", now, 1);
		execv(argv[0], argv);
		FAIL("cannot run %s again", argv[0]);
	}
	printf("%.2f\n", time_open(argv[1], atof(start), &ia));
}

static void time_further_opens(char *entry)
{
	DAT_IA_HANDLE ia;
	double total = 0;

	time_open(entry, 0, &ia);
	for (int opened = 0; opened < OPENS; opened++)
		total += time_open(entry, seconds(), &ia);
	printf("%.3f\n", total / OPENS);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		FAIL("usage: dat_cost ENTRY write|open|reopen|register|connect");
	if (!strcmp(argv[2], "open")) {
		time_first_open(argv);
	} else if (!strcmp(argv[2], "reopen")) {
		time_further_opens(argv[1]);
	} else if (!strcmp(argv[2], "register")) {
		time_registrations(open_side(argv[1]));
	} else {
		struct side active = open_side(argv[1]), passive = open_side(argv[1]);
		strcmp(argv[2], "write") ? time_connections(&active, &passive) : count_writes(&active, &passive);
	}
	/* Closing is not measured. */
	fflush(stdout);
	_exit(0);
}
