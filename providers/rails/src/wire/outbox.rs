//! Our packets, from when they are made until the peer has consumed them.
//!
//! A packet stays in its slot all that while, so that it can go again if its lane is lost.

use std::sync::Arc;

use dapl_cm::rails::MAX_RAILS;
use dapl_core::Status;
use dapl_emulation::frame::Header;
use dapl_emulation::wire::{Outcome, Registered, expect};
use dapl_os::Target;
use zerocopy::IntoBytes;

use super::lanes::{Lanes, Post, QueuePairs};
use super::packet::{OVERHEAD, PACKET, Prefix, WINDOW, is_after};
use super::speeds::Speeds;
use crate::buffer::Buffer;

/// Shorter packets all take one lane, which the peer then polls most.
const LEAST_TO_SPREAD: usize = 4 << 10;

/// The memory of all slots. Each lane registers it.
pub type Packets = Arc<Buffer<{ WINDOW * PACKET }>>;

#[derive(Clone, Copy, Default)]
struct Slot {
    length: usize,
    /// It is `None` while the packet is to be sent.
    post: Option<Post>,
    /// The peer may consume the first copy while a device still reads this one.
    is_repeat: bool,
    /// The source of the write that the packet offers, until the peer has granted that.
    offer: Option<Registered>,
}

pub struct Outbox {
    slots: [Slot; WINDOW],
    pub made: u32,
    acknowledged: u32,
    has_unsent: bool,
    pub memory: Packets,
}

fn index(number: u32) -> usize {
    number as usize % WINDOW
}

impl Outbox {
    pub fn starting_at(number: u32) -> std::io::Result<Self> {
        let memory = Arc::new(Buffer::new()?);
        Ok(Self { slots: Default::default(), made: number, acknowledged: number, has_unsent: false, memory })
    }

    fn outstanding(&self) -> impl Iterator<Item = usize> + use<> {
        let first = self.acknowledged;
        (0..self.made.wrapping_sub(first)).map(move |count| index(first.wrapping_add(count)))
    }

    pub fn is_empty(&self) -> bool {
        self.made == self.acknowledged
    }

    pub fn has_unsent(&self) -> bool {
        self.has_unsent
    }

    pub fn has_room(&self, lanes: &Lanes) -> bool {
        let slot = &self.slots[index(self.made)];
        let is_being_read = slot.is_repeat && slot.post.is_some_and(|post| !lanes.is_done(post));
        self.made.wrapping_sub(self.acknowledged) < WINDOW as u32 && !is_being_read
    }

    /// Part of the next packet's payload. There must be room.
    pub fn payload(&self, offset: usize, length: usize) -> Target<'_> {
        self.memory.part(index(self.made) * PACKET, PACKET).part(OVERHEAD + offset, length)
    }

    /// Finishes the next packet, whose payload is in place.
    pub fn push(&mut self, frame: &Header, payload: usize, consumed: u32, offer: Option<Registered>) {
        let prefix = Prefix { flags: 0.into(), number: self.made.into(), consumed: consumed.into() };
        let start = index(self.made) * PACKET;
        self.memory.part(start, size_of::<Prefix>()).copy_from(prefix.as_bytes().into());
        self.memory.part(start + size_of::<Prefix>(), size_of::<Header>()).copy_from(frame.as_bytes().into());
        self.slots[index(self.made)] = Slot { length: OVERHEAD + payload, offer, ..Slot::default() };
        self.made = self.made.wrapping_add(1);
        self.has_unsent = true;
    }

    /// The peer has consumed so many. Returns whether that is news.
    pub fn acknowledge(&mut self, consumed: u32) -> Outcome<bool> {
        if !is_after(consumed, self.acknowledged) {
            return Ok(false);
        }
        let is_made = consumed.wrapping_sub(self.acknowledged) <= self.made.wrapping_sub(self.acknowledged);
        expect(is_made, "it consumed a packet that it never got")?;
        self.acknowledged = consumed;
        Ok(true)
    }

    /// The source of the write that this packet offers, if the packet is still outstanding.
    pub fn take_offer(&mut self, number: u32) -> Option<Registered> {
        let is_outstanding = number.wrapping_sub(self.acknowledged) < self.made.wrapping_sub(self.acknowledged);
        if is_outstanding { self.slots[index(number)].offer.take() } else { None }
    }

    pub fn offered_bytes(&self) -> u64 {
        let offers = self.outstanding().filter_map(|index| self.slots[index].offer.as_ref());
        offers.map(|offer| u64::from(offer.segment.segment_length)).sum()
    }

    /// Whether the devices have delivered all that the peer has yet to consume.
    pub fn is_delivered(&self, lanes: &Lanes) -> bool {
        self.outstanding().all(|index| self.slots[index].post.is_some_and(|post| lanes.is_done(post)))
    }

    /// Posts each packet that is to be sent, as far as the lanes have room.
    pub fn send(&mut self, lanes: &mut Lanes, speeds: &Speeds, status: &Status, queue_pairs: &mut impl QueuePairs) {
        if !self.has_unsent {
            return;
        }
        let mut backlog = [0; MAX_RAILS];
        for index in self.outstanding() {
            let slot = &mut self.slots[index];
            if let Some(post) = slot.post {
                backlog[post.rail] += slot.length;
                continue;
            }
            let chosen = match slot.length {
                ..LEAST_TO_SPREAD => lanes.favourite(),
                length => speeds.quickest(lanes, backlog.map(|bytes| bytes + length)),
            };
            let Some(rail) = chosen else { return };
            let post = lanes.post(rail, slot.is_repeat);
            slot.post = Some(post);
            backlog[rail] += slot.length;
            queue_pairs.send(post, self.memory.part(index * PACKET, slot.length).source());
            status.rail_bytes[rail].add((slot.length - OVERHEAD) as u64);
        }
        self.has_unsent = false;
    }

    /// What went by this rail's lane goes again.
    pub fn take_back(&mut self, rail: usize) {
        for slot in self.slots.iter_mut().filter(|slot| slot.post.is_some_and(|post| post.rail == rail)) {
            slot.post = None;
            slot.is_repeat = true;
            self.has_unsent = true;
        }
    }
}
