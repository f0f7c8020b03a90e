//! One long transfer by RDMA, divided between the lanes by their shares.
//!
//! A piece is forgotten only when its post has completed. Those of a lost lane are posted again, which is harmless since
//! nobody looks at the memory before all are done.

use std::time::Instant;

use dapl_cm::rails::MAX_RAILS;
use dapl_core::Status;
use dapl_core::transport::{Remote, Segment};
use dapl_emulation::wire::Registered;

use super::lanes::{Direction, Lanes, Post, QueuePairs};
use super::packet::Place;
use super::speeds::{Speeds, WHOLE};

/// Pieces in flight on one lane: enough to keep it busy while completions wait for a poll.
const PIECES: usize = 4;
/// A slow lane that is due less than a page gets nothing, since it would hold the end up.
const LEAST_PIECE: u32 = 4096;

#[derive(Clone, Copy)]
struct Piece {
    offset: u32,
    length: u32,
    /// It is `None` while the piece is to be posted again.
    post: Option<Post>,
}

pub struct Stripes {
    pub direction: Direction,
    pub local: Registered,
    remote: Place,
    /// How much of the memory has been divided into pieces.
    divided: u32,
    pieces: [Option<Piece>; PIECES * MAX_RAILS],
    first_rail: usize,
}

impl Stripes {
    pub fn new(direction: Direction, local: Registered, remote: Place, first_rail: usize) -> Self {
        Self { direction, local, remote, divided: 0, pieces: Default::default(), first_rail }
    }

    fn undivided(&self) -> u32 {
        self.local.segment.segment_length - self.divided
    }

    /// The bytes that have yet to complete.
    pub fn unfinished(&self) -> u32 {
        self.undivided() + self.pieces.iter().flatten().map(|piece| piece.length).sum::<u32>()
    }

    fn on(&self, rail: usize) -> impl Iterator<Item = &Piece> {
        self.pieces.iter().flatten().filter(move |piece| piece.post.is_some_and(|post| post.rail == rail))
    }

    pub fn uses(&self, rail: usize) -> bool {
        self.on(rail).next().is_some()
    }

    /// Posts pieces until each lane has its share, or is full.
    pub fn fill(&mut self, lanes: &mut Lanes, speeds: &mut Speeds, queue_pairs: &mut impl QueuePairs) {
        let shares = speeds.shares(lanes);
        for rail in (self.first_rail..).take(PIECES * MAX_RAILS).map(|turn| turn % MAX_RAILS) {
            if !lanes.has_room(rail) || self.on(rail).count() == PIECES {
                continue;
            }
            let lost = self.pieces.iter().position(|piece| piece.is_some_and(|piece| piece.post.is_none()));
            let Some(index) = lost.or_else(|| self.divide(rail, &shares, speeds.piece_size(rail))) else { continue };
            if !self.uses(rail) {
                speeds.note_start(rail, queue_pairs.now());
            }
            let Some(piece) = &mut self.pieces[index] else { continue };
            let post = lanes.post(rail, true);
            piece.post = Some(post);
            let local = Segment {
                virtual_address: self.local.segment.virtual_address + u64::from(piece.offset),
                segment_length: piece.length,
                lmr_context: self.local.device_keys[rail].local,
            };
            let address = self.remote.address.get().wrapping_add(piece.offset.into());
            queue_pairs.transfer(post, self.direction, local, Remote { address, key: self.remote.keys[rail].get() });
        }
    }

    /// Makes a new piece of at most this size, if the lane is due one. Gives its index.
    fn divide(&mut self, rail: usize, shares: &[u64], size: u32) -> Option<usize> {
        let share = (u64::from(self.unfinished()) * shares[rail]).div_ceil(WHOLE) as u32;
        let due = share.checked_sub(self.on(rail).map(|piece| piece.length).sum())?;
        let is_quickest = shares.iter().all(|other| *other <= shares[rail]);
        if self.undivided() == 0 || due < if is_quickest { 1 } else { LEAST_PIECE } {
            return None;
        }
        let index = self.pieces.iter().position(Option::is_none)?;
        let length = due.clamp(LEAST_PIECE, size).min(self.undivided());
        self.pieces[index] = Some(Piece { offset: self.divided, length, post: None });
        self.divided += length;
        Some(index)
    }

    /// Forgets the pieces of this rail that are done.
    pub fn complete(&mut self, rail: usize, lanes: &Lanes, speeds: &mut Speeds, status: &Status, now: Instant) {
        let is_done = |piece: &mut Piece| piece.post.is_some_and(|post| post.rail == rail && lanes.is_done(post));
        for piece in self.pieces.iter_mut().filter_map(|piece| piece.take_if(is_done)) {
            speeds.note_completion(rail, piece.length, now);
            status.rail_bytes[rail].add(piece.length.into());
        }
    }

    pub fn take_back(&mut self, rail: usize) {
        for piece in self.pieces.iter_mut().flatten() {
            piece.post = piece.post.filter(|post| post.rail != rail);
        }
    }
}
