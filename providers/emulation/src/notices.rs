//! Notices on their way from whoever moved the traffic to the event thread.

use std::sync::OnceLock;

use dapl_core::transport::Notice;
use dapl_os::{Lock, Watcher};

pub struct Notices {
    pending: Lock<Pending>,
    watcher: OnceLock<Watcher>,
}

struct Pending {
    list: Vec<Notice>,
    /// The event thread will look at the list without being woken.
    expected: bool,
}

impl Default for Notices {
    fn default() -> Self {
        Self {
            pending: Lock::new(Pending { list: Vec::with_capacity(256), expected: false }),
            watcher: OnceLock::new(),
        }
    }
}

impl Notices {
    pub fn start(&self, watcher: Watcher) {
        let _ = self.watcher.set(watcher);
    }

    /// None until the event thread starts.
    pub fn watcher(&self) -> Option<&Watcher> {
        self.watcher.get()
    }

    pub fn wake_thread(&self) {
        if let Some(watcher) = self.watcher() {
            watcher.wake();
        }
    }

    pub fn push(&self, notice: Notice) {
        let mut pending = self.pending.lock();
        pending.list.push(notice);
        if !std::mem::replace(&mut pending.expected, true) {
            drop(pending);
            self.wake_thread();
        }
    }

    /// The event thread is awake, and will `collect`.
    pub fn expect(&self) {
        self.pending.lock().expected = true;
    }

    pub fn collect(&self, into: &mut Vec<Notice>) {
        let mut pending = self.pending.lock();
        pending.expected = false;
        into.append(&mut pending.list);
    }
}
