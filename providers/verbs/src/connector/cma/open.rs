//! Opening a cma adapter.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use dapl_core::connector::{OpenFailure, Opened, Opening, Provider};
use dapl_core::os::Interest;
use dat_api::*;

use super::id::EventChannel;
use super::{Ids, Patience, info, local};
use crate::connector::{INLINE_SIZE, QueryOnly};
use crate::device::{self, Device, absent, failed, fault};
use crate::port::Tuning;
use crate::{Verbs, sys};

pub struct Cma;

impl Provider for Cma {
    type Transport = Verbs;

    const NAME: &'static str = "CMA";

    fn open(opening: Opening) -> std::result::Result<Opened<Verbs>, OpenFailure> {
        let address = local::address(opening.params)?;
        let no_device = || absent(DAT_INVALID_ADDRESS, format!("no RDMA device has the address {}", address.ip()));
        if device::kernel_devices().is_ok_and(|devices| devices.is_empty()) {
            return Err(no_device());
        }
        let library = sys::rdmacm()
            .map_err(|why| fault(DAT_INTERNAL_ERROR, format!("{why}; install librdmacm, of rdma-core 22 or later")))?;
        let channel = EventChannel::new(library).map_err(|error| match error.raw_os_error() {
            Some(libc::EMFILE | libc::ENFILE) => failed("open /dev/infiniband/rdma_cm", &error),
            _ => {
                let fix = "load the rdma_ucm module, and let this user write that file";
                fault(DAT_INTERNAL_ERROR, format!("cannot open /dev/infiniband/rdma_cm: {error}; {fix}"))
            }
        })?;
        let (name, port) = match channel.new_id(0).and_then(|id| id.bind(address).map(|()| id.device())) {
            Err(error) if !matches!(error.raw_os_error(), Some(libc::ENODEV | libc::EADDRNOTAVAIL | libc::ENOENT)) => {
                return Err(failed(&format!("bind to {}", address.ip()), &error));
            }
            bound => bound.ok().flatten().ok_or_else(no_device)?,
        };
        // librdmacm's own context is shared by the whole process, so its events would go to any adapter.
        let device = Arc::new(Device::open(
            &name,
            port,
            DAT_INVALID_ADDRESS,
            Tuning { gid_index: None, ..Tuning::from_settings() },
        )?);
        let transport = Verbs::new(&device, INLINE_SIZE)?;
        if opening.query_only {
            return Ok(Opened { transport, connector: Box::new(QueryOnly(info(address))) });
        }
        device.check_usable()?;
        opening
            .watcher
            .add(channel.fd(), 0, Interest::Read)
            .map_err(|error| failed("watch librdmacm's events", &error))?;
        let patience = |time: &settings::Setting, tries: &settings::Setting| Patience {
            milliseconds: time.value() as i32,
            tries: tries.value(),
        };
        let connector = Ids {
            address,
            last_token: 0,
            listeners: HashMap::new(),
            qualifiers: HashMap::new(),
            links: HashMap::new(),
            recalls: BTreeSet::new(),
            channel,
            for_address: patience(&settings::CM_ARP_TIMEOUT_MS, &settings::CM_ARP_RETRY_COUNT),
            for_route: patience(&settings::CM_ROUTE_TIMEOUT_MS, &settings::CM_ROUTE_RETRY_COUNT),
            type_of_service: settings::CM_TOS.value() as u8,
            counters: opening.counters,
            device,
        };
        Ok(Opened { transport, connector: Box::new(connector) })
    }
}
