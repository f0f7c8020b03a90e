//! Protection zones.

use std::collections::BTreeSet;
use std::sync::Arc;

use dat_api::*;

use super::{Kind, unused};
use crate::adapter::{Adapter, Ia};
use crate::arena::{Handle, Locked};
use crate::connection::datagram::Route;
use crate::error::require;
use crate::os::Lock;
use crate::transport::Transport;
use crate::{Error, Result};

pub(crate) struct Pz<T: Transport>(Arc<Zone<T>>);

pub(crate) struct Zone<T: Transport> {
    pub domain: T::Domain,
    pub handle: Handle,
    /// Datagram routes serve every endpoint of the zone, and go with it.
    pub routes: Lock<BTreeSet<Handle>>,
    pub adapter: Arc<Adapter<T>>,
}

impl<T: Transport> Zone<T> {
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
    pub fn create(ia: Handle) -> Result<Handle> {
        let adapter = Ia::<T>::adapter(ia)?;
        adapter.counters.count(DCNT_IA_PZ_CREATE);
        T::arena().insert(&adapter, |handle| {
            let domain = adapter.transport.create_domain()?;
            Ok(Self(Arc::new(Zone { domain, handle, routes: Lock::default(), adapter: adapter.clone() })))
        })
    }

    pub fn query(&self) -> DAT_PZ_PARAM {
        DAT_PZ_PARAM { ia_handle: self.0.adapter.handle().raw() }
    }

    pub fn free(pz: Locked<T, Self>) -> Result<()> {
        unused(&pz.0, DAT_INVALID_STATE_PZ_IN_USE)?;
        pz.0.adapter.counters.count(DCNT_IA_PZ_FREE);
        let routes = std::mem::take(&mut *pz.0.routes.lock());
        let removed = pz.remove();
        routes.into_iter().filter_map(|route| Route::<T>::lock(route).ok()).for_each(|route| drop(route.remove()));
        drop(removed);
        Ok(())
    }
}
