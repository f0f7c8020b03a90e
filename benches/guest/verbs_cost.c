/* The floor under dat_cost's `write`: the same three steps on bare verbs, on a queue pair connected to itself. */
#include "count.h"
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define NEED(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

static void connect_to_itself(struct ibv_qp *qp)
{
	struct ibv_qp_attr to = {
		.port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE, .path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num,
		.ah_attr = { .is_global = 1, .port_num = 1, .grh.hop_limit = 1 }, .timeout = 20, .retry_cnt = 7,
	};
	NEED(!ibv_query_gid(qp->context, 1, 0, &to.ah_attr.grh.dgid));
	to.qp_state = IBV_QPS_INIT;
	NEED(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	to.qp_state = IBV_QPS_RTR;
	NEED(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
					     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	to.qp_state = IBV_QPS_RTS;
	NEED(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
					     IBV_QP_MAX_QP_RD_ATOMIC));
}

int main(void)
{
	static char memory[2];
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_wc completion;

	NEED(devices && devices[0] && (context = ibv_open_device(devices[0])));
	NEED((pd = ibv_alloc_pd(context)) && (cq = ibv_create_cq(context, 64, NULL, NULL, 0)));
	NEED(mr = ibv_reg_mr(pd, memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
	struct ibv_qp_init_attr wanted = { .send_cq = cq, .recv_cq = cq, .cap = { 16, 16, 4, 4, 200 }, .qp_type = IBV_QPT_RC };
	NEED(qp = ibv_create_qp(pd, &wanted));
	connect_to_itself(qp);

	struct ibv_sge byte = { (uintptr_t)memory, 1, mr->lkey };
	struct ibv_send_wr *refused, work = {
		.sg_list = &byte, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE,
		.wr.rdma = { (uintptr_t)memory + 1, mr->rkey },
	};
	for (int sample = 0; sample < SAMPLES; sample++) {
		(void)COUNTED("nothing", 0, 0);
		NEED(COUNTED("post", ibv_post_send(qp, &work, &refused), 0));
		do
			usleep(2000);
		while (!COUNTED("completion", ibv_poll_cq(cq, 1, &completion), 1));
		NEED(completion.status == IBV_WC_SUCCESS);
		NEED(COUNTED("empty", ibv_poll_cq(cq, 1, &completion), 0));
	}
}
