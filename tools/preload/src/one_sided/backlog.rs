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

thread_local! {
    static LAST_CALL: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// For the end of each one-sided call. A peer that was served before it would go back to computing, and miss that call.
pub fn catch_up(mpi: &Mpi) {
    let now = Instant::now();
    let spell = LAST_CALL.replace(Some(now)).map_or(Duration::ZERO, |last| now - last);
    let polls = MOST_POLLS.min(spell.as_nanos() / TIME_FOR_A_POLL.as_nanos());
    if polls > 0 {
        (0..polls).for_each(|_| mpi.poll());
        LAST_CALL.set(Some(Instant::now()));
    }
}
