/* The two ends of a connection, for programs that refuse allocations. Nothing here allocates. */
#include <dat2/udat.h>
#include <stdio.h>
#include <unistd.h>

#define FAIL(...) (dprintf(1, __VA_ARGS__), dprintf(1, " (line %d)\n", __LINE__), _exit(1))

enum { SIZE = 1 << 17 };
static char *entry, memory[2][SIZE];
static DAT_RETURN refusal;
static int refused_line;

struct end {
	DAT_IA_HANDLE ia;
	DAT_PZ_HANDLE pz;
	DAT_EVD_HANDLE connections, transfers;
	DAT_SRQ_HANDLE srq;
	DAT_EP_HANDLE ep;
	DAT_LMR_HANDLE lmr;
	DAT_LMR_TRIPLET local;
	DAT_RMR_TRIPLET remote;
};

/* Work stops at the first call that fails. */
#define TRY(call) do { if ((refusal = (call))) return refused_line = __LINE__, 0; } while (0)
#define EXPECT(truth) ((truth) ? (void)0 : FAIL("not so: %s; the last refusal is %#x in line %d", #truth, refusal, refused_line))
#define IS_REFUSED(call) (DAT_GET_TYPE(refusal = (call)) == DAT_INSUFFICIENT_RESOURCES)

/* Whether an allocation has been refused, so that an event may never come. */
static int is_starved(void);

/* A request that met no memory may be dropped, to come again only much later. */
static int next(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number, DAT_EVENT *event)
{
	for (int waits = 0; dat_evd_wait(evd, 50000, 1, event, &(DAT_COUNT){ 0 }); waits++)
		if (waits > (is_starved() ? 2 : 400))
			return 0;
	return event->event_number == number;
}

static inline int completes(struct end *end)
{
	DAT_EVENT event;
	return next(end->transfers, DAT_DTO_COMPLETION_EVENT, &event) && !event.event_data.dto_completion_event_data.status;
}

static void agent(DAT_PVOID data, DAT_EVD_HANDLE evd) { (void)data, (void)evd; }

static int set_up(struct end *end, char *bytes)
{
	DAT_CNO_HANDLE cno;
	DAT_PROVIDER_ATTR provider;

	TRY(dat_ia_open(entry, 8, &(DAT_EVD_HANDLE){ 0 }, &end->ia));
	TRY(dat_ia_query(end->ia, NULL, 0, NULL, DAT_PROVIDER_FIELD_ALL, &provider));
	TRY(dat_pz_create(end->ia, &end->pz));
	TRY(dat_cno_create(end->ia, (DAT_OS_WAIT_PROXY_AGENT){ NULL, agent }, &cno));
	TRY(dat_evd_create(end->ia, 8, cno, DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG, &end->connections));
	TRY(dat_evd_create(end->ia, 8, NULL, DAT_EVD_DTO_FLAG, &end->transfers));
	TRY(dat_evd_resize(end->transfers, 64));
	if (provider.srq_supported)
		TRY(dat_srq_create(end->ia, end->pz, &(DAT_SRQ_ATTR){ 16, 1, 0 }, &end->srq));
	TRY(dat_ep_create(end->ia, end->pz, end->transfers, end->transfers, end->connections, NULL, &end->ep));
	TRY(dat_lmr_create(end->ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){ .for_va = bytes }, SIZE, end->pz,
			   DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &end->lmr, &end->local.lmr_context, &end->remote.rmr_context, NULL, NULL));
	end->local.virtual_address = end->remote.virtual_address = (DAT_VADDR)bytes;
	end->local.segment_length = end->remote.segment_length = SIZE;
	return 1;
}

static int listen_at(struct end *end, DAT_IA_ATTR *attributes, DAT_CONN_QUAL *qualifier)
{
	TRY(dat_ia_query(end->ia, NULL, DAT_IA_FIELD_IA_ADDRESS_PTR, attributes, 0, NULL));
	TRY(dat_psp_create_any(end->ia, qualifier, end->connections, DAT_PSP_CONSUMER_FLAG, &(DAT_PSP_HANDLE){ 0 }));
	return 1;
}

static inline int join(struct end *near, struct end *far)
{
	DAT_IA_ATTR attributes;
	DAT_CONN_QUAL qualifier;
	DAT_EVENT event;

	if (!listen_at(far, &attributes, &qualifier))
		return 0;
	TRY(dat_ep_connect(near->ep, attributes.ia_address_ptr, qualifier, 20000000, 5, "hello", 0, 0));
	if (!next(far->connections, DAT_CONNECTION_REQUEST_EVENT, &event))
		return 0;
	TRY(dat_cr_accept(event.event_data.cr_arrival_event_data.cr_handle, far->ep, 5, "there"));
	return next(near->connections, DAT_CONNECTION_EVENT_ESTABLISHED, &event) &&
	       next(far->connections, DAT_CONNECTION_EVENT_ESTABLISHED, &event);
}
