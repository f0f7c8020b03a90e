//! Local memory regions.
//!
//! MPI frees an LMR from inside `free`, which our own code may have called under any lock. So freeing one takes only
//! locks under which nothing is allocated or freed: its own, the arena's, and the transport's for that region.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use dat_api::*;

use super::zone::Zone;
use crate::handles::{Handle, Kind, Locked, kind, unused};
use crate::seams::transport::{Access, Keys, Segment, Transport};
use crate::seams::{Error, Result, require};

pub(crate) const PRIVILEGES: u32 = DAT_MEM_PRIV_ALL_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC;

/// Nothing is mapped below this address, so anything there is a null pointer with an offset.
pub(crate) const FIRST_ADDRESS: u64 = 4096;

/// What the consumer asks to register.
#[derive(Clone, Copy)]
pub(crate) enum Memory {
    Virtual { address: u64, length: u64 },
    Shared { address: u64, length: u64, cookie: usize },
    Like(Handle),
}

pub(crate) struct Lmr<T: Transport>(pub Arc<Registration<T>>);
kind!(Lmr, DAT_HANDLE_TYPE_LMR, DAT_INVALID_HANDLE_LMR);

pub(crate) struct Registration<T: Transport> {
    _region: T::Region,
    pub keys: Keys,
    pub range: Range<u64>,
    pub privileges: DAT_MEM_PRIV_FLAGS,
    memory: Memory,
    pub zone: Arc<Zone<T>>,
}

impl<T: Transport> Registration<T> {
    pub fn covers(&self, segment: &Segment) -> bool {
        let end = segment.virtual_address.checked_add(segment.segment_length.into());
        segment.virtual_address >= self.range.start && end.is_some_and(|end| end <= self.range.end)
    }
}

impl<T: Transport> Drop for Registration<T> {
    fn drop(&mut self) {
        let header = self.zone.adapter.context.board.header();
        header.regions.0.fetch_sub(1, Relaxed);
        header.registered_bytes.0.fetch_sub(self.range.end - self.range.start, Relaxed);
    }
}

impl<T: Transport> Lmr<T> {
    pub fn create(zone: Arc<Zone<T>>, memory: Memory, privileges: u32) -> Result<(Handle, Keys, Range<u64>)> {
        let adapter = zone.adapter.clone();
        require(privileges & !PRIVILEGES == 0, Error::argument(6))?;
        let range = match memory {
            Memory::Like(other) => {
                let other = Self::lock(other)?;
                require(Arc::ptr_eq(&other.0.zone.adapter, &adapter), Error::handle(DAT_INVALID_HANDLE_LMR))?;
                other.0.range.clone()
            }
            Memory::Virtual { address, length } | Memory::Shared { address, length, .. } => {
                require(address >= FIRST_ADDRESS, Error::argument(3))?;
                address..address.checked_add(length).filter(|_| length > 0).ok_or(Error::argument(4))?
            }
        };
        let (length, limit) = (range.end - range.start, adapter.device().max_region_size);
        if length > limit {
            trace!(trace::ERROR, "cannot register {length} bytes: the limit for one region is {limit}");
            return Err(Error::argument(4));
        }
        let access = Access::from_bits_truncate(privileges);
        let (region, keys) = adapter.transport().register(&zone.domain, range.start, length, access)?;
        let header = adapter.context.board.header();
        header.regions.0.fetch_add(1, Relaxed);
        header.registered_bytes.0.fetch_add(length, Relaxed);
        let registration = Registration { _region: region, keys, range: range.clone(), privileges, memory, zone };
        let handle = Self::insert(&adapter.group, |_| Ok(Self(Arc::new(registration))))?;
        adapter.counters.count(DCNT_IA_LMR_CREATE);
        Ok((handle, keys, range))
    }

    pub fn query(&self) -> DAT_LMR_PARAM {
        let Registration { keys, range, privileges, memory, zone, .. } = &*self.0;
        let (mem_type, first, second) = match *memory {
            Memory::Virtual { address, .. } => (DAT_MEM_TYPE_VIRTUAL, address as usize, 0),
            Memory::Shared { address, cookie, .. } => (DAT_MEM_TYPE_SHARED_VIRTUAL, address as usize, cookie),
            Memory::Like(other) => (DAT_MEM_TYPE_LMR, other.0, 0),
        };
        // The other members of the union lie over this one's first word.
        let for_shared_memory = DAT_SHARED_MEMORY { virtual_address: first as _, shared_memory_id: second as _ };
        DAT_LMR_PARAM {
            ia_handle: zone.adapter.handle().raw(),
            mem_type,
            region_desc: DAT_REGION_DESCRIPTION { for_shared_memory },
            length: range.end - range.start,
            pz_handle: zone.handle.raw(),
            mem_priv: *privileges,
            va_type: DAT_VA_TYPE_VA,
            lmr_context: keys.local,
            rmr_context: keys.remote,
            registered_size: range.end - range.start,
            registered_address: range.start,
        }
    }

    pub fn free(lmr: Locked<Self>) -> Result<()> {
        unused(&lmr.0, DAT_INVALID_STATE_LMR_IN_USE)?;
        lmr.0.zone.adapter.counters.count(DCNT_IA_LMR_FREE);
        drop(lmr.remove());
        Ok(())
    }
}
