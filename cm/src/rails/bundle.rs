//! The lanes of one connection: making them, and making them again. Only the side that called dials.
//!
//! A lane that is connected may still be of no use, since its handshake need not have crossed the rail. So a rail is regained
//! only when the traffic says that it is well, and until then it is dialled less and less often. No rail is blamed while the
//! peer is unheard on all of them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::health::{Ailment, Condition, Peer, Protocol};
use super::message::Join;
use super::{MAX_RAILS, RailSet};

/// How long the first lane waits for the others before the consumer hears of the connection.
const GATHERING: Duration = Duration::from_millis(250);
/// The time from one try of a rail to the next doubles, up to so many times the patience.
const LONGEST_PERIOD: u32 = 8;

#[derive(Clone, Copy)]
pub struct Timing {
    /// For a new lane to come up.
    pub patience: Duration,
    /// From a lane's end until we act on it. The connection may be ending, lane by lane.
    pub grace: Duration,
}

impl Timing {
    /// For this `DAPL_RAIL_TIMEOUT_MS`.
    pub fn from_timeout(timeout: Duration) -> Self {
        Self { patience: timeout, grace: timeout / 8 }
    }

    /// From the end of a try, which may have used up its patience, until the next.
    fn pause(&self, tries: u32) -> Duration {
        let period = 2_u32.saturating_pow(tries.saturating_sub(1)).min(LONGEST_PERIOD);
        self.patience * (period - 1)
    }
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
    Miss(usize, Ailment),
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
    /// When a request has had its time, or when we look whether to dial.
    due: Option<Instant>,
    /// Requests since the rail was last well, and when the pause after the latest ends.
    tries: u32,
    pause_ends: Option<Instant>,
    /// When the rail counts as missed, and why.
    blame: Option<(Instant, Ailment)>,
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

/// The peer has hung up one lane. Either it has died and the other rails cannot say so, or it has given up just that lane.
#[derive(Clone, Copy)]
struct HangUp {
    rail: usize,
    /// The peer counts as dead from then on, unless it is heard.
    verdict: Option<Instant>,
}

pub struct Bundle {
    pub ticket: u64,
    /// The rails that both sides have.
    pub shared: RailSet,
    awaited: RailSet,
    missed: RailSet,
    /// Those that have had a lane.
    connected: RailSet,
    hang_up: Option<HangUp>,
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
            connected: RailSet::default(),
            hang_up: None,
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

    pub fn is_established(&self) -> bool {
        self.phase == Phase::Established
    }

    pub fn is_over(&self) -> bool {
        self.phase == Phase::Over
    }

    /// The rails of each [`Action::Miss`] that no [`Action::Regain`] has followed.
    pub fn missed(&self) -> RailSet {
        self.missed
    }

    /// The rails for which [`Condition::Well`] would be news.
    pub fn doubted(&self) -> RailSet {
        RailSet::matching(|rail| self.missed.contains(rail) || self.lanes[rail].tries > 0)
    }

    pub fn working(&self) -> RailSet {
        self.connected.without(self.missed)
    }

    fn dial_lane(&mut self, rail: usize) {
        let lane = &mut self.lanes[rail];
        lane.stage = Stage::Requested;
        lane.generation += 1;
        lane.tries = lane.tries.saturating_add(1);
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
        let lane = &mut self.lanes[rail];
        lane.stage = Stage::Requested;
        lane.generation = generation;
        lane.due = Some(now + self.timing.patience);
        lane.tries = lane.tries.saturating_add(1);
        self.hang_up = None;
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
        let lane = &mut self.lanes[rail];
        if lane.stage == Stage::Up {
            return;
        }
        lane.stage = Stage::Up;
        lane.due = None;
        lane.blame = None;
        // A rail's first lane is presumed to be well.
        if lane.generation == 1 {
            lane.tries = 0;
        }
        self.connected.insert(rail);
        self.awaited.remove(rail);
        self.hang_up = None;
        if self.phase == Phase::Connecting {
            self.phase = Phase::Gathering(now + GATHERING);
        }
    }

    /// The lane has ended or could not be made, and is let go of.
    pub fn lane_down(&mut self, rail: usize, loss: Loss, now: Instant) {
        let Timing { patience, grace } = self.timing;
        let was_up = self.lanes[rail].stage == Stage::Up;
        self.end_try(rail, now);
        if was_up || self.phase == Phase::Connecting {
            self.last_loss = (rail, loss);
        }
        if was_up && loss == Loss::Closed {
            // A caller that lives dials again, in tries that are this far apart at most.
            let verdict = (!self.is_caller()).then(|| now + patience + 2 * grace);
            self.hang_up.get_or_insert(HangUp { rail, verdict });
        } else if loss == Loss::Refused
            && let Some(hang_up) = &mut self.hang_up
        {
            hang_up.verdict.get_or_insert(now + grace);
        }
    }

    fn end_try(&mut self, rail: usize, now: Instant) {
        let Timing { patience, grace } = self.timing;
        let is_caller = self.is_caller();
        let lane = &mut self.lanes[rail];
        lane.stage = Stage::Absent;
        lane.due = is_caller.then(|| now + grace);
        lane.pause_ends = Some(now + self.timing.pause(lane.tries));
        // A rail that was well gets one try, so a single stall is not worth a line.
        let blamed = now + if lane.tries == 0 { grace + patience } else { grace };
        if lane.blame.is_none_or(|(due, _)| blamed < due) {
            lane.blame = Some((blamed, Ailment::Silent));
        }
        self.awaited.remove(rail);
    }

    /// What the traffic has shown of the rail. It may be said more than once.
    pub fn assess(&mut self, rail: usize, condition: Condition, now: Instant) {
        let lane = &mut self.lanes[rail];
        match condition {
            Condition::Well if lane.stage == Stage::Up => {
                lane.tries = 0;
                lane.blame = None;
                if self.missed.contains(rail) {
                    self.missed.remove(rail);
                    self.actions.push_back(Action::Regain(rail));
                }
            }
            Condition::Ill(ailment) if !self.missed.contains(rail) => {
                let due = lane.blame.filter(|(_, it)| *it == ailment).map_or(now, |(due, _)| due);
                lane.blame = Some((due, ailment));
            }
            Condition::Well | Condition::Ill(_) | Condition::Unknown => {}
        }
    }

    fn has(&self, stage: Stage) -> bool {
        self.lanes.iter().any(|lane| lane.stage == stage)
    }

    /// Call it after each input and at the deadline, until it gives nothing.
    pub fn poll(&mut self, now: Instant, protocol: Protocol, resting: RailSet) -> Option<Action> {
        if self.actions.is_empty() {
            self.review(now, protocol, resting);
        }
        self.actions.pop_front()
    }

    fn review(&mut self, now: Instant, protocol: Protocol, resting: RailSet) {
        let (rail, loss) = self.last_loss;
        // The peer may already count on a lane that we have accepted.
        let has_lane = self.has(Stage::Up) || !self.is_caller() && self.has(Stage::Requested);
        let has_ended = protocol.has_ended;
        match self.phase {
            Phase::Connecting if !self.has(Stage::Requested) => self.finish(Action::Fail(loss)),
            Phase::Gathering(until) if self.awaited.is_empty() || until <= now || !self.has(Stage::Up) || has_ended => {
                self.establish(now);
            }
            Phase::Established if has_ended || !has_lane => self.finish(Action::End { rail, loss }),
            Phase::Established => self.maintain(now, protocol, resting),
            Phase::Connecting | Phase::Gathering(_) | Phase::Over => {}
        }
    }

    fn finish(&mut self, action: Action) {
        self.phase = Phase::Over;
        self.actions.push_back(action);
    }

    fn establish(&mut self, now: Instant) {
        self.phase = Phase::Established;
        let due = now + self.timing.patience;
        let is_caller = self.is_caller();
        for rail in self.shared.iter() {
            let lane = &mut self.lanes[rail];
            if lane.stage != Stage::Up {
                lane.blame.get_or_insert((due, Ailment::Silent));
            }
            if lane.stage == Stage::Requested || is_caller && lane.generation == 0 {
                lane.due = Some(due);
            }
        }
        self.actions.push_back(Action::Establish);
    }

    fn maintain(&mut self, now: Instant, protocol: Protocol, resting: RailSet) {
        if protocol.peer != Peer::Unheard {
            self.hang_up = None;
        }
        if let Some(HangUp { rail, verdict: Some(due) }) = self.hang_up
            && due <= now
        {
            return self.finish(Action::End { rail, loss: Loss::Closed });
        }
        for rail in self.shared.iter() {
            if self.lanes[rail].due.is_some_and(|due| due <= now) {
                self.renew(rail, now, protocol, resting);
            }
            if let Some((due, ailment)) = self.lanes[rail].blame
                && due <= now
            {
                self.blame(rail, ailment, now, protocol.peer);
            }
        }
    }

    fn renew(&mut self, rail: usize, now: Instant, protocol: Protocol, resting: RailSet) {
        let lane = self.lanes[rail];
        if lane.stage == Stage::Requested {
            self.end_try(rail, now);
            return self.actions.push_back(Action::Close(rail));
        }
        // A peer that is unheard may need this rail at once.
        let pause_ends = lane.pause_ends.filter(|end| now < *end && protocol.peer != Peer::Unheard);
        if pause_ends.is_some() {
            self.lanes[rail].due = pause_ends;
            return;
        }
        self.lanes[rail].due = Some(now + self.timing.patience);
        // Lanes that connect and carry nothing must not keep a connection alive for ever.
        if protocol.was_heard && !resting.contains(rail) {
            self.dial_lane(rail);
        }
    }

    fn blame(&mut self, rail: usize, ailment: Ailment, now: Instant, peer: Peer) {
        let is_news = !self.missed.contains(rail);
        self.lanes[rail].blame = (is_news && peer != Peer::Alive).then(|| (now + self.timing.grace, ailment));
        if is_news && peer == Peer::Alive {
            self.missed.insert(rail);
            self.actions.push_back(Action::Miss(rail, ailment));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Gathering(until) => Some(until),
            Phase::Established => {
                let lanes = self.shared.iter().map(|rail| &self.lanes[rail]);
                let times = lanes.flat_map(|lane| [lane.due, lane.blame.map(|(due, _)| due)]);
                times.chain([self.hang_up.and_then(|it| it.verdict)]).flatten().min()
            }
            Phase::Connecting | Phase::Over => None,
        }
    }
}
