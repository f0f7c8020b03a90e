//! The sockets behind a qualifier: a TCP port, and an abstract local socket for peers that can share memory.
//!
//! Abstract names belong to a network namespace, so a peer in another container finds only the port.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::Duration;

use dapl_core::os::{PrivateFd, check};
use dat_api::settings;
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};

const BACKLOG: i32 = 4096;

/// Above the privileged ports, and below those that Linux hands to outgoing connections.
pub fn port(qualifier: u64) -> u16 {
    1024 + (qualifier % 31744) as u16
}

fn tcp_address(mut address: SocketAddr, qualifier: u64) -> SockAddr {
    address.set_port(port(qualifier));
    address.into()
}

fn local_address(address: SocketAddr, qualifier: u64) -> io::Result<SockAddr> {
    SockAddr::unix(format!("\0dapl-soft/{}/{qualifier}", address.ip()))
}

fn socket(domain: Domain) -> io::Result<PrivateFd<Socket>> {
    Socket::new(domain, Type::STREAM.nonblocking(), None).map(PrivateFd::new)
}

pub fn patience() -> Duration {
    Duration::from_millis(settings::SOFT_TIMEOUT_MS.value())
}

/// A listener passes these on to what it accepts.
fn tcp_socket(address: SocketAddr) -> io::Result<PrivateFd<Socket>> {
    let socket = socket(Domain::for_address(address))?;
    let (patience, second) = (patience(), Duration::from_secs(1));
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_user_timeout(Some(patience))?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time((patience / 2).max(second)).with_interval(second))?;
    Ok(socket)
}

pub fn listen_tcp(address: SocketAddr, qualifier: u64) -> io::Result<PrivateFd<Socket>> {
    let socket = tcp_socket(address)?;
    socket.set_reuse_address(true)?;
    socket.bind(&tcp_address(address, qualifier))?;
    socket.listen(BACKLOG).map(|()| socket)
}

pub fn listen_local(address: SocketAddr, qualifier: u64) -> io::Result<PrivateFd<Socket>> {
    let socket = socket(Domain::UNIX)?;
    socket.bind(&local_address(address, qualifier)?)?;
    socket.listen(BACKLOG).map(|()| socket)
}

pub fn accept(listener: &Socket) -> io::Result<(PrivateFd<Socket>, Option<SocketAddr>)> {
    let (socket, peer) = listener.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)?;
    Ok((PrivateFd::new(socket), peer.as_socket()))
}

/// Starts to connect. The outer error is a lack of resources, and the inner one a peer that cannot be reached.
pub fn connect_tcp(address: SocketAddr, qualifier: u64) -> io::Result<(PrivateFd<Socket>, io::Result<()>)> {
    let socket = tcp_socket(address)?;
    let outcome = match socket.connect(&tcp_address(address, qualifier)) {
        Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => Ok(()),
        outcome => outcome,
    };
    Ok((socket, outcome))
}

/// A connection to a listener of our own user on this host, if there is one.
pub fn connect_local(address: SocketAddr, qualifier: u64) -> io::Result<Option<(PrivateFd<Socket>, libc::pid_t)>> {
    let socket = socket(Domain::UNIX)?;
    let connected = socket.connect(&local_address(address, qualifier)?).is_ok();
    Ok(connected.then(|| process_of_same_user(&socket)).flatten().map(|process| (socket, process)))
}

/// The process at the other end of a local socket, unless it is another user's.
pub fn process_of_same_user(socket: &Socket) -> Option<libc::pid_t> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: `peer` is as long as `length` says.
    unsafe {
        check(libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut length,
        ))
        .ok()?;
        (peer.uid == libc::geteuid()).then_some(peer.pid)
    }
}
