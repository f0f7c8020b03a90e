//! What the event thread sleeps on: level-triggered `epoll`, and a way to wake it.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use super::{PrivateFd, check};

/// The top bits of an `epoll` token say whose it is: one of these, or the connector of the adapter in that seat.
const OWNER_SHIFT: u32 = 48;
const WAKER: u16 = 0;
const TRANSPORT: u16 = 1;
const FIRST_SEAT: u16 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    Read,
    Write,
    ReadWrite,
    /// Readable, reported once; `change` asks again.
    ReadOnce,
    /// Nothing, until `change`.
    Paused,
}

impl Interest {
    fn events(self) -> u32 {
        (match self {
            Self::Read => libc::EPOLLIN,
            Self::Write => libc::EPOLLOUT,
            Self::ReadWrite => libc::EPOLLIN | libc::EPOLLOUT,
            Self::ReadOnce => libc::EPOLLIN | libc::EPOLLONESHOT,
            Self::Paused => libc::EPOLLONESHOT,
        }) as u32
    }
}

/// A descriptor that may be ready. It can be stale, so use nonblocking calls and never reuse a token.
#[derive(Clone, Copy, Debug)]
pub struct Ready {
    pub token: u64,
    /// Both are set by an error or a hang-up.
    pub readable: bool,
    pub writable: bool,
}

pub struct Poller {
    epoll: PrivateFd,
    waker: PrivateFd,
}

impl Poller {
    pub fn new() -> io::Result<Arc<Self>> {
        // SAFETY: both calls return new descriptors.
        let poller = unsafe {
            Self {
                epoll: PrivateFd::from_result(libc::epoll_create1(libc::EPOLL_CLOEXEC))?,
                waker: PrivateFd::from_result(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK))?,
            }
        };
        // Edge-triggered, so that the count never has to be read.
        poller.control(
            libc::EPOLL_CTL_ADD,
            poller.waker.as_raw_fd(),
            WAKER.into(),
            (libc::EPOLLIN | libc::EPOLLET) as u32,
        )?;
        Ok(Arc::new(poller))
    }

    pub fn for_transport(self: &Arc<Self>) -> Watcher {
        Watcher { poller: self.clone(), owner: u64::from(TRANSPORT) << OWNER_SHIFT }
    }

    pub fn for_connector(self: &Arc<Self>, seat: u16) -> Watcher {
        Watcher { poller: self.clone(), owner: u64::from(seat) << OWNER_SHIFT }
    }

    /// Every seat, with this one last.
    pub fn seats_after(seat: u16) -> impl Iterator<Item = u16> {
        (1..=u16::MAX).map(move |step| seat.wrapping_add(step)).chain([seat]).filter(|seat| *seat >= FIRST_SEAT)
    }

    fn control(&self, operation: i32, fd: RawFd, token: u64, events: u32) -> io::Result<()> {
        let mut event = libc::epoll_event { events, u64: token };
        // SAFETY: `event` is valid for the call.
        check(unsafe { libc::epoll_ctl(self.epoll.as_raw_fd(), operation, fd, &mut event) }).map(drop)
    }

    pub fn wake(&self) {
        super::signal_eventfd(&self.waker);
    }

    /// Sleeps, then replaces the two lists with what is ready. The connectors' has each one's seat.
    pub fn wait(&self, timeout: Option<Duration>, transport: &mut Vec<Ready>, connectors: &mut Vec<(u16, Ready)>) {
        const BATCH: usize = 128;
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; BATCH];
        let milliseconds = timeout.map_or(-1, |time| time.as_nanos().div_ceil(1_000_000).min(i32::MAX as u128) as i32);
        // SAFETY: `events` has room for `BATCH` entries.
        let count =
            unsafe { libc::epoll_wait(self.epoll.as_raw_fd(), events.as_mut_ptr(), BATCH as i32, milliseconds) };
        transport.clear();
        connectors.clear();
        for event in &events[..count.max(0) as usize] {
            let has = |bits: i32| event.events & (bits | libc::EPOLLERR | libc::EPOLLHUP) as u32 != 0;
            let token = event.u64 & ((1 << OWNER_SHIFT) - 1);
            let ready = Ready { token, readable: has(libc::EPOLLIN), writable: has(libc::EPOLLOUT) };
            match (event.u64 >> OWNER_SHIFT) as u16 {
                WAKER => {}
                TRANSPORT => transport.push(ready),
                seat => connectors.push((seat, ready)),
            }
        }
    }
}

/// A transport's or a connector's share of the event thread. Tokens are its own, and below 2^48.
#[derive(Clone)]
pub struct Watcher {
    poller: Arc<Poller>,
    owner: u64,
}

impl Watcher {
    pub fn add(&self, fd: &impl AsRawFd, token: u64, interest: Interest) -> io::Result<()> {
        self.poller.control(libc::EPOLL_CTL_ADD, fd.as_raw_fd(), self.owner | token, interest.events())
    }

    pub fn change(&self, fd: &impl AsRawFd, token: u64, interest: Interest) -> io::Result<()> {
        self.poller.control(libc::EPOLL_CTL_MOD, fd.as_raw_fd(), self.owner | token, interest.events())
    }

    /// Call it before closing: a copy of the descriptor in a new child would keep it watched.
    pub fn remove(&self, fd: &impl AsRawFd) {
        let _ = self.poller.control(libc::EPOLL_CTL_DEL, fd.as_raw_fd(), 0, 0);
    }

    /// Makes the event thread run once more.
    pub fn wake(&self) {
        self.poller.wake();
    }
}
