//! The core's queue pair. Its connection shows whether it is plain, or runs over lanes.

use std::sync::Arc;

use dapl_core::transport::*;
use dapl_core::{Error, Result, Status};
use dapl_emulation::drain::drain;
use dapl_emulation::receives::Starved;
use dapl_os::{Guard, Lock};
use dat_api::*;

use crate::fabric::{Domain, Fabric, Part, PerRail, Shape, Tag, each};
use crate::lane::{Frames, Lane, Lanes, Stage};
use crate::local::Local;
use crate::memory::Registered;
use crate::plain::Plain;
use crate::protocol::{self, Connection, End, Limits};

enum Mode<T: Transport> {
    Unconnected,
    Plain(Plain<T>),
    Striped(Box<Striped<T>>),
}

struct Striped<T: Transport> {
    connection: Connection,
    wire: Lanes<T>,
    /// The connector has been told of its end.
    has_ended: bool,
}

struct State<T: Transport> {
    mode: Mode<T>,
    local: Local,
    is_halted: bool,
}

pub struct Channel<T: Transport> {
    state: Lock<State<T>>,
    /// In the engine's table.
    pub place: usize,
    pub number: u32,
    owner: Owner,
    pub shape: Shape,
    pub status: Status,
    pub domain: Arc<Domain<T>>,
    fabric: Arc<Fabric<T>>,
}

impl<T: Transport> Striped<T> {
    fn lose(&mut self, rail: usize) {
        if let Some(generation) = self.wire.lanes[rail].as_ref().map(|lane| lane.generation) {
            self.connection.lose(rail, generation, &mut self.wire);
        }
    }

    fn raise(&mut self, rail: usize) {
        if let Some(lane) = self.wire.lanes[rail].as_mut().filter(|lane| lane.stage == Stage::Connecting) {
            lane.stage = Stage::Up;
            self.connection.join(rail, lane.generation, &mut self.wire);
        }
    }

    fn complete(&mut self, rail: usize, (is_receive, number): (bool, u16), completion: Completion, local: &mut Local) {
        let Some(lane) = self.wire.lanes[rail].as_ref().filter(|lane| lane.stage != Stage::Cut) else { return };
        match completion.status {
            DAT_DTO_SUCCESS if is_receive => {
                // SAFETY: it has completed. Only the connector drops a lane, and the receive is posted again below.
                let bytes = unsafe { lane.received(number, completion.length) };
                // A message may overtake the news that its lane is connected.
                self.raise(rail);
                self.connection.receive(rail, bytes, local, &mut self.wire);
                if self.wire.lanes[rail]
                    .as_ref()
                    .is_some_and(|it| it.stage == Stage::Up && it.post_receive(number).is_err())
                {
                    self.lose(rail);
                }
            }
            DAT_DTO_SUCCESS => self.connection.complete(rail, number, local, &self.wire),
            // A notice follows, which tells a peer that hung up from one that was lost.
            DAT_DTO_ERR_FLUSHED if !lane.part.transport().info().fails_silently => {}
            status => {
                if !is_receive && matches!(status, DAT_DTO_ERR_REMOTE_ACCESS | DAT_DTO_ERR_LOCAL_PROTECTION) {
                    self.connection.fail_transfer(rail, status);
                }
                self.lose(rail);
            }
        }
    }
}

impl<T: Transport> Channel<T> {
    pub fn new(
        local: Local,
        place: usize,
        owner: Owner,
        shape: Shape,
        domain: Arc<Domain<T>>,
        fabric: Arc<Fabric<T>>,
    ) -> Self {
        let (number, status) = (local.number, local.status.clone());
        let state = Lock::new(State { mode: Mode::Unconnected, local, is_halted: false });
        Self { state, place, number, owner, shape, status, domain, fabric }
    }

    /// Does all that can be done after an input.
    fn settle(&self, mut state: Guard<State<T>>) {
        let State { mode, local, is_halted } = &mut *state;
        match mode {
            _ if *is_halted => while local.end_receive(DAT_DTO_ERR_FLUSHED, 0, Received::Plain) {},
            Mode::Unconnected => {}
            Mode::Plain(plain) => plain.feed(local),
            Mode::Striped(it) => {
                it.connection.transmit(local, &mut it.wire);
                while std::mem::take(&mut it.wire.has_refused) {
                    let is_cut =
                        it.wire.lanes.each_ref().map(|lane| lane.as_ref().is_some_and(|it| it.stage == Stage::Cut));
                    (0..MAX_RAILS).filter(|rail| is_cut[*rail]).for_each(|rail| it.lose(rail));
                    it.connection.transmit(local, &mut it.wire);
                }
                let has_ended = it.connection.end().is_some() && !std::mem::replace(&mut it.has_ended, true);
                if std::mem::take(&mut it.wire.has_cut) || has_ended {
                    self.fabric.tell_connector(self.number);
                }
                if it.connection.is_busy() {
                    self.fabric.ask_for_ticks();
                }
            }
        }
    }

    /// Gives nothing unless the connection runs over lanes.
    fn change<R>(&self, change: impl FnOnce(&mut Striped<T>, &mut Local) -> R) -> Option<R> {
        let mut state = self.state.lock();
        let State { mode: Mode::Striped(striped), local, .. } = &mut *state else { return None };
        let outcome = change(striped, local);
        self.status.working_rails.set(striped.connection.rails().map(|rail| 1 << rail).sum());
        self.settle(state);
        Some(outcome)
    }

    /// # Safety
    /// The request is that of a post in progress.
    pub unsafe fn post<Outer>(&self, request: &Request<Outer>) -> Result<()>
    where
        Outer: Transport<Window = Registered<T::Window>, Route = T::Route>,
    {
        let mut state = self.state.lock();
        match (&mut state.mode, protocol::Request::of(request)) {
            (Mode::Plain(plain), _) => return plain.post(request),
            // SAFETY: the caller's promise.
            (Mode::Striped(striped), Some(own)) => unsafe { striped.connection.post(own, request.segments) },
            _ => return Err(Error::state(DAT_INVALID_STATE_EP_UNCONNECTED)),
        }
        self.settle(state);
        Ok(())
    }

    fn unsent(&self) -> u64 {
        match &self.state.lock().mode {
            Mode::Striped(it) => it.connection.unsent(),
            _ => 0,
        }
    }

    /// Runs `progress` until what was posted has reached the lanes.
    pub fn drain(&self, progress: impl Fn()) {
        let push = || {
            progress();
            self.unsent()
        };
        if self.unsent() > 0 && !drain(push) {
            self.change(|it, _| it.connection.note_stall());
        }
    }

    pub fn post_receive(&self, id: u64, segments: &[Segment]) {
        let mut state = self.state.lock();
        state.local.receives.own.push(id, segments);
        self.settle(state);
    }

    /// Takes this completion and all that `more` gives, and answers them together.
    pub fn complete(&self, rail: usize, first: Completion, more: impl Iterator<Item = Completion>) {
        let mut state = self.state.lock();
        for completion in std::iter::once(first).chain(more) {
            let (tag, is_receive, number) = Tag::of(completion.id);
            match &mut *state {
                State { mode: Mode::Plain(plain), local, .. } if plain.part.tag == tag => {
                    plain.complete(is_receive, number, completion, local)
                }
                State { mode: Mode::Striped(it), local, .. }
                    if it.wire.lanes[rail].as_ref().is_some_and(|it| it.part.tag == tag) =>
                {
                    it.complete(rail, (is_receive, number), completion, local)
                }
                _ => {}
            }
        }
        self.settle(state);
    }

    /// One of its queue pairs has failed, or its peer has hung up.
    pub fn hear_of_end(&self, rail: usize, tag: Tag, was_closed: bool) {
        if matches!(&self.state.lock().mode, Mode::Plain(plain) if plain.part.tag == tag) {
            self.notify(was_closed);
        }
        self.change(|it, _| {
            if let Some(lane) = it.wire.lanes[rail].as_mut().filter(|it| it.part.tag == tag && it.stage != Stage::Cut) {
                lane.was_closed = was_closed;
                it.lose(rail);
            }
        });
    }

    fn notify(&self, was_closed: bool) {
        let notice = if was_closed { Notice::PeerClosed } else { Notice::QueuePairFailed };
        self.fabric.notices.push(notice(self.owner, self.number));
    }

    /// The rail's port is down. Returns whether the connection can do without it.
    pub fn leave_rail(&self, rail: usize) -> bool {
        let leave = |it: &mut Striped<T>, _: &mut Local| {
            it.connection.rails().any(|other| other != rail).then(|| it.lose(rail)).is_some() || it.has_ended
        };
        self.change(leave)
            .unwrap_or_else(|| !matches!(&self.state.lock().mode, Mode::Plain(it) if it.part.rail == rail))
    }

    pub fn tick(&self) {
        self.change(|it, _| it.connection.tick(&mut it.wire));
    }

    pub fn peer_may_run(&self) -> bool {
        self.change(|it, _| it.connection.peer_has_run())
            .or_else(|| self.plain_pair().map(|it| T::peer_may_run(&it)))
            .unwrap_or(true)
    }

    pub fn plain_pair(&self) -> Option<Arc<T::QueuePair>> {
        if let Mode::Plain(plain) = &self.state.lock().mode { Some(plain.part.pair.clone()) } else { None }
    }

    /// The first half of a halt.
    pub fn say_goodbye(&self) {
        self.change(|it, local| it.connection.close(local, &mut it.wire));
    }

    pub fn has_parted(&self) -> bool {
        self.change(|it, _| it.connection.has_parted()).unwrap_or(true)
    }

    pub fn halt(&self) {
        let mut state = self.state.lock();
        let State { mode, local, is_halted } = &mut *state;
        *is_halted = true;
        match mode {
            Mode::Unconnected => {}
            Mode::Plain(Plain { part, .. }) => part.transport().halt(&part.pair),
            Mode::Striped(striped) => {
                striped.wire.lanes.iter_mut().flatten().for_each(|lane| _ = lane.cut());
                striped.connection.flush(local);
            }
        }
        self.settle(state);
    }
}

/// What the connector does with it.
impl<T: Transport> Channel<T> {
    pub fn become_plain(&self, part: Part<T>) -> Result<()> {
        let (plain, mut state) = (Plain::new(part)?, self.state.lock());
        state.mode = Mode::Plain(plain);
        self.settle(state);
        Ok(())
    }

    pub fn become_striped(&self, inline: u32) -> Result<Frames> {
        let connection =
            Connection::new(Limits { requests: self.shape.requests, segments: self.shape.request_segments, inline })?;
        let (frames, wire) =
            (connection.frames().clone(), Lanes { lanes: PerRail::default(), has_refused: false, has_cut: false });
        self.state.lock().mode = Mode::Striped(Box::new(Striped { connection, wire, has_ended: false }));
        Ok(frames)
    }

    /// The rail has no lane. Returns whether it takes this one, which it does unless that is out of date.
    pub fn add_lane(&self, lane: Lane<T>) -> bool {
        let rail = lane.part.rail;
        let add = |it: &mut Striped<T>, _: &mut Local| {
            (!it.connection.is_fenced(rail, lane.generation)).then(|| it.wire.lanes[rail] = Some(lane))
        };
        self.change(add).flatten().is_some()
    }

    pub fn raise_lane(&self, rail: usize) {
        self.change(|it, _| {
            it.wire.lanes[rail].iter().for_each(|lane| self.status.path.set(lane.part.status.path.get()));
            it.raise(rail);
        });
    }

    pub fn remove_lane(&self, rail: usize) -> Option<Lane<T>> {
        self.change(|it, _| {
            it.lose(rail);
            it.wire.lanes[rail].take()
        })?
    }

    pub fn probe(&self, rail: usize) {
        self.change(|it, _| it.connection.probe(rail, &mut it.wire));
    }

    pub fn survey(&self) -> (PerRail<Stage>, Option<End>) {
        let survey = |it: &mut Striped<T>, _: &mut Local| {
            let mut stages = PerRail::default();
            each(&it.wire.lanes).for_each(|(rail, lane)| stages[rail] = Some(lane.stage));
            (stages, it.connection.end())
        };
        self.change(survey).unwrap_or_default()
    }

    /// Has the core end the connection: as the protocol has ended it, or else like this. Returns which it is.
    pub fn conclude(&self, end: End) -> End {
        let conclude = |it: &mut Striped<T>, _: &mut Local| {
            it.has_ended = true;
            it.connection.abandon(end)
        };
        let end = self.change(conclude).unwrap_or(end);
        self.notify(end == End::Closed);
        end
    }
}

impl<T: Transport> Starved for Channel<T> {
    fn retry_receive(&self) {
        let mut state = self.state.lock();
        state.local.receives.is_waiting = false;
        self.settle(state);
    }
}
