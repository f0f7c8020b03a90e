//! An adapter's channels, each at a small index that a doorbell or a completion can name.

use std::sync::Arc;

use dapl_core::{Error, Result};
use dapl_os::Lock;
use dat_api::{DAT_RESOURCE_TEP, trace};

pub struct Table<C> {
    places: Lock<Places<C>>,
    capacity: usize,
}

struct Places<C> {
    channels: Vec<Option<Arc<C>>>,
    /// It has room for every index, so that a removal allocates nothing.
    vacant: Vec<usize>,
}

impl<C> Table<C> {
    pub fn new(capacity: usize) -> Self {
        Self { places: Lock::new(Places { channels: Vec::new(), vacant: Vec::new() }), capacity }
    }

    /// `make` gets the index, which an earlier channel may have had.
    pub fn add(&self, make: impl FnOnce(usize) -> Arc<C>) -> Result<Arc<C>> {
        let Places { channels, vacant } = &mut *self.places.lock();
        if vacant.is_empty() && channels.len() < self.capacity {
            channels.try_reserve(1)?;
            vacant.try_reserve(channels.len() + 1)?;
            vacant.push(channels.len());
            channels.push(None);
        }
        let Some(index) = vacant.pop() else {
            let limit = self.capacity;
            trace!(trace::ERROR, "one more endpoint or route was asked for, and the limit for an adapter is {limit}");
            return Err(Error::resources(DAT_RESOURCE_TEP));
        };
        Ok(channels[index].insert(make(index)).clone())
    }

    pub fn remove(&self, index: usize) {
        let mut places = self.places.lock();
        places.channels[index] = None;
        places.vacant.push(index);
    }

    pub fn get(&self, index: usize) -> Option<Arc<C>> {
        self.places.lock().channels.get(index)?.clone()
    }

    /// The table is not locked while the caller has a channel.
    pub fn iter(&self) -> impl Iterator<Item = Arc<C>> {
        let count = self.places.lock().channels.len();
        (0..count).filter_map(|index| self.get(index))
    }

    /// Sums over all channels, unless that would mean waiting for the table's lock.
    pub fn try_sum(&self, measure: impl Fn(&C) -> u64) -> Option<u64> {
        let places = self.places.try_lock()?;
        Some(places.channels.iter().flatten().map(|channel| measure(channel)).sum())
    }
}
