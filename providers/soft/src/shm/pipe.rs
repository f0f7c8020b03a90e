//! Frames through the rings. All positions are our own; what the peer wrote is copied out, then checked.

use std::sync::atomic::{Ordering::*, fence};

use dapl_core::os::PrivateFd;
use dat_api::{settings, trace};
use socket2::Socket;
use zerocopy::IntoBytes;

use super::segment::{DATA, Ring, SLOT_PAYLOAD, SLOTS, Segment, Share, Side, Slot};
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

    /// Where a payload that is too long for its slot starts and ends. It never wraps.
    #[inline(always)]
    fn data_for(self, length: u32) -> (u32, u32) {
        let (length, to_end) = (length.next_multiple_of(LINE), DATA - self.bytes % DATA);
        let start = if length > to_end { self.bytes.wrapping_add(to_end) } else { self.bytes };
        (start % DATA, start.wrapping_add(length))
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
    segment: Mapping<Segment>,
    side: usize,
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
    published: Position,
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
            segment,
            side: side as usize,
            written: Position::default(),
            writing: Cursor::Slot(0),
            header: Header::default(),
            freed_slots: 0,
            freed_bytes: 0,
            has_news: false,
            read: Position::default(),
            reading: Cursor::Slot(0),
            published: Position::default(),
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
        &self.segment.0[self.side & 1]
    }

    #[inline(always)]
    fn inbound(&self) -> &Ring {
        &self.segment.0[!self.side & 1]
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

    /// Copies half of what the peer is fetching from us, if it is at that now.
    #[inline(always)]
    pub fn help(&mut self) -> bool {
        let offered = fetch::is_offered(&self.outbound().share) && self.helps;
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
    const ACK_PATIENCE: u8 = 2;

    #[inline(always)]
    fn begin(&mut self, header: &Header) -> Outcome<bool> {
        let length = header.length.get();
        let (cursor, end) = if length as usize <= SLOT_PAYLOAD || header.is_lent() {
            (Cursor::Slot(0), self.written.bytes)
        } else {
            let (start, end) = self.written.data_for(length);
            (Cursor::Data(start as usize), end)
        };
        if !self.has_room(end) {
            return Ok(false);
        }
        (self.writing, self.written.bytes, self.header) = (cursor, end, *header);
        Ok(true)
    }

    #[inline(always)]
    fn write(&mut self, piece: Span) -> Outcome<usize> {
        if let Ok(place) = self.writing.take(&self.segment.0[self.side & 1], self.written, piece.len()) {
            place.copy_from(piece);
        }
        Ok(piece.len())
    }

    #[inline(always)]
    fn commit(&mut self) {
        let slot = self.written.slot(self.outbound());
        slot.header.span().copy_from(Span::source(self.header.as_bytes()));
        slot.stamp.store(self.written.frames + 1, Release);
        self.written.frames += 1;
        self.has_news = true;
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
        if std::mem::take(&mut self.has_news) {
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
        let slot = self.read.slot(self.inbound());
        if slot.stamp.load(Acquire) != self.read.frames + 1 {
            return Ok(None);
        }
        let mut header = Header::default();
        Span::destination(header.as_mut_bytes()).copy_from(slot.header.span());
        let length = header.length.get();
        self.reading = if header.is_lent() && length <= MOST_TO_LEND {
            let mut address = 0u64;
            Span::destination(address.as_mut_bytes()).copy_from(slot.payload.span().part(0, 8));
            Cursor::Lent(address)
        } else if length as usize <= SLOT_PAYLOAD {
            Cursor::Slot(0)
        } else if length <= Self::MAX_PAYLOAD {
            let (start, end) = self.read.data_for(length);
            self.read.bytes = end;
            Cursor::Data(start as usize)
        } else {
            return Err(Fault::Violation("a frame is longer than the ring allows"));
        };
        Ok(Some(header))
    }

    #[inline(always)]
    fn read(&mut self, piece: Span) -> Outcome<Arrival> {
        match self.reading.take(&self.segment.0[!self.side & 1], self.read, piece.len()) {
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
        let (frames, bytes) =
            (self.read.frames - self.published.frames, self.read.bytes.wrapping_sub(self.published.bytes));
        if frames >= u64::from(SLOTS / 4) || bytes >= DATA / 4 {
            let consumed = &self.inbound().consumed;
            consumed.bytes.store(self.read.bytes, Release);
            consumed.slots.store(self.read.frames as u32, Release);
            (self.published, self.has_news) = (self.read, true);
        }
    }

    #[inline(always)]
    fn note_done(&mut self, done: u32) {
        self.inbound().done.0.store(done, Release);
    }
}
