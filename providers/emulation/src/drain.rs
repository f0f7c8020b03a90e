//! Waiting for posted writes to leave the process, so that they land even if it ends next.

use std::time::{Duration, Instant};

use dapl_os::Backoff;

/// A peer that takes nothing for this long is stopped or gone, and holds nobody up.
const PATIENCE: Duration = Duration::from_secs(1);

/// Calls `push` for as long as that gets anywhere. It moves traffic, and returns a measure of what is left.
///
/// Returns whether nothing is left.
pub fn drain(mut push: impl FnMut() -> u64) -> bool {
    let mut least_left = u64::MAX;
    let mut last_progress = Instant::now();
    let mut backoff = Backoff::default();
    loop {
        let left = push();
        if left == 0 {
            return true;
        }
        if left < least_left {
            least_left = left;
            last_progress = Instant::now();
            backoff = Backoff::default();
        } else if last_progress.elapsed() > PATIENCE {
            return false;
        }
        backoff.pause();
    }
}
