//! From a consumer's handle to its provider's table, without a lock and without following a stray pointer.

use super::status::{INVALID_IA, for_consumer, invalid};
use dat_api::*;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

/// The consumer's IA handles are the integers from 1 up to this.
pub const MAX_ADAPTERS: usize = 4096;
/// No object lies below this address.
const LOWEST_POINTER: usize = 0x10000;
const WORD: usize = size_of::<usize>();

/// Where one of our providers keeps its handles.
pub struct Arena {
    start: usize,
    words: usize,
    next: Option<&'static Arena>,
}

static NO_ARENA: Arena = Arena { start: 0, words: 0, next: None };
/// Every arena, as a list.
static ARENAS: AtomicPtr<Arena> = AtomicPtr::new((&raw const NO_ARENA).cast_mut());
/// The arena of the adapter opened last, which is the only one in most programs: its last word, and the
/// bits that no distance from that has. Until there is one, it is a single null word.
static LIKELY_END: AtomicPtr<usize> = AtomicPtr::new((&raw const NO_ARENA.start).cast_mut());
static LIKELY_MASK: AtomicUsize = AtomicUsize::new(usize::MAX);
const LIKELY_BYTES: usize = 128 << 20;
/// Set once another maker's provider has handed out handles, which could be anywhere.
static FOREIGN_HANDLES: AtomicBool = AtomicBool::new(false);

/// The provider's handle for each of the consumer's IA handles. Slot 0 stays null.
static ADAPTERS: [AtomicPtr<std::ffi::c_void>; MAX_ADAPTERS + 1] = [const { AtomicPtr::new(null_mut()) }; _];
static HIGHEST_ADAPTER: AtomicUsize = AtomicUsize::new(0);

impl Arena {
    #[inline(always)]
    fn holds(&self, handle: DAT_HANDLE) -> bool {
        // The rotation turns a misaligned offset into a huge one.
        handle.addr().wrapping_sub(self.start).rotate_right(WORD.ilog2()) < self.words
    }
}

fn arenas() -> impl Iterator<Item = &'static Arena> {
    // SAFETY: the list only ever points at `NO_ARENA` or at a leaked arena.
    std::iter::successors(Some(unsafe { &*ARENAS.load(Acquire) }), |arena| arena.next)
}

/// Records a provider's arena. Callers are serialised by the lock on loading.
pub fn add_arena(start: usize, bytes: usize) {
    if arenas().all(|known| known.start != start) {
        let added = Arena { start, words: bytes / WORD, next: arenas().next() };
        ARENAS.store(Box::leak(Box::new(added)), Release);
    }
}

/// # Safety
/// `handle` points at a readable word, which is null or points at a provider's table.
#[inline(always)]
unsafe fn first_word(handle: DAT_HANDLE) -> *const DAT_PROVIDER {
    // SAFETY: the caller's promise. The load is atomic because another thread may be freeing the object.
    unsafe { AtomicPtr::<DAT_PROVIDER>::from_ptr(handle.cast()).load(Acquire) }
}

/// The table behind a handle of the likely provider, else null.
#[inline(always)]
#[allow(clippy::not_unsafe_ptr_arg_deref)] // Any value is safe: only an arena is read.
pub fn likely_table(handle: DAT_HANDLE) -> *const DAT_PROVIDER {
    let mask = LIKELY_MASK.load(Acquire);
    let distance = LIKELY_END.load(Relaxed).addr().wrapping_sub(handle.addr());
    // SAFETY: every word of an arena is readable for ever, and is null or a table.
    if distance & mask == 0 { unsafe { first_word(handle) } } else { std::ptr::null() }
}

/// The table behind any provider's handle, else null.
///
/// # Safety
/// If a foreign provider is in use, a `handle` that looks like a pointer is one of its handles.
pub unsafe fn table(handle: DAT_HANDLE) -> *const DAT_PROVIDER {
    let plausible = handle.addr() >= LOWEST_POINTER && handle.addr().is_multiple_of(WORD);
    if plausible && (FOREIGN_HANDLES.load(Relaxed) || arenas().any(|arena| arena.holds(handle))) {
        // SAFETY: the handle lies in an arena, or the caller vouches for it.
        unsafe { first_word(handle) }
    } else {
        std::ptr::null()
    }
}

/// The provider's handle for an integer IA handle that is open.
pub fn adapter_pointer(number: DAT_IA_HANDLE) -> Option<DAT_IA_HANDLE> {
    Some(ADAPTERS.get(number.addr())?.load(Acquire)).filter(|pointer| !pointer.is_null())
}

/// The integer for a provider's IA handle that is open.
pub fn adapter_number(pointer: DAT_IA_HANDLE) -> Option<DAT_IA_HANDLE> {
    let number = (1..=HIGHEST_ADAPTER.load(Acquire)).find(|&number| ADAPTERS[number].load(Acquire) == pointer);
    number.filter(|_| !pointer.is_null()).map(std::ptr::without_provenance_mut)
}

/// The provider's handle for an IA in either form: asynchronous events carry the pointer.
pub fn adapter(handle: DAT_IA_HANDLE) -> Option<DAT_IA_HANDLE> {
    adapter_pointer(handle).or_else(|| adapter_number(handle).map(|_| handle))
}

/// Gives a newly opened adapter the lowest free integer.
pub fn add_adapter(pointer: DAT_IA_HANDLE) -> Option<DAT_IA_HANDLE> {
    match arenas().find(|arena| arena.holds(pointer)) {
        // Calls are traced on the slow path only.
        Some(arena) if trace::enabled(trace::registry::CONSUMER_CALLS) || arena.words * WORD < LIKELY_BYTES => {}
        Some(arena) => {
            LIKELY_END.store((arena.start + LIKELY_BYTES - WORD) as _, Relaxed);
            LIKELY_MASK.store(!(LIKELY_BYTES - WORD), Release);
        }
        None => FOREIGN_HANDLES.store(true, Relaxed),
    }
    let claim = |&number: &usize| ADAPTERS[number].compare_exchange(null_mut(), pointer, Release, Relaxed).is_ok();
    let number = (1..=MAX_ADAPTERS).find(claim)?;
    HIGHEST_ADAPTER.fetch_max(number, Release);
    Some(std::ptr::without_provenance_mut(number))
}

pub fn remove_adapter(number: DAT_IA_HANDLE) {
    ADAPTERS[number.addr()].store(null_mut(), Release);
}

/// In a child of `fork`, the parent's adapters are not the child's to use or close.
pub fn forget_adapters() {
    for slot in &ADAPTERS[..=HIGHEST_ADAPTER.load(Acquire)] {
        slot.store(null_mut(), Release);
    }
}

/// Converts an IA handle between the consumer's integer and the provider's pointer, in either direction.
///
/// # Safety
/// `converted` is null or writable.
#[unsafe(no_mangle)]
unsafe extern "C" fn dats_get_ia_handle(handle: DAT_IA_HANDLE, converted: *mut DAT_IA_HANDLE) -> DAT_RETURN {
    // SAFETY: the caller's promise.
    let converted = unsafe { converted.as_mut() };
    dapl_os::cancel::shield_lightly(|| match (adapter_pointer(handle).or_else(|| adapter_number(handle)), converted) {
        (None, _) => INVALID_IA,
        (_, None) => for_consumer(invalid(DAT_INVALID_ARG2)),
        (Some(other), Some(converted)) => {
            *converted = other;
            DAT_SUCCESS
        }
    })
}
