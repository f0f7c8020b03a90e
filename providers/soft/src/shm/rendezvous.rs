//! Long payloads cross in one copy. Their sender offers an address. The receiver reads the first half from there, and
//! offers the second half back to the sender, which is usually polling on another core.
//!
//! So the peer's threads reach into our memory. Each names itself first, and hands the kernel a range that lies in the
//! segment. Once we have emptied that range, a thread that is not running can copy nothing more.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering::*};
use std::time::{Duration, Instant};

use dapl_core::transport::{Access, Segment};
use dapl_emulation::keys::{Exposure, KeyCache};
use dapl_os::{Backoff, Lock, Process, Target};

use super::segment::{Rings, SLOTS, Share};
use dapl_emulation::wire::{Fault, Outcome};

const IDLE: u32 = 0;
const OFFERED: u32 = 1;
const CLAIMED: u32 = 2;
const COPIED: u32 = 3;
const FAILED: u32 = 4;

/// Below this, a second system call costs more than half of the copy.
const LEAST_TO_SHARE: usize = 32 << 10;
/// How long we wait for the sender's half before we take it back.
const PATIENCE: Duration = Duration::from_millis(2);

pub enum Fetched {
    All,
    /// The sender may still be writing its half.
    Later,
    Revoked,
    /// Forbidden, or memory that the kernel will not share. If the peer is gone, its socket says so.
    Failed(io::Error),
}

pub struct Rendezvous {
    rings: Rings,
    process: Process,
    /// What each of our slots last offered.
    offers: Lock<[Segment; SLOTS as usize]>,
    /// The key of the memory that we last fetched into.
    target: AtomicU32,
}

fn is_revoked(share: &Share, slot: u32) -> bool {
    share.revoked[(slot % SLOTS / 64) as usize].load(SeqCst) >> (slot % 64) & 1 != 0
}

#[inline(always)]
pub fn is_offered(share: &Share) -> bool {
    share.state.load(Relaxed) == OFFERED
}

impl Rendezvous {
    pub fn new(rings: Rings, process: Process) -> Self {
        Self { rings, process, offers: Lock::new([Segment::default(); _]), target: AtomicU32::new(0) }
    }

    pub fn note_offer(&self, slot: u32, payload: Segment) {
        let mut offers = self.offers.lock();
        let share = &self.rings.outbound().share;
        offers[(slot % SLOTS) as usize] = payload;
        if is_revoked(share, slot) {
            share.revoked[(slot % SLOTS / 64) as usize].fetch_and(!(1 << (slot % 64)), SeqCst);
        }
    }

    /// Copies all of `target`, whose key that is, from `source` in the peer. Its last byte lands last.
    pub fn fetch(&self, slot: u32, source: u64, target: Target, key: u32) -> Outcome<Fetched> {
        let share = &self.rings.inbound().share;
        let body = target.len() - 1;
        if self.helper_may_write() {
            std::thread::yield_now();
            return Ok(Fetched::Later);
        }
        // A helper that was stopped may yet wake, and must then find its range still empty.
        let shared = body >= LEAST_TO_SHARE && share.state.load(Acquire) != CLAIMED;
        // Split at a page of the target, so that each core keeps its own pages from one message to the next.
        let ours = if shared { body / 2 - (target.address() as usize + body / 2) % 4096 } else { body };
        self.target.store(key, SeqCst);
        share.slot.store(slot, SeqCst);
        if shared {
            share.source.store(source.wrapping_add(ours as u64), Relaxed);
            share.destination.set(target.address() + ours as u64, body - ours);
            share.state.store(OFFERED, Release);
        }
        let mut last = [0];
        let mut read = |start: usize, end: usize| {
            share.sources[0].set(source.wrapping_add(start as u64), end - start);
            share.sources[1].set(source.wrapping_add(body as u64), 1);
            share.reader_thread.store(Process::current_thread(), SeqCst);
            let local = [target.part(start, end - start), (&mut last[..]).into()];
            let copied = if is_revoked(share, slot) { Ok(0) } else { self.process.read(&local, &share.sources) };
            share.reader_thread.store(0, SeqCst);
            Ok(match copied {
                _ if self.rings.outbound().status.closed.load(SeqCst) != 0 => return Err(Fault::Closed),
                _ if is_revoked(share, slot) || share.sources[1].length.load(SeqCst) == 0 => Fetched::Revoked,
                Ok(copied) if copied > end - start => Fetched::All,
                other => Fetched::Failed(other.err().unwrap_or(io::ErrorKind::UnexpectedEof.into())),
            })
        };
        let mut outcome = read(0, ours);
        if shared && !self.end_offer() {
            if self.helper_may_write() {
                return Ok(Fetched::Later);
            } else if let Ok(Fetched::All) = outcome {
                outcome = read(ours, body);
            }
        }
        if let Ok(Fetched::All) = outcome {
            target.part(body, 1).land_from(last[..].into());
        }
        outcome
    }

    /// Returns whether the sender has copied its half.
    fn end_offer(&self) -> bool {
        let state = &self.rings.inbound().share.state;
        if state.compare_exchange(OFFERED, IDLE, AcqRel, Acquire).is_err() {
            let start = Instant::now();
            let mut backoff = Backoff::default();
            while state.load(Acquire) == CLAIMED && start.elapsed() < PATIENCE {
                backoff.pause();
            }
        }
        state.load(Acquire) == COPIED
    }

    /// Takes the sender's half back. Once this is false, the sender writes nothing more.
    fn helper_may_write(&self) -> bool {
        let share = &self.rings.inbound().share;
        share.state.load(SeqCst) == CLAIMED && {
            share.destination.revoke();
            self.process.may_be_copying(share.helper_thread.load(SeqCst))
        }
    }

    /// Copies half of what the peer is fetching from us, if that is still on offer. Returns false if we may not.
    pub fn help(&self, keys: &mut KeyCache) -> bool {
        let share = &self.rings.outbound().share;
        share.helper_thread.store(Process::current_thread(), Relaxed);
        if share.state.compare_exchange(OFFERED, CLAIMED, SeqCst, Relaxed).is_err() {
            return true;
        }
        let offer = self.offers.lock()[(share.slot.load(Relaxed) % SLOTS) as usize];
        let virtual_address = share.source.load(Relaxed);
        let length = share.destination.length.load(Relaxed);
        let end = virtual_address.checked_sub(offer.virtual_address).and_then(|offset| offset.checked_add(length));
        let half = Segment { virtual_address, segment_length: length as u32, ..offer };
        let copied = (length > 0 && end.is_some_and(|end| end <= offer.segment_length.into()))
            .then(|| keys.read(half, Access::empty(), |source| self.process.write(source, &share.destination)))
            .flatten();
        share
            .state
            .store(if matches!(copied, Some(Ok(all)) if all as u64 == length) { COPIED } else { FAILED }, Release);
        !matches!(copied, Some(Err(_)))
    }
}

impl Exposure for Rendezvous {
    fn revoke(&self, key: Option<u32>) -> bool {
        let share = &self.rings.outbound().share;
        let matches = |other| key.is_none_or(|key| key == other);
        for (slot, _) in self.offers.lock().iter().enumerate().filter(|(_, it)| matches(it.lmr_context)) {
            share.revoked[slot / 64].fetch_or(1 << (slot % 64), SeqCst);
        }
        let reader = share.reader_thread.load(SeqCst);
        let reads = reader != 0 && is_revoked(share, share.slot.load(SeqCst)) && {
            for range in share.sources.iter().rev() {
                range.revoke();
            }
            self.process.may_be_copying(reader)
        };
        reads | (matches(self.target.load(SeqCst)) && self.helper_may_write())
    }
}

#[test]
fn memory_is_not_free_while_a_thread_of_the_peer_that_has_its_address_runs() {
    use super::segment::Side;
    let (ours, fd) = dapl_os::Mapping::create().unwrap();
    let [sender, receiver] = [(ours, Side::Active), (dapl_os::Mapping::open(&fd).unwrap(), Side::Passive)]
        .map(|(segment, side)| Rendezvous::new(Rings::new(segment, side), Process(std::process::id() as i32)));
    let share = &sender.rings.outbound().share;
    let source = vec![7u8; 100_000];
    let mut target = vec![0; 100_000];
    let mut fetch = || receiver.fetch(3, source.as_ptr() as u64, (&mut target[..]).into(), 22).unwrap();
    sender.note_offer(3, Segment { lmr_context: 11, ..Segment::default() });
    assert!(matches!(fetch(), Fetched::All));

    // This thread, which is running, stands for one of the peer's in the middle of each copy.
    share.helper_thread.store(Process::current_thread(), SeqCst);
    share.state.store(CLAIMED, SeqCst);
    assert!(!receiver.revoke(Some(23)) && receiver.revoke(Some(22)) && share.destination.length.load(SeqCst) == 0);
    assert!(matches!(fetch(), Fetched::Later));
    share.state.store(FAILED, SeqCst);
    assert!(!receiver.revoke(Some(22)) && matches!(fetch(), Fetched::All));

    share.reader_thread.store(Process::current_thread(), SeqCst);
    assert!(!sender.revoke(Some(12)) && sender.revoke(Some(11)) && share.sources[0].length.load(SeqCst) == 0);
    assert!(matches!(fetch(), Fetched::Revoked) && !sender.revoke(Some(11)));
    sender.note_offer(3, Segment::default());
    assert!(matches!(fetch(), Fetched::All));
}
