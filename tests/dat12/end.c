/* One end of a connection. It is built twice, as a plug-in for each version of DAT, from that version's headers. */
#include HEADER
#include <assert.h>
#include <string.h>

#include "end.h"

#define WORKS(call) assert((call) == DAT_SUCCESS)
#define FAILS(type, call) assert(DAT_GET_TYPE(call) == (type))

enum { PATIENCE = 20000000, SIZE = 70000, SENT = 0, RECEIVED = 1, WRITTEN = 2, READ = 3 };

static DAT_IA_HANDLE ia;
static DAT_PZ_HANDLE pz;
static DAT_EP_HANDLE ep;
static DAT_EVD_HANDLE connection, requests, receives;
static DAT_LMR_HANDLE lmr;
static DAT_LMR_CONTEXT local_key;
static char memory[4][SIZE];
static struct greeting own, peer;
static DAT_DTO_COOKIE cookie = {.as_64 = 0x1122334455667788};

static DAT_EVENT_DATA await(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER expected)
{
    struct { DAT_EVENT event; char after[128]; } guarded;
    DAT_COUNT remaining;
    memset(&guarded, 7, sizeof guarded);
    WORKS(dat_evd_wait(evd, PATIENCE, 1, &guarded.event, &remaining));
    assert(guarded.event.event_number == expected && guarded.event.evd_handle == evd && guarded.after[0] == 7);
    return guarded.event.event_data;
}

static void completes(DAT_EVD_HANDLE evd)
{
    DAT_DTO_COMPLETION_EVENT_DATA done = await(evd, DAT_DTO_COMPLETION_EVENT).dto_completion_event_data;
    assert(done.status == DAT_DTO_SUCCESS && done.ep_handle == ep && done.user_cookie.as_64 == cookie.as_64);
    assert(done.transfered_length == SIZE);
}

static DAT_LMR_TRIPLET segment(int part, size_t start, size_t length)
{
    return (DAT_LMR_TRIPLET){.lmr_context = local_key, .virtual_address = (uintptr_t)&memory[part][start], .segment_length = length};
}

static void fill(char *bytes, int seed)
{
    for (int i = 0; i < SIZE; i++)
        bytes[i] = i % 251 + seed;
}

static void holds(int part, int seed)
{
    static char expected[SIZE];
    fill(expected, seed);
    assert(!memcmp(memory[part], expected, SIZE));
}

static void begin(char *entry)
{
    DAT_EVD_HANDLE errors = DAT_HANDLE_NULL;
    DAT_REGION_DESCRIPTION region = {.for_va = memory};
    DAT_EP_ATTR attr = {.max_message_size = SIZE, .max_rdma_size = SIZE, .max_recv_dtos = 5, .max_request_dtos = 6,
                        .max_recv_iov = 2, .max_request_iov = 2, .max_rdma_read_in = 2, .max_rdma_read_out = 2};
    memset(memory, 0, sizeof memory);
    WORKS(dat_ia_open(entry, 8, &errors, &ia));
    WORKS(dat_pz_create(ia, &pz));
    WORKS(dat_evd_create(ia, 8, NULL, DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG, &connection));
    WORKS(dat_evd_create(ia, 16, NULL, DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG, &requests));
    WORKS(dat_evd_create(ia, 16, NULL, DAT_EVD_DTO_FLAG, &receives));
    WORKS(dat_ep_create(ia, pz, receives, requests, connection, &attr, &ep));
    WORKS(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, region, sizeof memory, pz, DAT_MEM_PRIV_ALL_FLAG,
#if DAT_VERSION_MAJOR == 2
                         DAT_VA_TYPE_VA,
#endif
                         &lmr, &local_key, &own.key, NULL, NULL));
    own.target = (uintptr_t)memory[WRITTEN];
    own.version = DAT_VERSION_MAJOR;
    DAT_LMR_TRIPLET halves[] = {segment(RECEIVED, 0, 9), segment(RECEIVED, 9, SIZE - 9)};
    WORKS(dat_ep_post_recv(ep, 2, halves, cookie, 0));
}

static uint64_t listen_anywhere(struct sockaddr **address)
{
    DAT_PSP_HANDLE psp;
    DAT_CONN_QUAL qualifier;
    DAT_IA_ATTR attr;
    WORKS(dat_psp_create_any(ia, &qualifier, connection, DAT_PSP_CONSUMER_FLAG, &psp));
    WORKS(dat_ia_query(ia, NULL, DAT_IA_FIELD_ALL, &attr, 0, NULL));
    *address = attr.ia_address_ptr;
    return qualifier;
}

static void call(struct sockaddr *address, uint64_t qualifier)
{
    WORKS(dat_ep_connect(ep, address, qualifier, PATIENCE, sizeof own, &own, DAT_QOS_BEST_EFFORT, 0));
}

/* The handle from the event must lead to a table of this version, as Intel MPI assumes. */
static void answer(void)
{
    DAT_CR_HANDLE request = await(connection, DAT_CONNECTION_REQUEST_EVENT).cr_arrival_event_data.cr_handle;
    DAT_CR_PARAM param;
    assert(DAT_HANDLE_TO_PROVIDER(request) == DAT_HANDLE_TO_PROVIDER(ep));
    WORKS(DAT_CR_QUERY(request, DAT_CR_FIELD_ALL, &param));
    memcpy(&peer, param.private_data, sizeof peer);
    WORKS(DAT_CR_ACCEPT(request, ep, sizeof own, &own));
}

static void established(int active)
{
    DAT_CONNECTION_EVENT_DATA event = await(connection, DAT_CONNECTION_EVENT_ESTABLISHED).connect_event_data;
    if (active)
        memcpy(&peer, event.private_data, sizeof peer);
    assert(event.ep_handle == ep && peer.version == 3 - DAT_VERSION_MAJOR);
}

static void give(void)
{
    DAT_RMR_TRIPLET remote = {.rmr_context = peer.key, .segment_length = SIZE};
#if DAT_VERSION_MAJOR == 2
    remote.virtual_address = peer.target;
#else
    remote.target_address = peer.target;
#endif
    DAT_LMR_TRIPLET halves[] = {segment(SENT, 0, 1000), segment(SENT, 1000, SIZE - 1000)}, back = segment(READ, 0, SIZE);
    fill(memory[SENT], own.version);
    WORKS(dat_ep_post_rdma_write(ep, 2, halves, cookie, &remote, 0));
    completes(requests);
    WORKS(DAT_EP_POST_RDMA_READ(ep, 1, &back, cookie, &remote, 0));
    completes(requests);
    holds(READ, own.version);
    WORKS(dat_ep_post_send(ep, 2, halves, cookie, 0));
    completes(requests);
}

static void take(void)
{
    completes(receives);
    holds(RECEIVED, peer.version);
    holds(WRITTEN, peer.version);
}

#if DAT_VERSION_MAJOR == 1
#include "translations.c"
#else
static void translations(void) {}
#endif

static void finish(void)
{
    WORKS(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG));
}

const struct end steps = {begin, listen_anywhere, call, answer, established, give, take, translations, finish};
