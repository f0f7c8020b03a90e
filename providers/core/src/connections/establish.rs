//! Connecting and accepting.

use std::sync::Arc;
use std::time::Instant;

use dat_api::*;

use super::control::{Control, check_private_data};
use super::request::ConnectionRequest;
use crate::handles::{Handle, Kind};
use crate::objects::endpoint::Endpoint;
use crate::objects::wait::deadline;
use crate::seams::connector::{LocalEnd, Proof, Reports};
use crate::seams::transport::Transport;
use crate::seams::{Address, Error, Result, require, require_memory};
use crate::shared::gate::Callee;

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
        let info = &self.adapter.connector;
        let Callee { address: peer, token: peer_token, provider } = self.adapter.gate.read(&to.address);
        let password = match &peer_token {
            Some(token) if info.proof == Proof::Unsupported => &token.0[..],
            _ => &[],
        };
        check_private_data(private_data, info.max_request_data - password.len(), size_position)?;
        require(timeout != 0, Error::argument(size_position - 1))?;
        self.check_provider(&peer, provider)?;
        require_memory("connect")?;
        let local = {
            let endpoint = Endpoint::<T>::lock(handle)?;
            let free = endpoint.state() == DAT_EP_STATE_UNCONNECTED || (endpoint.is_datagram() && !endpoint.halted);
            require(free && !endpoint.is_spoken_for(), endpoint.wrong_state())?;
            LocalEnd { peer_token, ..endpoint.local_end()? }
        };
        trace!(trace::CM, "endpoint {:#x} connects to {}, qualifier {}", handle.0, to.address, to.qualifier);
        let mut reports = Reports::new();
        let request_data = [password, private_data].concat();
        let link = self.connector()?.connect(local, &peer, to.qualifier, &request_data, &mut reports)?;
        let mut endpoint = Endpoint::<T>::lock(handle)?;
        endpoint.status.count(DCNT_EP_CONNECT);
        endpoint.set_peer(to.address);
        endpoint.remote_qualifier = to.qualifier;
        self.attach(link, &mut endpoint, None);
        if !endpoint.is_datagram() {
            endpoint.set_state(DAT_EP_STATE_ACTIVE_CONNECTION_PENDING);
            self.set_deadline(&mut endpoint, deadline(Instant::now(), timeout));
        }
        drop(endpoint);
        self.act_on(reports);
        Ok(())
    }

    pub fn accept(&mut self, handle: Handle, given: Handle, private_data: &[u8]) -> Result<()> {
        let (origin, qualifier, own, request_data) = ConnectionRequest::<T>::lock(handle).map(|request| {
            (request.origin, request.qualifier, request.endpoint, request.private_data.get().to_vec())
        })?;
        check_private_data(private_data, self.adapter.connector.max_reply_data, 3)?;
        require_memory("accept a request")?;
        // Consumers answer with the request's own data, which goes with the request.
        let private_data = &private_data.to_vec();
        let wrong_endpoint = Error::handle(DAT_INVALID_HANDLE_EP);
        require(own == Handle::NULL || given == Handle::NULL || given == own, wrong_endpoint)?;
        let mut endpoint = Endpoint::<T>::lock(given.given().unwrap_or(own))?;
        require(Arc::ptr_eq(&endpoint.adapter, self.adapter), wrong_endpoint)?;
        require(endpoint.attributes.service() == origin.service, wrong_endpoint)?;
        let datagram = endpoint.is_datagram();
        let free =
            endpoint.state() == DAT_EP_STATE_UNCONNECTED || (datagram && endpoint.state() == DAT_EP_STATE_CONNECTED);
        require(free || (own != Handle::NULL && endpoint.is_spoken_for()), endpoint.wrong_state())?;
        let local = endpoint.local_end()?;
        endpoint.set_peer(origin.peer);
        endpoint.local_qualifier = qualifier;
        endpoint.set_state(if datagram { DAT_EP_STATE_CONNECTED } else { DAT_EP_STATE_COMPLETION_PENDING });
        self.attach(origin.link, &mut endpoint, datagram.then_some(request_data));
        drop(endpoint);
        drop(ConnectionRequest::<T>::lock(handle)?.remove());
        self.adapter.counters.count(DCNT_IA_SP_CR_ACCEPTED);
        trace!(trace::CM, "accepting {}", origin.peer);
        let mut reports = Reports::new();
        self.connector()?.accept(origin.link, local, private_data, &mut reports);
        self.act_on(reports);
        Ok(())
    }

    fn check_provider(&self, peer: &Address, provider: Option<&str>) -> Result<()> {
        let ours = self.adapter.context.provider;
        let Some(theirs) = provider.filter(|theirs| *theirs != ours) else { return Ok(()) };
        let entry = &self.adapter.context.entry.name;
        let theirs = theirs.to_lowercase();
        let ours = ours.to_lowercase();
        trace!(
            trace::ERROR,
            "cannot connect to {peer}: that peer uses the {theirs} provider, and entry {entry} uses {ours}; \
             name entries of the same provider on both sides"
        );
        Err(Error::new(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNSUPPORTED))
    }
}
