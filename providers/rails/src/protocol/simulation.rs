//! Two ends on simulated rails and a simulated clock. A packet is read from memory when it leaves, may arrive long
//! after its sender has given up its lane, and is stopped only by its receiver's cut.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use dapl_core::transport::{Access, Keys, Owner, Remote, Segment};
use dapl_emulation::completions::Consumer;
use dapl_emulation::keys::{Grant, KeyCache, KeyTable, Registration};
use dapl_emulation::receives::{ReceiveQueue, Receives};
use dapl_os::Source;
use zerocopy::IntoBytes;

use super::*;
use crate::local::Local;

/// A rail's keys are the region's plus this times one more than its number.
const KEY_STEP: u32 = 1000;

enum Work {
    /// An address and a length, until it leaves.
    Frame(u64, usize),
    Message(Vec<u8>),
    Write(Segment, u64),
    Read(Segment, u64),
    /// What has left, with where it lands.
    Data(u64, Vec<u8>),
    Done,
}

/// A lane's rail and generation, and the side that posted.
type Way = (usize, u32, usize);

#[derive(Default)]
struct Pipe {
    posted: VecDeque<(Post, Work)>,
    outward: VecDeque<(Post, Work)>,
    homeward: VecDeque<(Post, Work)>,
}

pub struct Net {
    pipes: BTreeMap<Way, Pipe>,
    /// For each side and rail: the present generation, and the last that is cut.
    generations: [[u32; 4]; 2],
    cuts: [[u32; 4]; 2],
    now: Instant,
}

pub struct Port<'a>(&'a mut Net, usize);

impl Port<'_> {
    fn post(&mut self, post: Post, work: Work) {
        let (Self(net, side), rail) = (self, post.rail);
        assert!(net.generations[*side][rail] > net.cuts[*side][rail], "a post on a lane that is cut");
        net.pipes.entry((rail, net.generations[*side][rail], *side)).or_default().posted.push_back((post, work));
    }
}

impl Wire for Port<'_> {
    fn send(&mut self, post: Post, frame: Source) {
        self.post(post, Work::Frame(frame.address(), frame.len()));
    }

    fn send_state(&mut self, post: Post, state: &State) {
        self.post(post, Work::Message(state.as_bytes().into()));
    }

    fn transfer(&mut self, post: Post, reads: bool, local: Segment, remote: Remote) {
        let keys = rail_keys(post.rail);
        assert_eq!((local.lmr_context, remote.key), (keys.local, keys.remote), "the keys are another rail's");
        self.post(post, if reads { Work::Read(local, remote.address) } else { Work::Write(local, remote.address) });
    }

    fn cut(&mut self, rail: usize, generation: u32) {
        self.0.cuts[self.1][rail] = generation;
    }

    fn now(&self) -> Instant {
        self.0.now
    }
}

fn rail_keys(rail: usize) -> Keys {
    Keys { local: KEY_STEP * (rail as u32 + 1), remote: KEY_STEP * (rail as u32 + 1) + 1 }
}

fn copy_of(address: u64, length: usize) -> Vec<u8> {
    // SAFETY: the protocol names only its own buffers and the ends' memory, which outlive the run.
    unsafe { std::slice::from_raw_parts(address as *const u8, length) }.into()
}

fn land(address: u64, bytes: &[u8]) {
    // SAFETY: as above, and no reference to that memory lives across a step.
    unsafe { (address as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) }
}

pub struct Side {
    pub connection: Connection,
    pub local: Local,
    pub requests: Consumer,
    pub arrivals: Consumer,
    region: Registration,
    pub memory: Vec<u8>,
}

impl Side {
    fn new(size: usize) -> Self {
        let (mut memory, table) = (vec![0; size], Arc::<KeyTable>::default());
        let start = memory.as_mut_ptr() as u64;
        let grant = Grant::region(1, start..start + size as u64, Access::all());
        // SAFETY: the memory outlives the region, and is never resized.
        let region = unsafe { table.register(Grant { rail_keys: std::array::from_fn(rail_keys), ..grant }) }.unwrap();
        let [requests, arrivals] = [(); 2].map(|()| Consumer::new(Owner(0), Arc::default()));
        let local = Local {
            receives: Receives::new(ReceiveQueue::default(), None, None),
            keys: KeyCache::new(table, 1, 1),
            requests: requests.queue.clone(),
            arrivals: arrivals.queue.clone(),
            number: 1,
            status: Default::default(),
        };
        let connection = Connection::new(Limits { requests: 64, segments: 2, inline: 64 }).unwrap();
        Self { connection, local, requests, arrivals, region, memory }
    }

    pub fn segment(&self, offset: usize, length: usize) -> Segment {
        let Remote { address, key } = self.remote(offset);
        Segment { virtual_address: address, segment_length: length as u32, lmr_context: key }
    }

    pub fn remote(&self, offset: usize) -> Remote {
        Remote { address: self.memory.as_ptr() as u64 + offset as u64, key: self.region.key }
    }
}

pub struct World {
    pub sides: [Side; 2],
    /// Nothing moves on the lanes of a rail up to this generation, but nothing on them is forgotten.
    pub dark: [u32; 4],
    /// The time that a byte takes on each rail, and when each is free again. With none, chance picks the order.
    pub paces: Option<[Duration; 2]>,
    free_at: [Instant; 2],
    pub random: fastrand::Rng,
    net: Net,
}

impl World {
    pub fn new(rails: usize, size: usize, seed: u64) -> Self {
        let now = Instant::now();
        let net = Net { pipes: BTreeMap::new(), generations: Default::default(), cuts: Default::default(), now };
        let (sides, random) = ([(); 2].map(|()| Side::new(size)), fastrand::Rng::with_seed(seed));
        let mut world = Self { sides, dark: [0; 4], paces: None, free_at: [now; 2], random, net };
        (0..rails).for_each(|rail| world.connect(rail));
        world
    }

    pub fn now(&self) -> Instant {
        self.net.now
    }

    /// An input to one side.
    pub fn with<R>(&mut self, side: usize, input: impl FnOnce(&mut Connection, &mut Local, &mut Port) -> R) -> R {
        let (Side { connection, local, .. }, port) = (&mut self.sides[side], &mut Port(&mut self.net, side));
        let outcome = input(connection, local, port);
        connection.transmit(local, port);
        outcome
    }

    pub fn post(&mut self, side: usize, request: Request, segments: &[Segment]) {
        // SAFETY: the segments are within the side's memory.
        self.with(side, |connection, _, _| unsafe { connection.post(request, segments) });
    }

    pub fn generation(&self, rail: usize) -> u32 {
        self.net.generations[0][rail]
    }

    /// A new lane, in place of any that the rail has.
    pub fn connect(&mut self, rail: usize) {
        let generation = self.generation(rail) + 1;
        for side in 0..2 {
            self.with(side, |connection, _, port| {
                connection.lose(rail, generation - 1, port);
                port.0.generations[side][rail] = generation;
                connection.join(rail, generation, port);
            });
        }
    }

    /// That side's device reports the lane's failure.
    pub fn report_failure(&mut self, side: usize, rail: usize) {
        let generation = self.generation(rail);
        self.with(side, |connection, _, port| connection.lose(rail, generation, port));
    }

    pub fn tick(&mut self) {
        self.net.now += Duration::from_millis(250);
        (0..2).for_each(|side| self.with(side, |connection, _, port| connection.tick(port)));
    }

    fn is_cut(&self, (rail, generation, _): Way, side: usize) -> bool {
        generation <= self.net.cuts[side][rail]
    }

    /// One packet moves one stage on. Returns whether any could.
    pub fn step(&mut self) -> bool {
        let mut moves = Vec::new();
        for (way, pipe) in self.net.pipes.iter().filter(|((rail, generation, _), _)| *generation > self.dark[*rail]) {
            let queues = [&pipe.homeward, &pipe.outward, &pipe.posted];
            moves.extend((0..3).filter(|stage| !queues[*stage].is_empty()).map(|stage| (*way, stage)));
        }
        let Some((way, stage)) = self.choose(&moves) else { return false };
        let (rail, _, side) = way;
        let pipe = self.net.pipes.get_mut(&way).unwrap();
        let (post, work) = [&mut pipe.homeward, &mut pipe.outward, &mut pipe.posted][stage].pop_front().unwrap();
        if self.is_cut(way, if stage == 1 { 1 - side } else { side }) {
            return true;
        }
        let work = match (stage, work) {
            (2, Work::Frame(address, length)) => Work::Message(copy_of(address, length)),
            (2, Work::Write(from, to)) => Work::Data(to, copy_of(from.virtual_address, from.segment_length as usize)),
            (2, work) => work,
            (1, Work::Read(to, from)) => Work::Data(to.virtual_address, copy_of(from, to.segment_length as usize)),
            (1, Work::Message(bytes)) => {
                self.with(1 - side, |connection, local, port| connection.receive(rail, &bytes, local, port));
                Work::Done
            }
            (_, work) => {
                if let Work::Data(to, bytes) = work {
                    land(to, &bytes);
                }
                Work::Done
            }
        };
        let pipe = self.net.pipes.get_mut(&way).unwrap();
        match stage {
            2 => pipe.outward.push_back((post, work)),
            1 => pipe.homeward.push_back((post, work)),
            _ if post.signalled => self.with(side, |it, local, port| it.complete(rail, post.number, local, port)),
            _ => {}
        }
        true
    }

    fn choose(&mut self, moves: &[(Way, usize)]) -> Option<(Way, usize)> {
        let Some(paces) = self.paces else {
            self.net.now += Duration::from_micros(10);
            return self.random.choice(moves).copied();
        };
        // Only a write's data takes time, and it leaves when its rail has carried it.
        let net = &self.net;
        let due = |&(way, stage): &(Way, usize)| match net.pipes[&way].posted.front().filter(|_| stage == 2) {
            Some((_, Work::Write(from, _))) => Some(self.free_at[way.0] + paces[way.0] * from.segment_length),
            _ => None,
        };
        let chosen = *moves.iter().min_by_key(|it| due(it))?;
        let now = due(&chosen).unwrap_or(net.now);
        let is_busy = |rail| moves.iter().any(|it| it.0.0 == rail && *it != chosen && due(it).is_some());
        self.free_at = [0, 1].map(|rail| if is_busy(rail) { self.free_at[rail] } else { now });
        self.net.now = now;
        Some(chosen)
    }
}
