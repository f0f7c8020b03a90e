//! The wire of shared memory: frames through a ring each way.
//!
//! A frame has a slot, and a longer payload also a stretch of the data ring. The peer polls the slot's stamp, so that is
//! written last. All positions are our own, and what the peer wrote is copied out before it is checked.

use std::sync::Arc;
use std::sync::atomic::{Ordering::*, fence};
use std::time::Instant;

use dapl_emulation::keys::{Exposure, KeyCache};
use dapl_os::net::{self, Stream};
use dapl_os::{Backoff, Mapping, Process, Source, Target};
use dat_api::{settings, trace};

use super::choice::Choice;
use super::doorbell::Doorbell;
use super::rendezvous::{self, Fetched, Rendezvous};
use super::segment::{DATA, Ring, Rings, SLOT_PAYLOAD, SLOTS, Segment, Side, Slot};
use dapl_emulation::frame::{Header, kind};
use dapl_emulation::wire::{Advance, Fault, Fetch, Outcome, Registered, Wire};

/// From here on, one copy by the kernel may beat two of ours. Anything shorter fits the ring at once.
const LEAST_TO_OFFER: u32 = 96 << 10;
/// Bounds how long one fetch keeps its thread.
const MOST_TO_OFFER: u32 = 2 << 20;
const LINE: u32 = 64;

/// The other end, as the handshake found it.
pub struct Peer {
    pub doorbell: Mapping<Doorbell>,
    pub channel: u16,
    pub process: Process,
}

/// A place in a ring.
#[derive(Clone, Copy, Default)]
struct Position {
    frames: u64,
    bytes: u32,
}

impl Position {
    #[inline(always)]
    fn slot(self, ring: &Ring) -> &Slot {
        &ring.slots[(self.frames % u64::from(SLOTS)) as usize]
    }

    /// Where in the data ring this frame's payload starts and ends, if it is there. A payload never wraps.
    #[inline(always)]
    fn extent(self, frame: &Header) -> Option<(u32, u32)> {
        (frame.length as usize > SLOT_PAYLOAD && !frame.is_rendezvous()).then(|| {
            let length = frame.length.next_multiple_of(LINE);
            let to_end = DATA - self.bytes % DATA;
            let start = if length > to_end { self.bytes.wrapping_add(to_end) } else { self.bytes };
            (start, start.wrapping_add(length))
        })
    }

    #[inline(always)]
    fn payload<'a>(self, ring: &'a Ring, frame: &Header, offset: u32, length: usize) -> Target<'a> {
        match self.extent(frame) {
            Some((start, _)) => ring.data.span().part((start % DATA + offset) as usize, length),
            None => self.slot(ring).payload.span().part(offset as usize, length),
        }
    }

    #[inline(always)]
    fn after(self, frame: &Header) -> Self {
        Self { frames: self.frames + 1, bytes: self.extent(frame).map_or(self.bytes, |(_, end)| end) }
    }
}

pub struct SharedWire {
    rings: Rings,
    written: Position,
    /// What the peer had consumed when we last looked.
    freed_slots: u32,
    freed_bytes: u32,
    /// The peer has not been told of something.
    has_news: bool,
    read: Position,
    /// What the peer knows of `read`.
    published_bytes: u32,
    offers: bool,
    /// A request has gone by rendezvous since the peer was last seen to have finished them all.
    has_offered_request: bool,
    helps: bool,
    choice: Choice,
    pub rendezvous: Arc<Rendezvous>,
    peer: Peer,
    /// Carries nothing but wake-ups, and its end tells of the peer's.
    pub socket: Stream,
}

impl SharedWire {
    pub fn new(segment: Mapping<Segment>, side: Side, peer: Peer, socket: Stream) -> Self {
        let rings = Rings::new(segment, side);
        let offers = settings::SOFT_CROSS_MEMORY.value() != 0 && peer.process.allows_copies();
        rings.inbound().status.copies_only.store((!offers).into(), Relaxed);
        let rendezvous = Arc::new(Rendezvous::new(rings.clone(), peer.process));
        Self {
            rings,
            written: Position::default(),
            freed_slots: 0,
            freed_bytes: 0,
            has_news: false,
            read: Position::default(),
            published_bytes: 0,
            offers,
            has_offered_request: false,
            helps: offers,
            choice: Choice::default(),
            rendezvous,
            peer,
            socket,
        }
    }

    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    /// Says whether we poll this ring without being told to. After `false`, look at it once more.
    pub fn set_watched(&self, watched: bool) {
        self.rings.inbound().status.watched.store(watched.into(), SeqCst);
        fence(SeqCst);
    }

    /// Ends the peer's access, before the consumer hears that its memory is free again. Returns how many of our
    /// requests the peer had finished.
    pub fn close(&self) -> u32 {
        self.rings.inbound().status.closed.store(1, SeqCst);
        let mut backoff = Backoff::default();
        while self.rendezvous.revoke(None) {
            backoff.pause();
        }
        self.rings.outbound().done.0.load(Acquire)
    }

    #[inline(always)]
    pub fn has_input(&self) -> bool {
        self.has_frame() || rendezvous::is_offered(&self.rings.outbound().share)
    }

    #[inline(always)]
    fn has_frame(&self) -> bool {
        let slot = self.read.slot(self.rings.inbound());
        // The slot's second line then crosses beside the first, and not after it.
        slot.payload.span().prefetch(SLOT_PAYLOAD - 1);
        slot.stamp.load(Acquire) == self.read.frames + 1
    }

    #[inline(always)]
    fn has_room(&self, frame: &Header) -> bool {
        (self.written.frames as u32).wrapping_sub(self.freed_slots) < SLOTS
            && self.written.extent(frame).is_none_or(|(_, end)| end.wrapping_sub(self.freed_bytes) <= DATA)
    }

    #[inline(always)]
    fn publish(&mut self, frame: &Header) {
        let slot = self.written.slot(self.rings.outbound());
        let next = self.written.after(frame);
        for index in 0..slot.header.len() {
            slot.header[index].store(frame.to_words()[index], Relaxed);
        }
        slot.stamp.store(next.frames, Release);
        self.written = next;
        self.has_news = true;
    }

    #[inline(never)]
    fn publish_consumption(&mut self) {
        let consumed = &self.rings.inbound().consumed;
        consumed.bytes.store(self.read.bytes, Release);
        consumed.slots.store(self.read.frames as u32, Release);
        self.published_bytes = self.read.bytes;
        self.has_news = true;
    }

    #[inline(always)]
    fn begin_timing(&mut self, frame: &Header) {
        if frame.total >= LEAST_TO_OFFER {
            self.choice.begin(frame, Instant::now);
        }
    }

    #[inline(never)]
    fn end_timing(&mut self, frame: &Header) {
        let before = self.choice.wants_ring();
        let status = &self.rings.inbound().status;
        self.choice.end(frame, Instant::now);
        // The writer reads this line with each message.
        if self.choice.wants_ring() != before {
            status.wants_ring.store((!before).into(), Relaxed);
        }
    }

    #[inline(never)]
    fn ring_doorbell(&self) {
        if self.peer.doorbell.ring(self.peer.channel) {
            // A full socket holds wake-ups enough, and a closed one is found by the event thread.
            let _ = net::send(&self.socket, &[0], Source::EMPTY);
        }
    }
}

impl Wire for SharedWire {
    const SHORT: u32 = SLOT_PAYLOAD as u32;
    const WHOLE: u32 = Self::MAX_PAYLOAD;
    const MAX_PAYLOAD: u32 = 16 << 10;
    const ACK_PATIENCE: u8 = 1;

    #[inline(always)]
    fn begin(&mut self, frame: &Header) -> Outcome<bool> {
        if self.has_room(frame) {
            return Ok(true);
        }
        std::hint::cold_path();
        let consumed = &self.rings.outbound().consumed;
        self.freed_slots = consumed.slots.load(Acquire);
        self.freed_bytes = consumed.bytes.load(Acquire);
        Ok(self.has_room(frame))
    }

    /// The header goes in last, since the peer polls its line.
    #[inline(always)]
    fn write(&mut self, frame: &Header, offset: u32, piece: Source) -> Outcome<u32> {
        self.written.payload(self.rings.outbound(), frame, offset, piece.len()).copy_from(piece);
        if offset + piece.len() as u32 == frame.length {
            self.publish(frame);
        }
        Ok(piece.len() as u32)
    }

    #[inline(always)]
    fn offerable(&self, _: &Header, _: u32, length: u32) -> u32 {
        let status = &self.rings.outbound().status;
        let is_welcome = || status.copies_only.load(Relaxed) | status.wants_ring.load(Relaxed) == 0;
        let offers = length >= LEAST_TO_OFFER && self.offers && is_welcome();
        if offers { length.min(MOST_TO_OFFER) } else { 0 }
    }

    fn offer(&mut self, frame: &Header, Registered { segment: payload, .. }: Registered) {
        self.has_offered_request |= kind::is_request(frame.kind);
        self.rendezvous.note_offer(self.written.frames as u32, payload);
        self.written
            .payload(self.rings.outbound(), frame, 0, 8)
            .copy_from(payload.virtual_address.to_ne_bytes()[..].into());
        self.publish(frame);
    }

    #[inline(always)]
    fn held(&mut self, posted: u32) -> u64 {
        if self.has_offered_request {
            self.has_offered_request = self.rings.outbound().done.0.load(Acquire) != posted;
        }
        self.has_offered_request.into()
    }

    /// Takes part in the peer's fetch of an offer, if there is one now.
    #[inline(always)]
    fn advance(&mut self, keys: &mut KeyCache) -> Outcome<Advance> {
        if !rendezvous::is_offered(&self.rings.outbound().share) || !self.helps {
            return Ok(Advance::Idle);
        }
        self.helps = self.rendezvous.help(keys);
        Ok(Advance::Moved)
    }

    #[inline(always)]
    fn flush(&mut self) -> bool {
        if self.has_news {
            self.has_news = false;
            // The peer stops watching and then looks at the ring, so one of us sees the other.
            fence(SeqCst);
            if self.rings.outbound().status.watched.load(Relaxed) == 0 {
                self.ring_doorbell();
            }
        }
        true
    }

    #[inline(always)]
    fn next(&mut self) -> Outcome<Option<Header>> {
        let slot = self.read.slot(self.rings.inbound());
        if !self.has_frame() {
            return Ok(None);
        }
        let word = |index: usize| slot.header[index].load(Relaxed);
        let frame = Header::from_words([word(0), word(1), word(2), word(3)]);
        let fits = frame.length <= Self::MAX_PAYLOAD || (frame.is_rendezvous() && frame.length <= MOST_TO_OFFER);
        if fits { Ok(Some(frame)) } else { Err(Fault::Violation("a frame is longer than the ring allows")) }
    }

    #[inline(always)]
    fn read(&mut self, frame: &Header, offset: u32, piece: Target) -> Outcome<u32> {
        self.begin_timing(frame);
        piece.land_from(self.read.payload(self.rings.inbound(), frame, offset, piece.len()).source());
        Ok(piece.len() as u32)
    }

    fn fetch(&mut self, frame: &Header, offset: u32, piece: Target, sink: Registered) -> Outcome<Fetch> {
        self.begin_timing(frame);
        let ring = self.rings.inbound();
        if ring.status.copies_only.load(Relaxed) != 0 {
            return Ok(Fetch::Lost);
        }
        let mut address = [0; 8];
        Target::from(&mut address[..]).copy_from(self.read.payload(ring, frame, 0, 8).source());
        let source = u64::from_ne_bytes(address).wrapping_add(offset.into());
        Ok(match self.rendezvous.fetch(self.read.frames as u32, source, piece, sink.segment.lmr_context)? {
            Fetched::All => Fetch::Done,
            Fetched::Later => Fetch::Busy,
            Fetched::Revoked => Fetch::Lost,
            // The ring will do, or find the fault's owner.
            Fetched::Failed(error) => {
                trace!(trace::EP, "cross-memory reads fail ({error}); long messages go through the ring");
                ring.status.copies_only.store(1, SeqCst);
                Fetch::Lost
            }
        })
    }

    #[inline(always)]
    fn release(&mut self, frame: &Header) {
        if frame.total >= LEAST_TO_OFFER && frame.length > 0 {
            self.end_timing(frame);
        }
        let is_long = self.read.extent(frame).is_some();
        self.read = self.read.after(frame);
        // A writer waits only when most of a ring is used, so hearing of each quarter is enough.
        let has_freed_data = is_long && self.read.bytes.wrapping_sub(self.published_bytes) >= DATA / 4;
        if has_freed_data || self.read.frames.is_multiple_of((SLOTS / 4).into()) {
            self.publish_consumption();
        }
    }

    #[inline(always)]
    fn note_done(&mut self, done: u32) {
        self.rings.inbound().done.0.store(done, Release);
    }
}

#[cfg(test)]
impl SharedWire {
    /// As when a fetch has been refused, and the peer has yet to see that.
    pub fn refuse_fetches(&self) {
        self.rings.inbound().status.copies_only.store(1, SeqCst);
    }
}
