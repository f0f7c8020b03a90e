//! Putting one piece of a payload into a pipe.

use dapl_core::transport::{Access, Segment};
use dapl_emulation::keys::{KeyCache, locate};
use dapl_os::Source;

use crate::frame::{Header, RENDEZVOUS};
use crate::pipe::{Outcome, Pipe};

#[derive(Clone, Copy)]
pub enum Payload<'a> {
    /// It needs no key.
    Bytes(Source<'a>),
    Registered(&'a [Segment], Access),
}

pub enum Sent {
    /// The pipe has no room.
    Nothing,
    /// A key does not allow it.
    Denied,
    /// A frame has begun or gone on, by this much of the payload.
    Bytes(u32),
    Offered(u32),
}

impl Payload<'_> {
    /// Sends from `offset` on: in the frame that is `departing`, or else in a new one like `header`, whose length is
    /// all that is left.
    #[inline(always)]
    pub fn send<P: Pipe>(
        self,
        (keys, pipe): (&mut KeyCache, &mut P),
        departing: &mut Option<(Header, u32)>,
        header: Header,
        offset: u32,
    ) -> Outcome<Sent> {
        let (begun, left) = (departing.is_some(), header.length);
        if let (Self::Registered(segments, access), false) = (self, begun) {
            // All of it is checked first, so that a bad request changes nothing at the peer. One piece is checked below.
            if (segments.len() > 1 || left > P::MAX_PAYLOAD) && !segments.iter().all(|it| keys.allows(*it, access)) {
                return Ok(Sent::Denied);
            }
            if let Some(piece) = locate(segments.iter().copied(), offset, left)
                && let segment_length @ 1.. = pipe.offerable(piece.segment_length)
            {
                return offer(keys, pipe, header, Segment { segment_length, ..piece }, access);
            }
        }
        let (frame, written) = departing.unwrap_or((Header { length: left.min(P::MAX_PAYLOAD), ..header }, 0));
        let most = frame.length - written;
        let mut write = inlined(
            #[inline(always)]
            |piece: Source| {
                if !begun && !pipe.begin(&frame)? {
                    return Ok(Sent::Nothing);
                }
                let bytes = pipe.write(&frame, written, piece)?;
                if begun || bytes < most {
                    *departing = (bytes < most).then_some((frame, written + bytes));
                }
                Ok(if begun && bytes == 0 { Sent::Nothing } else { Sent::Bytes(bytes) })
            },
        );
        match self {
            Self::Bytes(bytes) => write(bytes.part(offset as usize, most as usize)),
            Self::Registered(..) if most == 0 => write(Source::EMPTY),
            Self::Registered(segments, access) => locate(segments.iter().copied(), offset, most)
                .and_then(|piece| keys.read(piece, access, write))
                .unwrap_or(Ok(Sent::Denied)),
        }
    }
}

#[inline(never)]
fn offer<P: Pipe>(keys: &mut KeyCache, pipe: &mut P, header: Header, piece: Segment, access: Access) -> Outcome<Sent> {
    let frame = Header { flags: header.flags | RENDEZVOUS, length: piece.segment_length, ..header };
    keys.expose(piece.lmr_context);
    let offered = keys.read(piece, access, |_| Ok(pipe.begin(&frame)?.then(|| pipe.offer(&frame, piece))));
    offered
        .map_or(Ok(Sent::Denied), |it| it.map(|it| it.map_or(Sent::Nothing, |()| Sent::Offered(piece.segment_length))))
}

/// Only an argument can carry an attribute.
#[inline(always)]
fn inlined<F: FnMut(Source) -> Outcome<Sent>>(closure: F) -> F {
    closure
}
