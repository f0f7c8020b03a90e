//! Protection zones, and the datagram routes that belong to them.

use std::collections::BTreeSet;
use std::sync::Arc;

use dapl_os::Lock;
use dat_api::*;

use crate::handles::{Handle, Kind, Locked, kind, unused};
use crate::seams::transport::Transport;
use crate::seams::{Error, Result, require};
use crate::shared::adapter::Adapter;
use crate::shared::event::PrivateData;

pub(crate) struct Pz<T: Transport>(Arc<Zone<T>>);
kind!(Pz, DAT_HANDLE_TYPE_PZ, DAT_INVALID_HANDLE_PZ);

pub(crate) struct Zone<T: Transport> {
    pub domain: T::Domain,
    pub handle: Handle,
    /// Datagram routes serve every endpoint of the zone, and go with it.
    pub routes: Lock<BTreeSet<Handle>>,
    pub adapter: Arc<Adapter<T>>,
}

/// What the `ah` of a `DAT_IB_ADDR_HANDLE` points at. It is a handle, so a wrong one is an error.
pub(crate) struct Route<T: Transport> {
    pub route: Arc<T::Route>,
    pub zone: Handle,
    /// Many resolutions can wait in one EVD, so each keeps its own.
    pub private_data: PrivateData,
}
kind!(Route, DAT_HANDLE_TYPE_EXTENSION_BASE, DAT_NO_SUBTYPE);

impl<T: Transport> Drop for Zone<T> {
    fn drop(&mut self) {
        self.adapter.transport().free_domain(&self.domain);
    }
}

impl<T: Transport> Zone<T> {
    pub fn free_route(&self, handle: Handle) -> Result<()> {
        require(self.routes.lock().remove(&handle), Error::argument(3))?;
        Route::<T>::lock(handle).map(|route| drop(route.remove()))
    }

    pub fn get(handle: Handle) -> Result<Arc<Self>> {
        Ok(Pz::<T>::lock(handle)?.0.clone())
    }

    pub fn of(adapter: &Arc<Adapter<T>>, handle: Handle) -> Result<Arc<Self>> {
        let zone = Self::get(handle)?;
        require(Arc::ptr_eq(&zone.adapter, adapter), Error::handle(DAT_INVALID_HANDLE_PZ))?;
        Ok(zone)
    }
}

impl<T: Transport> Pz<T> {
    pub fn create(adapter: Arc<Adapter<T>>) -> Result<Handle> {
        adapter.counters.count(DCNT_IA_PZ_CREATE);
        Self::insert(&adapter.group, |handle| {
            let domain = adapter.transport().create_domain()?;
            Ok(Self(Arc::new(Zone { domain, handle, routes: Lock::default(), adapter: adapter.clone() })))
        })
    }

    pub fn query(&self) -> DAT_PZ_PARAM {
        DAT_PZ_PARAM { ia_handle: self.0.adapter.handle().raw() }
    }

    pub fn free(pz: Locked<Self>) -> Result<()> {
        unused(&pz.0, DAT_INVALID_STATE_PZ_IN_USE)?;
        pz.0.adapter.counters.count(DCNT_IA_PZ_FREE);
        let routes = std::mem::take(&mut *pz.0.routes.lock());
        let removed = pz.remove();
        for route in routes.into_iter().filter_map(|route| Route::<T>::lock(route).ok()) {
            drop(route.remove());
        }
        drop(removed);
        Ok(())
    }
}
