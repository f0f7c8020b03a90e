//! Finding dat.conf and getting its bytes.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub const STANDARD_PATHS: &[&str] = match cfg!(windows) {
    true => &[r"C:\DAT\dat.conf"],
    false => &["/etc/dat.conf", "/etc/rdma/dat.conf", "/usr/local/etc/dat.conf"],
};
pub const MAX_FILE_SIZE: u64 = 1 << 20;
const RETRY_PAUSES_MS: [u64; 3] = [20, 80, 200];

/// The file to use, even if it turns out to be unreadable: that is an error, never a reason to look further.
pub fn locate() -> Option<PathBuf> {
    // The file names libraries to load, so a set-user-ID program must not take it from its caller.
    let named = std::env::var_os("DAT_OVERRIDE").filter(|path| !path.is_empty() && !dapl_os::is_privileged());
    let missing = |error: io::Error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
    named
        .map(unquoted)
        .or_else(|| STANDARD_PATHS.iter().map(PathBuf::from).find(|path| !path.symlink_metadata().is_err_and(missing)))
}

/// cmd keeps the quotes of `set NAME="..."`, and no file there can have one in its name.
fn unquoted(path: OsString) -> PathBuf {
    path.to_str().filter(|_| cfg!(windows)).map_or((&path).into(), |text| text.trim().trim_matches('"').into())
}

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    retry(|| read_once(path), std::thread::sleep)
}

fn retry<T>(mut attempt: impl FnMut() -> io::Result<T>, mut pause: impl FnMut(Duration)) -> io::Result<T> {
    for milliseconds in RETRY_PAUSES_MS {
        match attempt() {
            Err(error) if dapl_os::is_transient(&error) => pause(Duration::from_millis(milliseconds)),
            result => return result,
        }
    }
    attempt()
}

fn read_once(path: &Path) -> io::Result<Vec<u8>> {
    let file = dapl_os::open_for_reading(path)?;
    let length = file.metadata()?.len();
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length.min(MAX_FILE_SIZE) as usize + 1)?;
    if length > MAX_FILE_SIZE || file.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_SIZE {
        return Err(io::Error::other("it is larger than the limit of 1 MiB"));
    }
    Ok(bytes)
}

#[cfg(unix)]
#[test]
fn only_passing_errors_are_retried_and_not_for_ever() {
    let run = |errno, failures| {
        let mut attempts = 0;
        let attempt = || {
            attempts += 1;
            if attempts > failures { Ok(()) } else { Err(io::Error::from_raw_os_error(errno)) }
        };
        (retry(attempt, |_| {}).err().and_then(|error| error.raw_os_error()), attempts)
    };
    assert_eq!(run(libc::ESTALE, 2), (None, 3));
    assert_eq!(run(libc::EIO, 99), (Some(libc::EIO), 4));
    assert_eq!(run(libc::EACCES, 1), (Some(libc::EACCES), 1));
}
