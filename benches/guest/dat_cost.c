/* What DAT costs, on whichever libraries LD_LIBRARY_PATH names.
 *
 *   dat_cost ENTRY write     under callgrind: posts 1-byte RDMA writes and dequeues, counting each call
 *   dat_cost ENTRY open      prints the milliseconds of this process's first dat_ia_open
 *   dat_cost ENTRY connect   prints connections a second: each is made, disconnected and freed on both sides */
#include "../../tests/verbs/side.h"
#include "count.h"

enum { CONNECTIONS = 60, WARM_UP = 5 };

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

int main(int argc, char **argv)
{
	if (argc != 3)
		FAIL("usage: dat_cost ENTRY write|open|connect");
	if (!strcmp(argv[2], "open")) {
		DAT_EVD_HANDLE async = NULL;
		DAT_IA_HANDLE ia;
		double start = seconds();
		OK(dat_ia_open(argv[1], 8, &async, &ia));
		printf("%.2f\n", (seconds() - start) * 1e3);
		OK(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
		return 0;
	}
	struct side active = open_side(argv[1]), passive = open_side(argv[1]);
	strcmp(argv[2], "write") ? time_connections(&active, &passive) : count_writes(&active, &passive);
	/* OFED's threads do not all survive an exit with adapters open. */
	fflush(stdout);
	_exit(0);
}
