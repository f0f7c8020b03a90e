//! scm's TCP sockets. None blocks, raises SIGPIPE, or survives in a child.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::AsRawFd;
use std::time::Duration;

use dapl_core::connector::OpenFailure;
use dapl_core::os::{self, Ipv4Table, PrivateFd};
use dat_api::*;
use socket2::{Domain, Socket, TcpKeepalive, Type};

use crate::device::{failed, fault};

pub type Stream = PrivateFd<Socket>;

/// A node that died without a word is found after a minute.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(5)).with_retries(6);
/// Seconds for which the kernel keeps a silent connection to itself, where it costs us no descriptor.
const DEFER_SECONDS: libc::c_int = 1;
/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65535;

/// The adapter's address, chosen as OFED does. It need not belong to the RDMA device.
pub struct LocalAddress {
    pub address: Ipv4Addr,
    interface: String,
    table: Ipv4Table,
}

impl LocalAddress {
    pub fn choose() -> Result<Self, OpenFailure> {
        let table = Ipv4Table::read().map_err(|error| failed("list the network interfaces", &error))?;
        let wanted_interface = settings::SCM_NETDEV.text();
        let (interface, address) = best_address(&table, wanted_interface.as_deref()).ok_or_else(|| {
            let cause = match &wanted_interface {
                Some(name) => {
                    format!("DAPL_SCM_NETDEV is {name}, but no interface of that name is up with an IPv4 address")
                }
                None => {
                    "scm connects over TCP, but no interface is up with an IPv4 address; add one, or use ucm".into()
                }
            };
            fault(DAT_INVALID_ADDRESS, cause)
        })?;
        Ok(Self { address, interface, table })
    }

    pub fn is_current(&self) -> bool {
        self.table.is_current() && self.table.flags(&self.interface) & libc::IFF_UP != 0
    }
}

/// The wanted interface's, or else the first that is neither loopback's nor InfiniBand's, if there is one.
fn best_address(table: &Ipv4Table, wanted: Option<&str>) -> Option<(String, Ipv4Addr)> {
    let named = table.addresses.iter().filter(|(name, _)| wanted.is_none_or(|wanted| wanted == name));
    let up = named.map(|entry| (entry, table.flags(&entry.0))).filter(|(_, flags)| flags & libc::IFF_UP != 0);
    let best = up.min_by_key(|((name, _), flags)| (flags & libc::IFF_LOOPBACK != 0, name.contains("ib")));
    best.map(|(entry, _)| entry.clone())
}

/// Accepted sockets inherit these options. With `SO_REUSEADDR` on both kinds, no connection holds up a listener.
fn new_socket() -> io::Result<Stream> {
    let socket = PrivateFd::new(Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)?);
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&KEEPALIVE)?;
    Ok(socket)
}

pub fn listen(address: SocketAddrV4) -> io::Result<Stream> {
    let socket = new_socket()?;
    socket.bind(&address.into())?;
    let (seconds, size) = (std::ptr::from_ref(&DEFER_SECONDS).cast(), size_of_val(&DEFER_SECONDS) as u32);
    // SAFETY: the kernel reads the value during the call.
    os::check(unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_DEFER_ACCEPT, seconds, size)
    })?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

pub fn accept(listener: &Stream) -> io::Result<(Stream, SocketAddrV4)> {
    let (socket, peer) = listener.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)?;
    Ok((PrivateFd::new(socket), peer.as_socket_ipv4().ok_or(io::ErrorKind::InvalidData)?))
}

/// The outer error is a lack of resources. The inner result is the connect's: true if it is done already.
pub fn dial(peer: SocketAddrV4) -> io::Result<(Stream, io::Result<bool>)> {
    let socket = new_socket()?;
    let connected = match socket.connect(&peer.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket.peer_addr().is_ok()),
    };
    Ok((socket, connected))
}

/// So little is ever sent that it fits at once. If not, the socket is shut, and the next read finds that out.
pub fn send(socket: &Stream, bytes: &[u8]) {
    if socket.send_with_flags(bytes, libc::MSG_NOSIGNAL).is_ok_and(|sent| sent < bytes.len()) {
        let _ = socket.shutdown(std::net::Shutdown::Both);
    }
}
