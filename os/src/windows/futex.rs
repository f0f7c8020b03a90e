//! Sleeping on a word.

use std::sync::atomic::AtomicU32;
use std::time::Duration;

use windows_sys::Win32::System::Threading::{INFINITE, WaitOnAddress, WakeByAddressAll};

/// Milliseconds.
pub type Timeout = u32;

pub fn timeout(time: Option<Duration>) -> Timeout {
    time.map_or(INFINITE, |time| time.as_nanos().div_ceil(1_000_000).min((INFINITE - 1).into()) as u32)
}

pub fn wait(word: &AtomicU32, expected: u32, timeout: &Timeout) {
    // SAFETY: both words outlive the call.
    unsafe { WaitOnAddress(word.as_ptr().cast(), (&raw const expected).cast(), size_of_val(word), *timeout) };
}

pub fn wake_all(word: &AtomicU32) {
    // SAFETY: the address is only compared.
    unsafe { WakeByAddressAll(word.as_ptr().cast()) };
}
