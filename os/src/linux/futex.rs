//! Sleeping on a word.

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use rustix::thread::futex;

pub type Timeout = Option<libc::timespec>;

#[inline]
pub fn timeout(time: Option<Duration>) -> Timeout {
    time.map(|time| libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() })
}

/// It calls no Rust function, so that a cancellation may unwind through it.
#[inline(always)]
pub fn wait(word: &AtomicU32, expected: u32, timeout: &Timeout) {
    let timeout = if let Some(timeout) = timeout { std::ptr::from_ref(timeout) } else { std::ptr::null() };
    let operation = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the word and the timeout, if any, outlive the call.
    unsafe { libc::syscall(libc::SYS_futex, word, operation, expected, timeout) };
}

pub fn wake_all(word: &AtomicU32) {
    let _ = futex::wake(word, futex::Flags::PRIVATE, i32::MAX as u32);
}
