//! Scalars, handles and the small types that every object shares.

use super::*;

pub type DAT_UINT32 = u32;
pub type DAT_UINT64 = u64;
pub type DAT_UVERYLONG = c_ulong;
pub type DAT_PVOID = *mut c_void;
pub type DAT_COUNT = c_int;
pub type DAT_FD = c_int;
pub type DAT_PADDR = DAT_UINT64;
pub type DAT_NAME_PTR = *mut c_char;
pub type DAT_SOCK_ADDR = net::sockaddr;
pub type DAT_SOCK_ADDR6 = net::sockaddr_in6;
pub type DAT_IA_ADDRESS_PTR = *mut DAT_SOCK_ADDR;
/// Microseconds.
pub type DAT_TIMEOUT = DAT_UINT32;
pub type DAT_DTO_COOKIE = DAT_CONTEXT;
pub type DAT_RMR_COOKIE = DAT_CONTEXT;

pub type DAT_HANDLE = DAT_PVOID;
pub type DAT_IA_HANDLE = DAT_HANDLE;
pub type DAT_PZ_HANDLE = DAT_HANDLE;
pub type DAT_LMR_HANDLE = DAT_HANDLE;
pub type DAT_RMR_HANDLE = DAT_HANDLE;
pub type DAT_EVD_HANDLE = DAT_HANDLE;
pub type DAT_CNO_HANDLE = DAT_HANDLE;
pub type DAT_EP_HANDLE = DAT_HANDLE;
pub type DAT_SRQ_HANDLE = DAT_HANDLE;
pub type DAT_PSP_HANDLE = DAT_HANDLE;
pub type DAT_RSP_HANDLE = DAT_HANDLE;
pub type DAT_CSP_HANDLE = DAT_HANDLE;
pub type DAT_CR_HANDLE = DAT_HANDLE;

/// Room for a name, with its final NUL.
pub const DAT_NAME_MAX_LENGTH: usize = 256;

c_enums! {
    pub enum DAT_BOOLEAN {
        DAT_FALSE = 0,
        DAT_TRUE = 1,
    }

    /// What `dat_get_handle_type` answers.
    pub enum DAT_HANDLE_TYPE {
        DAT_HANDLE_TYPE_CR = 0,
        DAT_HANDLE_TYPE_EP = 1,
        DAT_HANDLE_TYPE_EVD = 2,
        DAT_HANDLE_TYPE_IA = 3,
        DAT_HANDLE_TYPE_LMR = 4,
        DAT_HANDLE_TYPE_PSP = 5,
        DAT_HANDLE_TYPE_PZ = 6,
        DAT_HANDLE_TYPE_RMR = 7,
        DAT_HANDLE_TYPE_RSP = 8,
        DAT_HANDLE_TYPE_CNO = 9,
        DAT_HANDLE_TYPE_SRQ = 10,
        DAT_HANDLE_TYPE_CSP = 11,
        DAT_HANDLE_TYPE_EXTENSION_BASE = 12,
    }

    /// Whether closing or disconnecting waits for work in progress.
    pub enum DAT_CLOSE_FLAGS {
        DAT_CLOSE_ABRUPT_FLAG = 0x0,
        DAT_CLOSE_GRACEFUL_FLAG = 0x1,
    }

    pub enum DAT_QOS {
        DAT_QOS_BEST_EFFORT = 0x0,
        DAT_QOS_HIGH_THROUGHPUT = 0x1,
        DAT_QOS_LOW_LATENCY = 0x2,
        DAT_QOS_ECONOMY = 0x4,
        DAT_QOS_PREMIUM = 0x8,
    }
}

/// Eight bytes of the consumer's own, which the provider hands back unread.
#[repr(C)]
#[derive(Clone, Copy)]
pub union DAT_CONTEXT {
    pub as_ptr: DAT_PVOID,
    pub as_64: DAT_UINT64,
    pub as_index: DAT_UVERYLONG,
}

/// An attribute that DAT itself does not define, as two strings.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DAT_NAMED_ATTR {
    pub name: *const c_char,
    pub value: *const c_char,
}

/// The three arguments of `socket`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DAT_COMM {
    pub domain: c_int,
    pub type_: c_int,
    pub protocol: c_int,
}

zeroed_default!(DAT_CONTEXT, DAT_NAMED_ATTR, DAT_COMM);
