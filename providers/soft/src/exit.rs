//! Finishing the requests that a process has posted when it calls `exit`.
//!
//! The kernel drops what a socket has yet to send, if that is closed while the peer is sending too.

use std::sync::{Arc, Once, Weak};

use dapl_emulation::drain::drain;
use dapl_os::Lock;

use crate::channel::Channel;
use crate::wires::Engine;

static ENGINES: Lock<Vec<Weak<Engine>>> = Lock::new(Vec::new());

pub fn finish_writes_at_exit(engine: &Arc<Engine>) {
    static HANDLER: Once = Once::new();
    HANDLER.call_once(|| dapl_os::in_child_of_fork(forget_parents_engines));
    let mut engines = ENGINES.lock();
    engines.retain(|engine| engine.strong_count() > 0);
    engines.push(Arc::downgrade(engine));
}

extern "C" fn forget_parents_engines() {
    // SAFETY: the child has only this thread, and whichever held the lock is not in it.
    unsafe { ENGINES.force_unlock() };
    std::mem::forget(std::mem::take(&mut *ENGINES.lock()));
}

/// It waits for no lock, since a signal handler may call `exit` from inside one of our calls.
fn finish_writes() {
    let Some(engines) = ENGINES.try_lock() else { return };
    let push = |engine: Arc<Engine>| engine.wires.table.try_sum(Channel::push_requests).unwrap_or(1);
    drain(|| engines.iter().filter_map(Weak::upgrade).map(push).sum());
}

extern "C" fn at_exit() {
    dapl_os::cancel::shield(|| {
        dat_api::guard("exit", || {
            finish_writes();
            dat_api::DAT_SUCCESS
        })
    });
}

extern "C" fn at_load() {}

dapl_os::at_load_and_exit!(at_load, at_exit);
