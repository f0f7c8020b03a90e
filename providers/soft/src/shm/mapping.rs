//! Anonymous shared memory. It has no name, goes only over a socket, and vanishes with its last user.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd};

use dapl_core::os::{PrivateFd, check};
use memmap2::{Advice, MmapOptions, MmapRaw};

/// A layout that can live in memory which a peer may write at any time.
///
/// # Safety
/// Any bits are a valid value, and every field is an atomic or in an `UnsafeCell`.
pub unsafe trait Shared: Sync {}

pub struct Mapping<V: Shared> {
    memory: MmapRaw,
    layout: std::marker::PhantomData<V>,
}

impl<V: Shared> Mapping<V> {
    /// Zeroed memory, and the descriptor to share it by.
    pub fn create() -> io::Result<(Self, PrivateFd)> {
        let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
        // SAFETY: the call returns a new descriptor. Old C libraries have no wrapper for it.
        let fd = unsafe {
            PrivateFd::from_result(libc::syscall(libc::SYS_memfd_create, c"dapl-soft".as_ptr(), flags) as _)
        }?;
        // SAFETY: both calls take only integers.
        unsafe {
            check(libc::ftruncate(fd.as_raw_fd(), size_of::<V>() as _))?;
            check(libc::fcntl(
                fd.as_raw_fd(),
                libc::F_ADD_SEALS,
                libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL,
            ))?;
        }
        Ok((Self::map(&fd)?, fd))
    }

    /// Memory that a peer made. It must be unable to shrink, or the peer could make us fault.
    pub fn open(fd: &PrivateFd) -> io::Result<Self> {
        // SAFETY: the call takes only integers.
        let seals = check(unsafe { libc::fcntl(fd.as_raw_fd(), libc::F_GET_SEALS) })?;
        let size = File::from(fd.as_fd().try_clone_to_owned()?).metadata()?.len();
        if seals & libc::F_SEAL_SHRINK == 0 || size != size_of::<V>() as u64 {
            return Err(io::Error::other("its shared memory is not sealed at the right size"));
        }
        Self::map(fd)
    }

    fn map(fd: &PrivateFd) -> io::Result<Self> {
        let memory = MmapOptions::new().len(size_of::<V>()).map_raw(fd.as_raw_fd())?;
        memory.advise(Advice::DontFork)?;
        Ok(Self { memory, layout: std::marker::PhantomData })
    }
}

impl<V: Shared> Deref for Mapping<V> {
    type Target = V;

    #[inline(always)]
    fn deref(&self) -> &V {
        // SAFETY: the mapping is page-aligned, long enough and cannot shrink, and `V` allows others to write it.
        unsafe { &*self.memory.as_ptr().cast() }
    }
}
