//! The memory that the two ends of a connection share. Moving a field needs a new handshake version.
//!
//! Words that different processes write, or that change at different rates, have cache lines of their own.

use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64};

use dapl_os::{Mapping, RemoteRange, Shared, Target};

use dapl_emulation::frame::HEADER;

pub const SLOTS: u32 = 256;
/// Payloads up to this long travel in the slot itself.
pub const SLOT_PAYLOAD: usize = 128 - 8 - HEADER;
pub const DATA: u32 = 128 << 10;

#[derive(Clone, Copy)]
pub enum Side {
    Active,
    Passive,
}

#[repr(C)]
pub struct Bytes<const N: usize>(UnsafeCell<[u8; N]>);

impl<const N: usize> Bytes<N> {
    #[inline(always)]
    pub fn span(&self) -> Target<'_> {
        // SAFETY: the bytes are in a cell, and borrowed.
        unsafe { Target::new(self.0.get().cast(), N) }
    }
}

#[repr(C, align(128))]
pub struct Slot {
    /// The frame's number, from 1. It is stored last.
    pub stamp: AtomicU64,
    pub header: [AtomicU64; HEADER / 8],
    /// For a rendezvous, the payload's address.
    pub payload: Bytes<SLOT_PAYLOAD>,
}

/// What the reader tells the writer now and then.
#[repr(C, align(128))]
pub struct Status {
    /// Not 0 while the reader polls the ring itself, so that the writer need not ring the doorbell.
    pub watched: AtomicU32,
    /// Not 0 once the reader cannot fetch from the writer's memory.
    pub copies_only: AtomicU32,
    /// Not 0 once the reader has stopped. What it had offered on its own ring is then void.
    pub closed: AtomicU32,
    /// Not 0 while the reader would rather have long payloads in the ring. A writer may ignore it.
    pub wants_ring: AtomicU32,
}

#[repr(C, align(128))]
pub struct Consumed {
    pub slots: AtomicU32,
    pub bytes: AtomicU32,
}

/// The requests that the reader has finished. The writer looks only after the reader has gone.
#[repr(C, align(128))]
pub struct Done(pub AtomicU32);

/// A rendezvous in progress. A peer that knows only the fields up to `destination` leaves the others zero.
#[repr(C, align(128))]
pub struct Share {
    /// Of the reader's offer to the writer to copy one half.
    pub state: AtomicU32,
    pub helper_thread: AtomicU32,
    /// The slot that the payload was offered in.
    pub slot: AtomicU32,
    /// Not 0 while the reader copies from `sources`.
    pub reader_thread: AtomicU32,
    /// That half, in the writer's memory and in the reader's.
    pub source: AtomicU64,
    pub destination: RemoteRange,
    pub sources: [RemoteRange; 2],
    /// A bit for each slot whose offer is void.
    pub revoked: [AtomicU64; SLOTS as usize / 64],
}

const _: () = assert!(size_of::<Share>() == 128 && std::mem::offset_of!(Share, destination) == 24);

/// One direction.
#[repr(C)]
pub struct Ring {
    pub status: Status,
    pub consumed: Consumed,
    pub done: Done,
    pub share: Share,
    pub slots: [Slot; SLOTS as usize],
    pub data: Bytes<{ DATA as usize }>,
}

/// Indexed by the writer's [`Side`].
#[repr(C)]
pub struct Segment([Ring; 2]);

// SAFETY: the cells are reached only through spans, which expect others to write.
unsafe impl Sync for Segment {}
// SAFETY: it is all atomic integers and cells of bytes.
unsafe impl Shared for Segment {}

/// A segment as one end sees it.
#[derive(Clone)]
pub struct Rings {
    outbound: NonNull<Ring>,
    inbound: NonNull<Ring>,
    _segment: Arc<Mapping<Segment>>,
}

// SAFETY: the pointers lead into the mapping, which goes with them and which any thread may use.
unsafe impl Send for Rings {}
// SAFETY: as for `Send`.
unsafe impl Sync for Rings {}

impl Rings {
    pub fn new(segment: Mapping<Segment>, side: Side) -> Self {
        let [outbound, inbound] = [side as usize, 1 - side as usize].map(|writer| NonNull::from(&segment.0[writer]));
        Self { outbound, inbound, _segment: Arc::new(segment) }
    }

    #[inline(always)]
    pub fn outbound(&self) -> &Ring {
        // SAFETY: the mapping stays where it is for as long as `self` lives.
        unsafe { self.outbound.as_ref() }
    }

    #[inline(always)]
    pub fn inbound(&self) -> &Ring {
        // SAFETY: as in `outbound`.
        unsafe { self.inbound.as_ref() }
    }
}
