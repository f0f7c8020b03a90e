//! One line of dat.conf. It is never freed, since stale handles lead to its table, but it serves again.

use std::sync::atomic::AtomicUsize;

use dat_api::*;

pub(crate) struct RegistryEntry {
    pub table: DAT_PROVIDER,
    pub info: DAT_PROVIDER_INFO,
    pub name: String,
    pub params: String,
    /// The handle of one that a further open may share a device context with. It may be stale.
    pub open_adapter: AtomicUsize,
}

// SAFETY: its one pointer is to its own name, and only its atomic changes once it is shared.
unsafe impl Sync for RegistryEntry {}
