//! Which way long messages should come: through the ring, or by rendezvous.
//!
//! Two copies through a cache that both cores share can be twice as quick as the kernel's one, which also pins each
//! page. Between far cores, or with a sender that computes meanwhile, it is the other way round. So the receiver times
//! each long message, and now and then asks for a few the other way. That is a two-armed bandit, played by forced
//! exploration at intervals that back off exponentially. docs/performance.md compares it with either fixed way.

use std::time::Instant;

use dapl_emulation::frame::Header;

/// Messages in a trial. The first may find the caches cold, so the quicker one counts.
const TRIAL: u32 = 2;
/// Messages between trials. The first interval is short, so that a job with few long messages gains too.
const FIRST_INTERVAL: u32 = 8;
/// It grows by this factor after each trial that changes nothing, so three such trials take it to its end.
const BACKOFF: u32 = 4;
/// With this interval, trials of a way that is twice as slow cost less than 1%.
const LAST_INTERVAL: u32 = 256;
/// A trial wins if it takes less than so many tenths of the time. A smaller lead is within the noise of two messages.
const WINNING_TENTHS: u128 = 9;

/// The long message that is arriving.
struct Timed {
    began: Instant,
    by_ring: bool,
    total: u32,
    come: u32,
}

/// The messages that have come one way.
#[derive(Default)]
struct Samples {
    /// Picoseconds for each byte of the latest two.
    costs: [u128; 2],
    /// Since the last trial ended.
    count: u32,
}

impl Samples {
    fn add(&mut self, cost: u128) {
        self.costs = [self.costs[1], cost];
        self.count = self.count.saturating_add(1);
    }

    fn cost(&self) -> u128 {
        self.costs[0].min(self.costs[1])
    }
}

#[derive(Default)]
pub struct Choice {
    timed: Option<Timed>,
    /// The usual way is the ring.
    by_ring: bool,
    usual: Samples,
    other: Samples,
    interval: u32,
}

impl Choice {
    /// Before any of the frame's payload is read.
    pub fn begin(&mut self, frame: &Header, now: impl FnOnce() -> Instant) {
        if self.timed.as_ref().is_none_or(|timed| timed.total != frame.total) {
            self.timed = Some(Timed { began: now(), by_ring: !frame.is_rendezvous(), total: frame.total, come: 0 });
        }
    }

    pub fn end(&mut self, frame: &Header, now: impl FnOnce() -> Instant) {
        if let Some(timed) = &mut self.timed {
            timed.come = timed.come.saturating_add(frame.length);
        }
        if let Some(Timed { began, by_ring, total, .. }) = self.timed.take_if(|timed| timed.come >= timed.total) {
            self.learn(by_ring, (now() - began).as_nanos() * 1000 / u128::from(total.max(1)));
        }
    }

    pub fn wants_ring(&self) -> bool {
        self.by_ring != self.is_on_trial()
    }

    fn is_on_trial(&self) -> bool {
        self.usual.count >= self.interval.max(TRIAL)
    }

    /// Messages that were sent before the peer heard of our wish still come the old way.
    fn learn(&mut self, by_ring: bool, cost: u128) {
        if by_ring == self.by_ring {
            self.usual.add(cost);
        } else if self.is_on_trial() {
            self.other.add(cost);
        }
        if self.other.count == TRIAL {
            self.end_trial();
        }
    }

    fn end_trial(&mut self) {
        if 10 * self.other.cost() < WINNING_TENTHS * self.usual.cost() {
            self.by_ring = !self.by_ring;
            self.interval = FIRST_INTERVAL;
        } else {
            self.interval = (BACKOFF * self.interval).clamp(FIRST_INTERVAL, LAST_INTERVAL);
        }
        self.usual.count = 0;
        self.other.count = 0;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::time::Duration;

    use super::*;
    use dapl_emulation::frame::RENDEZVOUS;

    /// How many of 1,000 messages come through the ring, from a sender that is `ahead` by so many.
    fn by_ring(choice: &mut Choice, ahead: usize, [fetch, ring]: [u64; 2]) -> usize {
        let mut clock = Instant::now();
        let mut sent = VecDeque::from(vec![choice.wants_ring(); ahead]);
        let message = |number: &usize| {
            sent.push_back(choice.wants_ring());
            let by_ring = sent.pop_front().unwrap();
            let (frames, flags, micros) = if by_ring { (8, 0, ring) } else { (1, RENDEZVOUS, fetch) };
            let frame = Header { flags, length: (128 << 10) / frames, total: 128 << 10, ..Header::default() };
            for _ in 0..frames {
                choice.begin(&frame, || clock);
                // Now and then the receiver loses its core.
                clock += Duration::from_micros(if number.is_multiple_of(7) { 4000 } else { micros }) / frames;
                choice.end(&frame, || clock);
            }
            by_ring
        };
        (0..1000).filter(message).count()
    }

    #[test]
    fn it_follows_the_quicker_way_and_seldom_tries_the_other() {
        for (ahead, most_astray) in [(0, 20), (16, 150)] {
            let choice = &mut Choice::default();
            assert!(by_ring(choice, ahead, [16, 8]) > 1000 - most_astray);
            assert!(by_ring(choice, ahead, [16, 15]) > 1000 - most_astray);
            assert!(by_ring(choice, ahead, [16, 40]) < LAST_INTERVAL as usize + most_astray);
            assert!((1..most_astray).contains(&by_ring(choice, ahead, [16, 40])));
        }
    }
}
