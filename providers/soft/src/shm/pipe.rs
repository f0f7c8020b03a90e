//! Frames through the rings. All positions are our own; what the peer wrote is copied out, then checked.

use std::sync::atomic::{Ordering::*, fence};

use dapl_core::os::PrivateFd;
use dat_api::{settings, trace};
use socket2::Socket;
use zerocopy::IntoBytes;

use super::segment::{DATA, Ring, Rings, SLOT_PAYLOAD, SLOTS, Segment, Share, Side, Slot};
use super::{Bell, Mapping, fetch};
use crate::memory::Span;
use crate::protocol::frame::Header;
use crate::protocol::pipe::{Arrival, Fault, Outcome, Pipe};
use crate::sockets;

/// From here on, one copy by the kernel beats two of ours.
const LEAST_TO_LEND: u32 = 24 << 10;
/// Bounds how long one fetch keeps its thread.
const MOST_TO_LEND: u32 = 2 << 20;
const LINE: u32 = 64;

/// The other end, as the handshake found it.
pub struct Peer {
    pub bell: Mapping<Bell>,
    pub channel: u16,
    /// 0 if it is in a namespace that we cannot see.
    pub process: libc::pid_t,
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

    /// Where a payload goes, and where the data ring's position is after it. A payload never wraps.
    #[inline(always)]
    fn place_for(self, length: u32) -> (Cursor, u32) {
        if length as usize <= SLOT_PAYLOAD {
            return (Cursor::Slot(0), self.bytes);
        }
        let (length, to_end) = (length.next_multiple_of(LINE), DATA - self.bytes % DATA);
        let start = if length > to_end { self.bytes.wrapping_add(to_end) } else { self.bytes };
        (Cursor::Data((start % DATA) as usize), start.wrapping_add(length))
    }
}

/// Where the rest of the current frame's payload is.
#[derive(Clone, Copy)]
enum Cursor {
    Slot(usize),
    Data(usize),
    Lent(u64),
}

impl Cursor {
    /// The next `length` bytes, unless they are lent.
    #[inline(always)]
    fn take<'a>(&mut self, ring: &'a Ring, position: Position, length: usize) -> Result<Span<'a>, u64> {
        let (whole, offset) = match self {
            Self::Slot(offset) => (position.slot(ring).payload.span(), offset),
            Self::Data(offset) => (ring.data.span(), offset),
            Self::Lent(address) => return Err(std::mem::replace(address, address.wrapping_add(length as u64))),
        };
        *offset += length;
        Ok(whole.part(*offset - length, length))
    }
}

pub struct SharedPipe {
    rings: Rings,
    written: Position,
    writing: Cursor,
    /// Of the frame being written. It goes in last, since the peer polls its line.
    header: Header,
    /// What the peer had consumed when we last looked.
    freed_slots: u32,
    freed_bytes: u32,
    /// The peer has not been told of something.
    has_news: bool,
    read: Position,
    reading: Cursor,
    /// What the peer knows of `read`.
    published_bytes: u32,
    /// What each of our slots last lent.
    loans: Vec<(u64, u32)>,
    lends: bool,
    helps: bool,
    fetch: fn(libc::pid_t, &Share, u32, u64, Span) -> std::io::Result<u8>,
    peer: Peer,
    /// Carries nothing but wake-ups, and its end tells of the peer's.
    pub socket: PrivateFd<Socket>,
}

impl SharedPipe {
    pub fn new(segment: Mapping<Segment>, side: Side, peer: Peer, socket: PrivateFd<Socket>) -> Self {
        let lends = settings::SOFT_CROSS_MEMORY.value() != 0;
        let helps = lends && peer.process != 0;
        let pipe = Self {
            rings: Rings::new(segment, side),
            written: Position::default(),
            writing: Cursor::Slot(0),
            header: Header::default(),
            freed_slots: 0,
            freed_bytes: 0,
            has_news: false,
            read: Position::default(),
            reading: Cursor::Slot(0),
            published_bytes: 0,
            loans: vec![(0, 0); SLOTS as usize],
            lends,
            helps,
            fetch: fetch::fetch,
            peer,
            socket,
        };
        pipe.inbound().status.copies_only.store((!helps).into(), Relaxed);
        pipe
    }

    /// As when a system call filter lets us try to fetch, and then says no.
    #[cfg(test)]
    pub fn refusing_loans_unannounced(mut self) -> Self {
        self.fetch = |_, _, _, _, _| Err(std::io::Error::from_raw_os_error(libc::EPERM));
        self
    }

    #[inline(always)]
    fn outbound(&self) -> &Ring {
        self.rings.outbound()
    }

    #[inline(always)]
    fn inbound(&self) -> &Ring {
        self.rings.inbound()
    }

    /// Says whether we poll this ring without being told to. After `false`, look at it once more.
    pub fn set_watched(&self, watched: bool) {
        self.inbound().status.watched.store(watched.into(), SeqCst);
        fence(SeqCst);
    }

    /// Takes back all that we lent, before the consumer hears that it is free again.
    pub fn close(&self) {
        self.inbound().status.closed.store(1, SeqCst);
    }

    /// How many of our requests a peer that is gone had finished.
    pub fn last_done(&self) -> u32 {
        self.outbound().done.0.load(Acquire)
    }

    #[inline(always)]
    pub fn has_offer(&self) -> bool {
        fetch::is_offered(&self.outbound().share)
    }

    /// Copies half of what the peer is fetching from us, if it is at that now.
    #[inline(always)]
    pub fn help(&mut self) -> bool {
        let offered = self.has_offer() && self.helps;
        if offered {
            self.take_offer();
        }
        offered
    }

    #[inline(never)]
    fn take_offer(&mut self) {
        self.helps = fetch::help(self.peer.process, &self.outbound().share, |slot, source, length| {
            let (start, lent) = self.loans[(slot % SLOTS) as usize];
            source
                .checked_sub(start)
                .and_then(|offset| offset.checked_add(length))
                .is_some_and(|end| end <= lent.into())
        });
    }

    /// Whether one more slot is free, and the data ring up to `end`.
    #[inline(always)]
    fn has_room(&mut self, end: u32) -> bool {
        let fits = |pipe: &Self| {
            (pipe.written.frames as u32).wrapping_sub(pipe.freed_slots) < SLOTS
                && end.wrapping_sub(pipe.freed_bytes) <= DATA
        };
        fits(self) || {
            let consumed = &self.outbound().consumed;
            (self.freed_slots, self.freed_bytes) = (consumed.slots.load(Acquire), consumed.bytes.load(Acquire));
            fits(self)
        }
    }

    #[inline(always)]
    fn has_slot(&mut self) -> bool {
        (self.written.frames as u32).wrapping_sub(self.freed_slots) < SLOTS || self.has_room(self.written.bytes)
    }

    /// Writes a whole frame, if there is room.
    #[inline(always)]
    pub fn put(&mut self, header: Header, payload: Span) -> bool {
        if payload.len() > SLOT_PAYLOAD {
            if !self.put_long(payload) {
                return false;
            }
        } else if self.has_slot() {
            self.written.slot(self.outbound()).payload.span().part(0, payload.len()).copy_short_from(payload);
        } else {
            return false;
        }
        self.publish(header);
        true
    }

    #[inline(never)]
    fn put_long(&mut self, payload: Span) -> bool {
        self.reserve(payload.len() as u32).is_some_and(|cursor| {
            self.writing = cursor;
            self.write(payload).is_ok()
        })
    }

    /// Takes a slot, and room for a payload of this length.
    #[inline(always)]
    fn reserve(&mut self, length: u32) -> Option<Cursor> {
        let (cursor, end) = self.written.place_for(length);
        self.has_room(end).then(|| {
            self.written.bytes = end;
            cursor
        })
    }

    #[inline(always)]
    fn publish(&mut self, header: Header) {
        let slot = self.written.slot(self.outbound());
        slot.header.iter().zip(header.to_words()).for_each(|(place, word)| place.store(word, Relaxed));
        slot.stamp.store(self.written.frames + 1, Release);
        self.written.frames += 1;
        self.has_news = true;
    }

    #[inline(always)]
    pub fn has_frame(&self) -> bool {
        let slot = self.read.slot(self.inbound());
        // The slot's second line then crosses beside the first, and not after it.
        slot.payload.span().prefetch(SLOT_PAYLOAD - 1);
        slot.stamp.load(Acquire) == self.read.frames + 1
    }

    #[inline(always)]
    fn arrived_header(&self) -> Header {
        Header::from_words(self.read.slot(self.inbound()).header.each_ref().map(|word| word.load(Relaxed)))
    }

    /// After `has_frame`: that frame, if it is a whole message in the ring. It stays there until `pass`.
    #[inline(always)]
    pub fn peek_message<const IN_SLOT: bool>(&self) -> Option<(Header, Span<'_>)> {
        let header = self.arrived_header();
        let length = header.length.get();
        let most = if IN_SLOT { SLOT_PAYLOAD as u32 } else { Self::MAX_PAYLOAD };
        if length > most || header.is_lent() || header.total != header.length {
            return None;
        }
        let ring = self.inbound();
        let payload = match self.read.place_for(length).0 {
            Cursor::Data(offset) => ring.data.span().part(offset, length as usize),
            _ => self.read.slot(ring).payload.span().part(0, length as usize),
        };
        Some((header, payload))
    }

    #[inline(always)]
    pub fn pass(&mut self, length: u32) {
        if length as usize > SLOT_PAYLOAD {
            self.read.bytes = self.read.place_for(length).1;
            return self.release();
        }
        self.read.frames += 1;
        if self.read.frames.is_multiple_of((SLOTS / 4).into()) {
            self.publish_consumption();
        }
    }

    #[inline(never)]
    fn publish_consumption(&mut self) {
        let consumed = &self.inbound().consumed;
        consumed.bytes.store(self.read.bytes, Release);
        consumed.slots.store(self.read.frames as u32, Release);
        (self.published_bytes, self.has_news) = (self.read.bytes, true);
    }

    #[inline(never)]
    fn ring_bell(&self) {
        if self.peer.bell.ring(self.peer.channel) {
            // A full socket holds wake-ups enough, and a closed one is found by the event thread.
            let _ = sockets::send(&self.socket, &[Span::source(&[0]).iovec()]);
        }
    }

    #[inline(never)]
    fn fetch(&mut self, source: u64, piece: Span) -> Outcome<Arrival> {
        let ring = self.inbound();
        let fetched = match ring.status.copies_only.load(Relaxed) {
            0 => (self.fetch)(self.peer.process, &ring.share, self.read.frames as u32, source, piece),
            _ => return Ok(Arrival::Unfetchable),
        };
        fence(SeqCst);
        if self.outbound().status.closed.load(Relaxed) != 0 {
            return Err(Fault::Closed);
        }
        match fetched.map_err(|error| error.raw_os_error().unwrap_or(libc::EIO)) {
            Ok(last) => {
                piece.part(piece.len() - 1, 1).land_from(Span::source(&[last]));
                Ok(Arrival::Bytes(piece.len()))
            }
            Err(libc::ESRCH) => Err(Fault::Closed),
            Err(errno @ libc::ETIMEDOUT) => Err(Fault::Os(errno)),
            // Forbidden, or memory that the kernel will not lend. The ring will do, or find the fault's owner.
            Err(errno) => {
                trace!(trace::EP, "cross-memory reads fail (errno {errno}); long messages go through the ring");
                ring.status.copies_only.store(1, SeqCst);
                Ok(Arrival::Unfetchable)
            }
        }
    }
}

impl Pipe for SharedPipe {
    const MAX_PAYLOAD: u32 = 16 << 10;
    const ACK_PATIENCE: u8 = 1;

    #[inline(always)]
    fn begin(&mut self, header: &Header) -> Outcome<bool> {
        let Some(cursor) = self.reserve(if header.is_lent() { 0 } else { header.length.get() }) else {
            return Ok(false);
        };
        (self.writing, self.header) = (cursor, *header);
        Ok(true)
    }

    #[inline(always)]
    fn write(&mut self, piece: Span) -> Outcome<usize> {
        if let Ok(place) = self.writing.take(self.rings.outbound(), self.written, piece.len()) {
            place.copy_from(piece);
        }
        Ok(piece.len())
    }

    #[inline(always)]
    fn commit(&mut self) {
        self.publish(self.header);
    }

    #[inline(always)]
    fn lendable(&self, length: u32) -> u32 {
        let lends = length >= LEAST_TO_LEND && self.lends && self.outbound().status.copies_only.load(Relaxed) == 0;
        if lends { length.min(MOST_TO_LEND) } else { 0 }
    }

    fn lend(&mut self, header: &Header, payload: Span) -> bool {
        let begun = self.begin(header) == Ok(true);
        if begun {
            self.loans[(self.written.frames % u64::from(SLOTS)) as usize] = (payload.address(), payload.len() as u32);
            let _ = self.write(Span::source(&payload.address().to_ne_bytes()));
            self.commit();
        }
        begun
    }

    #[inline(always)]
    fn flush(&mut self) -> bool {
        if self.has_news {
            self.has_news = false;
            // The peer stops watching and then looks at the ring, so one of us sees the other.
            fence(SeqCst);
            if self.outbound().status.watched.load(Relaxed) == 0 {
                self.ring_bell();
            }
        }
        true
    }

    #[inline(always)]
    fn next(&mut self) -> Outcome<Option<Header>> {
        if !self.has_frame() {
            return Ok(None);
        }
        let header = self.arrived_header();
        let length = header.length.get();
        if header.is_lent() && length <= MOST_TO_LEND {
            let mut address = 0u64;
            Span::destination(address.as_mut_bytes())
                .copy_from(self.read.slot(self.inbound()).payload.span().part(0, 8));
            self.reading = Cursor::Lent(address);
        } else if length <= Self::MAX_PAYLOAD {
            (self.reading, self.read.bytes) = self.read.place_for(length);
        } else {
            return Err(Fault::Violation("a frame is longer than the ring allows"));
        }
        Ok(Some(header))
    }

    #[inline(always)]
    fn read(&mut self, piece: Span) -> Outcome<Arrival> {
        match self.reading.take(self.rings.inbound(), self.read, piece.len()) {
            Ok(source) => piece.land_from(source),
            Err(address) => return self.fetch(address, piece),
        }
        Ok(Arrival::Bytes(piece.len()))
    }

    fn discard(&mut self, length: u32) -> Outcome<u32> {
        Ok(length)
    }

    #[inline(always)]
    fn release(&mut self) {
        self.read.frames += 1;
        // A writer waits only when most of a ring is used, so hearing of each quarter is enough.
        let bytes = self.read.bytes.wrapping_sub(self.published_bytes);
        if self.read.frames.is_multiple_of((SLOTS / 4).into()) || bytes >= DATA / 4 {
            self.publish_consumption();
        }
    }

    #[inline(always)]
    fn note_done(&mut self, done: u32) {
        self.inbound().done.0.store(done, Release);
    }
}
