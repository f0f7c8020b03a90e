//! One long transfer by RDMA, divided between the lanes by their shares.
//!
//! A read's piece is in place when it has completed. A write's is not: a device may acknowledge data before it has placed
//! it (InfiniBand specification, o9-20). So a *marker* follows the pieces on each lane that carried any, and they count as
//! placed only once the peer has said that it received that.
//!
//! When a lane is lost, the transfer goes back to the first of its pieces that is not known to be in place. Moving bytes
//! twice is harmless, since nobody looks at the memory before all are in place.

use std::time::Instant;

use dapl_cm::rails::MAX_RAILS;
use dapl_core::Status;
use dapl_core::transport::{Remote, Segment};
use dapl_emulation::wire::Registered;

use super::lanes::{Direction, Lanes, Load, Post, QueuePairs};
use super::packet::Place;
use super::speeds::{Speeds, WHOLE};

/// Pieces in flight on one lane: enough to keep it busy while completions wait for a poll.
const PIECES: usize = 4;
/// A slow lane that is due less than a page gets nothing, since it would hold the end up.
const LEAST_PIECE: u32 = 4096;
/// A marker follows at least every so many pieces, so that a lost lane sets a long write back by only that much.
const MOST_UNMARKED: u32 = 32;

#[derive(Clone, Copy)]
struct Piece {
    offset: u32,
    length: u32,
    post: Post,
}

/// A lane's pieces of a write that may not be in place yet.
#[derive(Clone, Copy, Default)]
struct Unplaced {
    /// The lowest offset of those that no marker follows, and how many they are.
    unmarked: Option<(u32, u32)>,
    /// The lowest offset of the others, and the number of their marker.
    marked: Option<(u32, u64)>,
}

impl Unplaced {
    fn add(&mut self, offset: u32) {
        let (lowest, count) = self.unmarked.unwrap_or((offset, 0));
        self.unmarked = Some((lowest.min(offset), count + 1));
    }

    fn lowest(&self) -> Option<u32> {
        let unmarked = self.unmarked.map(|(offset, _)| offset);
        let marked = self.marked.map(|(offset, _)| offset);
        unmarked.into_iter().chain(marked).min()
    }
}

pub struct Stripes {
    pub direction: Direction,
    pub local: Registered,
    pub began: Instant,
    remote: Place,
    /// How much of the memory has been divided into pieces.
    divided: u32,
    pieces: [[Option<Piece>; PIECES]; MAX_RAILS],
    unplaced: [Unplaced; MAX_RAILS],
    first_rail: usize,
}

impl Stripes {
    pub fn new(direction: Direction, local: Registered, remote: Place, first_rail: usize, began: Instant) -> Self {
        let pieces = Default::default();
        Self { direction, local, began, remote, divided: 0, pieces, unplaced: Default::default(), first_rail }
    }

    fn undivided(&self) -> u32 {
        self.local.segment.segment_length - self.divided
    }

    /// The bytes that have yet to complete.
    pub fn unfinished(&self) -> u32 {
        self.undivided() + (0..MAX_RAILS).map(|rail| self.in_flight(rail)).sum::<u32>()
    }

    /// Whether all the bytes are in place.
    pub fn is_done(&self) -> bool {
        self.unfinished() == 0 && self.unplaced.iter().all(|lane| lane.lowest().is_none())
    }

    fn on(&self, rail: usize) -> impl Iterator<Item = &Piece> {
        self.pieces[rail].iter().flatten()
    }

    fn in_flight(&self, rail: usize) -> u32 {
        self.on(rail).map(|piece| piece.length).sum()
    }

    pub fn uses(&self, rail: usize) -> bool {
        self.on(rail).next().is_some()
    }

    /// Posts pieces until each usable lane has its share, or is full.
    pub fn fill(&mut self, lanes: &mut Lanes, speeds: &mut Speeds, queue_pairs: &mut impl QueuePairs) {
        let shares = speeds.shares(lanes.usable());
        for rail in (self.first_rail..).take(PIECES * MAX_RAILS).map(|turn| turn % MAX_RAILS) {
            if lanes.has_room(rail)
                && let Some(length) = self.next_length(rail, &shares, speeds.piece_size(rail))
            {
                let post = lanes.post(rail, Load::Piece, true);
                speeds.time(post, length, || queue_pairs.now());
                self.post_piece(Piece { offset: self.divided, length, post }, queue_pairs);
            }
        }
        self.follow_markers(lanes);
    }

    /// The length of a new piece of at most this size, if the lane is due one.
    fn next_length(&self, rail: usize, shares: &[u64], size: u32) -> Option<u32> {
        if self.undivided() == 0 || self.on(rail).count() == PIECES {
            return None;
        }
        let share = (u64::from(self.unfinished()) * shares[rail]).div_ceil(WHOLE) as u32;
        let due = share.checked_sub(self.in_flight(rail))?;
        let is_quickest = shares.iter().all(|other| *other <= shares[rail]);
        let least = if is_quickest { 1 } else { LEAST_PIECE };
        (due >= least).then(|| due.clamp(LEAST_PIECE, size).min(self.undivided()))
    }

    fn post_piece(&mut self, piece: Piece, queue_pairs: &mut impl QueuePairs) {
        let rail = piece.post.rail;
        let vacancy = self.pieces[rail].iter_mut().find(|place| place.is_none()).expect("a full lane is due no piece");
        *vacancy = Some(piece);
        self.divided += piece.length;
        if self.direction == Direction::Write {
            self.unplaced[rail].add(piece.offset);
        }
        let local = Segment {
            virtual_address: self.local.segment.virtual_address + u64::from(piece.offset),
            segment_length: piece.length,
            lmr_context: self.local.device_keys[rail].local,
        };
        let address = self.remote.address.get().wrapping_add(piece.offset.into());
        queue_pairs.transfer(piece.post, self.direction, local, Remote { address, key: self.remote.keys[rail].get() });
    }

    /// Forgets the markers that have arrived, and sends those that are due.
    fn follow_markers(&mut self, lanes: &mut Lanes) {
        let is_divided = self.undivided() == 0;
        for (rail, lane) in self.unplaced.iter_mut().enumerate() {
            lane.marked.take_if(|(_, marker)| lanes.has_arrived(rail, *marker));
            if lane.unmarked.is_some_and(|(_, count)| is_divided || count >= MOST_UNMARKED) {
                lane.marked = lane.lowest().map(|offset| (offset, lanes.mark(rail)));
                lane.unmarked = None;
            }
        }
    }

    /// Forgets the pieces of this rail that have completed.
    pub fn complete(&mut self, rail: usize, lanes: &Lanes, status: &Status) {
        let is_done = |piece: &mut Piece| lanes.is_done(piece.post);
        for piece in self.pieces[rail].iter_mut().filter_map(|piece| piece.take_if(is_done)) {
            status.rail_bytes[rail].add(piece.length.into());
        }
    }

    /// The rail's lane is lost.
    pub fn take_back(&mut self, rail: usize) {
        let unplaced = std::mem::take(&mut self.unplaced[rail]).lowest();
        let in_flight = std::mem::take(&mut self.pieces[rail]).into_iter().flatten();
        self.divided = in_flight.map(|piece| piece.offset).chain(unplaced).fold(self.divided, u32::min);
    }
}
