//! Serving the one-sided calls that other ranks have made while this one was computing.
//!
//! Their origins wait until this rank polls. On its TCP, Intel MPI then serves all that have come. On DAPL it takes one
//! buffer of a ring for each poll, so a call of several buffers would wait through as many spells of computing.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::mpi::Mpi;

/// As many as a ring has buffers.
const MOST_POLLS: u128 = 16;
/// A rank polls once for each such time since its last call, so polls that find nothing take a few hundredths of it.
const TIME_FOR_A_POLL: Duration = Duration::from_micros(15);
/// Intel MPI yields the core after a poll. One that takes this long has lost it to another rank or thread that computes.
const LONGEST_POLL: Duration = Duration::from_micros(500);
/// The rank then does without these polls for so many times as long.
const REST: u32 = 50;

thread_local! {
    /// The end of the last call, or of the rest.
    static SPELLS_START: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// For the end of each one-sided call. A peer that was served before it would go back to computing, and miss that call.
pub fn catch_up(mpi: &Mpi) {
    let next_start = poll_for_spell(SPELLS_START.get(), Instant::now, || mpi.poll());
    SPELLS_START.set(Some(next_start));
}

/// Returns the start of the next spell.
fn poll_for_spell(start: Option<Instant>, clock: impl Fn() -> Instant, mut poll: impl FnMut()) -> Instant {
    let mut now = clock();
    let start = start.unwrap_or(now);
    let spell = now.saturating_duration_since(start);
    for _ in 0..MOST_POLLS.min(spell.as_nanos() / TIME_FOR_A_POLL.as_nanos()) {
        poll();
        let taken = clock() - now;
        now += taken;
        if taken > LONGEST_POLL {
            return now + taken * REST;
        }
    }
    now.max(start)
}

#[test]
fn polls_follow_the_spell_and_stop_while_they_lose_the_core() {
    let time = Cell::new(Instant::now());
    let pass = |micros| time.set(time.get() + Duration::from_micros(micros));
    let mut start = None;
    let mut polls_after = |spell, time_of_a_poll| {
        pass(spell);
        let mut polls = 0;
        let poll = || {
            polls += 1;
            pass(time_of_a_poll);
        };
        start = Some(poll_for_spell(start, || time.get(), poll));
        polls
    };
    assert_eq!([1000, 10, 10, 45, 9000].map(|spell| polls_after(spell, 1)), [0, 0, 0, 3, 16]);
    assert_eq!([1000, 70_000, 70_000, 70_000].map(|spell| polls_after(spell, 3000)), [1, 0, 0, 1]);
}
