//! The one lock of the providers, and a way to sleep under it.
//!
//! Nearly every use is uncontended and a few dozen instructions long, several to a message. So it is released with
//! a plain store, where `std` and `parking_lot` need a second locked instruction that also waits for the message's
//! stores to reach the other core. It allocates nothing, and zeroed memory is an unlocked lock.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};
use std::time::Duration;

#[derive(Default)]
pub struct Lock<V> {
    held: AtomicBool,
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
        Self { held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, V> {
        if self.held.swap(true, Acquire) {
            contend(&self.held);
        }
        Guard { lock: self, access: std::marker::PhantomData }
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, V>> {
        (!self.held.swap(true, Acquire)).then(|| Guard { lock: self, access: std::marker::PhantomData })
    }

    pub fn get_mut(&mut self) -> &mut V {
        self.value.get_mut()
    }

    /// Frees the lock, whoever held it.
    ///
    /// # Safety
    /// No guard is used afterwards, as in a child of `fork`, where the holder's thread is gone.
    pub unsafe fn force_unlock(&self) {
        self.held.store(false, Release);
    }
}

#[cold]
fn contend(held: &AtomicBool) {
    let mut backoff = Backoff::default();
    while held.load(Relaxed) || held.swap(true, Acquire) {
        backoff.pause();
    }
}

/// Waits for another thread's short job: spins, then gives way in case that thread needs this core, then naps.
#[derive(Default)]
pub struct Backoff(u32);

impl Backoff {
    const SPINS: u32 = 100;
    const YIELDS: u32 = Self::SPINS + 50;

    pub fn pause(&mut self) {
        self.0 = self.0.saturating_add(1);
        if self.0 < Self::SPINS {
            std::hint::spin_loop();
        } else if self.0 < Self::YIELDS {
            std::thread::yield_now();
        } else {
            static NEVER: Signal = Signal(AtomicU32::new(0));
            NEVER.sleep(Some(Duration::from_micros(20))).run();
        }
    }
}

impl<V> Drop for Guard<'_, V> {
    #[inline(always)]
    fn drop(&mut self) {
        self.lock.held.store(false, Release);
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

/// A condition to sleep on.
#[derive(Default)]
pub struct Signal(AtomicU32);

impl Signal {
    /// Take it under the lock that guards the condition, then unlock and run it.
    pub fn sleep(&'static self, timeout: Option<Duration>) -> Sleep {
        let timeout =
            timeout.map(|time| libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() });
        Sleep { word: &self.0, ticket: self.0.load(Acquire), timeout }
    }

    pub fn wake_all(&self) {
        self.0.fetch_add(1, Release);
        // SAFETY: the kernel only uses the word's address.
        unsafe { libc::syscall(libc::SYS_futex, &self.0, libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG, i32::MAX) };
    }
}

/// It ends at the timeout, after any `wake_all` since it was made, or for no reason.
pub struct Sleep {
    word: &'static AtomicU32,
    ticket: u32,
    timeout: Option<libc::timespec>,
}

impl Sleep {
    /// It is no cancellation point.
    #[inline(always)]
    pub(crate) fn run(&self) {
        let timeout = if let Some(timeout) = &self.timeout { std::ptr::from_ref(timeout) } else { std::ptr::null() };
        let operation = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: the word and the timeout, if any, outlive the call.
        unsafe { libc::syscall(libc::SYS_futex, self.word, operation, self.ticket, timeout) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn contending_threads_lose_no_update() {
        let total = Lock::new(0u32);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..50_000).for_each(|_| *total.lock() += 1));
            }
        });
        assert_eq!(*total.lock(), 200_000);
    }
}
