//! The one lock of the providers. A waiter spins for a moment, and then sleeps.
//!
//! Nearly every use is uncontended and a few dozen instructions long, several to a message. So it is released with
//! a plain store, where `std` and `parking_lot` need a second locked instruction that also waits for the message's
//! stores to reach the other core. `parking_lot` also allocates for a waiter, which one inside `free` cannot.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{
    AtomicU32,
    Ordering::{self, *},
    compiler_fence,
};
use std::time::Duration;

use crate::signal::Signal;

/// Zeroed memory is an unlocked lock.
#[derive(Default)]
pub struct Lock<V> {
    held: AtomicU32,
    released: Signal,
    value: UnsafeCell<V>,
}

// SAFETY: only the one guard reaches the value.
unsafe impl<V: Send> Sync for Lock<V> {}

pub struct Guard<'a, V> {
    lock: &'a Lock<V>,
    /// Makes the guard `Sync` only if the value is.
    access: std::marker::PhantomData<&'a mut V>,
}

impl<V> Lock<V> {
    pub const fn new(value: V) -> Self {
        Self { held: AtomicU32::new(0), released: Signal::new(), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, V> {
        if !take(&self.held) {
            contend(&self.held, &self.released);
        }
        Guard { lock: self, access: std::marker::PhantomData }
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, V>> {
        take(&self.held).then(|| Guard { lock: self, access: std::marker::PhantomData })
    }

    /// Frees the lock, whoever held it.
    ///
    /// # Safety
    /// No guard is used afterwards, as in a child of `fork`, where the holder's thread is gone.
    pub unsafe fn force_unlock(&self) {
        release(&self.held);
    }
}

/// What the lock needs of its word, so that loom can check the same code on a word of its own.
trait Word {
    fn load(&self, order: Ordering) -> u32;
    fn store(&self, value: u32, order: Ordering);
    /// Returns whether it was 0.
    fn try_set(&self, order: Ordering) -> bool;
}

impl Word for AtomicU32 {
    #[inline(always)]
    fn load(&self, order: Ordering) -> u32 {
        self.load(order)
    }

    #[inline(always)]
    fn store(&self, value: u32, order: Ordering) {
        self.store(value, order)
    }

    #[inline(always)]
    fn try_set(&self, order: Ordering) -> bool {
        self.fetch_or(1, order) & 1 == 0
    }
}

#[cfg(all(test, unix))]
impl Word for loom::sync::atomic::AtomicU32 {
    fn load(&self, order: Ordering) -> u32 {
        self.load(order)
    }

    fn store(&self, value: u32, order: Ordering) {
        self.store(value, order)
    }

    /// A failed try writes nothing here. loom would let its 1 outlast the holder's store, which atomicity forbids.
    fn try_set(&self, order: Ordering) -> bool {
        self.compare_exchange(0, 1, order, Relaxed).is_ok()
    }
}

#[inline(always)]
fn take(held: &impl Word) -> bool {
    held.try_set(Acquire)
}

#[inline(always)]
fn release(held: &impl Word) {
    held.store(0, Release);
}

/// `pause` must end by itself, since a release can miss a sleeper.
fn take_after_waiting(held: &impl Word, mut pause: impl FnMut()) {
    while held.load(Relaxed) != 0 || !take(held) {
        pause();
    }
}

#[cold]
#[inline(never)]
extern "C" fn contend(held: &AtomicU32, released: &Signal) {
    /// With no fence after a release, one that coincides with our last look may not see us. That costs this long.
    const MISSED_WAKE_UP: Duration = Duration::from_millis(1);
    let mut backoff = Backoff::default();
    take_after_waiting(held, || {
        if !backoff.spin() {
            let sleep = released.sleep(Some(MISSED_WAKE_UP));
            if held.load(SeqCst) != 0 {
                sleep.run();
            }
        }
    });
}

/// Waits for another thread's short job: spins, then gives way in case that thread needs this core, then naps.
#[derive(Default)]
pub struct Backoff(u32);

impl Backoff {
    /// Returns false, at once, when it is time to sleep.
    fn spin(&mut self) -> bool {
        match self.0 {
            0..100 => std::hint::spin_loop(),
            100..150 => std::thread::yield_now(),
            _ => return false,
        }
        self.0 += 1;
        true
    }

    pub fn pause(&mut self) {
        if !self.spin() {
            Signal::new().sleep(Some(Duration::from_micros(20))).run();
        }
    }
}

impl<V> Drop for Guard<'_, V> {
    #[inline(always)]
    fn drop(&mut self) {
        release(&self.lock.held);
        compiler_fence(SeqCst);
        self.lock.released.wake_all();
    }
}

impl<V> Deref for Guard<'_, V> {
    type Target = V;

    #[inline(always)]
    fn deref(&self) -> &V {
        // SAFETY: the guard proves that the lock is held.
        unsafe { &*self.lock.value.get() }
    }
}

impl<V> DerefMut for Guard<'_, V> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut V {
        // SAFETY: the guard proves that the lock is held, and is borrowed exclusively.
        unsafe { &mut *self.lock.value.get() }
    }
}

#[test]
fn contending_threads_lose_no_update_and_a_long_wait_is_asleep() {
    let total = Lock::new(0);
    let rounds = if cfg!(miri) { 50 } else { 50_000 };
    let held = total.lock();
    std::thread::scope(|scope| {
        (0..4).for_each(|_| _ = scope.spawn(|| (0..rounds).for_each(|_| *total.lock() += 1)));
        while !total.released.has_sleepers() {
            std::thread::yield_now();
        }
        drop(held);
    });
    assert_eq!(*total.lock(), 4 * rounds);
}

/// loom tries every interleaving and every outcome that the orderings allow, and fails at a race on the cell.
#[cfg(unix)]
#[test]
fn each_holder_is_alone_and_sees_what_the_last_one_wrote() {
    use loom::sync::Arc;
    loom::model(|| {
        let shared = Arc::new((loom::sync::atomic::AtomicU32::new(0), loom::cell::UnsafeCell::new(0)));
        let add_one = |(held, total): &(loom::sync::atomic::AtomicU32, loom::cell::UnsafeCell<u32>)| {
            if !take(held) {
                take_after_waiting(held, loom::thread::yield_now);
            }
            // SAFETY: the lock is held, and loom checks that this is enough.
            let sum = total.with_mut(|total| unsafe {
                *total += 1;
                *total
            });
            release(held);
            sum
        };
        let theirs = shared.clone();
        let other = loom::thread::spawn(move || add_one(&theirs));
        let sums = add_one(&shared) + add_one(&shared) + other.join().unwrap();
        assert_eq!(sums, 1 + 2 + 3);
    });
}
