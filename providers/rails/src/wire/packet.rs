//! What a lane carries: numbered packets with a frame in each, reports of the sender's state, and probes.

use dapl_cm::rails::MAX_RAILS;
use dapl_emulation::frame::HEADER;
use dapl_emulation::wire::Registered;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Intel MPI's writes of up to 8,384 bytes fit, and so land whole. A probe of this length fills a jumbo frame.
pub const PACKET: usize = 9216;
/// What comes before a frame's payload.
pub const OVERHEAD: usize = size_of::<Prefix>() + HEADER;
/// The most packets that await their acknowledgement.
pub const WINDOW: usize = 16;

/// It is a [`State`], and no frame.
pub const STATE: u32 = 1;
/// The state asks for one in return, by the same lane.
pub const URGENT: u32 = 2;
/// The state's sender has hung up.
pub const CLOSED: u32 = 4;
/// It is as long as a message can be, means nothing, and asks for an echo by the same lane.
pub const PROBE: u32 = 8;
/// It is as long as the probe that it answers.
pub const ECHO: u32 = 16;

/// For each rail, the latest generation of lane that the sender has given up.
pub type Fences = [U64; MAX_RAILS];
/// For each rail, how many messages the sender has received on the lane that follows the fence.
pub type Arrivals = [U32; MAX_RAILS];

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Prefix {
    pub flags: U32,
    /// A packet's own, or in a state that of the next packet.
    pub number: U32,
    /// How many of the receiver's packets the sender is through with.
    pub consumed: U32,
}

/// Where the peer's devices can reach some memory.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Place {
    pub address: U64,
    pub keys: [U32; MAX_RAILS],
}

impl From<Registered> for Place {
    fn from(memory: Registered) -> Self {
        Self { address: memory.segment.virtual_address.into(), keys: memory.device_keys.map(|keys| keys.remote.into()) }
    }
}

/// The target's answer to the offer of a write.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Grant {
    /// The number of the offer's packet.
    pub packet: U32,
    pub target: Place,
}

/// Its counts only grow, so it may come late or twice.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct State {
    pub prefix: Prefix,
    /// How many of the receiver's requests are done.
    pub done: U32,
    /// How many grants the sender has given, and the latest.
    pub grants: U32,
    pub grant: Grant,
    /// For how many of the receiver's grants the sender has written all the data.
    pub pushes: U32,
    pub fences: Fences,
    pub arrivals: Arrivals,
    /// A bit for each rail whose lane the sender asks the receiver to give up.
    pub complaints: U32,
}

/// For counts that wrap.
pub fn is_after(one: u32, other: u32) -> bool {
    one.wrapping_sub(other) as i32 > 0
}
