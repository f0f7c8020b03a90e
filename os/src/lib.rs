//! What the libraries need from the operating system.

pub mod cancel;
mod fork;
mod interfaces;
mod lock;
pub mod place;
mod poller;
mod thread;

use std::io;

pub use fork::{PrivateFd, close_in_children, keep_in_children};
pub use interfaces::{Interface, Ipv4Table, interfaces};
pub use lock::{Backoff, Guard, Lock, Signal, Sleep};
pub use poller::{Interest, Poller, Ready, Watcher};
pub use thread::Thread;

/// Turns a system call's -1 into its error.
pub fn check<N: PartialOrd + Default>(result: N) -> io::Result<N> {
    if result < N::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Asks less of the kernel than [`std::path::Path::exists`].
pub fn exists(path: &str) -> bool {
    // SAFETY: the path is a C string.
    std::ffi::CString::new(path).is_ok_and(|path| unsafe { libc::access(path.as_ptr(), libc::F_OK) } == 0)
}

/// The soft limit on a resource, or `None` if there is none.
pub fn limit(resource: libc::__rlimit_resource_t) -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: `limit` is a valid place for the result. `prlimit` sees past a preloaded `getrlimit`.
    unsafe { libc::prlimit(0, resource, std::ptr::null(), &mut limit) };
    (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur)
}

/// An error's text, with the limit that it ran into if that is the one on descriptors.
pub fn explain(error: &io::Error) -> String {
    match (error.raw_os_error(), limit(libc::RLIMIT_NOFILE)) {
        (Some(libc::EMFILE), Some(limit)) => {
            format!("{error}: one more descriptor was needed, and the limit is {limit}; raise it with `ulimit -n`")
        }
        _ => error.to_string(),
    }
}

/// Adds one to an `eventfd`. It is a raw system call, since `write` would be a cancellation point.
pub fn signal_eventfd(fd: &PrivateFd) {
    // SAFETY: the kernel reads the 8 bytes during the call.
    unsafe { libc::syscall(libc::SYS_write, std::os::fd::AsRawFd::as_raw_fd(fd), &1u64, 8usize) };
}

/// Sets a nonblocking `eventfd` back to 0.
pub fn clear_eventfd(fd: &PrivateFd) {
    // SAFETY: the kernel writes the 8 bytes during the call.
    unsafe { libc::syscall(libc::SYS_read, std::os::fd::AsRawFd::as_raw_fd(fd), &mut 0u64, 8usize) };
}
