//! Each lane's share of the traffic: in proportion to an exponentially weighted moving average of its throughput.
//!
//! docs/performance.md has what this gains over equal shares.

use std::ops::Range;
use std::time::{Duration, Instant};

use dapl_cm::rails::MAX_RAILS;

use super::lanes::Lanes;

/// The sum of all lanes' shares.
pub const WHOLE: u64 = 1 << 20;
/// Each piece lasts about this long, so a wrong estimate costs little.
const PIECE_MILLISECONDS: u64 = 1;
/// A shorter piece costs more in posts than it gains, and a longer one gains nothing at 100 Gbit/s.
const PIECE_SIZES: Range<u64> = 32 << 10..2 << 20;
/// A longer wait is a stop or an outage, and says nothing of the rail.
const LONGEST_SAMPLE: Duration = Duration::from_millis(100);
/// The average is over about so many pieces, which is four times what a lane has in flight.
const MEMORY: u64 = 16;
/// Each lane counts as quicker by this part of the mean speed, but at most of twice its own. That draws equal rails
/// back to equal shares, when it is the processor that limits both.
const BENEFIT_DIVISOR: u64 = 10;

/// What remains of the earlier measurements at each new one.
fn fade(sum: u64) -> u64 {
    sum - sum / MEMORY
}

#[derive(Clone, Copy, Default)]
struct Speed {
    bytes: u64,
    nanoseconds: u64,
    /// The time of the lane's last completion, or of the post that ended its rest, in the present transfer.
    since: Option<Instant>,
}

impl Speed {
    /// It is never 0, and is small enough to be multiplied by [`WHOLE`].
    fn bytes_per_millisecond(&self) -> Option<u64> {
        (self.bytes * 1_000_000).checked_div(self.nanoseconds).map(|speed| speed.clamp(1, 1 << 40))
    }
}

#[derive(Default)]
pub struct Speeds([Speed; MAX_RAILS]);

impl Speeds {
    /// Parts of [`WHOLE`], at least one for each lane. A lane that has shown nothing yet counts as the quickest.
    pub fn shares(&self, lanes: &Lanes) -> [u64; MAX_RAILS] {
        let best = self.0.iter().filter_map(Speed::bytes_per_millisecond).max().unwrap_or(1);
        let mut speeds = [0; MAX_RAILS];
        for rail in lanes.rails().iter() {
            speeds[rail] = self.0[rail].bytes_per_millisecond().unwrap_or(best);
        }
        let mean = speeds.iter().sum::<u64>() / lanes.rails().iter().count().max(1) as u64;
        let speeds = speeds.map(|speed| speed + mean.min(2 * speed) / BENEFIT_DIVISOR);
        let total = speeds.iter().sum::<u64>().max(1);
        speeds.map(|speed| (speed * WHOLE).div_ceil(total))
    }

    /// The lane with room that would be first to get through its number of bytes.
    pub fn quickest(&self, lanes: &Lanes, bytes: [usize; MAX_RAILS]) -> Option<usize> {
        let shares = self.shares(lanes);
        let time = |rail: &usize| bytes[*rail] as u64 * WHOLE / shares[*rail];
        lanes.rails().iter().filter(|rail| lanes.has_room(*rail)).min_by_key(time)
    }

    /// A lane that the last transfer did without looks a little quicker each time, until it is tried again.
    pub fn start_transfer(&mut self, lanes: &Lanes) {
        for rail in lanes.rails().iter() {
            let speed = &mut self.0[rail];
            if speed.since.is_none() {
                speed.nanoseconds = fade(speed.nanoseconds);
            }
            speed.since = None;
        }
    }

    pub fn forget(&mut self, rail: usize) {
        self.0[rail] = Speed::default();
    }

    pub fn piece_size(&self, rail: usize) -> u32 {
        let bytes = self.0[rail].bytes_per_millisecond().unwrap_or(0) * PIECE_MILLISECONDS;
        bytes.clamp(PIECE_SIZES.start, PIECE_SIZES.end) as u32
    }

    /// An idle lane gets a piece.
    pub fn note_start(&mut self, rail: usize, now: Instant) {
        self.0[rail].since = Some(now);
    }

    pub fn note_completion(&mut self, rail: usize, bytes: u32, now: Instant) {
        let speed = &mut self.0[rail];
        let time = speed.since.map_or(Duration::ZERO, |since| (now - since).min(LONGEST_SAMPLE));
        speed.since = Some(now);
        speed.bytes = fade(speed.bytes) + u64::from(bytes);
        speed.nanoseconds = fade(speed.nanoseconds) + time.as_nanos() as u64;
    }
}
