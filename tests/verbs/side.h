/* One side of a connection, for the C programs that test and measure the RDMA providers. It runs on OFED too. */
#include <dat2/udat.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { WAIT_US = 100000000, MEMORY = 1 << 17 };

#define FAIL(...) (fprintf(stderr, __VA_ARGS__), fputc('\n', stderr), exit(1))
#define OK(call) \
	do { \
		DAT_RETURN status_ = (call); \
		if (status_ != DAT_SUCCESS) \
			FAIL("line %d: %s gave %#x", __LINE__, #call, status_); \
	} while (0)

struct side {
	DAT_IA_HANDLE ia;
	DAT_PZ_HANDLE pz;
	DAT_EVD_HANDLE async, requests, connections, transfers;
	DAT_EP_HANDLE ep;
	/* For the endpoint, or NULL. */
	DAT_EP_ATTR *attributes;
	unsigned char *memory;
	DAT_LMR_CONTEXT local_key;
	/* What a peer needs to know. */
	struct card {
		struct sockaddr_in6 address;
		DAT_CONN_QUAL qualifier;
		DAT_RMR_TRIPLET memory;
	} card;
};

static inline double seconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

/* Opens the adapter, registers MEMORY bytes and listens. */
static inline struct side open_side(char *entry)
{
	struct side side = { .memory = calloc(1, MEMORY) };
	DAT_IA_ATTR attributes;
	DAT_LMR_HANDLE lmr;
	DAT_PSP_HANDLE psp;
	DAT_VLEN length;
	DAT_VADDR address;

	OK(dat_ia_open(entry, 8, &side.async, &side.ia));
	OK(dat_ia_query(side.ia, &side.async, DAT_IA_FIELD_ALL, &attributes, 0, NULL));
	memcpy(&side.card.address, attributes.ia_address_ptr,
	       attributes.ia_address_ptr->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6));
	OK(dat_pz_create(side.ia, &side.pz));
	OK(dat_evd_create(side.ia, 16, NULL, DAT_EVD_CR_FLAG, &side.requests));
	OK(dat_evd_create(side.ia, 16, NULL, DAT_EVD_CONNECTION_FLAG, &side.connections));
	OK(dat_evd_create(side.ia, 64, NULL, DAT_EVD_DTO_FLAG, &side.transfers));
	OK(dat_lmr_create(side.ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){ .for_va = side.memory }, MEMORY, side.pz,
			  DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &lmr, &side.local_key, &side.card.memory.rmr_context, &length,
			  &address));
	side.card.memory.virtual_address = (DAT_VADDR)side.memory;
	side.card.memory.segment_length = MEMORY;
	OK(dat_psp_create_any(side.ia, &side.card.qualifier, side.requests, DAT_PSP_CONSUMER_FLAG, &psp));
	return side;
}

static inline DAT_EVENT expect(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number)
{
	DAT_EVENT event;
	DAT_COUNT more;

	OK(dat_evd_wait(evd, WAIT_US, 1, &event, &more));
	if (event.event_number != number)
		FAIL("event %#x came, where %#x was due", event.event_number, number);
	return event;
}

static inline void make_endpoint(struct side *side)
{
	OK(dat_ep_create(side->ia, side->pz, side->transfers, side->transfers, side->connections, side->attributes, &side->ep));
}

static inline void request(struct side *side, struct card *peer)
{
	make_endpoint(side);
	OK(dat_ep_connect(side->ep, (DAT_IA_ADDRESS_PTR)&peer->address, peer->qualifier, WAIT_US, 0, NULL,
			  DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
}

static inline void accept_request(struct side *side)
{
	make_endpoint(side);
	DAT_EVENT event = expect(side->requests, DAT_CONNECTION_REQUEST_EVENT);
	OK(dat_cr_accept(event.event_data.cr_arrival_event_data.cr_handle, side->ep, 0, NULL));
}

/* For two sides in one process. */
static inline void join(struct side *active, struct side *passive)
{
	request(active, &passive->card);
	accept_request(passive);
	expect(active->connections, DAT_CONNECTION_EVENT_ESTABLISHED);
	expect(passive->connections, DAT_CONNECTION_EVENT_ESTABLISHED);
}

static inline DAT_LMR_TRIPLET segment(struct side *side, size_t offset, size_t length)
{
	return (DAT_LMR_TRIPLET){ (DAT_VADDR)side->memory + offset, length, side->local_key };
}
