//! Finds silent adapters among our own peers, with one timer for each adapter however many links lead to it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::{LinkId, Station};

/// A station and its incarnation.
pub(super) type Peer = (Station, u16);

/// Unanswered probes that mean silence. They are a tenth of the interval apart.
const PROBES: u32 = 3;
const MIN_PROBE_SPACING: Duration = Duration::from_millis(200);

pub(super) enum Verdict {
    /// Probe the peer of this link.
    Probe(LinkId),
    /// It comes again after each interval.
    Silent(BTreeSet<LinkId>),
}

struct Watch {
    links: BTreeSet<LinkId>,
    probes: u32,
    due: Instant,
}

pub(super) struct Keepalive {
    interval: Option<Duration>,
    random: fastrand::Rng,
    watches: BTreeMap<Peer, Watch>,
    timers: BTreeSet<(Instant, Peer)>,
}

impl Keepalive {
    pub fn new(interval: Option<Duration>, random: fastrand::Rng) -> Self {
        Self { interval, random, watches: BTreeMap::new(), timers: BTreeSet::new() }
    }

    pub fn entries(&self) -> usize {
        self.watches.len() + self.timers.len()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timers.first().map(|timer| timer.0)
    }

    pub fn watch(&mut self, peer: Peer, link: LinkId, now: Instant) {
        if self.interval.is_none() {
            return;
        }
        let watch = self.watches.entry(peer).or_insert(Watch { links: BTreeSet::new(), probes: 0, due: now });
        watch.links.insert(link);
        if watch.links.len() == 1 {
            self.heard(peer, now);
        }
    }

    pub fn unwatch(&mut self, peer: Peer, link: LinkId) {
        let Some(watch) = self.watches.get_mut(&peer) else { return };
        watch.links.remove(&link);
        if watch.links.is_empty() {
            self.timers.remove(&(watch.due, peer));
            self.watches.remove(&peer);
        }
    }

    /// Any message shows that its sender lives. Jitter keeps a job's probes from arriving together.
    pub fn heard(&mut self, peer: Peer, now: Instant) {
        let Some(interval) = self.interval else { return };
        let quiet = interval * self.random.u32(750..=1000) / 1000;
        self.schedule(peer, 0, now + quiet);
    }

    pub fn expire(&mut self, now: Instant) -> Option<Verdict> {
        let &(_, peer) = self.timers.first().filter(|timer| timer.0 <= now)?;
        let watch = &self.watches[&peer];
        if watch.probes == PROBES {
            let links = watch.links.clone();
            self.schedule(peer, 0, now + self.interval?);
            return Some(Verdict::Silent(links));
        }
        let link = *watch.links.first()?;
        self.schedule(peer, watch.probes + 1, now + (self.interval? / 10).max(MIN_PROBE_SPACING));
        Some(Verdict::Probe(link))
    }

    fn schedule(&mut self, peer: Peer, probes: u32, due: Instant) {
        let Some(watch) = self.watches.get_mut(&peer) else { return };
        self.timers.remove(&(watch.due, peer));
        watch.probes = probes;
        watch.due = due;
        self.timers.insert((due, peer));
    }
}
