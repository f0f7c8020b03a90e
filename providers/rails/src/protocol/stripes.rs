//! Dividing a long transfer between the lanes, by the speed that each has shown.

use std::ops::Range;
use std::time::{Duration, Instant};

use dapl_core::transport::{Access, MAX_RAILS, Remote, Segment};
use dapl_emulation::keys::locate;

use super::lanes::{Lanes, Post, Wire};
use crate::local::Local;

/// Pieces in flight on one lane. Each lasts about this long, so a wrong estimate costs little.
const PIECES: usize = 4;
const PIECE_MILLISECONDS: u64 = 1;
const PIECE_SIZES: Range<u64> = 32 << 10..2 << 20;
const LEAST_PIECE: u32 = 4096;
/// A longer wait is a stop or an outage, and says nothing of the rail.
const LONGEST_SAMPLE: Duration = Duration::from_millis(100);
/// Each lane counts as quicker by this part of the mean speed, but at most of twice its own. That draws equal rails
/// back to equal shares, when it is the processor that limits both.
const BENEFIT_DIVISOR: u64 = 10;
/// The sum of all lanes' shares.
const WHOLE: u64 = 1 << 20;

/// What remains of the earlier measurements at each new one.
fn fade(sum: u64) -> u64 {
    sum - sum / 16
}

#[derive(Clone, Copy, Default)]
struct Speed {
    bytes: u64,
    nanoseconds: u64,
    /// Of the last completion, or of the post that ended its rest, in the present transfer.
    since: Option<Instant>,
}

impl Speed {
    /// Never 0, and small enough to be multiplied by [`WHOLE`].
    fn bytes_per_millisecond(&self) -> Option<u64> {
        (self.bytes * 1_000_000).checked_div(self.nanoseconds).map(|speed| speed.clamp(1, 1 << 40))
    }
}

#[derive(Default)]
pub struct Speeds([Speed; MAX_RAILS]);

impl Speeds {
    /// Parts of [`WHOLE`], at least one for each lane. A lane that has shown nothing yet counts as the quickest.
    fn shares(&self, lanes: &Lanes) -> [u64; MAX_RAILS] {
        let best = self.0.iter().filter_map(Speed::bytes_per_millisecond).max().unwrap_or(1);
        let mut speeds = [0; MAX_RAILS];
        for rail in lanes.rails() {
            speeds[rail] = self.0[rail].bytes_per_millisecond().unwrap_or(best);
        }
        let mean = speeds.iter().sum::<u64>() / lanes.rails().count().max(1) as u64;
        let speeds = speeds.map(|speed| speed + mean.min(2 * speed) / BENEFIT_DIVISOR);
        let total = speeds.iter().sum::<u64>().max(1);
        speeds.map(|speed| (speed * WHOLE).div_ceil(total))
    }

    /// The lane with room that would be first to get through its number of bytes.
    pub fn quickest(&self, lanes: &Lanes, bytes: [usize; MAX_RAILS]) -> Option<usize> {
        let shares = self.shares(lanes);
        let time = |rail: &usize| bytes[*rail] as u64 * WHOLE / shares[*rail];
        lanes.rails().filter(|rail| lanes.has_room(*rail)).min_by_key(time)
    }

    /// A lane that the last transfer did without looks a little quicker each time, until it is tried again.
    pub fn start_transfer(&mut self, lanes: &Lanes) {
        for rail in lanes.rails() {
            let speed = &mut self.0[rail];
            if speed.since.take().is_none() {
                speed.nanoseconds = fade(speed.nanoseconds);
            }
        }
    }

    pub fn forget(&mut self, rail: usize) {
        self.0[rail] = Speed::default();
    }

    fn piece_size(&self, rail: usize) -> u32 {
        let bytes = self.0[rail].bytes_per_millisecond().unwrap_or(0) * PIECE_MILLISECONDS;
        bytes.clamp(PIECE_SIZES.start, PIECE_SIZES.end) as u32
    }

    fn note(&mut self, rail: usize, bytes: u32, now: Instant) {
        let speed = &mut self.0[rail];
        let time = speed.since.replace(now).map_or(Duration::ZERO, |since| (now - since).min(LONGEST_SAMPLE));
        speed.bytes = fade(speed.bytes) + u64::from(bytes);
        speed.nanoseconds = fade(speed.nanoseconds) + time.as_nanos() as u64;
    }
}

#[derive(Clone, Copy)]
struct Piece {
    offset: u32,
    length: u32,
    /// Nothing while it is to be posted again.
    post: Option<Post>,
}

/// The transfer in progress.
#[derive(Default)]
pub struct Stripes {
    reads: bool,
    /// What no piece has yet.
    rest: Range<u32>,
    address: u64,
    keys: [u32; MAX_RAILS],
    pieces: [Option<Piece>; PIECES * MAX_RAILS],
    /// Where the processor is the limit, whichever lane goes first looks quicker, so they take turns.
    first_rail: usize,
}

/// The local memory is no longer registered.
pub struct Unregistered;

impl Stripes {
    pub fn start(&mut self, reads: bool, rest: Range<u32>, address: u64, keys: [u32; MAX_RAILS], lanes: &Lanes) {
        let first_rail = lanes.rails().find(|rail| *rail > self.first_rail).or(lanes.rails().next()).unwrap_or(0);
        *self = Self { reads, rest, address, keys, pieces: Default::default(), first_rail };
    }

    pub fn posted(&self) -> u32 {
        self.rest.start
    }

    pub fn is_done(&self) -> bool {
        self.rest.is_empty() && self.pieces.iter().all(Option::is_none)
    }

    fn on(&self, rail: usize) -> impl Iterator<Item = &Piece> {
        self.pieces.iter().flatten().filter(move |piece| piece.post.is_some_and(|post| post.rail == rail))
    }

    pub fn uses(&self, rail: usize) -> bool {
        self.on(rail).next().is_some()
    }

    /// Posts pieces until each lane has its share, or is full.
    pub fn fill(
        &mut self,
        segments: impl Iterator<Item = Segment> + Clone,
        (lanes, speeds): (&mut Lanes, &mut Speeds),
        local: &mut Local,
        wire: &mut impl Wire,
    ) -> Result<(), Unregistered> {
        let (shares, first) = (speeds.shares(lanes), self.first_rail);
        for rail in (first..first + PIECES * MAX_RAILS).map(|turn| turn % MAX_RAILS) {
            if !lanes.has_room(rail) || self.on(rail).count() == PIECES {
                continue;
            }
            let Some((index, offset, most)) = self.next_piece(rail, &shares, speeds.piece_size(rail)) else {
                continue;
            };
            let access = if self.reads { Access::LOCAL_WRITE } else { Access::empty() };
            let piece = locate(segments.clone(), offset, most).ok_or(Unregistered)?;
            let lmr_context = local.keys.rail_keys(piece, access).ok_or(Unregistered)?[rail].local;
            if !self.uses(rail) {
                speeds.0[rail].since = Some(wire.now());
            }
            let (post, length) = (lanes.post(rail, true), piece.segment_length);
            if self.pieces[index].replace(Piece { offset, length, post: Some(post) }).is_none() {
                self.rest.start += length;
            }
            let remote = Remote { address: self.address.wrapping_add(offset.into()), key: self.keys[rail] };
            wire.transfer(post, self.reads, Segment { lmr_context, ..piece }, remote);
        }
        Ok(())
    }

    /// Its place among the pieces, its offset, and the most that it may take.
    fn next_piece(&self, rail: usize, shares: &[u64], size: u32) -> Option<(usize, u32, u32)> {
        let lost = |(index, piece): (usize, &Option<Piece>)| {
            piece.filter(|it| it.post.is_none()).map(|it| (index, it.offset, it.length))
        };
        self.pieces.iter().enumerate().find_map(lost).or_else(|| {
            let (rest, length) = (self.rest.len() as u32, |piece: &Piece| piece.length);
            let unfinished = rest + self.pieces.iter().flatten().map(length).sum::<u32>();
            let share = (u64::from(unfinished) * shares[rail]).div_ceil(WHOLE) as u32;
            let due = share.checked_sub(self.on(rail).map(length).sum())?;
            // A slow lane would hold the end up with the least piece.
            let least = if shares.iter().all(|other| *other <= shares[rail]) { 1 } else { LEAST_PIECE };
            let index = self.pieces.iter().position(Option::is_none).filter(|_| due >= least && rest > 0)?;
            Some((index, self.rest.start, due.clamp(LEAST_PIECE, size).min(rest)))
        })
    }

    /// Forgets the pieces of this rail that are done.
    pub fn complete(&mut self, rail: usize, lanes: &Lanes, speeds: &mut Speeds, local: &Local, wire: &impl Wire) {
        let is_done = |piece: &mut Piece| piece.post.is_some_and(|post| post.rail == rail && lanes.is_done(post));
        for piece in self.pieces.iter_mut().filter_map(|piece| piece.take_if(is_done)) {
            speeds.note(rail, piece.length, wire.now());
            local.count(rail, piece.length as usize);
        }
    }

    pub fn take_back(&mut self, rail: usize) {
        self.pieces.iter_mut().flatten().for_each(|piece| _ = piece.post.take_if(|post| post.rail == rail));
    }
}
