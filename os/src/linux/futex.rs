//! Sleeping until another thread says so.

use std::sync::atomic::{AtomicU32, Ordering::*};
use std::time::Duration;

use rustix::thread::futex;

/// A word to sleep on. Its lowest bit says that somebody does, and the rest count the wake-ups.
#[derive(Default)]
pub struct Signal(AtomicU32);

impl Signal {
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// Take it before the last look at the condition, or under the lock that guards that. Then run it.
    pub fn sleep(&self, timeout: Option<Duration>) -> Sleep<'_> {
        let timeout =
            timeout.map(|time| libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() });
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
            let _ = futex::wake(word, futex::Flags::PRIVATE, i32::MAX as u32);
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
    timeout: Option<libc::timespec>,
}

impl Sleep<'_> {
    /// It calls no Rust function, so that a cancellation may unwind through it.
    #[inline(always)]
    pub fn run(&self) {
        let timeout = if let Some(timeout) = &self.timeout { std::ptr::from_ref(timeout) } else { std::ptr::null() };
        let operation = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: the word and the timeout, if any, outlive the call.
        unsafe { libc::syscall(libc::SYS_futex, self.word, operation, self.ticket, timeout) };
    }
}
