//! Our requests, from their post until the peer has finished them. Until then any of them may have to go again.

use dapl_core::Result;
use dapl_core::transport::Segment;
use dapl_emulation::keys::inline_source;
use dapl_os::Target;
use dapl_os::memory::filled;

use crate::frame::{ACK_WANTED, Header, OPERANDS, kind};

#[derive(Clone, Copy)]
pub struct NewRequest<'a> {
    pub id: u64,
    /// With its kind, flags, total length and target.
    pub header: Header,
    pub fenced: bool,
    pub segments: &'a [Segment],
    pub operands: [u64; 2],
}

#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub id: u64,
    pub header: Header,
    pub fenced: bool,
    /// The payload was copied at the post, so the segments' keys do not matter for it.
    pub copied: bool,
    segment_count: u8,
    /// How much of the response has come.
    pub answered: u32,
    /// Some of that was by rendezvous, so the peer must hear when we have it all.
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

pub struct Requests {
    /// A power of two long. Each entry has its share of `segments` and of `copies`.
    entries: Vec<Entry>,
    segments: Vec<Segment>,
    copies: Vec<u8>,
    max_segments: usize,
    max_copy: usize,
    /// Numbers: the oldest request, the one to send next, and the one to be posted next.
    pub first: u32,
    pub sending: u32,
    pub end: u32,
    /// How much of request `sending` is out.
    pub sent: u32,
    /// Reads and atomics from `first` up to `sending`.
    pub awaiting_response: u32,
    /// Requests from `first` up to `end` whose success gives a completion.
    pub signalled: u32,
    /// Requests before `sending` that need a receive, since the start.
    pub messages: u16,
    /// Credit for request `sending` has been asked for.
    pub has_asked: bool,
}

impl Requests {
    pub fn new(depth: u32, max_segments: u32, max_inline: u32) -> Result<Self> {
        let (count, max_segments, max_copy) =
            (depth.next_power_of_two() as usize, max_segments as usize, max_inline as usize);
        Ok(Self {
            entries: filled(Entry::default(), count)?,
            segments: filled(Segment::default(), count * max_segments)?,
            copies: filled(0, count * max_copy.max(OPERANDS))?,
            max_segments,
            max_copy,
            first: 0,
            sending: 0,
            end: 0,
            sent: 0,
            awaiting_response: 0,
            signalled: 0,
            messages: 0,
            has_asked: false,
        })
    }

    #[inline(always)]
    fn index(&self, number: u32) -> usize {
        number as usize & (self.entries.len() - 1)
    }

    #[inline(always)]
    fn copy_offset(&self, number: u32) -> usize {
        self.index(number) * self.max_copy.max(OPERANDS)
    }

    #[inline(always)]
    pub fn entry(&self, number: u32) -> &Entry {
        &self.entries[self.index(number)]
    }

    #[inline(always)]
    pub fn entry_mut(&mut self, number: u32) -> &mut Entry {
        let index = self.index(number);
        &mut self.entries[index]
    }

    #[inline(always)]
    pub fn segments(&self, number: u32) -> &[Segment] {
        &self.segments[self.index(number) * self.max_segments..][..self.entry(number).segment_count.into()]
    }

    #[inline(always)]
    pub fn copy(&self, number: u32) -> &[u8] {
        &self.copies[self.copy_offset(number)..][..self.entry(number).payload() as usize]
    }

    #[inline(always)]
    pub fn is_inline(&self, length: u32) -> bool {
        length as usize <= self.max_copy
    }

    /// The core never posts more than the depth.
    #[inline(always)]
    pub fn push(&mut self, new: &NewRequest) {
        let (index, mut offset) = (self.index(self.end), self.copy_offset(self.end));
        let is_atomic = matches!(new.header.kind, kind::FETCH_ADD | kind::COMPARE_SWAP);
        let inline = !kind::wants_response(new.header.kind) && self.is_inline(new.header.total);
        if inline {
            for segment in new.segments {
                let place = &mut self.copies[offset..offset + segment.segment_length as usize];
                offset += place.len();
                // SAFETY: a new request is that of a post in progress.
                Target::from(place).copy_from(unsafe { inline_source(segment) });
            }
        } else {
            self.segments[index * self.max_segments..][..new.segments.len()].copy_from_slice(new.segments);
        }
        if is_atomic {
            self.copies[offset..][..OPERANDS].copy_from_slice(new.operands.map(u64::to_le_bytes).as_flattened());
        }
        let segment_count = if inline { 0 } else { new.segments.len() as u8 };
        let NewRequest { id, header, fenced, .. } = *new;
        self.entries[index] =
            Entry { id, header, fenced, copied: inline || is_atomic, segment_count, answered: 0, fetched: false };
        self.signalled += u32::from(header.flags & ACK_WANTED != 0);
        self.end = self.end.wrapping_add(1);
    }

    /// Takes out the oldest request, whether or not it was sent.
    #[inline]
    pub fn pop(&mut self) -> Option<Entry> {
        if self.first == self.end {
            return None;
        }
        let entry = *self.entry(self.first);
        if self.sending == self.first {
            (self.sending, self.sent) = (self.sending.wrapping_add(1), 0);
        } else {
            self.awaiting_response -= u32::from(kind::wants_response(entry.header.kind));
        }
        self.signalled -= u32::from(entry.signalled());
        self.first = self.first.wrapping_add(1);
        Some(entry)
    }

    /// So much more of request `sending` is out, which is of this kind and has this much payload.
    #[inline(always)]
    pub fn advance(&mut self, bytes: u32, kind: u8, payload: u32) {
        if self.sent + bytes < payload {
            return self.sent += bytes;
        }
        self.awaiting_response += u32::from(kind::wants_response(kind));
        self.messages = self.messages.wrapping_add(kind::needs_receive(kind).into());
        (self.sending, self.sent, self.has_asked) = (self.sending.wrapping_add(1), 0, false);
    }

    pub fn unsent_bytes(&self) -> u64 {
        let numbers = (0..self.end.wrapping_sub(self.sending)).map(|index| self.sending.wrapping_add(index));
        numbers.map(|number| u64::from(self.entry(number).payload())).sum::<u64>() - u64::from(self.sent)
    }

    /// How many requests are all out and not yet finished.
    #[inline]
    pub fn in_flight(&self) -> u32 {
        self.sending.wrapping_sub(self.first)
    }

    /// Goes back to a request that is at least partly out. Returns whether it is that.
    pub fn rewind(&mut self, number: u32) -> bool {
        if number.wrapping_sub(self.first) > self.in_flight() {
            return false;
        }
        while self.sending != number {
            self.sending = self.sending.wrapping_sub(1);
            let kind = self.entry(self.sending).header.kind;
            self.awaiting_response -= u32::from(kind::wants_response(kind));
            self.messages = self.messages.wrapping_sub(kind::needs_receive(kind).into());
        }
        (self.sent, self.has_asked) = (0, false);
        true
    }
}
