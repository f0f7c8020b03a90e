//! What a lane carries: numbered frames, and reports of the sender's state.

use dapl_core::transport::MAX_RAILS;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Intel MPI's writes of up to 8,384 bytes fit, and so land whole.
pub const PAYLOAD: usize = FRAME - HEADER;
pub const FRAME: usize = 8448;
pub const HEADER: usize = size_of::<Header>();
/// The most frames that await their acknowledgement.
pub const WINDOW: usize = 16;
/// A write's first and last bytes, which consumers poll. They land together, after all the others.
pub const EDGE: u32 = 8;

pub mod kind {
    pub const SEND: u8 = 1;
    pub const SEND_INVALIDATE: u8 = 2;
    pub const WRITE: u8 = 3;
    pub const WRITE_IMMEDIATE: u8 = 4;
    /// These four are questions. The next request waits for the answer.
    pub const OPEN_READ: u8 = 5;
    pub const FETCH_ADD: u8 = 6;
    pub const COMPARE_SWAP: u8 = 7;
    pub const OPEN_WRITE: u8 = 8;
    pub const STATE: u8 = 9;

    pub fn needs_receive(kind: u8) -> bool {
        matches!(kind, SEND | SEND_INVALIDATE | WRITE_IMMEDIATE)
    }
}

/// On a frame an acknowledgement is wanted at once, and on a state an answer by the same lane.
pub const URGENT: u8 = 1;
/// The write's middle has come by RDMA, and the payload is a [`Commit`].
pub const COMMIT: u8 = 2;
/// On a state: the sender has a shared queue, and so gives credit only to a message that waits for it.
pub const SHARED: u8 = 4;

pub mod verdict {
    pub const OPEN: u8 = 0;
    pub const CLOSED: u8 = 1;
    /// The frame after the last that was applied is refused.
    pub const NO_ACCESS: u8 = 2;
    pub const NOT_TAKEN: u8 = 3;
}

/// For each rail, the latest generation of lane that the sender has given up.
pub type Fences = [U32; MAX_RAILS];
/// A region's key on each rail, or an atomic's old value.
pub type Answer = [u8; 16];

/// Its counts only grow, so it may come late or twice.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Prefix {
    pub kind: u8,
    pub flags: u8,
    pub verdict: u8,
    pub reserved: u8,
    /// A frame's own, or in a state that of the next frame.
    pub number: U32,
    pub applied: U32,
    /// How many messages the sender has had, or has receives for.
    pub credit: U32,
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    pub prefix: Prefix,
    pub address: U64,
    pub key: U32,
    pub total: U32,
    /// Immediate data, or the key to invalidate.
    pub value: U32,
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct State {
    pub prefix: Prefix,
    /// The credit that the sender waits for.
    pub wanted: U32,
    /// How many questions it has answered, and the latest answer.
    pub answers: U32,
    pub answer: Answer,
    pub fences: Fences,
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Commit {
    pub edges: [[u8; EDGE as usize]; 2],
    pub fences: Fences,
}

/// For counts that wrap.
pub fn is_after(one: u32, other: u32) -> bool {
    one.wrapping_sub(other) as i32 > 0
}
