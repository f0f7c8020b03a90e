//! The queue pairs whose sends may wait for credit. A write wakes nobody, so the event thread looks at them in turns.

use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use dapl_core::os::{Lock, Watcher};

/// The pause before the next look at a byte that has been awaited for this long.
pub(crate) fn pause_after(waited: Duration) -> Duration {
    (waited / 4).clamp(Duration::from_micros(100), Duration::from_millis(50))
}

pub(crate) struct Stalls<Member> {
    pub watcher: OnceLock<Watcher>,
    members: Mutex<Vec<*const Member>>,
    /// When one last began to wait, unless none waits.
    since: Lock<Option<Instant>>,
}

// SAFETY: the pointers stand for shared references.
unsafe impl<Member: Sync> Send for Stalls<Member> {}
// SAFETY: as above.
unsafe impl<Member: Sync> Sync for Stalls<Member> {}

impl<Member> Default for Stalls<Member> {
    fn default() -> Self {
        Self { watcher: OnceLock::new(), members: Mutex::default(), since: Lock::default() }
    }
}

impl<Member> Stalls<Member> {
    /// # Safety
    /// The member stays where it is until it has left.
    pub unsafe fn join(&self, member: &Member) {
        self.members.lock().unwrap_or_else(PoisonError::into_inner).push(member);
    }

    pub fn leave(&self, member: &Member) {
        self.members.lock().unwrap_or_else(PoisonError::into_inner).retain(|it| !std::ptr::eq(*it, member));
    }

    pub fn announce(&self) {
        *self.since.lock() = Some(Instant::now());
        if let Some(watcher) = self.watcher.get() {
            watcher.wake();
        }
    }

    /// `resume` says whether a member still waits. Returns how soon to come again.
    pub fn serve(&self, resume: impl Fn(&Member) -> bool) -> Option<Duration> {
        let since = self.since.lock().take()?;
        let members = self.members.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: a member leaves under this lock before it goes.
        let waiting = members.iter().filter(|member| resume(unsafe { &***member })).count();
        (waiting > 0).then(|| pause_after(self.since.lock().get_or_insert(since).elapsed()))
    }
}
