//! Locks that a child of `fork` can still take.

use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

/// A global value behind a lock. If a fork finds it locked, the child starts again from the default, because the
/// thread that was changing it does not exist there.
pub struct Global<T>(AtomicPtr<Mutex<T>>);

impl<T: Default + Send + 'static> Global<T> {
    pub const fn new() -> Self {
        Global(AtomicPtr::new(std::ptr::null_mut()))
    }

    fn existing(&self) -> Option<&'static Mutex<T>> {
        // SAFETY: the pointer is null or comes from a box that is never freed.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }
    }

    pub fn lock(&self) -> MutexGuard<'static, T> {
        loop {
            if let Some(mutex) = self.existing() {
                return mutex.lock().unwrap_or_else(PoisonError::into_inner);
            }
            let fresh = Box::into_raw(Box::default());
            if self.0.compare_exchange(std::ptr::null_mut(), fresh, Ordering::AcqRel, Ordering::Acquire).is_err() {
                // SAFETY: another thread won, so nobody else has seen this box.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }

    /// The value, if it exists and nobody holds it.
    pub fn try_lock(&self) -> Option<MutexGuard<'static, T>> {
        match self.existing()?.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    pub fn is_held(&self) -> bool {
        self.existing().is_some() && self.try_lock().is_none()
    }

    /// Starts again from the default. The old value is leaked: this runs in a child of `fork`.
    pub fn abandon(&self) {
        self.0.store(std::ptr::null_mut(), Ordering::Release);
    }
}
