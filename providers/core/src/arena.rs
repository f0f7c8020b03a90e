//! Handles, and the slots that they point into.
//!
//! Consumers follow a handle's first word to the function table, also when the handle is stale, so slots are never
//! unmapped. A slot starts with 8 table pointers, and the one that a handle points at is its generation. Freed slots
//! rest in a queue, so a stale handle stays invalid for more than 32,000 creations.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::time::Duration;

use dat_api::*;

use crate::adapter::Adapter;
use crate::objects::{Kind, Object};
use crate::os::{Guard, Lock, Signal, Sleep};
use crate::transport::{Owner, Transport};
use crate::{Error, Result};

/// Objects of all kinds, for each provider library in a process.
pub(crate) const CAPACITY: usize = 1 << 20;
const SLOT_SIZE: usize = 128;
const GENERATIONS: usize = 8;
const WORD: usize = size_of::<usize>();
const RESTING_SLOTS: usize = 4096;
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
}

impl From<DAT_HANDLE> for Handle {
    #[inline(always)]
    fn from(raw: DAT_HANDLE) -> Self {
        Self(raw as usize)
    }
}

/// What compressed handles count from. It stays the same for as long as any object of the arena can be used.
#[derive(Clone, Copy)]
pub(crate) struct Origin(usize);

impl Origin {
    /// # Safety
    /// `compressed` is just what [`Arena::compress`] gave, in this process and for `T`. Its object may be gone.
    #[inline(always)]
    pub unsafe fn try_lock<T: Transport, K: Kind<T>>(self, compressed: u64) -> (Handle, Option<Locked<T, K>>) {
        let handle = Handle(self.0 + compressed as usize);
        // SAFETY: it was a handle, and a slot that has been used stays initialised and mapped.
        (handle, unsafe { &*((handle.0 & !(SLOT_SIZE - 1)) as *const Slot<T>) }.try_lock(handle))
    }
}

#[repr(C, align(128))]
struct Slot<T: Transport> {
    tables: [AtomicUsize; GENERATIONS],
    entry: Lock<Entry<T>>,
    signal: Signal,
    /// The adapter's address while the slot is in use, and the next resting slot otherwise.
    link: AtomicUsize,
}

impl<T: Transport> Slot<T> {
    #[inline(always)]
    fn try_lock<K: Kind<T>>(&'static self, handle: Handle) -> Option<Locked<T, K>> {
        let mut entry = self.entry.try_lock().filter(|entry| entry.handle == handle)?;
        let object = NonNull::from(K::of(&mut entry.object)?);
        Some(Locked { entry, object, slot: self })
    }
}

pub(crate) struct Entry<T: Transport> {
    /// The latest handle, whether or not its object is still there.
    handle: Handle,
    pub context: u64,
    pub object: Object<T>,
}

#[derive(Default)]
struct Resting {
    first: usize,
    last: usize,
    count: usize,
    /// Where the writable part of the mapping ends.
    writable_end: usize,
}

pub struct Arena<T: Transport> {
    /// 0 if the address space could not be reserved.
    start: OnceLock<usize>,
    /// The initialised slots that belong to this process, as an address and a length.
    floor: AtomicUsize,
    used: AtomicUsize,
    /// Nothing is allocated or freed under this lock, because `dat_lmr_free` takes it from inside `free`.
    resting: Lock<Resting>,
    slots: std::marker::PhantomData<fn() -> T>,
}

impl<T: Transport> Default for Arena<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Transport> Arena<T> {
    pub const fn new() -> Self {
        const { assert!(size_of::<Slot<T>>() == SLOT_SIZE) };
        Self {
            start: OnceLock::new(),
            floor: AtomicUsize::new(0),
            used: AtomicUsize::new(0),
            resting: Lock::new(Resting { first: 0, last: 0, count: 0, writable_end: 0 }),
            slots: std::marker::PhantomData,
        }
    }

    /// The addresses that handles lie in. All of them can be read; memory is committed as slots are used.
    pub(crate) fn range(&self) -> std::ops::Range<usize> {
        let start = *self.start.get_or_init(|| {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
            // SAFETY: a new anonymous mapping touches nothing else.
            let start =
                unsafe { libc::mmap(std::ptr::null_mut(), CAPACITY * SLOT_SIZE, libc::PROT_READ, flags, -1, 0) };
            if start == libc::MAP_FAILED {
                return 0;
            }
            self.floor.store(start as usize, Release);
            // SAFETY: the handler only stores to memory, and our libraries are never unmapped.
            unsafe { libc::pthread_atfork(None, None, Some(Self::abandon_inherited)) };
            start as usize
        });
        if start == 0 { 0..0 } else { start..start + CAPACITY * SLOT_SIZE }
    }

    /// In a child of `fork` the objects have no thread, and their locks may be held for ever.
    extern "C" fn abandon_inherited() {
        let arena = T::arena();
        arena.floor.fetch_add(arena.used.swap(0, Relaxed), Relaxed);
        // SAFETY: this is the child's only thread, and it is not inside the arena.
        unsafe { arena.resting.force_unlock() };
        let mut resting = arena.resting.lock();
        *resting = Resting { writable_end: resting.writable_end, ..Resting::default() };
    }

    /// Whether the handle was of this kind in a parent process.
    pub(crate) fn is_inherited<K: Kind<T>>(&self, handle: Handle) -> bool {
        if !(self.range().start..self.floor.load(Relaxed)).contains(&handle.0) {
            return false;
        }
        // SAFETY: the slots below the floor were initialised before the fork, and are never unmapped.
        let slot = unsafe { &*((handle.0 & !(SLOT_SIZE - 1)) as *const Slot<T>) };
        // A lock that was held at the fork is never released. Its object was in use then.
        slot.entry.try_lock().is_none_or(|mut entry| entry.handle == handle && K::of(&mut entry.object).is_some())
    }

    #[inline(always)]
    fn slot(&self, address: usize) -> Option<&'static Slot<T>> {
        let used = self.used.load(Acquire);
        if address.wrapping_sub(self.floor.load(Relaxed)) >= used {
            return None;
        }
        // SAFETY: the used range holds initialised, aligned slots that are never unmapped.
        Some(unsafe { NonNull::new_unchecked((address & !(SLOT_SIZE - 1)) as *mut Slot<T>).as_ref() })
    }

    fn vacant_slot(&self) -> Option<&'static Slot<T>> {
        let range = self.range();
        let mut resting = self.resting.lock();
        let fresh = self.floor.load(Relaxed) + self.used.load(Relaxed);
        if resting.count > RESTING_SLOTS || (fresh == range.end && resting.count > 0) {
            let slot = self.slot(resting.first)?;
            resting.first = slot.link.load(Relaxed);
            resting.count -= 1;
            return Some(slot);
        }
        if fresh == range.end {
            return None;
        }
        let writable_end = resting.writable_end.max(range.start);
        if fresh == writable_end {
            // SAFETY: the next piece lies within our own mapping, whose size is a multiple of it.
            crate::os::check(unsafe { libc::mprotect(fresh as _, GROWTH, libc::PROT_READ | libc::PROT_WRITE) }).ok()?;
            resting.writable_end = fresh + GROWTH;
        }
        let handle = Handle(fresh + (GENERATIONS - 1) * WORD);
        let entry = Lock::new(Entry { handle, context: 0, object: Object::Vacant });
        let slot =
            Slot::<T> { tables: Default::default(), entry, signal: Signal::default(), link: AtomicUsize::new(0) };
        // SAFETY: the place is writable and aligned, and nobody reaches it before `used` covers it.
        unsafe { (fresh as *mut Slot<T>).write(slot) };
        self.used.fetch_add(SLOT_SIZE, Release);
        self.slot(fresh)
    }

    fn rest(&self, slot: &Slot<T>) {
        let address = std::ptr::from_ref(slot) as usize;
        let mut resting = self.resting.lock();
        slot.link.store(0, Relaxed);
        match self.slot(resting.last) {
            Some(last) if resting.count > 0 => last.link.store(address, Relaxed),
            _ => resting.first = address,
        }
        resting.last = address;
        resting.count += 1;
    }

    /// Makes an object that knows its own handle. `make` runs with no lock held.
    pub(crate) fn insert<K: Kind<T>>(
        &self,
        adapter: &Adapter<T>,
        make: impl FnOnce(Handle) -> Result<K>,
    ) -> Result<Handle> {
        let Some(slot) = self.vacant_slot() else {
            trace!(trace::ERROR, "no room for one more object: the limit is {CAPACITY}, or memory ran out");
            return Err(Error::resources(DAT_RESOURCE_MEMORY));
        };
        let generation = (slot.entry.lock().handle.0 / WORD + 1) % GENERATIONS;
        let handle = Handle(std::ptr::from_ref(&slot.tables[generation]) as usize);
        let object = make(handle).inspect_err(|_| self.rest(slot))?.into_object();
        slot.tables[generation].store(adapter.entry.table(), Release);
        let mut entry = slot.entry.lock();
        // A close sets its flag and then looks for the adapter's slots, so one of us sees the other.
        slot.link.store(std::ptr::from_ref(adapter) as usize, SeqCst);
        if adapter.is_closed() {
            drop(entry);
            self.rest(slot);
            return Err(Error::handle(DAT_INVALID_HANDLE_IA));
        }
        *entry = Entry { handle, context: 0, object };
        Ok(handle)
    }

    #[inline(always)]
    pub(crate) fn lock_any(&self, handle: Handle) -> Option<Guard<'static, Entry<T>>> {
        let entry = self.slot(handle.0)?.entry.lock();
        (entry.handle == handle && !matches!(entry.object, Object::Vacant)).then_some(entry)
    }

    #[inline(always)]
    pub(crate) fn lock<K: Kind<T>>(&self, handle: Handle) -> Result<Locked<T, K>> {
        let invalid = Error::handle(K::INVALID);
        let slot = self.slot(handle.0).ok_or(invalid)?;
        let mut entry = slot.entry.lock();
        if entry.handle != handle {
            return Err(invalid);
        }
        let object = NonNull::from(K::of(&mut entry.object).ok_or(invalid)?);
        Ok(Locked { entry, object, slot })
    }

    #[inline(always)]
    pub(crate) fn try_lock<K: Kind<T>>(&self, handle: Handle) -> Option<Locked<T, K>> {
        self.slot(handle.0)?.try_lock(handle)
    }

    pub(crate) fn origin(&self) -> Origin {
        Origin(self.floor.load(Relaxed))
    }

    /// The handles of one kind that an adapter has at this moment.
    pub(crate) fn handles_of<K: Kind<T>>(&self, adapter: &Adapter<T>) -> Vec<Handle> {
        let floor = self.floor.load(Relaxed);
        (floor..floor + self.used.load(SeqCst))
            .step_by(SLOT_SIZE)
            .filter_map(|address| self.slot(address))
            .filter_map(|slot| {
                let ours = || slot.link.load(SeqCst) == std::ptr::from_ref(adapter) as usize;
                let mut entry = ours().then(|| slot.entry.lock())?;
                (ours() && K::of(&mut entry.object).is_some()).then_some(entry.handle)
            })
            .collect()
    }

    pub(crate) fn belongs_to(&self, handle: Handle, adapter: &Adapter<T>) -> bool {
        let link = self.lock_any(handle).and_then(|_locked| Some(self.slot(handle.0)?.link.load(Relaxed)));
        link == Some(std::ptr::from_ref(adapter) as usize)
    }

    /// A handle in 27 bits, for the id of a request.
    pub(crate) fn compress(&self, handle: Handle) -> u64 {
        (handle.0 - self.floor.load(Relaxed)) as u64
    }

    #[inline(always)]
    pub(crate) fn expand(&self, compressed: u64) -> Handle {
        Handle(self.floor.load(Relaxed) + (compressed as usize & (CAPACITY * SLOT_SIZE - 1)))
    }
}

/// An object that is known to be live and of kind `K`.
pub(crate) struct Locked<T: Transport, K> {
    entry: Guard<'static, Entry<T>>,
    object: NonNull<K>,
    slot: &'static Slot<T>,
}

impl<T: Transport, K: Kind<T>> Locked<T, K> {
    /// Ends the handle. The object comes back unlocked, so that dropping it may call `free`.
    pub fn remove(mut self) -> Object<T> {
        let object = std::mem::replace(&mut self.entry.object, Object::Vacant);
        let slot = self.slot;
        drop(self);
        T::arena().rest(slot);
        object
    }

    #[inline(always)]
    pub fn handle(&self) -> Handle {
        self.entry.handle
    }

    pub fn wake_sleepers(&self) {
        self.slot.signal.wake_all();
    }

    /// Unlocks, and gives a sleep that `wake_sleepers` ends.
    pub fn sleep(self, timeout: Option<Duration>) -> Sleep {
        self.slot.signal.sleep(timeout)
    }

    #[inline]
    pub fn unlocked(self, meanwhile: impl FnOnce()) -> Result<Self> {
        let handle = self.entry.handle;
        drop(self);
        meanwhile();
        K::lock_again(handle)
    }
}

impl<T: Transport, K> Deref for Locked<T, K> {
    type Target = K;

    #[inline(always)]
    fn deref(&self) -> &K {
        // SAFETY: the entry owns the boxed object, and stays locked and unchanged while `self` lives.
        unsafe { self.object.as_ref() }
    }
}

impl<T: Transport, K> DerefMut for Locked<T, K> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut K {
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { self.object.as_mut() }
    }
}
