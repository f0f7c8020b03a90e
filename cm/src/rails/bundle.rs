//! The lanes of one connection: making them, and making them again. Only the side that called dials.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::message::Join;
use super::{MAX_RAILS, RailSet};

/// How long the first lane waits for the others before the consumer hears of the connection.
const GATHERING: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub struct Timing {
    /// For a new lane to come up.
    pub patience: Duration,
    /// From a lane's end until its rail counts as missed. The connection may be ending, lane by lane.
    pub grace: Duration,
}

/// How a lane ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// The peer hung up.
    Closed,
    /// The peer's provider turned the lane down.
    Refused,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Make a lane, and request it. Its outcome is the next input for that rail.
    Dial(Join),
    /// Make a lane for the request that has come on this rail, and accept that.
    Accept {
        rail: usize,
        generation: u64,
    },
    /// Let go of whatever is on this rail.
    Close(usize),
    /// The connection is without this rail.
    Miss(usize),
    Regain(usize),
    /// The consumer is to hear of the connection.
    Establish,
    /// No lane came up, and the last failed like this.
    Fail(Loss),
    /// The connection is over. Its latest lane to end was on this rail.
    End {
        rail: usize,
        loss: Loss,
    },
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Absent,
    Requested,
    Up,
}

#[derive(Clone, Copy, Default)]
struct Lane {
    stage: Stage,
    generation: u64,
    /// When its rail counts as missed, and is dialled anew.
    due: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Caller,
    /// The consumer has yet to answer.
    Called,
    Accepter,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Connecting,
    /// A lane is up, and the others have until then.
    Gathering(Instant),
    Established,
    Over,
}

pub struct Bundle {
    pub ticket: u64,
    /// The rails that both sides have.
    pub shared: RailSet,
    awaited: RailSet,
    missed: RailSet,
    lanes: [Lane; MAX_RAILS],
    role: Role,
    phase: Phase,
    /// The rail of the latest lane to end, and how it did.
    last_loss: (usize, Loss),
    timing: Timing,
    actions: VecDeque<Action>,
}

impl Bundle {
    fn new(role: Role, ticket: u64, shared: RailSet, awaited: RailSet, timing: Timing) -> Self {
        Self {
            ticket,
            shared,
            awaited,
            missed: RailSet::default(),
            lanes: Default::default(),
            role,
            phase: Phase::Connecting,
            last_loss: (0, Loss::Failed),
            timing,
            actions: VecDeque::new(),
        }
    }

    /// Rails that are `resting` get no new lane, unless there is no other. Those that other connections miss are
    /// `doubtful`, and are not waited for.
    pub fn dial(ticket: u64, shared: RailSet, resting: RailSet, doubtful: RailSet, timing: Timing) -> Self {
        let awake = shared.without(resting);
        let mut bundle = Self::new(Role::Caller, ticket, shared, awake.without(doubtful), timing);
        for rail in if awake.is_empty() { shared } else { awake }.iter() {
            bundle.dial_lane(rail);
        }
        bundle
    }

    /// For a connection's first request, which must then be given to [`Self::join`].
    pub fn answer(join: &Join, ours: RailSet, timing: Timing) -> Self {
        Self::new(Role::Called, join.ticket, join.shared.and(ours), join.awaited.and(ours), timing)
    }

    pub fn is_caller(&self) -> bool {
        self.role == Role::Caller
    }

    /// Whether no lane has come up yet.
    pub fn is_connecting(&self) -> bool {
        self.phase == Phase::Connecting
    }

    pub fn is_over(&self) -> bool {
        self.phase == Phase::Over
    }

    /// The rails of each [`Action::Miss`] that no [`Action::Regain`] has followed.
    pub fn missed(&self) -> RailSet {
        self.missed
    }

    fn dial_lane(&mut self, rail: usize) {
        let lane = &mut self.lanes[rail];
        lane.stage = Stage::Requested;
        lane.generation += 1;
        let generation = lane.generation;
        let join = Join { ticket: self.ticket, generation, rail, shared: self.shared, awaited: self.awaited };
        self.actions.push_back(Action::Dial(join));
    }

    pub fn admits(&self, join: &Join, resting: RailSet) -> bool {
        let is_new = self.shared.contains(join.rail) && join.generation > self.lanes[join.rail].generation;
        let is_welcome = match self.phase {
            Phase::Connecting | Phase::Gathering(_) => true,
            Phase::Established => !resting.contains(join.rail),
            Phase::Over => false,
        };
        is_new && is_welcome
    }

    /// A request that we admit has come, and any earlier lane on its rail has ended.
    pub fn join(&mut self, &Join { rail, generation, .. }: &Join, now: Instant) {
        self.lanes[rail].stage = Stage::Requested;
        self.lanes[rail].generation = generation;
        if self.phase == Phase::Established {
            self.miss(rail);
            self.lanes[rail].due = Some(now + self.timing.patience);
        }
        if self.role == Role::Accepter {
            self.actions.push_back(Action::Accept { rail, generation });
        }
    }

    /// The consumer accepts the connection.
    pub fn accept(&mut self) {
        self.role = Role::Accepter;
        for (rail, lane) in self.lanes.iter().enumerate().filter(|(_, lane)| lane.stage == Stage::Requested) {
            self.actions.push_back(Action::Accept { rail, generation: lane.generation });
        }
    }

    /// It may be said more than once.
    pub fn lane_up(&mut self, rail: usize, now: Instant) {
        self.lanes[rail].stage = Stage::Up;
        self.lanes[rail].due = None;
        self.awaited.remove(rail);
        if self.missed.contains(rail) {
            self.missed.remove(rail);
            self.actions.push_back(Action::Regain(rail));
        }
        if self.phase == Phase::Connecting {
            self.phase = Phase::Gathering(now + GATHERING);
        }
    }

    /// The lane has ended or could not be made, and is let go of.
    pub fn lane_down(&mut self, rail: usize, loss: Loss, now: Instant) {
        let was_up = self.lanes[rail].stage == Stage::Up;
        self.lanes[rail].stage = Stage::Absent;
        self.awaited.remove(rail);
        if was_up {
            self.lanes[rail].due = Some(now + self.timing.grace);
        }
        if was_up || self.phase == Phase::Connecting {
            self.last_loss = (rail, loss);
        }
    }

    fn miss(&mut self, rail: usize) {
        if !self.missed.contains(rail) {
            self.missed.insert(rail);
            self.actions.push_back(Action::Miss(rail));
        }
    }

    fn has(&self, stage: Stage) -> bool {
        self.lanes.iter().any(|lane| lane.stage == stage)
    }

    /// Call it after each input and at the deadline, until it gives nothing. `has_ended` is about the protocol that
    /// runs over the lanes.
    pub fn poll(&mut self, now: Instant, has_ended: bool, resting: RailSet) -> Option<Action> {
        if self.actions.is_empty() {
            self.review(now, has_ended, resting);
        }
        self.actions.pop_front()
    }

    fn review(&mut self, now: Instant, has_ended: bool, resting: RailSet) {
        let (rail, loss) = self.last_loss;
        // The peer may already count on a lane that we have accepted.
        let has_lane = self.has(Stage::Up) || !self.is_caller() && self.has(Stage::Requested);
        match self.phase {
            Phase::Connecting if !self.has(Stage::Requested) => {
                self.phase = Phase::Over;
                self.actions.push_back(Action::Fail(loss));
            }
            Phase::Gathering(until) if self.awaited.is_empty() || until <= now || !self.has(Stage::Up) || has_ended => {
                self.establish(now);
            }
            Phase::Established if has_ended || !has_lane => {
                self.phase = Phase::Over;
                self.actions.push_back(Action::End { rail, loss });
            }
            Phase::Established => {
                for rail in self.shared.iter() {
                    if self.lanes[rail].due.is_some_and(|due| due <= now) {
                        self.renew(rail, now, resting);
                    }
                }
            }
            Phase::Connecting | Phase::Gathering(_) | Phase::Over => {}
        }
    }

    fn establish(&mut self, now: Instant) {
        self.phase = Phase::Established;
        for rail in self.shared.iter() {
            let lane = &mut self.lanes[rail];
            lane.due = match lane.stage {
                Stage::Up => None,
                Stage::Absent if lane.generation > 0 => Some(now + self.timing.grace),
                Stage::Absent | Stage::Requested => Some(now + self.timing.patience),
            };
        }
        self.actions.push_back(Action::Establish);
    }

    fn renew(&mut self, rail: usize, now: Instant, resting: RailSet) {
        self.miss(rail);
        self.lanes[rail].stage = Stage::Absent;
        self.lanes[rail].due = self.is_caller().then(|| now + self.timing.patience);
        self.awaited.remove(rail);
        self.actions.push_back(Action::Close(rail));
        if self.is_caller() && !resting.contains(rail) {
            self.dial_lane(rail);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Gathering(until) => Some(until),
            Phase::Established => self.lanes.iter().filter_map(|lane| lane.due).min(),
            Phase::Connecting | Phase::Over => None,
        }
    }
}
