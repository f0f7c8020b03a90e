//! A probe's files, its process and its libraries, on Windows.

use dapl_os::Library;
use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::windows::io::AsHandle;
use std::path::PathBuf;
use std::process::ExitStatus;
use tempfile::NamedTempFile;
use windows_sys::Win32::System::Diagnostics::Debug::{SEM_FAILCRITICALERRORS, SEM_NOGPFAULTERRORBOX, SetErrorMode};

pub use tempfile::tempfile as scratch_file;

/// One that a child can open by this path, while it is kept.
pub fn named_file() -> io::Result<(NamedTempFile, PathBuf)> {
    NamedTempFile::new().map(|file| (file.path().to_owned(), file)).map(|(path, file)| (file, path))
}

/// The code of an exception has its two top bits set.
pub fn has_crashed(status: ExitStatus) -> bool {
    status.code().is_some_and(|code| code as u32 >> 30 == 3)
}

/// Returns where the answer goes.
pub fn become_probe() -> io::Result<File> {
    let answer = File::from(io::stdout().as_handle().try_clone_to_owned()?);
    // SAFETY: plain calls. WinOF prints on standard output, which must not mix with the answer, and a crash must
    // open no window.
    unsafe {
        libc::dup2(2, 1);
        SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
    }
    Ok(answer)
}

/// A library that stays loaded.
pub struct Loaded(Library, PathBuf);

impl Loaded {
    /// The one that another program would get: ours would always find that beside itself.
    pub fn open(name: &str) -> Result<Loaded, String> {
        let file = Library::search(name.as_ref()).into_iter().next();
        let file = file.ok_or_else(|| Library::obstacle(name.as_ref()).unwrap_or_default())?;
        // SAFETY: this process is there to bear whatever it does.
        unsafe { Library::load(&file) }.map(|library| Loaded(library, file))
    }

    /// # Safety
    /// `F` is the export's function type.
    pub unsafe fn function<F: Copy>(&self, name: &CStr) -> Option<F> {
        // SAFETY: the caller's promise.
        unsafe { self.0.symbol(name) }
    }

    /// The version of DAT that a registry is for. A DLL's symbols have none, so its name must tell.
    pub fn major(&self) -> u32 {
        if self.1.file_name().is_some_and(|name| name.eq_ignore_ascii_case(dat_api::registry_file(1))) { 1 } else { 2 }
    }

    pub fn path(&self) -> String {
        self.1.to_string_lossy().into()
    }
}
