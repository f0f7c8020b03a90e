//! What each message, and each kind of trouble, does to a handshake.

use std::io;
use std::time::{Duration, Instant};

use dapl_core::Address;
use dapl_core::connector::{Ending, LinkId, Report, Reports};
use dapl_core::os::{self, Interest, PrivateFd};
use dapl_core::transport::Service;
use dat_api::*;

use super::listeners::Caller;
use super::message::{self, Head, Message, Trouble};
use super::{End, Handshake, Local, SoftConnector, Stage, dial};
use crate::device::Device;
use crate::shm::{Mapping, Peer, SharedPipe, Side};

/// Callers that have not said what they want: how many we keep, dropping the oldest, and for how long.
const MAX_UNKNOWN: usize = 256;
const UNKNOWN_PATIENCE: Duration = Duration::from_secs(10);
/// Callers taken from one listener before others get their turn.
const ACCEPT_BATCH: usize = 32;

/// What becomes of a handshake.
enum Next {
    Wait,
    Connect(Side, Vec<u8>),
    End(Ending, Vec<u8>),
}

impl Local {
    fn meet(&mut self, head: &Head, bell: &PrivateFd) -> io::Result<()> {
        self.peer = Some(Peer { bell: Mapping::open(bell)?, channel: head.channel.get(), process: self.process });
        Ok(())
    }
}

impl SoftConnector {
    pub(super) fn take_callers(&mut self, token: u64, now: Instant, reports: &mut Reports<Device>) {
        for _ in 0..ACCEPT_BATCH {
            let Some(Caller { socket, address, qualifier }) = self.listeners.accept(token, now) else { return };
            let process = address.is_none().then(|| dial::process_of_same_user(&socket));
            // Another user's own library sees that, and calls again over TCP.
            if process == Some(None) {
                continue;
            }
            let local = process.flatten().map(|process| Local { process, ..Local::default() });
            let mut address = address.unwrap_or(self.params.address);
            address.set_port(0);
            let mut handshake = Handshake::new(Stage::Unknown, socket, local, address.into(), qualifier);
            handshake.deadline = Some(now + UNKNOWN_PATIENCE);
            let link = LinkId(self.new_token());
            if self.begin(link, handshake, Interest::Read).is_ok() {
                self.hear(link, reports);
            }
            if let Some(&oldest) = self.unknown.first().filter(|_| self.unknown.len() > MAX_UNKNOWN) {
                self.time_out(oldest, reports);
            }
        }
    }

    pub(super) fn time_out(&mut self, link: LinkId, reports: &mut Reports<Device>) {
        let Some(handshake) = self.take(link) else { return };
        let error = match &handshake.stage {
            Stage::Pausing(call) => self.dial(link, call.clone(), reports).err(),
            _ => Some(io::Error::from_raw_os_error(libc::ETIMEDOUT)),
        };
        if let Some(error) = error {
            self.fail(link, handshake, &Trouble::Os(error), reports);
        }
    }

    /// The link's socket is ready, if it is a link.
    pub(super) fn hear(&mut self, link: LinkId, reports: &mut Reports<Device>) {
        let Some(mut handshake) = self.take(link) else { return };
        match self.advance(link, &mut handshake, reports) {
            Ok(Next::Wait) => self.keep(link, handshake),
            Ok(Next::Connect(side, private_data)) => {
                self.finish(&handshake);
                let (peer, queue_number) = (handshake.peer, handshake.peer_queue);
                reports.push(match self.hand_over(handshake, side) {
                    Ok(End::Connected(_)) => Report::Established { link, private_data },
                    Ok(End::Route(route, _)) => Report::Resolved { link, route, queue_number, peer, private_data },
                    Err(error) => {
                        trace!(trace::ERROR, "cannot set up the connection to {peer}: {}", os::explain(&error));
                        Report::Ended { link, ending: Ending::Broken, private_data: Vec::new() }
                    }
                });
            }
            Ok(Next::End(ending, private_data)) => {
                self.finish(&handshake);
                reports.push(Report::Ended { link, ending, private_data });
            }
            Err(trouble) => self.fail(link, handshake, &trouble, reports),
        }
    }

    fn advance(
        &mut self,
        link: LinkId,
        handshake: &mut Handshake,
        reports: &mut Reports<Device>,
    ) -> Result<Next, Trouble> {
        match &handshake.stage {
            Stage::Dialling(call) => return self.dialled(link, &call.clone(), handshake).map(|()| Next::Wait),
            Stage::Pausing(_) => return Ok(Next::Wait),
            _ => {}
        }
        let Some(Message { head, private_data, descriptors }) = handshake.reader.read(&handshake.socket)? else {
            return Ok(Next::Wait);
        };
        let (peer, qualifier) = (handshake.peer, handshake.qualifier);
        if head.kind != message::CONFIRM {
            handshake.peer_queue = head.queue_number.get();
        }
        match (&handshake.stage, head.kind.get()) {
            // Several qualifiers share a port.
            (Stage::Unknown, message::REQUEST | message::ROUTE_REQUEST) if head.qualifier != qualifier => {
                message::send(&handshake.socket, Head::new(message::REFUSE), &[], &[])?;
                Ok(Next::End(Ending::NonPeerRejected, Vec::new()))
            }
            (Stage::Unknown, message::REQUEST | message::ROUTE_REQUEST) => {
                if let Some(local) = &mut handshake.local {
                    let [segment, bell] = &descriptors[..] else { return Err(Trouble::Stranger) };
                    local.segment = Some(Mapping::open(segment)?);
                    local.meet(&head, bell)?;
                    handshake.peer = head.address().socket_address().map_or(peer, Address::from);
                }
                self.counters.count(DCNT_IA_CM_REQ_RX);
                (handshake.stage, handshake.deadline) = (Stage::Offered, None);
                reports.push(Report::Request {
                    link,
                    qualifier,
                    service: if head.kind == message::REQUEST { Service::Connected } else { Service::Datagram },
                    peer: handshake.peer,
                    private_data,
                });
                Ok(Next::Wait)
            }
            (Stage::Requested(_), message::REPLY) => {
                if let Some(local) = &mut handshake.local {
                    local.meet(&head, descriptors.first().ok_or(Trouble::Stranger)?)?;
                }
                message::send(&handshake.socket, Head::new(message::CONFIRM), &[], &[])?;
                self.count(&[DCNT_IA_CM_REP_RX, DCNT_IA_CM_RTU_TX, DCNT_IA_CM_ACTIVE_EST]);
                Ok(Next::Connect(Side::Active, private_data))
            }
            (Stage::Requested(_), message::REJECT) => {
                self.counters.count(DCNT_IA_CM_USER_REJ_RX);
                Ok(Next::End(Ending::PeerRejected, private_data))
            }
            (Stage::Requested(_), message::REFUSE) => {
                self.counters.count(DCNT_IA_CM_ERR_REJ_RX);
                trace!(
                    trace::WARN,
                    "{peer} refused qualifier {qualifier}: nothing listens there, or its backlog is full"
                );
                Ok(Next::End(Ending::NonPeerRejected, Vec::new()))
            }
            (Stage::Accepted(_), message::CONFIRM) => {
                self.count(&[DCNT_IA_CM_RTU_RX, DCNT_IA_CM_PASSIVE_EST]);
                Ok(Next::Connect(Side::Passive, Vec::new()))
            }
            _ => Err(Trouble::Stranger),
        }
    }

    fn count(&self, counters: &[DAT_IA_COUNTERS]) {
        counters.iter().for_each(|counter| self.counters.count(*counter));
    }

    fn hand_over(&self, Handshake { stage, socket, local, peer, .. }: Handshake, side: Side) -> io::Result<End> {
        let (Stage::Requested(end) | Stage::Accepted(end)) = stage else {
            return Err(io::ErrorKind::NotConnected.into());
        };
        let channel = end.channel();
        trace!(trace::CM, "the way to {peer} is {}", if local.is_some() { "shared memory" } else { "TCP" });
        match local {
            Some(Local { segment: Some(segment), peer: Some(other), .. }) => {
                self.engine.attach_shared(channel, SharedPipe::new(segment, side, other, socket), peer)
            }
            _ => self.engine.attach_tcp(channel, socket, peer),
        }?;
        Ok(end)
    }

    /// Ends a handshake that has been taken out, and says why.
    pub(super) fn fail(
        &mut self,
        link: LinkId,
        mut handshake: Handshake,
        trouble: &Trouble,
        reports: &mut Reports<Device>,
    ) {
        self.finish(&handshake);
        let errno = if let Trouble::Os(error) = trouble { error.raw_os_error() } else { None };
        if let (Stage::Dialling(call), Some(libc::ECONNREFUSED)) = (&handshake.stage, errno)
            && let Some((pause, call)) = call.again()
        {
            self.counters.count(DCNT_IA_CM_ERR_REQ_RETRY);
            (handshake.stage, handshake.deadline) = (Stage::Pausing(call), Some(Instant::now() + pause));
            return self.keep(link, handshake);
        }
        self.counters.count(DCNT_IA_CM_ERR);
        let Handshake { peer, qualifier, .. } = &handshake;
        let cause = match trouble {
            Trouble::Closed => "it closed the connection".to_owned(),
            Trouble::Stranger => {
                "it does not speak the soft provider's protocol; both sides need the same provider".into()
            }
            Trouble::Version(theirs) => {
                format!("it speaks version {theirs} of the protocol, and we speak {}", message::VERSION)
            }
            Trouble::Os(_) if errno == Some(libc::ECONNREFUSED) => format!(
                "nothing listens on TCP port {}; check that the peer has started and uses the soft provider on that address",
                dial::port(*qualifier)
            ),
            Trouble::Os(error) => os::explain(error),
        };
        let ending = match handshake.stage {
            Stage::Dialling(_) | Stage::Pausing(_) | Stage::Requested(_) => {
                trace!(trace::WARN, "cannot connect to {peer}, qualifier {qualifier}: {cause}");
                match errno {
                    Some(
                        libc::ETIMEDOUT | libc::EHOSTUNREACH | libc::ENETUNREACH | libc::EADDRNOTAVAIL | libc::EINVAL,
                    ) => Ending::Unreachable,
                    _ => Ending::NonPeerRejected,
                }
            }
            Stage::Accepted(_) => {
                trace!(trace::WARN, "{peer} did not confirm the connection that we accepted: {cause}");
                Ending::AcceptFailed
            }
            Stage::Unknown | Stage::Offered => {
                // A port scan is not worth a line; a lack on our side, or a newer peer, is.
                let ours = matches!(trouble, Trouble::Version(_)) || matches!(errno, Some(libc::EMFILE | libc::ENOMEM));
                trace!(
                    if ours { trace::ERROR } else { trace::CM_WARN },
                    "dropping {peer} from qualifier {qualifier}: {cause}"
                );
                if ours {
                    let _ = message::send(&handshake.socket, Head::new(message::REFUSE), &[], &[]);
                }
                Ending::AcceptFailed
            }
        };
        reports.push(Report::Ended { link, ending, private_data: Vec::new() });
    }
}
