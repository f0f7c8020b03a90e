//! Memory that we map ourselves.

use std::io;
use std::ops::Deref;
use std::os::fd::AsRawFd;

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::{self, SealFlags};
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

use super::fork::PrivateFd;
use super::memory_file::{can_seal, memory_file};
use crate::terms::Shared;

/// What a [`Mapping`] is shared by.
pub type Descriptor = PrivateFd;

/// Addresses that are ours for the life of the process, and cost no memory until they are committed.
pub struct Reserved(pub std::ops::Range<usize>);

impl Reserved {
    /// At least the first `_readable` bytes read as zeros at once.
    pub fn new(length: usize, _readable: usize) -> io::Result<Self> {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: a new anonymous mapping touches nothing else.
        let start = unsafe { mm::mmap_anonymous(std::ptr::null_mut(), length, ProtFlags::READ, flags) }? as usize;
        Ok(Self(start..start + length))
    }

    /// Makes these whole pages writable.
    pub fn commit(&self, address: usize, length: usize) -> io::Result<()> {
        assert!(self.0.start <= address && address + length <= self.0.end);
        // SAFETY: the pages are ours, and only gain a right.
        Ok(unsafe { mm::mprotect(address as _, length, MprotectFlags::READ | MprotectFlags::WRITE) }?)
    }
}

/// Anonymous shared memory. It has no name, goes only over a socket, and vanishes with its last user.
pub struct Mapping<V: Shared>(MmapRaw, std::marker::PhantomData<V>);

impl<V: Shared> Mapping<V> {
    /// Zeroed memory, and the descriptor to share it by.
    pub fn create() -> io::Result<(Self, PrivateFd)> {
        let fd = PrivateFd::new(memory_file("dapl-soft")?);
        fs::ftruncate(&*fd, size_of::<V>() as u64)?;
        fs::fcntl_add_seals(&*fd, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)
            .or_else(|error| if can_seal() { Err(error) } else { Ok(()) })?;
        Ok((Self::map(&fd, 0)?, fd))
    }

    /// Memory that a peer made. It must be unable to shrink, or the peer could make us fault; on a kernel with
    /// no seals we trust it not to, as it is the same user.
    pub fn open(fd: &PrivateFd) -> io::Result<Self> {
        let sealed = fs::fcntl_get_seals(&**fd).is_ok_and(|seals| seals.contains(SealFlags::SHRINK)) || !can_seal();
        if !sealed || fs::fstat(&**fd)?.st_size != size_of::<V>() as i64 {
            return Err(io::Error::other("its shared memory is not sealed at the right size"));
        }
        Self::map(fd, 0)
    }

    pub(super) fn map(fd: &PrivateFd, offset: u64) -> io::Result<Self> {
        Self::keep_from_children(MmapOptions::new().offset(offset).len(size_of::<V>()).map_raw(fd.as_raw_fd())?)
    }

    /// Zeroed memory that nobody else has.
    pub fn private() -> io::Result<Self> {
        Self::keep_from_children(MmapOptions::new().len(size_of::<V>()).map_anon()?.into())
    }

    fn keep_from_children(memory: MmapRaw) -> io::Result<Self> {
        memory.advise(Advice::DontFork).map(|()| Self(memory, std::marker::PhantomData))
    }
}

impl<V: Shared> Deref for Mapping<V> {
    type Target = V;

    #[inline(always)]
    fn deref(&self) -> &V {
        // SAFETY: the mapping is page-aligned, long enough and cannot shrink, and `V` allows others to write it.
        unsafe { &*self.0.as_ptr().cast() }
    }
}
