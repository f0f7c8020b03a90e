/* One message from a client to a server.
 *
 *   cc hello.c $(pkg-config --cflags --libs dat2) -o hello
 *   ./hello ofa-v2-soft                         prints the qualifier that it listens on
 *   ./hello ofa-v2-soft 127.0.0.1 QUALIFIER
 */
#ifndef _WIN32
#include <arpa/inet.h>
#endif
#include <dat2/udat.h>
#include <stdlib.h>
#include <string.h>

#define PATIENCE 60000000 /* microseconds */
#define MUST(call) must(call, #call)

static void must(DAT_RETURN status, const char *call)
{
    const char *type, *subtype;
    if (status == DAT_SUCCESS)
        return;
    dat_strerror(status, &type, &subtype);
    fprintf(stderr, "%s: %s %s\n", call, type, subtype);
    exit(1);
}

static DAT_EVENT_DATA await(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER expected)
{
    DAT_EVENT event;
    DAT_COUNT remaining;
    MUST(dat_evd_wait(evd, PATIENCE, 1, &event, &remaining));
    if (event.event_number != expected) {
        fprintf(stderr, "event %#x in place of %#x\n", event.event_number, expected);
        exit(1);
    }
    return event.event_data;
}

int main(int argc, char **argv)
{
    static char message[64];
    struct sockaddr_in server = {.sin_family = AF_INET};
    if (argc != 2 && (argc != 4 || !inet_pton(AF_INET, argv[2], &server.sin_addr))) {
        fprintf(stderr, "usage: hello ENTRY [SERVER-IPV4-ADDRESS QUALIFIER]\n");
        return 2;
    }

    /* An adapter, a protection zone, queues for events, and an endpoint that reports to them. */
    DAT_IA_HANDLE ia;
    DAT_PZ_HANDLE pz;
    DAT_EVD_HANDLE errors = DAT_HANDLE_NULL, connection, completions;
    DAT_EP_HANDLE ep;
    MUST(dat_ia_open(argv[1], 8, &errors, &ia));
    MUST(dat_pz_create(ia, &pz));
    MUST(dat_evd_create(ia, 8, DAT_HANDLE_NULL, DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG, &connection));
    MUST(dat_evd_create(ia, 32, DAT_HANDLE_NULL, DAT_EVD_DTO_FLAG, &completions));
    MUST(dat_ep_create(ia, pz, completions, completions, connection, NULL, &ep));

    /* Memory must be registered before it is sent or received. */
    DAT_LMR_HANDLE lmr;
    DAT_LMR_TRIPLET segment = {.virtual_address = (uintptr_t)message, .segment_length = sizeof message};
    DAT_REGION_DESCRIPTION region = {.for_va = message};
    DAT_DTO_COOKIE cookie = {.as_64 = 0};
    MUST(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, region, sizeof message, pz,
                        DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG, DAT_VA_TYPE_VA, &lmr,
                        &segment.lmr_context, NULL, NULL, NULL));

    if (argc == 2) {
        DAT_PSP_HANDLE psp;
        DAT_CONN_QUAL qualifier;
        MUST(dat_psp_create_any(ia, &qualifier, connection, DAT_PSP_CONSUMER_FLAG, &psp));
        printf("%llu\n", (unsigned long long)qualifier);
        fflush(stdout);
        MUST(dat_ep_post_recv(ep, 1, &segment, cookie, DAT_COMPLETION_DEFAULT_FLAG));
        MUST(dat_cr_accept(await(connection, DAT_CONNECTION_REQUEST_EVENT).cr_arrival_event_data.cr_handle, ep, 0, NULL));
        await(connection, DAT_CONNECTION_EVENT_ESTABLISHED);
    } else {
        MUST(dat_ep_connect(ep, (DAT_IA_ADDRESS_PTR)&server, strtoull(argv[3], NULL, 10), PATIENCE, 0, NULL,
                            DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
        await(connection, DAT_CONNECTION_EVENT_ESTABLISHED);
        strcpy(message, "hello through DAT");
        MUST(dat_ep_post_send(ep, 1, &segment, cookie, DAT_COMPLETION_DEFAULT_FLAG));
    }
    if (await(completions, DAT_DTO_COMPLETION_EVENT).dto_completion_event_data.status != DAT_DTO_SUCCESS)
        return 1;

    if (argc == 2) {
        printf("received: %.*s\n", (int)sizeof message, message);
        MUST(dat_ep_disconnect(ep, DAT_CLOSE_GRACEFUL_FLAG));
    }
    await(connection, DAT_CONNECTION_EVENT_DISCONNECTED);
    MUST(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG)); /* frees everything made from it */
    return 0;
}
