//! The requests of userfaultfd(2) that tell when addresses lose their pages.

use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use linux_raw_sys::general::*;
use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_REGISTER, UFFDIO_WRITEPROTECT, UFFDIO_ZEROPAGE};

use super::error::check;
use super::fork::PrivateFd;

const FEATURES: u64 =
    (UFFD_FEATURE_PAGEFAULT_FLAG_WP | UFFD_FEATURE_EVENT_REMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_UNMAP)
        as u64;
/// The bindings lack it.
const UFFDIO_WRITEPROTECT_MODE_DONTWAKE: u64 = 2;

pub struct Userfault(pub PrivateFd);

fn range(pages: &Range<u64>) -> uffdio_range {
    uffdio_range { start: pages.start, len: pages.end - pages.start }
}

impl Userfault {
    pub fn open() -> io::Result<Self> {
        // One that is only for faults in user mode needs no privilege.
        let flags = O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY;
        // SAFETY: the call takes no pointer, and its result is a new descriptor.
        let fd = unsafe { OwnedFd::from_raw_fd(check(libc::syscall(libc::SYS_userfaultfd, flags))? as i32) };
        let opened = Self(PrivateFd::new(fd));
        let mut api = uffdio_api { api: UFFD_API.into(), features: FEATURES, ioctls: 0 };
        // SAFETY: that is the request's structure.
        unsafe { opened.ioctl(UFFDIO_API, &mut api) }?;
        // A kernel that knows a feature takes the request, even if it cannot serve it on this processor.
        if api.features & FEATURES != FEATURES {
            return Err(io::Error::new(io::ErrorKind::Unsupported, "it has no write protection on this processor"));
        }
        Ok(opened)
    }

    /// # Safety
    /// `T` is the structure that the request takes.
    unsafe fn ioctl<T>(&self, request: u32, argument: &mut T) -> io::Result<()> {
        // SAFETY: the caller's promise.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), request as libc::Ioctl, argument as *mut T) }).map(drop)
    }

    pub fn register(&self, pages: &Range<u64>) -> io::Result<()> {
        let mut request = uffdio_register { range: range(pages), mode: UFFDIO_REGISTER_MODE_WP.into(), ioctls: 0 };
        // SAFETY: that is the request's structure.
        unsafe { self.ioctl(UFFDIO_REGISTER, &mut request) }
    }

    /// Maps the zero page where there is no page, and fails with `EEXIST` at the first that is there.
    pub fn fill(&self, pages: &Range<u64>) -> io::Result<()> {
        // SAFETY: that is the request's structure, and memory with no page reads as zeros already.
        unsafe { self.ioctl(UFFDIO_ZEROPAGE, &mut uffdio_zeropage { range: range(pages), mode: 0, zeropage: 0 }) }
    }

    pub fn unprotect(&self, pages: &Range<u64>) -> io::Result<()> {
        let mut request = uffdio_writeprotect { range: range(pages), mode: UFFDIO_WRITEPROTECT_MODE_DONTWAKE };
        // SAFETY: that is the request's structure.
        unsafe { self.ioctl(UFFDIO_WRITEPROTECT, &mut request) }
    }

    /// The addresses of the next event, if one waits. Reading it wakes the thread that caused it.
    pub fn next_loss(&self) -> Option<Range<u64>> {
        let mut bytes = [0u8; size_of::<uffd_msg>()];
        rustix::io::read(&*self.0, &mut bytes).ok()?;
        // SAFETY: the bytes are as long as a message, which holds only integers, in every member of its union too.
        unsafe {
            let uffd_msg { event, arg, .. } = bytes.as_ptr().cast::<uffd_msg>().read_unaligned();
            Some(match u32::from(event) {
                UFFD_EVENT_REMAP => arg.remap.from..arg.remap.from + arg.remap.len,
                _ => arg.remove.start..arg.remove.end,
            })
        }
    }
}
