//! The active side of a connection.

use std::time::Instant;

use dat_api::*;

use super::{Control, check_private_data};
use crate::arena::Handle;
use crate::connector::Reports;
use crate::error::require;
use crate::objects::Kind;
use crate::objects::endpoint::Endpoint;
use crate::objects::wait::Deadline;
use crate::transport::Transport;
use crate::{Address, Error, Result};

#[derive(Clone, Copy)]
pub(crate) struct Destination {
    pub address: Address,
    pub qualifier: u64,
}

impl Destination {
    /// Where a connected endpoint went.
    pub fn of<T: Transport>(model: Handle) -> Result<Self> {
        let model = Endpoint::<T>::lock(model)?;
        require(model.state() == DAT_EP_STATE_CONNECTED && !model.is_datagram(), model.wrong_state())?;
        // The passive end knows of no service point at its peer.
        require(model.remote_qualifier != 0, Error::argument(2))?;
        Ok(Self { address: model.peer, qualifier: model.remote_qualifier })
    }

    /// A socket address, whose port is the qualifier.
    pub fn common(address: Address) -> Result<Self> {
        let mut socket = address.socket_address().filter(|socket| socket.port() != 0);
        let socket = socket.as_mut().ok_or(Error::new(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_MALFORMED))?;
        let qualifier = socket.port().into();
        socket.set_port(0);
        Ok(Self { address: (*socket).into(), qualifier })
    }
}

impl<T: Transport> Control<'_, T> {
    /// `size_position` is where the call has the private data's size.
    pub fn connect(
        &mut self,
        handle: Handle,
        to: Destination,
        timeout: DAT_TIMEOUT,
        private_data: &[u8],
        size_position: u32,
    ) -> Result<()> {
        check_private_data(private_data, self.adapter.connector.max_request_data, size_position)?;
        require(timeout != 0, Error::argument(size_position - 1))?;
        self.check_provider(&to.address)?;
        let local = {
            let endpoint = Endpoint::<T>::lock(handle)?;
            let free = endpoint.state() == DAT_EP_STATE_UNCONNECTED || (endpoint.is_datagram() && !endpoint.halted);
            require(free && !endpoint.is_spoken_for(), endpoint.wrong_state())?;
            endpoint.local_end()?
        };
        trace!(trace::CM, "endpoint {:#x} connects to {}, qualifier {}", handle.0, to.address, to.qualifier);
        let mut reports = Reports::new();
        let link = self.connector()?.connect(local, &to.address, to.qualifier, private_data, &mut reports)?;
        let mut endpoint = Endpoint::<T>::lock(handle)?;
        endpoint.counters.count(DCNT_EP_CONNECT);
        (endpoint.peer, endpoint.remote_qualifier) = (to.address, to.qualifier);
        self.attach(link, &mut endpoint, None);
        if !endpoint.is_datagram() {
            endpoint.set_state(DAT_EP_STATE_ACTIVE_CONNECTION_PENDING);
            self.set_deadline(&mut endpoint, Deadline::after(Instant::now(), timeout).0);
        }
        drop(endpoint);
        self.act_on(reports);
        Ok(())
    }

    fn check_provider(&self, peer: &Address) -> Result<()> {
        let ours = self.adapter.provider;
        let Some(theirs) = peer.provider().filter(|theirs| *theirs != ours) else { return Ok(()) };
        let (entry, theirs, ours) = (self.adapter.entry.name(), theirs.to_lowercase(), ours.to_lowercase());
        trace!(
            trace::ERROR,
            "cannot connect to {peer}: that peer uses the {theirs} provider, and entry {entry} uses {ours}; \
             name entries of the same provider on both sides"
        );
        Err(Error::new(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNSUPPORTED))
    }
}
