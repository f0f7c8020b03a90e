//! The registration cache: regions that stay registered after their LMR is freed, for as long as their addresses keep
//! the same pages.
//!
//! An LMR only holds a reference, so freeing one, perhaps from inside `free`, takes no lock here. Only the very same
//! range and privileges get a region again, so that no key allows more than was asked for.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use dapl_core::os::{Lock, PageWatch};
use dapl_core::transport::{Access, Keys};
use dat_api::*;

use super::memory::{Domain, Region};

/// Bounds the work of a miss, and the mappings that watching splits.
const MAX_REGIONS: usize = 1024;

/// The domain's address, the range's start and length, and the privileges.
type Key = (usize, u64, u64, u32);

struct Entry {
    region: Arc<Region>,
    keys: Keys,
    pages: Range<u64>,
    last_use: u64,
}

#[derive(Default)]
struct State {
    entries: BTreeMap<Key, Entry>,
    uses: u64,
}

pub(super) struct Cache {
    state: Lock<State>,
    max_bytes: u64,
    watch: PageWatch,
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}

impl Cache {
    fn is_wanted() -> bool {
        settings::REGISTRATION_CACHE.value() != 0
    }

    /// Whether [`Self::new`] would give one, for an open that may start no thread.
    pub fn is_on() -> bool {
        Self::is_wanted() && PageWatch::is_allowed()
    }

    /// If it is wanted, and the kernel allows it.
    pub fn new() -> Option<Self> {
        let watch = Self::is_wanted().then(PageWatch::new)?;
        let watch =
            watch.inspect_err(|error| trace!(trace::DEVICE, "no registration cache: userfaultfd: {error}")).ok()?;
        Some(Self { state: Lock::default(), max_bytes: settings::REGISTRATION_CACHE_MB.value() << 20, watch })
    }

    pub fn register(
        &self,
        domain: &Domain,
        address: u64,
        length: u64,
        access: Access,
    ) -> io::Result<(Arc<Region>, Keys)> {
        let (key, pages) = (
            (std::ptr::from_ref(domain).addr(), address, length, access.bits()),
            PageWatch::pages(address..address + length),
        );
        let State { entries, uses } = &mut *self.state.lock();
        *uses += 1;
        if entries.contains_key(&key) && !self.watch.is_watched(&pages) {
            entries.remove(&key);
        }
        self.watch.take_losses().for_each(|loss| entries.retain(|_, entry| !overlap(&entry.pages, &loss)));
        if let Some(entry) = entries.get_mut(&key) {
            entry.last_use = *uses;
            return Ok((entry.region.clone(), entry.keys));
        }
        // Watching these pages anew would hide that a neighbour's had been replaced.
        entries.retain(|_, entry| !overlap(&entry.pages, &pages) || self.watch.is_watched(&entry.pages));
        // First, so that no loss falls in between.
        let is_watched = pages.end - pages.start <= self.max_bytes && self.watch.watch(&pages);
        let mut registered = domain.register(address, length, access);
        while registered.as_ref().is_err_and(|it| it.raw_os_error() != Some(libc::EFAULT))
            && self.evict(entries, &pages)
        {
            registered = domain.register(address, length, access);
        }
        let (region, keys) = registered.map(|(region, keys)| (Arc::new(region), keys))?;
        // Pages that are pinned only for reading are replaced when they are first written.
        if is_watched && region.is_writable {
            entries.insert(key, Entry { region: region.clone(), keys, pages: pages.clone(), last_use: *uses });
            let bytes =
                |entries: &BTreeMap<Key, Entry>| entries.values().map(|it| it.pages.end - it.pages.start).sum::<u64>();
            while (entries.len() > MAX_REGIONS || bytes(entries) > self.max_bytes) && self.evict(entries, &pages) {}
        }
        Ok((region, keys))
    }

    /// Lets go of the region that was used longest ago, if there is one. The `wanted` pages stay watched.
    fn evict(&self, entries: &mut BTreeMap<Key, Entry>, wanted: &Range<u64>) -> bool {
        let oldest = entries.iter().min_by_key(|(_, entry)| entry.last_use).map(|(key, _)| *key);
        let Some(Entry { pages, .. }) = oldest.and_then(|key| entries.remove(&key)) else { return false };
        if !entries.values().map(|entry| &entry.pages).chain([wanted]).any(|other| overlap(other, &pages)) {
            self.watch.unwatch(&pages);
        }
        true
    }

    /// Gives back all that no LMR uses, for something else that needs locked memory.
    pub fn clear(&self) {
        self.state.lock().entries.clear();
    }

    pub fn forget(&self, domain: &Domain) {
        self.state.lock().entries.retain(|key, _| key.0 != std::ptr::from_ref(domain).addr());
    }
}
