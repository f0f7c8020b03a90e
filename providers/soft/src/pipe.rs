//! What the protocol needs from a way to a peer: frames, whole and in order, without ever blocking.

use dapl_core::transport::Segment;
use dapl_emulation::keys::KeyCache;
use dapl_os::{Source, Target};

use crate::frame::Header;

/// Why a channel stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The peer hung up or died.
    Closed,
    /// Its host has not answered for too long.
    Gone,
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

/// What one turn did.
#[derive(Clone, Copy, Default)]
pub struct Turn {
    /// Frames, or pieces of them, that moved.
    pub steps: u32,
    /// It stopped only to be fair to others.
    pub unfinished: bool,
}

/// An `offset` is within the frame's payload, whose pieces go in order.
pub trait Pipe {
    /// Payloads up to this long are worth code of their own.
    const SHORT: u32;

    /// A message up to this long, from one segment, is all there when its header is.
    const WHOLE: u32;

    /// The most that one copied frame carries.
    const MAX_PAYLOAD: u32;

    /// Polls for which an acknowledgement may wait, in the hope that a reply will carry it.
    const ACK_PATIENCE: u8;

    /// Starts a frame if there is room. It needs an `offer`, or at least one `write` and all of its payload.
    fn begin(&mut self, frame: &Header) -> Outcome<bool>;

    /// Takes as much of this piece as it can.
    fn write(&mut self, frame: &Header, offset: u32, piece: Source) -> Outcome<u32>;

    /// How much of a piece of this length to send by rendezvous in one frame; 0 to copy it.
    fn offerable(&self, _length: u32) -> u32 {
        0
    }

    fn offer(&mut self, _frame: &Header, _payload: Segment) {}

    /// Whether the peer may have yet to fetch an offer from our memory, if we have made so many requests.
    fn awaits_fetch(&mut self, _requests: u32) -> bool {
        false
    }

    /// Takes part in the peer's fetch of an offer, if there is one now. Returns whether it did.
    fn help(&mut self, _keys: &mut KeyCache) -> bool {
        false
    }

    /// Bytes that it has taken, and that are still in this process.
    fn held(&self) -> usize {
        0
    }

    /// Makes sure that the peer learns of what was written. Returns whether all of it has left our hands.
    fn flush(&mut self) -> bool;

    /// The next frame's header, once the last frame has been released. A short frame comes only when it is whole.
    fn next(&mut self) -> Outcome<Option<Header>>;

    /// Fills as much of `piece` as it can. The frame's last byte lands after all the others.
    fn read(&mut self, frame: &Header, offset: u32, piece: Target) -> Outcome<u32>;

    /// The same for a rendezvous, into memory with this key. `None` if the peer must send it again.
    fn fetch(&mut self, _frame: &Header, _offset: u32, _piece: Target, _key: u32) -> Outcome<Option<u32>> {
        Ok(None)
    }

    /// Drops up to this much of the payload.
    fn discard(&mut self, length: u32) -> Outcome<u32>;

    /// The frame's payload has all been read or dropped.
    fn release(&mut self, _frame: &Header) {}

    /// We have finished this many of the peer's requests. A pipe may keep that for the peer in case we die.
    fn note_done(&mut self, _done: u32) {}
}
