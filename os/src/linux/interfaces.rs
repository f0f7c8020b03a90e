//! This node's IP addresses.

use std::ffi::CStr;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV6};
use std::os::fd::AsRawFd;

use super::error::check;
use super::net::{self, Stream};
use crate::terms::Interface;

/// # Safety
/// `address` is null or a socket address of the size that its family implies.
unsafe fn socket_address(address: *const libc::sockaddr) -> Option<SocketAddr> {
    // SAFETY: the caller's promise.
    unsafe {
        match i32::from(address.as_ref()?.sa_family) {
            libc::AF_INET => Some(((*address.cast::<libc::sockaddr_in>()).sin_addr.s_addr.to_ne_bytes(), 0).into()),
            libc::AF_INET6 => {
                let address = &*address.cast::<libc::sockaddr_in6>();
                Some(SocketAddrV6::new(address.sin6_addr.s6_addr.into(), 0, 0, address.sin6_scope_id).into())
            }
            _ => None,
        }
    }
}

/// In the kernel's order, with no name lookup.
pub fn interfaces() -> io::Result<Vec<Interface>> {
    let mut first = std::ptr::null_mut();
    // SAFETY: `first` is a valid place for the list.
    check(unsafe { libc::getifaddrs(&mut first) })?;
    let mut found = Vec::new();
    let mut next = first;
    // SAFETY: each entry, its name and its address live until `freeifaddrs`, which gets the list's head once.
    unsafe {
        while let Some(entry) = next.as_ref() {
            let has = |flag: i32| entry.ifa_flags & flag as u32 != 0;
            found.push(Interface {
                name: CStr::from_ptr(entry.ifa_name).to_string_lossy().into_owned(),
                address: socket_address(entry.ifa_addr),
                netmask: socket_address(entry.ifa_netmask).map(|mask| mask.ip()),
                up: has(libc::IFF_UP),
                // `IFF_RUNNING` follows the carrier up to a second later, which a new container would notice.
                running: has(libc::IFF_LOWER_UP),
                loopback: has(libc::IFF_LOOPBACK),
            });
            next = entry.ifa_next;
        }
        libc::freeifaddrs(first);
    }
    let addressed: Vec<String> = found.iter().filter(|one| one.address.is_some()).map(|one| one.name.clone()).collect();
    found.retain(|one| one.address.is_some() || !addressed.contains(&one.name));
    Ok(found)
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

pub fn hosts_file() -> String {
    std::fs::read_to_string("/etc/hosts").unwrap_or_default()
}

pub fn default_route_interfaces() -> Vec<String> {
    let routes = std::fs::read_to_string("/proc/net/route").unwrap_or_default();
    let is_default = |line: &&str| line.split_whitespace().nth(7) == Some("00000000");
    routes.lines().filter(is_default).filter_map(|line| line.split_whitespace().next()).map(Into::into).collect()
}

/// The IPv4 addresses alone, as they were when it was read. That takes the kernel far less than [`interfaces`].
pub struct Ipv4Table {
    /// Each with its interface's name, in the kernel's order.
    pub addresses: Vec<(String, Ipv4Addr)>,
    socket: Stream,
}

impl Ipv4Table {
    pub fn read() -> io::Result<Self> {
        let socket = net::socket(socket2::Domain::IPV4)?;
        let owned = |(name, address): (&CStr, _)| (name.to_string_lossy().into_owned(), address);
        Ok(Self { addresses: ipv4_entries(&socket)?.iter().map(name_and_address).map(owned).collect(), socket })
    }

    pub fn is_current(&self) -> bool {
        let known = self.addresses.iter().map(|(name, address)| (name.as_bytes(), *address));
        let Ok(now) = ipv4_entries(&self.socket) else { return false };
        now.iter().map(name_and_address).map(|(name, address)| (name.to_bytes(), address)).eq(known)
    }

    pub fn is_up(&self, interface: &str) -> bool {
        self.flags(interface) & libc::IFF_UP != 0
    }

    pub fn is_loopback(&self, interface: &str) -> bool {
        self.flags(interface) & libc::IFF_LOOPBACK != 0
    }

    /// An interface's `IFF_*` flags at this moment; none if it is gone.
    pub fn flags(&self, interface: &str) -> i32 {
        // SAFETY: a request may be all zeros. The name ends with one, and the call sets the flags if it succeeds.
        unsafe {
            let mut request: libc::ifreq = std::mem::zeroed();
            let name = request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut();
            for (place, byte) in name.zip(interface.bytes()) {
                *place = byte as _;
            }
            let found = libc::ioctl(self.socket.as_raw_fd(), libc::SIOCGIFFLAGS, &mut request) == 0;
            if found { request.ifr_ifru.ifru_flags.into() } else { 0 }
        }
    }
}

fn ipv4_entries(socket: &Stream) -> io::Result<Vec<libc::ifreq>> {
    const SIZE: usize = size_of::<libc::ifreq>();
    let mut list = Vec::<libc::ifreq>::new();
    // A full list may have been cut short.
    while list.len() == list.capacity() {
        list.reserve(list.len().max(16));
        let ifc_ifcu = libc::__c_anonymous_ifc_ifcu { ifcu_req: list.as_mut_ptr() };
        let mut request = libc::ifconf { ifc_len: (list.capacity() * SIZE) as i32, ifc_ifcu };
        // SAFETY: the kernel fills whole entries within the stated room, and says how much that was.
        unsafe {
            check(libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFCONF, &mut request))?;
            list.set_len(request.ifc_len as usize / SIZE);
        }
    }
    Ok(list)
}

/// For one of [`ipv4_entries`].
fn name_and_address(entry: &libc::ifreq) -> (&CStr, Ipv4Addr) {
    // SAFETY: the kernel ends each name with a NUL, and each address is a `sockaddr_in`.
    unsafe {
        let address = (&raw const entry.ifr_ifru).cast::<libc::sockaddr_in>().read().sin_addr.s_addr;
        (CStr::from_ptr(entry.ifr_name.as_ptr()), address.to_ne_bytes().into())
    }
}

#[test]
fn the_table_has_the_ipv4_part_of_the_whole_list() {
    let table = Ipv4Table::read().unwrap();
    let whole = interfaces().unwrap();
    let up = |name: &str| table.is_up(name);
    let found = table.addresses.iter().map(|(name, address)| (name.clone(), Some((*address, 0).into()), up(name)));
    let expected = whole.into_iter().filter(|one| one.address.is_some_and(|address| address.is_ipv4()));
    assert_eq!(found.collect::<Vec<_>>(), expected.map(|one| (one.name, one.address, one.up)).collect::<Vec<_>>());
    assert!(table.is_current() && table.flags("no such") == 0);
}
