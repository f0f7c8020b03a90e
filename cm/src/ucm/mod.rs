//! ucm: all of an adapter's connections, made over one datagram queue pair that may lose, repeat or reorder.
//!
//! Every call costs O(log n) in the number of links, for each message or event that it gives.

mod keepalive;
mod link;
mod receive;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use self::keepalive::{Keepalive, Verdict};
use self::link::{Key, Link, Role, State};
use crate::{End, Extension, Gid, IbAddress, Message, Op, QueueType, Refusal, Terms};

/// An unanswered request counts against the window for this long, so slow consumers do not hold up other peers.
const WINDOW_TIME: Duration = Duration::from_millis(50);
/// The wait between resends stops doubling after this many.
const MAX_DOUBLINGS: u32 = 6;
/// Beyond this many links in time-wait, the oldest are forgotten early.
const MAX_LINGERING: usize = 1 << 16;

#[derive(Clone, Debug)]
pub struct Config {
    /// The mean wait before a request is first resent. It then doubles.
    pub request_wait: Duration,
    pub reply_wait: Duration,
    pub disconnect_wait: Duration,
    /// Sends of a request or a reply in all.
    pub sends: u32,
    /// The same to one of our own peers. Nothing tells a stopped one from a dead one until it is connected.
    pub sends_to_ours: u32,
    /// `None` means once to OFED, and as often as a request to our own peers.
    pub disconnect_resends: Option<u32>,
    pub time_wait: Duration,
    /// How long one of our own peers may be silent before it is probed.
    pub keepalive: Option<Duration>,
    /// New requests in flight at once.
    pub window: usize,
    /// Links at once, those in time-wait aside.
    pub max_links: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            request_wait: Duration::from_millis(800),
            reply_wait: Duration::from_millis(800),
            disconnect_wait: Duration::from_millis(200),
            sends: 10,
            sends_to_ours: 80,
            disconnect_resends: None,
            time_wait: Duration::from_secs(60),
            keepalive: Some(Duration::from_secs(30)),
            window: 125,
            max_links: 1 << 18,
        }
    }
}

/// Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LinkId(pub u64);

/// The queue pair that carries an adapter's messages. On RoCE every LID is 0, so the GID is part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Station {
    pub lid: u16,
    pub gid: Gid,
    pub queue_number: u32,
}

impl Station {
    pub fn at(address: &IbAddress) -> Self {
        Self { lid: address.lid, gid: address.gid, queue_number: address.queue_number }
    }

    /// The ways in which a link may know it: whole, or by its LID if it has one.
    fn aliases(self) -> impl Iterator<Item = Self> {
        [self].into_iter().chain((self.lid != 0).then_some(Self { gid: Gid::UNSPECIFIED, ..self }))
    }

    fn sender_of(message: &Message) -> Self {
        Self { queue_number: message.source_queue, ..Self::at(&message.terms.queue) }
    }

    fn address(&self, incarnation: u16) -> IbAddress {
        let Self { lid, gid, queue_number } = *self;
        IbAddress { lid, gid, queue_number, queue_type: QueueType::Datagram, incarnation }
    }
}

/// The IA address of the adapter that sent a message.
pub fn sender_address(message: &Message) -> IbAddress {
    Station::sender_of(message).address(message.extension.unwrap_or_default().incarnation)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    Send(Station, Message),
    /// Answer with [`Manager::accept`], [`Manager::reject`] or [`Manager::release`].
    Requested(LinkId, Message),
    /// Ready the queue pair, then call [`Manager::confirm`] or [`Manager::release`] before any other input.
    Replied(LinkId, Message),
    /// On the passive side. A datagram link is over with this.
    Confirmed(LinkId),
    Ended(LinkId, End),
    /// The peer is stopped or gone. Once a connection is established, its queue pair can tell which.
    Silent {
        link: LinkId,
        established: bool,
    },
    /// A message came again. Only counters care.
    Duplicate(Op),
}

pub struct Manager {
    config: Config,
    /// Our IA address.
    address: IbAddress,
    random: fastrand::Rng,
    last_link: u64,
    last_port: u16,
    listeners: BTreeSet<u16>,
    links: BTreeMap<LinkId, Link>,
    keys: BTreeMap<Key, LinkId>,
    resends: BTreeSet<(Instant, LinkId)>,
    lingering: BTreeSet<(Instant, LinkId)>,
    /// Requests that wait for room in the window. Ids only grow, so both of these are in order of age.
    queued: BTreeSet<LinkId>,
    window: BTreeMap<LinkId, Instant>,
    keepalive: Keepalive,
    outputs: VecDeque<Output>,
}

impl Manager {
    /// The seed must differ between adapters: it gives the incarnation and the jitter.
    pub fn new(config: Config, station: Station, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            address: station.address(random.u16(1..)),
            last_link: random.u32(..1 << 31).into(),
            last_port: random.u16(..),
            keepalive: Keepalive::new(config.keepalive, random.fork()),
            random,
            config,
            listeners: BTreeSet::new(),
            links: BTreeMap::new(),
            keys: BTreeMap::new(),
            resends: BTreeSet::new(),
            lingering: BTreeSet::new(),
            queued: BTreeSet::new(),
            window: BTreeMap::new(),
            outputs: VecDeque::new(),
        }
    }

    pub fn address(&self) -> IbAddress {
        self.address
    }

    /// What to do next. Drain it after every other call.
    pub fn poll(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// When to call [`Manager::expire`].
    pub fn deadline(&self) -> Option<Instant> {
        let room = self.window.values().next().filter(|_| !self.queued.is_empty()).copied();
        let timers = [&self.resends, &self.lingering].map(|timers| timers.first().map(|timer| timer.0));
        [room, self.keepalive.deadline()].into_iter().chain(timers).flatten().min()
    }

    /// Entries in all tables. It returns to 0 once every link has ended and left time-wait.
    pub fn entries(&self) -> usize {
        let timers = self.resends.len() + self.lingering.len() + self.keepalive.entries();
        self.links.len() + self.keys.len() + self.queued.len() + self.window.len() + timers
    }

    /// False if the port is taken.
    pub fn listen(&mut self, port: u16) -> bool {
        self.listeners.insert(port)
    }

    pub fn unlisten(&mut self, port: u16) {
        self.listeners.remove(&port);
    }

    /// `None` if there are too many links.
    pub fn connect(&mut self, peer: &IbAddress, port: u32, terms: Terms, data: &[u8], now: Instant) -> Option<LinkId> {
        let key = self.free_key(Station::at(peer), port as u16)?;
        let id = self.next_link();
        let request = Message {
            source_port: key.local_port.into(),
            destination_port: port & 0xff_ffff,
            source_queue: self.address.queue_number,
            destination_queue: peer.queue_number,
            source_id: id.wire(),
            second_address: IbAddress { queue_number: 0, ..*peer }.encode(),
            extension: Some(self.extension()),
            ..Message::new(Op::Request, terms, data)
        };
        self.insert(id, Link::new(key, State::Queued, request));
        self.identify(id, peer.incarnation, now);
        self.queued.insert(id);
        self.fill_window(now);
        Some(id)
    }

    /// Ports go round, so one is reused as late as can be.
    fn free_key(&mut self, peer: Station, remote_port: u16) -> Option<Key> {
        if !self.has_room() {
            return None;
        }
        for _ in 0..=u16::MAX {
            self.last_port = self.last_port.wrapping_add(1);
            let key = Key { peer, role: Role::Active, local_port: self.last_port, remote_port };
            if key.local_port == 0 || self.listeners.contains(&key.local_port) {
                continue;
            }
            match self.keys.get(&key).copied() {
                Some(old) if self.links[&old].is_lingering() => self.remove(old),
                Some(_) => continue,
                None => {}
            }
            return Some(key);
        }
        None
    }

    /// False if the request is gone.
    pub fn accept(&mut self, id: LinkId, terms: Terms, data: &[u8], now: Instant) -> bool {
        let Some(link) = self.link_in(id, State::Deciding) else { return false };
        link.message.terms = terms;
        link.say(Op::Reply, data);
        self.enter(id, State::Replied, now);
        true
    }

    pub fn reject(&mut self, id: LinkId, refusal: Refusal, now: Instant) {
        let Some(link) = self.link_in(id, State::Deciding) else { return };
        let (op, data) = refusal.op_and_data();
        link.say(op, data);
        self.send(id);
        self.enter(id, State::Rejected, now);
    }

    /// The active side's queue pair is ready. A datagram link is over with this.
    pub fn confirm(&mut self, id: LinkId, now: Instant) {
        let Some(link) = self.link_in(id, State::Confirming) else { return };
        link.say(Op::Confirm, &[]);
        let next = if link.is_datagram() { State::Finished } else { State::Established };
        self.send(id);
        self.enter(id, next, now);
    }

    /// Ends a link in any state. No more events name it.
    pub fn release(&mut self, id: LinkId, now: Instant) {
        let Some(link) = self.links.get_mut(&id) else { return };
        match link.state {
            State::Queued => self.remove(id),
            State::Deciding => self.reject(id, Refusal::Provider, now),
            State::Replied | State::Established if !link.is_datagram() => {
                link.say(Op::Disconnect, &[]);
                self.enter(id, State::Closing, now);
            }
            State::Requested | State::Confirming | State::Replied | State::Established => {
                // OFED has no message for an attempt that was given up.
                if link.is_ours() {
                    link.say(Op::Refuse, &[]);
                    self.send(id);
                }
                self.enter(id, State::Failed, now);
            }
            State::Closing | State::Rejected | State::Failed | State::Finished => {}
        }
        self.fill_window(now);
    }

    /// Runs the timers that are due.
    pub fn expire(&mut self, now: Instant) {
        while let Some(&(_, id)) = self.resends.first().filter(|timer| timer.0 <= now) {
            self.resend_or_give_up(id, now);
        }
        while let Some(&(_, id)) = self.lingering.first().filter(|timer| timer.0 <= now) {
            self.remove(id);
        }
        while let Some(verdict) = self.keepalive.expire(now) {
            match verdict {
                Verdict::Probe(id) => self.probe(id),
                Verdict::Silent(links) => {
                    self.outputs.extend(links.into_iter().map(|link| Output::Silent {
                        link,
                        established: self.links[&link].state == State::Established,
                    }))
                }
            }
        }
        self.fill_window(now);
    }

    fn resend_or_give_up(&mut self, id: LinkId, now: Instant) {
        let link = &self.links[&id];
        let allowed = match (link.state, self.config.disconnect_resends) {
            (State::Deciding, _) => u32::MAX,
            (State::Closing, Some(resends)) => resends.saturating_add(1),
            (State::Closing, None) if !link.is_ours() => 2,
            _ if link.is_ours() => self.config.sends_to_ours,
            _ => self.config.sends,
        };
        if link.unanswered < allowed { self.send_and_wait(id, now) } else { self.lose(id, now) }
    }

    /// The peer is silent, or has forgotten the link.
    fn lose(&mut self, id: LinkId, now: Instant) {
        let end = match self.links[&id].state {
            State::Queued | State::Requested | State::Confirming => End::Unanswered,
            State::Deciding | State::Replied => End::Abandoned,
            State::Established => End::Lost,
            State::Closing => return self.enter(id, State::Finished, now),
            State::Rejected | State::Failed | State::Finished => return,
        };
        self.fail(id, end, now);
    }

    fn fail(&mut self, id: LinkId, end: End, now: Instant) {
        self.outputs.push_back(Output::Ended(id, end));
        self.enter(id, State::Failed, now);
    }

    /// Asks after the peer of this link, on behalf of all its links.
    fn probe(&mut self, id: LinkId) {
        let link = &self.links[&id];
        let probe = Message {
            op: Op::Probe,
            resends: 0,
            destination_id: 0,
            second_address: link.key.peer.address(link.incarnation).encode(),
            private_data: Vec::new(),
            ..link.message.clone()
        };
        self.outputs.push_back(Output::Send(link.key.peer, probe));
    }

    fn fill_window(&mut self, now: Instant) {
        while let Some(oldest) = self.window.first_entry().filter(|oldest| *oldest.get() <= now) {
            oldest.remove();
        }
        while self.window.len() < self.config.window.max(1)
            && let Some(&id) = self.queued.first()
        {
            self.enter(id, State::Requested, now);
            self.window.insert(id, now + WINDOW_TIME);
        }
    }

    /// Changes state, and keeps every table in step. A state that awaits an answer sends the link's message.
    fn enter(&mut self, id: LinkId, state: State, now: Instant) {
        self.unschedule(id);
        let link = self.link(id);
        link.state = state;
        link.unanswered = 0;
        let peer = link.peer();
        if state == State::Closing || link.is_lingering() {
            self.keepalive.unwatch(peer, id);
        }
        match state {
            State::Requested | State::Replied | State::Closing => self.send_and_wait(id, now),
            State::Rejected | State::Failed | State::Finished => self.linger(id, now),
            State::Queued | State::Confirming | State::Deciding | State::Established => {}
        }
    }

    fn linger(&mut self, id: LinkId, now: Instant) {
        if self.lingering.len() >= MAX_LINGERING
            && let Some(&(_, oldest)) = self.lingering.first()
        {
            self.remove(oldest);
        }
        let until = now + self.config.time_wait;
        self.link(id).due = Some(until);
        self.lingering.insert((until, id));
    }

    fn send_and_wait(&mut self, id: LinkId, now: Instant) {
        self.wait(id, now);
        self.send(id);
        self.link(id).unanswered += 1;
    }

    /// The wait is drawn from half to one and a half times its mean, so that peers who lost together resend apart.
    fn wait(&mut self, id: LinkId, now: Instant) {
        self.unschedule(id);
        let link = &self.links[&id];
        let first = match link.state {
            State::Requested => self.config.request_wait,
            State::Closing => self.config.disconnect_wait,
            _ => self.config.reply_wait,
        };
        let mean = first.max(Duration::from_millis(1)) * (1 << u32::from(link.message.resends).min(MAX_DOUBLINGS));
        let due = now + mean * self.random.u32(500..1500) / 1000;
        self.link(id).due = Some(due);
        self.resends.insert((due, id));
    }

    fn send(&mut self, id: LinkId) {
        let link = self.link(id);
        let output = Output::Send(link.key.peer, link.message.clone());
        // OFED takes any request whose count is 0 for a new one.
        link.message.resends = link.message.resends.saturating_add(1);
        self.outputs.push_back(output);
    }

    fn unschedule(&mut self, id: LinkId) {
        if let Some(due) = self.link(id).due.take() {
            self.resends.remove(&(due, id));
            self.lingering.remove(&(due, id));
        }
        self.queued.remove(&id);
        self.window.remove(&id);
    }

    /// Records which of our adapters is at the other end, or with 0 that it is none of ours.
    fn identify(&mut self, id: LinkId, incarnation: u16, now: Instant) {
        let link = self.link(id);
        let before = link.peer();
        link.incarnation = incarnation;
        let after = link.peer();
        if before != after {
            self.keepalive.unwatch(before, id);
            if incarnation != 0 {
                self.keepalive.watch(after, id, now);
            }
        }
    }

    fn insert(&mut self, id: LinkId, link: Link) {
        self.keys.insert(link.key, id);
        self.links.insert(id, link);
    }

    fn remove(&mut self, id: LinkId) {
        self.unschedule(id);
        if let Some(link) = self.links.remove(&id) {
            self.keys.remove(&link.key);
            self.keepalive.unwatch(link.peer(), id);
        }
    }

    fn has_room(&self) -> bool {
        self.links.len() - self.lingering.len() < self.config.max_links
    }

    fn next_link(&mut self) -> LinkId {
        self.last_link += 1;
        // On the wire, 0 means that the id is not known.
        self.last_link += u64::from(LinkId(self.last_link).wire() == 0);
        LinkId(self.last_link)
    }

    fn extension(&self) -> Extension {
        Extension { incarnation: self.address.incarnation }
    }

    fn link(&mut self, id: LinkId) -> &mut Link {
        self.links.get_mut(&id).expect("every table names only links that exist")
    }

    fn link_in(&mut self, id: LinkId, state: State) -> Option<&mut Link> {
        self.links.get_mut(&id).filter(|link| link.state == state)
    }
}

impl LinkId {
    fn wire(self) -> u32 {
        self.0 as u32
    }
}
