/* move_check ENTRY COMMAND...: connects two adapters of the entry, runs each COMMAND in the shell, and after each prints
 * whether the same adapters and listener still connect, and on which device two new ones do. */
#include "side.h"

/* Interfaces and GIDs come back a moment after the command. */
enum { TRIES = 5 };

static int connects(struct side *active, struct side *passive)
{
	DAT_LMR_TRIPLET some = segment(active, 0, 5000);
	DAT_EVENT event;
	DAT_COUNT more;

	request(active, &passive->card);
	while (dat_evd_wait(passive->requests, 100000, 1, &event, &more) != DAT_SUCCESS)
		if (dat_evd_dequeue(active->connections, &event) == DAT_SUCCESS)
			return 0;
	make_endpoint(passive);
	OK(dat_cr_accept(event.event_data.cr_arrival_event_data.cr_handle, passive->ep, 0, NULL));
	expect(active->connections, DAT_CONNECTION_EVENT_ESTABLISHED);
	expect(passive->connections, DAT_CONNECTION_EVENT_ESTABLISHED);
	memset(active->memory, active->memory[0] + 1, 5000);
	OK(dat_ep_post_rdma_write(active->ep, 1, &some, (DAT_DTO_COOKIE){ 0 }, &passive->card.memory, 0));
	OK(expect(active->transfers, DAT_DTO_COMPLETION_EVENT).event_data.dto_completion_event_data.status);
	OK(dat_ep_disconnect(active->ep, DAT_CLOSE_GRACEFUL_FLAG));
	expect(active->connections, DAT_CONNECTION_EVENT_DISCONNECTED);
	expect(passive->connections, DAT_CONNECTION_EVENT_DISCONNECTED);
	if (memcmp(active->memory, passive->memory, 5000))
		FAIL("the write did not land");
	return 1;
}

static int soon_connects(struct side *active, struct side *passive)
{
	for (int try = 0; try < TRIES; try++, usleep(300000))
		if (connects(active, passive))
			return 1;
	return 0;
}

int main(int argc, char **argv)
{
	if (argc < 2)
		FAIL("usage: move_check ENTRY COMMAND...");
	struct side active = open_side(argv[1]), passive = open_side(argv[1]);

	if (!connects(&active, &passive))
		FAIL("they do not connect at the start");
	printf("they connect over IPv%d\n", active.card.address.sin6_family == AF_INET6 ? 6 : 4);
	for (int i = 2; i < argc; i++) {
		DAT_IA_ATTR attributes;

		if (system(argv[i]))
			FAIL("%s failed", argv[i]);
		printf("%d: the old ones %s\n", i - 1, soon_connects(&active, &passive) ? "connect" : "do not connect");
		struct side one = open_side(argv[1]), other = open_side(argv[1]);
		OK(dat_ia_query(one.ia, &one.async, DAT_IA_FIELD_ALL, &attributes, 0, NULL));
		printf("%d: new ones %s on %s\n", i - 1, soon_connects(&one, &other) ? "connect" : "do not connect", attributes.adapter_name);
		fflush(stdout);
	}
	return 0;
}
