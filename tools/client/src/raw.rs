//! Every function of libdat2 under its C name. The library is loaded on first use.
//!
//! A function that the library lacks, as OFED's lacks ten, returns `DAT_NOT_IMPLEMENTED`.

use crate::{Error, Result};
use dapl_os::Library;
use dat_api::*;
use std::ffi::{CString, c_char, c_void};
use std::path::PathBuf;
use std::sync::OnceLock;

const MISSING: DAT_RETURN = error(DAT_NOT_IMPLEMENTED, DAT_NO_SUBTYPE);

/// The address of each of [`FUNCTIONS`], or 0.
static ADDRESSES: OnceLock<Result<Vec<usize>>> = OnceLock::new();
static OBSERVER: OnceLock<fn(Call, DAT_RETURN)> = OnceLock::new();

fn addresses() -> &'static Result<Vec<usize>> {
    ADDRESSES.get_or_init(|| {
        // SAFETY: whoever put the registry where it is found vouches for it.
        let library = unsafe { Library::load_globally(registry_file(2).as_ref()) }.map_err(Error::Load)?;
        // SAFETY: each address is only kept as a number.
        let find = |name: &&str| unsafe { library.symbol::<usize>(&CString::new(*name).ok()?) };
        Ok(FUNCTIONS.iter().map(find).map(Option::unwrap_or_default).collect())
    })
}

/// Loads libdat2 now, and says why if it cannot.
pub fn load() -> Result<()> {
    addresses().as_ref().map(drop).map_err(Error::clone)
}

/// The file that libdat2 was loaded from.
pub fn library_path() -> Option<PathBuf> {
    Library::path_of(address_of("dat_ia_openv")?)
}

/// Where the library has the function of this name.
pub fn address_of(name: &str) -> Option<usize> {
    address(FUNCTIONS.iter().position(|known| *known == name)?)
}

#[inline]
fn address(index: usize) -> Option<usize> {
    Some(addresses().as_ref().ok()?[index]).filter(|&address| address != 0)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    /// By its index in [`FUNCTIONS`].
    Function(usize),
    Extension(DAT_IB_OP),
}

/// Tells `observer` the status of every later call. Only the first observer counts.
pub fn observe(observer: fn(Call, DAT_RETURN)) {
    OBSERVER.get_or_init(|| observer);
}

#[inline]
fn dispatch(index: Index, op: Option<DAT_IB_OP>, call: impl FnOnce(usize) -> DAT_RETURN) -> DAT_RETURN {
    let status = address(index as usize).map_or(MISSING, call);
    if let Some(observer) = OBSERVER.get() {
        observer(op.map_or(Call::Function(index as usize), Call::Extension), status);
    }
    status
}

/// Every argument of every extension is an integer, a pointer or an 8-byte union, so each travels as one word.
///
/// # Safety
/// As for the C function, with `words` as the arguments after `op`.
pub unsafe fn dat_extension_op(handle: DAT_HANDLE, op: DAT_IB_OP, words: &[u64]) -> DAT_RETURN {
    type Function = unsafe extern "C" fn(DAT_HANDLE, DAT_IB_OP, ...) -> DAT_RETURN;
    let [a, b, c, d, e, f] = std::array::from_fn(|index| words.get(index).copied().unwrap_or(0));
    dispatch(Index::dat_extension_op, Some(op), |address| {
        // SAFETY: the symbol has this type, spare variable arguments are never read, and the caller vouches for the rest.
        unsafe { std::mem::transmute::<usize, Function>(address)(handle, op, a, b, c, d, e, f) }
    })
}

macro_rules! functions {
    ($($name:ident($($argument:ident: $kind:ty),*);)*) => {
        pub const FUNCTIONS: &[&str] = &[$(stringify!($name),)* "dat_extension_op"];

        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy)]
        enum Index { $($name,)* dat_extension_op }

        $(
            /// # Safety
            /// As for the C function.
            #[inline]
            #[allow(clippy::too_many_arguments)]
            pub unsafe fn $name($($argument: $kind),*) -> DAT_RETURN {
                type Function = unsafe extern "C" fn($($kind),*) -> DAT_RETURN;
                // SAFETY: the symbol of this name has this type, and the caller vouches for the arguments.
                dispatch(Index::$name, None, |at| unsafe { std::mem::transmute::<usize, Function>(at)($($argument),*) })
            }
        )*
    };
}

functions! {
    dat_registry_list_providers(max: DAT_COUNT, count: *mut DAT_COUNT, list: *mut *mut DAT_PROVIDER_INFO);
    dat_registry_providers_related(first: *const c_char, second: *const c_char,
        relationship: *mut DAT_HA_RELATIONSHIP);
    dat_strerror(status: DAT_RETURN, major: *mut *const c_char, minor: *mut *const c_char);
    dats_get_ia_handle(ia: DAT_HANDLE, converted: *mut DAT_HANDLE);
    dat_ia_openv(name: *const c_char, length: DAT_COUNT, evd: *mut DAT_HANDLE, ia: *mut DAT_HANDLE, major: u32,
        minor: u32, thread_safe: DAT_BOOLEAN);
    dat_ia_query(ia: DAT_HANDLE, evd: *mut DAT_HANDLE, ia_mask: u64, ia_attr: *mut DAT_IA_ATTR, mask: u64,
        attr: *mut DAT_PROVIDER_ATTR);
    dat_ia_close(ia: DAT_HANDLE, flags: u32);
    dat_set_consumer_context(handle: DAT_HANDLE, context: DAT_CONTEXT);
    dat_get_consumer_context(handle: DAT_HANDLE, context: *mut DAT_CONTEXT);
    dat_get_handle_type(handle: DAT_HANDLE, kind: *mut DAT_HANDLE_TYPE);
    dat_pz_create(ia: DAT_HANDLE, pz: *mut DAT_HANDLE);
    dat_pz_query(pz: DAT_HANDLE, mask: u32, param: *mut DAT_PZ_PARAM);
    dat_pz_free(pz: DAT_HANDLE);
    dat_lmr_create(ia: DAT_HANDLE, kind: DAT_MEM_TYPE, region: DAT_REGION_DESCRIPTION, length: DAT_VLEN,
        pz: DAT_HANDLE, privileges: u32, va_type: DAT_VA_TYPE, lmr: *mut DAT_HANDLE, local_key: *mut u32,
        remote_key: *mut u32, size: *mut DAT_VLEN, address: *mut DAT_VADDR);
    dat_lmr_query(lmr: DAT_HANDLE, mask: u32, param: *mut DAT_LMR_PARAM);
    dat_lmr_sync_rdma_read(ia: DAT_HANDLE, segments: *const DAT_LMR_TRIPLET, count: DAT_VLEN);
    dat_lmr_sync_rdma_write(ia: DAT_HANDLE, segments: *const DAT_LMR_TRIPLET, count: DAT_VLEN);
    dat_lmr_free(lmr: DAT_HANDLE);
    dat_rmr_create(pz: DAT_HANDLE, rmr: *mut DAT_HANDLE);
    dat_rmr_create_for_ep(pz: DAT_HANDLE, rmr: *mut DAT_HANDLE);
    dat_rmr_query(rmr: DAT_HANDLE, mask: u32, param: *mut DAT_RMR_PARAM);
    dat_rmr_bind(rmr: DAT_HANDLE, lmr: DAT_HANDLE, segment: *const DAT_LMR_TRIPLET, privileges: u32,
        va_type: DAT_VA_TYPE, ep: DAT_HANDLE, cookie: DAT_CONTEXT, flags: u32, key: *mut u32);
    dat_rmr_free(rmr: DAT_HANDLE);
    dat_cno_create(ia: DAT_HANDLE, agent: DAT_OS_WAIT_PROXY_AGENT, cno: *mut DAT_HANDLE);
    dat_cno_fd_create(ia: DAT_HANDLE, fd: *mut DAT_FD, cno: *mut DAT_HANDLE);
    dat_cno_modify_agent(cno: DAT_HANDLE, agent: DAT_OS_WAIT_PROXY_AGENT);
    dat_cno_query(cno: DAT_HANDLE, mask: u32, param: *mut DAT_CNO_PARAM);
    dat_cno_wait(cno: DAT_HANDLE, timeout: DAT_TIMEOUT, evd: *mut DAT_HANDLE);
    dat_cno_trigger(cno: DAT_HANDLE, evd: *mut DAT_HANDLE);
    dat_cno_free(cno: DAT_HANDLE);
    dat_evd_create(ia: DAT_HANDLE, length: DAT_COUNT, cno: DAT_HANDLE, flags: u32, evd: *mut DAT_HANDLE);
    dat_evd_query(evd: DAT_HANDLE, mask: u32, param: *mut DAT_EVD_PARAM);
    dat_evd_modify_cno(evd: DAT_HANDLE, cno: DAT_HANDLE);
    dat_evd_enable(evd: DAT_HANDLE);
    dat_evd_disable(evd: DAT_HANDLE);
    dat_evd_set_unwaitable(evd: DAT_HANDLE);
    dat_evd_clear_unwaitable(evd: DAT_HANDLE);
    dat_evd_resize(evd: DAT_HANDLE, length: DAT_COUNT);
    dat_evd_post_se(evd: DAT_HANDLE, event: *const DAT_EVENT);
    dat_evd_dequeue(evd: DAT_HANDLE, event: *mut DAT_EVENT);
    dat_evd_wait(evd: DAT_HANDLE, timeout: DAT_TIMEOUT, threshold: DAT_COUNT, event: *mut DAT_EVENT,
        more: *mut DAT_COUNT);
    dat_evd_free(evd: DAT_HANDLE);
    dat_ep_create(ia: DAT_HANDLE, pz: DAT_HANDLE, receives: DAT_HANDLE, requests: DAT_HANDLE, connection: DAT_HANDLE,
        attr: *const DAT_EP_ATTR, ep: *mut DAT_HANDLE);
    dat_ep_create_with_srq(ia: DAT_HANDLE, pz: DAT_HANDLE, receives: DAT_HANDLE, requests: DAT_HANDLE,
        connection: DAT_HANDLE, srq: DAT_HANDLE, attr: *const DAT_EP_ATTR, ep: *mut DAT_HANDLE);
    dat_ep_query(ep: DAT_HANDLE, mask: u64, param: *mut DAT_EP_PARAM);
    dat_ep_modify(ep: DAT_HANDLE, mask: u64, param: *const DAT_EP_PARAM);
    dat_ep_get_status(ep: DAT_HANDLE, state: *mut DAT_EP_STATE, receive_idle: *mut DAT_BOOLEAN,
        request_idle: *mut DAT_BOOLEAN);
    dat_ep_connect(ep: DAT_HANDLE, address: *const DAT_SOCK_ADDR, qualifier: DAT_CONN_QUAL, timeout: DAT_TIMEOUT,
        size: DAT_COUNT, data: *const c_void, qos: DAT_QOS, flags: u32);
    dat_ep_dup_connect(ep: DAT_HANDLE, model: DAT_HANDLE, timeout: DAT_TIMEOUT, size: DAT_COUNT, data: *const c_void,
        qos: DAT_QOS);
    dat_ep_common_connect(ep: DAT_HANDLE, address: *const DAT_SOCK_ADDR, timeout: DAT_TIMEOUT, size: DAT_COUNT,
        data: *const c_void);
    dat_ep_disconnect(ep: DAT_HANDLE, flags: u32);
    dat_ep_reset(ep: DAT_HANDLE);
    dat_ep_post_send(ep: DAT_HANDLE, count: DAT_COUNT, local: *const DAT_LMR_TRIPLET, cookie: DAT_CONTEXT,
        flags: u32);
    dat_ep_post_send_with_invalidate(ep: DAT_HANDLE, count: DAT_COUNT, local: *const DAT_LMR_TRIPLET,
        cookie: DAT_CONTEXT, flags: u32, invalidate: DAT_BOOLEAN, key: u32);
    dat_ep_post_recv(ep: DAT_HANDLE, count: DAT_COUNT, local: *const DAT_LMR_TRIPLET, cookie: DAT_CONTEXT,
        flags: u32);
    dat_ep_post_rdma_write(ep: DAT_HANDLE, count: DAT_COUNT, local: *const DAT_LMR_TRIPLET, cookie: DAT_CONTEXT,
        remote: *const DAT_RMR_TRIPLET, flags: u32);
    dat_ep_post_rdma_read(ep: DAT_HANDLE, count: DAT_COUNT, local: *const DAT_LMR_TRIPLET, cookie: DAT_CONTEXT,
        remote: *const DAT_RMR_TRIPLET, flags: u32);
    dat_ep_post_rdma_read_to_rmr(ep: DAT_HANDLE, local: *const DAT_RMR_TRIPLET, cookie: DAT_CONTEXT,
        remote: *const DAT_RMR_TRIPLET, flags: u32);
    dat_ep_recv_query(ep: DAT_HANDLE, allocated: *mut DAT_COUNT, span: *mut DAT_COUNT);
    dat_ep_set_watermark(ep: DAT_HANDLE, soft: DAT_COUNT, hard: DAT_COUNT);
    dat_ep_free(ep: DAT_HANDLE);
    dat_srq_create(ia: DAT_HANDLE, pz: DAT_HANDLE, attr: *const DAT_SRQ_ATTR, srq: *mut DAT_HANDLE);
    dat_srq_query(srq: DAT_HANDLE, mask: u32, param: *mut DAT_SRQ_PARAM);
    dat_srq_post_recv(srq: DAT_HANDLE, count: DAT_COUNT, local: *const DAT_LMR_TRIPLET, cookie: DAT_CONTEXT);
    dat_srq_resize(srq: DAT_HANDLE, length: DAT_COUNT);
    dat_srq_set_lw(srq: DAT_HANDLE, watermark: DAT_COUNT);
    dat_srq_free(srq: DAT_HANDLE);
    dat_psp_create(ia: DAT_HANDLE, qualifier: DAT_CONN_QUAL, evd: DAT_HANDLE, flags: u32, psp: *mut DAT_HANDLE);
    dat_psp_create_any(ia: DAT_HANDLE, qualifier: *mut DAT_CONN_QUAL, evd: DAT_HANDLE, flags: u32,
        psp: *mut DAT_HANDLE);
    dat_psp_query(psp: DAT_HANDLE, mask: u32, param: *mut DAT_PSP_PARAM);
    dat_psp_free(psp: DAT_HANDLE);
    dat_rsp_create(ia: DAT_HANDLE, qualifier: DAT_CONN_QUAL, ep: DAT_HANDLE, evd: DAT_HANDLE, rsp: *mut DAT_HANDLE);
    dat_rsp_query(rsp: DAT_HANDLE, mask: u32, param: *mut DAT_RSP_PARAM);
    dat_rsp_free(rsp: DAT_HANDLE);
    dat_csp_create(ia: DAT_HANDLE, comm: *const DAT_COMM, address: *const DAT_SOCK_ADDR, evd: DAT_HANDLE,
        csp: *mut DAT_HANDLE);
    dat_csp_query(csp: DAT_HANDLE, mask: u32, param: *mut DAT_CSP_PARAM);
    dat_csp_free(csp: DAT_HANDLE);
    dat_cr_query(cr: DAT_HANDLE, mask: u32, param: *mut DAT_CR_PARAM);
    dat_cr_accept(cr: DAT_HANDLE, ep: DAT_HANDLE, size: DAT_COUNT, data: *const c_void);
    dat_cr_reject(cr: DAT_HANDLE, size: DAT_COUNT, data: *const c_void);
    dat_cr_handoff(cr: DAT_HANDLE, qualifier: DAT_CONN_QUAL);
}
