//! Sockets between the processes of one user on one host, which can carry shared memory.
//!
//! Their names are abstract, and so belong to a network namespace.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};

use rustix::net::*;
use socket2::{Domain, SockAddr};

use super::error::check;
use super::fork::PrivateFd;
use super::net::{self, Stream};
use super::process::Process;

const CONTROL: usize = rustix::cmsg_space!(ScmRights(2));

pub fn listen(name: &str) -> io::Result<Stream> {
    net::listen(net::socket(Domain::UNIX)?, SockAddr::unix(format!("\0{name}"))?)
}

/// A connection to a listener of our own user, if there is one.
pub fn connect(name: &str) -> io::Result<Option<(Stream, Process)>> {
    let socket = net::socket(Domain::UNIX)?;
    let connected = socket.connect(&SockAddr::unix(format!("\0{name}"))?).is_ok();
    Ok(connected.then(|| peer(&socket)).flatten().map(|process| (socket, process)))
}

pub fn pair() -> io::Result<[Stream; 2]> {
    let (one, other) = socket2::Socket::pair(Domain::UNIX, socket2::Type::STREAM.nonblocking(), None)?;
    Ok([one, other].map(PrivateFd::new))
}

/// Our end of a child's standard input and output. Unlike a pipe it can time out, and a write raises no `SIGPIPE`.
pub type Dialogue = std::os::unix::net::UnixStream;

pub fn dialogue_with(command: &mut std::process::Command) -> io::Result<Dialogue> {
    let (ours, theirs) = Dialogue::pair()?;
    let theirs = std::os::fd::OwnedFd::from(theirs);
    command.stdin(theirs.try_clone()?).stdout(theirs);
    Ok(ours)
}

/// The process at the other end, unless it is another user's. rustix cannot give the id 0 of one that we cannot see.
pub fn peer(socket: &impl AsRawFd) -> Option<Process> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let place = (&raw mut peer).cast();
    let mut length = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the place is as long as `length` says.
    check(unsafe { libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut length) })
        .ok()?;
    (peer.uid == rustix::process::geteuid().as_raw()).then_some(Process(peer.pid))
}

/// Sends all of a short message, with up to two descriptors. With none, any stream will do.
pub fn send(socket: &Stream, bytes: &[u8], descriptors: &[&PrivateFd]) -> io::Result<()> {
    let descriptors = descriptors.iter().map(|fd| fd.as_fd()).collect::<Vec<_>>();
    let mut space = [MaybeUninit::uninit(); CONTROL];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
    }
    let sent = sendmsg(&**socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?;
    if sent == bytes.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
}

/// `Some(0)` is the end of the stream. Only the first descriptors are kept, so a peer cannot use ours up.
pub fn receive(socket: &Stream, bytes: &mut [u8], descriptors: &mut Vec<PrivateFd>) -> io::Result<Option<usize>> {
    let mut space = [MaybeUninit::uninit(); CONTROL];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = recvmsg(&**socket, &mut [IoSliceMut::new(bytes)], &mut control, RecvFlags::CMSG_CLOEXEC);
    if let Some(RecvAncillaryMessage::ScmRights(rights)) = control.drain().next().filter(|_| descriptors.is_empty()) {
        descriptors.extend(rights.map(PrivateFd::new));
    }
    match net::outcome(received)? {
        Some(message) if message.flags.contains(ReturnFlags::CTRUNC) => Err(rustix::io::Errno::MFILE.into()),
        message => Ok(message.map(|message| message.bytes)),
    }
}

/// The arguments of the process that made this pair of local sockets, each with a zero byte after it.
pub fn command_line_of_peer(socket: &std::fs::File) -> Option<Vec<u8>> {
    let peer = peer(socket)?;
    std::fs::read(format!("/proc/{}/cmdline", peer.0)).ok()
}
