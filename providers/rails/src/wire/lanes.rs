//! A connection's lanes. Each is a reliable queue pair on one rail, and the next on that rail is a new generation.
//!
//! This keeps the account of each lane: its posts and their completions, its messages and how many of them the peer has
//! said that it received, and what is to go out on it. A completion means only that the peer's device has acknowledged a
//! post. Its data is in the peer's memory once the peer has received a later message on that lane.
//!
//! Counts are too wide to wrap. Only their low bits travel.

use std::time::{Duration, Instant};

use dapl_cm::rails::{MAX_RAILS, RailSet};
use dapl_core::transport::{Remote, Segment};
use dapl_emulation::wire::{Outcome, expect};
use dapl_os::Source;

use super::packet::{Arrivals, Fences, State, is_after};

/// The most posts that a lane holds.
pub const DEPTH: u16 = 128;
/// A completion frees the posts before it.
const SIGNAL_EVERY: u16 = 32;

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

/// What a post carries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Load {
    Packet,
    /// A state, a probe or an echo.
    Control,
    /// Part of a transfer by RDMA.
    Piece,
}

/// A message of the wire's own. A lane that owes several sends them in this order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Control {
    /// A state that asks for the peer's.
    Question,
    State,
    Echo,
    Probe,
}

const CONTROLS: [Control; 4] = [Control::Question, Control::State, Control::Echo, Control::Probe];

/// All that a lane had posted at some moment.
#[derive(Clone, Copy, Default)]
pub struct Milestone {
    last_signalled: u64,
    sent: u64,
}

#[derive(Clone, Copy, Default)]
struct Lane {
    generation: u64,
    posted: u64,
    done: u64,
    last_signalled: u64,
    /// Our messages, those of them that have arrived, and the peer's that have.
    sent: u64,
    arrived: u64,
    received: u64,
    /// The message that awaits an answer, and when it left. More would use up a stopped peer's receives.
    question: Option<(u64, Instant)>,
    /// The message that awaits an echo.
    probe: Option<u64>,
    /// A bit for each [`Control`].
    owed: u8,
    /// It has had a packet or a piece.
    has_carried: bool,
}

#[derive(Default)]
pub struct Lanes {
    lanes: [Option<Lane>; MAX_RAILS],
    fences: [u64; MAX_RAILS],
    /// Those that take packets and pieces, and the one of them for what is too short to be worth spreading.
    usable: RailSet,
    favourite: usize,
    /// A new lane counts from here.
    first: u64,
}

impl Lanes {
    pub fn starting_at(first: u64) -> Self {
        Self { first, ..Self::default() }
    }

    fn rails_where(&self, holds: impl Fn(&Lane) -> bool) -> RailSet {
        RailSet::matching(|rail| self.lanes[rail].as_ref().is_some_and(&holds))
    }

    /// Those that have a lane.
    pub fn rails(&self) -> RailSet {
        self.rails_where(|_| true)
    }

    /// Those on which the peer has been heard.
    pub fn heard(&self) -> RailSet {
        self.rails_where(|lane| lane.received > self.first)
    }

    /// Those on which messages have also gone the other way.
    pub fn heard_both_ways(&self) -> RailSet {
        self.heard().and(self.rails_where(|lane| lane.arrived > self.first))
    }

    pub fn have_carried(&self) -> RailSet {
        self.rails_where(|lane| lane.has_carried)
    }

    /// Those that await an answer.
    pub fn asking(&self) -> RailSet {
        self.rails_where(|lane| lane.question.is_some() || lane.owes(Control::Question))
    }

    /// Those that await an echo.
    pub fn probing(&self) -> RailSet {
        self.rails_where(|lane| lane.probe.is_some() || lane.owes(Control::Probe))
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

    /// Whether a peer with this fence speaks of the rail's present lane.
    pub fn is_current(&self, rail: usize, fence: u64) -> bool {
        fence == self.fences[rail]
    }

    pub fn join(&mut self, rail: usize, generation: u64) {
        let first = self.first;
        let lane = Lane {
            generation,
            posted: first,
            done: first,
            sent: first,
            arrived: first,
            received: first,
            ..Lane::default()
        };
        self.lanes[rail] = Some(lane);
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

    pub fn usable(&self) -> RailSet {
        self.usable
    }

    pub fn set_usable(&mut self, usable: RailSet, favourite: usize) {
        self.usable = usable;
        self.favourite = favourite;
    }

    /// The favourite or, if that is full, another that is usable.
    pub fn for_short_message(&self) -> Option<usize> {
        std::iter::once(self.favourite).chain(self.usable.iter()).find(|rail| self.has_room(*rail))
    }

    pub fn post(&mut self, rail: usize, load: Load, signalled: bool) -> Post {
        let lane = self.lanes[rail].as_mut().expect("only a rail with a lane is chosen");
        lane.posted += 1;
        lane.sent += u64::from(load != Load::Piece);
        lane.has_carried |= load != Load::Control;
        let signalled = signalled || lane.posted.is_multiple_of(SIGNAL_EVERY.into());
        if signalled {
            lane.last_signalled = lane.posted;
        }
        Post { rail, number: lane.posted, signalled }
    }

    /// The lane's posts have succeeded, up to the one whose number ends in these bits.
    pub fn complete(&mut self, rail: usize, low_bits: u16) {
        if let Some(lane) = &mut self.lanes[rail] {
            lane.done += u64::from(low_bits.wrapping_sub(lane.done as u16));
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
            lane.received += 1;
        }
    }

    pub fn arrivals(&self) -> Arrivals {
        self.lanes.each_ref().map(|lane| (lane.as_ref().map_or(self.first, |lane| lane.received) as u32).into())
    }

    /// The peer has received so many of our messages on the rail's present lane.
    pub fn note_arrivals(&mut self, rail: usize, low_bits: u32) -> Outcome {
        let Some(lane) = self.lanes[rail].as_mut().filter(|lane| is_after(low_bits, lane.arrived as u32)) else {
            return Ok(());
        };
        let arrived = lane.arrived + u64::from(low_bits.wrapping_sub(lane.arrived as u32));
        expect(arrived <= lane.sent, "it received a message that we never sent")?;
        lane.arrived = arrived;
        Ok(())
    }

    /// Has a question follow all that the lane has posted. Gives the number for [`Self::has_arrived`].
    pub fn mark(&mut self, rail: usize) -> u64 {
        self.owe(rail, Control::Question);
        self.lanes[rail].as_ref().map_or(0, |lane| lane.sent + 1)
    }

    pub fn has_arrived(&self, rail: usize, message: u64) -> bool {
        self.lanes[rail].as_ref().is_some_and(|lane| lane.arrived >= message)
    }

    /// A state has come on this lane. Gives the time of the round trip, if that state answers the lane's question.
    pub fn take_answer(&mut self, rail: usize, now: impl FnOnce() -> Instant) -> Option<Duration> {
        let lane = self.lanes[rail].as_mut()?;
        let (_, asked) = lane.question.take_if(|(message, _)| *message <= lane.arrived)?;
        Some(now() - asked)
    }

    /// Returns whether the lane awaited an echo.
    pub fn take_echo(&mut self, rail: usize) -> bool {
        self.lanes[rail].as_mut().is_some_and(|lane| lane.probe.take().is_some())
    }

    pub fn owe(&mut self, rail: usize, control: Control) {
        if let Some(lane) = &mut self.lanes[rail] {
            lane.owed |= 1 << control as u8;
        }
    }

    pub fn ask(&mut self, rails: RailSet) {
        for rail in rails.iter() {
            self.owe(rail, Control::Question);
        }
    }

    pub fn owes_control(&self) -> bool {
        self.all().any(|lane| lane.owed != 0)
    }

    /// The next message that the lane owes and has room for, with its post.
    pub fn post_control(&mut self, rail: usize, now: impl FnOnce() -> Instant) -> Option<(Control, Post)> {
        let has_room = self.has_room(rail);
        let lane = self.lanes[rail].as_mut().filter(|_| has_room)?;
        let control = CONTROLS.into_iter().find(|control| lane.owes(*control))?;
        lane.owed &= !(1 << control as u8);
        match control {
            Control::Question => {
                // A question is a state too.
                lane.owed &= !(1 << Control::State as u8);
                lane.question = Some((lane.sent + 1, now()));
            }
            Control::Probe => lane.probe = Some(lane.sent + 1),
            Control::State | Control::Echo => {}
        }
        Some((control, self.post(rail, Load::Control, false)))
    }

    pub fn milestone(&self, rail: usize) -> Milestone {
        let of = |lane: &Lane| Milestone { last_signalled: lane.last_signalled, sent: lane.sent };
        self.lanes[rail].as_ref().map(of).unwrap_or_default()
    }

    /// Whether all of that has completed, and arrived.
    pub fn has_reached(&self, rail: usize, milestone: Milestone) -> bool {
        let has = |lane: &Lane| lane.done >= milestone.last_signalled && lane.arrived >= milestone.sent;
        self.lanes[rail].as_ref().is_none_or(has)
    }

    /// The message whose echo or answer is due.
    pub fn awaited_reply(&self, rail: usize) -> Option<u64> {
        let lane = self.lanes[rail].as_ref()?;
        lane.probe.or(lane.question.map(|(message, _)| message))
    }
}

impl Lane {
    fn owes(&self, control: Control) -> bool {
        self.owed & 1 << control as u8 != 0
    }
}
