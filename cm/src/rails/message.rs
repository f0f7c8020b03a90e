//! What rails put in the private data of their own requests and rejections.

use std::ops::Range;

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{MAX_RAILS, RailSet};

/// The last byte is the version.
const MAGIC: [u8; 4] = *b"\xd7R\xa1\x02";
/// The private data that refuses a lane because its request is refused, as against the lane alone.
pub const REFUSAL: &[u8] = b"\xd7R\xa1\x02none";
const AF_INET: [u8; 2] = [2, 0];

/// The bytes of an IA address.
pub type RawAddress = [u8; 28];

/// The answer to an offer: where each rail takes lanes, and the ticket to show there.
#[derive(Debug, PartialEq)]
pub struct Directory {
    pub ticket: u64,
    /// An address and a qualifier.
    pub places: [Option<(RawAddress, u16)>; MAX_RAILS],
}

/// The bytes of an address that a directory holds.
fn extent(like: &RawAddress) -> Range<usize> {
    if like.starts_with(&AF_INET) { 4..8 } else { 2..size_of::<RawAddress>() }
}

impl Directory {
    /// For so many rails with addresses like this one.
    pub fn length(rails: usize, like: &RawAddress) -> usize {
        MAGIC.len() + size_of::<u64>() + rails * (size_of::<u16>() + extent(like).len())
    }

    /// A rail with no place has qualifier 0.
    pub fn encode(&self, rails: usize, like: &RawAddress) -> Vec<u8> {
        let mut bytes = [&MAGIC[..], &self.ticket.to_le_bytes()].concat();
        for (address, qualifier) in self.places[..rails].iter().map(|place| place.unwrap_or_default()) {
            bytes.extend(qualifier.to_le_bytes());
            bytes.extend(&address[extent(like)]);
        }
        bytes
    }

    pub fn decode(bytes: &[u8], like: &RawAddress) -> Option<Self> {
        let (ticket, rest) = bytes.strip_prefix(&MAGIC)?.split_first_chunk()?;
        let entries = rest.chunks_exact(size_of::<u16>() + extent(like).len());
        if !entries.remainder().is_empty() || !(1..=MAX_RAILS).contains(&entries.len()) {
            return None;
        }
        let mut places = [None; MAX_RAILS];
        for (place, entry) in places.iter_mut().zip(entries) {
            let (qualifier, held) = entry.split_first_chunk()?;
            let qualifier = u16::from_le_bytes(*qualifier);
            let mut address = RawAddress::default();
            address[..2].copy_from_slice(&like[..2]);
            address[extent(like)].copy_from_slice(held);
            *place = (qualifier != 0).then_some((address, qualifier));
        }
        Some(Self { ticket: u64::from_le_bytes(*ticket), places })
    }

    /// Whether these bytes are a directory of another version, which is no rejection by the consumer.
    pub fn is_of_another_version(bytes: &[u8]) -> bool {
        bytes.starts_with(&MAGIC[..3]) && bytes.len() > MAGIC.len() + size_of::<u64>() && !bytes.starts_with(&MAGIC)
    }
}

/// A lane's request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Join {
    pub ticket: u64,
    /// Each new lane on a rail has the next, from 1 on. It is too wide to wrap.
    pub generation: u64,
    pub rail: usize,
    /// The rails that both sides have.
    pub shared: RailSet,
    /// Those of them whose lane is worth waiting for.
    pub awaited: RailSet,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct JoinLayout {
    magic: [u8; 4],
    ticket: U64,
    generation: U64,
    rail: u8,
    shared: u8,
    awaited: u8,
}

impl Join {
    pub fn encode(&self) -> Vec<u8> {
        let layout = JoinLayout {
            magic: MAGIC,
            ticket: self.ticket.into(),
            generation: self.generation.into(),
            rail: self.rail as u8,
            shared: self.shared.0,
            awaited: self.awaited.0,
        };
        layout.as_bytes().into()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (layout, _) = JoinLayout::read_from_prefix(bytes).ok()?;
        (layout.magic == MAGIC).then(|| Self {
            ticket: layout.ticket.get(),
            generation: layout.generation.get(),
            rail: layout.rail.into(),
            shared: RailSet(layout.shared),
            awaited: RailSet(layout.awaited),
        })
    }
}
