//! The seam under the protocol: a way to one peer, which carries frames whole and in order, and never blocks.
//!
//! A wire knows nothing of receives or completions, and checks no key. It copies payloads, and may also move long ones by
//! *rendezvous*: the sender offers its memory, and the receiver fetches from there.

use std::fmt;

use dapl_core::transport::Segment;
use dapl_os::{Source, Target};
use dat_api::DAT_DTO_COMPLETION_STATUS;

use crate::frame::Header;
use crate::keys::{DeviceKeys, KeyCache};

/// Why a connection stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The peer hung up or died.
    Closed,
    /// The peer's host cannot be reached any more.
    Gone,
    /// A system call failed with this `errno`.
    Os(i32),
    /// The peer broke the protocol in this way.
    Violation(&'static str),
    /// A request failed, on either side, and its completion says so.
    RequestFailed,
    /// We refused one of the peer's requests, for this reason.
    Refused(&'static str),
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Closed => write!(out, "the peer hung up"),
            Self::Gone => write!(out, "its host does not answer"),
            Self::Os(errno) => write!(out, "{}", std::io::Error::from_raw_os_error(*errno)),
            Self::Violation(what) => write!(out, "the peer does not keep to the protocol: {what}"),
            Self::RequestFailed => write!(out, "a request failed"),
            Self::Refused(cause) => write!(out, "{cause}"),
        }
    }
}

pub type Outcome<V = ()> = Result<V, Fault>;

/// Checks what a peer has sent.
#[inline(always)]
pub fn expect(condition: bool, violation: &'static str) -> Outcome {
    if !condition {
        std::hint::cold_path();
        return Err(Fault::Violation(violation));
    }
    Ok(())
}

/// What one turn of a connection did.
#[derive(Clone, Copy, Default)]
pub struct Turn {
    /// Frames, or pieces of them, that moved.
    pub steps: u32,
    /// The turn stopped only to be fair to other connections.
    pub unfinished: bool,
}

/// Memory that its key allows a rendezvous to use.
#[derive(Clone, Copy, Default)]
pub struct Registered {
    pub segment: Segment,
    pub device_keys: DeviceKeys,
}

/// How far a fetch has come.
pub enum Fetch {
    Done,
    /// The caller is to try again soon.
    Busy,
    /// The wire is at work, and its end will bring a turn.
    Pending,
    /// The peer must send the payload again.
    Lost,
}

/// What a wire did for a rendezvous in one turn.
pub enum Advance {
    Idle,
    Moved,
    /// A device refused the memory of our request with this number. The wire touches it no more.
    Failed {
        request: u32,
        status: DAT_DTO_COMPLETION_STATUS,
    },
}

/// An `offset` is within the frame's payload, whose pieces go in order.
pub trait Wire {
    /// Payloads up to this long are worth code of their own.
    const SHORT: u32;

    /// A message up to this long, from one segment, is all there when its header is.
    const WHOLE: u32;

    /// The most that one copied frame carries.
    const MAX_PAYLOAD: u32;

    /// Polls for which an acknowledgement may wait, in the hope that a reply will carry it.
    const ACK_PATIENCE: u8;

    /// Starts a frame if there is room. The frame then needs an `offer`, or at least one `write` and all of its payload.
    fn begin(&mut self, frame: &Header) -> Outcome<bool>;

    /// Takes as much of this piece as there is room for.
    fn write(&mut self, frame: &Header, offset: u32, piece: Source) -> Outcome<u32>;

    /// Makes sure that the peer learns of what was written. Returns whether all of it is on its way.
    fn flush(&mut self) -> bool;

    /// A measure of what the wire has taken, and would lose if this process ended now. `posted` counts our requests.
    fn held(&mut self, posted: u32) -> u64;

    /// The next frame's header, once the last frame has been released. A short frame comes only when it is whole.
    fn next(&mut self) -> Outcome<Option<Header>>;

    /// Fills as much of `piece` as has come. The frame's last byte lands after all the others.
    fn read(&mut self, frame: &Header, offset: u32, piece: Target) -> Outcome<u32>;

    /// Drops up to this much of the payload.
    fn discard(&mut self, length: u32) -> Outcome<u32> {
        Ok(length)
    }

    /// The frame's payload has all been read or dropped.
    fn release(&mut self, _frame: &Header) {}

    /// We have finished this many of the peer's requests. A wire may keep that for the peer in case we end.
    fn note_done(&mut self, _done: u32) {}

    /// How much of a segment's `length` to send by rendezvous in one frame, or 0 to copy it. It is at `start` in the
    /// frame's message.
    fn offerable(&self, _frame: &Header, _start: u32, _length: u32) -> u32 {
        0
    }

    fn offer(&mut self, _frame: &Header, _payload: Registered) {}

    /// Like `read`, for a rendezvous. It fills all of `piece`, which is the same memory as `sink`.
    fn fetch(&mut self, _frame: &Header, _offset: u32, _piece: Target, _sink: Registered) -> Outcome<Fetch> {
        Ok(Fetch::Lost)
    }

    /// Does our part of a rendezvous that is under way. Each turn calls it, after the input.
    #[inline(always)]
    fn advance(&mut self, _keys: &mut KeyCache) -> Outcome<Advance> {
        Ok(Advance::Idle)
    }
}
