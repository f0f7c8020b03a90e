//! What rails add to addresses, and put in the private data of their own requests and rejections.

use std::net::Ipv4Addr;

use dapl_core::Address;
use dapl_core::token::SHARED_TAG;
use dapl_core::transport::MAX_RAILS;
use dat_api::DAT_AF_INET;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::fabric::PerRail;

/// The last byte is the version.
const MAGIC: [u8; 4] = *b"\xd7R\xa1\x01";
/// The private data that refuses a lane because its request is refused, as against the lane alone.
pub const REFUSAL: &[u8] = b"\xd7R\xa1\x01none";

/// It holds a tag with the numbers of the home rail and of another, room for a token, and that other rail's address.
const SIN_ZERO: usize = 8;
/// In an IB address, the service level. Peers take their own, so it can hold the home rail.
const IB_HOME: usize = 26;
const IB_TYPE: (usize, u8) = (27, 4);

fn is_ipv4(address: &Address) -> bool {
    address.family() == DAT_AF_INET
}

fn is_ib(address: &Address) -> bool {
    !is_ipv4(address) && address.0[IB_TYPE.0] == IB_TYPE.1
}

/// The adapter's address: its home rail's, with as much of another way to it as fits.
pub fn mark(addresses: &PerRail<Address>, home: usize) -> Address {
    let mut marked = addresses[home].unwrap_or_default();
    let other = crate::fabric::each(addresses).find(|(_, address)| **address != marked);
    if let Some((rail, other)) = other.filter(|_| is_ipv4(&marked)) {
        marked.0[SIN_ZERO] = SHARED_TAG | (home as u8) << 2 | rail as u8;
        marked.0[SIN_ZERO + 4..][..4].copy_from_slice(&other.0[4..8]);
    } else if is_ib(&marked) {
        marked.0[IB_HOME] = home as u8;
    }
    marked
}

/// The addresses to call a peer at, in order, each with its rail if that is known.
pub fn ways_to(peer: &Address) -> Vec<(Option<usize>, Address)> {
    let rail = |byte: u8| Some(byte.into()).filter(|rail| *rail < MAX_RAILS);
    match peer.0[SIN_ZERO..][..8] {
        [tag, 0, 0, 0, a, b, c, d] if is_ipv4(peer) && tag & 0xf0 == SHARED_TAG => {
            vec![(rail(tag >> 2 & 3), *peer), (rail(tag & 3), std::net::IpAddr::from(Ipv4Addr::new(a, b, c, d)).into())]
        }
        _ => vec![(rail(peer.0[IB_HOME]).filter(|rail| *rail > 0 && is_ib(peer)), *peer)],
    }
}

/// The answer to an offer: where each rail takes lanes, and the ticket to show there.
#[derive(Debug, PartialEq)]
pub struct Directory {
    pub ticket: u64,
    pub places: PerRail<(Address, u16)>,
}

/// The bytes of an address that a directory holds.
fn extent(like: &Address) -> std::ops::Range<usize> {
    if is_ipv4(like) { 4..8 } else { 2..size_of::<Address>() }
}

impl Directory {
    /// For so many rails with addresses like this one.
    pub fn length(rails: usize, like: &Address) -> usize {
        MAGIC.len() + size_of::<u64>() + rails * (size_of::<u16>() + extent(like).len())
    }

    /// A rail with no place has qualifier 0.
    pub fn encode(&self, rails: usize, like: &Address) -> Vec<u8> {
        let mut bytes = [&MAGIC[..], &self.ticket.to_le_bytes()].concat();
        for (address, qualifier) in self.places[..rails].iter().map(|place| place.unwrap_or_default()) {
            bytes.extend(qualifier.to_le_bytes().iter().chain(&address.0[extent(like)]));
        }
        bytes
    }

    pub fn decode(bytes: &[u8], like: &Address) -> Option<Self> {
        let (ticket, rest) = bytes.strip_prefix(&MAGIC)?.split_first_chunk()?;
        let entries = rest.chunks_exact(size_of::<u16>() + extent(like).len());
        (entries.remainder().is_empty() && (1..=MAX_RAILS).contains(&entries.len())).then_some(())?;
        let mut places = PerRail::default();
        for (place, entry) in places.iter_mut().zip(entries) {
            let ((qualifier, held), mut address) = (entry.split_first_chunk()?, Address::default());
            address.0[..2].copy_from_slice(&like.0[..2]);
            address.0[extent(like)].copy_from_slice(held);
            *place = Some((address, u16::from_le_bytes(*qualifier))).filter(|place| place.1 != 0);
        }
        Some(Self { ticket: u64::from_le_bytes(*ticket), places })
    }
}

/// A lane's request.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Join {
    magic: [u8; 4],
    pub ticket: U64,
    pub generation: U32,
    pub rail: u8,
    /// A bit for each rail that both sides have, and for each of those whose lane is worth waiting for.
    pub shared: u8,
    pub awaited: u8,
}

impl Join {
    pub fn new(ticket: u64, generation: u32, rail: usize, [shared, awaited]: [u8; 2]) -> Self {
        Self { magic: MAGIC, ticket: ticket.into(), generation: generation.into(), rail: rail as u8, shared, awaited }
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        Self::read_from_prefix(bytes).ok().map(|(join, _)| join).filter(|join| join.magic == MAGIC)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ip(text: &str) -> Address {
        text.parse::<std::net::IpAddr>().unwrap().into()
    }

    #[test]
    fn an_ipv4_address_leads_to_two_rails_and_is_still_the_home_rails() {
        let [first, second] = [ip("10.0.0.7"), ip("10.0.1.7")];
        let marked = mark(&[Some(first), None, Some(second), None], 2);
        assert_eq!(marked.0[..16], [2, 0, 0, 0, 10, 0, 1, 7, 0xc8, 0, 0, 0, 10, 0, 0, 7]);
        assert_eq!(ways_to(&marked), [(Some(2), marked), (Some(0), first)]);
        assert_eq!(ways_to(&first), [(None, first)]);
        assert_eq!(mark(&[Some(first), Some(first), None, None], 0), first);
    }

    #[test]
    fn a_directory_has_these_bytes_and_no_other_length_is_one() {
        let like = ip("10.0.0.7");
        let directory = Directory { ticket: 5, places: [Some((like, 0x5001)), None, Some((ip("10.0.2.7"), 9)), None] };
        let bytes = directory.encode(3, &like);
        let entries = [[1, 0x50, 10, 0, 0, 7], [0; 6], [9, 0, 10, 0, 2, 7]].concat();
        assert_eq!(bytes, [&[0xd7, b'R', 0xa1, 1, 5, 0, 0, 0, 0, 0, 0, 0][..], &entries].concat());
        assert_eq!((bytes.len(), Directory::decode(&bytes, &like)), (Directory::length(3, &like), Some(directory)));
        for length in (0..bytes.len()).filter(|length| ![18, 24].contains(length)) {
            assert_eq!(Directory::decode(&bytes[..length], &like), None, "{length}");
        }
        assert_eq!(Directory::decode(REFUSAL, &like), None);
    }
}
