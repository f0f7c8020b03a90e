//! Whether a lane has fallen behind, as seen at each tick.
//!
//! Waiting alone shows nothing, since the peer may be stopped or busy. So a wait gets a *strike* only for a tick in which the
//! peer has answered a question on another lane, the *witness*. This is RACK's rule (RFC 8985) across lanes: what was sent
//! later has arrived, so what was sent earlier is late.

use std::time::{Duration, Instant};

use super::lanes::{Lanes, Milestone};

/// The witness's first answer may be to a question from before the wait, and its second may only just have won the race.
const STRIKES: u32 = 3;
/// Round trips that are remembered. One or two may be long because the peer was busy.
const ROUND_TRIPS: usize = 3;
/// A lane is quicker than another if its slowest round trip is so many times shorter than that one's quickest.
const LEAD: u32 = 2;

/// A wait that may outlast ticks.
#[derive(Clone, Copy, Default)]
pub struct Wait {
    /// What it is for, and the tick that first saw it.
    seen: Option<(u64, Instant)>,
    /// It has lasted through a whole tick.
    pub is_long: bool,
    pub strikes: u32,
}

impl Wait {
    fn tick(&mut self, awaited: Option<u64>, has_witness: bool, now: Instant) {
        if awaited.is_some() && awaited == self.seen.map(|(awaited, _)| awaited) {
            self.is_long = true;
            self.strikes = self.strikes.saturating_add(has_witness.into());
        } else {
            *self = Self { seen: awaited.map(|awaited| (awaited, now)), ..Self::default() };
        }
    }

    pub fn is_beyond(&self, allowance: Duration, now: Instant) -> bool {
        self.strikes >= STRIKES && self.seen.is_some_and(|(_, since)| now - since >= allowance)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Watch {
    /// For the lane to reach its milestone.
    pub progress: Wait,
    milestone: Milestone,
    milestones_reached: u64,
    /// For an answer or an echo.
    pub reply: Wait,
    /// The lane has brought an answer since the last tick.
    pub has_answered: bool,
    round_trips: [Option<Duration>; ROUND_TRIPS],
}

impl Watch {
    pub fn note_answer(&mut self, round_trip: Duration) {
        self.has_answered = true;
        self.round_trips.rotate_right(1);
        self.round_trips[0] = Some(round_trip);
    }

    pub fn tick(&mut self, rail: usize, lanes: &Lanes, has_witness: bool, now: Instant) {
        if lanes.has_reached(rail, self.milestone) {
            self.milestone = lanes.milestone(rail);
            self.milestones_reached += 1;
        }
        let is_under_way = !lanes.has_reached(rail, self.milestone);
        self.progress.tick(is_under_way.then_some(self.milestones_reached), has_witness, now);
        self.reply.tick(lanes.awaited_reply(rail), has_witness, now);
        self.has_answered = false;
    }

    pub fn is_waiting_long(&self) -> bool {
        self.progress.is_long || self.reply.is_long
    }

    /// It is one strike short of being given up, so it should get nothing new.
    pub fn is_late(&self) -> bool {
        self.progress.strikes.max(self.reply.strikes) >= STRIKES - 1
    }

    pub fn is_quicker_than(&self, other: &Self) -> bool {
        let leads =
            |own: &Option<Duration>, others: &Option<Duration>| own.zip(*others).is_some_and(|(a, b)| LEAD * a < b);
        self.round_trips.iter().all(|own| other.round_trips.iter().all(|others| leads(own, others)))
    }
}
