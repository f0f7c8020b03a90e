//! Sleeping until another thread says so.

use std::sync::atomic::{AtomicU32, Ordering::*};
use std::time::Duration;

use crate::system::futex::{self, Timeout};

/// A word to sleep on. Its lowest bit says that somebody does, and the rest count the wake-ups.
#[derive(Default)]
pub struct Signal(AtomicU32);

impl Signal {
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// Take it before the last look at the condition, or under the lock that guards that. Then run it.
    pub fn sleep(&self, timeout: Option<Duration>) -> Sleep<'_> {
        let timeout = futex::timeout(timeout);
        Sleep { word: &self.0, ticket: self.0.fetch_or(1, SeqCst) | 1, timeout }
    }

    #[inline(always)]
    pub fn has_sleepers(&self) -> bool {
        self.0.load(Relaxed) & 1 != 0
    }

    #[inline(always)]
    pub fn wake_all(&self) {
        #[cold]
        #[inline(never)]
        extern "C" fn wake(word: &AtomicU32) {
            let _ = word.fetch_update(SeqCst, SeqCst, |value| Some((value | 1).wrapping_add(1)));
            futex::wake_all(word);
        }
        if self.has_sleepers() {
            wake(&self.0);
        }
    }
}

/// It ends at the timeout, after any `wake_all` since it was made, or for no reason.
pub struct Sleep<'a> {
    word: &'a AtomicU32,
    ticket: u32,
    timeout: Timeout,
}

impl Sleep<'_> {
    #[inline(always)]
    pub fn run(&self) {
        futex::wait(self.word, self.ticket, &self.timeout);
    }
}
