//! Our requests, from their post until the peer has finished them. Until then any of them may have to go again.
//!
//! The queue is a ring whose memory is all reserved when it is made, so a post allocates nothing.

use dapl_core::Result;
use dapl_core::transport::{Operation, Remote, Request, Segment, Segments, Transport};
use dapl_os::Target;
use dapl_os::memory::filled;

use crate::frame::{ACK_WANTED, Header, OPERANDS, kind};

/// A request whose post is in progress.
#[derive(Clone, Copy)]
pub struct NewRequest<'a> {
    id: u64,
    /// It has the kind, the flags, the total length and the target.
    pub(super) header: Header,
    pub(super) fenced: bool,
    pub(super) segments: Segments<'a>,
    operands: [u64; 2],
}

impl<'a> NewRequest<'a> {
    /// A datagram is no request of a connection, and the caller has dealt with that.
    #[inline(always)]
    pub fn of<T: Transport>(request: &Request<'a, T>) -> Self {
        let nowhere = Remote::default();
        let (kind, target, value, operands) = match request.operation {
            Operation::Send => (kind::SEND, nowhere, 0, [0; 2]),
            Operation::SendWithInvalidate(key) => (kind::SEND_INVALIDATE, nowhere, key, [0; 2]),
            Operation::Write(target) => (kind::WRITE, target, 0, [0; 2]),
            Operation::WriteWithImmediate(target, value) => (kind::WRITE_IMMEDIATE, target, value, [0; 2]),
            Operation::Read(target) => (kind::READ, target, 0, [0; 2]),
            Operation::FetchAndAdd(target, addend) => (kind::FETCH_ADD, target, 0, [addend, 0]),
            Operation::CompareAndSwap { target, compare, swap } => (kind::COMPARE_SWAP, target, 0, [swap, compare]),
            // The key is good already, so an empty write only gives the bind its place in the order.
            Operation::Bind(_) => (kind::WRITE, nowhere, 0, [0; 2]),
            Operation::SendDatagram(..) => unreachable!("a datagram was posted on a connection"),
        };
        let flags = if request.signalled { ACK_WANTED } else { 0 };
        let Remote { address, key } = target;
        let header = Header { flags, total: request.length, address, key, ..Header::control(kind, value) };
        Self::new(request.id, header, request.fenced, request.segments, operands)
    }

    #[inline(always)]
    pub fn new(id: u64, header: Header, fenced: bool, segments: Segments<'a>, operands: [u64; 2]) -> Self {
        Self { id, header, fenced, segments, operands }
    }

    /// The same request, which waits for earlier reads and atomics.
    pub fn with_fence(self) -> Self {
        Self { fenced: true, ..self }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Entry {
    pub id: u64,
    pub header: Header,
    pub fenced: bool,
    /// The payload was copied at the post, so the segments' keys do not matter for it.
    pub copied: bool,
    segment_count: u8,
    /// How much of the response has come.
    pub answered: u32,
    /// Some of the response came by rendezvous, so the peer must hear when we have it all.
    pub fetched: bool,
}

impl Entry {
    #[inline]
    pub fn signalled(&self) -> bool {
        self.header.flags & ACK_WANTED != 0
    }

    /// The bytes that go to the peer.
    #[inline]
    pub fn payload(&self) -> u32 {
        match self.header.kind {
            kind::READ => 0,
            kind::FETCH_ADD | kind::COMPARE_SWAP => OPERANDS as u32,
            _ => self.header.total,
        }
    }
}

/// The default has room for no request.
#[derive(Default)]
pub struct SendQueue {
    /// Its length is a power of two. Each entry has its share of `segments` and of `copies`.
    entries: Vec<Entry>,
    segments: Vec<Segment>,
    copies: Vec<u8>,
    max_segments: usize,
    max_inline: usize,
    /// The number of the oldest request.
    pub(super) first: u32,
    /// The number of the request to send next.
    pub(super) sending: u32,
    /// The number of the request to be posted next.
    pub(super) end: u32,
    /// How much of request `sending` is out.
    pub(super) sent: u32,
    /// Reads and atomics from `first` up to `sending`.
    pub(super) awaiting_response: u32,
    /// Requests from `first` up to `end` whose success gives a completion.
    pub(super) signalled: u32,
    /// Requests before `sending` that need a receive, since the start.
    pub(super) messages: u16,
    /// Credit for request `sending` has been asked for.
    pub(super) has_asked: bool,
}

impl SendQueue {
    pub fn new(depth: u32, max_segments: u32, max_inline: u32) -> Result<Self> {
        let count = depth.next_power_of_two() as usize;
        let max_segments = max_segments as usize;
        let max_inline = max_inline as usize;
        Ok(Self {
            entries: filled(Entry::default(), count)?,
            segments: filled(Segment::default(), count * max_segments)?,
            copies: filled(0, count * max_inline.max(OPERANDS))?,
            max_segments,
            max_inline,
            ..Self::default()
        })
    }

    #[inline(always)]
    fn index(&self, number: u32) -> usize {
        number as usize & (self.entries.len() - 1)
    }

    #[inline(always)]
    fn copy_offset(&self, number: u32) -> usize {
        self.index(number) * self.max_inline.max(OPERANDS)
    }

    #[inline(always)]
    pub(super) fn entry(&self, number: u32) -> &Entry {
        &self.entries[self.index(number)]
    }

    #[inline(always)]
    pub(super) fn entry_mut(&mut self, number: u32) -> &mut Entry {
        let index = self.index(number);
        &mut self.entries[index]
    }

    #[inline(always)]
    pub(super) fn segments(&self, number: u32) -> &[Segment] {
        &self.segments[self.index(number) * self.max_segments..][..self.entry(number).segment_count.into()]
    }

    #[inline(always)]
    pub(super) fn copy(&self, number: u32) -> &[u8] {
        &self.copies[self.copy_offset(number)..][..self.entry(number).payload() as usize]
    }

    #[inline(always)]
    pub(super) fn is_inline(&self, length: u32) -> bool {
        length as usize <= self.max_inline
    }

    #[inline(always)]
    pub(super) fn has_unsent(&self) -> bool {
        self.sending != self.end
    }

    /// The core never posts more than the depth.
    #[inline(always)]
    pub(super) fn push(&mut self, new: &NewRequest) {
        let index = self.index(self.end);
        let segments = new.segments.list();
        let mut offset = self.copy_offset(self.end);
        let is_atomic = matches!(new.header.kind, kind::FETCH_ADD | kind::COMPARE_SWAP);
        let is_inline = !kind::wants_response(new.header.kind) && self.is_inline(new.header.total);
        if is_inline {
            for source in new.segments.sources() {
                Target::from(&mut self.copies[offset..offset + source.len()]).copy_from(source);
                offset += source.len();
            }
        } else {
            self.segments[index * self.max_segments..][..segments.len()].copy_from_slice(segments);
        }
        if is_atomic {
            self.copies[offset..][..OPERANDS].copy_from_slice(new.operands.map(u64::to_le_bytes).as_flattened());
        }
        self.entries[index] = Entry {
            id: new.id,
            header: new.header,
            fenced: new.fenced,
            copied: is_inline || is_atomic,
            segment_count: if is_inline { 0 } else { segments.len() as u8 },
            answered: 0,
            fetched: false,
        };
        self.signalled += u32::from(new.header.flags & ACK_WANTED != 0);
        self.end = self.end.wrapping_add(1);
    }

    /// Takes out the oldest request, whether or not it was sent.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<Entry> {
        if self.first == self.end {
            return None;
        }
        let entry = *self.entry(self.first);
        if self.sending == self.first {
            self.sending = self.sending.wrapping_add(1);
            self.sent = 0;
        } else {
            self.awaiting_response -= u32::from(kind::wants_response(entry.header.kind));
        }
        self.signalled -= u32::from(entry.signalled());
        self.first = self.first.wrapping_add(1);
        Some(entry)
    }

    /// So much more of request `sending` is out, which is of this kind and has this much payload.
    #[inline(always)]
    pub(super) fn advance(&mut self, bytes: u32, kind: u8, payload: u32) {
        if self.sent + bytes < payload {
            self.sent += bytes;
            return;
        }
        self.awaiting_response += u32::from(kind::wants_response(kind));
        self.messages = self.messages.wrapping_add(kind::needs_receive(kind).into());
        self.sending = self.sending.wrapping_add(1);
        self.sent = 0;
        self.has_asked = false;
    }

    pub(super) fn unsent_bytes(&self) -> u64 {
        let numbers = (0..self.end.wrapping_sub(self.sending)).map(|index| self.sending.wrapping_add(index));
        numbers.map(|number| u64::from(self.entry(number).payload())).sum::<u64>() - u64::from(self.sent)
    }

    /// How many requests are all out and not yet finished.
    #[inline]
    pub(super) fn in_flight(&self) -> u32 {
        self.sending.wrapping_sub(self.first)
    }

    /// Goes back to a request that is at least partly out. Returns whether it is that.
    pub(super) fn rewind(&mut self, number: u32) -> bool {
        if number.wrapping_sub(self.first) > self.in_flight() {
            return false;
        }
        while self.sending != number {
            self.sending = self.sending.wrapping_sub(1);
            let kind = self.entry(self.sending).header.kind;
            self.awaiting_response -= u32::from(kind::wants_response(kind));
            self.messages = self.messages.wrapping_sub(kind::needs_receive(kind).into());
        }
        self.sent = 0;
        self.has_asked = false;
        true
    }

    #[cfg(any(test, feature = "harness"))]
    pub(super) fn start_counts_at(&mut self, count: u32) {
        self.first = count;
        self.sending = count;
        self.end = count;
        self.messages = count as u16;
    }
}
