//! The software provider: shared memory to peers on this host, TCP to the others.
//!
//! One protocol ([`protocol`]) keeps RDMA's promises over either kind of pipe ([`shm`], [`tcp`]). The [`engine`]
//! runs it, on the callers' time while they poll and on the event thread otherwise.

mod channel;
mod completions;
mod connector;
mod device;
mod engine;
mod memory;
mod notices;
mod params;
mod protocol;
mod receives;
mod shm;
mod sockets;
mod tcp;

use dapl_core::connector::{OpenFailure, Opened, Opening, Provider};
use dapl_core::{Error, os};
use dat_api::DAT_RESOURCE_DEVICE;

pub struct Soft;

impl Provider for Soft {
    type Transport = device::Device;

    const NAME: &'static str = "SOFT";

    fn open(opening: Opening) -> Result<Opened<Self::Transport>, OpenFailure> {
        let params = params::Params::parse(opening.params)?;
        let transport = device::Device::new(&params).map_err(|error| OpenFailure {
            status: Error::resources(DAT_RESOURCE_DEVICE).0,
            absent: false,
            cause: format!("cannot make the adapter's queues: {}", os::explain(&error)),
        })?;
        let connector = connector::SoftConnector::new(params, transport.engine().clone(), opening);
        Ok(Opened { transport, connector: Box::new(connector) })
    }
}
