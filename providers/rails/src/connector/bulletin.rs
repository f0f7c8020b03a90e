//! Which of a rail's losses and returns the user is told of.

use std::time::{Duration, Instant};

use dapl_cm::rails::Ailment;

/// After so many losses with no quiet time between them, nothing is told for that time.
const MOST_IN_A_ROW: u32 = 4;
const QUIET_MINUTES: u64 = 10;

#[derive(Default)]
pub struct Bulletin {
    /// Connections that are without the rail.
    missing: u32,
    /// The losses that have been told in a row, and when the last was.
    told: Option<(u32, Instant)>,
}

fn advice(ailment: Ailment) -> &'static str {
    match ailment {
        Ailment::Silent => "check its link",
        Ailment::DropsLongPackets => "it passes short packets but not long ones, so check its MTU all the way",
        Ailment::Late => "its packets are often lost or late, so check its error counters, its rate and its load",
        Ailment::Slow => "it is too slow to help, so check its rate",
    }
}

impl Bulletin {
    pub fn is_missed(&self) -> bool {
        self.missing > 0
    }

    fn told_lately(&self, now: Instant) -> u32 {
        let is_recent = |(_, last): &(u32, Instant)| now - *last < Duration::from_mins(QUIET_MINUTES);
        self.told.filter(is_recent).map_or(0, |(count, _)| count)
    }

    /// A connection has lost the rail. If it is the first, this gives the end of the line that says so.
    pub fn miss(&mut self, ailment: Ailment, now: Instant) -> Option<String> {
        self.missing += 1;
        let count = self.told_lately(now) + 1;
        if self.missing > 1 || count > MOST_IN_A_ROW {
            return None;
        }
        self.told = Some((count, now));
        let advice = advice(ailment);
        if count < MOST_IN_A_ROW {
            return Some(advice.into());
        }
        Some(format!("{advice}. It keeps failing, so for {QUIET_MINUTES} minutes only `datctl status` shows its state"))
    }

    /// Returns whether that is to be told, which it is when no connection is without the rail any more.
    pub fn stop_missing(&mut self, now: Instant) -> bool {
        self.missing -= 1;
        self.missing == 0 && self.told_lately(now) < MOST_IN_A_ROW
    }
}

#[test]
fn a_rail_that_fails_each_second_gets_seven_lines_in_ten_minutes() {
    let start = Instant::now();
    let mut bulletin = Bulletin::default();
    let mut told = Vec::new();
    for second in 0..604 {
        let now = start + Duration::from_secs(second);
        let losses = [(); 2].map(|()| bulletin.miss(Ailment::Silent, now));
        let returns = [(); 2].map(|()| bulletin.stop_missing(now));
        assert_eq!((&losses[1], returns[0]), (&None, false));
        told.extend(losses[0].as_ref().map(|line| (second, line.contains("keeps failing"), returns[1])));
    }
    assert_eq!(told, [(0, false, true), (1, false, true), (2, false, true), (3, true, false), (603, false, true)]);
}
