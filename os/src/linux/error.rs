//! What an error means.

use std::io;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

/// Turns a C function's -1 into its error.
pub fn check<N: PartialOrd + Default>(result: N) -> io::Result<N> {
    if result < N::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// An error's text, with the limit that it ran into if that is the one on descriptors.
pub fn explain(error: &io::Error) -> String {
    match (Errno::from_io_error(error), getrlimit(Resource::Nofile).maximum) {
        (Some(Errno::MFILE), Some(limit)) => format!(
            "{error}: one more descriptor was needed, and the hard limit (`ulimit -Hn`) is {limit}; raise nofile in \
             /etc/security/limits.conf, or LimitNOFILE for the batch daemon"
        ),
        _ => error.to_string(),
    }
}

/// Whether descriptors or memory ran out.
pub fn is_shortage(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::OutOfMemory
        || matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS))
}

/// Whether NFS gives it while a file is replaced or its server is busy.
pub fn is_transient(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::STALE | Errno::IO | Errno::AGAIN | Errno::TIMEDOUT))
}

pub fn is_bad_address(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::FAULT)
}
