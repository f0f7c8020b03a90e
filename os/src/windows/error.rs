//! What an error means.

use std::io;

use windows_sys::Win32::Foundation::*;
use windows_sys::Win32::Networking::WinSock::{WSAEFAULT, WSAEMFILE, WSAENOBUFS};

fn is_any(error: &io::Error, codes: &[u32]) -> bool {
    error.raw_os_error().is_some_and(|code| codes.contains(&(code as u32)))
}

/// An error's text, with what to do if the limit on committed memory is behind it.
pub fn explain(error: &io::Error) -> String {
    match is_any(error, &[ERROR_COMMITMENT_LIMIT]) {
        true => format!("{error}: enlarge the paging file, or run fewer processes"),
        false => error.to_string(),
    }
}

/// Whether handles or memory ran out.
pub fn is_shortage(error: &io::Error) -> bool {
    let of_sockets = [WSAEMFILE, WSAENOBUFS].map(|code| code as u32);
    error.kind() == io::ErrorKind::OutOfMemory
        || is_any(error, &of_sockets)
        || is_any(error, &[ERROR_TOO_MANY_OPEN_FILES, ERROR_NO_SYSTEM_RESOURCES, ERROR_COMMITMENT_LIMIT])
}

/// Whether it comes while an editor saves a file, or its server is busy.
pub fn is_transient(error: &io::Error) -> bool {
    is_any(error, &[ERROR_SHARING_VIOLATION, ERROR_LOCK_VIOLATION, ERROR_NETNAME_DELETED, ERROR_SEM_TIMEOUT])
}

pub fn is_bad_address(error: &io::Error) -> bool {
    is_any(error, &[WSAEFAULT as u32])
}
