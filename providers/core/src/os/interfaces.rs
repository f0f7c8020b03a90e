//! This node's IP addresses.

use std::ffi::CStr;
use std::io;
use std::net::SocketAddr;

use crate::Address;

/// One address of a network interface.
#[derive(Clone, Debug)]
pub struct Interface {
    pub name: String,
    /// The port is 0. An interface with no IP address is listed once, with none.
    pub address: Option<SocketAddr>,
    pub up: bool,
    pub loopback: bool,
}

/// In the kernel's order, with no name lookup.
pub fn interfaces() -> io::Result<Vec<Interface>> {
    let mut first = std::ptr::null_mut();
    // SAFETY: `first` is a valid place for the list.
    super::check(unsafe { libc::getifaddrs(&mut first) })?;
    let mut found = Vec::new();
    let mut next = first;
    // SAFETY: each entry, its name and its address live until `freeifaddrs`, which gets the list's head once.
    unsafe {
        while let Some(entry) = next.as_ref() {
            let address = (!entry.ifa_addr.is_null()).then(|| Address::read(entry.ifa_addr.cast())).flatten();
            found.push(Interface {
                name: CStr::from_ptr(entry.ifa_name).to_string_lossy().into_owned(),
                address: address.and_then(|address| address.socket_address()),
                up: entry.ifa_flags & libc::IFF_UP as u32 != 0,
                loopback: entry.ifa_flags & libc::IFF_LOOPBACK as u32 != 0,
            });
            next = entry.ifa_next;
        }
        libc::freeifaddrs(first);
    }
    let addressed: Vec<String> = found.iter().filter(|one| one.address.is_some()).map(|one| one.name.clone()).collect();
    found.retain(|one| one.address.is_some() || !addressed.contains(&one.name));
    Ok(found)
}
