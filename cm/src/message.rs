//! The message that scm and ucm share.

use std::fmt;

use zerocopy::big_endian::{U16, U32};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::{Gid, IbAddress};

pub const VERSION: u16 = 9;
pub const HEADER_LENGTH: usize = size_of::<Header>();
pub const MAX_PRIVATE_DATA: usize = 68;
/// The longest message of any version.
pub const MAX_MESSAGE_LENGTH: usize = LEGACY_HEADER_LENGTH + MAX_LEGACY_PRIVATE_DATA;

pub(crate) const OLDEST_VERSION: u16 = 6;
/// Up to this version scm's header is longer, private data may be longer, and resends are not counted.
pub(crate) const LAST_LEGACY_VERSION: u16 = 7;
pub(crate) const LEGACY_HEADER_LENGTH: usize = 150;
const MAX_LEGACY_PRIVATE_DATA: usize = 118;

const MARKER: [u8; 6] = *b"uDAPL1";
const NO_OFFER: u8 = 0;
const ROCE_V2_OFFER: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum Op {
    Request = 1,
    Reply = 2,
    /// `REJ_USER`.
    Reject = 3,
    /// `REJ_CM`.
    Refuse = 4,
    /// `RTU`.
    Confirm = 5,
    Disconnect = 6,
    DisconnectReply = 7,
    /// The request is with the consumer. This op and those below go only to our own ucm peers.
    Deciding = 0x100,
    Probe = 0x101,
    ProbeReply = 0x102,
}

impl Op {
    fn from_wire(value: u16) -> Option<Self> {
        use Op::*;
        [Request, Reply, Reject, Refuse, Confirm, Disconnect, DisconnectReply, Deciding, Probe, ProbeReply]
            .into_iter()
            .find(|op| *op as u16 == value)
    }

    fn carries_data(self) -> bool {
        matches!(self, Self::Request | Self::Reply | Self::Reject)
    }
}

/// A path MTU, by the code that verbs and the wire share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mtu(u8);

impl Mtu {
    /// What a peer that names no MTU is taken to have.
    pub const ASSUMED: Self = Self(4);
    pub const LARGEST: Self = Self(5);

    pub fn from_code(code: u32) -> Option<Self> {
        (1..=5).contains(&code).then_some(Self(code as u8))
    }

    pub fn from_bytes(bytes: u32) -> Option<Self> {
        (1..=5).map(Self).find(|mtu| mtu.bytes() == bytes)
    }

    pub fn code(self) -> u32 {
        self.0.into()
    }

    pub fn bytes(self) -> u32 {
        128 << self.0
    }
}

/// A routable RoCE v2 GID that the sender would rather use than the one in its address.
pub type Offer = Gid;

/// What one end says of its data queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub queue: IbAddress,
    /// RDMA reads that it serves at once. Version 6 does not say, and gives 0.
    pub reads_in: u8,
    pub mtu: Option<Mtu>,
    /// Travels in the [`Extension`].
    pub offer: Option<Offer>,
    /// A requester has several rails, and would rather use them all. It travels there too.
    pub rails: bool,
}

/// What only our own peers put in the bytes that OFED leaves spare.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extension {
    /// The sender's, on ucm: see [`IbAddress::incarnation`].
    pub incarnation: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub version: u16,
    pub op: Op,
    /// Ports have 24 bits, of which only the low 16 are ever compared.
    pub source_port: u32,
    pub destination_port: u32,
    pub source_queue: u32,
    pub destination_queue: u32,
    pub source_id: u32,
    pub destination_id: u32,
    pub resends: u8,
    pub terms: Terms,
    /// scm: the sender's TCP endpoint. ucm: the receiver's [`IbAddress`].
    pub second_address: [u8; 28],
    pub extension: Option<Extension>,
    pub private_data: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecodeError {
    Short,
    Version(u16),
    Op(u16),
    DataLength(usize),
}

impl fmt::Display for DecodeError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Short => write!(out, "a message that stops short"),
            Self::Version(version) => write!(out, "protocol version {version}, where the oldest is {OLDEST_VERSION}"),
            Self::Op(op) => write!(out, "the unexpected operation {op:#x}"),
            Self::DataLength(length) => write!(out, "{length} bytes of private data, which is over the limit"),
        }
    }
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    version: U16,
    op: U16,
    source_port: U16,
    destination_port: U16,
    source_queue: U32,
    destination_queue: U32,
    data_length: U16,
    padding: [u8; 2],
    source_id: U32,
    destination_id: U32,
    reads_in: u8,
    source_port_high: u8,
    destination_port_high: u8,
    resends: u8,
    mtu: u8,
    spare: [u8; 3],
    queue: [u8; 28],
    second_address: [u8; 28],
    marker: [u8; 6],
    /// OFED's rejections echo the request's spare bytes. With the op repeated here, an echo is not taken for ours.
    marked_op: U16,
    incarnation: U16,
    offer_type: u8,
    rails: u8,
    offer: [u8; 16],
    unused: [u8; 28],
}

/// Checks the four bytes that start every message.
pub(crate) fn version_and_op(bytes: &[u8]) -> Result<(u16, Op), DecodeError> {
    let ([version, op], _) = <[U16; 2]>::read_from_prefix(bytes).map_err(|_| DecodeError::Short)?;
    if version.get() < OLDEST_VERSION {
        return Err(DecodeError::Version(version.get()));
    }
    Ok((version.get(), Op::from_wire(op.get()).ok_or(DecodeError::Op(op.get()))?))
}

impl Message {
    /// With no ports, ids or second address.
    pub(crate) fn new(op: Op, terms: Terms, private_data: &[u8]) -> Self {
        Self {
            version: VERSION,
            op,
            source_port: 0,
            destination_port: 0,
            source_queue: 0,
            destination_queue: 0,
            source_id: 0,
            destination_id: 0,
            resends: 0,
            terms,
            second_address: [0; 28],
            extension: Some(Extension::default()),
            private_data: private_data[..private_data.len().min(MAX_PRIVATE_DATA)].to_vec(),
        }
    }

    pub(crate) fn is_legacy(&self) -> bool {
        self.version <= LAST_LEGACY_VERSION
    }

    /// The version to answer this message in: some legacy releases take only their own.
    pub(crate) fn answer_version(&self) -> u16 {
        if self.is_legacy() { self.version } else { VERSION }
    }

    pub(crate) fn max_private_data(&self) -> usize {
        if self.is_legacy() { MAX_LEGACY_PRIVATE_DATA } else { MAX_PRIVATE_DATA }
    }

    /// The message without its private data, and the length that the header claims for that.
    pub(crate) fn decode_header(bytes: &[u8]) -> Result<(Self, usize), DecodeError> {
        let (version, op) = version_and_op(bytes)?;
        let (header, _) = Header::ref_from_prefix(bytes).map_err(|_| DecodeError::Short)?;
        // Fields that a version lacks may hold garbage.
        let since = |first: u16, value: u8| if version >= first { value } else { 0 };
        let port = |low: U16, high: u8| u32::from(low.get()) | u32::from(since(8, high)) << 16;
        let ours = header.marker == MARKER && header.marked_op == header.op;
        let message = Self {
            version,
            op,
            source_port: port(header.source_port, header.source_port_high),
            destination_port: port(header.destination_port, header.destination_port_high),
            source_queue: header.source_queue.get(),
            destination_queue: header.destination_queue.get(),
            source_id: header.source_id.get(),
            destination_id: header.destination_id.get(),
            resends: since(8, header.resends),
            terms: Terms {
                queue: IbAddress::decode(header.queue),
                reads_in: since(7, header.reads_in),
                mtu: Mtu::from_code(since(9, header.mtu).into()),
                offer: (ours && header.offer_type == ROCE_V2_OFFER).then(|| header.offer.into()),
                rails: ours && header.rails == 1,
            },
            second_address: header.second_address,
            extension: ours.then(|| Extension { incarnation: header.incarnation.get() }),
            private_data: Vec::new(),
        };
        Ok((message, if op.carries_data() { header.data_length.get().into() } else { 0 }))
    }

    /// Reads a ucm datagram.
    pub fn decode(datagram: &[u8]) -> Result<Self, DecodeError> {
        let (mut message, claimed) = Self::decode_header(datagram)?;
        // OFED leaves a stale length in a message with no private data.
        let data = &datagram[HEADER_LENGTH..];
        let length = claimed.min(data.len());
        if length > message.max_private_data() {
            return Err(DecodeError::DataLength(length));
        }
        message.private_data = data[..length].to_vec();
        Ok(message)
    }

    /// Writes a ucm datagram.
    pub fn encode(&self) -> Vec<u8> {
        self.encode_with_header(HEADER_LENGTH)
    }

    pub(crate) fn encode_with_header(&self, header_length: usize) -> Vec<u8> {
        let mut header = Header {
            version: self.version.into(),
            op: (self.op as u16).into(),
            source_port: (self.source_port as u16).into(),
            destination_port: (self.destination_port as u16).into(),
            source_queue: self.source_queue.into(),
            destination_queue: self.destination_queue.into(),
            data_length: (self.private_data.len() as u16).into(),
            source_id: self.source_id.into(),
            destination_id: self.destination_id.into(),
            reads_in: self.terms.reads_in,
            source_port_high: (self.source_port >> 16) as u8,
            destination_port_high: (self.destination_port >> 16) as u8,
            resends: self.resends,
            mtu: self.terms.mtu.map_or(0, |mtu| mtu.0),
            queue: self.terms.queue.encode(),
            second_address: self.second_address,
            ..Header::new_zeroed()
        };
        if let Some(extension) = self.extension {
            header.marker = MARKER;
            header.marked_op = header.op;
            header.rails = self.terms.rails.into();
            header.incarnation = extension.incarnation.into();
            header.offer_type = if self.terms.offer.is_some() { ROCE_V2_OFFER } else { NO_OFFER };
            header.offer = self.terms.offer.map_or([0; 16], |gid| gid.octets());
        }
        [header.as_bytes(), &[0; 2][..header_length - HEADER_LENGTH], &self.private_data].concat()
    }
}
