//! The peer's packets, put back into their order.
//!
//! Each is copied out of its lane's receive, so that a frame that waits for a long transfer holds no lane up.

use std::collections::TryReserveError;

use dapl_emulation::frame::HEADER;
use dapl_emulation::wire::{Outcome, expect};

use super::packet::{PACKET, WINDOW, is_after};

pub struct Inbox {
    pub consumed: u32,
    /// Frames by their packet's number. One that has not come is empty.
    frames: [Vec<u8>; WINDOW],
}

impl Inbox {
    pub fn starting_at(consumed: u32) -> Result<Self, TryReserveError> {
        let mut frames: [Vec<u8>; WINDOW] = Default::default();
        for frame in &mut frames {
            frame.try_reserve_exact(PACKET)?;
        }
        Ok(Self { consumed, frames })
    }

    /// A repeat is dropped.
    pub fn keep(&mut self, number: u32, frame: &[u8]) -> Outcome {
        if is_after(self.consumed, number) {
            return Ok(());
        }
        expect(number.wrapping_sub(self.consumed) < WINDOW as u32, "a packet is beyond the window")?;
        expect(frame.len() >= HEADER, "a packet has no frame")?;
        let place = &mut self.frames[number as usize % WINDOW];
        if place.is_empty() {
            place.extend_from_slice(frame);
        }
        Ok(())
    }

    /// The frame whose turn it is, or nothing if that has not come.
    pub fn front(&self) -> &[u8] {
        &self.frames[self.consumed as usize % WINDOW]
    }

    pub fn pop(&mut self) {
        self.frames[self.consumed as usize % WINDOW].clear();
        self.consumed = self.consumed.wrapping_add(1);
    }
}
