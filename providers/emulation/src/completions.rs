//! Completion queues.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use dapl_core::transport::{Completion, Notice, Owner, Received};
use dapl_core::{Error, Result};
use dapl_os::Lock;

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
    entries: Vec<Completion>,
    armed: bool,
    overflowed: bool,
}

impl CompletionQueue {
    /// It takes the fields apart, since a copy from the stack would stall on the narrow stores that put them there.
    #[inline(always)]
    pub fn push(&self, id: u64, status: u32, length: u32, queue_number: u32, received: Received) {
        let mut state = self.state.lock();
        if state.entries.len() == state.entries.capacity() && !self.grow(&mut state) {
            return;
        }
        state.entries.push(Completion { id, status, length, queue_number, received });
        self.occupied.store(true, Relaxed);
        if std::mem::take(&mut state.armed) {
            drop(state);
            self.notices.push(Notice::Completions(self.owner));
        }
    }

    #[cold]
    #[inline(never)]
    fn grow(&self, state: &mut State) -> bool {
        let has_grown = state.entries.try_reserve(1).is_ok();
        if !has_grown && !std::mem::replace(&mut state.overflowed, true) {
            self.notices.push(Notice::CompletionsOverflowed(self.owner));
        }
        has_grown
    }

    pub fn arm(&self) {
        self.state.lock().armed = true;
    }
}

/// Takes all that its queue holds under one lock, and gives it out one by one.
pub struct Consumer {
    queue: Arc<CompletionQueue>,
    batch: Vec<Completion>,
    given: usize,
}

impl Consumer {
    /// Gives both ends of a new queue.
    pub fn new(owner: Owner, entries: u32, notices: &Arc<Notices>) -> Result<(Arc<CompletionQueue>, Self)> {
        let notices = notices.clone();
        let queue = Arc::new(CompletionQueue { state: Lock::default(), occupied: false.into(), owner, notices });
        let mut consumer = Self { queue: queue.clone(), batch: Vec::new(), given: 0 };
        consumer.reserve(entries)?;
        Ok((queue, consumer))
    }

    /// Makes room, so that `push` need not allocate. It would rather do that than lose a completion.
    pub fn reserve(&mut self, entries: u32) -> Result<()> {
        [&mut self.batch, &mut self.queue.state.lock().entries]
            .into_iter()
            .try_for_each(|list| list.try_reserve_exact((entries as usize).saturating_sub(list.len())))
            .map_err(|_| Error::NO_MEMORY)
    }

    #[inline(always)]
    pub fn is_occupied(&self) -> bool {
        self.given < self.batch.len() || self.queue.occupied.load(Relaxed)
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<Completion> {
        if !self.is_occupied() {
            return None;
        }
        if self.given >= self.batch.len() {
            self.batch.clear();
            let mut state = self.queue.state.lock();
            std::mem::swap(&mut self.batch, &mut state.entries);
            self.queue.occupied.store(false, Relaxed);
            self.given = 0;
        }
        let completion = *self.batch.get(self.given)?;
        self.given += 1;
        Some(completion)
    }
}
