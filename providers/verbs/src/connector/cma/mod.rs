//! cma: connections made by the kernel, through librdmacm.

mod events;
mod id;
mod link;
mod local;
mod open;
mod queue_pair;
mod trailer;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dapl_cm::End;
use dapl_core::connector::*;
use dapl_core::counters::AdapterCounters;
use dapl_core::os::{self, Interest, Ready, Watcher};
use dapl_core::transport::Service;
use dapl_core::{Address, Error, Result};
use dat_api::*;

use self::events::{CONSUMER_MARK, PROVIDER_MARK};
use self::id::{Event, EventChannel, Id};
use self::link::{Call, Link, State};
pub use self::open::Cma;
use super::{BAD_ADDRESS, BAD_QUALIFIER, Redials, ended, explain_end, listen_failure};
use crate::Verbs;
use crate::device::Device;
use crate::port::Reads;
use crate::sys::*;

const MAX_REQUEST_DATA: usize = 56;
const MAX_REPLY_DATA: usize = 160;
const MAX_REJECT_DATA: usize = 148 - CONSUMER_MARK.len();
/// Events handled before the event thread's other work gets a turn.
const EVENT_BATCH: usize = 64;
/// Between tries to listen on an address that is on the move.
const LISTEN_PAUSE: Duration = Duration::from_millis(500);
/// Between tries to read events while memory is short.
const REST: Duration = Duration::from_millis(50);

fn info(address: SocketAddr) -> ConnectorInfo {
    ConnectorInfo {
        proof: Proof::Unsupported,
        address: address.into(),
        max_request_data: MAX_REQUEST_DATA,
        max_reply_data: MAX_REPLY_DATA,
        max_reject_data: MAX_REJECT_DATA,
        datagrams: false,
        socket_addresses: true,
    }
}

/// A qualifier too large for a port is folded into the upper half, as OFED does.
fn with_port(mut address: SocketAddr, qualifier: u64) -> SocketAddr {
    address.set_port(u16::try_from(qualifier).unwrap_or(33534 + (qualifier % 32001) as u16));
    address
}

#[derive(Clone, Copy)]
struct Retries {
    milliseconds: i32,
    tries: u64,
}

/// Listeners and links draw their tokens from one count, and a link's token is its id.
struct Ids {
    address: SocketAddr,
    last_token: u64,
    /// With their qualifiers. One has no id while its address is on the move.
    listeners: BTreeMap<u64, (Option<Id>, u64)>,
    qualifiers: BTreeMap<u64, u64>,
    links: BTreeMap<u64, Link>,
    /// When a link calls again or listens for its peer, or a listener tries again.
    timers: BTreeSet<(Instant, u64)>,
    /// After the ids, which must be dropped first. An adapter that shares its device opens one for its first id.
    channel: Option<EventChannel>,
    /// Until then the channel is not watched.
    resume_at: Option<Instant>,
    watcher: Watcher,
    for_address: Retries,
    for_route: Retries,
    type_of_service: u8,
    counters: Arc<AdapterCounters>,
    device: Arc<Device>,
}

impl Ids {
    fn next_token(&mut self) -> u64 {
        self.last_token += 1;
        self.last_token
    }

    fn on_request(&mut self, mut event: Event, reports: &mut Reports<Verbs>) {
        let Some((mut id, reads)) = event.request else { return };
        let (Some(&(_, qualifier)), Some(peer)) = (self.listeners.get(&event.token), id.peer()) else { return };
        let token = self.next_token();
        id.set_token(token);
        let credit = self.device.iwarp.then(|| trailer::take(&mut event.private_data)).flatten();
        self.links.insert(token, Link { id, state: State::Deciding(reads), peer, qualifier, queue_pair: None, credit });
        self.counters.count(DCNT_IA_CM_REQ_RX);
        let peer = with_port(peer, 0).into();
        let private_data = event.private_data;
        reports.push(Report::Request {
            is_extended: false,
            link: LinkId(token),
            qualifier,
            service: Service::Connected,
            peer,
            private_data,
        });
    }

    fn on_event(&mut self, event: Event, reports: &mut Reports<Verbs>) {
        let token = event.token;
        if event.kind == RDMA_CM_EVENT_ADDR_CHANGE {
            // A bond has failed over, perhaps to another port.
            self.device.note_change();
            return self.listen_again(token);
        }
        let Some(mut link) = self.links.remove(&token) else { return };
        trace!(trace::CM, "{link}: {}, status {}", event.name, event.status);
        let outcome = self.advance(&mut link, event, reports);
        self.keep_or_end(token, link, outcome, reports);
    }

    fn on_timer(&mut self, token: u64, reports: &mut Reports<Verbs>) {
        match self.links.remove(&token) {
            Some(mut link) if matches!(link.state, State::Listening(_)) => {
                self.listen_for_peer(token, &mut link, reports);
                self.links.insert(token, link);
            }
            Some(link) if matches!(link.state, State::Pausing(_)) => self.redial(token, link, reports),
            Some(link) => drop(self.links.insert(token, link)),
            None if self.listeners.get(&token).is_some_and(|(id, _)| id.is_none()) => self.listen_again(token),
            None => {}
        }
    }

    fn listening_id(&mut self, token: u64, qualifier: u64) -> io::Result<Id> {
        let id = self.new_id(token)?;
        id.bind(with_port(self.address, qualifier))?;
        id.listen().map(|()| id)
    }

    /// A listener stays on the port where its address was when it was made.
    fn listen_again(&mut self, token: u64) {
        let Some((old, qualifier)) = self.listeners.remove(&token) else { return };
        drop(old);
        let id = self.listening_id(token, qualifier).ok();
        if id.is_some() {
            trace!(trace::CM, "{} has moved, and qualifier {qualifier} listens there", self.address.ip());
        } else {
            self.timers.insert((Instant::now() + LISTEN_PAUSE, token));
        }
        self.listeners.insert(token, (id, qualifier));
    }

    /// Keeps a link, or reports its end.
    fn keep_or_end(&mut self, token: u64, link: Link, outcome: io::Result<Option<End>>, reports: &mut Reports<Verbs>) {
        match outcome {
            Ok(None) => drop(self.links.insert(token, link)),
            Ok(Some(_)) if matches!(link.state, State::Closing) => {}
            Ok(Some(end)) => reports.push(explain_end(token, end, link, false)),
            // The kernel has already seen the peer take its reply back.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) && matches!(link.state, State::Requested(_)) => {
                reports.push(explain_end(token, End::Refused, link, false));
            }
            Err(error) => reports.push(self.unreachable(token, &link, &error)),
        }
    }

    fn new_id(&mut self, token: u64) -> io::Result<Id> {
        if let Some(channel) = &self.channel {
            return channel.new_id(token);
        }
        let channel = EventChannel::new(rdmacm().map_err(io::Error::other)?)?;
        self.watcher.add(channel.fd(), 0, Interest::Read)?;
        self.channel.insert(channel).new_id(token)
    }

    /// Events wait in the kernel while memory is short.
    fn next_event(&mut self, now: Instant) -> Option<Event> {
        let channel = self.channel.as_ref()?;
        let event = channel.next();
        let resume_at = event.as_ref().is_err_and(os::is_shortage).then(|| now + REST);
        if std::mem::replace(&mut self.resume_at, resume_at).is_some() != resume_at.is_some() {
            _ = self.watcher.change(channel.fd(), 0, resume_at.map_or(Interest::Read, |_| Interest::Paused));
        }
        event.ok()
    }

    fn outgoing_id(&mut self, token: u64) -> io::Result<Id> {
        let id = self.new_id(token)?;
        if self.type_of_service != 0 {
            id.set_type_of_service(self.type_of_service)?;
        }
        Ok(id)
    }

    fn resolve(&mut self, token: u64, link: Link, reports: &mut Reports<Verbs>) {
        match link.id.resolve_address(self.address, link.peer, self.for_address.milliseconds) {
            Ok(()) => drop(self.links.insert(token, link)),
            Err(error) => reports.push(self.unreachable(token, &link, &error)),
        }
    }

    /// An id that was rejected cannot be used again.
    fn redial(&mut self, token: u64, mut link: Link, reports: &mut Reports<Verbs>) {
        self.counters.count(DCNT_IA_CM_ERR_REQ_RETRY);
        match (self.outgoing_id(token), &link.state) {
            (Ok(id), State::Pausing(call)) => {
                link.state = State::Resolving { tries: 1, call: call.clone() };
                link.id = id;
                self.resolve(token, link, reports);
            }
            _ => reports.push(explain_end(token, End::Refused, link, false)),
        }
    }

    fn unreachable(&self, token: u64, link: &Link, error: &io::Error) -> Report<Verbs> {
        let fix = "check that it is up, and that its address is on an RDMA interface of the same network";
        trace!(trace::ERROR, "{}: cannot reach {link} from {}: {error}; {fix}", self.device, self.address.ip());
        ended(token, Ending::Unreachable)
    }
}

impl Connector<Verbs> for Ids {
    fn info(&self) -> ConnectorInfo {
        info(self.address)
    }

    fn listen(&mut self, qualifier: u64) -> Result<()> {
        if qualifier == 0 {
            trace!(trace::ERROR, "cma cannot listen for qualifier 0");
            return Err(BAD_QUALIFIER);
        }
        let token = self.next_token();
        let address = with_port(self.address, qualifier);
        let id = self.listening_id(token, qualifier).map_err(|error| listen_failure(qualifier, address, &error))?;
        self.listeners.insert(token, (Some(id), qualifier));
        self.qualifiers.insert(qualifier, token);
        Ok(())
    }

    fn unlisten(&mut self, qualifier: u64) {
        self.qualifiers.remove(&qualifier).and_then(|token| self.listeners.remove(&token));
    }

    fn connect(
        &mut self,
        local: LocalEnd<Verbs>,
        adapter: &Address,
        qualifier: u64,
        private_data: &[u8],
        reports: &mut Reports<Verbs>,
    ) -> Result<LinkId> {
        let Some(peer) = adapter.socket_address().filter(|peer| peer.is_ipv4() == self.address.is_ipv4()) else {
            trace!(trace::ERROR, "cannot connect to {adapter} from {}, which is of another family", self.address.ip());
            return Err(BAD_ADDRESS);
        };
        let token = self.next_token();
        let peer = with_port(peer, qualifier);
        let id = self.outgoing_id(token).map_err(|error| {
            trace!(trace::ERROR, "cannot start a connection to {peer}: {}", os::explain(&error));
            Error::resources(DAT_RESOURCE_DEVICE)
        })?;
        let reads = Reads { incoming: local.max_reads_in as u8, outgoing: local.max_reads_out as u8 };
        let call = Call { reads, private_data: private_data.to_vec(), redials: Redials::default() };
        let state = State::Resolving { tries: 1, call };
        self.resolve(
            token,
            Link { id, state, peer, qualifier, queue_pair: Some(local.queue_pair), credit: None },
            reports,
        );
        Ok(LinkId(token))
    }

    fn accept(
        &mut self,
        LinkId(token): LinkId,
        local: LocalEnd<Verbs>,
        private_data: &[u8],
        reports: &mut Reports<Verbs>,
    ) {
        if let Some(mut link) = self.links.remove(&token) {
            match self.reply(&mut link, local.queue_pair, private_data) {
                Ok(()) => return drop(self.links.insert(token, link)),
                Err(error) => {
                    trace!(trace::WARN, "{}: cannot accept {link}, which may have given up: {error}", self.device)
                }
            }
        }
        reports.push(ended(token, Ending::AcceptFailed));
    }

    fn reject(&mut self, LinkId(token): LinkId, by: Rejection, private_data: &[u8]) {
        let (counter, data) = match by {
            Rejection::Consumer => (DCNT_IA_CM_USER_REJ_TX, [&CONSUMER_MARK, private_data].concat()),
            Rejection::Provider => (DCNT_IA_CM_ERR_REJ_TX, PROVIDER_MARK.to_vec()),
        };
        if self.links.remove(&token).is_some_and(|link| link.id.reject(&data).is_ok()) {
            self.counters.count(counter);
        }
    }

    /// Destroying an id in the middle of the exchange makes the kernel tell the peer.
    fn release(&mut self, LinkId(token): LinkId) {
        let Some(mut link) = self.links.remove(&token) else { return };
        match link.state {
            State::Established | State::Listening(_) if link.id.disconnect().is_ok() => {
                self.counters.count(DCNT_IA_CM_DREQ_TX);
            }
            State::Requested(_) | State::Replied if self.device.iwarp => {}
            _ if self.device.iwarp => {
                link.set_streams(false);
                if let Some(queue_pair) = &link.queue_pair {
                    queue_pair.halt();
                }
                return;
            }
            _ => return,
        }
        link.queue_pair.take_if(|_| !self.device.iwarp);
        link.state = State::Closing;
        self.links.insert(token, link);
    }

    fn service(&mut self, _: &[Ready], now: Instant, reports: &mut Reports<Verbs>) {
        while let Some(&(_, token)) = self.timers.first().filter(|timer| timer.0 <= now) {
            self.timers.pop_first();
            self.on_timer(token, reports);
        }
        for _ in 0..EVENT_BATCH {
            match self.next_event(now) {
                Some(event) if event.kind == RDMA_CM_EVENT_CONNECT_REQUEST => self.on_request(event, reports),
                Some(event) => self.on_event(event, reports),
                None => break,
            }
        }
    }

    fn deadline(&self) -> Option<Instant> {
        self.timers.first().map(|timer| timer.0).into_iter().chain(self.resume_at).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_qualifiers_fold_as_in_ofed() {
        let port = |qualifier| with_port(([192, 0, 2, 1], 0).into(), qualifier).port();
        assert_eq!([1, 65535, 65536, 96002, 96003].map(port), [1, 65535, 35068, 65534, 33534]);
    }
}
