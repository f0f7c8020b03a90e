//! Level-triggered `epoll`. mio has only edges, and polling keeps descriptors that a child of `fork` could not close.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};

use super::descriptors::make_room_for_descriptors;
use super::fork::PrivateFd;
use crate::terms::{Interest, Ready};

impl From<Interest> for EventFlags {
    fn from(interest: Interest) -> Self {
        match interest {
            Interest::Read => Self::IN,
            Interest::Write => Self::OUT,
            Interest::ReadWrite => Self::IN | Self::OUT,
            Interest::ReadOnce => Self::IN | Self::ONESHOT,
            Interest::Arrivals => Self::IN | Self::ET,
            Interest::Paused => Self::ONESHOT,
        }
    }
}

fn borrow(source: &impl AsRawFd) -> BorrowedFd<'_> {
    // SAFETY: a source keeps its descriptor open for as long as it lives.
    unsafe { BorrowedFd::borrow_raw(source.as_raw_fd()) }
}

/// It is readable itself while one of its members is ready.
pub struct PollSet(PrivateFd);

impl PollSet {
    pub fn new() -> io::Result<Self> {
        Ok(Self(PrivateFd::new(epoll::create(epoll::CreateFlags::CLOEXEC)?)))
    }

    pub fn add(&self, source: &impl AsRawFd, token: u64, interest: Interest) -> io::Result<()> {
        Ok(epoll::add(&*self.0, borrow(source), EventData::new_u64(token), interest.into())?)
    }

    pub fn change(&self, source: &impl AsRawFd, token: u64, interest: Interest) -> io::Result<()> {
        Ok(epoll::modify(&*self.0, borrow(source), EventData::new_u64(token), interest.into())?)
    }

    /// Call it before closing: a copy of the descriptor in a new child would keep it watched.
    pub fn remove(&self, source: &impl AsRawFd) {
        let _ = epoll::delete(&*self.0, borrow(source));
    }

    /// Gives `each` some of those that are ready. The others come next time.
    pub fn wait(&self, timeout: Option<Duration>, mut each: impl FnMut(Ready)) {
        let mut events = [MaybeUninit::uninit(); 64];
        let timeout = timeout.and_then(|time| Timespec::try_from(time.min(Duration::from_secs(1 << 20))).ok());
        let Ok((events, _)) = epoll::wait(&*self.0, &mut events, timeout.as_ref()) else { return };
        for &mut epoll::Event { flags, data, .. } in events {
            let has = |wanted| flags.intersects(wanted | EventFlags::ERR | EventFlags::HUP);
            each(Ready { token: data.u64(), readable: has(EventFlags::IN), writable: has(EventFlags::OUT) });
        }
    }
}

impl AsRawFd for PollSet {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// Ends a set's wait, or its next one. It may show there as token 0.
pub struct Waker(EventFd);

impl Waker {
    pub fn new(set: &PollSet) -> io::Result<Self> {
        let waker = EventFd::new()?;
        set.add(&waker.0, 0, Interest::Arrivals).map(|()| Self(waker))
    }

    pub fn wake(&self) {
        self.0.set();
    }
}

/// A descriptor that is readable from `set` until `clear`.
pub struct EventFd(pub(super) PrivateFd);

impl EventFd {
    pub fn new() -> io::Result<Self> {
        make_room_for_descriptors();
        Ok(Self(PrivateFd::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)))
    }

    pub fn set(&self) {
        let _ = rustix::io::write(&*self.0, &1u64.to_ne_bytes());
    }

    pub fn clear(&self) {
        let _ = rustix::io::read(&*self.0, &mut [0; 8]);
    }

    pub fn number(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
