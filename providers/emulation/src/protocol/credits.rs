//! Credits: each frame says how many messages its sender has receives for. All counts are from the start, and wrap.

use crate::receives::Receives;

/// Half of what a count can tell apart.
const MAX_WINDOW: usize = i16::MAX as usize;

#[derive(Default)]
pub(super) struct Credits {
    /// The latest count from the peer.
    pub limit: u16,
    /// The peer's messages that have used a receive.
    taken: u16,
    /// The latest count that we sent.
    pub given: u16,
    /// The peer waits to hear of a receive.
    pub wanted: bool,
    /// So many more messages get credit only for a receive that we hold.
    caution: u16,
}

impl Credits {
    /// Whether one more message may follow so many.
    #[inline(always)]
    pub fn allow(&self, messages: u16) -> bool {
        self.limit.wrapping_sub(messages) as i16 > 0
    }

    /// What a frame says now. A shared queue's receives are offered to all its members, since to set them aside would
    /// starve the busy ones, and to ask for each would cost a round trip.
    #[inline(always)]
    pub fn grant(&self, receives: &Receives) -> u16 {
        let window = receives.own.len() + if self.caution == 0 { receives.unclaimed() } else { 0 };
        self.taken.wrapping_add(window.min(MAX_WINDOW) as u16)
    }

    /// What the peer knows that it may still send.
    #[inline(always)]
    fn known(&self) -> u16 {
        (self.given.wrapping_sub(self.taken) as i16).max(0) as u16
    }

    /// Whether the peer knows of less than half of our receives.
    #[inline(always)]
    pub fn are_low(&self, receives: &Receives) -> bool {
        2 * usize::from(self.known()) < receives.own.len().min(MAX_WINDOW)
    }

    #[inline(always)]
    pub fn take(&mut self) {
        self.taken = self.taken.wrapping_add(1);
        self.caution = self.caution.saturating_sub(1);
        self.wanted = false;
    }

    /// One of the peer's messages is dropped. It is not dropped a second time.
    pub fn note_drop(&mut self) {
        self.caution = self.caution.saturating_add(1);
    }

    #[cfg(any(test, feature = "harness"))]
    pub fn start_counts_at(&mut self, count: u16) {
        *self = Self { limit: count, taken: count, given: count, ..Self::default() };
    }
}
