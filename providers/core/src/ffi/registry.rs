//! The registry, and the entries that this library serves for it.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use dapl_os::{Lock, Process};
use dat_api::private::{self, ProviderPrivate};
use dat_api::*;

use crate::handles::ARENA;
use crate::seams::connector::OpenFailure;
use crate::shared::entry::RegistryEntry;

type Registration = unsafe extern "C" fn(*const DAT_PROVIDER, *const DAT_PROVIDER_INFO) -> DAT_RETURN;

/// The registry's functions, which only the final library imports.
#[derive(Clone, Copy)]
pub struct Registry {
    pub add_provider: Registration,
    pub remove_provider: Registration,
    pub convert_ia_handle: unsafe extern "C" fn(DAT_IA_HANDLE, *mut DAT_IA_HANDLE) -> DAT_RETURN,
}

static REGISTRY: OnceLock<Registry> = OnceLock::new();

/// The latest to be registered is last.
static ENTRIES: Lock<Vec<&'static RegistryEntry>> = Lock::new(Vec::new());

fn name_of(info: &DAT_PROVIDER_INFO) -> Vec<u8> {
    info.ia_name[..255].iter().map(|byte| *byte as u8).take_while(|byte| *byte != 0).collect()
}

fn matches(one: &DAT_PROVIDER_INFO, other: &DAT_PROVIDER_INFO) -> bool {
    let key = |it: &DAT_PROVIDER_INFO| (name_of(it), it.dapl_version_major, it.dapl_version_minor, it.is_thread_safe);
    key(one) == key(other)
}

fn latest(wanted: impl Fn(&RegistryEntry) -> bool) -> Option<&'static RegistryEntry> {
    ENTRIES.lock().iter().rev().find(|entry| wanted(entry)).copied()
}

pub(super) fn entry_named(name: &CStr) -> Option<&'static RegistryEntry> {
    latest(|entry| name_of(&entry.info) == name.to_bytes())
}

pub(super) fn entry_for(info: &DAT_PROVIDER_INFO) -> Option<&'static RegistryEntry> {
    latest(|entry| matches(&entry.info, info))
}

pub(super) fn add_entry(info: DAT_PROVIDER_INFO, params: String, table: DAT_PROVIDER) -> &'static RegistryEntry {
    let entry = latest(|entry| matches(&entry.info, &info) && entry.params == params).unwrap_or_else(|| {
        let name = String::from_utf8_lossy(&name_of(&info)).into();
        let entry = Box::leak(Box::new(RegistryEntry { table, info, name, params, open_adapter: 0.into() }));
        entry.info.ia_name[255] = 0;
        entry.table.device_name = entry.info.ia_name.as_ptr();
        entry
    });
    let mut entries = ENTRIES.lock();
    entries.retain(|other| !std::ptr::eq(*other, entry));
    entries.push(entry);
    entry
}

pub(super) fn meet(registry: Registry) {
    REGISTRY.get_or_init(|| {
        dapl_os::in_child_of_fork(unlock_entries_in_child);
        registry
    });
}

extern "C" fn unlock_entries_in_child() {
    // SAFETY: this is the child's only thread. The list changes only inside the registry's calls, which a fork
    // waits for, so the thread that held the lock was only reading.
    unsafe { ENTRIES.force_unlock() };
    // SAFETY: as above, and the list, which may have been changing, is forgotten.
    unsafe { FAILURES.force_unlock() };
    std::mem::forget(std::mem::take(&mut *FAILURES.lock()));
}

/// The small integer that the consumer knows an adapter by. No object may be locked.
pub(super) fn public_ia_handle(own: DAT_IA_HANDLE) -> DAT_IA_HANDLE {
    let mut public = own;
    // SAFETY: the registry only compares the handle, and `public` is a valid place.
    let status = REGISTRY.get().map(|registry| unsafe { (registry.convert_ia_handle)(own, &mut public) });
    if status == Some(DAT_SUCCESS) { public } else { own }
}

/// The last of each thread. Thread-local data would abort the process when there is no memory for it.
static FAILURES: Lock<Vec<(u32, OpenFailure)>> = Lock::new(Vec::new());

fn replace_failure(new: Option<OpenFailure>) -> Option<OpenFailure> {
    let thread = Process::current_thread();
    let mut failures = FAILURES.lock();
    let old = failures.extract_if(.., |it| it.0 == thread).next();
    failures.extend(new.map(|failure| (thread, failure)));
    old.map(|it| it.1)
}

/// Whether the registry is ours, which explains failed opens itself.
static REGISTRY_EXPLAINS: AtomicBool = AtomicBool::new(false);

pub(super) fn note_open(entry: &RegistryEntry, failure: Option<OpenFailure>) {
    if let Some(failure) = &failure {
        let quiet = failure.absent || REGISTRY_EXPLAINS.load(Relaxed);
        trace!(if quiet { trace::DEVICE } else { trace::ERROR }, "cannot open {}: {}", entry.name, failure.cause);
    }
    replace_failure(failure);
}

/// # Safety
/// `text` has `room` bytes.
unsafe extern "C" fn open_failure(text: *mut c_char, room: usize) -> u32 {
    let Some(failure) = replace_failure(None) else { return private::FAILURE_NONE };
    // SAFETY: the caller's promise.
    unsafe { private::tell_failure(failure.absent, &failure.cause, text, room) }
}

pub fn private() -> *const ProviderPrivate {
    static PRIVATE: OnceLock<ProviderPrivate> = OnceLock::new();
    REGISTRY_EXPLAINS.store(true, Relaxed);
    let range = ARENA.range();
    let handles_start = range.start;
    let handles_len = range.len();
    let private = ProviderPrivate { version: private::VERSION, handles_start, handles_len, open_failure };
    // With no addresses to spare, the next open tries again.
    if range.is_empty() { std::ptr::null() } else { PRIVATE.get_or_init(|| private) }
}

/// Stores the third argument of a query, with the IA handle that the consumer knows.
macro_rules! answer {
    ($out:expr, $param:expr) => {{
        let mut param = $param;
        param.ia_handle = crate::ffi::registry::public_ia_handle(param.ia_handle);
        $out.place(3).map(|place| _ = place.write(param))
    }};
}
pub(super) use answer;
