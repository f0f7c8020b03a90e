//! A probe's files, its process and its libraries, on Linux.

use std::ffi::{CStr, CString, c_void};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;

pub fn scratch_file() -> io::Result<File> {
    dapl_os::memory_file("datctl").map(File::from)
}

/// One that a child can open by this path, while it is kept.
pub fn named_file() -> io::Result<(File, PathBuf)> {
    let file = scratch_file()?;
    let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
    Ok((file, path.into()))
}

pub fn has_crashed(status: ExitStatus) -> bool {
    status.signal().is_some()
}

/// Returns where the answer goes.
pub fn become_probe() -> io::Result<File> {
    let answer = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    // SAFETY: plain system calls. OFED prints on standard output, which must not mix with the answer. A crash is
    // reported, so it need leave no core file, and must not be absorbed by Rust's handler for stack overflows.
    unsafe {
        libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO);
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        libc::signal(libc::SIGSEGV, libc::SIG_DFL);
    }
    Ok(answer)
}

/// A library that stays loaded.
pub struct Loaded(*mut c_void);

impl Loaded {
    pub fn open(name: &str) -> Result<Loaded, String> {
        let name = CString::new(name).map_err(|error| error.to_string())?;
        // SAFETY: the name is a C string, and dlerror describes the failure just before it.
        unsafe {
            let library = libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL);
            if library.is_null() {
                Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into())
            } else {
                Ok(Loaded(library))
            }
        }
    }

    /// # Safety
    /// `F` is the export's function type.
    pub unsafe fn function<F>(&self, name: &CStr) -> Option<F> {
        // SAFETY: the library is loaded, and a function is one pointer.
        unsafe { libc::dlsym(self.0, name.as_ptr()).as_ref().map(|address| std::mem::transmute_copy(&address)) }
    }

    /// The version of DAT that a registry is for.
    pub fn major(&self) -> u32 {
        // SAFETY: the library is loaded, the names are C strings, and the result is not used.
        let in_dat12 = unsafe { libc::dlvsym(self.0, c"dat_ia_openv".as_ptr(), c"DAT_1.2".as_ptr()) };
        if in_dat12.is_null() { 2 } else { 1 }
    }

    pub fn path(&self) -> String {
        // The start of the loader's record of a library: its load address, then its file.
        let mut record: *const [*const std::ffi::c_char; 2] = std::ptr::null();
        // SAFETY: dlinfo cannot fail on a loaded library, and stores a record that lives as long.
        let path = unsafe {
            libc::dlinfo(self.0, libc::RTLD_DI_LINKMAP, (&raw mut record).cast());
            CStr::from_ptr((*record)[1])
        };
        path.to_string_lossy().into_owned()
    }
}
