//! The start of an iWARP connection. The side that connects must send first, and a send that finds no receive ends the
//! connection; yet Intel MPI posts its receives only once it is connected. So each side has one byte that its peer
//! writes: 0 until the peer has spoken, then one more than the receives that it has posted. Once those have filled its
//! queue, or are [`MAX_COUNTED`], the counting ends and costs nothing more.

use std::io;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

use dapl_core::transport::{Access, Remote};

use super::{Domain, Region};

/// Each is a write that the consumer may never reap, so the send queue has room for them all.
pub(super) const MAX_COUNTED: u32 = 32;
const UNCOUNTED: u8 = u8::MAX;

/// A page of its own, since libibverbs may keep a registered page from a child of `fork`.
#[repr(align(4096))]
struct Page(AtomicU8);

pub(super) struct Credit {
    _region: Region,
    page: Box<Page>,
    key: u32,
    sends: u8,
    receives: u8,
    counted: u8,
}

impl Credit {
    pub fn new(domain: &Domain, counted: u32) -> io::Result<Self> {
        let page = Box::new(Page(0.into()));
        let (region, keys) = domain.register(page.0.as_ptr() as u64, 1, Access::REMOTE_WRITE)?;
        Ok(Self { _region: region, page, key: keys.remote, sends: 0, receives: 0, counted: counted as u8 })
    }

    pub fn place(&self) -> Remote {
        Remote { address: self.page.0.as_ptr() as u64, key: self.key }
    }

    pub fn has_heard(&self) -> bool {
        self.page.0.load(SeqCst) != 0
    }

    /// The peer is not one of ours, and will write nothing.
    pub fn waive(&self) {
        self.page.0.store(UNCOUNTED, SeqCst);
    }

    /// False if a send must wait.
    pub fn spend(&mut self) -> bool {
        let word = self.page.0.load(SeqCst);
        let has_receive = word == UNCOUNTED || self.sends < word.saturating_sub(1);
        self.sends = self.sends.saturating_add(has_receive.into());
        has_receive
    }

    /// False if the peer need not be told.
    pub fn count_receive(&mut self) -> bool {
        let is_counted = self.receives < self.counted;
        self.receives += u8::from(is_counted);
        is_counted
    }

    /// What the peer's byte should be.
    pub fn word(&self) -> u8 {
        if self.receives == self.counted { UNCOUNTED } else { self.receives + 1 }
    }
}
