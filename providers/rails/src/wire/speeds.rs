//! Each lane's share of the traffic: in proportion to an exponentially weighted moving average of its throughput.
//!
//! Whether a lane is worth a share at all is decided by Page's cumulative sum, over how much sooner each transfer would
//! have ended without it. There is no floating point here, since a program may have turned its traps on.

use std::ops::Range;
use std::time::{Duration, Instant};

use dapl_cm::rails::{MAX_RAILS, RailSet};

use super::lanes::{DEPTH, Lanes, Post};

/// The sum of all lanes' shares.
pub const WHOLE: u64 = 1 << 20;
/// Each piece lasts about this long, so a wrong estimate costs little.
const PIECE_MILLISECONDS: u64 = 1;
/// A shorter piece costs more in posts than it gains, and a longer one gains nothing at 100 Gbit/s.
const PIECE_SIZES: Range<u64> = 32 << 10..2 << 20;
/// A longer wait is a stop or an outage, and says nothing of the rail.
const LONGEST_SAMPLE: Duration = Duration::from_millis(100);
/// A piece counts as at most so many times slower than expected, or one that met a busy peer would cost a lane its share.
const MOST_SURPRISE: u64 = 8;
/// The average is over about so many pieces, which is four times what a lane has in flight.
const MEMORY: u64 = 16;
/// Each lane counts as quicker by this part of the mean speed, but at most of its own. That draws equal rails
/// back to equal shares, when it is the processor that limits both.
const BENEFIT_DIVISOR: u64 = 10;

/// A lane helps if a transfer takes less than this percentage of the time that the others alone would need.
const PAR: i64 = 95;
/// One transfer counts as at most this percentage, since the peer may have lost its processor meanwhile.
const WORST: i64 = 300;
/// The sum that gives a verdict, in either direction. It takes eight of the worst transfers to get there from 0.
const VERDICT: i64 = 1600;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Helps,
    /// Nothing speaks against it, as before the first transfer.
    Open,
    Doubtful,
    Hinders,
}

/// What remains of the earlier measurements at each new one.
fn fade(sum: u64) -> u64 {
    sum - sum / MEMORY
}

#[derive(Clone, Copy, Default)]
struct Speed {
    bytes: u64,
    nanoseconds: u64,
    /// It has had a measurement since [`Speeds::age`].
    is_fresh: bool,
    /// The cumulative sum, of percentages above [`PAR`].
    excess: i64,
}

impl Speed {
    /// It is never 0, and is small enough to be multiplied by [`WHOLE`].
    fn bytes_per_millisecond(&self) -> Option<u64> {
        (self.bytes * 1_000_000).checked_div(self.nanoseconds).map(|speed| speed.clamp(1, 1 << 40))
    }
}

/// A lane's posts that are being timed.
struct Stopwatch {
    /// The length of each, by the low bits of its number.
    lengths: [u32; DEPTH as usize],
    count: u32,
    /// The time of the last completion, or of the post that ended the lane's rest.
    since: Option<Instant>,
}

impl Default for Stopwatch {
    fn default() -> Self {
        Self { lengths: [0; _], count: 0, since: None }
    }
}

#[derive(Default)]
pub struct Speeds {
    speeds: [Speed; MAX_RAILS],
    stopwatches: [Stopwatch; MAX_RAILS],
}

impl Speeds {
    fn best(&self) -> Option<u64> {
        self.speeds.iter().filter_map(Speed::bytes_per_millisecond).max()
    }

    /// Parts of [`WHOLE`], at least one for each of these lanes. One that has shown nothing yet counts as the quickest.
    pub fn shares(&self, rails: RailSet) -> [u64; MAX_RAILS] {
        let best = self.best().unwrap_or(1);
        let mut speeds = [0; MAX_RAILS];
        for rail in rails.iter() {
            speeds[rail] = self.speeds[rail].bytes_per_millisecond().unwrap_or(best);
        }
        let mean = speeds.iter().sum::<u64>() / rails.iter().count().max(1) as u64;
        let speeds = speeds.map(|speed| speed + mean.min(speed) / BENEFIT_DIVISOR);
        let total = speeds.iter().sum::<u64>().max(1);
        speeds.map(|speed| (speed * WHOLE).div_ceil(total))
    }

    /// The usable lane with room that would be first to get through its number of bytes.
    pub fn quickest(&self, lanes: &Lanes, bytes: [usize; MAX_RAILS]) -> Option<usize> {
        let shares = self.shares(lanes.usable());
        let time = |rail: &usize| bytes[*rail] as u64 * WHOLE / shares[*rail];
        lanes.usable().iter().filter(|rail| lanes.has_room(*rail)).min_by_key(time)
    }

    pub fn piece_size(&self, rail: usize) -> u32 {
        let bytes = self.speeds[rail].bytes_per_millisecond().unwrap_or(0) * PIECE_MILLISECONDS;
        bytes.clamp(PIECE_SIZES.start, PIECE_SIZES.end) as u32
    }

    /// How long a sound lane may take over a post: as long as the quickest needs for four times what a lane has in flight.
    pub fn longest_usual_wait(&self) -> Duration {
        Duration::from_millis(self.best().map_or(0, |speed| MEMORY * PIECE_SIZES.start / speed))
    }

    /// A lane that has had nothing while another did looks twice as quick, and its measurements weigh less, until it
    /// is tried again.
    pub fn age(&mut self) {
        let is_any_fresh = self.speeds.iter().any(|speed| speed.is_fresh);
        let best = self.best();
        for speed in &mut self.speeds {
            if is_any_fresh && !speed.is_fresh && speed.bytes_per_millisecond().map(|it| 2 * it) <= best {
                speed.bytes /= 2;
                speed.nanoseconds /= 4;
            }
            speed.is_fresh = false;
        }
    }

    /// The rail may be another by the time that it serves again.
    pub fn forget(&mut self, rail: usize) {
        self.speeds[rail] = Speed::default();
    }

    /// The rail's lane is gone.
    pub fn lose(&mut self, rail: usize) {
        self.forget(rail);
        self.stopwatches[rail] = Stopwatch::default();
    }

    /// The post is signalled, and is not empty.
    pub fn time(&mut self, post: Post, length: u32, now: impl FnOnce() -> Instant) {
        let stopwatch = &mut self.stopwatches[post.rail];
        if stopwatch.count == 0 {
            stopwatch.since = Some(now());
        }
        stopwatch.count += 1;
        stopwatch.lengths[(post.number % u64::from(DEPTH)) as usize] = length;
    }

    /// The post whose number ends in these bits has completed.
    pub fn note_completion(&mut self, rail: usize, low_bits: u16, now: impl FnOnce() -> Instant) {
        let stopwatch = &mut self.stopwatches[rail];
        let length = std::mem::take(&mut stopwatch.lengths[usize::from(low_bits % DEPTH)]);
        let Some(since) = stopwatch.since.filter(|_| length > 0) else { return };
        let now = now();
        stopwatch.count -= 1;
        stopwatch.since = Some(now);
        let mut nanoseconds = (now - since).min(LONGEST_SAMPLE).as_nanos() as u64;
        if let Some(expected) = self.speeds[rail].bytes_per_millisecond().or_else(|| self.best()) {
            nanoseconds = nanoseconds.min(MOST_SURPRISE * u64::from(length) * 1_000_000 / expected);
        }
        let speed = &mut self.speeds[rail];
        speed.bytes = fade(speed.bytes) + u64::from(length);
        speed.nanoseconds = fade(speed.nanoseconds) + nanoseconds;
        speed.is_fresh = true;
    }

    /// A transfer of this length is over. It could have used the lanes of these rails.
    pub fn note_transfer(&mut self, began: Instant, length: u32, rails: RailSet) {
        let speeds = self.speeds.each_ref().map(|speed| speed.bytes_per_millisecond().unwrap_or(0));
        let total: u64 = rails.iter().map(|rail| speeds[rail]).sum();
        for rail in rails.iter() {
            let Some(ended) = self.stopwatches[rail].since.filter(|ended| *ended > began) else { continue };
            // The others could have moved this many bytes in the time that this lane took.
            let forgone = (ended - began).as_nanos() * u128::from(total - speeds[rail]) / 1_000_000;
            let is_quickest = rails.iter().all(|other| speeds[other] <= speeds[rail]);
            let most = if is_quickest { PAR } else { WORST };
            let percent = (100 * forgone / u128::from(length.max(1))).min(most as u128) as i64;
            let excess = &mut self.speeds[rail].excess;
            *excess = (*excess + percent - PAR).clamp(-VERDICT, VERDICT);
        }
    }

    pub fn verdict(&self, rail: usize) -> Verdict {
        match self.speeds[rail].excess {
            VERDICT.. => Verdict::Hinders,
            1.. => Verdict::Doubtful,
            excess if excess > -VERDICT => Verdict::Open,
            _ => Verdict::Helps,
        }
    }
}
