//! What the event thread sleeps on, and a way to wake it.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use crate::linux::{EventFd, Interest, PollSet, Ready};

/// The top bits of a token say whose it is.
const OWNER_SHIFT: u32 = 48;

pub struct Poller {
    set: PollSet,
    waker: EventFd,
}

impl Poller {
    pub fn new() -> io::Result<Arc<Self>> {
        let poller = Self { set: PollSet::new()?, waker: EventFd::new()? };
        poller.set.add(&poller.waker.0, 0, Interest::Arrivals)?;
        Ok(Arc::new(poller))
    }

    /// Owner 0 is the waker.
    pub fn watcher(self: &Arc<Self>, owner: u16) -> Watcher {
        Watcher { poller: self.clone(), owner: u64::from(owner) << OWNER_SHIFT }
    }

    pub fn wake(&self) {
        self.waker.set();
    }

    /// Sleeps, then replaces the list with what is ready, and whose each is.
    pub fn wait(&self, timeout: Option<Duration>, found: &mut Vec<(u16, Ready)>) {
        found.clear();
        self.set.wait(timeout, |ready| {
            found
                .push(((ready.token >> OWNER_SHIFT) as u16, Ready { token: ready.token % (1 << OWNER_SHIFT), ..ready }))
        });
    }
}

/// A transport's or a connector's share of the event thread. Tokens are its own, and below 2^48.
#[derive(Clone)]
pub struct Watcher {
    poller: Arc<Poller>,
    owner: u64,
}

impl Watcher {
    pub fn add(&self, source: &impl AsRawFd, token: u64, interest: Interest) -> io::Result<()> {
        self.poller.set.add(source, self.owner | token, interest)
    }

    pub fn change(&self, source: &impl AsRawFd, token: u64, interest: Interest) -> io::Result<()> {
        self.poller.set.change(source, self.owner | token, interest)
    }

    pub fn remove(&self, source: &impl AsRawFd) {
        self.poller.set.remove(source);
    }

    /// Makes the event thread run once more.
    pub fn wake(&self) {
        self.poller.wake();
    }
}
