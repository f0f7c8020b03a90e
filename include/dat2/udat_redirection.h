/* Generated from the dat-api crate by `make generated`. SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef _UDAT_REDIRECTION_H_
#define _UDAT_REDIRECTION_H_

#include <stdarg.h>
#include <dat2/udat.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef DAT_RETURN (*DAT_IA_OPEN_FUNC)(DAT_NAME_PTR name,
                                       DAT_COUNT async_evd_length,
                                       DAT_EVD_HANDLE *async_evd,
                                       DAT_IA_HANDLE *ia);

typedef DAT_RETURN (*DAT_IA_QUERY_FUNC)(DAT_IA_HANDLE ia,
                                        DAT_EVD_HANDLE *async_evd,
                                        DAT_IA_ATTR_MASK ia_mask,
                                        DAT_IA_ATTR *ia_attr,
                                        DAT_PROVIDER_ATTR_MASK provider_mask,
                                        DAT_PROVIDER_ATTR *provider_attr);

typedef DAT_RETURN (*DAT_IA_CLOSE_FUNC)(DAT_IA_HANDLE ia, DAT_CLOSE_FLAGS flags);

typedef DAT_RETURN (*DAT_SET_CONSUMER_CONTEXT_FUNC)(DAT_HANDLE handle, DAT_CONTEXT context);

typedef DAT_RETURN (*DAT_GET_CONSUMER_CONTEXT_FUNC)(DAT_HANDLE handle, DAT_CONTEXT *context);

typedef DAT_RETURN (*DAT_GET_HANDLE_TYPE_FUNC)(DAT_HANDLE handle, DAT_HANDLE_TYPE *handle_type);

typedef DAT_RETURN (*DAT_CNO_CREATE_FUNC)(DAT_IA_HANDLE ia, DAT_OS_WAIT_PROXY_AGENT agent, DAT_CNO_HANDLE *cno);

typedef DAT_RETURN (*DAT_CNO_MODIFY_AGENT_FUNC)(DAT_CNO_HANDLE cno, DAT_OS_WAIT_PROXY_AGENT agent);

typedef DAT_RETURN (*DAT_CNO_QUERY_FUNC)(DAT_CNO_HANDLE cno, DAT_CNO_PARAM_MASK mask, DAT_CNO_PARAM *param);

typedef DAT_RETURN (*DAT_CNO_FREE_FUNC)(DAT_CNO_HANDLE cno);

typedef DAT_RETURN (*DAT_CNO_WAIT_FUNC)(DAT_CNO_HANDLE cno, DAT_TIMEOUT timeout, DAT_EVD_HANDLE *evd);

typedef DAT_RETURN (*DAT_CR_QUERY_FUNC)(DAT_CR_HANDLE cr, DAT_CR_PARAM_MASK mask, DAT_CR_PARAM *param);

typedef DAT_RETURN (*DAT_CR_ACCEPT_FUNC)(DAT_CR_HANDLE cr,
                                         DAT_EP_HANDLE ep,
                                         DAT_COUNT private_size,
                                         DAT_PVOID private_data);

typedef DAT_RETURN (*DAT_CR_REJECT_FUNC)(DAT_CR_HANDLE cr, DAT_COUNT private_size, DAT_PVOID private_data);

typedef DAT_RETURN (*DAT_CR_HANDOFF_FUNC)(DAT_CR_HANDLE cr, DAT_CONN_QUAL qualifier);

typedef DAT_RETURN (*DAT_EVD_CREATE_FUNC)(DAT_IA_HANDLE ia,
                                          DAT_COUNT length,
                                          DAT_CNO_HANDLE cno,
                                          DAT_EVD_FLAGS flags,
                                          DAT_EVD_HANDLE *evd);

typedef DAT_RETURN (*DAT_EVD_QUERY_FUNC)(DAT_EVD_HANDLE evd, DAT_EVD_PARAM_MASK mask, DAT_EVD_PARAM *param);

typedef DAT_RETURN (*DAT_EVD_MODIFY_CNO_FUNC)(DAT_EVD_HANDLE evd, DAT_CNO_HANDLE cno);

typedef DAT_RETURN (*DAT_EVD_ENABLE_FUNC)(DAT_EVD_HANDLE evd);

typedef DAT_RETURN (*DAT_EVD_DISABLE_FUNC)(DAT_EVD_HANDLE evd);

typedef DAT_RETURN (*DAT_EVD_WAIT_FUNC)(DAT_EVD_HANDLE evd,
                                        DAT_TIMEOUT timeout,
                                        DAT_COUNT threshold,
                                        DAT_EVENT *event,
                                        DAT_COUNT *remaining);

typedef DAT_RETURN (*DAT_EVD_RESIZE_FUNC)(DAT_EVD_HANDLE evd, DAT_COUNT length);

typedef DAT_RETURN (*DAT_EVD_POST_SE_FUNC)(DAT_EVD_HANDLE evd, const DAT_EVENT *event);

typedef DAT_RETURN (*DAT_EVD_DEQUEUE_FUNC)(DAT_EVD_HANDLE evd, DAT_EVENT *event);

typedef DAT_RETURN (*DAT_EVD_FREE_FUNC)(DAT_EVD_HANDLE evd);

typedef DAT_RETURN (*DAT_EP_CREATE_FUNC)(DAT_IA_HANDLE ia,
                                         DAT_PZ_HANDLE pz,
                                         DAT_EVD_HANDLE recv_evd,
                                         DAT_EVD_HANDLE request_evd,
                                         DAT_EVD_HANDLE connect_evd,
                                         const DAT_EP_ATTR *attr,
                                         DAT_EP_HANDLE *ep);

typedef DAT_RETURN (*DAT_EP_QUERY_FUNC)(DAT_EP_HANDLE ep, DAT_EP_PARAM_MASK mask, DAT_EP_PARAM *param);

typedef DAT_RETURN (*DAT_EP_MODIFY_FUNC)(DAT_EP_HANDLE ep, DAT_EP_PARAM_MASK mask, const DAT_EP_PARAM *param);

typedef DAT_RETURN (*DAT_EP_CONNECT_FUNC)(DAT_EP_HANDLE ep,
                                          DAT_IA_ADDRESS_PTR address,
                                          DAT_CONN_QUAL qualifier,
                                          DAT_TIMEOUT timeout,
                                          DAT_COUNT private_size,
                                          DAT_PVOID private_data,
                                          DAT_QOS qos,
                                          DAT_CONNECT_FLAGS flags);

typedef DAT_RETURN (*DAT_EP_DUP_CONNECT_FUNC)(DAT_EP_HANDLE ep,
                                              DAT_EP_HANDLE model,
                                              DAT_TIMEOUT timeout,
                                              DAT_COUNT private_size,
                                              DAT_PVOID private_data,
                                              DAT_QOS qos);

typedef DAT_RETURN (*DAT_EP_DISCONNECT_FUNC)(DAT_EP_HANDLE ep, DAT_CLOSE_FLAGS flags);

typedef DAT_RETURN (*DAT_EP_POST_SEND_FUNC)(DAT_EP_HANDLE ep,
                                            DAT_COUNT count,
                                            DAT_LMR_TRIPLET *local,
                                            DAT_DTO_COOKIE cookie,
                                            DAT_COMPLETION_FLAGS flags);

typedef DAT_RETURN (*DAT_EP_POST_RECV_FUNC)(DAT_EP_HANDLE ep,
                                            DAT_COUNT count,
                                            DAT_LMR_TRIPLET *local,
                                            DAT_DTO_COOKIE cookie,
                                            DAT_COMPLETION_FLAGS flags);

typedef DAT_RETURN (*DAT_EP_POST_RDMA_READ_FUNC)(DAT_EP_HANDLE ep,
                                                 DAT_COUNT count,
                                                 DAT_LMR_TRIPLET *local,
                                                 DAT_DTO_COOKIE cookie,
                                                 const DAT_RMR_TRIPLET *remote,
                                                 DAT_COMPLETION_FLAGS flags);

typedef DAT_RETURN (*DAT_EP_POST_RDMA_WRITE_FUNC)(DAT_EP_HANDLE ep,
                                                  DAT_COUNT count,
                                                  DAT_LMR_TRIPLET *local,
                                                  DAT_DTO_COOKIE cookie,
                                                  const DAT_RMR_TRIPLET *remote,
                                                  DAT_COMPLETION_FLAGS flags);

typedef DAT_RETURN (*DAT_EP_GET_STATUS_FUNC)(DAT_EP_HANDLE ep,
                                             DAT_EP_STATE *state,
                                             DAT_BOOLEAN *recv_idle,
                                             DAT_BOOLEAN *request_idle);

typedef DAT_RETURN (*DAT_EP_FREE_FUNC)(DAT_EP_HANDLE ep);

typedef DAT_RETURN (*DAT_LMR_CREATE_FUNC)(DAT_IA_HANDLE ia,
                                          DAT_MEM_TYPE mem_type,
                                          DAT_REGION_DESCRIPTION region,
                                          DAT_VLEN length,
                                          DAT_PZ_HANDLE pz,
                                          DAT_MEM_PRIV_FLAGS privileges,
                                          DAT_VA_TYPE va_type,
                                          DAT_LMR_HANDLE *lmr,
                                          DAT_LMR_CONTEXT *lmr_context,
                                          DAT_RMR_CONTEXT *rmr_context,
                                          DAT_VLEN *registered_length,
                                          DAT_VADDR *registered_address);

typedef DAT_RETURN (*DAT_LMR_QUERY_FUNC)(DAT_LMR_HANDLE lmr, DAT_LMR_PARAM_MASK mask, DAT_LMR_PARAM *param);

typedef DAT_RETURN (*DAT_LMR_FREE_FUNC)(DAT_LMR_HANDLE lmr);

typedef DAT_RETURN (*DAT_RMR_CREATE_FUNC)(DAT_PZ_HANDLE pz, DAT_RMR_HANDLE *rmr);

typedef DAT_RETURN (*DAT_RMR_QUERY_FUNC)(DAT_RMR_HANDLE rmr, DAT_RMR_PARAM_MASK mask, DAT_RMR_PARAM *param);

typedef DAT_RETURN (*DAT_RMR_BIND_FUNC)(DAT_RMR_HANDLE rmr,
                                        DAT_LMR_HANDLE lmr,
                                        const DAT_LMR_TRIPLET *local,
                                        DAT_MEM_PRIV_FLAGS privileges,
                                        DAT_VA_TYPE va_type,
                                        DAT_EP_HANDLE ep,
                                        DAT_RMR_COOKIE cookie,
                                        DAT_COMPLETION_FLAGS flags,
                                        DAT_RMR_CONTEXT *rmr_context);

typedef DAT_RETURN (*DAT_RMR_FREE_FUNC)(DAT_RMR_HANDLE rmr);

typedef DAT_RETURN (*DAT_PSP_CREATE_FUNC)(DAT_IA_HANDLE ia,
                                          DAT_CONN_QUAL qualifier,
                                          DAT_EVD_HANDLE evd,
                                          DAT_PSP_FLAGS flags,
                                          DAT_PSP_HANDLE *psp);

typedef DAT_RETURN (*DAT_PSP_QUERY_FUNC)(DAT_PSP_HANDLE psp, DAT_PSP_PARAM_MASK mask, DAT_PSP_PARAM *param);

typedef DAT_RETURN (*DAT_PSP_FREE_FUNC)(DAT_PSP_HANDLE psp);

typedef DAT_RETURN (*DAT_RSP_CREATE_FUNC)(DAT_IA_HANDLE ia,
                                          DAT_CONN_QUAL qualifier,
                                          DAT_EP_HANDLE ep,
                                          DAT_EVD_HANDLE evd,
                                          DAT_RSP_HANDLE *rsp);

typedef DAT_RETURN (*DAT_RSP_QUERY_FUNC)(DAT_RSP_HANDLE rsp, DAT_RSP_PARAM_MASK mask, DAT_RSP_PARAM *param);

typedef DAT_RETURN (*DAT_RSP_FREE_FUNC)(DAT_RSP_HANDLE rsp);

typedef DAT_RETURN (*DAT_PZ_CREATE_FUNC)(DAT_IA_HANDLE ia, DAT_PZ_HANDLE *pz);

typedef DAT_RETURN (*DAT_PZ_QUERY_FUNC)(DAT_PZ_HANDLE pz, DAT_PZ_PARAM_MASK mask, DAT_PZ_PARAM *param);

typedef DAT_RETURN (*DAT_PZ_FREE_FUNC)(DAT_PZ_HANDLE pz);

typedef DAT_RETURN (*DAT_PSP_CREATE_ANY_FUNC)(DAT_IA_HANDLE ia,
                                              DAT_CONN_QUAL *qualifier,
                                              DAT_EVD_HANDLE evd,
                                              DAT_PSP_FLAGS flags,
                                              DAT_PSP_HANDLE *psp);

typedef DAT_RETURN (*DAT_EP_RESET_FUNC)(DAT_EP_HANDLE ep);

typedef DAT_RETURN (*DAT_EVD_SET_UNWAITABLE_FUNC)(DAT_EVD_HANDLE evd);

typedef DAT_RETURN (*DAT_EVD_CLEAR_UNWAITABLE_FUNC)(DAT_EVD_HANDLE evd);

typedef DAT_RETURN (*DAT_LMR_SYNC_RDMA_READ_FUNC)(DAT_IA_HANDLE ia, const DAT_LMR_TRIPLET *local, DAT_VLEN count);

typedef DAT_RETURN (*DAT_LMR_SYNC_RDMA_WRITE_FUNC)(DAT_IA_HANDLE ia, const DAT_LMR_TRIPLET *local, DAT_VLEN count);

typedef DAT_RETURN (*DAT_EP_CREATE_WITH_SRQ_FUNC)(DAT_IA_HANDLE ia,
                                                  DAT_PZ_HANDLE pz,
                                                  DAT_EVD_HANDLE recv_evd,
                                                  DAT_EVD_HANDLE request_evd,
                                                  DAT_EVD_HANDLE connect_evd,
                                                  DAT_SRQ_HANDLE srq,
                                                  const DAT_EP_ATTR *attr,
                                                  DAT_EP_HANDLE *ep);

typedef DAT_RETURN (*DAT_EP_RECV_QUERY_FUNC)(DAT_EP_HANDLE ep, DAT_COUNT *allocated, DAT_COUNT *span);

typedef DAT_RETURN (*DAT_EP_SET_WATERMARK_FUNC)(DAT_EP_HANDLE ep, DAT_COUNT soft, DAT_COUNT hard);

typedef DAT_RETURN (*DAT_SRQ_CREATE_FUNC)(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz, DAT_SRQ_ATTR *attr, DAT_SRQ_HANDLE *srq);

typedef DAT_RETURN (*DAT_SRQ_FREE_FUNC)(DAT_SRQ_HANDLE srq);

typedef DAT_RETURN (*DAT_SRQ_POST_RECV_FUNC)(DAT_SRQ_HANDLE srq,
                                             DAT_COUNT count,
                                             DAT_LMR_TRIPLET *local,
                                             DAT_DTO_COOKIE cookie);

typedef DAT_RETURN (*DAT_SRQ_QUERY_FUNC)(DAT_SRQ_HANDLE srq, DAT_SRQ_PARAM_MASK mask, DAT_SRQ_PARAM *param);

typedef DAT_RETURN (*DAT_SRQ_RESIZE_FUNC)(DAT_SRQ_HANDLE srq, DAT_COUNT max_recv_dtos);

typedef DAT_RETURN (*DAT_SRQ_SET_LW_FUNC)(DAT_SRQ_HANDLE srq, DAT_COUNT low_watermark);

typedef DAT_RETURN (*DAT_CSP_CREATE_FUNC)(DAT_IA_HANDLE ia,
                                          DAT_COMM *comm,
                                          DAT_IA_ADDRESS_PTR address,
                                          DAT_EVD_HANDLE evd,
                                          DAT_CSP_HANDLE *csp);

typedef DAT_RETURN (*DAT_CSP_QUERY_FUNC)(DAT_CSP_HANDLE csp, DAT_CSP_PARAM_MASK mask, DAT_CSP_PARAM *param);

typedef DAT_RETURN (*DAT_CSP_FREE_FUNC)(DAT_CSP_HANDLE csp);

typedef DAT_RETURN (*DAT_EP_COMMON_CONNECT_FUNC)(DAT_EP_HANDLE ep,
                                                 DAT_IA_ADDRESS_PTR address,
                                                 DAT_TIMEOUT timeout,
                                                 DAT_COUNT private_size,
                                                 DAT_PVOID private_data);

typedef DAT_RETURN (*DAT_RMR_CREATE_FOR_EP_FUNC)(DAT_PZ_HANDLE pz, DAT_RMR_HANDLE *rmr);

typedef DAT_RETURN (*DAT_EP_POST_SEND_WITH_INVALIDATE_FUNC)(DAT_EP_HANDLE ep,
                                                            DAT_COUNT count,
                                                            DAT_LMR_TRIPLET *local,
                                                            DAT_DTO_COOKIE cookie,
                                                            DAT_COMPLETION_FLAGS flags,
                                                            DAT_BOOLEAN invalidate,
                                                            DAT_RMR_CONTEXT rmr_context);

typedef DAT_RETURN (*DAT_EP_POST_RDMA_READ_TO_RMR_FUNC)(DAT_EP_HANDLE ep,
                                                        const DAT_RMR_TRIPLET *local,
                                                        DAT_DTO_COOKIE cookie,
                                                        const DAT_RMR_TRIPLET *remote,
                                                        DAT_COMPLETION_FLAGS flags);

typedef DAT_RETURN (*DAT_CNO_FD_CREATE_FUNC)(DAT_IA_HANDLE ia, DAT_FD *fd, DAT_CNO_HANDLE *cno);

typedef DAT_RETURN (*DAT_CNO_TRIGGER_FUNC)(DAT_CNO_HANDLE cno, DAT_EVD_HANDLE *evd);

typedef DAT_RETURN (*DAT_IA_HA_RELATED_FUNC)(DAT_IA_HANDLE ia, DAT_NAME_PTR name, DAT_BOOLEAN *related);

typedef DAT_RETURN (*DAT_HANDLE_EXTENDEDOP_FUNC)(DAT_HANDLE handle, DAT_EXTENDED_OP op, va_list arguments);

/* The first word of each of a provider's handles points at its table. */
typedef struct dat_provider {
    const char *device_name;
    DAT_PVOID extension;
    DAT_IA_OPEN_FUNC ia_open_func;
    DAT_IA_QUERY_FUNC ia_query_func;
    DAT_IA_CLOSE_FUNC ia_close_func;
    DAT_SET_CONSUMER_CONTEXT_FUNC set_consumer_context_func;
    DAT_GET_CONSUMER_CONTEXT_FUNC get_consumer_context_func;
    DAT_GET_HANDLE_TYPE_FUNC get_handle_type_func;
    DAT_CNO_CREATE_FUNC cno_create_func;
    DAT_CNO_MODIFY_AGENT_FUNC cno_modify_agent_func;
    DAT_CNO_QUERY_FUNC cno_query_func;
    DAT_CNO_FREE_FUNC cno_free_func;
    DAT_CNO_WAIT_FUNC cno_wait_func;
    DAT_CR_QUERY_FUNC cr_query_func;
    DAT_CR_ACCEPT_FUNC cr_accept_func;
    DAT_CR_REJECT_FUNC cr_reject_func;
    DAT_CR_HANDOFF_FUNC cr_handoff_func;
    DAT_EVD_CREATE_FUNC evd_create_func;
    DAT_EVD_QUERY_FUNC evd_query_func;
    DAT_EVD_MODIFY_CNO_FUNC evd_modify_cno_func;
    DAT_EVD_ENABLE_FUNC evd_enable_func;
    DAT_EVD_DISABLE_FUNC evd_disable_func;
    DAT_EVD_WAIT_FUNC evd_wait_func;
    DAT_EVD_RESIZE_FUNC evd_resize_func;
    DAT_EVD_POST_SE_FUNC evd_post_se_func;
    DAT_EVD_DEQUEUE_FUNC evd_dequeue_func;
    DAT_EVD_FREE_FUNC evd_free_func;
    DAT_EP_CREATE_FUNC ep_create_func;
    DAT_EP_QUERY_FUNC ep_query_func;
    DAT_EP_MODIFY_FUNC ep_modify_func;
    DAT_EP_CONNECT_FUNC ep_connect_func;
    DAT_EP_DUP_CONNECT_FUNC ep_dup_connect_func;
    DAT_EP_DISCONNECT_FUNC ep_disconnect_func;
    DAT_EP_POST_SEND_FUNC ep_post_send_func;
    DAT_EP_POST_RECV_FUNC ep_post_recv_func;
    DAT_EP_POST_RDMA_READ_FUNC ep_post_rdma_read_func;
    DAT_EP_POST_RDMA_WRITE_FUNC ep_post_rdma_write_func;
    DAT_EP_GET_STATUS_FUNC ep_get_status_func;
    DAT_EP_FREE_FUNC ep_free_func;
    DAT_LMR_CREATE_FUNC lmr_create_func;
    DAT_LMR_QUERY_FUNC lmr_query_func;
    DAT_LMR_FREE_FUNC lmr_free_func;
    DAT_RMR_CREATE_FUNC rmr_create_func;
    DAT_RMR_QUERY_FUNC rmr_query_func;
    DAT_RMR_BIND_FUNC rmr_bind_func;
    DAT_RMR_FREE_FUNC rmr_free_func;
    DAT_PSP_CREATE_FUNC psp_create_func;
    DAT_PSP_QUERY_FUNC psp_query_func;
    DAT_PSP_FREE_FUNC psp_free_func;
    DAT_RSP_CREATE_FUNC rsp_create_func;
    DAT_RSP_QUERY_FUNC rsp_query_func;
    DAT_RSP_FREE_FUNC rsp_free_func;
    DAT_PZ_CREATE_FUNC pz_create_func;
    DAT_PZ_QUERY_FUNC pz_query_func;
    DAT_PZ_FREE_FUNC pz_free_func;
    DAT_PSP_CREATE_ANY_FUNC psp_create_any_func;
    DAT_EP_RESET_FUNC ep_reset_func;
    DAT_EVD_SET_UNWAITABLE_FUNC evd_set_unwaitable_func;
    DAT_EVD_CLEAR_UNWAITABLE_FUNC evd_clear_unwaitable_func;
    DAT_LMR_SYNC_RDMA_READ_FUNC lmr_sync_rdma_read_func;
    DAT_LMR_SYNC_RDMA_WRITE_FUNC lmr_sync_rdma_write_func;
    DAT_EP_CREATE_WITH_SRQ_FUNC ep_create_with_srq_func;
    DAT_EP_RECV_QUERY_FUNC ep_recv_query_func;
    DAT_EP_SET_WATERMARK_FUNC ep_set_watermark_func;
    DAT_SRQ_CREATE_FUNC srq_create_func;
    DAT_SRQ_FREE_FUNC srq_free_func;
    DAT_SRQ_POST_RECV_FUNC srq_post_recv_func;
    DAT_SRQ_QUERY_FUNC srq_query_func;
    DAT_SRQ_RESIZE_FUNC srq_resize_func;
    DAT_SRQ_SET_LW_FUNC srq_set_lw_func;
    DAT_CSP_CREATE_FUNC csp_create_func;
    DAT_CSP_QUERY_FUNC csp_query_func;
    DAT_CSP_FREE_FUNC csp_free_func;
    DAT_EP_COMMON_CONNECT_FUNC ep_common_connect_func;
    DAT_RMR_CREATE_FOR_EP_FUNC rmr_create_for_ep_func;
    DAT_EP_POST_SEND_WITH_INVALIDATE_FUNC ep_post_send_with_invalidate_func;
    DAT_EP_POST_RDMA_READ_TO_RMR_FUNC ep_post_rdma_read_to_rmr_func;
    DAT_CNO_FD_CREATE_FUNC cno_fd_create_func;
    DAT_CNO_TRIGGER_FUNC cno_trigger_func;
    DAT_IA_HA_RELATED_FUNC ia_ha_related_func;
    DAT_HANDLE_EXTENDEDOP_FUNC handle_extendedop_func;
} DAT_PROVIDER;

#ifndef DAT_HANDLE_TO_PROVIDER
#define DAT_HANDLE_TO_PROVIDER(handle) (*(DAT_PROVIDER **)(handle))
#endif

/* Calls that go straight to the provider. An IA must be the provider's own handle. */
#define DAT_IA_QUERY(ia, async_evd, ia_mask, ia_attr, provider_mask, provider_attr) \
    DAT_HANDLE_TO_PROVIDER(ia)->ia_query_func(ia, async_evd, ia_mask, ia_attr, provider_mask, provider_attr)
#define DAT_SET_CONSUMER_CONTEXT(handle, context) \
    DAT_HANDLE_TO_PROVIDER(handle)->set_consumer_context_func(handle, context)
#define DAT_GET_CONSUMER_CONTEXT(handle, context) \
    DAT_HANDLE_TO_PROVIDER(handle)->get_consumer_context_func(handle, context)
#define DAT_GET_HANDLE_TYPE(handle, handle_type) \
    DAT_HANDLE_TO_PROVIDER(handle)->get_handle_type_func(handle, handle_type)
#define DAT_CNO_CREATE(ia, agent, cno) \
    DAT_HANDLE_TO_PROVIDER(ia)->cno_create_func(ia, agent, cno)
#define DAT_CNO_MODIFY_AGENT(cno, agent) \
    DAT_HANDLE_TO_PROVIDER(cno)->cno_modify_agent_func(cno, agent)
#define DAT_CNO_QUERY(cno, mask, param) \
    DAT_HANDLE_TO_PROVIDER(cno)->cno_query_func(cno, mask, param)
#define DAT_CNO_FREE(cno) \
    DAT_HANDLE_TO_PROVIDER(cno)->cno_free_func(cno)
#define DAT_CNO_WAIT(cno, timeout, evd) \
    DAT_HANDLE_TO_PROVIDER(cno)->cno_wait_func(cno, timeout, evd)
#define DAT_CR_QUERY(cr, mask, param) \
    DAT_HANDLE_TO_PROVIDER(cr)->cr_query_func(cr, mask, param)
#define DAT_CR_ACCEPT(cr, ep, private_size, private_data) \
    DAT_HANDLE_TO_PROVIDER(cr)->cr_accept_func(cr, ep, private_size, private_data)
#define DAT_CR_REJECT(cr, private_size, private_data) \
    DAT_HANDLE_TO_PROVIDER(cr)->cr_reject_func(cr, private_size, private_data)
#define DAT_CR_HANDOFF(cr, qualifier) \
    DAT_HANDLE_TO_PROVIDER(cr)->cr_handoff_func(cr, qualifier)
#define DAT_EVD_CREATE(ia, length, cno, flags, evd) \
    DAT_HANDLE_TO_PROVIDER(ia)->evd_create_func(ia, length, cno, flags, evd)
#define DAT_EVD_QUERY(evd, mask, param) \
    DAT_HANDLE_TO_PROVIDER(evd)->evd_query_func(evd, mask, param)
#define DAT_EVD_MODIFY_CNO(evd, cno) \
    DAT_HANDLE_TO_PROVIDER(evd)->evd_modify_cno_func(evd, cno)
#define DAT_EVD_ENABLE(evd) \
    DAT_HANDLE_TO_PROVIDER(evd)->evd_enable_func(evd)
#define DAT_EVD_DISABLE(evd) \
    DAT_HANDLE_TO_PROVIDER(evd)->evd_disable_func(evd)
#define DAT_EVD_WAIT(evd, timeout, threshold, event, remaining) \
    DAT_HANDLE_TO_PROVIDER(evd)->evd_wait_func(evd, timeout, threshold, event, remaining)
#define DAT_EVD_RESIZE(evd, length) \
    DAT_HANDLE_TO_PROVIDER(evd)->evd_resize_func(evd, length)
#define DAT_EVD_POST_SE(evd, event) \
    DAT_HANDLE_TO_PROVIDER(evd)->evd_post_se_func(evd, event)
#define DAT_EVD_DEQUEUE(evd, event) \
    DAT_HANDLE_TO_PROVIDER(evd)->evd_dequeue_func(evd, event)
#define DAT_EVD_FREE(evd) \
    DAT_HANDLE_TO_PROVIDER(evd)->evd_free_func(evd)
#define DAT_EP_CREATE(ia, pz, recv_evd, request_evd, connect_evd, attr, ep) \
    DAT_HANDLE_TO_PROVIDER(ia)->ep_create_func(ia, pz, recv_evd, request_evd, connect_evd, attr, ep)
#define DAT_EP_QUERY(ep, mask, param) \
    DAT_HANDLE_TO_PROVIDER(ep)->ep_query_func(ep, mask, param)
#define DAT_EP_MODIFY(ep, mask, param) \
    DAT_HANDLE_TO_PROVIDER(ep)->ep_modify_func(ep, mask, param)
#define DAT_EP_CONNECT(ep, address, qualifier, timeout, private_size, private_data, qos, flags) \
    DAT_HANDLE_TO_PROVIDER(ep)->ep_connect_func(ep, address, qualifier, timeout, private_size, private_data, qos, flags)
#define DAT_EP_DUP_CONNECT(ep, model, timeout, private_size, private_data, qos) \
    DAT_HANDLE_TO_PROVIDER(ep)->ep_dup_connect_func(ep, model, timeout, private_size, private_data, qos)
#define DAT_EP_DISCONNECT(ep, flags) \
    DAT_HANDLE_TO_PROVIDER(ep)->ep_disconnect_func(ep, flags)
#define DAT_EP_POST_SEND(ep, count, local, cookie, flags) \
    DAT_HANDLE_TO_PROVIDER(ep)->ep_post_send_func(ep, count, local, cookie, flags)
#define DAT_EP_POST_RECV(ep, count, local, cookie, flags) \
    DAT_HANDLE_TO_PROVIDER(ep)->ep_post_recv_func(ep, count, local, cookie, flags)
#define DAT_EP_POST_RDMA_READ(ep, count, local, cookie, remote, flags) \
    DAT_HANDLE_TO_PROVIDER(ep)->ep_post_rdma_read_func(ep, count, local, cookie, remote, flags)
#define DAT_EP_POST_RDMA_WRITE(ep, count, local, cookie, remote, flags) \
    DAT_HANDLE_TO_PROVIDER(ep)->ep_post_rdma_write_func(ep, count, local, cookie, remote, flags)
#define DAT_EP_GET_STATUS(ep, state, recv_idle, request_idle) \
    DAT_HANDLE_TO_PROVIDER(ep)->ep_get_status_func(ep, state, recv_idle, request_idle)
#define DAT_EP_FREE(ep) \
    DAT_HANDLE_TO_PROVIDER(ep)->ep_free_func(ep)
#define DAT_LMR_CREATE(ia, mem_type, region, length, pz, privileges, va_type, lmr, lmr_context, rmr_context, registered_length, registered_address) \
    DAT_HANDLE_TO_PROVIDER(ia)->lmr_create_func(ia, mem_type, region, length, pz, privileges, va_type, lmr, lmr_context, rmr_context, registered_length, registered_address)
#define DAT_LMR_QUERY(lmr, mask, param) \
    DAT_HANDLE_TO_PROVIDER(lmr)->lmr_query_func(lmr, mask, param)
#define DAT_LMR_FREE(lmr) \
    DAT_HANDLE_TO_PROVIDER(lmr)->lmr_free_func(lmr)
#define DAT_RMR_CREATE(pz, rmr) \
    DAT_HANDLE_TO_PROVIDER(pz)->rmr_create_func(pz, rmr)
#define DAT_RMR_QUERY(rmr, mask, param) \
    DAT_HANDLE_TO_PROVIDER(rmr)->rmr_query_func(rmr, mask, param)
#define DAT_RMR_BIND(rmr, lmr, local, privileges, va_type, ep, cookie, flags, rmr_context) \
    DAT_HANDLE_TO_PROVIDER(rmr)->rmr_bind_func(rmr, lmr, local, privileges, va_type, ep, cookie, flags, rmr_context)
#define DAT_RMR_FREE(rmr) \
    DAT_HANDLE_TO_PROVIDER(rmr)->rmr_free_func(rmr)
#define DAT_PSP_CREATE(ia, qualifier, evd, flags, psp) \
    DAT_HANDLE_TO_PROVIDER(ia)->psp_create_func(ia, qualifier, evd, flags, psp)
#define DAT_PSP_QUERY(psp, mask, param) \
    DAT_HANDLE_TO_PROVIDER(psp)->psp_query_func(psp, mask, param)
#define DAT_PSP_FREE(psp) \
    DAT_HANDLE_TO_PROVIDER(psp)->psp_free_func(psp)
#define DAT_RSP_CREATE(ia, qualifier, ep, evd, rsp) \
    DAT_HANDLE_TO_PROVIDER(ia)->rsp_create_func(ia, qualifier, ep, evd, rsp)
#define DAT_RSP_QUERY(rsp, mask, param) \
    DAT_HANDLE_TO_PROVIDER(rsp)->rsp_query_func(rsp, mask, param)
#define DAT_RSP_FREE(rsp) \
    DAT_HANDLE_TO_PROVIDER(rsp)->rsp_free_func(rsp)
#define DAT_PZ_CREATE(ia, pz) \
    DAT_HANDLE_TO_PROVIDER(ia)->pz_create_func(ia, pz)
#define DAT_PZ_QUERY(pz, mask, param) \
    DAT_HANDLE_TO_PROVIDER(pz)->pz_query_func(pz, mask, param)
#define DAT_PZ_FREE(pz) \
    DAT_HANDLE_TO_PROVIDER(pz)->pz_free_func(pz)
#define DAT_PSP_CREATE_ANY(ia, qualifier, evd, flags, psp) \
    DAT_HANDLE_TO_PROVIDER(ia)->psp_create_any_func(ia, qualifier, evd, flags, psp)
#define DAT_EP_RESET(ep) \
    DAT_HANDLE_TO_PROVIDER(ep)->ep_reset_func(ep)
#define DAT_EVD_SET_UNWAITABLE(evd) \
    DAT_HANDLE_TO_PROVIDER(evd)->evd_set_unwaitable_func(evd)
#define DAT_EVD_CLEAR_UNWAITABLE(evd) \
    DAT_HANDLE_TO_PROVIDER(evd)->evd_clear_unwaitable_func(evd)
#define DAT_LMR_SYNC_RDMA_READ(ia, local, count) \
    DAT_HANDLE_TO_PROVIDER(ia)->lmr_sync_rdma_read_func(ia, local, count)
#define DAT_LMR_SYNC_RDMA_WRITE(ia, local, count) \
    DAT_HANDLE_TO_PROVIDER(ia)->lmr_sync_rdma_write_func(ia, local, count)
#define DAT_EP_CREATE_WITH_SRQ(ia, pz, recv_evd, request_evd, connect_evd, srq, attr, ep) \
    DAT_HANDLE_TO_PROVIDER(ia)->ep_create_with_srq_func(ia, pz, recv_evd, request_evd, connect_evd, srq, attr, ep)
#define DAT_EP_RECV_QUERY(ep, allocated, span) \
    DAT_HANDLE_TO_PROVIDER(ep)->ep_recv_query_func(ep, allocated, span)
#define DAT_EP_SET_WATERMARK(ep, soft, hard) \
    DAT_HANDLE_TO_PROVIDER(ep)->ep_set_watermark_func(ep, soft, hard)
#define DAT_SRQ_CREATE(ia, pz, attr, srq) \
    DAT_HANDLE_TO_PROVIDER(ia)->srq_create_func(ia, pz, attr, srq)
#define DAT_SRQ_FREE(srq) \
    DAT_HANDLE_TO_PROVIDER(srq)->srq_free_func(srq)
#define DAT_SRQ_POST_RECV(srq, count, local, cookie) \
    DAT_HANDLE_TO_PROVIDER(srq)->srq_post_recv_func(srq, count, local, cookie)
#define DAT_SRQ_QUERY(srq, mask, param) \
    DAT_HANDLE_TO_PROVIDER(srq)->srq_query_func(srq, mask, param)
#define DAT_SRQ_RESIZE(srq, max_recv_dtos) \
    DAT_HANDLE_TO_PROVIDER(srq)->srq_resize_func(srq, max_recv_dtos)
#define DAT_SRQ_SET_LW(srq, low_watermark) \
    DAT_HANDLE_TO_PROVIDER(srq)->srq_set_lw_func(srq, low_watermark)
#define DAT_CSP_CREATE(ia, comm, address, evd, csp) \
    DAT_HANDLE_TO_PROVIDER(ia)->csp_create_func(ia, comm, address, evd, csp)
#define DAT_CSP_QUERY(csp, mask, param) \
    DAT_HANDLE_TO_PROVIDER(csp)->csp_query_func(csp, mask, param)
#define DAT_CSP_FREE(csp) \
    DAT_HANDLE_TO_PROVIDER(csp)->csp_free_func(csp)
#define DAT_EP_COMMON_CONNECT(ep, address, timeout, private_size, private_data) \
    DAT_HANDLE_TO_PROVIDER(ep)->ep_common_connect_func(ep, address, timeout, private_size, private_data)
#define DAT_RMR_CREATE_FOR_EP(pz, rmr) \
    DAT_HANDLE_TO_PROVIDER(pz)->rmr_create_for_ep_func(pz, rmr)
#define DAT_EP_POST_SEND_WITH_INVALIDATE(ep, count, local, cookie, flags, invalidate, rmr_context) \
    DAT_HANDLE_TO_PROVIDER(ep)->ep_post_send_with_invalidate_func(ep, count, local, cookie, flags, invalidate, rmr_context)
#define DAT_EP_POST_RDMA_READ_TO_RMR(ep, local, cookie, remote, flags) \
    DAT_HANDLE_TO_PROVIDER(ep)->ep_post_rdma_read_to_rmr_func(ep, local, cookie, remote, flags)
#define DAT_CNO_FD_CREATE(ia, fd, cno) \
    DAT_HANDLE_TO_PROVIDER(ia)->cno_fd_create_func(ia, fd, cno)
#define DAT_CNO_TRIGGER(cno, evd) \
    DAT_HANDLE_TO_PROVIDER(cno)->cno_trigger_func(cno, evd)
#define DAT_IA_HA_RELATED(ia, name, related) \
    DAT_HANDLE_TO_PROVIDER(ia)->ia_ha_related_func(ia, name, related)
#define DAT_HANDLE_EXTENDEDOP(handle, op, arguments) \
    DAT_HANDLE_TO_PROVIDER(handle)->handle_extendedop_func(handle, op, arguments)

#ifdef __cplusplus
}
#endif

#endif
