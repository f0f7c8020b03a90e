//! ucm adapters on a simulated network and clock.

#![allow(dead_code, reason = "each test and the benchmark use a part")]

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use dapl_cm::ucm::{Config, LinkId, Manager, Output, Station};
use dapl_cm::*;

pub const PORT: u16 = 0xb0c0;
const LATENCY: Duration = Duration::from_micros(5);

pub fn station(index: usize) -> Station {
    // As on RoCE, only the GID tells these apart.
    Station { lid: 0, gid: Gid::from_bits(0xffff_c612_0000 + index as u128), queue_number: 0x24 }
}

pub fn terms(index: usize, queue_type: QueueType) -> Terms {
    let queue = IbAddress { lid: 0, gid: station(index).gid, queue_number: 0x100, queue_type, incarnation: 0 };
    Terms { queue, reads_in: 4, mtu: Some(Mtu::LARGEST), offer: None, rails: false }
}

#[derive(Clone, Debug, Default)]
pub struct Faults {
    pub loss: f64,
    pub duplication: f64,
    /// Each copy is late by up to this much, which reorders.
    pub delay: Duration,
    /// The time that an adapter takes over each message, and how many it can hold meanwhile.
    pub receive_queue: Option<(Duration, u32)>,
}

/// What the passive consumer does with a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Accept,
    Reject,
    Ignore,
}

/// What one end's consumer has seen of one attempt.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub link: Option<(usize, LinkId)>,
    pub established: bool,
    pub released: bool,
    pub end: Option<End>,
    pub silences: u32,
}

impl View {
    pub fn is_live(&self) -> bool {
        self.link.is_some() && !self.released && self.end.is_none()
    }
}

#[derive(Clone, Debug)]
pub struct Attempt {
    pub queue_type: QueueType,
    pub answer: Answer,
    pub answer_after: Duration,
    pub active: View,
    pub passive: View,
}

enum Step {
    Arrive(usize, Vec<u8>),
    Handle(usize, Vec<u8>),
    Answer(usize),
}

pub struct Node {
    pub manager: Manager,
    pub alive: bool,
    busy_until: Instant,
    timer: Option<Instant>,
}

pub struct Network {
    pub now: Instant,
    pub nodes: Vec<Node>,
    pub attempts: Vec<Attempt>,
    pub faults: Faults,
    pub sent: BTreeMap<u16, usize>,
    pub overflowed: usize,
    pub last_established: Instant,
    random: fastrand::Rng,
    steps: BTreeMap<(Instant, u64), Step>,
    last_step: u64,
    timers: BTreeSet<(Instant, usize)>,
    /// The attempt of each link, and whether this is its active end.
    owners: BTreeMap<(usize, LinkId), (usize, bool)>,
}

impl Network {
    /// Every adapter listens on [`PORT`].
    pub fn new(count: usize, config: &Config, faults: Faults, seed: u64) -> Self {
        let now = Instant::now();
        let mut random = fastrand::Rng::with_seed(seed);
        let nodes = (0..count).map(|index| {
            let mut manager = Manager::new(config.clone(), station(index), random.u64(..));
            assert!(manager.listen(PORT));
            Node { manager, alive: true, busy_until: now, timer: None }
        });
        Self {
            now,
            nodes: nodes.collect(),
            attempts: Vec::new(),
            faults,
            sent: BTreeMap::new(),
            overflowed: 0,
            last_established: now,
            random,
            steps: BTreeMap::new(),
            last_step: 0,
            timers: BTreeSet::new(),
            owners: BTreeMap::new(),
        }
    }

    pub fn sent(&self, op: Op) -> usize {
        self.sent.get(&(op as u16)).copied().unwrap_or(0)
    }

    pub fn connect(&mut self, from: usize, to: usize, queue_type: QueueType, answer: Answer, after: Duration) -> usize {
        let attempt = self.attempts.len();
        let peer = self.nodes[to].manager.address();
        let manager = &mut self.nodes[from].manager;
        let link =
            manager.connect(&peer, PORT.into(), terms(from, queue_type), &attempt.to_be_bytes(), self.now).unwrap();
        let active = View { link: Some((from, link)), ..View::default() };
        self.attempts.push(Attempt { queue_type, answer, answer_after: after, active, passive: View::default() });
        self.owners.insert((from, link), (attempt, true));
        self.drain(from);
        attempt
    }

    pub fn release(&mut self, attempt: usize, active: bool) {
        let view = self.view(attempt, active);
        if let Some((node, link)) = view.link.filter(|_| view.is_live()) {
            view.released = true;
            self.nodes[node].manager.release(link, self.now);
            self.drain(node);
        }
    }

    pub fn run_for(&mut self, time: Duration) {
        let until = self.now + time;
        loop {
            let step = self.steps.keys().next().map(|key| key.0).filter(|due| *due <= until);
            match self.timers.first().copied().filter(|timer| timer.0 <= step.unwrap_or(until)) {
                Some((due, node)) => {
                    self.now = self.now.max(due);
                    self.nodes[node].manager.expire(self.now);
                    self.drain(node);
                }
                None if step.is_some() => self.step(),
                None => break,
            }
        }
        self.now = until;
    }

    fn step(&mut self) {
        let ((due, _), step) = self.steps.pop_first().unwrap();
        self.now = self.now.max(due);
        match step {
            Step::Arrive(to, bytes) => {
                let (each, room) = self.faults.receive_queue.unwrap_or((Duration::ZERO, 1));
                let done = self.nodes[to].busy_until.max(self.now) + each;
                if done > self.now + each * room {
                    self.overflowed += 1;
                } else {
                    self.nodes[to].busy_until = done;
                    self.schedule(done, Step::Handle(to, bytes));
                }
            }
            Step::Handle(to, bytes) if self.nodes[to].alive => {
                self.nodes[to].manager.receive(Message::decode(&bytes).unwrap(), self.now);
                self.drain(to);
            }
            Step::Handle(..) => {}
            Step::Answer(index) => {
                let attempt = &mut self.attempts[index];
                let Some((node, link)) = attempt.passive.link.filter(|_| attempt.passive.is_live()) else { return };
                let manager = &mut self.nodes[node].manager;
                match attempt.answer {
                    Answer::Accept => assert!(manager.accept(link, terms(node, attempt.queue_type), b"yes", self.now)),
                    Answer::Reject => manager.reject(link, Refusal::Consumer(b"no"), self.now),
                    Answer::Ignore => {}
                }
                attempt.passive.released = attempt.answer == Answer::Reject;
                self.drain(node);
            }
        }
    }

    fn schedule(&mut self, due: Instant, step: Step) {
        self.last_step += 1;
        self.steps.insert((due, self.last_step), step);
    }

    fn view(&mut self, attempt: usize, active: bool) -> &mut View {
        let attempt = &mut self.attempts[attempt];
        if active { &mut attempt.active } else { &mut attempt.passive }
    }

    fn live_view(&mut self, node: usize, link: LinkId) -> &mut View {
        let (attempt, active) = self.owners[&(node, link)];
        let view = self.view(attempt, active);
        assert!(view.is_live(), "an event after the end: {view:?}");
        view
    }

    fn establish(&mut self, node: usize, link: LinkId) {
        let datagram = self.attempts[self.owners[&(node, link)].0].queue_type == QueueType::Datagram;
        let view = self.live_view(node, link);
        assert!(!view.established, "established twice");
        view.established = true;
        view.released = datagram;
        self.last_established = self.now;
    }

    fn drain(&mut self, node: usize) {
        while let Some(output) = self.nodes[node].manager.poll() {
            match output {
                Output::Send(to, message) if self.nodes[node].alive => self.transmit(to, &message),
                Output::Send(..) | Output::Duplicate(_) => {}
                Output::Requested(link, request) => {
                    let index = usize::from_be_bytes(request.private_data.try_into().unwrap());
                    let earlier = self.attempts[index].passive.link.replace((node, link));
                    assert_eq!(earlier, None, "one request reached the consumer twice");
                    self.owners.insert((node, link), (index, false));
                    self.schedule(self.now + self.attempts[index].answer_after, Step::Answer(index));
                }
                Output::Replied(link, reply) => {
                    assert_eq!(reply.private_data, b"yes");
                    self.nodes[node].manager.confirm(link, self.now);
                    self.establish(node, link);
                }
                Output::Confirmed(link) => self.establish(node, link),
                Output::Silent { link, .. } => self.live_view(node, link).silences += 1,
                Output::Ended(link, end) => self.live_view(node, link).end = Some(end),
            }
        }
        let state = &mut self.nodes[node];
        if let Some(old) = std::mem::replace(&mut state.timer, state.manager.deadline()) {
            self.timers.remove(&(old, node));
        }
        self.timers.extend(state.timer.map(|due| (due, node)));
    }

    fn transmit(&mut self, to: Station, message: &Message) {
        *self.sent.entry(message.op as u16).or_default() += 1;
        let index = (to.gid.to_bits() - station(0).gid.to_bits()) as usize;
        for _ in 0..=u8::from(self.random.f64() < self.faults.duplication) {
            let due = self.now + LATENCY + self.faults.delay.mul_f64(self.random.f64());
            if self.random.f64() >= self.faults.loss {
                self.schedule(due, Step::Arrive(index, message.encode()));
            }
        }
    }
}

/// `peers` adapters connect to one listener at the same instant, with default settings, through 5% loss. The
/// listener takes 100 microseconds over each message and holds 500. Returns the time until the last was connected.
pub fn storm(peers: usize, seed: u64) -> (Network, Duration) {
    let faults = Faults { loss: 0.05, receive_queue: Some((Duration::from_micros(100), 500)), ..Faults::default() };
    let mut network = Network::new(peers + 1, &Config::default(), faults, seed);
    let start = network.now;
    for peer in 1..=peers {
        network.connect(peer, 0, QueueType::Connected, Answer::Accept, Duration::ZERO);
    }
    let unsettled = |view: &View| !view.established && view.end.is_none();
    while network.attempts.iter().any(|one| unsettled(&one.active) || one.active.is_live() && unsettled(&one.passive)) {
        network.run_for(Duration::from_secs(1));
    }
    let time = network.last_established - start;
    (network, time)
}
