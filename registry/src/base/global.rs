//! Locks that a child of `fork` can still take.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

/// A global value behind a lock. If a fork finds it locked, the child starts again from the default, because the
/// thread that was changing it does not exist there.
pub struct Global<T> {
    value: AtomicPtr<Mutex<T>>,
    /// Threads that hold the lock or are about to. A child cannot ask the lock itself, which is on the heap: with
    /// `RDMAV_FORK_SAFE` it lacks each page that is shared with registered memory.
    users: AtomicUsize,
}

struct User<'a>(&'a AtomicUsize);

impl Drop for User<'_> {
    fn drop(&mut self) {
        // The count is 0 if this thread has forked meanwhile.
        let _ = self.0.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |users| users.checked_sub(1));
    }
}

pub struct Guard<'a, T> {
    value: MutexGuard<'a, T>,
    _user: User<'a>,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T: Default + Send + 'static> Global<T> {
    pub const fn new() -> Self {
        Global { value: AtomicPtr::new(std::ptr::null_mut()), users: AtomicUsize::new(0) }
    }

    fn enter(&self) -> User<'_> {
        self.users.fetch_add(1, Ordering::SeqCst);
        User(&self.users)
    }

    fn existing(&self) -> Option<&'static Mutex<T>> {
        // SAFETY: the pointer is null or comes from a box that is never freed.
        unsafe { self.value.load(Ordering::Acquire).as_ref() }
    }

    pub fn lock(&self) -> Guard<'_, T> {
        let user = self.enter();
        loop {
            if let Some(mutex) = self.existing() {
                return Guard { value: mutex.lock().unwrap_or_else(PoisonError::into_inner), _user: user };
            }
            let fresh = Box::into_raw(Box::default());
            if self.value.compare_exchange(std::ptr::null_mut(), fresh, Ordering::AcqRel, Ordering::Acquire).is_err() {
                // SAFETY: another thread won, so nobody else has seen this box.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }

    /// The value, if it exists and nobody holds it.
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        let user = self.enter();
        let value = match self.existing()?.try_lock() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        Some(Guard { value, _user: user })
    }

    pub fn is_held(&self) -> bool {
        self.users.load(Ordering::SeqCst) > 0
    }

    /// Starts again from the default. The old value is leaked: this runs in a child of `fork`.
    pub fn abandon(&self) {
        self.value.store(std::ptr::null_mut(), Ordering::Release);
        self.users.store(0, Ordering::SeqCst);
    }
}
