//! The registration cache: regions that stay registered after their LMR is freed, for as long as their addresses keep
//! the same pages.
//!
//! An LMR only holds a reference, so freeing one, perhaps from inside `free`, takes no lock here. Only the very same
//! range and privileges get a region again, so that no key allows more than was asked for.
//!
//! `fork` copies a pinned page at once, while other threads go on writing to it, so a child would get some of `malloc`'s
//! lists from before a change and some from after it. Every cache is therefore emptied before a fork.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Once, OnceLock, Weak};

use dapl_core::os::{self, Lock, PageWatch};
use dapl_core::transport::{Access, Keys};
use dat_api::*;

use super::memory::{Domain, Region};

/// Bounds the work of a miss.
const MAX_REGIONS: usize = 1024;

/// The domain's address, the range's start and length, and the privileges.
type Key = (usize, u64, u64, u32);
type Entries = BTreeMap<Key, Entry>;

struct Entry {
    region: Arc<Region>,
    keys: Keys,
    pages: Range<u64>,
    last_use: u64,
}

#[derive(Default)]
struct State {
    entries: Entries,
    uses: u64,
}

pub(super) struct Cache {
    state: Lock<State>,
    max_bytes: u64,
    watch: PageWatch,
    /// It is found out at the first registration.
    hides_pages_from_children: OnceLock<bool>,
}

static CACHES: Lock<Vec<Weak<Cache>>> = Lock::new(Vec::new());
/// Nothing is cached while any is under way.
static FORKS: AtomicU32 = AtomicU32::new(0);

extern "C" fn before_fork() {
    FORKS.fetch_add(1, SeqCst);
    os::cancel::hold(|| {
        for cache in CACHES.lock().iter().filter_map(Weak::upgrade) {
            cache.clear();
        }
    });
}

extern "C" fn after_fork_in_parent() {
    FORKS.fetch_sub(1, SeqCst);
}

extern "C" fn after_fork_in_child() {
    FORKS.store(0, SeqCst);
    // SAFETY: the child has only this thread, and whichever held the lock is not in it.
    unsafe { CACHES.force_unlock() };
    std::mem::forget(std::mem::take(&mut *CACHES.lock()));
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}

/// Lets go of the region that was used longest ago, if there is one.
fn evict(entries: &mut Entries) -> bool {
    let oldest = entries.iter().min_by_key(|(_, entry)| entry.last_use).map(|(key, _)| *key);
    oldest.and_then(|key| entries.remove(&key)).is_some()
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
    pub fn new() -> Option<Arc<Self>> {
        static HANDLERS: Once = Once::new();
        let watch = Self::is_wanted().then(PageWatch::new)?;
        let watch =
            watch.inspect_err(|error| trace!(trace::DEVICE, "no registration cache: userfaultfd: {error}")).ok()?;
        let max_bytes = settings::REGISTRATION_CACHE_MB.value() << 20;
        let cache =
            Arc::new(Self { state: Lock::default(), max_bytes, watch, hides_pages_from_children: OnceLock::new() });
        HANDLERS.call_once(|| {
            os::around_fork(before_fork, after_fork_in_parent);
            os::in_child_of_fork(after_fork_in_child);
        });
        let mut caches = CACHES.lock();
        caches.retain(|cache| cache.strong_count() > 0);
        caches.push(Arc::downgrade(&cache));
        Some(cache)
    }

    /// With `RDMAV_FORK_SAFE` or after `ibv_fork_init`, older rdma-core keeps registered pages from a child, and has no
    /// call that tells. That splits their mapping, which does.
    fn registration_hides_pages(&self, domain: &Domain) -> bool {
        const SCRATCH_BYTES: usize = 256 << 10;
        *self.hides_pages_from_children.get_or_init(|| {
            let Ok(scratch) = memmap2::MmapMut::map_anon(SCRATCH_BYTES) else { return true };
            let start = scratch.as_ptr() as u64;
            let all = start..start + SCRATCH_BYTES as u64;
            let region = domain.register(start + SCRATCH_BYTES as u64 / 2, 1, Access::LOCAL_WRITE);
            let hides = region.is_err() || self.watch.mapping_of(&all).is_none();
            if hides {
                trace!(trace::DEVICE, "no registration cache: a child of fork would lack the pages that it keeps");
            }
            hides
        })
    }

    /// Returns whether losses of these pages will be heard of from now on.
    fn start_watching(&self, entries: &mut Entries, pages: &Range<u64>) -> bool {
        let Some(mapping) = self.watch.mapping_of(pages) else { return false };
        if !self.watch.is_watched(pages) {
            // The mapping has taken another's place unannounced. Watching it would hide that from the other's regions.
            entries.retain(|_, entry| !overlap(&entry.pages, &mapping));
        }
        self.watch.watch(&mapping)
    }

    pub fn register(
        &self,
        domain: &Domain,
        address: u64,
        length: u64,
        access: Access,
    ) -> io::Result<(Arc<Region>, Keys)> {
        let key = (std::ptr::from_ref(domain).addr(), address, length, access.bits());
        let pages = PageWatch::pages(address..address + length);
        let State { entries, uses } = &mut *self.state.lock();
        *uses += 1;
        if entries.contains_key(&key) && !self.watch.is_watched(&pages) {
            entries.remove(&key);
        }
        for loss in self.watch.take_losses() {
            entries.retain(|_, entry| !overlap(&entry.pages, &loss));
        }
        if let Some(entry) = entries.get_mut(&key) {
            entry.last_use = *uses;
            return Ok((entry.region.clone(), entry.keys));
        }

        let may_keep = pages.end - pages.start <= self.max_bytes
            && FORKS.load(SeqCst) == 0
            && !self.registration_hides_pages(domain);
        // First, so that no loss falls in between.
        let is_watched = may_keep && self.start_watching(entries, &pages);
        let mut registered = domain.register(address, length, access);
        while registered.as_ref().is_err_and(|it| it.raw_os_error() != Some(libc::EFAULT)) && evict(entries) {
            registered = domain.register(address, length, access);
        }
        let (region, keys) = registered.map(|(region, keys)| (Arc::new(region), keys))?;
        // Pages that are pinned only for reading are replaced when they are first written.
        if is_watched && region.is_writable {
            entries.insert(key, Entry { region: region.clone(), keys, pages, last_use: *uses });
            let bytes = |entries: &Entries| entries.values().map(|it| it.pages.end - it.pages.start).sum::<u64>();
            while entries.len() > MAX_REGIONS || bytes(entries) > self.max_bytes {
                evict(entries);
            }
        }
        Ok((region, keys))
    }

    /// Gives back all that no LMR uses.
    pub fn clear(&self) {
        self.state.lock().entries.clear();
    }

    pub fn forget(&self, domain: &Domain) {
        self.state.lock().entries.retain(|key, _| key.0 != std::ptr::from_ref(domain).addr());
    }
}
