//! What the protocol needs from a way to a peer: frames, whole and in order, without ever blocking.

use super::frame::Header;
use crate::memory::Span;

/// Why a channel stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The peer hung up or died.
    Closed,
    /// With its `errno`.
    Os(i32),
    /// The peer broke the protocol in this way.
    Violation(&'static str),
    /// A request failed, on either side, and its completion says so.
    RequestFailed,
    /// We refused one of the peer's requests, for this reason.
    Refused(&'static str),
}

pub type Outcome<V = ()> = Result<V, Fault>;

/// How much of a payload came.
pub enum Arrival {
    /// 0 if nothing more is there yet.
    Bytes(usize),
    /// It was lent, and this process may not fetch it. The peer lends nothing more.
    Unfetchable,
}

pub trait Pipe {
    /// The most that one copied frame carries.
    const MAX_PAYLOAD: u32;

    /// Polls for which an acknowledgement may wait, in the hope that a reply will carry it.
    const ACK_PATIENCE: u8;

    /// Starts a frame if there is room. All of its payload must be written before another starts.
    fn begin(&mut self, header: &Header) -> Outcome<bool>;

    /// Takes as much of this piece of the payload as it can.
    fn write(&mut self, piece: Span) -> Outcome<usize>;

    /// The frame's payload is complete.
    fn commit(&mut self);

    /// How much of a piece of this length to lend in one frame; 0 to copy it.
    fn lendable(&self, _length: u32) -> u32 {
        0
    }

    /// Sends a whole lent frame, if there is room.
    fn lend(&mut self, _header: &Header, _payload: Span) -> bool {
        false
    }

    /// Makes sure that the peer learns of what was committed. Returns whether all of it has left our hands.
    fn flush(&mut self) -> bool;

    /// The next frame's header, once the last frame has been released. A short frame comes only when it is whole.
    fn next(&mut self) -> Outcome<Option<Header>>;

    /// Fills as much of `piece` as it can from the payload. The frame's last byte lands after all the others.
    fn read(&mut self, piece: Span) -> Outcome<Arrival>;

    /// Drops up to this much of the payload.
    fn discard(&mut self, length: u32) -> Outcome<u32>;

    /// The frame's payload has all been read or dropped.
    fn release(&mut self);

    /// We have finished this many of the peer's requests. A pipe may keep that for the peer in case we die.
    fn note_done(&mut self, _done: u32) {}
}
