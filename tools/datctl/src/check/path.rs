//! Trying the TCP path to a node with plain sockets, to tell a firewall, a dead link and an MTU apart.
//!
//! A rank's port follows from its process id, so a job may use any in its range. The server listens on a sample of those,
//! and the client calls no other port. Both kernels do all of the work, so a busy node changes nothing.

use super::failure::Failure;
use super::system::{self, is_unresolved, packet_sizes};
use dapl_os::place::ports_option;
use dapl_os::ports::Ports;
use dat_conf::{Entry, Provider};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};
use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

const PORTS_IN_SAMPLE: u32 = 128;
/// A port is blocked if none of these calls is answered. A link that loses a tenth of its packets does that to fewer than
/// one port in 500,000.
const CALLS: u32 = 8;
const TIME_FOR_A_CALL: Duration = Duration::from_millis(300);
/// The kernel sends a packet four times within this.
const TIME_FOR_A_PACKET: Duration = Duration::from_secs(2);
/// So many connections each send a packet of full size, so that chance loses not all.
const FULL_PACKETS: usize = 4;
/// The MTUs that networks and tunnels tend to have.
const USUAL_MTUS: [usize; 8] = [9000, 4092, 2044, 1500, 1450, 1400, 1280, 576];

/// Where a server listens.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sample {
    address: IpAddr,
    /// The first and the last port that a rank may take.
    range: (u16, u16),
    ports: Vec<u16>,
}

pub struct Listeners {
    pub sample: Sample,
    _sockets: Vec<Socket>,
}

/// Both ends of the range, and ports at even steps between them, which `shift` moves.
fn spread(range: Ports, shift: u32) -> BTreeSet<u16> {
    let (first, last) = range.ends();
    let step = range.count().div_ceil(PORTS_IN_SAMPLE - 2);
    let between = (shift % step..range.count()).step_by(step as usize).map(|offset| first + offset as u16);
    between.chain([first, last]).collect()
}

fn listen(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    system::allow_reuse(&socket)?;
    socket.bind(&address.into())?;
    socket.listen(128).map(|()| socket)
}

impl Listeners {
    /// `None` unless the entry connects over TCP on one network. Ports that are in use are left out.
    pub fn open(entry: &Entry, address: Option<IpAddr>) -> Option<Self> {
        Self::on(entry, address, |range| spread(range, std::process::id()))
    }

    /// The same on the first and the last port alone. A firewall that opens one range lets both pass only if that
    /// covers the entry's.
    #[cfg(unix)]
    pub fn at_ends(entry: &Entry, address: Option<IpAddr>) -> Option<Self> {
        Self::on(entry, address, |range| <[u16; 2]>::from(range.ends()).into())
    }

    fn on(entry: &Entry, address: Option<IpAddr>, choose: impl FnOnce(Ports) -> BTreeSet<u16>) -> Option<Self> {
        let range = match entry.provider().filter(|_| entry.rails().is_empty())? {
            Provider::Soft | Provider::Auto => ports_option(&entry.params).map_or(Some(Ports::USUAL), Ports::parse)?,
            Provider::Scm => Ports::new(1024, u16::MAX)?,
            Provider::Ucm | Provider::Cma => return None,
        };
        let address = address?;
        let open = |port| Some((port, listen((address, port).into()).ok()?));
        let (ports, sockets): (Vec<_>, _) = choose(range).into_iter().filter_map(open).unzip();
        let sample = Sample { address, range: range.ends(), ports };
        (!sample.ports.is_empty()).then_some(Self { sample, _sockets: sockets })
    }
}

enum Call {
    Answered(Socket),
    Refused,
    Unanswered,
    /// This node's own kernel would not send it.
    Unroutable(io::Error),
}

/// Linux says the first of a call that has begun, and Windows the second.
fn is_under_way(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::INPROGRESS | Errno::WOULDBLOCK))
}

/// Waits until the call is over, or its time is. On Windows a socket has its peer's address even while it calls.
fn is_answered(socket: &Socket, deadline: Instant) -> bool {
    let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).unwrap_or_default();
    let mut question = [PollFd::new(socket, PollFlags::OUT)];
    let is_over = poll(&mut question, Some(&left)).is_ok() && question[0].revents() == PollFlags::OUT;
    is_over && socket.peer_addr().is_ok()
}

/// Calls all of these ports at once. An error is this process's own lack of something.
fn call(address: IpAddr, ports: &[u16], times: u32) -> io::Result<Vec<Call>> {
    let mut calls: Vec<Call> = ports.iter().map(|_| Call::Unanswered).collect();
    for _ in 0..times {
        let mut under_way = Vec::new();
        for (index, call) in calls.iter_mut().enumerate().filter(|(_, call)| matches!(call, Call::Unanswered)) {
            let peer = SocketAddr::new(address, ports[index]);
            let socket = Socket::new(Domain::for_address(peer), Type::STREAM, None)?;
            socket.set_nonblocking(true)?;
            // It ends with a reset, so that it does not keep a port from the job that follows.
            socket.set_linger(Some(Duration::ZERO))?;
            match socket.connect(&peer.into()) {
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => *call = Call::Refused,
                Err(error) if !is_under_way(&error) => *call = Call::Unroutable(error),
                _ => under_way.push((index, socket)),
            }
        }
        let deadline = Instant::now() + TIME_FOR_A_CALL;
        for (index, socket) in under_way {
            if is_answered(&socket, deadline) {
                calls[index] = Call::Answered(socket);
            } else if socket.take_error()?.is_some_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
                calls[index] = Call::Refused;
            }
        }
    }
    Ok(calls)
}

fn is_own(address: IpAddr) -> bool {
    address.is_loopback() || dapl_os::interfaces().is_ok_and(|all| all.iter().any(|it| it.ip() == Some(address)))
}

fn explain_calls(Sample { address, range: (first, last), ports }: &Sample, calls: &[Call]) -> Option<Failure> {
    let is_blocked = |(_, call): &(&u16, &Call)| !matches!(call, Call::Answered(_));
    let blocked: Vec<u16> = ports.iter().zip(calls).filter(is_blocked).map(|(port, _)| *port).collect();
    let (lowest, highest) = (blocked.first()?, blocked.last()?);
    let open_them = format!("open TCP ports {first}:{last} between the hosts, or name open ones in I_MPI_PORT_RANGE");
    Some(if blocked.len() < ports.len() {
        let share = format!("{} of the {} TCP ports tried at {address}", blocked.len(), ports.len());
        Failure::new("firewall", format!("a firewall blocks {share}, from {lowest} to {highest}"), open_them)
    } else if is_own(*address) {
        let text = format!("both hosts have the address {address}, so each calls itself");
        Failure::new(
            "address",
            text,
            "give each its own, or name a network that joins them in I_MPI_TCP_NETMASK or dat.conf",
        )
    } else if let Call::Unroutable(error) = &calls[0] {
        let text = format!("the caller has no route to {address}: {error}");
        Failure::new("route", text, format!("see `{}` on the caller", system::route_command(*address)))
    } else if is_unresolved(*address) {
        let text = format!("nothing answers at {address}, not even to ARP");
        Failure::new("dead", text, "check the cables, the switch ports and their VLANs")
    } else {
        let text =
            format!("a firewall blocks all {} TCP ports tried at {address}, or the link has just died", ports.len());
        Failure::new("firewall", text, open_them)
    })
}

/// Sends one packet on each of several connections, and sees which the peer's kernel acknowledges.
fn try_packets(address: IpAddr, port: u16) -> io::Result<Option<Failure>> {
    let calls = call(address, &[port; FULL_PACKETS + USUAL_MTUS.len()], CALLS)?;
    let answered = |call| if let Call::Answered(socket) = call { Some(socket) } else { None };
    let sockets: Vec<Socket> = calls.into_iter().filter_map(answered).collect();
    let Some((headers, full)) = sockets.first().and_then(|socket| packet_sizes(socket, address)) else {
        return Ok(None);
    };
    let sizes = [full; FULL_PACKETS].into_iter().chain(USUAL_MTUS.into_iter().filter(|size| *size < full));
    let packets: Vec<(usize, &Socket)> = sizes.zip(&sockets).collect();
    for (size, socket) in &packets {
        socket.set_tcp_nodelay(true)?;
        socket.send(&vec![0; size - headers])?;
    }
    let longest =
        || packets.iter().filter(|(_, socket)| system::is_all_acknowledged(socket)).map(|(size, _)| *size).max();
    let began = Instant::now();
    while longest() != Some(full) && began.elapsed() < TIME_FOR_A_PACKET {
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(match longest() {
        Some(size) if size == full => None,
        Some(size) => Some(Failure::new(
            "mtu",
            format!(
                "an MTU on the way is too small: packets of {size} bytes reach {address}, and full ones of {full} do not"
            ),
            format!("raise the MTU of each switch port and router on the way to {full}, or lower all hosts' to {size}"),
        )),
        None => Some(Failure::new(
            "firewall",
            format!("connections to {address} open, but a firewall lets no data follow"),
            "let established TCP connections pass both ways",
        )),
    })
}

/// What would keep a rank from reaching one on the server's node.
pub fn find_obstacle(sample: &Sample) -> io::Result<Option<Failure>> {
    match (explain_calls(sample, &call(sample.address, &sample.ports, CALLS)?), sample.ports.first()) {
        (None, Some(port)) => try_packets(sample.address, *port),
        (failure, _) => Ok(failure),
    }
}

/// A quick look, for a job that is waiting.
#[cfg(unix)]
pub fn first_blocked(sample: &Sample) -> io::Result<Option<u16>> {
    const HASTY_CALLS: u32 = 2;
    let calls = call(sample.address, &sample.ports, HASTY_CALLS)?;
    Ok(calls.iter().position(|call| !matches!(call, Call::Answered(_))).map(|place| sample.ports[place]))
}

#[test]
fn a_sample_has_both_ends_and_no_wide_gap() {
    for (first, last) in [(1, 65535), (32768, 60999), (50000, 50100), (7, 7), (65535, 65535), (1000, 1126)] {
        let range = Ports::new(first, last).unwrap();
        for shift in [0, 1, 77, u32::MAX] {
            let ports = Vec::from_iter(spread(range, shift));
            assert_eq!((ports[0], ports[ports.len() - 1]), (first, last));
            assert!(ports.len() <= PORTS_IN_SAMPLE as usize);
            assert!(ports.windows(2).all(|pair| u32::from(pair[1] - pair[0]) <= range.count().div_ceil(126)));
        }
    }
}
