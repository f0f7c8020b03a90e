//! Shared libraries. None is ever unloaded.

use std::ffi::{CStr, OsStr};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libloading::os::unix::{self, RTLD_GLOBAL, RTLD_LAZY, RTLD_LOCAL, RTLD_NOW};

pub struct Library(ManuallyDrop<unix::Library>);

impl Library {
    unsafe fn open(path: &Path, flags: i32) -> Result<Self, String> {
        // SAFETY: the caller vouches for whatever runs.
        let library = unsafe { unix::Library::open(Some(path), flags) };
        library.map(|it| Self(ManuallyDrop::new(it))).map_err(|error| error.to_string())
    }

    /// # Safety
    /// Its initialisers run.
    pub unsafe fn load(path: &Path) -> Result<Self, String> {
        // SAFETY: the caller's promise.
        unsafe { Self::open(path, RTLD_NOW | RTLD_LOCAL) }
    }

    /// As [`Self::load`], and later libraries may use its symbols.
    ///
    /// # Safety
    /// Its initialisers run.
    pub unsafe fn load_globally(path: &Path) -> Result<Self, String> {
        // SAFETY: the caller's promise.
        unsafe { Self::open(path, RTLD_NOW | RTLD_GLOBAL) }
    }

    pub fn already_loaded(name: &str) -> Option<Self> {
        // SAFETY: nothing is loaded, so nothing runs.
        unsafe { Self::open(name.as_ref(), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok()
    }

    /// # Safety
    /// `P` is the type of the symbol's address.
    pub unsafe fn symbol<P: Copy>(&self, name: &CStr) -> Option<P> {
        // SAFETY: the caller's promise.
        unsafe { self.0.get::<P>(name.to_bytes_with_nul()) }.ok().map(|symbol| *symbol)
    }

    /// Whether the program, or a library that all can see, has this symbol.
    pub fn is_defined(name: &CStr) -> bool {
        // SAFETY: the address is not used.
        unsafe { unix::Library::this().get::<*const u8>(name.to_bytes_with_nul()) }.is_ok()
    }

    /// The file that this code is in.
    pub fn own_path() -> Option<PathBuf> {
        Self::path_of(Self::own_path as *const () as usize)
    }

    /// The file that is loaded at this address, and that stays so.
    pub fn path_of(address: usize) -> Option<PathBuf> {
        // SAFETY: a record may be all zeros, and `dladdr` fills it with a name that lives as long as its library.
        unsafe {
            let mut found: libc::Dl_info = std::mem::zeroed();
            let is_known = libc::dladdr(address as _, &mut found) != 0;
            is_known.then(|| OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()).into())
        }
    }

    /// Offers this library's symbols to those that use them without naming it as a dependency.
    pub fn join_global_scope() {
        // SAFETY: nothing is loaded, so nothing runs.
        Self::own_path().map(|path| unsafe { Self::open(&path, RTLD_NOW | libc::RTLD_NOLOAD | RTLD_GLOBAL) });
    }
}

/// Runs two `extern "C" fn()`: as this library is loaded, and as the process exits.
#[macro_export]
macro_rules! at_load_and_exit {
    ($load:expr, $exit:expr) => {
        #[used]
        #[unsafe(link_section = ".init_array")]
        static AT_LOAD: extern "C" fn() = $load;
        #[used]
        #[unsafe(link_section = ".fini_array")]
        static AT_EXIT: extern "C" fn() = $exit;
    };
}
