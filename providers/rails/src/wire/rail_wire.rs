//! The wire itself. Its inputs are the lanes' receives and completions, their coming and going, and ticks.
//!
//! A turn of the protocol must follow each input. That takes the frames that have come, and ends in a flush, which posts
//! whatever can go out.

use dapl_cm::rails::RailSet;
use dapl_core::transport::{Access, Segment};
use dapl_core::{Error, Result, Status};
use dapl_emulation::frame::{HEADER, Header, WORD, kind};
use dapl_emulation::keys::KeyCache;
use dapl_emulation::wire::{Advance, Fault, Fetch, Outcome, Registered, Wire, expect};
use dapl_os::{Source, Target};
use dat_api::*;
use zerocopy::{FromBytes, IntoBytes};

use super::inbox::Inbox;
use super::lanes::{Direction, Lanes, Owed, QueuePairs, TICKS_TO_LOSE};
use super::outbox::{Outbox, Packets};
use super::packet::*;
use super::rendezvous::{Granter, Mover};
use super::speeds::Speeds;

/// From this length of a message on, the round trip of a rendezvous costs less than two copies.
const LEAST_DIRECT: u32 = 64 << 10;

/// What the peer has been sent of our counts.
struct Told {
    consumed: u32,
    grants: u32,
    pushes: u32,
}

/// The peer has hung up.
struct Goodbye {
    /// The packets that it made, some of which may still be on other lanes.
    made: u32,
    ticks_waited: u32,
}

pub struct RailWire<Q> {
    pub queue_pairs: Q,
    lanes: Lanes,
    speeds: Speeds,
    outbox: Outbox,
    inbox: Inbox,
    mover: Mover,
    granter: Granter,
    /// How many of the peer's requests are done, and how many of ours the peer's states have said are.
    done: u32,
    peer_done: Option<u32>,
    told: Told,
    /// Something of ours has got through since the last tick.
    has_advanced: bool,
    violation: Option<Fault>,
    goodbye: Option<Goodbye>,
    is_closed: bool,
    status: Status,
}

impl<Q: QueuePairs> RailWire<Q> {
    /// Every count starts from `first`, as the peer's must.
    pub fn new(queue_pairs: Q, status: Status, first: u32) -> Result<Self> {
        Ok(Self {
            queue_pairs,
            lanes: Lanes::starting_at(first.into()),
            speeds: Speeds::default(),
            outbox: Outbox::starting_at(first).map_err(|_| Error::NO_MEMORY)?,
            inbox: Inbox::starting_at(first)?,
            mover: Mover::starting_at(first),
            granter: Granter::starting_at(first),
            done: first,
            peer_done: None,
            told: Told { consumed: first, grants: first, pushes: first },
            has_advanced: false,
            violation: None,
            goodbye: None,
            is_closed: false,
            status,
        })
    }

    /// What [`QueuePairs::send`] gets parts of.
    pub fn packets(&self) -> &Packets {
        &self.outbox.memory
    }

    pub fn rails(&self) -> RailSet {
        self.lanes.rails()
    }

    pub fn is_fenced(&self, rail: usize, generation: u64) -> bool {
        self.lanes.is_fenced(rail, generation)
    }

    /// A lane that is not fenced has been connected.
    pub fn join(&mut self, rail: usize, generation: u64) {
        self.lose(rail, generation - 1);
        self.lanes.join(rail, generation);
    }

    /// Gives up the rail's lanes up to this generation. What they may not have carried goes again.
    pub fn lose(&mut self, rail: usize, generation: u64) {
        if self.lanes.is_fenced(rail, generation) {
            return;
        }
        self.queue_pairs.cut(rail, generation);
        if self.lanes.fence(rail, generation) {
            self.speeds.forget(rail);
            self.outbox.take_back(rail);
            if let Some(transfer) = &mut self.mover.transfer {
                transfer.stripes.take_back(rail);
            }
            self.lanes.ask_anew();
        }
    }

    fn lose_present_lane(&mut self, rail: usize) {
        if let Some(generation) = self.lanes.generation(rail) {
            self.lose(rail, generation);
        }
    }

    /// The lane's posts have succeeded, up to the one whose number ends in these bits.
    pub fn complete(&mut self, rail: usize, low_bits: u16) {
        self.lanes.complete(rail, low_bits);
        if let Some(transfer) = self.mover.transfer.as_mut().filter(|it| it.stripes.uses(rail)) {
            transfer.stripes.complete(rail, &self.lanes, &mut self.speeds, &self.status, self.queue_pairs.now());
            self.has_advanced = true;
        }
    }

    /// The rail's device has refused some memory, which can only be a transfer's.
    pub fn fail_transfer(&mut self, rail: usize, status: DAT_DTO_COMPLETION_STATUS) {
        if let Some(transfer) = self.mover.transfer.as_mut().filter(|it| it.stripes.uses(rail)) {
            transfer.failure = Some(status);
        }
    }

    /// A lane has brought this message.
    pub fn receive(&mut self, rail: usize, bytes: &[u8]) {
        self.lanes.note_receive(rail);
        if let Err(violation) = self.handle_message(rail, bytes) {
            self.violation = Some(violation);
        }
    }

    fn handle_message(&mut self, rail: usize, bytes: &[u8]) -> Outcome {
        const TOO_SHORT: Fault = Fault::Violation("a message on a lane is too short");
        let (prefix, frame) = Prefix::ref_from_prefix(bytes).or(Err(TOO_SHORT))?;
        self.has_advanced |= self.outbox.acknowledge(prefix.consumed.get())?;
        if prefix.flags.get() & STATE != 0 {
            return self.handle_state(rail, State::ref_from_prefix(bytes).or(Err(TOO_SHORT))?.0);
        }
        self.status.rail_bytes[rail].add(frame.len().saturating_sub(HEADER) as u64);
        self.inbox.keep(prefix.number.get(), frame)
    }

    fn handle_state(&mut self, rail: usize, state: &State) -> Outcome {
        let flags = state.prefix.flags.get();
        if flags & URGENT != 0 {
            self.lanes.owe_state(rail);
        }
        // The consumer may reuse the memory of a write as soon as it counts as pushed, so no lane that the peer has
        // given up may still bring a piece of it.
        for (rail, fence) in state.fences.iter().enumerate() {
            self.lose(rail, fence.get());
        }
        if is_after(state.pushes.get(), self.granter.pushes) {
            expect(state.pushes.get() == self.granter.grants, "it wrote what was not granted")?;
            self.granter.pushes = state.pushes.get();
        }
        if flags & CLOSED != 0 {
            self.peer_done = Some(state.done.get());
            self.goodbye.get_or_insert(Goodbye { made: state.prefix.number.get(), ticks_waited: 0 });
        } else if is_after(state.grants.get(), self.mover.grants) {
            expect(self.mover.transfer.is_none(), "it granted a write during another transfer")?;
            self.mover.grants = state.grants.get();
            // The offer is gone if the peer has refused the write since.
            if let Some(source) = self.outbox.take_offer(state.grant.packet.get()) {
                let request = state.done.get();
                self.mover.start(Direction::Write, request, source, state.grant.target, &self.lanes, &mut self.speeds);
            }
        }
        Ok(())
    }

    fn state(&self, flags: u32) -> State {
        State {
            prefix: Prefix {
                flags: (STATE | flags).into(),
                number: self.outbox.made.into(),
                consumed: self.inbox.consumed.into(),
            },
            done: self.done.into(),
            grants: self.granter.grants.into(),
            grant: self.granter.grant,
            pushes: self.mover.pushes.into(),
            fences: self.lanes.fences(),
        }
    }

    /// Whether the peer needs a state, although it has not asked for one.
    fn has_news(&self) -> bool {
        self.inbox.consumed.wrapping_sub(self.told.consumed) >= WINDOW as u32 / 2
            || self.granter.grants != self.told.grants
            || self.mover.pushes != self.told.pushes
    }

    fn send_states(&mut self) {
        if !self.lanes.owes_state() {
            let Some(rail) = self.has_news().then(|| self.lanes.favourite()).flatten() else { return };
            self.lanes.owe_state(rail);
        }
        for rail in self.lanes.rails().iter() {
            let state = match self.lanes.take_owed(rail) {
                Owed::Nothing => continue,
                Owed::Plain => self.state(0),
                Owed::Urgent => self.state(URGENT),
            };
            self.queue_pairs.send_state(self.lanes.post(rail, false), &state);
            self.told = Told { consumed: self.inbox.consumed, grants: self.granter.grants, pushes: self.mover.pushes };
        }
    }

    /// The next packet's payload is in place.
    fn push(&mut self, frame: &Header, payload: usize, offer: Option<Registered>) {
        self.outbox.push(frame, payload, self.inbox.consumed, offer);
        self.told.consumed = self.inbox.consumed;
    }

    /// Says goodbye on every lane, and ends our transfer, so that no device touches the memory of our requests any more.
    ///
    /// Gives how many of our requests the peer had finished when it hung up, if it has.
    pub fn close(&mut self) -> Option<u32> {
        if !self.is_closed && self.goodbye.is_none() {
            let state = self.state(CLOSED);
            for rail in self.lanes.rails().iter() {
                self.queue_pairs.send_state(self.lanes.post(rail, true), &state);
            }
        }
        self.is_closed = true;
        for rail in RailSet::matching(|rail| self.mover.uses(rail)).iter() {
            self.lose_present_lane(rail);
        }
        self.mover.transfer = None;
        self.peer_done
    }

    pub fn peer_has_closed(&self) -> bool {
        self.goodbye.is_some()
    }

    /// Whether waiting could do no more to get our last packets and our goodbye to the peer.
    pub fn has_parted(&self) -> bool {
        let is_delivered = self.lanes.is_any_drained() && self.outbox.is_delivered(&self.lanes);
        is_delivered || self.peer_has_closed() || self.lanes.rails().is_empty()
    }

    fn awaits_peer(&self) -> bool {
        !self.outbox.is_empty() || self.mover.transfer.is_some()
    }

    /// Whether it needs [`Self::tick`].
    pub fn is_busy(&self) -> bool {
        !self.is_closed && (self.awaits_peer() || self.lanes.is_asking() || self.peer_has_closed())
    }

    pub fn tick(&mut self) {
        let is_stuck = |rail| self.mover.uses(rail) && !self.lanes.was_alive(rail);
        let has_stalled = self.awaits_peer() && (!self.has_advanced || self.lanes.rails().iter().any(is_stuck));
        self.has_advanced = false;
        for rail in self.lanes.tick().iter() {
            self.lose_present_lane(rail);
        }
        if has_stalled || self.lanes.is_asking() {
            self.lanes.ask();
        }
        if let Some(goodbye) = &mut self.goodbye {
            goodbye.ticks_waited += 1;
        }
    }

    #[cfg(test)]
    pub fn ask_for_state(&mut self) {
        self.lanes.ask();
    }

    /// Gives the rail's device something to fail on, if the peer is gone.
    pub fn probe(&mut self, rail: usize) {
        if self.is_closed || !self.lanes.has_room(rail) {
            return;
        }
        // A piece does as well. After an empty write, Soft-RoCE would refuse to answer an earlier read again.
        if !self.mover.uses(rail) {
            let post = self.lanes.post(rail, true);
            self.queue_pairs.transfer(post, Direction::Write, Segment::default(), Default::default());
        }
        self.lanes.ask();
    }

    fn advance_transfer(&mut self, keys: &mut KeyCache) -> Advance {
        let Some(transfer) = &mut self.mover.transfer else { return Advance::Idle };
        let stripes = &mut transfer.stripes;
        let access = if stripes.direction == Direction::Read { Access::LOCAL_WRITE } else { Access::empty() };
        // A device may give the keys of a freed region to another at once.
        if !keys.allows(stripes.local.segment, access) {
            transfer.failure = Some(DAT_DTO_ERR_LOCAL_PROTECTION);
        }
        if let Some(status) = transfer.failure {
            let request = transfer.request;
            self.close();
            return Advance::Failed { request, status };
        }
        stripes.fill(&mut self.lanes, &mut self.speeds, &mut self.queue_pairs);
        if self.mover.finish(Direction::Write) {
            self.mover.pushes = self.mover.grants;
        }
        Advance::Idle
    }
}

impl<Q: QueuePairs> Wire for RailWire<Q> {
    const SHORT: u32 = 1 << 10;
    const WHOLE: u32 = Self::MAX_PAYLOAD;
    const MAX_PAYLOAD: u32 = (PACKET - OVERHEAD) as u32;
    const ACK_PATIENCE: u8 = 4;

    fn begin(&mut self, _: &Header) -> Outcome<bool> {
        Ok(self.outbox.has_room(&self.lanes))
    }

    fn write(&mut self, frame: &Header, offset: u32, piece: Source) -> Outcome<u32> {
        self.outbox.payload(offset as usize, piece.len()).copy_from(piece);
        if offset + piece.len() as u32 == frame.length {
            self.push(frame, frame.length as usize, None);
        }
        Ok(piece.len() as u32)
    }

    fn flush(&mut self) -> bool {
        while !self.is_closed {
            self.outbox.send(&mut self.lanes, &self.speeds, &self.status, &mut self.queue_pairs);
            self.send_states();
            let Some(rail) = self.queue_pairs.take_refusal() else { break };
            self.lose_present_lane(rail);
        }
        !self.outbox.has_unsent()
    }

    fn held(&mut self, _posted: u32) -> u64 {
        let is_waiting = self.outbox.has_unsent() || self.mover.pushes != self.told.pushes;
        u64::from(is_waiting) + self.outbox.offered_bytes() + self.mover.unpushed_bytes() + self.queue_pairs.held()
    }

    fn next(&mut self) -> Outcome<Option<Header>> {
        let Ok((frame, payload)) = Header::read_from_prefix(self.inbox.front()) else { return Ok(None) };
        let length = match frame.kind {
            _ if !frame.is_rendezvous() => frame.length as usize,
            kind::WRITE | kind::WRITE_IMMEDIATE => 0,
            kind::RESPONSE => size_of::<Place>(),
            _ => return Err(Fault::Violation("it offered what only goes in packets")),
        };
        expect(payload.len() == length, "a packet is not as long as its frame")?;
        Ok(Some(frame))
    }

    fn read(&mut self, _: &Header, offset: u32, piece: Target) -> Outcome<u32> {
        piece.land_from(self.inbox.front()[HEADER + offset as usize..][..piece.len()].into());
        Ok(piece.len() as u32)
    }

    fn release(&mut self, _: &Header) {
        self.inbox.pop();
    }

    fn note_done(&mut self, done: u32) {
        self.done = done;
    }

    /// A write's first and last words go in packets, since consumers poll them and the stripes land in any order.
    fn offerable(&self, frame: &Header, start: u32, length: u32) -> u32 {
        let length = match frame.kind {
            _ if frame.total < LEAST_DIRECT => 0,
            kind::WRITE | kind::WRITE_IMMEDIATE if start >= WORD => {
                length.min((frame.total - WORD).saturating_sub(start))
            }
            kind::RESPONSE => length,
            _ => 0,
        };
        if length >= LEAST_DIRECT / 2 { length } else { 0 }
    }

    fn offer(&mut self, frame: &Header, payload: Registered) {
        if frame.kind == kind::RESPONSE {
            self.outbox.payload(0, size_of::<Place>()).copy_from(Place::from(payload).as_bytes().into());
            self.push(frame, size_of::<Place>(), None);
        } else {
            self.push(frame, 0, Some(payload));
        }
    }

    fn fetch(&mut self, frame: &Header, offset: u32, _: Target, sink: Registered) -> Outcome<Fetch> {
        if frame.kind != kind::RESPONSE {
            return Ok(self.granter.fetch(self.inbox.consumed, sink));
        }
        if self.mover.finish(Direction::Read) {
            return Ok(Fetch::Done);
        }
        if self.mover.transfer.is_none() {
            let mut source = Place::read_from_bytes(&self.inbox.front()[HEADER..]).expect("`next` checked its length");
            source.address = source.address.get().wrapping_add(offset.into()).into();
            self.mover.start(Direction::Read, frame.value, sink, source, &self.lanes, &mut self.speeds);
        }
        Ok(Fetch::Pending)
    }

    fn advance(&mut self, keys: &mut KeyCache) -> Outcome<Advance> {
        if let Some(violation) = self.violation {
            return Err(violation);
        }
        match &self.goodbye {
            Some(it) if it.made == self.inbox.consumed || it.ticks_waited > TICKS_TO_LOSE => Err(Fault::Closed),
            _ => Ok(self.advance_transfer(keys)),
        }
    }
}
