//! Where trace lines go. Nothing here allocates, once the host's name is known.

use std::io::{self, Write};
use std::ptr::null_mut;
use std::sync::OnceLock;

use windows_sys::Win32::Storage::FileSystem::WriteFile;
use windows_sys::Win32::System::Console::{GetStdHandle, STD_ERROR_HANDLE};
use windows_sys::Win32::System::Diagnostics::Debug::OutputDebugStringA;

use super::process::Process;

/// It goes around std's lock, which at the exit a thread that is gone may hold.
pub fn to_standard_error(line: &[u8]) {
    // SAFETY: the line is as long as stated, and a missing handle only makes the call fail.
    unsafe { WriteFile(GetStdHandle(STD_ERROR_HANDLE), line.as_ptr(), line.len() as u32, &mut 0, null_mut()) };
}

/// To a debugger, or a viewer such as DebugView.
pub fn to_system_log(prefix: &std::ffi::CStr, text: &[u8]) {
    let mut line = [0; 4096];
    let mut room = &mut line[..4095];
    let _cut_short = [prefix.to_bytes(), text, b"\n"].iter().try_for_each(|part| room.write_all(part));
    // SAFETY: the last byte is still zero.
    unsafe { OutputDebugStringA(line.as_ptr()) };
}

/// `host:LABEL:pid:thread`, as OFED has it.
pub fn write_origin(out: &mut impl Write, label: &str) -> io::Result<()> {
    static HOST: OnceLock<String> = OnceLock::new();
    let host = HOST.get_or_init(super::interfaces::host_name);
    write!(out, "{host}:{label}:{:x}:{:x}", std::process::id(), Process::current_thread())
}
