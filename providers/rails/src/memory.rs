//! Memory that is registered on every rail. Its keys are the home rail's, so that a plain peer can use them.

use std::sync::Arc;

use dapl_core::transport::{Access, Keys, Transport};
use dapl_core::{Error, Result};
use dapl_emulation::keys::{Grant, KeyTable, Registration};
use dapl_os::Mappings;
use dat_api::*;

use crate::fabric::{Domain, Fabric, PerRail};

/// A region or a window.
pub struct Registered<V> {
    /// They go first, since a rail may give its key out again at once.
    _keys: [Option<Registration>; 2],
    pub parts: PerRail<V>,
}

pub struct Registry {
    pub keys: Arc<KeyTable>,
    mappings: Mappings,
}

impl Registry {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self { keys: Arc::new(KeyTable::new(dapl_os::random()?)), mappings: Mappings::open() })
    }

    /// With `is_hidden` its key is one that no device knows.
    pub fn register<T: Transport, V>(
        &self,
        fabric: &Fabric<T>,
        domain: &Domain<T>,
        mut grant: Grant,
        is_hidden: bool,
        on_rail: impl Fn(usize, &T, &T::Domain) -> Result<(V, Keys)>,
    ) -> Result<(Registered<V>, Keys)> {
        let mut parts = PerRail::default();
        for (rail, transport) in fabric.working() {
            let Some(domain) = &domain.parts[rail] else { continue };
            let (part, keys) = on_rail(rail, transport, domain)?;
            parts[rail] = Some(part);
            grant.device_keys[rail] = keys;
        }
        let grant = grant.checked(&self.mappings)?;
        let mut registrations = [None, None];
        let mut keys = grant.device_keys[fabric.home];
        // SAFETY: the range is mapped as the grant says, and is that of a `Memory`, which stays so while it is registered.
        unsafe {
            if is_hidden || parts[fabric.home].is_none() {
                let key = registrations[0].insert(self.keys.register(grant)?).key;
                keys = Keys { local: key, remote: key };
            } else {
                let is_one = keys.local == keys.remote;
                let local_access = if is_one { grant.access } else { grant.access & Access::LOCAL_WRITE };
                let local = Grant { access: local_access, ..grant.clone() };
                registrations[0] = Some(self.keys.register_as(keys.local, local)?.ok_or_else(taken)?);
                if !is_one && !Access::LOCAL_WRITE.contains(grant.access) {
                    registrations[1] = Some(self.keys.register_as(keys.remote, grant)?.ok_or_else(taken)?);
                }
            }
        }
        Ok((Registered { _keys: registrations, parts }, keys))
    }
}

fn taken() -> Error {
    trace!(trace::ERROR, "cannot register memory: the device gave a key that is in use; try again");
    Error::resources(DAT_RESOURCE_MEMORY_REGION)
}
