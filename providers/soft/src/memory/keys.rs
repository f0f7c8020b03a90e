//! Memory keys. Each is 32 random bits, and is checked at the moment of every access.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, Hasher, RandomState};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::*};

use dapl_core::os::{Backoff, Lock};
use dapl_core::transport::Access;

use super::Span;

const REVOKED: u32 = 1 << 31;

/// What a key allows.
pub struct Grant {
    pub range: Range<u64>,
    pub access: Access,
    pub domain: u32,
    /// A peer may invalidate a window.
    pub is_window: bool,
    /// The one queue pair that may use it from outside.
    pub only_for: Option<u32>,
}

struct Region {
    grant: Grant,
    /// [`REVOKED`], and the number of accesses in progress.
    users: AtomicU32,
}

impl Region {
    #[inline(always)]
    fn is_revoked(&self) -> bool {
        self.users.load(Relaxed) & REVOKED != 0
    }
}

/// Keys are random already, and a peer only looks them up.
#[derive(Default)]
struct KeyHasher(u64);

impl Hasher for KeyHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|byte| self.0 = self.0 << 8 | u64::from(*byte));
    }

    fn finish(&self) -> u64 {
        self.0 << 32 | self.0
    }
}

type Regions = HashMap<u32, Arc<Region>, BuildHasherDefault<KeyHasher>>;

#[derive(Default)]
pub struct KeyTable {
    /// Nothing is allocated or freed under this lock: a registration may be dropped inside the consumer's `free`.
    regions: Lock<Regions>,
    /// SipHash under a secret from the kernel turns the count into keys that tell nothing about each other.
    secret: RandomState,
    count: AtomicU32,
}

impl KeyTable {
    /// # Safety
    /// The range stays mapped, and writable if the grant allows any write, until the registration is dropped.
    pub unsafe fn register(self: &Arc<Self>, grant: Grant) -> Registration {
        let region = Arc::new(Region { grant, users: AtomicU32::new(0) });
        let mut larger = Regions::default();
        loop {
            let key = self.secret.hash_one(self.count.fetch_add(1, Relaxed)) as u32;
            let mut regions = self.regions.lock();
            if regions.len() == regions.capacity() {
                if larger.capacity() <= regions.len() {
                    let wanted = (regions.len() * 2).max(64);
                    drop(regions);
                    larger = Regions::with_capacity_and_hasher(wanted, Default::default());
                    continue;
                }
                larger.extend(regions.drain());
                std::mem::swap(&mut *regions, &mut larger);
            }
            if key != 0 && !regions.contains_key(&key) {
                regions.insert(key, region.clone());
                return Registration { key, region, table: self.clone() };
            }
        }
    }
}

/// Keeps a key good. Once it is dropped, nothing touches the memory any more.
pub struct Registration {
    pub key: u32,
    region: Arc<Region>,
    table: Arc<KeyTable>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        // Our own reference keeps this from freeing anything under the lock.
        self.table.regions.lock().remove(&self.key);
        let mut backoff = Backoff::default();
        while self.region.users.fetch_or(REVOKED, AcqRel) & !REVOKED != 0 {
            backoff.pause();
        }
    }
}

/// The region that last allowed one kind of access, with all that is left to check at the next.
#[derive(Default)]
struct Latest {
    key: u32,
    range: Range<u64>,
    region: Option<Arc<Region>>,
}

/// One queue pair's view of the keys. It remembers the latest, so that its traffic shares no lock with another's.
pub struct KeyCache {
    /// For local reads, local writes and remote writes. The last serves all other kinds, and is renewed each time.
    latest: [Latest; 4],
    recent_keys: [u32; 8],
    recent: [Option<Arc<Region>>; 8],
    next_victim: usize,
    domain: u32,
    queue_number: u32,
    table: Arc<KeyTable>,
}

impl KeyCache {
    pub fn new(table: Arc<KeyTable>, domain: u32, queue_number: u32) -> Self {
        let (latest, recent) = Default::default();
        Self { latest, recent_keys: [0; _], recent, next_victim: 0, domain, queue_number, table }
    }

    #[inline(always)]
    fn find(&mut self, key: u32) -> Option<&Arc<Region>> {
        let live = |index: &usize| self.recent[*index].as_ref().is_some_and(|it| !it.is_revoked());
        let index = self.recent_keys.iter().position(|known| *known == key).filter(live);
        let index = index.or_else(|| self.fetch(key))?;
        self.recent.get(index)?.as_ref()
    }

    #[inline(never)]
    fn fetch(&mut self, key: u32) -> Option<usize> {
        let region = self.table.regions.lock().get(&key).cloned()?;
        let stale = |entry: &Option<Arc<Region>>| entry.as_ref().is_none_or(|it| it.is_revoked());
        let index = self.recent.iter().position(stale).unwrap_or_else(|| {
            self.next_victim = (self.next_victim + 1) % self.recent.len();
            self.next_victim
        });
        (region.grant.domain == self.domain).then(|| {
            (self.recent_keys[index], self.recent[index]) = (key, Some(region));
            index
        })
    }

    #[inline(always)]
    fn permitted(&mut self, key: u32, address: u64, length: u32, access: Access) -> Option<&Region> {
        let end = address.checked_add(length.into())?;
        let kind = match access {
            Access::LOCAL_WRITE => 1,
            Access::REMOTE_WRITE => 2,
            _ if access.is_empty() => 0,
            _ => 3,
        };
        let latest = &self.latest[kind];
        if kind == 3 || latest.key != key || !matches!(&latest.region, Some(region) if !region.is_revoked()) {
            self.renew_latest(kind, key, access)?;
        }
        let Latest { range, region, .. } = &self.latest[kind];
        if address >= range.start && end <= range.end { region.as_deref() } else { None }
    }

    #[inline(never)]
    fn renew_latest(&mut self, kind: usize, key: u32, access: Access) -> Option<()> {
        let region = self.granting(key, access)?.clone();
        self.latest[kind] = Latest { key, range: region.grant.range.clone(), region: Some(region) };
        Some(())
    }

    fn granting(&mut self, key: u32, access: Access) -> Option<&Arc<Region>> {
        let (queue_number, local) = (self.queue_number, Access::LOCAL_WRITE.contains(access));
        self.find(key).filter(|region| {
            let reachable = local || region.grant.only_for.is_none_or(|only| only == queue_number);
            reachable && region.grant.access.contains(access) && !region.is_revoked()
        })
    }

    /// An empty range touches nothing, so any key will do.
    #[inline(always)]
    pub fn allows(&mut self, key: u32, address: u64, length: u32, access: Access) -> bool {
        length == 0 || self.permitted(key, address, length, access).is_some()
    }

    /// Runs `use_it` on the memory if the key allows it. That must not free anything: see [`Registration`].
    #[inline(always)]
    pub fn with<R>(
        &mut self,
        key: u32,
        address: u64,
        length: u32,
        access: Access,
        use_it: impl FnOnce(Span) -> R,
    ) -> Option<R> {
        struct InUse<'a>(&'a AtomicU32);
        impl Drop for InUse<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                self.0.fetch_sub(1, Release);
            }
        }
        let users = &self.permitted(key, address, length, access)?.users;
        let (before, _in_use) = (users.fetch_add(1, Acquire), InUse(users));
        // SAFETY: the range is within a grant with this access, whose registration now waits for us.
        (before & REVOKED == 0).then(|| use_it(unsafe { Span::new(address as *mut u8, length as usize) }))
    }

    /// Revokes a window at a peer's request, before the next frame is looked at.
    pub fn invalidate(&mut self, key: u32) -> bool {
        let queue_number = self.queue_number;
        let window =
            self.find(key).filter(|it| it.grant.is_window && it.grant.only_for.is_none_or(|only| only == queue_number));
        window.is_some_and(|window| window.users.fetch_or(REVOKED, AcqRel) & REVOKED == 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn register(table: &Arc<KeyTable>, domain: u32, only_for: Option<u32>) -> Registration {
        let grant =
            Grant { range: 5000..6000, access: Access::REMOTE_WRITE, domain, is_window: only_for.is_some(), only_for };
        // SAFETY: these tests only ask what is allowed.
        unsafe { table.register(grant) }
    }

    #[test]
    fn a_key_allows_only_its_range_access_zone_and_lifetime() {
        let table = Arc::<KeyTable>::default();
        let mut cache = KeyCache::new(table.clone(), 1, 7);
        let (ours, other_zone, other_pair) =
            (register(&table, 1, None), register(&table, 2, None), register(&table, 1, Some(8)));
        let key = ours.key;
        assert!(cache.allows(key, 5000, 1000, Access::REMOTE_WRITE));
        for (key, address, length, access) in [
            (key, 4999, 2, Access::REMOTE_WRITE),
            (key, 5999, 2, Access::REMOTE_WRITE),
            (key, u64::MAX, 5002, Access::REMOTE_WRITE),
            (key, 5000, 1, Access::REMOTE_READ),
            (other_zone.key, 5000, 1, Access::REMOTE_WRITE),
            (other_pair.key, 5000, 1, Access::REMOTE_WRITE),
        ] {
            assert!(!cache.allows(key, address, length, access), "{address} {length} {access:?}");
        }
        assert!(!cache.invalidate(key) && !cache.invalidate(other_pair.key));
        drop(ours);
        assert!(!cache.allows(key, 5000, 1, Access::REMOTE_WRITE));
    }

    #[test]
    fn a_window_allows_nothing_once_it_is_invalidated() {
        let table = Arc::<KeyTable>::default();
        let mut cache = KeyCache::new(table.clone(), 1, 7);
        let window = register(&table, 1, Some(7));
        assert!(cache.allows(window.key, 5000, 1, Access::REMOTE_WRITE) && cache.invalidate(window.key));
        assert!(!cache.allows(window.key, 5000, 1, Access::REMOTE_WRITE) && !cache.invalidate(window.key));
    }

    #[test]
    fn keys_outlive_the_growth_of_the_table() {
        let table = Arc::<KeyTable>::default();
        let mut cache = KeyCache::new(table.clone(), 1, 7);
        let all: Vec<_> = (0..5000).map(|_| register(&table, 1, None)).collect();
        assert!(all.iter().all(|it| cache.allows(it.key, 5000, 1, Access::REMOTE_WRITE)));
    }
}
