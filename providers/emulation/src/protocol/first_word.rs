//! A write that lands in pieces shows its first word only just before its last.
//!
//! Intel MPI polls the first word, and from then until the last byte it makes no DAT call. Its core's other thread,
//! ours, would bring the rest only at its next tick.

use dapl_core::transport::Access;
use dapl_os::Target;

use super::connection::{Arriving, Connection};
use super::payload::{Placed, place};
use crate::frame::{Header, WORD};
use crate::wire::{Outcome, Wire};

#[inline(always)]
pub(super) fn lands_in_pieces<W: Wire>(header: &Header) -> bool {
    header.total > W::WHOLE
}

impl Connection {
    /// Lands the next piece of such a write. All of its range has been checked.
    #[inline(never)]
    pub(super) fn place_piece<W: Wire>(&mut self, wire: &mut W, frame: Arriving) -> Outcome<Placed> {
        let header = &frame.header;
        let offset = frame.start + frame.read;
        let left = header.length - frame.read;
        let held = &mut self.responder.first_word;
        let keys = &mut self.queues.keys;
        if offset == 0 {
            held.length = 0;
        }
        // The body is what the frame has before the write's last word. A fetch cannot stop there.
        let mut body = left.min((header.total - WORD).saturating_sub(offset));
        if header.is_rendezvous() && body < left {
            body = 0;
        }
        if body > 0 && offset < WORD && offset == held.length && !header.is_rendezvous() {
            let room = &mut held.bytes[offset as usize..WORD.min(offset + body) as usize];
            let bytes = wire.read(header, frame.read, Target::from(room))?;
            held.length += bytes;
            return Ok(Placed::Bytes(bytes));
        }
        if body == 0 && held.length > 0 {
            let start = header.target(0, held.length);
            let bytes = &held.bytes[..held.length as usize];
            held.length = 0;
            if keys.write(start, Access::REMOTE_WRITE, |target| target.land_from(bytes.into())).is_none() {
                return Ok(Placed::Denied);
            }
        }
        let piece = header.target(offset, if body > 0 { body } else { left });
        place(wire, keys, &frame, Some(piece), Access::REMOTE_WRITE)
    }
}
