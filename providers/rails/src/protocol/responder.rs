//! The peer's frames, applied in their order and each once.

use std::collections::TryReserveError;
use std::sync::atomic::Ordering::SeqCst;

use dapl_core::transport::{Access, Received, Segment};
use dapl_os::{Source, Target};
use dat_api::*;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, transmute};

use super::frame::*;
use crate::local::Local;

/// A verdict for the peer, and the cause for our user.
pub type Refusal = (u8, &'static str);

const NO_ACCESS: Refusal = (verdict::NO_ACCESS, "the peer used a key, a range or a privilege that it does not have");
pub const GARBLED: Refusal = (verdict::NOT_TAKEN, "the peer does not keep to the protocol of rails");

#[derive(Default)]
pub struct Responder {
    pub applied: u32,
    /// Frames that overtook others, by number. An empty one is not here.
    early: [Vec<u8>; WINDOW],
    /// How much of the present message has come, and its first bytes if it is a write.
    offset: u32,
    first_edge: [u8; EDGE as usize],
    /// Receives that have been used up.
    pub messages: u32,
    pub answers: u32,
    pub answer: Answer,
}

fn piece(header: &Header, offset: u32, length: usize) -> Segment {
    let virtual_address = header.address.get().wrapping_add(offset.into());
    Segment { virtual_address, segment_length: length as u32, lmr_context: header.key.get() }
}

impl Responder {
    pub fn new() -> Result<Self, TryReserveError> {
        let mut responder = Self::default();
        responder.early.iter_mut().try_for_each(|frame| frame.try_reserve_exact(FRAME)).map(|()| responder)
    }

    /// Keeps a frame whose turn has not come. One that was applied is dropped.
    pub fn keep(&mut self, number: u32, frame: &[u8]) -> Result<(), Refusal> {
        if is_after(number, self.applied) {
            if number.wrapping_sub(self.applied) >= WINDOW as u32 {
                return Err(GARBLED);
            }
            frame.clone_into(&mut self.early[number as usize % WINDOW]);
        }
        Ok(())
    }

    /// The frame whose turn it is, if it was kept. Its memory must come back.
    pub fn take_next(&mut self) -> Option<(usize, Vec<u8>)> {
        let place = self.applied as usize % WINDOW;
        (!self.early[place].is_empty()).then(|| (place, std::mem::take(&mut self.early[place])))
    }

    pub fn give_back(&mut self, place: usize, mut frame: Vec<u8>) {
        frame.clear();
        self.early[place] = frame;
    }

    /// For a commit, the lanes that it names have been cut.
    pub fn apply(&mut self, header: &Header, payload: &[u8], local: &mut Local) -> Result<(), Refusal> {
        let (kind, total) = (header.prefix.kind, header.total.get());
        let is_commit = header.prefix.flags & COMMIT != 0;
        let is_data = kind <= kind::WRITE_IMMEDIATE && !is_commit;
        let fits =
            if is_data { u64::from(self.offset) + payload.len() as u64 <= total.into() } else { self.offset == 0 };
        if !fits || kind::needs_receive(kind) && local.receives.own.is_empty() {
            return Err(GARBLED);
        }
        let is_last = is_commit || self.offset + payload.len() as u32 == total;
        match kind {
            kind::SEND | kind::SEND_INVALIDATE if !is_commit => self.deliver(total, payload, local)?,
            kind::WRITE | kind::WRITE_IMMEDIATE if is_commit => self.commit(header, payload, local)?,
            kind::WRITE | kind::WRITE_IMMEDIATE => self.write(header, payload, is_last, local).ok_or(NO_ACCESS)?,
            _ => {
                self.answer = Self::answer(header, payload, local)?;
                self.answers = self.answers.wrapping_add(1);
            }
        }
        self.offset = if is_data && !is_last { self.offset + payload.len() as u32 } else { 0 };
        self.applied = self.applied.wrapping_add(1);
        if is_last {
            self.finish(header, local);
        }
        Ok(())
    }

    fn finish(&mut self, header: &Header, local: &mut Local) {
        let (total, value) = (header.total.get(), header.value.get());
        let received = match header.prefix.kind {
            kind::SEND => Received::Plain,
            kind::SEND_INVALIDATE => {
                // The core fails the receive if there is no such window.
                local.keys.invalidate(value);
                Received::Invalidate(value)
            }
            kind::WRITE_IMMEDIATE => Received::Immediate(value),
            kind::WRITE if total > 0 => return Local::count_peers(&local.status.written_by_peer, total),
            _ => return,
        };
        self.messages = self.messages.wrapping_add(1);
        local.end_receive(DAT_DTO_SUCCESS, total, received);
    }

    fn deliver(&mut self, total: u32, payload: &[u8], local: &mut Local) -> Result<(), Refusal> {
        let Local { receives, keys, .. } = local;
        let room = || receives.own.segments().map(|it| u64::from(it.segment_length)).sum::<u64>();
        let mut place = || {
            if self.offset == 0 {
                receives.own.segments().all(|segment| keys.allows(segment, Access::LOCAL_WRITE)).then_some(())?;
            }
            let mut rest = payload;
            while !rest.is_empty() {
                let piece = receives.own.piece(self.offset + (payload.len() - rest.len()) as u32, rest.len() as u32)?;
                let bytes;
                (bytes, rest) = rest.split_at(piece.segment_length as usize);
                keys.write(piece, Access::LOCAL_WRITE, |target| target.copy_from(bytes.into()))?;
            }
            Some(())
        };
        let status = match () {
            () if u64::from(total) > room() => DAT_DTO_ERR_LOCAL_LENGTH,
            () if place().is_none() => DAT_DTO_ERR_LOCAL_PROTECTION,
            () => return Ok(()),
        };
        local.end_receive(status, 0, Received::Plain);
        // The core says why when it meets the completion.
        Err((verdict::NOT_TAKEN, ""))
    }

    /// Intel MPI stops polling when it sees a write's first word, so that waits for the last frame.
    fn write(&mut self, header: &Header, payload: &[u8], is_last: bool, local: &mut Local) -> Option<()> {
        let (total, offset) = (header.total.get() as usize, self.offset as usize);
        if total == 0 {
            return Some(());
        }
        let (first_edge, edge) = (&mut self.first_edge, EDGE as usize);
        local.keys.write(piece(header, 0, total), Access::REMOTE_WRITE, |whole| {
            let target = whole.part(offset, payload.len());
            match (offset, is_last) {
                (0, true) => target.land_from(payload.into()),
                (0, false) => {
                    let (first, rest) = payload.split_first_chunk()?;
                    *first_edge = *first;
                    target.part(edge, rest.len()).copy_from(rest.into());
                }
                (_, false) => target.copy_from(payload.into()),
                (_, true) => {
                    let (body, last) = payload.split_last_chunk()?;
                    target.part(0, body.len()).copy_from(body.into());
                    land_edges(whole, &[*first_edge, *last]);
                }
            }
            Some(())
        })?
    }

    fn commit(&mut self, header: &Header, payload: &[u8], local: &mut Local) -> Result<(), Refusal> {
        let total = header.total.get();
        let commit = Commit::ref_from_bytes(payload).ok().filter(|_| total >= 2 * EDGE).ok_or(GARBLED)?;
        let land = |whole: Target| land_edges(whole, &commit.edges);
        local.keys.write(piece(header, 0, total as usize), Access::REMOTE_WRITE, land).ok_or(NO_ACCESS)
    }

    fn answer(header: &Header, payload: &[u8], local: &mut Local) -> Result<Answer, Refusal> {
        let (kind, total) = (header.prefix.kind, header.total.get());
        if let kind::OPEN_READ | kind::OPEN_WRITE = kind {
            let access = if kind == kind::OPEN_READ { Access::REMOTE_READ } else { Access::REMOTE_WRITE };
            let keys = local.keys.rail_keys(piece(header, 0, total as usize), access).ok_or(NO_ACCESS)?;
            if kind == kind::OPEN_READ {
                Local::count_peers(&local.status.read_by_peer, total);
            }
            return Ok(transmute!(keys.map(|keys| U32::new(keys.remote))));
        }
        let is_atomic = matches!(kind, kind::FETCH_ADD | kind::COMPARE_SWAP);
        let [operand, compare] = <[U64; 2]>::read_from_bytes(payload).ok().filter(|_| is_atomic).ok_or(GARBLED)?;
        let operate = |target: Target| {
            target.word().map(|word| match kind {
                kind::FETCH_ADD => word.fetch_add(operand.get(), SeqCst),
                _ => word.compare_exchange(compare.get(), operand.get(), SeqCst, SeqCst).unwrap_or_else(|old| old),
            })
        };
        let old = local.keys.write(piece(header, 0, size_of::<u64>()), Access::REMOTE_ATOMIC, operate);
        Ok(transmute!([U64::new(old.flatten().ok_or(NO_ACCESS)?), U64::ZERO]))
    }
}

/// The rest of the write is in place.
fn land_edges(whole: Target, [first, last]: &[[u8; EDGE as usize]; 2]) {
    whole.part(0, first.len()).copy_from(Source::from(&first[..]));
    whole.part(whole.len() - last.len(), last.len()).land_from(last[..].into());
}
