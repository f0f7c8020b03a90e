//! Files that have no name and live in memory.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rustix::fs::{self, MemfdFlags, Mode, OFlags};
use rustix::io::Errno;

fn memfd(name: &str) -> rustix::io::Result<OwnedFd> {
    fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)
}

/// Linux before 3.17, and RHEL up to 7.2, cannot.
pub(super) fn can_seal() -> bool {
    !matches!(memfd("probe"), Err(Errno::NOSYS))
}

/// It can be sealed, if the kernel can do that at all.
pub fn memory_file(name: &str) -> io::Result<OwnedFd> {
    static MADE: AtomicU32 = AtomicU32::new(0);
    match memfd(name) {
        Err(Errno::NOSYS) => loop {
            let path = format!("/dev/shm/{name}-{}-{}", std::process::id(), MADE.fetch_add(1, Relaxed));
            match fs::open(
                &path,
                OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
                Mode::RUSR | Mode::WUSR,
            ) {
                Err(Errno::EXIST) => {}
                made => return Ok(made.and_then(|file| fs::unlink(&path).map(|()| file))?),
            }
        },
        made => Ok(made?),
    }
}
