//! Whether `ulimit -v` and `ulimit -d` leave room for another thread.

use rustix::process::{Resource, getrlimit};
use std::io;

/// Stacks must leave this much under a limit, since an allocation that fails ends the process.
const SPARE_BYTES: u64 = 48 << 20;
/// Each limit with the column of `statm` that counts against it.
const LIMITS: [(Resource, usize); 2] = [(Resource::As, 0), (Resource::Data, 5)];

/// glibc would reserve 64 MiB for a thread at its first allocation, and so take the spare room after it was checked.
pub fn share_one_heap() {
    // SAFETY: the call takes no pointer, and the allocator locks its own state for it.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
}

/// A trial allocation would not do: while it lasted, another thread could find nothing left.
pub fn check_room() -> io::Result<()> {
    for (resource, column) in LIMITS {
        let Some(limit) = getrlimit(resource).current else { continue };
        if bytes_in_use(column)? + SPARE_BYTES > limit {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
    }
    Ok(())
}

fn bytes_in_use(column: usize) -> io::Result<u64> {
    let statm = std::fs::read_to_string("/proc/self/statm")?;
    let pages: u64 = statm.split_whitespace().nth(column).unwrap_or_default().parse().map_err(io::Error::other)?;
    Ok(pages * rustix::param::page_size() as u64)
}
