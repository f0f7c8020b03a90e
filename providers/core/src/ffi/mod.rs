//! Where C meets the core: the library's exports, and the registry entries that it serves.

mod argument;
mod calls;
mod dat12;
mod express;
pub mod table;

use std::cell::RefCell;
use std::ffi::{CStr, c_char};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use dat_api::private::{self, ProviderPrivate};
use dat_api::*;

use crate::arena::Handle;
use crate::connector::{OpenFailure, Provider};
use crate::os::{Lock, cancel};
use crate::transport::Transport;

type Registration = unsafe extern "C" fn(*const DAT_PROVIDER, *const DAT_PROVIDER_INFO) -> DAT_RETURN;

/// The registry's functions, which only the final library imports.
#[derive(Clone, Copy)]
pub struct Registry {
    pub add_provider: Registration,
    pub remove_provider: Registration,
    pub convert_ia_handle: unsafe extern "C" fn(DAT_IA_HANDLE, *mut DAT_IA_HANDLE) -> DAT_RETURN,
}

static REGISTRY: OnceLock<Registry> = OnceLock::new();

/// One line of dat.conf. It is never freed, since stale handles lead to its table, but it serves again.
pub(crate) struct RegistryEntry {
    table: DAT_PROVIDER,
    pub info: DAT_PROVIDER_INFO,
    pub params: String,
    /// One that a further open may share a site with. It may be stale.
    open_adapter: AtomicUsize,
}

// SAFETY: its one pointer is to its own name, and only its atomic changes once it is shared.
unsafe impl Sync for RegistryEntry {}

/// The latest to be registered is last.
static ENTRIES: Lock<Vec<&'static RegistryEntry>> = Lock::new(Vec::new());

fn name_of(info: &DAT_PROVIDER_INFO) -> impl Iterator<Item = u8> {
    info.ia_name.iter().map(|byte| *byte as u8).take_while(|byte| *byte != 0)
}

impl RegistryEntry {
    pub fn table(&self) -> usize {
        std::ptr::from_ref(&self.table) as usize
    }

    pub fn name(&self) -> String {
        String::from_utf8_lossy(&name_of(&self.info).collect::<Vec<_>>()).into_owned()
    }

    pub fn open_adapter(&self) -> Handle {
        Handle(self.open_adapter.load(Relaxed))
    }

    pub fn set_open_adapter(&self, adapter: Handle) {
        self.open_adapter.store(adapter.0, Relaxed);
    }

    pub fn replace_open_adapter(&self, closed: Handle, other: Handle) {
        let _ = self.open_adapter.compare_exchange(closed.0, other.0, Relaxed, Relaxed);
    }

    fn matches(&self, info: &DAT_PROVIDER_INFO) -> bool {
        let kind = |it: &DAT_PROVIDER_INFO| (it.dapl_version_major, it.dapl_version_minor, it.is_thread_safe);
        name_of(&self.info).eq(name_of(info)) && kind(&self.info) == kind(info)
    }

    fn latest(wanted: impl Fn(&Self) -> bool) -> Option<&'static Self> {
        ENTRIES.lock().iter().rev().find(|entry| wanted(entry)).copied()
    }

    fn named(name: &CStr) -> Option<&'static Self> {
        Self::latest(|entry| name_of(&entry.info).eq(name.to_bytes().iter().copied()))
    }

    fn register<P: Provider>(info: &DAT_PROVIDER_INFO, params: String) -> &'static Self {
        let entry = Self::latest(|entry| entry.matches(info) && entry.params == params).unwrap_or_else(|| {
            let table = if info.dapl_version_major == 1 { dat12::table::<P>() } else { table::table::<P>() };
            let entry = Box::leak(Box::new(Self { table, info: *info, params, open_adapter: AtomicUsize::new(0) }));
            entry.info.ia_name[255] = 0;
            entry.table.device_name = entry.info.ia_name.as_ptr();
            entry
        });
        let mut entries = ENTRIES.lock();
        entries.retain(|other| !std::ptr::eq(*other, entry));
        entries.push(entry);
        entry
    }
}

extern "C" fn unlock_entries_in_child() {
    // SAFETY: this is the child's only thread. The list changes only inside the registry's calls, which a fork
    // waits for, so the thread that held the lock was only reading.
    unsafe { ENTRIES.force_unlock() }
}

/// The small integer that the consumer knows an adapter by. No object may be locked.
fn public_ia_handle(own: DAT_IA_HANDLE) -> DAT_IA_HANDLE {
    let mut public = own;
    // SAFETY: the registry only compares the handle, and `public` is a valid place.
    let status = REGISTRY.get().map(|registry| unsafe { (registry.convert_ia_handle)(own, &mut public) });
    if status == Some(DAT_SUCCESS) { public } else { own }
}

/// # Safety
/// The pointers are null, or what a registry passes to `dat_provider_init`.
pub unsafe fn init<P: Provider>(registry: Registry, info: *const DAT_PROVIDER_INFO, params: *const c_char) {
    guard("dat_provider_init", || {
        REGISTRY.get_or_init(|| {
            cancel::locate_flags();
            // SAFETY: the handler only stores to memory, and our libraries are never unmapped.
            unsafe { libc::pthread_atfork(None, None, Some(unlock_entries_in_child)) };
            registry
        });
        trace::configure_provider(P::NAME);
        trace!(trace::VERSION, "udapl {}", env!("CARGO_PKG_VERSION"));
        // SAFETY: the caller vouches for both pointers, and the entry outlives its registration.
        unsafe {
            let Some(info) = info.as_ref() else { return DAT_INVALID_PARAMETER };
            let params = if params.is_null() { c"" } else { CStr::from_ptr(params) };
            let entry = RegistryEntry::register::<P>(info, params.to_string_lossy().into_owned());
            (registry.add_provider)(&entry.table, info)
        }
    });
}

/// # Safety
/// `info` is null, or what a registry passes to `dat_provider_fini`.
pub unsafe fn fini(registry: Registry, info: *const DAT_PROVIDER_INFO) {
    guard("dat_provider_fini", || {
        // SAFETY: the caller vouches for `info`, and entries are never freed.
        unsafe {
            let entry = info.as_ref().and_then(|info| RegistryEntry::latest(|entry| entry.matches(info)));
            entry.map_or(DAT_INVALID_PARAMETER, |entry| (registry.remove_provider)(&entry.table, info))
        }
    });
}

thread_local! {
    static LAST_FAILURE: RefCell<Option<OpenFailure>> = const { RefCell::new(None) };
}

/// Whether the registry is ours, which explains failed opens itself.
static REGISTRY_EXPLAINS: AtomicBool = AtomicBool::new(false);

fn note_open(entry: &RegistryEntry, failure: Option<OpenFailure>) {
    if let Some(failure) = &failure {
        let quiet = failure.absent || REGISTRY_EXPLAINS.load(Relaxed);
        trace!(if quiet { trace::DEVICE } else { trace::ERROR }, "cannot open {}: {}", entry.name(), failure.cause);
    }
    let _ = LAST_FAILURE.try_with(|last| last.replace(failure));
}

/// # Safety
/// `text` has `room` bytes.
unsafe extern "C" fn open_failure(text: *mut c_char, room: usize) -> u32 {
    let Ok(Some(failure)) = LAST_FAILURE.try_with(RefCell::take) else { return private::FAILURE_NONE };
    if !text.is_null() && room > 0 {
        let length = failure.cause.floor_char_boundary(room - 1);
        // SAFETY: the text and its terminator fit in `room`.
        unsafe {
            text.copy_from_nonoverlapping(failure.cause.as_ptr().cast(), length);
            text.add(length).write(0);
        }
    }
    if failure.absent { private::FAILURE_ABSENT } else { private::FAILURE_FAULT }
}

pub fn private<P: Provider>() -> *const ProviderPrivate {
    static PRIVATE: OnceLock<ProviderPrivate> = OnceLock::new();
    REGISTRY_EXPLAINS.store(true, Relaxed);
    PRIVATE.get_or_init(|| {
        let handles = P::Transport::arena().range();
        ProviderPrivate {
            version: private::VERSION,
            handles_start: handles.start,
            handles_len: handles.len(),
            open_failure,
        }
    })
}

/// Defines all that a provider library exports, for a type that implements [`Provider`].
#[macro_export]
macro_rules! export_provider {
    ($provider:ty) => {
        const _: () = {
            use $crate::dat_api::*;

            unsafe extern "C" {
                fn dat_registry_add_provider(table: *const DAT_PROVIDER, info: *const DAT_PROVIDER_INFO) -> DAT_RETURN;
                fn dat_registry_remove_provider(
                    table: *const DAT_PROVIDER,
                    info: *const DAT_PROVIDER_INFO,
                ) -> DAT_RETURN;
                fn dats_get_ia_handle(given: DAT_IA_HANDLE, converted: *mut DAT_IA_HANDLE) -> DAT_RETURN;
            }

            const REGISTRY: $crate::ffi::Registry = $crate::ffi::Registry {
                add_provider: dat_registry_add_provider,
                remove_provider: dat_registry_remove_provider,
                convert_ia_handle: dats_get_ia_handle,
            };

            #[unsafe(no_mangle)]
            unsafe extern "C" fn dat_provider_init(info: *const DAT_PROVIDER_INFO, params: *const ::std::ffi::c_char) {
                // SAFETY: only a registry calls this.
                $crate::os::cancel::shield(|| unsafe { $crate::ffi::init::<$provider>(REGISTRY, info, params) })
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn dat_provider_fini(info: *const DAT_PROVIDER_INFO) {
                // SAFETY: only a registry calls this.
                $crate::os::cancel::shield(|| unsafe { $crate::ffi::fini(REGISTRY, info) })
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn dapl_extensions(
                handle: DAT_HANDLE,
                op: DAT_EXTENDED_OP,
                rest: *mut VaList,
            ) -> DAT_RETURN {
                // SAFETY: it is the table's last slot under another name, with the same contract.
                unsafe { $crate::ffi::table::dat_handle_extendedop::<$provider>(handle, op, rest) }
            }

            #[unsafe(no_mangle)]
            extern "C" fn dapl_provider_private() -> *const private::ProviderPrivate {
                $crate::ffi::private::<$provider>()
            }
        };
    };
}
