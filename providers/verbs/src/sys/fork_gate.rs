//! Holds `fork` back while a thread is in one of the calls that take rdma-core's process-wide locks. A child would find
//! such a lock held for ever, and hang as it opened an adapter.

use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering::*};

use dapl_core::os::Backoff;

/// The number of calls inside, or [`FORKING`].
static GATE: AtomicU32 = AtomicU32::new(0);
const FORKING: u32 = u32::MAX;

fn wait_for(change: impl Fn(u32) -> Option<u32>) {
    let mut backoff = Backoff::default();
    while GATE.fetch_update(Acquire, Relaxed, &change).is_err() {
        backoff.pause();
    }
}

extern "C" fn close() {
    wait_for(|inside| (inside == 0).then_some(FORKING));
}

extern "C" fn open() {
    GATE.store(0, Release);
}

/// `call` is a call into C, so it does not unwind.
pub fn without_fork<R>(call: impl FnOnce() -> R) -> R {
    static HANDLERS: Once = Once::new();
    // SAFETY: the handlers touch only the gate, and our libraries are never unmapped.
    HANDLERS.call_once(|| _ = unsafe { libc::pthread_atfork(Some(close), Some(open), Some(open)) });
    wait_for(|inside| inside.checked_add(1));
    let result = call();
    GATE.fetch_sub(1, Release);
    result
}
