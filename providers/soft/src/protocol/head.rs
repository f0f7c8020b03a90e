//! A write that lands in pieces shows its first word only just before its last.
//!
//! Intel MPI polls the first word, and from then until the last byte it makes no DAT call. Its core's other thread,
//! ours, would bring the rest only at its next tick.

use dapl_core::transport::Access;
use dapl_os::Target;

use super::connection::{Arriving, Connection};
use crate::frame::Header;
use crate::pipe::{Outcome, Pipe};

const WORD: u32 = 8;

#[inline(always)]
pub(super) fn lands_in_pieces<P: Pipe>(header: &Header) -> bool {
    header.total > P::WHOLE
}

impl Connection {
    /// Like [`Self::land`], for the next piece of such a write. All of its range has been checked.
    #[inline(never)]
    pub(super) fn land_piece<P: Pipe>(&mut self, pipe: &mut P, frame: Arriving) -> Outcome<Option<Option<u32>>> {
        let (header, offset, left) = (&frame.header, frame.start + frame.read, frame.header.length - frame.read);
        if offset == 0 {
            self.head.length = 0;
        }
        // A fetch keeps its caller until it is done.
        let body = if header.is_rendezvous() { 0 } else { left.min((header.total - WORD).saturating_sub(offset)) };
        if body > 0 && offset < WORD && offset == self.head.length {
            let room = &mut self.head.bytes[offset as usize..WORD.min(offset + body) as usize];
            let bytes = pipe.read(header, frame.read, Target::from(room))?;
            self.head.length += bytes;
            return Ok(Some(Some(bytes)));
        }
        if body == 0 && self.head.length > 0 {
            let held = &self.head.bytes[..std::mem::take(&mut self.head.length) as usize];
            let place = header.target(0, held.len() as u32);
            if self.keys.write(place, Access::REMOTE_WRITE, |it| it.land_from(held.into())).is_none() {
                return Ok(None);
            }
        }
        self.land(pipe, &frame, Some(header.target(offset, if body > 0 { body } else { left })), Access::REMOTE_WRITE)
    }
}
