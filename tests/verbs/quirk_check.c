/* Does what tests/guest/test_quirks.py needs in the journal of a profile, or prints what it asks about. It runs on OFED too.
 *
 *   quirk_check ENTRY unset REQUESTS   makes an endpoint whose attributes for RDMA segments hold rubbish
 *   quirk_check ENTRY claims           prints the attributes that a device may not be able to keep
 *   quirk_check ENTRY write            a suppressed write of 64 bytes, and a graceful disconnect
 */
#include "side.h"

int main(int argc, char **argv)
{
	if (argc < 3)
		FAIL("usage: quirk_check ENTRY unset REQUESTS | claims | write");
	struct side side = open_side(argv[1]);

	if (!strcmp(argv[2], "unset") && argc == 4) {
		DAT_EP_ATTR wanted = { .service_type = DAT_SERVICE_TYPE_RC, .max_recv_dtos = 8, .max_request_dtos = atoi(argv[3]),
				       .max_recv_iov = 1, .max_request_iov = 1, .max_rdma_read_iov = 0x7ffd, .max_rdma_write_iov = 0x5555 };
		OK(dat_ep_create(side.ia, side.pz, side.transfers, side.transfers, side.connections, &wanted, &side.ep));
	} else if (!strcmp(argv[2], "claims")) {
		DAT_IA_ATTR adapter;
		DAT_PROVIDER_ATTR provider;

		OK(dat_ia_query(side.ia, &side.async, DAT_IA_FIELD_ALL, &adapter, DAT_PROVIDER_FIELD_ALL, &provider));
		printf("reads %d\nwindows %s\n", adapter.max_rdma_read_in, provider.rmr_scope_supported == DAT_RMR_SCOPE_PZ ? "no" : "yes");
	} else if (!strcmp(argv[2], "write")) {
		struct side target = open_side(argv[1]);
		DAT_LMR_TRIPLET some = segment(&side, 0, 64);

		join(&side, &target);
		OK(dat_ep_post_rdma_write(side.ep, 1, &some, (DAT_DTO_COOKIE){ 0 }, &target.card.memory, DAT_COMPLETION_SUPPRESS_FLAG));
		OK(dat_ep_disconnect(side.ep, DAT_CLOSE_GRACEFUL_FLAG));
		expect(side.connections, DAT_CONNECTION_EVENT_DISCONNECTED);
		expect(target.connections, DAT_CONNECTION_EVENT_DISCONNECTED);
	} else {
		FAIL("there is no check %s", argv[2]);
	}
	return 0;
}
