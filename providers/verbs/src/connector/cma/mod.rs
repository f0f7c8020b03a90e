//! cma: connections made by the kernel, through librdmacm.

mod id;
mod local;
mod open;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use dapl_cm::End;
use dapl_core::connector::*;
use dapl_core::counters::AdapterCounters;
use dapl_core::os::{self, Interest, Ready, Watcher};
use dapl_core::transport::Service;
use dapl_core::{Address, Error, Result};
use dat_api::*;

use self::id::{Event, EventChannel, Id};
pub use self::open::Cma;
use super::{BAD_ADDRESS, BAD_QUALIFIER, Recalls, ended, explain_end, listen_failure};
use crate::Verbs;
use crate::device::Device;
use crate::port::Reads;
use crate::sys::*;
use crate::transport::QueuePair;

const MAX_REQUEST_DATA: usize = 56;
const MAX_REPLY_DATA: usize = 160;
const MAX_REJECT_DATA: usize = 148 - CONSUMER_MARK.len();
/// What OFED puts before a consumer's rejection data, and skips unread.
const CONSUMER_MARK: [u8; 4] = [2, 0, 2, 0];
/// The same as the kernel sends for a process that died with the request unanswered.
const PROVIDER_MARK: [u8; 4] = [0; 4];
/// InfiniBand's reason for any rejection that came from a process.
const REJECTED_BY_PROCESS: i32 = 28;
/// Its reason when nothing listens.
const NO_LISTENER: i32 = 8;
/// Events handled before the event thread's other work gets a turn.
const EVENT_BATCH: usize = 64;

fn info(address: SocketAddr) -> ConnectorInfo {
    ConnectorInfo {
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
struct Patience {
    milliseconds: i32,
    tries: u64,
}

/// What the active side asks for.
#[derive(Clone)]
struct Call {
    reads: Reads,
    private_data: Vec<u8>,
    recalls: Recalls,
}

enum State {
    /// Finding the address and then the route.
    Resolving {
        tries: u64,
        call: Call,
    },
    Requested(Call),
    /// Nothing listened, and we will call again.
    Pausing(Call),
    /// With the reads that the requester asks for.
    Deciding(Reads),
    Replied,
    Established,
    /// Released. The id stays until the peer answers, since the kernel resends only for as long as it does.
    Closing,
}

struct Link {
    id: Id,
    state: State,
    peer: SocketAddr,
    qualifier: u64,
    queue_pair: Option<Arc<QueuePair>>,
}

impl std::fmt::Display for Link {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} (qualifier {})", self.peer.ip(), self.qualifier)
    }
}

/// Listeners and links draw their tokens from one count, and a link's token is its id.
struct Ids {
    address: SocketAddr,
    last_token: u64,
    listeners: BTreeMap<u64, (Id, u64)>,
    qualifiers: BTreeMap<u64, u64>,
    links: BTreeMap<u64, Link>,
    /// Links that found no listener, by when they call again.
    recalls: BTreeSet<(Instant, u64)>,
    /// After the ids, which must be dropped first. An adapter that shares its device opens one for its first id.
    channel: Option<EventChannel>,
    watcher: Watcher,
    for_address: Patience,
    for_route: Patience,
    type_of_service: u8,
    counters: Arc<AdapterCounters>,
    device: Arc<Device>,
}

impl Ids {
    fn next_token(&mut self) -> u64 {
        self.last_token += 1;
        self.last_token
    }

    fn on_request(&mut self, event: Event, reports: &mut Reports<Verbs>) {
        let Some((mut id, reads)) = event.request else { return };
        let (Some(&(_, qualifier)), Some(peer)) = (self.listeners.get(&event.token), id.peer()) else { return };
        let token = self.next_token();
        id.set_token(token);
        self.links.insert(token, Link { id, state: State::Deciding(reads), peer, qualifier, queue_pair: None });
        self.counters.count(DCNT_IA_CM_REQ_RX);
        let (peer, private_data) = (with_port(peer, 0).into(), event.private_data);
        reports.push(Report::Request {
            link: LinkId(token),
            qualifier,
            service: Service::Connected,
            peer,
            private_data,
        });
    }

    fn on_event(&mut self, event: Event, reports: &mut Reports<Verbs>) {
        let token = event.token;
        let Some(mut link) = self.links.remove(&token) else { return };
        trace!(trace::CM, "{link}: {}, status {}", event.name, event.status);
        if let (State::Requested(call), RDMA_CM_EVENT_REJECTED, NO_LISTENER) =
            (&mut link.state, event.kind, event.status)
            && let Some(when) = call.recalls.next()
        {
            link.state = State::Pausing(call.clone());
            self.recalls.insert((when, token));
            return drop(self.links.insert(token, link));
        }
        match self.advance(&mut link, event, reports) {
            Ok(None) => drop(self.links.insert(token, link)),
            Ok(Some(_)) if matches!(link.state, State::Closing) => {}
            Ok(Some(end)) => reports.push(explain_end(token, end, link)),
            // The kernel has already seen the peer take its reply back.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) && matches!(link.state, State::Requested(_)) => {
                reports.push(explain_end(token, End::Refused, link));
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
    fn recall(&mut self, token: u64, reports: &mut Reports<Verbs>) {
        let Some(link) = self.links.remove(&token) else { return };
        self.counters.count(DCNT_IA_CM_ERR_REQ_RETRY);
        match (self.outgoing_id(token), &link.state) {
            (Ok(id), State::Pausing(call)) => {
                let state = State::Resolving { tries: 1, call: call.clone() };
                self.resolve(token, Link { id, state, ..link }, reports);
            }
            _ => reports.push(explain_end(token, End::Refused, link)),
        }
    }

    fn unreachable(&self, token: u64, link: &Link, error: &io::Error) -> Report<Verbs> {
        let fix = "check that it is up, and that its address is on an RDMA interface of the same network";
        trace!(trace::ERROR, "{}: cannot reach {link} from {}: {error}; {fix}", self.device, self.address.ip());
        ended(token, Ending::Unreachable)
    }

    /// Gives the link's end, if this is it.
    fn advance(&self, link: &mut Link, event: Event, reports: &mut Reports<Verbs>) -> io::Result<Option<End>> {
        let established = |private_data| Report::Established { link: LinkId(event.token), private_data };
        let timed_out = event.status == -libc::ETIMEDOUT;
        match (&mut link.state, event.kind) {
            (_, RDMA_CM_EVENT_ADDR_CHANGE) | (State::Pausing(_), _) => {}
            (State::Resolving { tries, .. }, RDMA_CM_EVENT_ADDR_RESOLVED) => {
                *tries = 1;
                link.id.resolve_route(self.for_route.milliseconds)?;
            }
            (State::Resolving { tries, .. }, RDMA_CM_EVENT_ADDR_ERROR)
                if timed_out && *tries < self.for_address.tries =>
            {
                *tries += 1;
                link.id.resolve_address(self.address, link.peer, self.for_address.milliseconds)?;
            }
            (State::Resolving { tries, .. }, RDMA_CM_EVENT_ROUTE_ERROR)
                if timed_out && *tries < self.for_route.tries =>
            {
                *tries += 1;
                link.id.resolve_route(self.for_route.milliseconds)?;
            }
            (State::Resolving { call, .. }, RDMA_CM_EVENT_ROUTE_RESOLVED) => {
                link.id.connect(
                    link.queue_pair.as_ref().map_or(0, |queue_pair| queue_pair.number()),
                    call.reads,
                    &call.private_data,
                )?;
                self.counters.count(DCNT_IA_CM_REQ_TX);
                link.state = State::Requested(call.clone());
            }
            (State::Resolving { .. }, _) => return Err(io::Error::from_raw_os_error(event.status.wrapping_abs())),
            // On iWARP the kernel readies the queue pair, and reports only the establishment.
            (State::Requested(_), RDMA_CM_EVENT_CONNECT_RESPONSE | RDMA_CM_EVENT_ESTABLISHED) => {
                self.counters.count(DCNT_IA_CM_REP_RX);
                if event.kind == RDMA_CM_EVENT_CONNECT_RESPONSE {
                    self.ready(link, None)?;
                    link.id.establish()?;
                    self.counters.count(DCNT_IA_CM_RTU_TX);
                }
                link.state = State::Established;
                reports.push(established(event.private_data));
            }
            (State::Requested(_), RDMA_CM_EVENT_REJECTED) => {
                let end = rejection(event.status, &event.private_data);
                self.counters.count(if end == End::Refused { DCNT_IA_CM_ERR_REJ_RX } else { DCNT_IA_CM_USER_REJ_RX });
                return Ok(Some(end));
            }
            (State::Requested(_), _) => return Ok(Some(End::Unanswered)),
            (State::Replied, RDMA_CM_EVENT_ESTABLISHED) => {
                self.counters.count(DCNT_IA_CM_RTU_RX);
                link.state = State::Established;
                reports.push(established(Vec::new()));
            }
            (State::Replied | State::Established, RDMA_CM_EVENT_DISCONNECTED) => {
                // A peer disconnects only what it has confirmed, though that message may be lost.
                if matches!(link.state, State::Replied) {
                    reports.push(established(Vec::new()));
                }
                self.counters.count(DCNT_IA_CM_DREQ_RX);
                let _ = link.id.disconnect();
                return Ok(Some(End::Disconnected));
            }
            (State::Deciding(_) | State::Replied, _) => return Ok(Some(End::Abandoned)),
            (State::Established | State::Closing, _) => return Ok(Some(End::Lost)),
        }
        Ok(None)
    }

    /// Takes the queue pair to where it can send. The passive side gives the reads that it is about to grant.
    fn ready(&self, link: &Link, granted: Option<Reads>) -> io::Result<()> {
        let (Some(queue_pair), port) = (&link.queue_pair, self.device.port()) else { return Ok(()) };
        if !port.ethernet {
            // The interface decides the partition.
            let (attributes, _) = link.id.transition(IBV_QPS_INIT)?;
            queue_pair.modify((attributes, IBV_QP_STATE | IBV_QP_PKEY_INDEX))?;
        }
        let mut receive = link.id.transition(IBV_QPS_RTR)?;
        // The kernel's own pause for a receiver that is not ready is 655 ms.
        receive.0.min_rnr_timer = port.tuning.rnr_timer;
        receive.0.max_dest_rd_atomic = granted.map_or(receive.0.max_dest_rd_atomic, |reads| reads.incoming);
        queue_pair.modify(receive)?;
        let mut send = link.id.transition(IBV_QPS_RTS)?;
        // With 0 a read would wait for ever. If the peer really serves none, it answers with an error.
        send.0.max_rd_atomic = granted.map_or(send.0.max_rd_atomic, |reads| reads.outgoing).max(1);
        send.0.retry_cnt = send.0.retry_cnt.min(port.max_retries);
        queue_pair.modify(send)
    }

    fn reply(&self, link: &mut Link, asked: Reads, queue_pair: Arc<QueuePair>, private_data: &[u8]) -> io::Result<()> {
        let (attributes, number) = (&self.device.attributes, queue_pair.number());
        let capped = |asked: u8, most: i32| most.clamp(0, asked.into()) as u8;
        let granted = Reads {
            incoming: capped(asked.incoming, attributes.max_qp_rd_atom),
            outgoing: capped(asked.outgoing, attributes.max_qp_init_rd_atom),
        };
        (link.state, link.queue_pair) = (State::Replied, Some(queue_pair));
        if !self.device.iwarp {
            self.ready(link, Some(granted))?;
        }
        self.counters.count(DCNT_IA_CM_REP_TX);
        link.id.accept(number, granted, private_data)
    }
}

fn rejection(status: i32, data: &[u8]) -> End {
    match data.split_first_chunk() {
        // iWARP has no reasons.
        Some((mark, rest))
            if *mark != PROVIDER_MARK && [REJECTED_BY_PROCESS, -libc::ECONNREFUSED].contains(&status) =>
        {
            End::Rejected(rest.to_vec())
        }
        _ => End::Refused,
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
        let (token, address) = (self.next_token(), with_port(self.address, qualifier));
        let listening = self.new_id(token).and_then(|id| id.bind(address).and_then(|()| id.listen()).map(|()| id));
        let id = listening.map_err(|error| listen_failure(qualifier, address, &error))?;
        self.listeners.insert(token, (id, qualifier));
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
        let (token, peer) = (self.next_token(), with_port(peer, qualifier));
        let id = self.outgoing_id(token).map_err(|error| {
            trace!(trace::ERROR, "cannot start a connection to {peer}: {}", os::explain(&error));
            Error::resources(DAT_RESOURCE_DEVICE)
        })?;
        let reads = Reads { incoming: local.max_reads_in as u8, outgoing: local.max_reads_out as u8 };
        let call = Call { reads, private_data: private_data.to_vec(), recalls: Recalls::default() };
        let state = State::Resolving { tries: 1, call };
        self.resolve(token, Link { id, state, peer, qualifier, queue_pair: Some(local.queue_pair) }, reports);
        Ok(LinkId(token))
    }

    fn accept(
        &mut self,
        LinkId(token): LinkId,
        local: LocalEnd<Verbs>,
        private_data: &[u8],
        reports: &mut Reports<Verbs>,
    ) {
        if let Some(mut link) = self.links.remove(&token)
            && let State::Deciding(asked) = link.state
        {
            match self.reply(&mut link, asked, local.queue_pair, private_data) {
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
        let Some(link) = self.links.remove(&token) else { return };
        if matches!(link.state, State::Established) && link.id.disconnect().is_ok() {
            self.counters.count(DCNT_IA_CM_DREQ_TX);
            self.links.insert(token, Link { state: State::Closing, queue_pair: None, ..link });
        }
    }

    fn service(&mut self, _: &[Ready], now: Instant, reports: &mut Reports<Verbs>) {
        while let Some(&(_, token)) = self.recalls.first().filter(|recall| recall.0 <= now) {
            self.recalls.pop_first();
            self.recall(token, reports);
        }
        for _ in 0..EVENT_BATCH {
            match self.channel.as_ref().and_then(EventChannel::next) {
                Some(event) if event.kind == RDMA_CM_EVENT_CONNECT_REQUEST => self.on_request(event, reports),
                Some(event) => self.on_event(event, reports),
                None => break,
            }
        }
    }

    fn deadline(&self) -> Option<Instant> {
        self.recalls.first().map(|recall| recall.0)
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

    #[test]
    fn only_a_marked_rejection_is_the_consumers() {
        assert_eq!(rejection(28, &[2, 0, 2, 0, 7]), End::Rejected(vec![7]));
        assert_eq!(rejection(-libc::ECONNREFUSED, &[2, 0, 2, 0]), End::Rejected(vec![]));
        assert_eq!(
            [rejection(28, &[0; 148]), rejection(8, &[2; 148]), rejection(28, &[])],
            [const { End::Refused }; 3]
        );
    }
}
