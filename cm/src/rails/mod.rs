//! How two adapters with several rails connect, as `docs/rails.md` describes it.
//!
//! A [`Call`] is the consumer's request as any peer takes it, but for an offer of rails. A peer that has them answers
//! with a [`Directory`] and a ticket. Each *lane* of the [`Bundle`] is then a connection of its own, whose [`Join`] shows
//! the ticket.

mod bundle;
mod call;
mod health;
mod message;

pub use bundle::{Action, Bundle, Loss, Timing};
pub use call::{Attempt, Call};
pub use health::{Ailment, Condition, Peer, Protocol};
pub use message::{Directory, Join, REFUSAL, RawAddress};

pub const MAX_RAILS: usize = 4;

/// Some of an adapter's rails, with a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RailSet(pub u8);

impl RailSet {
    pub fn contains(self, rail: usize) -> bool {
        rail < MAX_RAILS && self.0 >> rail & 1 != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn insert(&mut self, rail: usize) {
        self.0 |= 1 << rail;
    }

    pub fn remove(&mut self, rail: usize) {
        self.0 &= !(1 << rail);
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn iter(self) -> impl Iterator<Item = usize> + Clone {
        (0..MAX_RAILS).filter(move |rail| self.contains(*rail))
    }

    /// The rails for which this holds.
    pub fn matching(is_in: impl Fn(usize) -> bool) -> Self {
        Self((0..MAX_RAILS).filter(|rail| is_in(*rail)).map(|rail| 1 << rail).sum())
    }
}
