//! Reaching a listener: by its local socket if that works, and otherwise by TCP.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::Duration;

use dapl_core::connector::{LinkId, Reports};
use dapl_core::os::Interest;
use dat_api::DCNT_IA_CM_REQ_TX;

use super::message::{self, Trouble};
use super::{End, Handshake, Local, SoftConnector, Stage, dial};
use crate::device::Device;
use crate::shm::Mapping;

/// Programs give out their address a moment before they listen, and OFED is slow enough to hide that. So a refused
/// call is made again, after pauses that double from 1 ms: a quarter of a second in all.
const REDIALS: u32 = 8;

#[derive(Clone)]
pub struct Call {
    end: End,
    address: SocketAddr,
    qualifier: u64,
    private_data: Vec<u8>,
    refusals: u32,
}

impl Call {
    pub(super) fn new(end: End, address: SocketAddr, qualifier: u64, private_data: &[u8]) -> Self {
        Self { end, address, qualifier, private_data: private_data.to_vec(), refusals: 0 }
    }

    /// The pause before the next try, and that try.
    pub fn again(&self) -> Option<(Duration, Self)> {
        let next = || (Duration::from_millis(1 << self.refusals), Self { refusals: self.refusals + 1, ..self.clone() });
        (self.refusals < REDIALS).then(next)
    }
}

impl SoftConnector {
    /// An error is a lack of resources.
    pub(super) fn dial(&mut self, link: LinkId, call: Call, reports: &mut Reports<Device>) -> io::Result<()> {
        if let Some(handshake) = self.request_locally(&call)? {
            return self.begin(link, handshake, Interest::Read);
        }
        let (address, qualifier) = (call.address, call.qualifier);
        let (socket, attempt) = dial::connect_tcp(address, qualifier)?;
        let handshake = Handshake::new(Stage::Dialling(call), socket, None, address.into(), qualifier);
        let Err(error) = attempt else { return self.begin(link, handshake, Interest::Write) };
        self.fail(link, handshake, &error.into(), reports);
        Ok(())
    }

    /// TCP has connected, or failed to.
    pub(super) fn dialled(&mut self, link: LinkId, call: &Call, handshake: &mut Handshake) -> Result<(), Trouble> {
        handshake.socket.take_error()?.map_or(Ok(()), Err)?;
        // A listener on this host may have opened between our two tries.
        if let Ok(Some(local)) = self.request_locally(call) {
            self.finish(&std::mem::replace(handshake, local));
            return Ok(self.watcher.add(&handshake.socket, link.0, Interest::Read)?);
        }
        self.send_request(&handshake.socket, call, &[])?;
        handshake.stage = Stage::Requested(call.end.clone());
        Ok(self.watcher.change(&handshake.socket, link.0, Interest::Read)?)
    }

    fn send_request(&self, socket: &impl AsRawFd, call: &Call, descriptors: &[i32]) -> io::Result<()> {
        let kind = if matches!(call.end, End::Route(..)) { message::ROUTE_REQUEST } else { message::REQUEST };
        let head = self.head(kind, &call.end).to(call.qualifier);
        message::send(socket, head, &call.private_data, descriptors)?;
        self.counters.count(DCNT_IA_CM_REQ_TX);
        Ok(())
    }

    /// Sends the request at once, if the peer is on this host and may share our memory.
    fn request_locally(&self, call: &Call) -> io::Result<Option<Handshake>> {
        let listener = self.params.shared_memory.then(|| dial::connect_local(call.address, call.qualifier));
        let Some((socket, process)) = listener.transpose()?.flatten() else { return Ok(None) };
        let (segment, fd) = Mapping::create()?;
        // TCP finds out what became of a listener that has just gone, and needs no descriptors in flight.
        let sent = self.send_request(&socket, call, &[fd.as_raw_fd(), self.engine.bell_fd.as_raw_fd()]).is_ok();
        let (stage, local) =
            (Stage::Requested(call.end.clone()), Local { process, segment: Some(segment), peer: None });
        Ok(sent.then(|| Handshake::new(stage, socket, Some(local), call.address.into(), call.qualifier)))
    }
}
