//! The consumer's request, until the peer has answered at one of its addresses.
//!
//! The addresses are tried in their order, and each gets a head start, as in Happy Eyeballs (RFC 8305).

use std::time::{Duration, Instant};

use super::RailSet;

/// That RFC's delay between attempts.
const HEAD_START: Duration = Duration::from_millis(250);

#[derive(Debug, PartialEq, Eq)]
pub enum Attempt {
    /// Call the peer's address with this index, in place of any attempt that is open on its rail.
    Start(usize),
    /// Every attempt has failed.
    GiveUp,
}

pub struct Call {
    /// Our rail for each of the peer's addresses.
    rails: Vec<usize>,
    started: usize,
    open: RailSet,
    /// When the latest attempt's head start ends. It has none if it has failed.
    head_start: Option<Instant>,
}

impl Call {
    pub fn new(rails: Vec<usize>) -> Self {
        Self { rails, started: 0, open: RailSet::default(), head_start: None }
    }

    pub fn attempt_failed(&mut self, rail: usize) {
        self.open.remove(rail);
        self.head_start = None;
    }

    /// Call it after each input and at the deadline, until it gives nothing or gives up.
    pub fn poll(&mut self, now: Instant) -> Option<Attempt> {
        let Some(&rail) = self.rails.get(self.started) else {
            return self.open.is_empty().then_some(Attempt::GiveUp);
        };
        if self.head_start.is_some_and(|end| now < end) {
            return None;
        }
        self.open.insert(rail);
        self.head_start = Some(now + HEAD_START);
        self.started += 1;
        Some(Attempt::Start(self.started - 1))
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.head_start.filter(|_| self.started < self.rails.len())
    }
}
