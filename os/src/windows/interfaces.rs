//! This node's IP addresses.

use std::io;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use ipnet::IpNet;
use windows_sys::Win32::Foundation::{ERROR_BUFFER_OVERFLOW, ERROR_NO_DATA, NO_ERROR};
use windows_sys::Win32::NetworkManagement::IpHelper::*;
use windows_sys::Win32::NetworkManagement::Ndis::IfOperStatusUp;
use windows_sys::Win32::Networking::WinSock::*;
use windows_sys::Win32::System::SystemInformation::{ComputerNameDnsHostname, GetComputerNameExW};

use super::text::{from_c, written_by};
use crate::terms::Interface;

/// # Safety
/// `address` is null or a socket address of the size that its family implies.
unsafe fn socket_address(address: *const SOCKADDR) -> Option<SocketAddr> {
    // SAFETY: the caller's promise.
    unsafe {
        match address.as_ref()?.sa_family {
            AF_INET => Some(((*address.cast::<SOCKADDR_IN>()).sin_addr.S_un.S_addr.to_ne_bytes(), 0).into()),
            AF_INET6 => {
                let address = &*address.cast::<SOCKADDR_IN6>();
                Some(SocketAddrV6::new(address.sin6_addr.u.Byte.into(), 0, 0, address.Anonymous.sin6_scope_id).into())
            }
            _ => None,
        }
    }
}

/// Each address, and whether its adapter has a gateway.
fn adapters() -> io::Result<Vec<(Interface, bool)>> {
    let flags = GAA_FLAG_INCLUDE_GATEWAYS | GAA_FLAG_SKIP_ANYCAST | GAA_FLAG_SKIP_MULTICAST | GAA_FLAG_SKIP_DNS_SERVER;
    let mut size = 16 << 10;
    let list = loop {
        let mut list = crate::memory::filled(0u64, (size as usize).div_ceil(8))?;
        // SAFETY: the list has the stated size, and is aligned for the records.
        match unsafe {
            GetAdaptersAddresses(AF_UNSPEC.into(), flags, std::ptr::null(), list.as_mut_ptr().cast(), &mut size)
        } {
            NO_ERROR => break list,
            ERROR_BUFFER_OVERFLOW => {}
            ERROR_NO_DATA => return Ok(Vec::new()),
            code => return Err(io::Error::from_raw_os_error(code as i32)),
        }
    };
    let mut found = Vec::new();
    // SAFETY: every record, name and address lies in the list.
    unsafe {
        for adapter in
            std::iter::successors(list.as_ptr().cast::<IP_ADAPTER_ADDRESSES_LH>().as_ref(), |it| it.Next.as_ref())
        {
            // An entry's parameters are words, and so must "Ethernet 2" be.
            let name = from_c(adapter.FriendlyName).replace([' ', ',', '/', '"'], "_");
            let up = adapter.OperStatus == IfOperStatusUp;
            let loopback = adapter.IfType == IF_TYPE_SOFTWARE_LOOPBACK;
            let bare = Interface { name, address: None, netmask: None, up, running: up, loopback };
            let before = found.len();
            let is_routed = !adapter.FirstGatewayAddress.is_null();
            for unicast in std::iter::successors(adapter.FirstUnicastAddress.as_ref(), |it| it.Next.as_ref()) {
                let Some(address) = socket_address(unicast.Address.lpSockaddr) else { continue };
                let netmask: Option<IpAddr> =
                    IpNet::new(address.ip(), unicast.OnLinkPrefixLength).ok().map(|it| it.netmask());
                found.push((Interface { address: Some(address), netmask, ..bare.clone() }, is_routed));
            }
            found.extend((found.len() == before).then_some((bare, is_routed)));
        }
    }
    Ok(found)
}

/// In the system's order, with no name lookup.
pub fn interfaces() -> io::Result<Vec<Interface>> {
    Ok(adapters()?.into_iter().map(|it| it.0).collect())
}

pub fn default_route_interfaces() -> Vec<String> {
    adapters().into_iter().flatten().filter(|it| it.1).map(|it| it.0.name).collect()
}

pub fn host_name() -> String {
    let name = written_by(|place, mut length| {
        // SAFETY: the place is as long as `length` says.
        if unsafe { GetComputerNameExW(ComputerNameDnsHostname, place, &mut length) } == 0 { 0 } else { length }
    });
    name.unwrap_or_default().to_string_lossy().into()
}

pub fn hosts_file() -> String {
    let root = std::env::var("SystemRoot").unwrap_or_default();
    std::fs::read_to_string(root + r"\System32\drivers\etc\hosts").unwrap_or_default()
}
