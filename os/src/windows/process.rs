//! This process, and others on its host.

use std::fs::File;
use std::io;
use std::os::windows::io::{AsRawHandle, HandleOrInvalid, OwnedHandle};
use std::path::Path;
use std::time::Duration;

use windows_sys::Win32::Foundation::FILETIME;
use windows_sys::Win32::System::Diagnostics::ToolHelp::*;
use windows_sys::Win32::System::Threading::{GetCurrentProcess, GetCurrentThreadId, GetProcessTimes};

use super::text::from_c;
use crate::span::{Source, Target};
use crate::terms::RemoteRange;

pub fn open_for_reading(path: &Path) -> io::Result<File> {
    File::open(path)
}

/// Visits each `NAME=VALUE` that has this prefix. A name's case means nothing here, and it comes in capitals.
pub fn each_variable(prefix: &str, mut visit: impl FnMut(&[u8])) {
    let all =
        std::env::vars_os().map(|(name, value)| format!("{}={}", name.to_ascii_uppercase().display(), value.display()));
    for variable in all.filter(|variable| variable.starts_with(prefix)) {
        visit(variable.as_bytes());
    }
}

/// What this process has used so far.
pub fn processor_time() -> Duration {
    let [mut start, mut end, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: each is valid to write.
    unsafe { GetProcessTimes(GetCurrentProcess(), &mut start, &mut end, &mut kernel, &mut user) };
    let ticks = |time: FILETIME| u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime);
    Duration::from_nanos(100 * (ticks(kernel) + ticks(user)))
}

/// Bytes that nobody can guess.
pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map(|()| bytes).map_err(|error| io::Error::other(error.to_string()))
}

/// No program has rights that its caller lacks, and keeps that caller's environment.
pub fn is_privileged() -> bool {
    false
}

/// There is no `fork`.
pub fn in_child_of_fork(_handler: extern "C" fn()) {}

/// Each process's id and program.
pub fn processes() -> Vec<(u32, String)> {
    let mut entry = PROCESSENTRY32W { dwSize: size_of::<PROCESSENTRY32W>() as u32, ..Default::default() };
    let (mut found, mut next) = (Vec::new(), Process32FirstW as unsafe extern "system" fn(_, _) -> _);
    // SAFETY: the handle is new, the entry has the size that it states, and its name ends with a zero.
    unsafe {
        let list =
            OwnedHandle::try_from(HandleOrInvalid::from_raw_handle(CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0)));
        while list.as_ref().is_ok_and(|list| next(list.as_raw_handle(), &raw mut entry) != 0) {
            found.push((entry.th32ProcessID, from_c(entry.szExeFile.as_ptr())));
            next = Process32NextW;
        }
    }
    found
}

/// Its id is 0 until it is known.
#[derive(Clone, Copy, Default)]
pub struct Process(pub i32);

impl Process {
    /// A copy by `ReadProcessMemory` cannot be called off, so memory could not be freed while its reader is suspended.
    pub fn allows_copies(self) -> bool {
        false
    }

    pub fn current_thread() -> u32 {
        // SAFETY: the call has no requirements.
        unsafe { GetCurrentThreadId() }
    }

    pub fn read(self, _local: &[Target], _remote: &[RemoteRange]) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn write(self, _local: Source, _remote: &RemoteRange) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn may_be_copying(self, _thread: u32) -> bool {
        false
    }
}

/// Handles have no limit that a process could raise.
pub fn make_room_for_descriptors() {}

/// Nothing limits locked memory.
pub fn lockable_bytes() -> Option<u64> {
    None
}
