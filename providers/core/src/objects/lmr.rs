//! Local memory regions.
//!
//! MPI frees an LMR from inside `free`, which our own code may have called under any lock. So freeing one takes only
//! locks under which nothing is allocated or freed: its own, the arena's, and the transport's for that region.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use dat_api::*;

use super::zone::Zone;
use crate::handles::{Handle, Kind, Locked, kind, unused};
use crate::seams::transport::{Access, Keys, Memory, Segment, Transport};
use crate::seams::{Error, Result, require};

pub(crate) const PRIVILEGES: u32 = DAT_MEM_PRIV_ALL_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC;

/// Nothing is mapped below this address, so anything there is a null pointer with an offset.
pub(crate) const FIRST_ADDRESS: u64 = 4096;

/// What the consumer asks to register.
#[derive(Clone, Copy)]
pub(crate) enum Wanted {
    Virtual(Memory),
    Shared { memory: Memory, cookie: usize },
    Like(Handle),
}

pub(crate) struct Lmr<T: Transport>(pub Arc<Registration<T>>);
kind!(Lmr, DAT_HANDLE_TYPE_LMR, DAT_INVALID_HANDLE_LMR);

pub(crate) struct Registration<T: Transport> {
    _region: T::Region,
    pub keys: Keys,
    pub memory: Memory,
    pub privileges: DAT_MEM_PRIV_FLAGS,
    wanted: Wanted,
    pub zone: Arc<Zone<T>>,
}

impl<T: Transport> Registration<T> {
    pub fn covers(&self, segment: &Segment) -> bool {
        self.memory.part(segment).is_some()
    }
}

impl<T: Transport> Drop for Registration<T> {
    fn drop(&mut self) {
        let header = self.zone.adapter.context.board.header();
        header.regions.0.fetch_sub(1, Relaxed);
        header.registered_bytes.0.fetch_sub(self.memory.length(), Relaxed);
    }
}

impl<T: Transport> Lmr<T> {
    pub fn create(zone: Arc<Zone<T>>, wanted: Wanted, privileges: u32) -> Result<(Handle, Keys, Memory)> {
        let adapter = zone.adapter.clone();
        require(privileges & !PRIVILEGES == 0, Error::argument(6))?;
        let memory = match wanted {
            Wanted::Like(other) => {
                let other = Self::lock(other)?;
                require(Arc::ptr_eq(&other.0.zone.adapter, &adapter), Error::handle(DAT_INVALID_HANDLE_LMR))?;
                other.0.memory
            }
            Wanted::Virtual(memory) | Wanted::Shared { memory, .. } => memory,
        };
        let length = memory.length();
        require(memory.address() >= FIRST_ADDRESS, Error::argument(3))?;
        require(length > 0 && memory.address().checked_add(length).is_some(), Error::argument(4))?;
        let limit = adapter.device().max_region_size;
        if length > limit {
            trace!(trace::ERROR, "cannot register {length} bytes: the limit for one region is {limit}");
            return Err(Error::argument(4));
        }
        let access = Access::from_bits_truncate(privileges);
        let (region, keys) = adapter.transport().register(&zone.domain, memory, access)?;
        let header = adapter.context.board.header();
        header.regions.0.fetch_add(1, Relaxed);
        header.registered_bytes.0.fetch_add(length, Relaxed);
        let registration = Registration { _region: region, keys, memory, privileges, wanted, zone };
        let handle = Self::insert(&adapter.group, |_| Ok(Self(Arc::new(registration))))?;
        adapter.counters.count(DCNT_IA_LMR_CREATE);
        Ok((handle, keys, memory))
    }

    pub fn query(&self) -> DAT_LMR_PARAM {
        let Registration { keys, memory, privileges, wanted, zone, .. } = &*self.0;
        let (mem_type, first, second) = match *wanted {
            Wanted::Virtual(_) => (DAT_MEM_TYPE_VIRTUAL, memory.address() as usize, 0),
            Wanted::Shared { cookie, .. } => (DAT_MEM_TYPE_SHARED_VIRTUAL, memory.address() as usize, cookie),
            Wanted::Like(other) => (DAT_MEM_TYPE_LMR, other.0, 0),
        };
        // The other members of the union lie over this one's first word.
        let for_shared_memory = DAT_SHARED_MEMORY { virtual_address: first as _, shared_memory_id: second as _ };
        DAT_LMR_PARAM {
            ia_handle: zone.adapter.handle().raw(),
            mem_type,
            region_desc: DAT_REGION_DESCRIPTION { for_shared_memory },
            length: memory.length(),
            pz_handle: zone.handle.raw(),
            mem_priv: *privileges,
            va_type: DAT_VA_TYPE_VA,
            lmr_context: keys.local,
            rmr_context: keys.remote,
            registered_size: memory.length(),
            registered_address: memory.address(),
        }
    }

    pub fn free(lmr: Locked<Self>) -> Result<()> {
        unused(&lmr.0, DAT_INVALID_STATE_LMR_IN_USE)?;
        lmr.0.zone.adapter.counters.count(DCNT_IA_LMR_FREE);
        drop(lmr.remove());
        Ok(())
    }
}
