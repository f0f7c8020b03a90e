//! DLLs. None is ever unloaded. The loader says only "module not found" or "bad format", so we find out why.

use std::ffi::CStr;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use libloading::os::windows::{self, LOAD_WITH_ALTERED_SEARCH_PATH};
use object::LittleEndian;
use object::pe::{IMAGE_FILE_MACHINE_AMD64, IMAGE_FILE_MACHINE_I386};
use object::read::pe::{PeFile32, PeFile64};
use windows_sys::Win32::Foundation::HMODULE;
use windows_sys::Win32::System::LibraryLoader::*;
use windows_sys::Win32::System::SystemInformation::{GetSystemDirectoryW, GetWindowsDirectoryW};

use super::text::written_by;

pub struct Library(ManuallyDrop<windows::Library>);

/// The module at an address, which stays loaded from now on.
fn pin(address: usize) -> Option<HMODULE> {
    let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
    let mut module = null_mut();
    // SAFETY: the address is only looked up, and `module` is a valid place.
    (unsafe { GetModuleHandleExW(flags, address as _, &mut module) } != 0).then_some(module)
}

pub(super) fn pin_own() {
    pin(pin_own as *const () as usize);
}

fn is_bare(path: &Path) -> bool {
    path.file_name() == Some(path.as_os_str())
}

fn machine(bytes: &[u8]) -> Option<u16> {
    let wide = PeFile64::parse(bytes).map(|it| it.nt_headers().file_header);
    let header = wide.or_else(|_| PeFile32::parse(bytes).map(|it| it.nt_headers().file_header));
    header.ok().map(|it| it.machine.get(LittleEndian))
}

/// Why a 64-bit program cannot use this file, as far as the file itself and its dependencies show.
fn fault_of(file: &Path) -> Option<String> {
    let bytes = match std::fs::read(file) {
        Ok(bytes) => bytes,
        Err(error) => return Some(format!("cannot be read: {error}")),
    };
    match machine(&bytes) {
        Some(IMAGE_FILE_MACHINE_AMD64) => {}
        Some(IMAGE_FILE_MACHINE_I386) => return Some("is a 32-bit DLL, and this is a 64-bit program".into()),
        Some(_) => return Some("is for another processor than x86-64".into()),
        None => return Some("is not a DLL".into()),
    }
    let imports = PeFile64::parse(&*bytes).ok()?.import_table().ok()??;
    let mut descriptors = imports.descriptors().ok()?;
    let names = std::iter::from_fn(|| imports.name(descriptors.next().ok()??.name.get(LittleEndian)).ok());
    // The names of Windows' own API sets are no files.
    let is_there = |name: &String| {
        ["api-ms-", "ext-ms-"].iter().any(|prefix| name.to_lowercase().starts_with(prefix))
            || file.with_file_name(name).is_file()
            || Library::already_loaded(name).is_some()
            || !Library::search(name.as_ref()).is_empty()
    };
    let missing: Vec<String> =
        names.map(|name| String::from_utf8_lossy(name).into()).filter(|it| !is_there(it)).collect();
    (!missing.is_empty()).then(|| format!("needs {}, which is neither beside it nor on PATH", missing.join(" and ")))
}

impl Library {
    /// Windows has no symbols that all can see.
    pub fn is_defined(_name: &CStr) -> bool {
        false
    }

    /// A bare name is looked for beside this library first.
    ///
    /// # Safety
    /// Its initialisers run.
    pub unsafe fn load(path: &Path) -> Result<Self, String> {
        let file = match is_bare(path) {
            true => Self::own_path().map(|own| own.with_file_name(path)).filter(|it| it.is_file()),
            false => std::path::absolute(path).ok(),
        };
        // With that flag, its dependencies are looked for in its own folder.
        let flags = if file.is_some() { LOAD_WITH_ALTERED_SEARCH_PATH } else { 0 };
        let path = file.as_deref().unwrap_or(path);
        // SAFETY: the caller vouches for whatever runs.
        let library = unsafe { windows::Library::load_with_flags(path, flags) };
        library.map(|it| Self(ManuallyDrop::new(it))).map_err(|error| {
            let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
            Self::obstacle(path).unwrap_or_else(|| format!("{}: {cause}", path.display()))
        })
    }

    /// The same: a DLL's symbols are never offered to others.
    ///
    /// # Safety
    /// Its initialisers run.
    pub unsafe fn load_globally(path: &Path) -> Result<Self, String> {
        // SAFETY: the caller's promise.
        unsafe { Self::load(path) }
    }

    pub fn join_global_scope() {}

    /// Those that the loader searches after the program's own, and before `PATH`.
    pub fn early_folders() -> impl Iterator<Item = PathBuf> {
        // SAFETY: each writes no more than the length that it is given.
        let own = [GetSystemDirectoryW, GetWindowsDirectoryW]
            .map(|get| written_by(|place, length| unsafe { get(place, length) }));
        own.into_iter().flatten().map(PathBuf::from).chain(std::env::current_dir())
    }

    /// The files that a program in some other folder could get for this name, in the loader's order.
    pub fn search(name: &Path) -> Vec<PathBuf> {
        // The loader, unlike a shell and `split_paths`, takes a quote for a part of the folder's name.
        let listed = std::env::var_os("PATH").unwrap_or_default().to_string_lossy().into_owned();
        let name = if name.extension().is_some() { name.into() } else { name.with_extension("dll") };
        let files = match is_bare(&name) {
            true => Self::early_folders()
                .chain(listed.split(';').map(PathBuf::from))
                .map(|folder| folder.join(&name))
                .collect(),
            false => vec![name],
        };
        let mut seen = std::collections::BTreeSet::new();
        let mut found: Vec<_> =
            files.into_iter().filter(|it| it.is_file() && seen.insert(it.canonicalize().ok())).collect();
        // It passes over those for another processor.
        let machine_of = |file: &PathBuf| machine(&std::fs::read(file).ok()?);
        found.sort_by_cached_key(|file| machine_of(file).is_some_and(|it| it != IMAGE_FILE_MACHINE_AMD64));
        found
    }

    /// What is in the way of loading this name or path. Nothing is run to find that out.
    pub fn obstacle(name: &Path) -> Option<String> {
        let shown = name.display().to_string();
        if let Some(file) = Self::search(name).first() {
            return fault_of(file).map(|fault| format!("{} {fault}", file.display()));
        }
        let listed = std::env::var_os("PATH").unwrap_or_default().to_string_lossy().into_owned();
        let would_do = |folder: &&str| is_bare(name) && Path::new(&folder.replace('"', "")).join(name).is_file();
        Some(match listed.split(';').find(would_do) {
            _ if shown.contains('"') || shown.starts_with('\'') != shown.ends_with('\'') => {
                format!("{shown} has a stray quote")
            }
            Some(folder) => format!("{shown} is in {folder}, which has a stray quote in PATH"),
            None if is_bare(name) => format!("{shown} is missing: no folder on PATH has it"),
            None => format!("{shown} is missing"),
        })
    }

    pub fn already_loaded(name: &str) -> Option<Self> {
        windows::Library::open_already_loaded(name).ok().map(|it| Self(ManuallyDrop::new(it)))
    }

    /// # Safety
    /// `P` is the type of the symbol's address.
    pub unsafe fn symbol<P: Copy>(&self, name: &CStr) -> Option<P> {
        // SAFETY: the caller's promise.
        unsafe { self.0.get::<P>(name.to_bytes_with_nul()) }.ok().map(|symbol| *symbol)
    }

    /// The file that this code is in.
    pub fn own_path() -> Option<PathBuf> {
        Self::path_of(Self::own_path as *const () as usize)
    }

    /// The file that is loaded at this address, and that stays so.
    pub fn path_of(address: usize) -> Option<PathBuf> {
        let module = pin(address)?;
        // SAFETY: it writes no more than the length that it is given.
        written_by(|place, length| unsafe { GetModuleFileNameW(module, place, length) }).map(PathBuf::from)
    }
}

/// Keeps this DLL until the process exits, and then runs the handler.
pub fn at_unload(handler: extern "C" fn()) {
    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> i32;
    }
    pin_own();
    atexit(handler);
}

/// Runs two `extern "C" fn()`: as this library is loaded, and as the process exits.
#[macro_export]
macro_rules! at_load_and_exit {
    ($load:expr, $exit:expr) => {
        // The link asks for it by this name.
        #[unsafe(export_name = "udapl_at_load")]
        #[used]
        #[unsafe(link_section = ".CRT$XCU")]
        static AT_LOAD: extern "C" fn() = {
            extern "C" fn both() {
                $load();
                $crate::at_unload($exit);
            }
            both
        };
    };
}
