//! The counters of the IB extensions.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use dat_api::*;

/// Indexed by `DCNT_IA_*`.
pub struct AdapterCounters([AtomicU64; DCNT_IA_ALL_COUNTERS as usize]);

impl Default for AdapterCounters {
    fn default() -> Self {
        Self([const { AtomicU64::new(0) }; _])
    }
}

impl AdapterCounters {
    pub fn count(&self, counter: DAT_IA_COUNTERS) {
        self.0[counter as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn values(&self) -> Vec<u64> {
        self.0.iter().map(|value| value.load(Relaxed)).collect()
    }

    pub(crate) fn set(&self, counter: usize, value: u64) {
        self.0[counter].store(value, Relaxed);
    }
}

/// The counters of an object that has a lock.
pub(crate) struct Counters<const N: usize>(pub [u64; N]);

pub(crate) type EndpointCounters = Counters<{ DCNT_EP_ALL_COUNTERS as usize }>;
pub(crate) type DispatcherCounters = Counters<{ DCNT_EVD_ALL_COUNTERS as usize }>;

impl<const N: usize> Default for Counters<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> Counters<N> {
    #[inline(always)]
    pub fn count(&mut self, counter: u32) {
        self.0[counter as usize] += 1;
    }

    /// Counts an operation, and its bytes in the `_DATA` counter that follows.
    #[inline(always)]
    pub fn count_data(&mut self, counter: u32, bytes: u32) {
        self.count(counter);
        // Keeps the compiler from joining the two additions into a vector one, which takes three times as many steps.
        std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::Release);
        self.0[counter as usize + 1] += u64::from(bytes);
    }
}
