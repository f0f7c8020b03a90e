//! What a process shows to its user's tools. They reach it through `/proc/PID/fd`, so the kernel decides who may look,
//! and nothing outlives the process.

use std::io;
use std::os::fd::AsRawFd;

use rustix::fs::{self, FallocateFlags};
use rustix::pipe::{PipeFlags, pipe_with};

use super::fork::PrivateFd;
use super::mapping::Mapping;
use super::memory_file::memory_file;
use super::process::limit;
use crate::terms::Shared;

/// A file in memory that grows by parts. A process that cannot have one still works, unseen.
#[derive(Default)]
pub struct Publication(Option<PrivateFd>);

impl Publication {
    pub fn new(name: &str) -> Self {
        Self(memory_file(name).ok().map(PrivateFd::new))
    }

    /// A new part, zeroed. Its size is a multiple of every page size.
    pub fn part<V: Shared>(&self, index: usize) -> io::Result<Mapping<V>> {
        let start = (index * size_of::<V>()) as u64;
        let length = size_of::<V>() as u64;
        // Going past the limit would raise a signal, and so would touching a page that a full /dev/shm cannot give.
        let has_room = |file: &&PrivateFd| {
            limit(libc::RLIMIT_FSIZE).is_none_or(|most| start + length <= most)
                && rustix::io::retry_on_intr(|| fs::fallocate(&***file, FallocateFlags::empty(), start, length)).is_ok()
        };
        self.0.as_ref().filter(has_room).map_or_else(Mapping::private, |file| Mapping::map(file, start))
    }
}

/// A pipe that has only its reading end here. A tool opens the other, and writes words.
pub struct Inbox(pub PrivateFd);

impl Inbox {
    pub fn new() -> io::Result<Self> {
        Ok(Self(PrivateFd::new(pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?.0)))
    }

    /// Its descriptor, and its inode, by which a tool knows that the descriptor is still this one.
    pub fn place(&self) -> (u64, u64) {
        (self.0.as_raw_fd() as u64, self.0.inode())
    }

    pub fn take(&self) -> Option<u32> {
        let mut word = [0; 4];
        (rustix::io::read(&*self.0, &mut word) == Ok(4)).then(|| u32::from_ne_bytes(word))
    }
}

/// A count that all processes share and that rises steadily. It takes one instruction, where a clock takes a call.
#[inline(always)]
pub fn ticks() -> u64 {
    // SAFETY: each only reads the processor's counter.
    unsafe {
        cfg_select! {
            target_arch = "x86_64" => std::arch::x86_64::_rdtsc(),
            _ => {
                let count;
                std::arch::asm!("mrs {}, cntvct_el0", out(reg) count, options(nostack, nomem, preserves_flags));
                count
            }
        }
    }
}
