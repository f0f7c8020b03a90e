use dat_api::{DAT_AF_INET, DAT_AF_INET6, DAT_SOCK_ADDR};
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const WIRE_INET6: i32 = 10;

/// An adapter's address: a `sockaddr_in`, a `sockaddr_in6`, or ucm's own form in the shape of the latter.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
#[repr(C, align(4))]
pub struct Address(pub [u8; Address::LEN]);

impl Address {
    pub const LEN: usize = 28;

    pub fn from_ip(ip: IpAddr, port: u16) -> Self {
        let mut bytes = [0; Self::LEN];
        let family = match ip {
            IpAddr::V4(ip) => {
                bytes[4..8].copy_from_slice(&ip.octets());
                DAT_AF_INET
            }
            IpAddr::V6(ip) => {
                bytes[8..24].copy_from_slice(&ip.octets());
                DAT_AF_INET6
            }
        };
        bytes[..2].copy_from_slice(&(family as u16).to_ne_bytes());
        Self(bytes).with_port(port)
    }

    /// # Safety
    /// `address` is null or came from a provider, and the object that it belongs to is alive.
    pub unsafe fn from_raw(address: *const DAT_SOCK_ADDR) -> Self {
        let mut bytes = [0; Self::LEN];
        // SAFETY: a provider's address has 16 bytes if its family is `AF_INET`, and 28 otherwise.
        unsafe {
            if let Some(family) = address.as_ref().map(|address| i32::from(address.sa_family)) {
                let length = if family == DAT_AF_INET { 16 } else { Self::LEN };
                address.cast::<u8>().copy_to(bytes.as_mut_ptr(), length);
            }
        }
        Self(bytes)
    }

    pub fn as_ptr(&self) -> *const DAT_SOCK_ADDR {
        self.0.as_ptr().cast()
    }

    pub fn family(&self) -> i32 {
        u16::from_ne_bytes([self.0[0], self.0[1]]).into()
    }

    /// As it goes to another host. `AF_INET6` differs between systems, and has Linux's number there.
    pub fn to_wire(self) -> [u8; Self::LEN] {
        self.replace_family(DAT_AF_INET6, WIRE_INET6).0
    }

    pub fn from_wire(bytes: [u8; Self::LEN]) -> Self {
        Self(bytes).replace_family(WIRE_INET6, DAT_AF_INET6)
    }

    fn replace_family(mut self, old: i32, new: i32) -> Self {
        if self.family() == old {
            self.0[..2].copy_from_slice(&(new as u16).to_ne_bytes());
        }
        self
    }

    pub fn with_port(mut self, port: u16) -> Self {
        self.0[2..4].copy_from_slice(&port.to_be_bytes());
        self
    }

    /// None for ucm's form, which has a queue pair's number in place of the flow label and cannot be looked up.
    pub fn ip(&self) -> Option<IpAddr> {
        match self.family() {
            DAT_AF_INET => Some(Ipv4Addr::from(self.field::<4>(4)).into()),
            DAT_AF_INET6 if self.field(4) == [0; 4] => Some(Ipv6Addr::from(self.field::<16>(8)).into()),
            _ => None,
        }
    }

    fn field<const N: usize>(&self, offset: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0[offset + index])
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if let Some(ip) = self.ip() {
            return ip.fmt(out);
        }
        let lid = u16::from_be_bytes(self.field(2));
        let qpn = u32::from_be_bytes(self.field(4));
        write!(out, "GID {} LID {lid:#x} QPN {qpn:#x}", Ipv6Addr::from(self.field::<16>(8)))
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{self}")
    }
}

#[test]
fn addresses_print_by_their_kind() {
    assert_eq!(Address::from_ip([192, 0, 2, 1].into(), 9).to_string(), "192.0.2.1");
    let mut address = Address::from_ip(Ipv6Addr::LOCALHOST.into(), 5);
    assert_eq!(address.to_string(), "::1");
    address.0[7] = 0x24;
    assert_eq!(address.to_string(), "GID ::1 LID 0x5 QPN 0x24");
}
