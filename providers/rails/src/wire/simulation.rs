//! Two ends on simulated rails and a simulated clock. A packet is read from memory when it leaves, may arrive long
//! after its sender has given up its lane, and is stopped only by its receiver's cut.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use dapl_core::transport::{Keys, Remote, Segment};
use dapl_emulation::frame::Header;
use dapl_emulation::harness::{End, GUARD, TestWire};
use dapl_emulation::wire::Fault;
use dapl_os::Source;
use zerocopy::IntoBytes;

use super::*;

/// Every count of the protocol and of the wire starts this near its end.
pub const FIRST_COUNT: u32 = u32::MAX - 2;

/// A rail's keys are the region's plus this times one more than its number.
const KEY_STEP: u32 = 1000;

enum Work {
    /// An address and a length, until it leaves.
    Packet(u64, usize),
    Message(Vec<u8>),
    Write(Segment, u64),
    Read(Segment, u64),
    /// What has left, with where it lands.
    Data(u64, Vec<u8>),
    Done,
}

/// A lane's rail and generation, and the side that posted.
type Way = (usize, u64, usize);

#[derive(Default)]
struct Pipe {
    posted: VecDeque<(Post, Work)>,
    outward: VecDeque<(Post, Work)>,
    homeward: VecDeque<(Post, Work)>,
}

struct Net {
    pipes: BTreeMap<Way, Pipe>,
    /// For each side and rail: the present generation, and the last that is cut.
    generations: [[u64; 4]; 2],
    cuts: [[u64; 4]; 2],
    now: Instant,
}

/// One side's queue pairs.
pub struct Port {
    net: Rc<RefCell<Net>>,
    side: usize,
}

impl Port {
    fn post(&mut self, post: Post, work: Work) {
        let net = &mut *self.net.borrow_mut();
        let generation = net.generations[self.side][post.rail];
        assert!(generation > net.cuts[self.side][post.rail], "a post on a lane that is cut");
        net.pipes.entry((post.rail, generation, self.side)).or_default().posted.push_back((post, work));
    }
}

impl QueuePairs for Port {
    fn send(&mut self, post: Post, packet: Source) {
        self.post(post, Work::Packet(packet.address(), packet.len()));
    }

    fn send_state(&mut self, post: Post, state: &State) {
        self.post(post, Work::Message(state.as_bytes().into()));
    }

    fn transfer(&mut self, post: Post, direction: Direction, local: Segment, remote: Remote) {
        let keys = rail_keys(post.rail);
        assert_eq!((local.lmr_context, remote.key), (keys.local, keys.remote), "the keys are another rail's");
        match direction {
            Direction::Read => self.post(post, Work::Read(local, remote.address)),
            Direction::Write => self.post(post, Work::Write(local, remote.address)),
        }
    }

    fn cut(&mut self, rail: usize, generation: u64) {
        self.net.borrow_mut().cuts[self.side][rail] = generation;
    }

    fn take_refusal(&mut self) -> Option<usize> {
        None
    }

    fn held(&self) -> u64 {
        0
    }

    fn now(&self) -> Instant {
        self.net.borrow().now
    }
}

impl TestWire for RailWire<Port> {}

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

pub type Side = End<RailWire<Port>>;

/// Where a packet is.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Homeward,
    Outward,
    Posted,
}

impl Pipe {
    fn at(&mut self, stage: Stage) -> &mut VecDeque<(Post, Work)> {
        match stage {
            Stage::Homeward => &mut self.homeward,
            Stage::Outward => &mut self.outward,
            Stage::Posted => &mut self.posted,
        }
    }
}

pub struct World {
    pub sides: [Side; 2],
    pub faults: [Option<Fault>; 2],
    /// Nothing moves on the lanes of a rail up to this generation, but nothing on them is forgotten.
    pub dark: [u64; 4],
    /// The time that a byte takes on each rail. With none, chance picks the order.
    pub paces: Option<[Duration; 2]>,
    /// When each rail is free again.
    free_at: [Instant; 2],
    pub random: fastrand::Rng,
    net: Rc<RefCell<Net>>,
}

impl World {
    pub fn new(rails: usize, size: usize, seed: u64) -> Self {
        let now = Instant::now();
        let net = Net { pipes: BTreeMap::new(), generations: Default::default(), cuts: Default::default(), now };
        let net = Rc::new(RefCell::new(net));
        let sides = [0, 1].map(|side| {
            let wire = RailWire::new(Port { net: net.clone(), side }, Default::default(), FIRST_COUNT).unwrap();
            let mut end = End::with_memory(wire, vec![0; size + 2 * GUARD], std::array::from_fn(rail_keys));
            end.connection.start_counts_at(FIRST_COUNT);
            end
        });
        let random = fastrand::Rng::with_seed(seed);
        let mut world = Self { sides, faults: [None; 2], dark: [0; 4], paces: None, free_at: [now; 2], random, net };
        for rail in 0..rails {
            world.connect(rail);
        }
        world
    }

    pub fn now(&self) -> Instant {
        self.net.borrow().now
    }

    /// An input to one side, and the turns that follow it.
    pub fn with(&mut self, side: usize, input: impl FnOnce(&mut Side)) {
        let end = &mut self.sides[side];
        input(end);
        while self.faults[side].is_none() {
            match end.connection.turn(&mut end.wire, false) {
                Ok(turn) if turn.unfinished => {}
                Ok(_) => break,
                Err(fault) => {
                    if let Some(done) = end.wire.close() {
                        // The count is stale if a request has failed since.
                        let _ = end.connection.acknowledge(done);
                    }
                    self.faults[side] = Some(fault);
                }
            }
        }
    }

    /// `local` is an offset in the side's memory.
    pub fn post(&mut self, side: usize, id: u64, header: Header, local: usize) {
        self.with(side, |end| end.post_header(id, header, local, true).unwrap());
    }

    pub fn generation(&self, rail: usize) -> u64 {
        self.net.borrow().generations[0][rail]
    }

    /// A new lane, in place of any that the rail has.
    pub fn connect(&mut self, rail: usize) {
        let generation = self.generation(rail) + 1;
        for side in 0..2 {
            self.with(side, |end| {
                end.wire.lose(rail, generation - 1);
                end.wire.queue_pairs.net.borrow_mut().generations[side][rail] = generation;
                end.wire.join(rail, generation);
            });
        }
    }

    /// That side's device reports the lane's failure.
    pub fn report_failure(&mut self, side: usize, rail: usize) {
        let generation = self.generation(rail);
        self.with(side, |end| end.wire.lose(rail, generation));
    }

    pub fn tick(&mut self) {
        self.net.borrow_mut().now += Duration::from_millis(250);
        for side in 0..2 {
            self.with(side, |end| end.wire.tick());
        }
    }

    /// One packet moves one stage on. Returns whether any could.
    pub fn step(&mut self) -> bool {
        let Some((way @ (rail, generation, side), stage)) = self.choose() else { return false };
        let (post, work) = self.net.borrow_mut().pipes.get_mut(&way).unwrap().at(stage).pop_front().unwrap();
        let acting_side = if stage == Stage::Outward { 1 - side } else { side };
        if generation <= self.net.borrow().cuts[acting_side][rail] {
            return true;
        }
        let work = match (stage, work) {
            (Stage::Posted, Work::Packet(address, length)) => Work::Message(copy_of(address, length)),
            (Stage::Posted, Work::Write(from, to)) => {
                Work::Data(to, copy_of(from.virtual_address, from.segment_length as usize))
            }
            (Stage::Posted, work) => work,
            (_, Work::Read(to, from)) => Work::Data(to.virtual_address, copy_of(from, to.segment_length as usize)),
            (_, Work::Message(bytes)) => {
                self.with(acting_side, |end| end.wire.receive(rail, &bytes));
                Work::Done
            }
            (_, Work::Data(to, bytes)) => {
                land(to, &bytes);
                Work::Done
            }
            (_, work) => work,
        };
        let next = match stage {
            Stage::Posted => Stage::Outward,
            Stage::Outward => Stage::Homeward,
            Stage::Homeward => {
                if post.signalled {
                    self.with(side, |end| end.wire.complete(rail, post.number as u16));
                }
                return true;
            }
        };
        self.net.borrow_mut().pipes.get_mut(&way).unwrap().at(next).push_back((post, work));
        true
    }

    fn choose(&mut self) -> Option<(Way, Stage)> {
        let net = &mut *self.net.borrow_mut();
        let mut moves = Vec::new();
        for (way, pipe) in net.pipes.iter_mut().filter(|((rail, generation, _), _)| *generation > self.dark[*rail]) {
            let stages = [Stage::Homeward, Stage::Outward, Stage::Posted];
            moves.extend(stages.into_iter().filter(|stage| !pipe.at(*stage).is_empty()).map(|stage| (*way, stage)));
        }
        let Some(paces) = self.paces else {
            net.now += Duration::from_micros(10);
            return self.random.choice(moves);
        };
        // Only a write's data takes time, and it leaves when its rail has carried it.
        let due = |&(way, stage): &(Way, Stage)| match net.pipes[&way].posted.front() {
            Some((_, Work::Write(from, _))) if stage == Stage::Posted => {
                Some(self.free_at[way.0] + paces[way.0] * from.segment_length)
            }
            _ => None,
        };
        let chosen = *moves.iter().min_by_key(|it| due(it))?;
        let now = due(&chosen).unwrap_or(net.now);
        let is_busy = |rail| moves.iter().any(|it| it.0.0 == rail && *it != chosen && due(it).is_some());
        self.free_at = [0, 1].map(|rail| if is_busy(rail) { self.free_at[rail] } else { now });
        net.now = now;
        Some(chosen)
    }
}
