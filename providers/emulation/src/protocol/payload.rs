//! Moving one piece of a payload between memory and a wire. Its key is checked at that moment.

use dapl_core::transport::{Access, Segment};
use dapl_os::Source;

use super::connection::{Arriving, Departing};
use crate::frame::{Header, RENDEZVOUS};
use crate::keys::{KeyCache, locate};
use crate::wire::{Fetch, Outcome, Registered, Wire};

#[derive(Clone, Copy)]
pub enum Payload<'a> {
    /// These bytes need no key.
    Bytes(Source<'a>),
    Registered(&'a [Segment], Access),
}

pub enum Sent {
    /// The wire has no room.
    Nothing,
    /// A key does not allow it.
    Denied,
    /// A frame has begun or gone on, by this much of the payload.
    Bytes(u32),
    Offered(u32),
}

pub enum Placed {
    /// So many bytes have landed, perhaps none.
    Bytes(u32),
    /// The wire is fetching them.
    Pending,
    /// The peer must send them again.
    Lost,
    /// A key does not allow it.
    Denied,
}

impl Payload<'_> {
    /// Sends from `offset` on: in the frame that is `departing`, or else in a new one like `header`, whose length is
    /// all that is left.
    #[inline(always)]
    pub fn send<W: Wire>(
        self,
        wire: &mut W,
        keys: &mut KeyCache,
        departing: &mut Option<Departing>,
        header: Header,
        offset: u32,
    ) -> Outcome<Sent> {
        let has_begun = departing.is_some();
        let left = header.length;
        if !has_begun && let Self::Registered(segments, access) = self {
            // All of it is checked first, so that a bad request changes nothing at the peer. One piece is checked below.
            let has_pieces = segments.len() > 1 || left > W::MAX_PAYLOAD;
            if has_pieces && !segments.iter().all(|segment| keys.allows(*segment, access)) {
                return Ok(Sent::Denied);
            }
            if let Some(piece) = locate(segments.iter().copied(), offset, left)
                && let segment_length @ 1.. = wire.offerable(&header, offset, piece.segment_length)
            {
                return offer(wire, keys, header, Segment { segment_length, ..piece }, access);
            }
        }
        let new = Departing { header: Header { length: left.min(W::MAX_PAYLOAD), ..header }, written: 0 };
        let Departing { header: frame, written } = departing.unwrap_or(new);
        let most = frame.length - written;
        let mut write = inlined(
            #[inline(always)]
            |piece: Source| {
                if !has_begun && !wire.begin(&frame)? {
                    return Ok(Sent::Nothing);
                }
                let bytes = wire.write(&frame, written, piece)?;
                if bytes < most {
                    *departing = Some(Departing { header: frame, written: written + bytes });
                } else if has_begun {
                    *departing = None;
                }
                Ok(if has_begun && bytes == 0 { Sent::Nothing } else { Sent::Bytes(bytes) })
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

/// Only an argument can carry an attribute.
#[inline(always)]
fn inlined<F: FnMut(Source) -> Outcome<Sent>>(closure: F) -> F {
    closure
}

#[inline(never)]
fn offer<W: Wire>(
    wire: &mut W,
    keys: &mut KeyCache,
    header: Header,
    segment: Segment,
    access: Access,
) -> Outcome<Sent> {
    let frame = Header { flags: header.flags | RENDEZVOUS, length: segment.segment_length, ..header };
    let Some(device_keys) = keys.expose(segment, access) else { return Ok(Sent::Denied) };
    // The registration cannot end while the offer is being made.
    let make_offer = |_: Source| {
        if !wire.begin(&frame)? {
            return Ok(Sent::Nothing);
        }
        wire.offer(&frame, Registered { segment, device_keys });
        Ok(Sent::Offered(frame.length))
    };
    keys.read(segment, access, make_offer).unwrap_or(Ok(Sent::Denied))
}

/// Lands the frame's next bytes in `piece`. That is `None` if the frame is longer than its sink.
#[inline(always)]
pub fn place<W: Wire>(
    wire: &mut W,
    keys: &mut KeyCache,
    frame: &Arriving,
    piece: Option<Segment>,
    access: Access,
) -> Outcome<Placed> {
    let Some(piece) = piece else { return Ok(Placed::Denied) };
    if frame.header.is_rendezvous() {
        return fetch(wire, keys, *frame, piece, access);
    }
    keys.write(
        piece,
        access,
        #[inline(always)]
        |target| wire.read(&frame.header, frame.read, target).map(Placed::Bytes),
    )
    .unwrap_or(Ok(Placed::Denied))
}

#[inline(never)]
fn fetch<W: Wire>(
    wire: &mut W,
    keys: &mut KeyCache,
    frame: Arriving,
    segment: Segment,
    access: Access,
) -> Outcome<Placed> {
    let Some(device_keys) = keys.expose(segment, access) else { return Ok(Placed::Denied) };
    let sink = Registered { segment, device_keys };
    let fetched = keys.write(segment, access, |target| wire.fetch(&frame.header, frame.read, target, sink));
    Ok(match fetched.transpose()? {
        Some(Fetch::Done) => Placed::Bytes(segment.segment_length),
        Some(Fetch::Busy) => Placed::Bytes(0),
        Some(Fetch::Pending) => Placed::Pending,
        Some(Fetch::Lost) => Placed::Lost,
        None => Placed::Denied,
    })
}
