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

/// Indexed by `DCNT_EVD_*`.
#[derive(Default)]
pub(crate) struct DispatcherCounters(pub [u64; DCNT_EVD_ALL_COUNTERS as usize]);

impl DispatcherCounters {
    #[inline(always)]
    pub fn count(&mut self, counter: u32) {
        self.0[counter as usize] += 1;
    }
}
