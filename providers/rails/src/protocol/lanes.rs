//! A connection's lanes. Each is a reliable queue pair on one rail, and the next on that rail is a new generation.

use std::time::Instant;

use dapl_core::transport::{MAX_RAILS, Remote, Segment};
use dapl_os::Source;

use super::frame::{Fences, State};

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
    pub number: u16,
    pub signalled: bool,
}

/// What carries the lanes. A post that fails counts as its lane's failure.
pub trait Wire {
    /// The frame stays as it is until the peer has it, or the post is done, or the lane is cut.
    fn send(&mut self, post: Post, frame: Source);
    fn send_state(&mut self, post: Post, state: &State);
    /// An RDMA read or write, with that rail's keys.
    fn transfer(&mut self, post: Post, reads: bool, local: Segment, remote: Remote);
    /// When it returns, no lane of the rail up to this generation touches our memory any more.
    fn cut(&mut self, rail: usize, generation: u32);
    fn now(&self) -> Instant;
}

#[derive(Clone, Copy, Default)]
pub struct Lane {
    generation: u32,
    posted: u16,
    done: u16,
    unsignalled: u16,
    /// Since the last tick: the peer's process, or at least its device.
    was_heard: bool,
    was_alive: bool,
    /// An urgent state awaits its answer. One is enough, and more would use up a stopped peer's receives.
    is_asked: bool,
    strikes: u8,
    /// A state is to go out here, and whether that is urgent.
    pub owes: Option<bool>,
}

#[derive(Default)]
pub struct Lanes {
    lanes: [Option<Lane>; MAX_RAILS],
    fences: [u32; MAX_RAILS],
}

impl Lanes {
    pub fn rails(&self) -> impl Iterator<Item = usize> + Clone + use<> {
        let up = self.lanes.map(|lane| lane.is_some());
        (0..MAX_RAILS).filter(move |rail| up[*rail])
    }

    pub fn get(&mut self, rail: usize) -> Option<&mut Lane> {
        self.lanes[rail].as_mut()
    }

    pub fn fences(&self) -> Fences {
        self.fences.map(Into::into)
    }

    pub fn is_fenced(&self, rail: usize, generation: u32) -> bool {
        generation <= self.fences[rail]
    }

    /// Whatever was to be said while there was no lane is said on this one.
    pub fn join(&mut self, rail: usize, generation: u32) {
        let owes = self.fences.iter().any(|fence| *fence > 0).then_some(true);
        self.lanes[rail] = Some(Lane { generation, owes, ..Lane::default() });
    }

    /// Returns whether that takes a lane away.
    pub fn fence(&mut self, rail: usize, generation: u32) -> bool {
        self.fences[rail] = generation;
        self.lanes[rail].take_if(|lane| lane.generation <= generation).is_some()
    }

    /// The last place is for the goodbye.
    pub fn has_room(&self, rail: usize) -> bool {
        self.lanes[rail].is_some_and(|lane| lane.posted.wrapping_sub(lane.done) < DEPTH - 1)
    }

    /// For what is too short to be worth spreading.
    pub fn favourite(&self) -> Option<usize> {
        (0..MAX_RAILS).filter(|rail| self.has_room(*rail)).min_by_key(|rail| self.lanes[*rail].map(|it| it.strikes))
    }

    pub fn post(&mut self, rail: usize, signalled: bool) -> Post {
        let lane = self.lanes[rail].as_mut().expect("only a lane that is up is chosen");
        let signalled = signalled || lane.unsignalled + 1 == SIGNAL_EVERY;
        lane.unsignalled = if signalled { 0 } else { lane.unsignalled + 1 };
        lane.posted = lane.posted.wrapping_add(1);
        Post { rail, number: lane.posted, signalled }
    }

    pub fn complete(&mut self, rail: usize, number: u16) {
        self.lanes[rail].iter_mut().for_each(|lane| (lane.done, lane.was_alive) = (number, true));
    }

    pub fn is_done(&self, post: Post) -> bool {
        self.lanes[post.rail].is_none_or(|lane| lane.done.wrapping_sub(post.number) as i16 >= 0)
    }

    pub fn is_any_drained(&self) -> bool {
        self.lanes.iter().flatten().any(|lane| lane.done == lane.posted)
    }

    pub fn hear(&mut self, rail: usize) {
        self.lanes[rail].iter_mut().for_each(|it| (it.was_heard, it.was_alive, it.is_asked) = (true, true, false));
    }

    /// Has each lane ask for the peer's state, unless it waits for that already.
    pub fn ask(&mut self) {
        for lane in self.lanes.iter_mut().flatten() {
            if !std::mem::replace(&mut lane.is_asked, true) {
                lane.owes = Some(true);
            }
        }
    }

    /// The same, for news that must reach the peer.
    pub fn tell(&mut self) {
        self.lanes.iter_mut().flatten().for_each(|lane| (lane.is_asked, lane.owes) = (true, Some(true)));
    }

    pub fn is_asking(&self) -> bool {
        self.lanes.iter().flatten().any(|lane| lane.is_asked)
    }

    pub fn was_alive(&self, rail: usize) -> bool {
        self.lanes[rail].is_some_and(|lane| lane.was_alive)
    }

    /// Gives the generation of each lane that is to be given up. Silence counts only while the peer is heard on
    /// another lane, so neither a stop nor the loss of all rails is judged here.
    pub fn tick(&mut self) -> [Option<u32>; MAX_RAILS] {
        let has_witness = self.lanes.iter().flatten().any(|lane| lane.was_heard);
        self.lanes.each_mut().map(|lane| {
            let lane = lane.as_mut()?;
            lane.strikes = if lane.was_alive { 0 } else { lane.strikes + u8::from(lane.is_asked && has_witness) };
            (lane.was_heard, lane.was_alive) = (false, false);
            (lane.strikes >= STRIKES).then_some(lane.generation)
        })
    }
}
