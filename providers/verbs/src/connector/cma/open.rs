//! Opening a cma adapter.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dapl_core::connector::*;
use dapl_core::os::{self, Interest};
use dat_api::*;

use super::id::EventChannel;
use super::local::LocalAddress;
use super::{Ids, Retries, info};
use crate::connector::{INLINE_SIZE, QueryOnly};
use crate::device::{self, Device, absent, failed, fault};
use crate::{Verbs, sys};

const CM_NODE: &str = "/dev/infiniband/rdma_cm";

pub struct Cma {
    local: LocalAddress,
    /// The one that found the device, until the first adapter takes it.
    channel: Option<EventChannel>,
    device: Arc<Device>,
}

impl Provider for Cma {
    type Transport = Verbs;

    const NAME: &'static str = "CMA";

    fn open(params: &str, query_only: bool) -> Result<Opened<Verbs>, OpenFailure> {
        if os::place::names_rails(params) {
            let cause = format!(
                "\"{params}\" names several rails, and cma takes one; use scm (libdaploscm.so.2) or ucm \
                 (libdaploucm.so.2) with \"mlx5_0 1, mlx5_1 1\", or soft (libdaplsoft.so.2) with \"eth0, eth1\""
            );
            return Err(fault(DAT_CLASS_ERROR | DAT_INVALID_PARAMETER, cause));
        }
        let attempts = LocalAddress::find(params)?.into_iter().map(|local| Self::open_at(local, query_only));
        let mut failures = Vec::new();
        let opened = attempts.filter_map(|attempt| attempt.map_err(|failure| failures.push(failure)).ok()).next();
        opened.ok_or_else(|| failures.swap_remove(failures.iter().position(|it| !it.absent).unwrap_or(0)))
    }
}

impl Cma {
    fn open_at(local: LocalAddress, query_only: bool) -> Result<Opened<Verbs>, OpenFailure> {
        let address = local.address;
        let no_device = || absent(DAT_INVALID_ADDRESS, format!("no RDMA device has the address {}", address.ip()));
        if !os::exists(CM_NODE) && device::kernel_devices().is_ok_and(|devices| devices.is_empty()) {
            return Err(no_device());
        }
        let library =
            sys::rdmacm().map_err(|why| fault(DAT_INTERNAL_ERROR, format!("{why}; install rdma-core's librdmacm")))?;
        let channel = EventChannel::new(library).map_err(|error| {
            if os::is_shortage(&error) {
                return failed(&format!("open {CM_NODE}"), &error);
            }
            let fix = "load the rdma_ucm module, and let this user write that file";
            fault(DAT_INTERNAL_ERROR, format!("cannot open {CM_NODE}: {error}; {fix}"))
        })?;
        let id = match channel.new_id(0).and_then(|id| id.bind(address).map(|()| id)) {
            Err(error) if !matches!(error.raw_os_error(), Some(libc::ENODEV | libc::EADDRNOTAVAIL | libc::ENOENT)) => {
                return Err(failed(&format!("bind to {}", address.ip()), &error));
            }
            bound => bound.map_err(|_| no_device())?,
        };
        let (listed, port) = id.device().ok_or_else(no_device)?;
        // SAFETY: the id keeps the device live.
        let device = Arc::new(unsafe { Device::beside_rdmacm(listed, port) }?);
        drop(id);
        let transport = Verbs::new(&device, INLINE_SIZE, query_only)?;
        if !query_only {
            device.check_usable()?;
        }
        Ok(Opened { transport, connectors: Box::new(Self { local, channel: Some(channel), device }) })
    }
}

impl Connectors<Verbs> for Cma {
    fn make(&mut self, opening: Opening) -> Result<Box<dyn Connector<Verbs>>, OpenFailure> {
        let address = self.local.address;
        let channel = self.channel.take();
        if opening.query_only {
            return Ok(Box::new(QueryOnly(info(address))));
        }
        if let Some(channel) = &channel {
            let watched = opening.watcher.add(channel.fd(), 0, Interest::Read);
            watched.map_err(|error| failed("watch librdmacm's events", &error))?;
        }
        let patience = |time: &settings::Setting, tries: &settings::Setting| Retries {
            milliseconds: time.value() as i32,
            tries: tries.value(),
        };
        Ok(Box::new(Ids {
            address,
            last_token: 0,
            listeners: BTreeMap::new(),
            qualifiers: BTreeMap::new(),
            links: BTreeMap::new(),
            timers: BTreeSet::new(),
            channel,
            resume_at: None,
            watcher: opening.watcher,
            for_address: patience(&settings::CM_ARP_TIMEOUT_MS, &settings::CM_ARP_RETRY_COUNT),
            for_route: patience(&settings::CM_ROUTE_TIMEOUT_MS, &settings::CM_ROUTE_RETRY_COUNT),
            type_of_service: settings::CM_TOS.value() as u8,
            counters: opening.counters,
            device: self.device.clone(),
        }))
    }

    fn are_current(&self) -> bool {
        self.device.is_current() && self.local.is_current()
    }
}
