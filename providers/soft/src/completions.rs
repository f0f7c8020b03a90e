//! Completion queues.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use dapl_core::os::Lock;
use dapl_core::transport::{Completion, Notice, Owner};
use dapl_core::{Error, Result};
use dat_api::DAT_RESOURCE_MEMORY;

use crate::fifo::Fifo;
use crate::notices::Notices;

pub struct CompletionQueue {
    state: Lock<State>,
    /// Spares an empty poll the lock. Arming takes the lock, so the poll after it misses nothing.
    occupied: AtomicBool,
    owner: Owner,
    notices: Arc<Notices>,
}

#[derive(Default)]
struct State {
    entries: Fifo<Completion>,
    armed: bool,
}

impl CompletionQueue {
    pub fn new(owner: Owner, notices: Arc<Notices>) -> Self {
        Self { state: Lock::default(), occupied: AtomicBool::new(false), owner, notices }
    }

    /// Makes room, so that `push` need not allocate. It would rather do that than lose a completion.
    pub fn reserve(&self, entries: u32) -> Result<()> {
        self.state.lock().entries.reserve(entries as usize).map_err(|_| Error::resources(DAT_RESOURCE_MEMORY))
    }

    #[inline(always)]
    pub fn push(&self, completion: Completion) {
        let mut state = self.state.lock();
        state.entries.push(completion);
        self.occupied.store(true, Relaxed);
        if std::mem::take(&mut state.armed) {
            drop(state);
            self.notices.push(Notice::Completions(self.owner));
        }
    }

    #[inline(always)]
    pub fn is_occupied(&self) -> bool {
        self.occupied.load(Relaxed)
    }

    #[inline(always)]
    pub fn pop(&self) -> Option<Completion> {
        if !self.is_occupied() {
            return None;
        }
        let entries = &mut self.state.lock().entries;
        let completion = entries.pop();
        if entries.len() == 0 {
            self.occupied.store(false, Relaxed);
        }
        completion
    }

    pub fn arm(&self) {
        self.state.lock().armed = true;
    }
}
