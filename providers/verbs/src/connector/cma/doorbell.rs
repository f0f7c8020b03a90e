//! On iWARP the side that connects must send first, and the other side cannot see an empty write. So between our own
//! peers the reply names one byte, the active side writes it, and only then is the passive side connected.
//!
//! A request and a reply say so after the consumer's private data, where another peer sees only padding.

use std::io;
use std::sync::atomic::{AtomicU8, Ordering::Acquire};
use std::time::{Duration, Instant};

use dapl_core::transport::{Access, Remote};

use crate::transport::{QueuePair, Region};

const MARK: [u8; 8] = *b"\xd7udapl\x001";
/// How long the active side may take to ring.
const PATIENCE: Duration = Duration::from_secs(60);
const PAUSES: (Duration, Duration) = (Duration::from_micros(100), Duration::from_millis(50));

/// A page of its own, since libibverbs may keep a registered page from a child of `fork`.
#[repr(align(4096))]
struct Page(AtomicU8);

pub struct Doorbell {
    _region: Region,
    page: Box<Page>,
    key: u32,
    made: Instant,
}

impl Doorbell {
    pub fn new(queue_pair: &QueuePair) -> io::Result<Self> {
        let page = Box::new(Page(0.into()));
        let (region, keys) = queue_pair.domain().register(page.0.as_ptr() as u64, 1, Access::REMOTE_WRITE)?;
        Ok(Self { _region: region, page, key: keys.remote, made: Instant::now() })
    }

    pub fn named_in(&self, reply: &[u8]) -> Vec<u8> {
        [reply, &(self.page.0.as_ptr() as u64).to_be_bytes(), &self.key.to_be_bytes(), &MARK].concat()
    }

    pub fn has_rung(&self) -> bool {
        self.page.0.load(Acquire) != 0
    }

    /// When to look again, unless it is time to give up.
    pub fn next_look(&self, now: Instant) -> Option<Instant> {
        let waited = now.saturating_duration_since(self.made);
        (waited < PATIENCE).then(|| now + (waited / 4).clamp(PAUSES.0, PAUSES.1))
    }
}

pub fn offered_in(request: &[u8]) -> Vec<u8> {
    [request, &MARK].concat()
}

/// Takes the mark off a request's data, and says whether there was one.
pub fn take_offer(request: &mut Vec<u8>) -> bool {
    request.strip_suffix(&MARK).map(<[u8]>::len).map(|length| request.truncate(length)).is_some()
}

/// Takes the byte's place off a reply's data.
pub fn take_place(reply: &mut Vec<u8>) -> Option<Remote> {
    let (rest, key) = reply.strip_suffix(&MARK)?.split_last_chunk()?;
    let (rest, address) = rest.split_last_chunk()?;
    let place = Remote { address: u64::from_be_bytes(*address), key: u32::from_be_bytes(*key) };
    reply.truncate(rest.len());
    Some(place)
}

#[test]
fn only_marked_data_loses_its_end() {
    let mut request = offered_in(b"ask");
    assert!(take_offer(&mut request) && !take_offer(&mut request) && request == b"ask");
    let mut reply = [&b"yes"[..], &[0, 0, 0, 0, 0, 0, 1, 2], &[0, 0, 0, 3], &MARK].concat();
    assert_eq!(take_place(&mut reply).map(|place| (place.address, place.key)), Some((0x102, 3)));
    assert!(take_place(&mut reply).is_none() && reply == b"yes");
    let mut short = offered_in(b"eleven long");
    assert!(take_place(&mut short).is_none() && short.len() == 19);
}
