//! The slots that handles lead to.
//!
//! Consumers follow a handle's first word to the function table, also when the handle is stale, so nothing is ever
//! unmapped. Handles point into a range that holds nothing but such words, 16 for each slot, and the one that a handle
//! points at is its generation. Freed slots rest in a queue, so a stale handle stays invalid for over 65,000 creations.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};

use dapl_os::{Lock, Reserved, Signal};
use dat_api::DAT_HANDLE;

use crate::seams::transport::Owner;

/// Objects of all kinds, for each provider library in a process.
pub(crate) const CAPACITY: usize = 1 << 20;
const WORD: usize = size_of::<usize>();
/// Of a slot, and of its 16 words.
const STRIDE: usize = 16 * WORD;
/// The words take this much, and the slots follow.
const HALF: usize = CAPACITY * STRIDE;
const QUARANTINED_SLOTS: usize = 4096;
const GROWTH: usize = 64 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Handle(pub usize);

impl Handle {
    pub const NULL: Self = Self(0);

    pub fn raw(self) -> DAT_HANDLE {
        self.0 as DAT_HANDLE
    }

    pub fn owner(self) -> Owner {
        Owner(self.0)
    }

    pub fn given(self) -> Option<Self> {
        (self != Self::NULL).then_some(self)
    }

    /// In 27 bits, for the id of a request.
    pub fn compress(self) -> u64 {
        (self.0 - ARENA.floor()) as u64
    }

    #[inline(always)]
    pub fn expand(compressed: u64) -> Self {
        Self(ARENA.floor() + compressed as usize % HALF)
    }
}

impl From<DAT_HANDLE> for Handle {
    #[inline(always)]
    fn from(raw: DAT_HANDLE) -> Self {
        Self(raw as usize)
    }
}

/// Objects that end together.
pub(crate) struct Group {
    /// The address of their function table.
    pub table: usize,
    pub closed: AtomicBool,
}

/// Zeroed memory is a vacant slot.
#[repr(C, align(128))]
pub(crate) struct Slot {
    pub entry: Lock<Entry>,
    pub(super) signal: Signal,
    /// The group's address while the slot is in use, and the next quarantined slot's handle otherwise.
    pub(super) link: AtomicUsize,
}

pub(crate) struct Entry {
    /// The handle and the kind in one word, or 0 if there is no object.
    pub(super) key: usize,
    /// The address of its box.
    pub(super) object: usize,
    /// The latest, whether or not its object is still there.
    pub(super) handle: Handle,
    pub context: u64,
}

struct Quarantine {
    first: Handle,
    last: Handle,
    count: usize,
}

pub(crate) struct Arena {
    memory: OnceLock<Reserved>,
    /// The words of the slots that belong to this process, as an address and a length. Each call checks a handle
    /// against them, which takes an instruction less with the address negated.
    minus_floor: AtomicUsize,
    used: AtomicUsize,
    /// Nothing is allocated or freed under this lock, because `dat_lmr_free` takes it from inside `free`.
    quarantine: Lock<Quarantine>,
}

pub(crate) static ARENA: Arena = Arena {
    memory: OnceLock::new(),
    minus_floor: AtomicUsize::new(0),
    used: AtomicUsize::new(0),
    quarantine: Lock::new(Quarantine { first: Handle::NULL, last: Handle::NULL, count: 0 }),
};

/// In a child of `fork` the objects have no thread, and their locks may be held for ever.
extern "C" fn abandon_inherited() {
    ARENA.minus_floor.fetch_sub(ARENA.used.swap(0, Relaxed), Relaxed);
    // SAFETY: this is the child's only thread, and it is not inside the arena.
    unsafe { ARENA.quarantine.force_unlock() };
    ARENA.quarantine.lock().count = 0;
}

/// # Safety
/// The handle lies below the end of the used words.
#[inline(always)]
unsafe fn slot_of(handle: Handle) -> &'static Slot {
    const { assert!(size_of::<Slot>() == STRIDE) };
    // SAFETY: such a slot is writable and aligned for good, and starts as zeros.
    unsafe { std::ptr::NonNull::new_unchecked((handle.0 / STRIDE * STRIDE + HALF) as *mut Slot).as_ref() }
}

impl Arena {
    #[inline(always)]
    fn floor(&self) -> usize {
        self.minus_floor.load(Relaxed).wrapping_neg()
    }

    fn memory(&self) -> Option<&Reserved> {
        self.memory.get().or_else(|| {
            let alone = self.quarantine.lock();
            let mut made = false;
            if self.memory.get().is_none() {
                let memory = Reserved::new(2 * HALF, HALF).ok()?;
                self.minus_floor.store(memory.0.start.wrapping_neg(), Release);
                made = self.memory.set(memory).is_ok();
            }
            drop(alone);
            made.then(|| dapl_os::in_child_of_fork(abandon_inherited));
            self.memory.get()
        })
    }

    /// The addresses that handles lie in. Every word there can be read, and is null or points at a table.
    pub fn range(&self) -> Range<usize> {
        self.memory().map_or(0..0, |memory| memory.0.start..memory.0.start + HALF)
    }

    #[inline(always)]
    pub(super) fn slot(&self, handle: Handle) -> Option<&'static Slot> {
        let used = self.used.load(Acquire);
        // SAFETY: it is among the used words.
        (handle.0.wrapping_add(self.minus_floor.load(Relaxed)) < used).then(|| unsafe { slot_of(handle) })
    }

    /// The same for what may be a compressed handle, with that handle.
    #[inline(always)]
    pub(super) fn slot_at(&self, compressed: u64) -> Option<(&'static Slot, Handle)> {
        let is_used = (compressed as usize % HALF) < self.used.load(Acquire);
        let handle = Handle::expand(compressed);
        // SAFETY: it is among the used words.
        is_used.then(|| (unsafe { slot_of(handle) }, handle))
    }

    /// The slot that the handle had in a parent process.
    pub(super) fn inherited_slot(&self, handle: Handle) -> Option<&'static Slot> {
        // SAFETY: it is below the used words.
        (self.range().start..self.floor()).contains(&handle.0).then(|| unsafe { slot_of(handle) })
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = &'static Slot> {
        let floor = self.floor();
        (floor..floor + self.used.load(SeqCst)).step_by(STRIDE).filter_map(|address| self.slot(Handle(address)))
    }

    /// A vacant slot and its next handle, which leads to the table from now on.
    pub(super) fn take(&self, table: usize) -> Option<(&'static Slot, Handle)> {
        let memory = self.memory()?;
        let mut quarantine = self.quarantine.lock();
        let fresh = self.floor() + self.used.load(Relaxed);
        let handle = if quarantine.count > QUARANTINED_SLOTS || fresh == self.range().end {
            quarantine.count = quarantine.count.checked_sub(1)?;
            let Handle(last) = quarantine.first;
            quarantine.first = Handle(self.slot(quarantine.first)?.link.load(Relaxed));
            Handle(last / STRIDE * STRIDE + (last + WORD) % STRIDE)
        } else {
            if (fresh - memory.0.start).is_multiple_of(GROWTH) {
                memory.commit(fresh, GROWTH).and(memory.commit(fresh + HALF, GROWTH)).ok()?;
            }
            self.used.fetch_add(STRIDE, Release);
            Handle(fresh)
        };
        // SAFETY: it is one of the used words, which are writable, and only ever read or written atomically.
        unsafe { AtomicUsize::from_ptr(handle.0 as *mut usize) }.store(table, Release);
        Some((self.slot(handle)?, handle))
    }

    pub(super) fn give_back(&self, slot: &Slot, handle: Handle) {
        let mut quarantine = self.quarantine.lock();
        slot.link.store(0, Relaxed);
        match self.slot(quarantine.last) {
            Some(last) if quarantine.count > 0 => last.link.store(handle.0, Relaxed),
            _ => quarantine.first = handle,
        }
        quarantine.last = handle;
        quarantine.count += 1;
    }

    /// The slot of a live object of any kind, locked.
    pub fn lock_any(&self, handle: Handle) -> Option<dapl_os::Guard<'static, Entry>> {
        Some(self.slot(handle)?.entry.lock()).filter(|entry| entry.handle == handle && entry.key != 0)
    }
}

impl Group {
    pub(super) fn address(&self) -> usize {
        std::ptr::from_ref(self) as usize
    }

    pub fn has(&self, handle: Handle) -> bool {
        let locked = ARENA.lock_any(handle);
        locked.is_some() && ARENA.slot(handle).is_some_and(|slot| slot.link.load(Relaxed) == self.address())
    }
}
