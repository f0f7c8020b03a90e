//! Socket calls for the fast path. They are raw system calls: no cancellation point, no `SIGPIPE`, no waiting.

use std::io;
use std::os::fd::{AsRawFd, RawFd};

use dapl_core::os::{PrivateFd, check};

fn message(pieces: &[libc::iovec]) -> libc::msghdr {
    // SAFETY: a message is integers and pointers, for which zero is valid.
    let empty: libc::msghdr = unsafe { std::mem::zeroed() };
    libc::msghdr { msg_iov: pieces.as_ptr().cast_mut(), msg_iovlen: pieces.len() as _, ..empty }
}

/// `None` where the call would have to wait.
fn outcome(result: libc::c_long) -> io::Result<Option<usize>> {
    match check(result) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EINTR)) => Ok(None),
        other => other.map(|bytes| Some(bytes as usize)),
    }
}

pub fn send(socket: &impl AsRawFd, pieces: &[libc::iovec]) -> io::Result<Option<usize>> {
    let (fd, flags) = (socket.as_raw_fd(), libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL);
    // SAFETY: the kernel checks the pieces, and only reads them.
    outcome(unsafe {
        match pieces {
            [one] => libc::syscall(libc::SYS_sendto, fd, one.iov_base, one.iov_len, flags, 0usize, 0usize),
            _ => libc::syscall(libc::SYS_sendmsg, fd, &message(pieces), flags),
        }
    })
}

/// `Some(0)` at the end of the stream.
///
/// # Safety
/// The pieces may be written.
pub unsafe fn receive(socket: &impl AsRawFd, pieces: &[libc::iovec]) -> io::Result<Option<usize>> {
    let (fd, flags) = (socket.as_raw_fd(), libc::MSG_DONTWAIT);
    // SAFETY: the caller vouches for the pieces.
    outcome(unsafe {
        match pieces {
            [one] => libc::syscall(libc::SYS_recvfrom, fd, one.iov_base, one.iov_len, flags, 0usize, 0usize),
            _ => libc::syscall(libc::SYS_recvmsg, fd, &mut message(pieces), flags),
        }
    })
}

/// Drops some of what has come. Returns whether the stream goes on.
pub fn drain(socket: &impl AsRawFd) -> bool {
    let mut scratch = [std::mem::MaybeUninit::<u8>::uninit(); 16 << 10];
    let piece = libc::iovec { iov_base: scratch.as_mut_ptr().cast(), iov_len: scratch.len() };
    // SAFETY: the piece is our own buffer.
    matches!(unsafe { receive(socket, &[piece]) }, Ok(None | Some(1..)))
}

/// Asks which of these are ready now.
pub fn poll(sockets: &mut [libc::pollfd]) {
    let mut no_time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the list and the time are valid for the call, and there is no signal mask.
    unsafe { libc::syscall(libc::SYS_ppoll, sockets.as_mut_ptr(), sockets.len(), &mut no_time, 0usize, 0usize) };
}

/// The TCP connections of one adapter, in an `epoll` set that callers can poll and the event thread can sleep on.
pub struct SocketSet(PrivateFd);

impl SocketSet {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call returns a new descriptor.
        unsafe { PrivateFd::from_result(libc::epoll_create1(libc::EPOLL_CLOEXEC)) }.map(Self)
    }

    /// `operation` is one of `EPOLL_CTL_*`.
    pub fn control(&self, operation: i32, socket: &impl AsRawFd, channel: u16, wants_room: bool) -> io::Result<()> {
        let events = libc::EPOLLIN | if wants_room { libc::EPOLLOUT } else { 0 };
        let mut event = libc::epoll_event { events: events as u32, u64: channel.into() };
        // SAFETY: `event` is valid for the call.
        check(unsafe { libc::epoll_ctl(self.0.as_raw_fd(), operation, socket.as_raw_fd(), &mut event) }).map(drop)
    }

    /// Some of the channels that are ready now. The others come next time.
    pub fn ready(&self) -> impl Iterator<Item = u16> + use<> {
        const BATCH: usize = 16;
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; BATCH];
        // SAFETY: `events` has room for `BATCH` entries, and there is no signal mask.
        let count = unsafe {
            libc::syscall(libc::SYS_epoll_pwait, self.0.as_raw_fd(), events.as_mut_ptr(), BATCH, 0, 0usize, 0usize)
        };
        events.into_iter().take(count.max(0) as usize).map(|event| event.u64 as u16)
    }
}

impl AsRawFd for SocketSet {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
