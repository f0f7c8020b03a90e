//! Trains: writes that a consumer posts one after another, and that are cheaper sent together.
//!
//! Nothing in a post says that another will follow. But a consumer cuts its messages into writes of a few lengths, and
//! what followed a length before will follow it again.

use std::time::{Duration, Instant};

/// What comes later than this has kept a held write waiting for longer than a packet takes.
const SOON: Duration = Duration::from_micros(100);
const SCORE_TO_HOLD: i32 = 2;
const BEST_SCORE: i32 = 8;

#[derive(Clone, Copy, Default)]
struct Car {
    length: u32,
    score: i32,
}

#[derive(Default)]
pub struct Trains {
    cars: [Car; 4],
    /// The last write's car and time, until we know what followed it.
    last: Option<(usize, Instant)>,
    next_victim: usize,
    /// Held writes that nothing followed soon. Each makes trust four times as slow to regain.
    mistakes: u32,
}

impl Trains {
    /// Notes a post, with its length if it is a write that gives no completion. Returns whether to hold it for the next.
    pub fn post(&mut self, write: Option<u32>, now: impl Fn() -> Instant) -> bool {
        self.judge(1, &now);
        let Some(length) = write else { return false };
        let index = self.cars.iter().position(|car| car.length == length).unwrap_or_else(|| {
            // Lengths that come once must not push out one that keeps coming.
            self.next_victim = (self.next_victim + 1) % self.cars.len();
            let victim = &mut self.cars[self.next_victim];
            *victim = Car { score: victim.score - victim.score.signum(), ..*victim };
            if (-1..SCORE_TO_HOLD).contains(&victim.score) {
                *victim = Car { length, score: 0 };
            }
            self.next_victim
        });
        self.last = (self.cars[index].length == length).then(|| (index, now()));
        self.last.is_some() && self.cars[index].score >= SCORE_TO_HOLD
    }

    /// The consumer polls, or our thread looks in.
    pub fn end(&mut self, now: impl Fn() -> Instant) {
        self.judge(-2, now);
    }

    fn judge(&mut self, change: i32, now: impl Fn() -> Instant) {
        let Some((index, posted)) = self.last.take() else { return };
        let score = &mut self.cars[index].score;
        if now() - posted <= SOON {
            *score = (*score + change).clamp((*score).min(0), BEST_SCORE);
        } else {
            self.mistakes = (self.mistakes + u32::from(*score >= SCORE_TO_HOLD)).min(MOST_MISTAKES);
            *score = -(1 << (2 * self.mistakes));
        }
    }
}

/// After so many, a mistake costs 2 ms once in 256 writes, which is about what holding them saves.
const MOST_MISTAKES: u32 = 4;

#[cfg(test)]
mod tests {
    use super::*;

    /// Which posts of the last of so many rounds are held. After each round comes a pause, and then a poll.
    fn held(trains: &mut Trains, rounds: u32, lengths: &[u32], pause: Duration) -> Vec<bool> {
        let start = Instant::now();
        let mut round = |number| {
            let time = start + pause * number;
            let held: Vec<_> = lengths.iter().map(|length| trains.post(Some(*length), || time)).collect();
            trains.end(|| time + pause);
            held
        };
        (0..rounds).map(&mut round).fold(Vec::new(), |_, last| last)
    }

    #[test]
    fn only_a_write_that_others_have_followed_is_held() {
        let (at_once, late) = (Duration::ZERO, SOON * 2);
        for pause in [at_once, late] {
            assert_eq!(held(&mut Trains::default(), 5, &[8384, 8384, 700], pause), [true, true, false]);
            assert_eq!(held(&mut Trains::default(), 500, &[64], pause), [false]);
            assert_eq!(held(&mut Trains::default(), 500, &[64, 64], pause), [false, false]);
        }
        assert_eq!(held(&mut Trains::default(), 500, &[64; 100], late), [false; 100]);
    }

    #[test]
    fn lengths_that_come_once_leave_a_train_as_it_is() {
        let mut trains = Trains::default();
        held(&mut trains, 5, &[8384, 8384, 1], Duration::ZERO);
        assert!((2..100).all(|last| held(&mut trains, 1, &[8384, 8384, last], Duration::ZERO) == [true, true, false]));
    }
}
