//! cma: connections made by the kernel, through librdmacm.

mod id;
mod local;
mod open;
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
use dapl_core::transport::{Remote, Service};
use dapl_core::{Address, Error, Result};
use dat_api::*;

use self::id::{Event, EventChannel, Id};
pub use self::open::Cma;
use super::{BAD_ADDRESS, BAD_QUALIFIER, Redials, ended, explain_end, listen_failure};
use crate::Verbs;
use crate::device::Device;
use crate::port::{self, Reads};
use crate::sys::*;
use crate::transport::{Filter, QueuePair, pause_after};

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
/// How long an iWARP peer may take to send first.
const FIRST_WORD_PATIENCE: Duration = Duration::from_secs(60);
/// Between tries to listen on an address that is on the move.
const LISTEN_PAUSE: Duration = Duration::from_millis(500);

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
    redials: Redials,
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
    /// The iWARP stream has been open since then, and the peer has yet to send on it.
    Listening(Instant),
    Established,
    /// Released. The id stays until the peer answers: on InfiniBand the kernel resends only for as long as it does, and
    /// on iWARP destroying it or its queue pair would wait for that answer.
    Closing,
}

struct Link {
    id: Id,
    state: State,
    peer: SocketAddr,
    qualifier: u64,
    queue_pair: Option<Arc<QueuePair>>,
    /// Where a requester of ours on iWARP takes credit.
    credit: Option<Remote>,
}

impl Link {
    fn filter(&self) -> Option<&Filter> {
        self.queue_pair.as_ref()?.filter()
    }

    fn set_streams(&self, open: bool) {
        self.filter().inspect(|filter| filter.set_open(open));
    }

    /// Whether the requester has sent first, if it is one that we wait for.
    fn has_heard(&self) -> bool {
        self.credit.is_none() || self.filter().is_some_and(Filter::has_heard)
    }

    fn with_trailer(&self, private_data: &[u8]) -> Vec<u8> {
        let place = self.filter().and_then(Filter::place);
        place.map_or_else(|| private_data.to_vec(), |place| trailer::append(private_data, place))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.set_streams(false);
    }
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
    /// With their qualifiers. One has no id while its address is on the move.
    listeners: BTreeMap<u64, (Option<Id>, u64)>,
    qualifiers: BTreeMap<u64, u64>,
    links: BTreeMap<u64, Link>,
    /// When a link calls again or listens for its peer, or a listener tries again.
    timers: BTreeSet<(Instant, u64)>,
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

    fn on_request(&mut self, mut event: Event, reports: &mut Reports<Verbs>) {
        let Some((mut id, reads)) = event.request else { return };
        let (Some(&(_, qualifier)), Some(peer)) = (self.listeners.get(&event.token), id.peer()) else { return };
        let token = self.next_token();
        id.set_token(token);
        let credit = self.device.iwarp.then(|| trailer::take(&mut event.private_data)).flatten();
        self.links.insert(token, Link { id, state: State::Deciding(reads), peer, qualifier, queue_pair: None, credit });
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
        if event.kind == RDMA_CM_EVENT_ADDR_CHANGE {
            // A bond has failed over, perhaps to another port.
            self.device.note_change();
            return self.listen_again(token);
        }
        let Some(mut link) = self.links.remove(&token) else { return };
        trace!(trace::CM, "{link}: {}, status {}", event.name, event.status);
        let outcome = self.advance(&mut link, event, reports);
        self.settle(token, link, outcome, reports);
    }

    fn on_timer(&mut self, token: u64, reports: &mut Reports<Verbs>) {
        match self.links.remove(&token) {
            Some(mut link) if matches!(link.state, State::Listening(_)) => {
                let end = self.listen_for_peer(token, &mut link, reports);
                self.settle(token, link, Ok(end), reports);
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
    fn settle(&mut self, token: u64, link: Link, outcome: io::Result<Option<End>>, reports: &mut Reports<Verbs>) {
        match outcome {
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
    fn redial(&mut self, token: u64, mut link: Link, reports: &mut Reports<Verbs>) {
        self.counters.count(DCNT_IA_CM_ERR_REQ_RETRY);
        match (self.outgoing_id(token), &link.state) {
            (Ok(id), State::Pausing(call)) => {
                (link.state, link.id) = (State::Resolving { tries: 1, call: call.clone() }, id);
                self.resolve(token, link, reports);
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
    fn advance(&mut self, link: &mut Link, mut event: Event, reports: &mut Reports<Verbs>) -> io::Result<Option<End>> {
        let (token, timed_out, has_heard) = (event.token, event.status == -libc::ETIMEDOUT, link.has_heard());
        let established = |private_data| Report::Established { link: LinkId(token), private_data };
        match (&mut link.state, event.kind) {
            (State::Pausing(_), _) => {}
            (State::Resolving { tries, .. }, RDMA_CM_EVENT_ADDR_RESOLVED) => {
                *tries = 1;
                self.check_device(&link.id)?;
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
                let call = call.clone();
                self.counters.count(DCNT_IA_CM_REQ_TX);
                match self.request(link, &call) {
                    // Soft-iWARP makes its TCP connection during the call.
                    Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                        return Ok(self.nothing_listens(token, link, call));
                    }
                    result => result.map(|()| link.state = State::Requested(call))?,
                }
            }
            (State::Resolving { .. }, _) => return Err(io::Error::from_raw_os_error(event.status.wrapping_abs())),
            // Where the kernel or librdmacm readies the queue pair, only the establishment is reported.
            (State::Requested(_), RDMA_CM_EVENT_CONNECT_RESPONSE | RDMA_CM_EVENT_ESTABLISHED) => {
                self.counters.count(DCNT_IA_CM_REP_RX);
                if event.kind == RDMA_CM_EVENT_CONNECT_RESPONSE {
                    self.ready(link, None)?;
                    link.id.establish()?;
                } else if !self.device.iwarp {
                    self.take_back(link)?;
                } else if let Some(filter) = link.filter() {
                    filter.set_open(true);
                    filter.start(trailer::take(&mut event.private_data), true);
                }
                self.counters.count(DCNT_IA_CM_RTU_TX);
                link.state = State::Established;
                reports.push(established(event.private_data));
            }
            (State::Requested(call), RDMA_CM_EVENT_REJECTED) if event.status == NO_LISTENER => {
                let call = call.clone();
                return Ok(self.nothing_listens(token, link, call));
            }
            (State::Requested(_), RDMA_CM_EVENT_REJECTED) => {
                let end = rejection(event.status, &event.private_data);
                self.counters.count(if end == End::Refused { DCNT_IA_CM_ERR_REJ_RX } else { DCNT_IA_CM_USER_REJ_RX });
                return Ok(Some(end));
            }
            // The stream ended before a reply, or with something else.
            (State::Requested(_), RDMA_CM_EVENT_CONNECT_ERROR)
                if self.device.iwarp && event.status != -libc::EHOSTUNREACH =>
            {
                return Ok(Some(End::Refused));
            }
            (State::Requested(_), _) => return Ok(Some(End::Unanswered)),
            (State::Replied, RDMA_CM_EVENT_ESTABLISHED) => {
                link.state = State::Listening(Instant::now());
                link.set_streams(true);
                return Ok(self.listen_for_peer(token, link, reports));
            }
            (State::Replied | State::Listening(_), _) if !has_heard => return Ok(Some(End::Abandoned)),
            (State::Replied | State::Listening(_) | State::Established, RDMA_CM_EVENT_DISCONNECTED) => {
                // A peer disconnects only what it has confirmed, though that message may be lost.
                if !matches!(link.state, State::Established) {
                    reports.push(established(Vec::new()));
                }
                self.counters.count(DCNT_IA_CM_DREQ_RX);
                let _ = link.id.disconnect();
                return Ok(Some(End::Disconnected));
            }
            (State::Deciding(_) | State::Replied | State::Listening(_), _) => return Ok(Some(End::Abandoned)),
            (State::Established | State::Closing, _) => return Ok(Some(End::Lost)),
        }
        Ok(None)
    }

    /// The passive side is connected once it may send: at once, unless it waits for a peer's first word.
    fn listen_for_peer(&mut self, token: u64, link: &mut Link, reports: &mut Reports<Verbs>) -> Option<End> {
        if let State::Listening(since) = link.state
            && !link.has_heard()
        {
            self.timers.insert((Instant::now() + pause_after(since.elapsed()), token));
            return (since.elapsed() > FIRST_WORD_PATIENCE).then_some(End::Abandoned);
        }
        self.counters.count(DCNT_IA_CM_RTU_RX);
        link.state = State::Established;
        reports.push(Report::Established { link: LinkId(token), private_data: Vec::new() });
        link.filter().inspect(|filter| filter.start(link.credit, false));
        None
    }

    fn nothing_listens(&mut self, token: u64, link: &mut Link, mut call: Call) -> Option<End> {
        // An old librdmacm has stopped the queue pair that it was shown.
        let is_spent = link.id.must_ready_queue_pair() && !self.device.iwarp;
        let Some(when) = call.redials.next().filter(|_| !is_spent) else {
            self.counters.count(DCNT_IA_CM_ERR_REJ_RX);
            return Some(End::Refused);
        };
        link.state = State::Pausing(call);
        self.timers.insert((when, token));
        None
    }

    /// An adapter's memory and queues are on one device, and cannot follow its address to another.
    fn check_device(&self, id: &Id) -> io::Result<()> {
        // SAFETY: the id keeps its device live.
        if id.device().is_none_or(|(listed, _)| unsafe { self.device.is(listed) }) {
            return Ok(());
        }
        self.device.note_change();
        Err(io::Error::other("our address has moved to another device, which takes a new dat_ia_open"))
    }

    /// What to ask of the peer or grant it.
    fn capped(&self, asked: Reads) -> Reads {
        let attributes = &self.device.attributes;
        // Soft-iWARP answers no read while one of its own waits for credit, so two peers could wait for each other.
        let asked = if self.device.is_soft_iwarp() { Reads { incoming: u8::MAX, outgoing: u8::MAX } } else { asked };
        let capped = |asked: u8, most: i32| most.clamp(0, asked.into()) as u8;
        Reads {
            incoming: capped(asked.incoming, attributes.max_qp_rd_atom),
            outgoing: capped(asked.outgoing, attributes.max_qp_init_rd_atom),
        }
    }

    fn request(&self, link: &Link, call: &Call) -> io::Result<()> {
        let number = link.queue_pair.as_ref().map_or(0, |queue_pair| queue_pair.number());
        let (reads, retries) = (self.capped(call.reads), self.device.port().max_retries);
        self.lend(link);
        link.id.connect(number, reads, retries, &link.with_trailer(&call.private_data))
    }

    /// Lets an old librdmacm ready the queue pair. On iWARP the kernel does that. Returns whether it was lent.
    fn lend(&self, link: &Link) -> bool {
        let is_old = link.id.must_ready_queue_pair() && !self.device.iwarp;
        if is_old {
            // SAFETY: a link drops its id first, and gives up its queue pair only after `take_back`.
            unsafe { link.id.show(link.queue_pair.as_deref()) };
        }
        is_old
    }

    fn take_back(&self, link: &Link) -> io::Result<()> {
        // SAFETY: nothing is shown.
        unsafe { link.id.show(None) };
        let attributes = ibv_qp_attr { min_rnr_timer: self.device.port().tuning.rnr_timer, ..port::state(IBV_QPS_RTS) };
        let change = (attributes, IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER);
        link.queue_pair.as_ref().map_or(Ok(()), |queue_pair| queue_pair.modify(change))
    }

    /// Takes the queue pair to where it can send. The passive side gives the reads that it is about to grant.
    fn ready(&self, link: &Link, granted: Option<Reads>) -> io::Result<()> {
        let (Some(queue_pair), port) = (&link.queue_pair, self.device.port()) else { return Ok(()) };
        if !port.ethernet || link.id.device().is_some_and(|(_, number)| number != port.number) {
            // The interface decides the partition, and a bond the port.
            let (attributes, _) = link.id.transition(IBV_QPS_INIT)?;
            queue_pair.modify((attributes, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT))?;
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

    fn reply(&self, link: &mut Link, queue_pair: Arc<QueuePair>, private_data: &[u8]) -> io::Result<()> {
        let State::Deciding(reads) = link.state else { return Err(io::ErrorKind::InvalidInput.into()) };
        self.check_device(&link.id)?;
        let (number, granted) = (queue_pair.number(), self.capped(reads));
        (link.state, link.queue_pair) = (State::Replied, Some(queue_pair));
        let data = if link.credit.is_some() { link.with_trailer(private_data) } else { private_data.to_vec() };
        self.counters.count(DCNT_IA_CM_REP_TX);
        if self.lend(link) {
            return link.id.accept(number, granted, &data).and_then(|()| self.take_back(link));
        }
        if !self.device.iwarp {
            self.ready(link, Some(granted))?;
        }
        link.id.accept(number, granted, &data)
    }
}

fn rejection(status: i32, data: &[u8]) -> End {
    match data.split_first_chunk() {
        // iWARP has no reasons, and its drivers differ in the error number that they give.
        Some((mark, rest)) if *mark != PROVIDER_MARK && (status == REJECTED_BY_PROCESS || status < 0) => {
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
        let (token, peer) = (self.next_token(), with_port(peer, qualifier));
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
                return link.queue_pair.iter().for_each(|queue_pair| queue_pair.halt());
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
            match self.channel.as_ref().and_then(EventChannel::next) {
                Some(event) if event.kind == RDMA_CM_EVENT_CONNECT_REQUEST => self.on_request(event, reports),
                Some(event) => self.on_event(event, reports),
                None => break,
            }
        }
    }

    fn deadline(&self) -> Option<Instant> {
        self.timers.first().map(|timer| timer.0)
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
        for status in [-libc::ECONNREFUSED, -libc::ECONNRESET] {
            assert_eq!(rejection(status, &[2, 0, 2, 0]), End::Rejected(vec![]));
            assert_eq!(rejection(status, &[]), End::Refused);
        }
        assert_eq!(
            [rejection(28, &[0; 148]), rejection(8, &[2; 148]), rejection(28, &[])],
            [const { End::Refused }; 3]
        );
    }
}
