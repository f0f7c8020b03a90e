//! A connection's lanes. Each is a reliable queue pair on one rail, and the next on that rail is a new generation.
//!
//! This keeps the account of each lane's posts, and judges its health. Counts are too wide to wrap.

use std::time::Instant;

use dapl_cm::rails::{MAX_RAILS, RailSet};
use dapl_core::transport::{Remote, Segment};
use dapl_os::Source;

use super::packet::{Fences, State};

/// The most posts that a lane holds.
pub const DEPTH: u16 = 128;
/// A completion frees the posts before it.
const SIGNAL_EVERY: u16 = 32;
/// A lane is given up when it has been silent for so many ticks in which another was not.
const STRIKES: u8 = 6;
/// One more tick passes before the stall shows, and one before the first strike.
pub const TICKS_TO_LOSE: u32 = STRIKES as u32 + 2;

#[derive(Clone, Copy, Debug)]
pub struct Post {
    pub rail: usize,
    /// Its completion brings back the low 16 bits.
    pub number: u64,
    pub signalled: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

/// The queue pairs under the lanes.
pub trait QueuePairs {
    /// The packet stays as it is until the peer has it, or the post is done, or the lane is cut.
    fn send(&mut self, post: Post, packet: Source);
    fn send_state(&mut self, post: Post, state: &State);
    /// An RDMA read or write, with that rail's keys. The local segment is empty, or part of a request that is under way.
    fn transfer(&mut self, post: Post, direction: Direction, local: Segment, remote: Remote);
    /// When it returns, no lane of the rail up to this generation touches our memory any more.
    fn cut(&mut self, rail: usize, generation: u64);
    /// A rail whose lane has refused a post since the last call, and is cut.
    fn take_refusal(&mut self) -> Option<usize>;
    /// A measure of what they have taken, and would lose if this process ended now.
    fn held(&self) -> u64;
    fn now(&self) -> Instant;
}

/// The state that is to go out on a lane.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owed {
    #[default]
    Nothing,
    Plain,
    Urgent,
}

#[derive(Clone, Copy, Default)]
struct Lane {
    generation: u64,
    posted: u64,
    done: u64,
    unsignalled: u16,
    /// The peer's process has sent something here since the last tick.
    has_received: bool,
    /// That, or at least its device has completed a post.
    was_alive: bool,
    /// An urgent state awaits its answer. One is enough, and more would use up a stopped peer's receives.
    is_asked: bool,
    strikes: u8,
    owed: Owed,
}

#[derive(Default)]
pub struct Lanes {
    lanes: [Option<Lane>; MAX_RAILS],
    fences: [u64; MAX_RAILS],
    /// A new lane counts its posts from here.
    first_post: u64,
}

impl Lanes {
    pub fn starting_at(first_post: u64) -> Self {
        Self { first_post, ..Self::default() }
    }

    /// Those that have a lane.
    pub fn rails(&self) -> RailSet {
        RailSet::matching(|rail| self.lanes[rail].is_some())
    }

    fn all(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.iter().flatten()
    }

    pub fn generation(&self, rail: usize) -> Option<u64> {
        Some(self.lanes[rail].as_ref()?.generation)
    }

    pub fn fences(&self) -> Fences {
        self.fences.map(Into::into)
    }

    pub fn is_fenced(&self, rail: usize, generation: u64) -> bool {
        generation <= self.fences[rail]
    }

    /// Whatever was to be said while there was no lane is said on this one.
    pub fn join(&mut self, rail: usize, generation: u64) {
        let owed = if self.fences.iter().any(|fence| *fence > 0) { Owed::Urgent } else { Owed::Nothing };
        let first = self.first_post;
        self.lanes[rail] = Some(Lane { generation, owed, posted: first, done: first, ..Lane::default() });
    }

    /// Returns whether that takes a lane away.
    pub fn fence(&mut self, rail: usize, generation: u64) -> bool {
        self.fences[rail] = generation;
        self.lanes[rail].take_if(|lane| lane.generation <= generation).is_some()
    }

    /// The last place is for the goodbye.
    pub fn has_room(&self, rail: usize) -> bool {
        self.lanes[rail].as_ref().is_some_and(|lane| lane.posted - lane.done < u64::from(DEPTH - 1))
    }

    /// The lane for what is too short to be worth spreading.
    pub fn favourite(&self) -> Option<usize> {
        let strikes = |rail: &usize| self.lanes[*rail].as_ref().map(|lane| lane.strikes);
        (0..MAX_RAILS).filter(|rail| self.has_room(*rail)).min_by_key(strikes)
    }

    pub fn post(&mut self, rail: usize, signalled: bool) -> Post {
        let lane = self.lanes[rail].as_mut().expect("only a lane that is up is chosen");
        let signalled = signalled || lane.unsignalled + 1 == SIGNAL_EVERY;
        lane.unsignalled = if signalled { 0 } else { lane.unsignalled + 1 };
        lane.posted += 1;
        Post { rail, number: lane.posted, signalled }
    }

    /// The lane's posts have succeeded, up to the one whose number ends in these bits.
    pub fn complete(&mut self, rail: usize, low_bits: u16) {
        if let Some(lane) = &mut self.lanes[rail] {
            lane.done += u64::from(low_bits.wrapping_sub(lane.done as u16));
            lane.was_alive = true;
        }
    }

    pub fn is_done(&self, post: Post) -> bool {
        self.lanes[post.rail].as_ref().is_none_or(|lane| lane.done >= post.number)
    }

    pub fn is_any_drained(&self) -> bool {
        self.all().any(|lane| lane.done == lane.posted)
    }

    pub fn note_receive(&mut self, rail: usize) {
        if let Some(lane) = &mut self.lanes[rail] {
            lane.has_received = true;
            lane.was_alive = true;
            lane.is_asked = false;
        }
    }

    pub fn owe_state(&mut self, rail: usize) {
        if let Some(lane) = &mut self.lanes[rail] {
            lane.owed = lane.owed.max(Owed::Plain);
        }
    }

    pub fn owes_state(&self) -> bool {
        self.all().any(|lane| lane.owed != Owed::Nothing)
    }

    /// The state to send on this lane now.
    pub fn take_owed(&mut self, rail: usize) -> Owed {
        let has_room = self.has_room(rail);
        match &mut self.lanes[rail] {
            Some(lane) if has_room => std::mem::take(&mut lane.owed),
            _ => Owed::Nothing,
        }
    }

    /// Has each lane ask for the peer's state, unless it waits for that already.
    pub fn ask(&mut self) {
        for lane in self.lanes.iter_mut().flatten().filter(|lane| !lane.is_asked) {
            lane.is_asked = true;
            lane.owed = Owed::Urgent;
        }
    }

    /// The same on every lane, for news that must reach the peer.
    pub fn ask_anew(&mut self) {
        for lane in self.lanes.iter_mut().flatten() {
            lane.is_asked = false;
        }
        self.ask();
    }

    pub fn is_asking(&self) -> bool {
        self.all().any(|lane| lane.is_asked)
    }

    pub fn was_alive(&self, rail: usize) -> bool {
        self.lanes[rail].as_ref().is_some_and(|lane| lane.was_alive)
    }

    /// Gives the rails whose lane is to be given up. Silence counts only while the peer is heard on another lane, so
    /// neither a stop nor the loss of all rails is judged here.
    pub fn tick(&mut self) -> RailSet {
        let has_witness = self.all().any(|lane| lane.has_received);
        for lane in self.lanes.iter_mut().flatten() {
            lane.strikes = if lane.was_alive { 0 } else { lane.strikes + u8::from(lane.is_asked && has_witness) };
            lane.has_received = false;
            lane.was_alive = false;
        }
        RailSet::matching(|rail| self.lanes[rail].as_ref().is_some_and(|lane| lane.strikes >= STRIKES))
    }
}
