/* The sizes, offsets and constants of OFED's last DAT 1.2 release on 64-bit Linux. It passes by compiling. */
#include <dat/udat.h>
#include <dat/dat_registry.h>

#define IS(value, expected) _Static_assert((value) == (expected), #value);
#define SIZE(type, bytes) IS(sizeof(DAT_##type), bytes)
#define AT(type, field, offset) IS(offsetof(DAT_##type, field), offset)
#define WIDE(type, field, offset) AT(type, field, offset) IS(sizeof(((DAT_##type *)0)->field), 8)

IS(DAT_VERSION_MAJOR, 1) IS(DAT_VERSION_MINOR, 2) IS(DAT_THREADSAFE, DAT_FALSE)
SIZE(PROVIDER, 70 * 8) AT(PROVIDER, srq_set_lw_func, 69 * 8)

SIZE(LMR_TRIPLET, 24) AT(LMR_TRIPLET, lmr_context, 0) AT(LMR_TRIPLET, pad, 4) AT(LMR_TRIPLET, virtual_address, 8)
WIDE(LMR_TRIPLET, segment_length, 16)
SIZE(RMR_TRIPLET, 24) AT(RMR_TRIPLET, rmr_context, 0) AT(RMR_TRIPLET, pad, 4) AT(RMR_TRIPLET, target_address, 8)
WIDE(RMR_TRIPLET, segment_length, 16)

SIZE(EVENT, 48) AT(EVENT, event_number, 0) AT(EVENT, evd_handle, 8) AT(EVENT, event_data, 16) SIZE(EVENT_DATA, 32)
SIZE(DTO_COMPLETION_EVENT_DATA, 32) AT(DTO_COMPLETION_EVENT_DATA, ep_handle, 0)
AT(DTO_COMPLETION_EVENT_DATA, user_cookie, 8) AT(DTO_COMPLETION_EVENT_DATA, status, 16)
WIDE(DTO_COMPLETION_EVENT_DATA, transfered_length, 24)
SIZE(CR_ARRIVAL_EVENT_DATA, 32)

SIZE(EP_ATTR, 104) AT(EP_ATTR, service_type, 0) WIDE(EP_ATTR, max_message_size, 8) WIDE(EP_ATTR, max_rdma_size, 16)
AT(EP_ATTR, qos, 24) AT(EP_ATTR, ep_transport_specific_count, 72) AT(EP_ATTR, ep_transport_specific, 80)
AT(EP_ATTR, ep_provider_specific_count, 88) AT(EP_ATTR, ep_provider_specific, 96)
SIZE(EP_PARAM, 192) AT(EP_PARAM, ep_state, 8) AT(EP_PARAM, local_ia_address_ptr, 16) AT(EP_PARAM, srq_handle, 80)
AT(EP_PARAM, ep_attr, 88)

SIZE(IA_ATTR, 688) AT(IA_ATTR, max_lmrs, 564) WIDE(IA_ATTR, max_lmr_block_size, 568)
AT(IA_ATTR, max_lmr_virtual_address, 576) AT(IA_ATTR, max_pzs, 584) WIDE(IA_ATTR, max_message_size, 592)
WIDE(IA_ATTR, max_rdma_size, 600) AT(IA_ATTR, max_rmrs, 608) AT(IA_ATTR, max_rmr_target_address, 616)
AT(IA_ATTR, max_srqs, 624) AT(IA_ATTR, max_rdma_read_per_ep_out_guaranteed, 656) AT(IA_ATTR, num_transport_attr, 660)
AT(IA_ATTR, transport_attr, 664) AT(IA_ATTR, num_vendor_attr, 672) AT(IA_ATTR, vendor_attr, 680)
SIZE(PROVIDER_ATTR, 504) AT(PROVIDER_ATTR, rdma_write_for_rdma_read_req, 484)
AT(PROVIDER_ATTR, num_provider_specific_attr, 488) AT(PROVIDER_ATTR, provider_specific_attr, 496)

SIZE(LMR_PARAM, 80) AT(LMR_PARAM, mem_priv, 48) AT(LMR_PARAM, lmr_context, 52) AT(LMR_PARAM, rmr_context, 56)
AT(LMR_PARAM, registered_size, 64) AT(LMR_PARAM, registered_address, 72)
SIZE(RMR_PARAM, 48) AT(RMR_PARAM, ia_handle, 0) AT(RMR_PARAM, pz_handle, 8) AT(RMR_PARAM, lmr_triplet, 16)
AT(RMR_PARAM, mem_priv, 40) AT(RMR_PARAM, rmr_context, 44)
SIZE(CNO_PARAM, 24) AT(CNO_PARAM, ia_handle, 0) AT(CNO_PARAM, agent, 8)

IS(DAT_NOT_IMPLEMENTED, 0xffff0000) IS(DAT_INVALID_HANDLE_SRQ, 0x19) IS(DAT_INVALID_HANDLE1, 0x1a)
IS(DAT_INVALID_STATE_SRQ_IN_USE, 0x56) IS(DAT_PRIVILEGES_READ, 0x57) IS(DAT_THREAD_SAFETY_NOT_FOUND, 0x65)
IS(DAT_EP_FIELD_LOCAL_IA_ADDRESS_PTR, 0x4) IS(DAT_EP_FIELD_SRQ_HANDLE, 0x400) IS(DAT_EP_FIELD_ALL, 0x7ffff7ff)
IS(DAT_EP_FIELD_EP_ATTR_SERVICE_TYPE, 0x1000)
IS(DAT_IA_FIELD_IA_NUM_TRANSPORT_ATTR, 0x80000000) IS(DAT_IA_FIELD_IA_VENDOR_ATTR, 0x400000000)
IS(DAT_IA_FIELD_ALL, 0x7ffffffff)
IS(DAT_PROVIDER_FIELD_NUM_PROVIDER_SPECIFIC_ATTR, 0x1000000) IS(DAT_PROVIDER_FIELD_PROVIDER_SPECIFIC_ATTR, 0x2000000)
IS(DAT_PROVIDER_FIELD_ALL, 0x3ffffff)
IS(DAT_LMR_FIELD_LMR_CONTEXT, 0x40) IS(DAT_LMR_FIELD_REGISTERED_ADDRESS, 0x200) IS(DAT_LMR_FIELD_ALL, 0x3ff)
IS(DAT_RMR_FIELD_ALL, 0x1f) IS(DAT_CNO_FIELD_AGENT, 2) IS(DAT_CNO_FIELD_ALL, 3)
IS(DAT_SRQ_STATE_OPERATIONAL, 0) IS(DAT_SRQ_STATE_ERROR, 1)
