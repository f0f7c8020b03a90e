//! Our frames, from when they are made until the peer has applied them.

use std::sync::Arc;

use dapl_core::transport::MAX_RAILS;
use dapl_os::Target;
use zerocopy::IntoBytes;

use super::frame::{FRAME, HEADER, Header, WINDOW};
use super::lanes::{Lanes, Post, Wire};
use super::stripes::Speeds;
use crate::buffer::Buffer;
use crate::local::Local;

/// Shorter frames all take one lane, which the peer then polls most.
const LEAST_TO_SPREAD: usize = 4 << 10;

#[derive(Clone, Copy, Default)]
struct Slot {
    length: usize,
    /// Nothing while it is to be sent.
    rail: Option<usize>,
    is_repeat: bool,
    /// The peer may acknowledge the first copy while a device still reads this one.
    repeat: Option<Post>,
}

pub struct Outbox {
    slots: [Slot; WINDOW],
    pub made: u32,
    pub acknowledged: u32,
    has_unsent: bool,
    pub memory: Arc<Buffer<{ WINDOW * FRAME }>>,
}

impl Outbox {
    pub fn new() -> std::io::Result<Self> {
        let memory = Arc::new(Buffer::new()?);
        Ok(Self { slots: Default::default(), made: 0, acknowledged: 0, has_unsent: false, memory })
    }

    fn outstanding(&self) -> impl Iterator<Item = usize> + use<> {
        let first = self.acknowledged as usize;
        (first..first + self.made.wrapping_sub(self.acknowledged) as usize).map(|number| number % WINDOW)
    }

    /// The place for the next frame's payload.
    pub fn room(&self, lanes: &Lanes) -> Option<Target<'_>> {
        let index = self.made as usize % WINDOW;
        let is_free = self.made.wrapping_sub(self.acknowledged) < WINDOW as u32
            && self.slots[index].repeat.is_none_or(|post| lanes.is_done(post));
        is_free.then(|| self.memory.part(index * FRAME + HEADER, FRAME - HEADER))
    }

    /// Its payload is in [`Self::room`].
    pub fn push(&mut self, mut header: Header, payload: usize) {
        let index = self.made as usize % WINDOW;
        header.prefix.number = self.made.into();
        self.memory.part(index * FRAME, HEADER).copy_from(header.as_bytes().into());
        self.slots[index] = Slot { length: HEADER + payload, ..Slot::default() };
        (self.made, self.has_unsent) = (self.made.wrapping_add(1), true);
    }

    pub fn send(&mut self, lanes: &mut Lanes, speeds: &Speeds, local: &Local, wire: &mut impl Wire) {
        if !std::mem::take(&mut self.has_unsent) {
            return;
        }
        let mut backlog = [0; MAX_RAILS];
        for index in self.outstanding() {
            let slot = &mut self.slots[index];
            if slot.rail.is_none() {
                slot.rail = match slot.length {
                    ..LEAST_TO_SPREAD => lanes.favourite(),
                    length => speeds.quickest(lanes, backlog.map(|bytes| bytes + length)),
                };
                let Some(rail) = slot.rail else { return self.has_unsent = true };
                let post = lanes.post(rail, slot.is_repeat);
                slot.repeat = slot.is_repeat.then_some(post);
                wire.send(post, self.memory.part(index * FRAME, slot.length).source());
                local.count(rail, slot.length - HEADER);
            }
            slot.rail.inspect(|rail| backlog[*rail] += slot.length);
        }
    }

    /// What went by this rail's lane goes again.
    pub fn take_back(&mut self, rail: usize) {
        for slot in self.slots.iter_mut().filter(|slot| slot.rail == Some(rail)) {
            (slot.rail, slot.is_repeat, slot.repeat, self.has_unsent) = (None, true, None, true);
        }
    }
}
