//! Descriptors. Each connection takes one, and a large job outgrows the usual soft limit of 1,024.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// More than an open of an adapter takes, with what rdma-core opens meanwhile.
const MARGIN: u64 = 16;

fn is_open(descriptor: u64) -> bool {
    // SAFETY: the command only reads the flags of this number, which need not be open.
    unsafe { libc::fcntl(descriptor as libc::c_int, libc::F_GETFD) >= 0 }
}

/// Doubles the soft limit, up to the hard one, if the process is about to reach it.
///
/// It is raised no sooner, since programs that call `select` count on descriptors below 1,024.
pub fn make_room_for_descriptors() {
    let Rlimit { current: Some(soft), maximum: hard } = getrlimit(Resource::Nofile) else { return };
    // The kernel hands out the lowest free number, so these are taken only when few are left.
    let mark = soft.saturating_sub(MARGIN);
    if hard != Some(soft) && (is_open(mark) || is_open(mark + 1)) {
        let raised = (2 * soft).min(hard.unwrap_or(u64::MAX));
        // If this fails, so does the call that needs the descriptor, which then names the limit.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(raised), maximum: hard });
    }
}

/// A descriptor of our own for a socket that the process has inherited, if that number is one.
pub fn copy_of_socket(number: u32) -> Option<std::fs::File> {
    use std::os::unix::fs::FileTypeExt;
    // SAFETY: it is borrowed only to be copied, which fails if it is not open.
    let inherited = unsafe { std::os::fd::BorrowedFd::borrow_raw(number.try_into().ok()?) };
    let copy = std::fs::File::from(inherited.try_clone_to_owned().ok()?);
    copy.metadata().ok()?.file_type().is_socket().then_some(copy)
}
