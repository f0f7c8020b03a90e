//! Remote memory regions: windows on an LMR that are bound and revoked while traffic flows.

use std::sync::Arc;

use dat_api::*;

use super::Kind;
use super::endpoint::Endpoint;
use super::lmr::{Lmr, PRIVILEGES, Registration};
use super::post::{self, Work};
use super::zone::Zone;
use crate::adapter::Adapter;
use crate::arena::{Handle, Locked};
use crate::error::require;
use crate::transport::{Access, Keys, Operation, Remote, Segment, Transport};
use crate::{Error, Result};

pub(crate) struct Rmr<T: Transport> {
    binding: Option<Binding<T>>,
    scope: DAT_RMR_SCOPE,
    zone: Arc<Zone<T>>,
}

struct Binding<T: Transport> {
    window: T::Window,
    keys: Keys,
    range: Segment,
    privileges: DAT_MEM_PRIV_FLAGS,
    lmr: Arc<Registration<T>>,
}

impl<T: Transport> Drop for Binding<T> {
    fn drop(&mut self) {
        self.lmr.zone.adapter.windows.lock().remove(&self.keys.remote);
    }
}

pub(crate) struct Bind {
    pub lmr: Handle,
    pub range: Segment,
    pub privileges: DAT_MEM_PRIV_FLAGS,
    pub endpoint: Handle,
    pub cookie: u64,
    pub flags: DAT_COMPLETION_FLAGS,
}

impl<T: Transport> Rmr<T> {
    pub fn create(pz: Handle, scope: DAT_RMR_SCOPE) -> Result<Handle> {
        let zone = Zone::<T>::get(pz)?;
        let adapter = zone.adapter.clone();
        require(scope == DAT_RMR_SCOPE_PZ || adapter.device().queue_pair_windows, Error::NOT_SUPPORTED)?;
        adapter.counters.count(DCNT_IA_RMR_CREATE);
        T::arena().insert(&adapter, |_| Ok(Self { binding: None, scope, zone }))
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

    /// Revokes the old key and returns the new one. An empty range only revokes.
    pub fn bind(handle: Handle, bind: &Bind) -> Result<DAT_RMR_CONTEXT> {
        let (zone, scope) = Self::lock(handle).map(|rmr| (rmr.zone.clone(), rmr.scope))?;
        require(bind.privileges & !PRIVILEGES == 0, Error::argument(4))?;
        require(bind.flags & !post::COMPLETION_FLAGS == 0, Error::argument(8))?;
        let lmr = (bind.range.segment_length > 0).then(|| Self::check_lmr(&zone, bind)).transpose()?;
        let work = Work { rmr: handle, ..Work::new(DAT_DTO_BIND_MW, bind.cookie, bind.flags) };

        let mut endpoint = Endpoint::<T>::lock(bind.endpoint)?;
        let same_zone = endpoint.zone().is_some_and(|its| Arc::ptr_eq(its, &zone));
        require(same_zone, Error::new(DAT_PROTECTION_VIOLATION, DAT_NO_SUBTYPE))?;
        require(!endpoint.is_datagram(), Error::handle(DAT_INVALID_HANDLE_EP))?;
        if !endpoint.takes_requests {
            return post::refuse_or_flush(endpoint, &work).map(|()| 0);
        }
        let only_for = (scope == DAT_RMR_SCOPE_EP).then(|| endpoint.queue_pair()).transpose()?;
        let (address, length) = (bind.range.virtual_address, bind.range.segment_length.into());
        let access = Access::from_bits_truncate(bind.privileges);
        let transport = &zone.adapter.transport;
        let binding = lmr.map(|lmr| {
            let (window, keys) = transport.create_window(&zone.domain, address, length, access, only_for)?;
            Ok(Binding { window, keys, range: bind.range, privileges: bind.privileges, lmr })
        });
        let binding = binding.transpose()?;
        let key = binding.as_ref().map(|binding| binding.keys.remote);

        let mut rmr = Self::lock(handle)?;
        let operation =
            binding.as_ref().map_or(Operation::Write(Remote::default()), |new| Operation::Bind(&new.window));
        endpoint.submit(&work, operation, &[], 0)?;
        rmr.binding = binding;
        if let Some(key) = key {
            zone.adapter.windows.lock().insert(key, handle);
            if scope == DAT_RMR_SCOPE_EP {
                endpoint.windows.retain(|key| zone.adapter.windows.lock().contains_key(key));
                endpoint.windows.insert(key);
            }
        }
        Ok(key.unwrap_or(0))
    }

    fn check_lmr(zone: &Arc<Zone<T>>, bind: &Bind) -> Result<Arc<Registration<T>>> {
        let lmr = Lmr::<T>::lock(bind.lmr)?.0.clone();
        require(Arc::ptr_eq(&lmr.zone, zone), Error::new(DAT_PROTECTION_VIOLATION, DAT_NO_SUBTYPE))?;
        require(lmr.covers(&bind.range), Error::argument(3))?;
        let writes = DAT_MEM_PRIV_REMOTE_WRITE_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC;
        for (remote, local, subtype) in [
            (writes, DAT_MEM_PRIV_LOCAL_WRITE_FLAG, DAT_PRIVILEGES_RDMA_WRITE),
            (DAT_MEM_PRIV_REMOTE_READ_FLAG, DAT_MEM_PRIV_LOCAL_READ_FLAG, DAT_PRIVILEGES_RDMA_READ),
        ] {
            let allowed = bind.privileges & remote == 0 || lmr.privileges & local != 0;
            require(allowed, Error::new(DAT_PRIVILEGES_VIOLATION, subtype))?;
        }
        Ok(lmr)
    }

    fn with_key(adapter: &Adapter<T>, key: u32) -> Option<Locked<T, Self>> {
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

    pub fn free(rmr: Locked<T, Self>) -> Result<()> {
        rmr.zone.adapter.counters.count(DCNT_IA_RMR_FREE);
        drop(rmr.remove());
        Ok(())
    }
}
