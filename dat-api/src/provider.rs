//! The function table that the first word of every handle points at.

use crate::*;
use std::ffi::c_char;

/// Hands the list of table slots, in order, to the macro `$each`.
///
/// A row is `KIND SLOT FUNCTION(ARGUMENTS);`. KIND names the first argument's sort of handle (`handle` for any), or
/// is `special` where the registry has no function of that name that merely forwards. The table, the registry's
/// functions and the headers' prototypes all come from this list.
#[macro_export]
macro_rules! provider_calls {
    ($each:ident) => {
        $each! {
            special ia_open_func dat_ia_open(
                name: DAT_NAME_PTR, async_evd_length: DAT_COUNT, async_evd: *mut DAT_EVD_HANDLE, ia: *mut DAT_IA_HANDLE
            );
            ia ia_query_func dat_ia_query(
                ia: DAT_IA_HANDLE, async_evd: *mut DAT_EVD_HANDLE, ia_mask: DAT_IA_ATTR_MASK, ia_attr: *mut DAT_IA_ATTR,
                provider_mask: DAT_PROVIDER_ATTR_MASK, provider_attr: *mut DAT_PROVIDER_ATTR
            );
            special ia_close_func dat_ia_close(ia: DAT_IA_HANDLE, flags: DAT_CLOSE_FLAGS);
            handle set_consumer_context_func dat_set_consumer_context(handle: DAT_HANDLE, context: DAT_CONTEXT);
            handle get_consumer_context_func dat_get_consumer_context(handle: DAT_HANDLE, context: *mut DAT_CONTEXT);
            handle get_handle_type_func dat_get_handle_type(handle: DAT_HANDLE, handle_type: *mut DAT_HANDLE_TYPE);
            ia cno_create_func dat_cno_create(
                ia: DAT_IA_HANDLE, agent: DAT_OS_WAIT_PROXY_AGENT, cno: *mut DAT_CNO_HANDLE
            );
            cno cno_modify_agent_func dat_cno_modify_agent(cno: DAT_CNO_HANDLE, agent: DAT_OS_WAIT_PROXY_AGENT);
            cno cno_query_func dat_cno_query(cno: DAT_CNO_HANDLE, mask: DAT_CNO_PARAM_MASK, param: *mut DAT_CNO_PARAM);
            cno cno_free_func dat_cno_free(cno: DAT_CNO_HANDLE);
            cno cno_wait_func dat_cno_wait(cno: DAT_CNO_HANDLE, timeout: DAT_TIMEOUT, evd: *mut DAT_EVD_HANDLE);
            cr cr_query_func dat_cr_query(cr: DAT_CR_HANDLE, mask: DAT_CR_PARAM_MASK, param: *mut DAT_CR_PARAM);
            cr cr_accept_func dat_cr_accept(
                cr: DAT_CR_HANDLE, ep: DAT_EP_HANDLE, private_size: DAT_COUNT, private_data: DAT_PVOID
            );
            cr cr_reject_func dat_cr_reject(cr: DAT_CR_HANDLE, private_size: DAT_COUNT, private_data: DAT_PVOID);
            cr cr_handoff_func dat_cr_handoff(cr: DAT_CR_HANDLE, qualifier: DAT_CONN_QUAL);
            ia evd_create_func dat_evd_create(
                ia: DAT_IA_HANDLE, length: DAT_COUNT, cno: DAT_CNO_HANDLE, flags: DAT_EVD_FLAGS,
                evd: *mut DAT_EVD_HANDLE
            );
            evd evd_query_func dat_evd_query(evd: DAT_EVD_HANDLE, mask: DAT_EVD_PARAM_MASK, param: *mut DAT_EVD_PARAM);
            evd evd_modify_cno_func dat_evd_modify_cno(evd: DAT_EVD_HANDLE, cno: DAT_CNO_HANDLE);
            evd evd_enable_func dat_evd_enable(evd: DAT_EVD_HANDLE);
            evd evd_disable_func dat_evd_disable(evd: DAT_EVD_HANDLE);
            evd evd_wait_func dat_evd_wait(
                evd: DAT_EVD_HANDLE, timeout: DAT_TIMEOUT, threshold: DAT_COUNT, event: *mut DAT_EVENT,
                remaining: *mut DAT_COUNT
            );
            evd evd_resize_func dat_evd_resize(evd: DAT_EVD_HANDLE, length: DAT_COUNT);
            evd evd_post_se_func dat_evd_post_se(evd: DAT_EVD_HANDLE, event: *const DAT_EVENT);
            evd evd_dequeue_func dat_evd_dequeue(evd: DAT_EVD_HANDLE, event: *mut DAT_EVENT);
            evd evd_free_func dat_evd_free(evd: DAT_EVD_HANDLE);
            ia ep_create_func dat_ep_create(
                ia: DAT_IA_HANDLE, pz: DAT_PZ_HANDLE, recv_evd: DAT_EVD_HANDLE, request_evd: DAT_EVD_HANDLE,
                connect_evd: DAT_EVD_HANDLE, attr: *const DAT_EP_ATTR, ep: *mut DAT_EP_HANDLE
            );
            ep ep_query_func dat_ep_query(ep: DAT_EP_HANDLE, mask: DAT_EP_PARAM_MASK, param: *mut DAT_EP_PARAM);
            ep ep_modify_func dat_ep_modify(ep: DAT_EP_HANDLE, mask: DAT_EP_PARAM_MASK, param: *const DAT_EP_PARAM);
            ep ep_connect_func dat_ep_connect(
                ep: DAT_EP_HANDLE, address: DAT_IA_ADDRESS_PTR, qualifier: DAT_CONN_QUAL, timeout: DAT_TIMEOUT,
                private_size: DAT_COUNT, private_data: DAT_PVOID, qos: DAT_QOS, flags: DAT_CONNECT_FLAGS
            );
            ep ep_dup_connect_func dat_ep_dup_connect(
                ep: DAT_EP_HANDLE, model: DAT_EP_HANDLE, timeout: DAT_TIMEOUT, private_size: DAT_COUNT,
                private_data: DAT_PVOID, qos: DAT_QOS
            );
            ep ep_disconnect_func dat_ep_disconnect(ep: DAT_EP_HANDLE, flags: DAT_CLOSE_FLAGS);
            ep ep_post_send_func dat_ep_post_send(
                ep: DAT_EP_HANDLE, count: DAT_COUNT, local: *mut DAT_LMR_TRIPLET, cookie: DAT_DTO_COOKIE,
                flags: DAT_COMPLETION_FLAGS
            );
            ep ep_post_recv_func dat_ep_post_recv(
                ep: DAT_EP_HANDLE, count: DAT_COUNT, local: *mut DAT_LMR_TRIPLET, cookie: DAT_DTO_COOKIE,
                flags: DAT_COMPLETION_FLAGS
            );
            ep ep_post_rdma_read_func dat_ep_post_rdma_read(
                ep: DAT_EP_HANDLE, count: DAT_COUNT, local: *mut DAT_LMR_TRIPLET, cookie: DAT_DTO_COOKIE,
                remote: *const DAT_RMR_TRIPLET, flags: DAT_COMPLETION_FLAGS
            );
            ep ep_post_rdma_write_func dat_ep_post_rdma_write(
                ep: DAT_EP_HANDLE, count: DAT_COUNT, local: *mut DAT_LMR_TRIPLET, cookie: DAT_DTO_COOKIE,
                remote: *const DAT_RMR_TRIPLET, flags: DAT_COMPLETION_FLAGS
            );
            ep ep_get_status_func dat_ep_get_status(
                ep: DAT_EP_HANDLE, state: *mut DAT_EP_STATE, recv_idle: *mut DAT_BOOLEAN, request_idle: *mut DAT_BOOLEAN
            );
            ep ep_free_func dat_ep_free(ep: DAT_EP_HANDLE);
            ia lmr_create_func dat_lmr_create(
                ia: DAT_IA_HANDLE, mem_type: DAT_MEM_TYPE, region: DAT_REGION_DESCRIPTION, length: DAT_VLEN,
                pz: DAT_PZ_HANDLE, privileges: DAT_MEM_PRIV_FLAGS, va_type: DAT_VA_TYPE, lmr: *mut DAT_LMR_HANDLE,
                lmr_context: *mut DAT_LMR_CONTEXT, rmr_context: *mut DAT_RMR_CONTEXT, registered_length: *mut DAT_VLEN,
                registered_address: *mut DAT_VADDR
            );
            lmr lmr_query_func dat_lmr_query(lmr: DAT_LMR_HANDLE, mask: DAT_LMR_PARAM_MASK, param: *mut DAT_LMR_PARAM);
            lmr lmr_free_func dat_lmr_free(lmr: DAT_LMR_HANDLE);
            pz rmr_create_func dat_rmr_create(pz: DAT_PZ_HANDLE, rmr: *mut DAT_RMR_HANDLE);
            rmr rmr_query_func dat_rmr_query(rmr: DAT_RMR_HANDLE, mask: DAT_RMR_PARAM_MASK, param: *mut DAT_RMR_PARAM);
            rmr rmr_bind_func dat_rmr_bind(
                rmr: DAT_RMR_HANDLE, lmr: DAT_LMR_HANDLE, local: *const DAT_LMR_TRIPLET, privileges: DAT_MEM_PRIV_FLAGS,
                va_type: DAT_VA_TYPE, ep: DAT_EP_HANDLE, cookie: DAT_RMR_COOKIE, flags: DAT_COMPLETION_FLAGS,
                rmr_context: *mut DAT_RMR_CONTEXT
            );
            rmr rmr_free_func dat_rmr_free(rmr: DAT_RMR_HANDLE);
            ia psp_create_func dat_psp_create(
                ia: DAT_IA_HANDLE, qualifier: DAT_CONN_QUAL, evd: DAT_EVD_HANDLE, flags: DAT_PSP_FLAGS,
                psp: *mut DAT_PSP_HANDLE
            );
            psp psp_query_func dat_psp_query(psp: DAT_PSP_HANDLE, mask: DAT_PSP_PARAM_MASK, param: *mut DAT_PSP_PARAM);
            psp psp_free_func dat_psp_free(psp: DAT_PSP_HANDLE);
            ia rsp_create_func dat_rsp_create(
                ia: DAT_IA_HANDLE, qualifier: DAT_CONN_QUAL, ep: DAT_EP_HANDLE, evd: DAT_EVD_HANDLE,
                rsp: *mut DAT_RSP_HANDLE
            );
            rsp rsp_query_func dat_rsp_query(rsp: DAT_RSP_HANDLE, mask: DAT_RSP_PARAM_MASK, param: *mut DAT_RSP_PARAM);
            rsp rsp_free_func dat_rsp_free(rsp: DAT_RSP_HANDLE);
            ia pz_create_func dat_pz_create(ia: DAT_IA_HANDLE, pz: *mut DAT_PZ_HANDLE);
            pz pz_query_func dat_pz_query(pz: DAT_PZ_HANDLE, mask: DAT_PZ_PARAM_MASK, param: *mut DAT_PZ_PARAM);
            pz pz_free_func dat_pz_free(pz: DAT_PZ_HANDLE);
            ia psp_create_any_func dat_psp_create_any(
                ia: DAT_IA_HANDLE, qualifier: *mut DAT_CONN_QUAL, evd: DAT_EVD_HANDLE, flags: DAT_PSP_FLAGS,
                psp: *mut DAT_PSP_HANDLE
            );
            ep ep_reset_func dat_ep_reset(ep: DAT_EP_HANDLE);
            evd evd_set_unwaitable_func dat_evd_set_unwaitable(evd: DAT_EVD_HANDLE);
            evd evd_clear_unwaitable_func dat_evd_clear_unwaitable(evd: DAT_EVD_HANDLE);
            ia lmr_sync_rdma_read_func dat_lmr_sync_rdma_read(
                ia: DAT_IA_HANDLE, local: *const DAT_LMR_TRIPLET, count: DAT_VLEN
            );
            ia lmr_sync_rdma_write_func dat_lmr_sync_rdma_write(
                ia: DAT_IA_HANDLE, local: *const DAT_LMR_TRIPLET, count: DAT_VLEN
            );
            ia ep_create_with_srq_func dat_ep_create_with_srq(
                ia: DAT_IA_HANDLE, pz: DAT_PZ_HANDLE, recv_evd: DAT_EVD_HANDLE, request_evd: DAT_EVD_HANDLE,
                connect_evd: DAT_EVD_HANDLE, srq: DAT_SRQ_HANDLE, attr: *const DAT_EP_ATTR, ep: *mut DAT_EP_HANDLE
            );
            ep ep_recv_query_func dat_ep_recv_query(ep: DAT_EP_HANDLE, allocated: *mut DAT_COUNT, span: *mut DAT_COUNT);
            ep ep_set_watermark_func dat_ep_set_watermark(ep: DAT_EP_HANDLE, soft: DAT_COUNT, hard: DAT_COUNT);
            ia srq_create_func dat_srq_create(
                ia: DAT_IA_HANDLE, pz: DAT_PZ_HANDLE, attr: *mut DAT_SRQ_ATTR, srq: *mut DAT_SRQ_HANDLE
            );
            srq srq_free_func dat_srq_free(srq: DAT_SRQ_HANDLE);
            srq srq_post_recv_func dat_srq_post_recv(
                srq: DAT_SRQ_HANDLE, count: DAT_COUNT, local: *mut DAT_LMR_TRIPLET, cookie: DAT_DTO_COOKIE
            );
            srq srq_query_func dat_srq_query(srq: DAT_SRQ_HANDLE, mask: DAT_SRQ_PARAM_MASK, param: *mut DAT_SRQ_PARAM);
            srq srq_resize_func dat_srq_resize(srq: DAT_SRQ_HANDLE, max_recv_dtos: DAT_COUNT);
            srq srq_set_lw_func dat_srq_set_lw(srq: DAT_SRQ_HANDLE, low_watermark: DAT_COUNT);
            ia csp_create_func dat_csp_create(
                ia: DAT_IA_HANDLE, comm: *mut DAT_COMM, address: DAT_IA_ADDRESS_PTR, evd: DAT_EVD_HANDLE,
                csp: *mut DAT_CSP_HANDLE
            );
            csp csp_query_func dat_csp_query(csp: DAT_CSP_HANDLE, mask: DAT_CSP_PARAM_MASK, param: *mut DAT_CSP_PARAM);
            csp csp_free_func dat_csp_free(csp: DAT_CSP_HANDLE);
            ep ep_common_connect_func dat_ep_common_connect(
                ep: DAT_EP_HANDLE, address: DAT_IA_ADDRESS_PTR, timeout: DAT_TIMEOUT, private_size: DAT_COUNT,
                private_data: DAT_PVOID
            );
            pz rmr_create_for_ep_func dat_rmr_create_for_ep(pz: DAT_PZ_HANDLE, rmr: *mut DAT_RMR_HANDLE);
            ep ep_post_send_with_invalidate_func dat_ep_post_send_with_invalidate(
                ep: DAT_EP_HANDLE, count: DAT_COUNT, local: *mut DAT_LMR_TRIPLET, cookie: DAT_DTO_COOKIE,
                flags: DAT_COMPLETION_FLAGS, invalidate: DAT_BOOLEAN, rmr_context: DAT_RMR_CONTEXT
            );
            ep ep_post_rdma_read_to_rmr_func dat_ep_post_rdma_read_to_rmr(
                ep: DAT_EP_HANDLE, local: *const DAT_RMR_TRIPLET, cookie: DAT_DTO_COOKIE,
                remote: *const DAT_RMR_TRIPLET, flags: DAT_COMPLETION_FLAGS
            );
            ia cno_fd_create_func dat_cno_fd_create(ia: DAT_IA_HANDLE, fd: *mut DAT_FD, cno: *mut DAT_CNO_HANDLE);
            cno cno_trigger_func dat_cno_trigger(cno: DAT_CNO_HANDLE, evd: *mut DAT_EVD_HANDLE);
            special ia_ha_related_func dat_ia_ha_related(
                ia: DAT_IA_HANDLE, name: DAT_NAME_PTR, related: *mut DAT_BOOLEAN
            );
            special handle_extendedop_func dat_handle_extendedop(
                handle: DAT_HANDLE, op: DAT_EXTENDED_OP, arguments: *mut VaList
            );
        }
    };
}

macro_rules! declare_table {
    ($($kind:ident $slot:ident $function:ident($($argument:ident: $type:ty),*);)*) => {
        /// One registry entry's functions. A DAT 1.2 table is the first 70 words.
        #[repr(C)]
        #[derive(Clone, Copy)]
        pub struct DAT_PROVIDER {
            /// The entry's name.
            pub device_name: *const c_char,
            /// The provider's own.
            pub extension: DAT_PVOID,
            $(pub $slot: Option<unsafe extern "C" fn($($argument: $type),*) -> DAT_RETURN>,)*
        }
    };
}
provider_calls!(declare_table);
zeroed_default!(DAT_PROVIDER);

pub type DAT_PROVIDER_INIT_FUNC = Option<unsafe extern "C" fn(info: *const DAT_PROVIDER_INFO, params: *const c_char)>;
pub type DAT_PROVIDER_FINI_FUNC = Option<unsafe extern "C" fn(info: *const DAT_PROVIDER_INFO)>;
