//! The 28-byte address of a queue pair.

use std::fmt;
use std::net::Ipv6Addr;

use zerocopy::big_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, native_endian, transmute};

/// A GID has the form of an IPv6 address, and on RoCE v2 it is one.
pub type Gid = Ipv6Addr;

/// Linux's `AF_INET6`, which makes consumers copy all 28 bytes of an IA address.
const AF_INET6: u16 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum QueueType {
    Connected = 2,
    Datagram = 4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IbAddress {
    pub lid: u16,
    pub gid: Gid,
    pub queue_number: u32,
    pub queue_type: QueueType,
    /// In the IA address of one of our ucm adapters, a random number that tells it from OFED's adapters and from
    /// earlier owners of its queue number. Otherwise 0.
    pub incarnation: u16,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Layout {
    family: native_endian::U16,
    lid: U16,
    queue_number: U32,
    gid: [u8; 16],
    incarnation: U16,
    service_level: u8,
    queue_type: u8,
}

impl IbAddress {
    /// Takes any bytes: every type but UD's is read as connected.
    pub fn decode(bytes: [u8; 28]) -> Self {
        let layout: Layout = transmute!(bytes);
        let datagram = layout.queue_type == QueueType::Datagram as u8;
        Self {
            lid: layout.lid.get(),
            gid: layout.gid.into(),
            queue_number: layout.queue_number.get(),
            queue_type: if datagram { QueueType::Datagram } else { QueueType::Connected },
            incarnation: layout.incarnation.get(),
        }
    }

    /// As it stands in a message.
    pub fn encode(&self) -> [u8; 28] {
        self.with_family(0)
    }

    /// As a ucm consumer passes it around.
    pub fn ia_address(&self) -> [u8; 28] {
        self.with_family(AF_INET6)
    }

    /// `None` for what is not the IA address of a ucm adapter.
    pub fn from_ia_address(bytes: [u8; 28]) -> Option<Self> {
        let address = Self::decode(bytes);
        let is_ucm = bytes[..2] == AF_INET6.to_ne_bytes() && address.queue_type == QueueType::Datagram;
        (is_ucm && (1..1 << 24).contains(&address.queue_number)).then_some(address)
    }

    /// For an IA address of which only a `sockaddr`'s 16 bytes were copied, as MVAPICH2 does. Within an InfiniBand
    /// subnet the LID is enough, and the GID is left unspecified.
    pub fn from_short_ia_address(bytes: [u8; 28]) -> Option<Self> {
        let Self { lid, queue_number, .. } = Self::decode(bytes);
        let short = Self { lid, gid: Gid::UNSPECIFIED, queue_number, queue_type: QueueType::Datagram, incarnation: 0 };
        Self::from_ia_address(short.with_family(u16::from_ne_bytes([bytes[0], bytes[1]]))).filter(|_| lid != 0)
    }

    fn with_family(&self, family: u16) -> [u8; 28] {
        transmute!(Layout {
            family: family.into(),
            lid: self.lid.into(),
            queue_number: self.queue_number.into(),
            gid: self.gid.octets(),
            incarnation: self.incarnation.into(),
            service_level: 0,
            queue_type: self.queue_type as u8,
        })
    }
}

impl fmt::Display for IbAddress {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.lid != 0 {
            write!(out, "LID {:#x} ", self.lid)?;
        }
        write!(out, "GID {} QP {:#x}", self.gid, self.queue_number)
    }
}
