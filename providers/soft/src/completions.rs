//! Completion queues.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use dapl_core::transport::{Completion, Notice, Owner, Received};
use dapl_core::{Error, Result};
use dapl_os::Lock;
use dat_api::DAT_RESOURCE_MEMORY;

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
    entries: VecDeque<Completion>,
    armed: bool,
}

impl CompletionQueue {
    pub fn new(owner: Owner, notices: Arc<Notices>) -> Self {
        Self { state: Lock::default(), occupied: AtomicBool::new(false), owner, notices }
    }

    /// Makes room, so that `push` need not allocate. It would rather do that than lose a completion.
    pub fn reserve(&self, entries: u32) -> Result<()> {
        let queue = &mut self.state.lock().entries;
        queue
            .try_reserve_exact((entries as usize).saturating_sub(queue.len()))
            .map_err(|_| Error::resources(DAT_RESOURCE_MEMORY))
    }

    /// It takes the fields apart, since a copy from the stack would stall on the narrow stores that put them there.
    #[inline(never)]
    pub fn push(&self, id: u64, status: u32, length: u32, queue_number: u32, received: Received) {
        let mut state = self.state.lock();
        state.entries.push_back(Completion { id, status, length, queue_number, received });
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
        let completion = entries.pop_front();
        if entries.is_empty() {
            // Starts again at the front, so that the memory is touched only as far as the queue fills.
            entries.clear();
            self.occupied.store(false, Relaxed);
        }
        completion
    }

    pub fn arm(&self) {
        self.state.lock().armed = true;
    }
}
