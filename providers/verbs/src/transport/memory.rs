//! Protection domains and registered memory.

use std::io;
use std::sync::Arc;

use dapl_core::transport::{Access, Keys};

use crate::device::Device;
use crate::sys::*;

pub struct Domain {
    raw: Owned<ibv_pd>,
    pub(crate) device: Arc<Device>,
}

pub struct Region {
    _raw: Owned<ibv_mr>,
}

fn access_flags(access: Access) -> ibv_access_flags {
    // Verbs lets a peer write only what we may write ourselves.
    let table = [
        (Access::LOCAL_WRITE, IBV_ACCESS_LOCAL_WRITE),
        (Access::REMOTE_READ, IBV_ACCESS_REMOTE_READ),
        (Access::REMOTE_WRITE, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE),
        (Access::REMOTE_ATOMIC, IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_LOCAL_WRITE),
    ];
    table.into_iter().filter(|(ours, _)| access.contains(*ours)).fold(0, |flags, (_, theirs)| flags | theirs)
}

impl Domain {
    pub(crate) fn new(device: &Arc<Device>) -> io::Result<Arc<Self>> {
        // SAFETY: the context is live, and `device` keeps it so for as long as the domain.
        let raw = unsafe { Owned::new((device.verbs.ibv_alloc_pd)(device.context()), device.verbs.ibv_dealloc_pd) }?;
        Ok(Arc::new(Self { raw, device: device.clone() }))
    }

    pub(crate) fn raw(&self) -> *mut ibv_pd {
        self.raw.raw()
    }

    /// Memory that cannot be pinned for writing is registered for reading alone.
    pub(crate) fn register(&self, address: u64, length: u64, access: Access) -> io::Result<(Region, Keys)> {
        let verbs = self.device.verbs;
        // SAFETY: the domain is live. The kernel checks the range, and this process does not touch it.
        let register = |flags| unsafe {
            Owned::new((verbs.ibv_reg_mr)(self.raw(), address as *mut _, length as usize, flags), verbs.ibv_dereg_mr)
        };
        let flags = access_flags(access);
        let raw = register(flags).or_else(|error| match error.raw_os_error() {
            Some(libc::EFAULT) if flags & IBV_ACCESS_LOCAL_WRITE != 0 => register(flags & IBV_ACCESS_REMOTE_READ),
            _ => Err(error),
        })?;
        // SAFETY: the region is live.
        let keys = unsafe { Keys { local: (*raw.raw()).lkey, remote: (*raw.raw()).rkey } };
        Ok((Region { _raw: raw }, keys))
    }
}
