//! What ties the parts together: each input, and then all that can go out.

use std::sync::Arc;

use dapl_core::transport::{MAX_RAILS, Segment};
use dapl_core::{Error, Result};
use dat_api::*;
use zerocopy::FromBytes;

use super::frame::*;
use super::lanes::{Lanes, TICKS_TO_LOSE, Wire};
use super::outbox::Outbox;
use super::requester::{Limits, Request, Requester, Way};
use super::responder::{GARBLED, Refusal, Responder};
use super::stripes::Speeds;
use crate::buffer::Buffer;
use crate::local::Local;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Closed,
    /// With the cause, or with none if a completion has it.
    Broken(&'static str),
}

/// What the peer has been sent of our counts.
#[derive(Default)]
struct Told {
    applied: u32,
    credit: u32,
    wanted: u32,
    answers: u32,
    is_shared: bool,
}

pub struct Connection {
    lanes: Lanes,
    speeds: Speeds,
    outbox: Outbox,
    requester: Requester,
    responder: Responder,
    told: Told,
    is_ack_urgent: bool,
    wanted_by_peer: u32,
    peer_is_shared: bool,
    /// The peer has closed after making so many frames, and we have waited so many ticks for them.
    closing: Option<(u32, u32)>,
    /// Since the last tick, and since [`Self::peer_has_run`].
    has_advanced: bool,
    was_heard: bool,
    /// The peer took nothing while a post waited, and has not been heard since.
    is_stalled: bool,
    end: Option<End>,
}

impl Connection {
    pub fn new(limits: Limits) -> Result<Self> {
        Ok(Self {
            lanes: Lanes::default(),
            speeds: Speeds::default(),
            outbox: Outbox::new().map_err(|_| Error::NO_MEMORY)?,
            requester: Requester::new(limits)?,
            responder: Responder::new()?,
            told: Told::default(),
            is_ack_urgent: false,
            wanted_by_peer: 0,
            peer_is_shared: false,
            closing: None,
            has_advanced: false,
            was_heard: false,
            is_stalled: false,
            end: None,
        })
    }

    /// What [`Wire::send`] gets parts of.
    pub fn frames(&self) -> &Arc<Buffer<{ WINDOW * FRAME }>> {
        &self.outbox.memory
    }

    pub fn end(&self) -> Option<End> {
        self.end
    }

    fn is_closing(&self) -> bool {
        self.closing.is_some()
    }

    pub fn rails(&self) -> impl Iterator<Item = usize> + use<> {
        self.lanes.rails()
    }

    pub fn is_fenced(&self, rail: usize, generation: u32) -> bool {
        self.lanes.is_fenced(rail, generation)
    }

    /// A lane that is not fenced has been connected.
    pub fn join(&mut self, rail: usize, generation: u32, wire: &mut impl Wire) {
        self.lose(rail, generation - 1, wire);
        self.lanes.join(rail, generation);
    }

    /// Gives up the rail's lanes up to this generation. What they may not have carried goes again.
    pub fn lose(&mut self, rail: usize, generation: u32, wire: &mut impl Wire) {
        if self.lanes.is_fenced(rail, generation) {
            return;
        }
        wire.cut(rail, generation);
        if self.lanes.fence(rail, generation) {
            self.speeds.forget(rail);
            self.outbox.take_back(rail);
            self.requester.stripes.take_back(rail);
            self.lanes.tell();
        }
    }

    fn heed(&mut self, fences: &Fences, wire: &mut impl Wire) {
        fences.iter().enumerate().for_each(|(rail, fence)| self.lose(rail, fence.get(), wire));
    }

    /// # Safety
    /// The segments are those of a post in progress.
    pub unsafe fn post(&mut self, request: Request, segments: &[Segment]) {
        // SAFETY: the caller's promise.
        unsafe { self.requester.push(request, segments) };
    }

    /// A measure of what has yet to reach a lane, and is worth waiting for.
    pub fn unsent(&self) -> u64 {
        let is_hopeless = self.is_stalled || self.end.is_some() || self.requester.awaits_receive();
        if is_hopeless { 0 } else { self.requester.unsent() }
    }

    pub fn note_stall(&mut self) {
        self.is_stalled = true;
    }

    /// The lane's posts up to this one have succeeded.
    pub fn complete(&mut self, rail: usize, number: u16, local: &Local, wire: &impl Wire) {
        self.lanes.complete(rail, number);
        if self.requester.stripes.uses(rail) {
            self.requester.stripes.complete(rail, &self.lanes, &mut self.speeds, local, wire);
            self.has_advanced = true;
        }
    }

    /// A device has refused the memory of the transfer in progress. No other rail would take it.
    pub fn fail_transfer(&mut self, rail: usize, status: DAT_DTO_COMPLETION_STATUS) {
        if self.requester.stripes.uses(rail) {
            self.requester.fail(status);
        }
    }

    pub fn receive(&mut self, rail: usize, bytes: &[u8], local: &mut Local, wire: &mut impl Wire) {
        if self.end.is_some() {
            if Prefix::ref_from_prefix(bytes).is_ok_and(|(prefix, _)| prefix.verdict != verdict::OPEN) {
                self.closing = Some((0, 0));
            }
            return;
        }
        self.lanes.hear(rail);
        self.was_heard = true;
        self.is_stalled = false;
        if let Err((verdict, cause)) = self.take(rail, bytes, local, wire) {
            self.finish(End::Broken(cause), verdict, local, wire);
        }
    }

    fn take(
        &mut self,
        rail: usize,
        bytes: &[u8],
        local: &mut Local,
        wire: &mut impl Wire,
    ) -> std::result::Result<(), Refusal> {
        let (prefix, _) = Prefix::ref_from_prefix(bytes).map_err(|_| GARBLED)?;
        let (number, applied, credit) = (prefix.number.get(), prefix.applied.get(), prefix.credit.get());
        if is_after(applied, self.outbox.acknowledged) {
            if applied.wrapping_sub(self.outbox.acknowledged) > self.outbox.made.wrapping_sub(self.outbox.acknowledged)
            {
                return Err(GARBLED);
            }
            (self.outbox.acknowledged, self.has_advanced) = (applied, true);
        }
        if is_after(credit, self.requester.credit) {
            self.requester.credit = credit;
        }
        if prefix.kind == kind::STATE {
            let (state, _) = State::ref_from_prefix(bytes).map_err(|_| GARBLED)?;
            self.hear(rail, state, local, wire);
            return Ok(());
        }
        local.count(rail, bytes.len().saturating_sub(HEADER));
        if number != self.responder.applied {
            return self.responder.keep(number, bytes);
        }
        self.apply(bytes, local, wire)?;
        while let Some((place, frame)) = self.responder.take_next() {
            let outcome = self.apply(&frame, local, wire);
            self.responder.give_back(place, frame);
            outcome?;
        }
        Ok(())
    }

    fn apply(&mut self, frame: &[u8], local: &mut Local, wire: &mut impl Wire) -> std::result::Result<(), Refusal> {
        let (header, payload) = Header::ref_from_prefix(frame).map_err(|_| GARBLED)?;
        // The consumer may reuse the memory at once, so nothing of this write may still be on its way.
        if header.prefix.flags & COMMIT != 0 {
            self.heed(&Commit::ref_from_bytes(payload).map_err(|_| GARBLED)?.fences, wire);
        }
        self.is_ack_urgent |= header.prefix.flags & URGENT != 0;
        self.responder.apply(header, payload, local)
    }

    fn hear(&mut self, rail: usize, state: &State, local: &mut Local, wire: &mut impl Wire) {
        self.peer_is_shared = state.prefix.flags & SHARED != 0;
        if is_after(state.wanted.get(), self.wanted_by_peer) {
            self.wanted_by_peer = state.wanted.get();
        }
        if let Some(lane) = self.lanes.get(rail).filter(|_| state.prefix.flags & URGENT != 0) {
            lane.owes.get_or_insert(false);
        }
        self.heed(&state.fences, wire);
        self.requester.hear_answer(
            state.answers.get(),
            state.answer,
            self.outbox.made,
            (&self.lanes, &mut self.speeds),
            local,
        );
        let status = match state.prefix.verdict {
            verdict::OPEN => return,
            verdict::CLOSED => return self.closing = self.closing.or(Some((state.prefix.number.get(), 0))),
            verdict::NO_ACCESS => DAT_DTO_ERR_REMOTE_ACCESS,
            _ => DAT_DTO_ERR_REMOTE_RESPONDER,
        };
        self.requester.complete(self.outbox.acknowledged, local);
        let has_told = self.requester.end_oldest(status, local);
        self.end = Some(End::Broken(if has_told { "" } else { "the peer could not make sense of us" }));
    }

    fn credit(&self, local: &Local) -> u32 {
        self.responder.messages.wrapping_add(local.receives.own.len() as u32)
    }

    fn prefix(&self, local: &Local) -> Prefix {
        Prefix { applied: self.responder.applied.into(), credit: self.credit(local).into(), ..Prefix::default() }
    }

    fn state(&self, flags: u8, verdict: u8, local: &Local) -> State {
        let flags = flags | if local.receives.is_shared() { SHARED } else { 0 };
        let prefix =
            Prefix { kind: kind::STATE, flags, verdict, number: self.outbox.made.into(), ..self.prefix(local) };
        let Responder { answers, answer, .. } = self.responder;
        let (wanted, fences) = (self.requester.wanted.into(), self.lanes.fences());
        State { prefix, wanted, answers: answers.into(), answer, fences }
    }

    /// Follows every input.
    pub fn transmit(&mut self, local: &mut Local, wire: &mut impl Wire) {
        if self.end.is_some() {
            return;
        }
        // A shared queue gives up a receive only for a message that waits.
        if is_after(self.wanted_by_peer, self.credit(local)) {
            local.receives.hold();
        }
        let (prefix, made) = (self.prefix(local), self.outbox.made);
        let Self { outbox, lanes, speeds, requester, .. } = self;
        requester.advance(&mut Way { outbox, lanes, speeds, wire, prefix }, local);
        outbox.send(lanes, speeds, local, wire);
        if self.outbox.made != made {
            (self.told.applied, self.told.credit, self.is_ack_urgent) =
                (prefix.applied.get(), prefix.credit.get(), false);
        }
        local.status.awaits_receive.set(self.requester.awaits_receive().into());
        if let Some(status) = self.requester.complete(self.outbox.acknowledged, local) {
            // Its other pieces must be over before its memory is the consumer's again.
            self.finish(End::Broken(""), verdict::CLOSED, local, wire);
            (0..MAX_RAILS).for_each(|rail| self.cut_if_moving(rail, wire));
            self.requester.end_oldest(status, local);
        } else if self.closing.is_some_and(|(made, ticks)| made == self.responder.applied || ticks > TICKS_TO_LOSE) {
            self.end = Some(End::Closed);
        } else {
            self.send_states(local, wire);
        }
    }

    fn cut_if_moving(&mut self, rail: usize, wire: &mut impl Wire) {
        if self.requester.stripes.uses(rail) {
            self.lose(rail, u32::MAX, wire);
        }
    }

    fn has_news(&self, local: &Local) -> bool {
        let (told, credit) = (&self.told, self.credit(local));
        let is_short = told.credit.wrapping_sub(self.responder.messages) < credit.wrapping_sub(told.credit);
        self.is_ack_urgent
            || self.responder.applied.wrapping_sub(told.applied) >= WINDOW as u32 / 2
            || self.responder.answers != told.answers
            || self.peer_is_shared && self.requester.wanted != told.wanted
            || local.receives.is_shared() != told.is_shared
            || is_short
    }

    fn send_states(&mut self, local: &Local, wire: &mut impl Wire) {
        if self.has_news(local)
            && self.lanes.rails().all(|rail| self.lanes.get(rail).is_some_and(|lane| lane.owes.is_none()))
            && let Some(lane) = self.lanes.favourite().and_then(|rail| self.lanes.get(rail))
        {
            lane.owes = Some(false);
        }
        for rail in self.lanes.rails() {
            let has_room = self.lanes.has_room(rail);
            let Some(is_urgent) = self.lanes.get(rail).and_then(|lane| lane.owes.take_if(|_| has_room)) else {
                continue;
            };
            let state = self.state(if is_urgent { URGENT } else { 0 }, verdict::OPEN, local);
            wire.send_state(self.lanes.post(rail, false), &state);
            let (applied, credit, is_shared) = (self.responder.applied, self.credit(local), local.receives.is_shared());
            self.told =
                Told { applied, credit, wanted: self.requester.wanted, answers: self.responder.answers, is_shared };
            self.is_ack_urgent = false;
        }
    }

    /// Says goodbye on every lane.
    fn finish(&mut self, end: End, verdict: u8, local: &Local, wire: &mut impl Wire) {
        self.end = Some(end);
        let state = self.state(0, verdict, local);
        self.lanes.rails().for_each(|rail| wire.send_state(self.lanes.post(rail, true), &state));
    }

    /// Ends it at the consumer's wish.
    pub fn close(&mut self, local: &Local, wire: &mut impl Wire) {
        if self.end.is_none() {
            self.finish(End::Closed, verdict::CLOSED, local, wire);
        }
    }

    /// No lane is left, and none is to come.
    pub fn abandon(&mut self, end: End) -> End {
        *self.end.get_or_insert(if self.is_closing() { End::Closed } else { end })
    }

    /// Whether waiting could do no more to get our goodbye to the peer.
    pub fn has_parted(&self) -> bool {
        self.is_closing() || self.lanes.is_any_drained() || self.lanes.rails().next().is_none()
    }

    /// Every lane has been cut.
    pub fn flush(&mut self, local: &Local) {
        while self.requester.end_oldest(DAT_DTO_ERR_FLUSHED, local) {}
    }

    /// Whether it needs [`Self::tick`].
    pub fn is_busy(&self) -> bool {
        self.end.is_none() && (!self.requester.is_idle() || self.lanes.is_asking() || self.is_closing())
    }

    pub fn tick(&mut self, wire: &mut impl Wire) {
        let is_stuck = |rail| self.requester.stripes.uses(rail) && !self.lanes.was_alive(rail);
        let has_stalled = !self.requester.is_idle() && (!self.has_advanced || self.lanes.rails().any(is_stuck));
        self.has_advanced = false;
        for (rail, generation) in self.lanes.tick().into_iter().enumerate() {
            generation.inspect(|generation| self.lose(rail, *generation, wire));
        }
        if has_stalled || self.lanes.is_asking() {
            self.lanes.ask();
        }
        self.closing.iter_mut().for_each(|(_, ticks)| *ticks += 1);
    }

    /// Whether the peer's process has said anything since the last call. It is asked to.
    pub fn peer_has_run(&mut self) -> bool {
        self.lanes.ask();
        std::mem::take(&mut self.was_heard)
    }

    /// Gives the rail's device something to fail on, if the peer is gone.
    pub fn probe(&mut self, rail: usize, wire: &mut impl Wire) {
        if self.end.is_none() && self.lanes.has_room(rail) {
            // A piece does as well. After an empty write, Soft-RoCE would refuse to answer an earlier read again.
            if !self.requester.stripes.uses(rail) {
                wire.transfer(self.lanes.post(rail, true), false, Segment::default(), Default::default());
            }
            self.lanes.ask();
        }
    }
}
