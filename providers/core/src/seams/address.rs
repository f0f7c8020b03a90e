//! IA addresses: 16 bytes for `AF_INET`, and 28 for `AF_INET6` or for an InfiniBand address in its place.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use dat_api::{DAT_AF_INET, DAT_AF_INET6, DAT_IA_ADDRESS_PTR};

const INET_LENGTH: usize = 16;
/// Where `sin_zero` is. OFED leaves it empty, and MPI carries it to the peer, so it can name our provider.
const LABEL: std::ops::Range<usize> = 8..INET_LENGTH;
const LABEL_PREFIX: &[u8] = b"DAT/";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C, align(4))]
pub struct Address(pub [u8; 28]);

impl Address {
    /// Reads as much as the family has, or nothing for another family.
    ///
    /// # Safety
    /// `address` points at a socket address that is as long as its family says.
    pub(crate) unsafe fn read(address: *const u8) -> Option<Self> {
        // SAFETY: every socket address starts with its family.
        let length = match i32::from(unsafe { address.cast::<u16>().read_unaligned() }) {
            DAT_AF_INET => INET_LENGTH,
            DAT_AF_INET6 => size_of::<Self>(),
            _ => return None,
        };
        let mut copy = Self::default();
        // SAFETY: the caller vouches for `length` bytes, and `copy` has room for them.
        unsafe { address.copy_to_nonoverlapping(copy.0.as_mut_ptr(), length) };
        Some(copy)
    }

    pub fn family(&self) -> i32 {
        u16::from_ne_bytes([self.0[0], self.0[1]]).into()
    }

    fn array<const N: usize>(&self, offset: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0[offset + index])
    }

    /// The address read as an IP address and port.
    pub fn socket_address(&self) -> Option<SocketAddr> {
        let port = u16::from_be_bytes(self.array(2));
        match self.family() {
            DAT_AF_INET => Some((Ipv4Addr::from(self.array::<4>(4)), port).into()),
            DAT_AF_INET6 => {
                let scope = u32::from_ne_bytes(self.array(24));
                Some(SocketAddrV6::new(Ipv6Addr::from(self.array::<16>(8)), port, 0, scope).into())
            }
            _ => None,
        }
    }

    /// Marks an IPv4 address as belonging to this provider, unless its connector has a use for those bytes.
    pub(crate) fn labelled(mut self, provider: &str) -> Self {
        if self.family() == DAT_AF_INET && self.0[LABEL.start] == 0 {
            let label = LABEL_PREFIX.iter().chain(provider.as_bytes());
            for (place, byte) in self.0[LABEL].iter_mut().zip(label) {
                *place = *byte;
            }
        }
        self
    }

    /// The provider that made this address, if it has a label.
    pub(crate) fn label(&self) -> Option<&str> {
        // ucm keeps its queue pair type, 4, where a scope id's last byte would be.
        if self.family() == DAT_AF_INET6 {
            return (self.0[27] == 4).then_some("UCM");
        }
        let name = self.0[LABEL].strip_prefix(LABEL_PREFIX)?;
        Some(std::str::from_utf8(name).ok()?.trim_end_matches('\0'))
    }

    pub(crate) fn as_ptr(&self) -> DAT_IA_ADDRESS_PTR {
        self.0.as_ptr().cast_mut().cast()
    }
}

impl From<SocketAddr> for Address {
    fn from(socket: SocketAddr) -> Self {
        let mut bytes = [0; 28];
        bytes[2..4].copy_from_slice(&socket.port().to_be_bytes());
        let family = match socket {
            SocketAddr::V4(v4) => {
                bytes[4..8].copy_from_slice(&v4.ip().octets());
                DAT_AF_INET
            }
            SocketAddr::V6(v6) => {
                bytes[8..24].copy_from_slice(&v6.ip().octets());
                bytes[24..].copy_from_slice(&v6.scope_id().to_ne_bytes());
                DAT_AF_INET6
            }
        };
        bytes[..2].copy_from_slice(&(family as u16).to_ne_bytes());
        Self(bytes)
    }
}

impl From<IpAddr> for Address {
    fn from(ip: IpAddr) -> Self {
        SocketAddr::new(ip, 0).into()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.socket_address() {
            Some(socket) => socket.ip().fmt(out),
            None => write!(out, "GID {}", Ipv6Addr::from(self.array::<16>(8))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_names_the_provider_and_keeps_the_address() {
        let socket: SocketAddr = "192.0.2.1:7".parse().unwrap();
        assert_eq!(Address::from(socket).label(), None);
        for name in ["SCM", "SOFT"] {
            let address = Address::from(socket).labelled(name);
            assert_eq!(address.label(), Some(name));
            assert_eq!(address.socket_address(), Some(socket));
        }
    }

    #[test]
    fn an_ipv6_address_keeps_its_scope_and_takes_no_label() {
        let socket: SocketAddr = "[fe80::1%4]:9".parse().unwrap();
        let address = Address::from(socket).labelled("SOFT");
        assert_eq!((address.socket_address(), address.label()), (Some(socket), None));
    }
}
