//! Remote memory regions: windows on an LMR that are bound and revoked while traffic flows.

use std::sync::Arc;

use dat_api::*;

use super::lmr::{Lmr, Registration};
use super::zone::Zone;
use crate::handles::{Handle, Kind, Locked, kind};
use crate::seams::transport::{Access, Keys, Segment, Transport};
use crate::seams::{Error, Result, require};
use crate::shared::adapter::Adapter;

pub(crate) struct Rmr<T: Transport> {
    pub binding: Option<Binding<T>>,
    pub scope: DAT_RMR_SCOPE,
    pub zone: Arc<Zone<T>>,
}
kind!(Rmr, DAT_HANDLE_TYPE_RMR, DAT_INVALID_HANDLE_RMR);

pub(crate) struct Binding<T: Transport> {
    pub window: T::Window,
    pub keys: Keys,
    range: Segment,
    privileges: DAT_MEM_PRIV_FLAGS,
    lmr: Arc<Registration<T>>,
}

impl<T: Transport> Binding<T> {
    pub fn new(
        lmr: Arc<Registration<T>>,
        range: Segment,
        privileges: u32,
        only_for: Option<&T::QueuePair>,
    ) -> Result<Self> {
        let zone = &lmr.zone;
        let access = Access::from_bits_truncate(privileges);
        let memory = lmr.memory.part(&range).ok_or(Error::argument(3))?;
        let (window, keys) = zone.adapter.transport().create_window(&zone.domain, memory, access, only_for)?;
        Ok(Self { window, keys, range, privileges, lmr })
    }
}

impl<T: Transport> Drop for Binding<T> {
    fn drop(&mut self) {
        self.lmr.zone.adapter.windows.lock().remove(&self.keys.remote);
    }
}

impl<T: Transport> Rmr<T> {
    pub fn create(pz: Handle, scope: DAT_RMR_SCOPE) -> Result<Handle> {
        let zone = Zone::<T>::get(pz)?;
        let adapter = zone.adapter.clone();
        require(scope == DAT_RMR_SCOPE_PZ || adapter.device().queue_pair_windows, Error::NOT_SUPPORTED)?;
        adapter.counters.count(DCNT_IA_RMR_CREATE);
        Self::insert(&adapter.group, |_| Ok(Self { binding: None, scope, zone }))
    }

    pub fn query(&self) -> DAT_RMR_PARAM {
        let unbound = Segment { virtual_address: 0, segment_length: 0, lmr_context: 0 };
        let bound = self.binding.as_ref();
        DAT_RMR_PARAM {
            ia_handle: self.zone.adapter.handle().raw(),
            pz_handle: self.zone.handle.raw(),
            lmr_triplet: bound.map_or(unbound, |binding| binding.range),
            mem_priv: bound.map_or(DAT_MEM_PRIV_NONE_FLAG, |binding| binding.privileges),
            rmr_context: bound.map_or(0, |binding| binding.keys.remote),
            rmr_scope: self.scope,
            va_type: DAT_VA_TYPE_VA,
        }
    }

    pub fn check_lmr(
        zone: &Arc<Zone<T>>,
        lmr: Handle,
        range: &Segment,
        privileges: u32,
    ) -> Result<Arc<Registration<T>>> {
        let lmr = Lmr::<T>::lock(lmr)?.0.clone();
        require(Arc::ptr_eq(&lmr.zone, zone), Error::new(DAT_PROTECTION_VIOLATION, DAT_NO_SUBTYPE))?;
        require(lmr.covers(range), Error::argument(3))?;
        let writes = DAT_MEM_PRIV_REMOTE_WRITE_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC;
        for (remote, local, subtype) in [
            (writes, DAT_MEM_PRIV_LOCAL_WRITE_FLAG, DAT_PRIVILEGES_RDMA_WRITE),
            (DAT_MEM_PRIV_REMOTE_READ_FLAG, DAT_MEM_PRIV_LOCAL_READ_FLAG, DAT_PRIVILEGES_RDMA_READ),
        ] {
            let allowed = privileges & remote == 0 || lmr.privileges & local != 0;
            require(allowed, Error::new(DAT_PRIVILEGES_VIOLATION, subtype))?;
        }
        Ok(lmr)
    }

    fn with_key(adapter: &Adapter<T>, key: u32) -> Option<Locked<Self>> {
        let handle = *adapter.windows.lock().get(&key)?;
        Self::lock(handle).ok().filter(|rmr| rmr.binding.as_ref().is_some_and(|binding| binding.keys.remote == key))
    }

    /// Unbinds the zone's window that has this key, if there is one.
    pub fn invalidate(zone: &Arc<Zone<T>>, key: u32) -> bool {
        let rmr = Self::with_key(&zone.adapter, key).filter(|rmr| Arc::ptr_eq(&rmr.zone, zone));
        rmr.and_then(|mut rmr| rmr.binding.take()).is_some()
    }

    /// Part of a window, as the local sink of an RDMA read.
    pub fn sink(adapter: &Adapter<T>, triplet: &DAT_RMR_TRIPLET) -> Result<Segment> {
        let violation = Error::new(DAT_PRIVILEGES_VIOLATION, DAT_PRIVILEGES_RDMA_WRITE);
        let rmr = Self::with_key(adapter, triplet.rmr_context).ok_or(violation)?;
        let binding = rmr.binding.as_ref().ok_or(violation)?;
        require(binding.privileges & (DAT_MEM_PRIV_REMOTE_WRITE_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG) != 0, violation)?;
        let DAT_RMR_TRIPLET { virtual_address, segment_length, .. } = *triplet;
        let offset = virtual_address.checked_sub(binding.range.virtual_address);
        let end = offset.and_then(|offset| offset.checked_add(segment_length.into()));
        require(end.is_some_and(|end| end <= binding.range.segment_length.into()), Error::argument(2))?;
        Ok(Segment { virtual_address, segment_length, lmr_context: binding.keys.local })
    }

    pub fn free(rmr: Locked<Self>) -> Result<()> {
        rmr.zone.adapter.counters.count(DCNT_IA_RMR_FREE);
        drop(rmr.remove());
        Ok(())
    }
}
