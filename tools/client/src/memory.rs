//! Registered memory.

use crate::endpoint::context;
use crate::object::objects;
use crate::{Endpoint, Error, Object, Result, Zone};
use dat_api::*;
use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU8, Ordering::Acquire};

/// The most that `calloc` aligns to, so that a large buffer's pages stay untouched until they are used.
const ALIGNMENT: usize = 16;

/// Zeroed heap memory and its LMR. Bytes are copied in and out, because a peer may change them at any time.
pub struct Buffer {
    object: Object,
    start: NonNull<u8>,
    layout: Layout,
    local_key: DAT_LMR_CONTEXT,
    remote_key: DAT_RMR_CONTEXT,
}

// SAFETY: the buffer owns its memory and hands out no reference to it.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`; like the peer, threads that share a buffer agree among themselves who writes where.
unsafe impl Sync for Buffer {}

/// A part of a [`Buffer`], as a post takes it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Segment<'a>(DAT_LMR_TRIPLET, PhantomData<&'a Buffer>);

/// An RMR.
pub struct Window {
    object: Object,
}

objects!(Buffer, Window);

impl Segment<'_> {
    /// # Safety
    /// The memory is readable when the segment is posted: a provider may copy it without looking at the key.
    pub unsafe fn from_raw(triplet: DAT_LMR_TRIPLET) -> Self {
        Self(triplet, PhantomData)
    }

    pub fn raw(self) -> DAT_LMR_TRIPLET {
        self.0
    }
}

impl Zone {
    /// A buffer that allows every access but atomics.
    pub fn buffer(&self, length: usize) -> Result<Buffer> {
        self.buffer_with(length, DAT_MEM_PRIV_ALL_FLAG)
    }

    pub fn buffer_with(&self, length: usize, privileges: DAT_MEM_PRIV_FLAGS) -> Result<Buffer> {
        let no_memory =
            || Error::Call { function: "calloc", status: error(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY) };
        let layout = Layout::from_size_align(length.max(1), ALIGNMENT).map_err(|_| no_memory())?;
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc_zeroed(layout) }).ok_or_else(no_memory)?;
        let mut region = DAT_REGION_DESCRIPTION::default();
        region.for_va = start.as_ptr().cast();
        let mut local_key = 0;
        let mut remote_key = 0;
        let mut size = 0;
        let mut address = 0;
        let create = |lmr: &mut _| {
            call!(dat_lmr_create(
                self.adapter.handle(),
                DAT_MEM_TYPE_VIRTUAL,
                region,
                layout.size() as DAT_VLEN,
                self.handle(),
                privileges,
                DAT_VA_TYPE_VA,
                lmr,
                &mut local_key,
                &mut remote_key,
                &mut size,
                &mut address,
            ))
        };
        let object = Object::create([&**self], create, |lmr| call!(dat_lmr_free(lmr)))
            // SAFETY: allocated above with this layout, and not registered.
            .inspect_err(|_| unsafe { dealloc(start.as_ptr(), layout) })?;
        Ok(Buffer { object, start, layout, local_key, remote_key })
    }

    pub fn window(&self) -> Result<Window> {
        let create = |rmr: &mut _| call!(dat_rmr_create(self.handle(), rmr));
        Ok(Window { object: Object::create([&**self], create, |rmr| call!(dat_rmr_free(rmr)))? })
    }
}

impl Buffer {
    pub fn size(&self) -> usize {
        self.layout.size()
    }

    /// Where `range` starts. Panics unless the buffer holds all of it, as every method that takes a range does.
    #[inline]
    pub fn pointer(&self, range: Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.size(), "{range:?} of {} bytes", self.size());
        self.start.as_ptr().wrapping_add(range.start)
    }

    pub fn all(&self) -> Segment<'_> {
        self.segment(0..self.size())
    }

    #[inline]
    pub fn segment(&self, range: Range<usize>) -> Segment<'_> {
        let DAT_RMR_TRIPLET { virtual_address, segment_length, .. } = self.remote(range);
        Segment(DAT_LMR_TRIPLET { virtual_address, segment_length, lmr_context: self.local_key }, PhantomData)
    }

    /// What a peer needs to reach `range`.
    #[inline]
    pub fn remote(&self, range: Range<usize>) -> DAT_RMR_TRIPLET {
        let segment_length = range.len().try_into().expect("a segment is shorter than 4 GiB");
        DAT_RMR_TRIPLET { virtual_address: self.pointer(range) as u64, segment_length, rmr_context: self.remote_key }
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: `pointer` checks the bounds, and `bytes` cannot borrow from the buffer.
        unsafe { self.pointer(offset..offset + bytes.len()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }

    pub fn fill(&self, range: Range<usize>, byte: u8) {
        // SAFETY: `pointer` checks the bounds.
        unsafe { self.pointer(range.clone()).write_bytes(byte, range.len()) }
    }

    pub fn read(&self, range: Range<usize>) -> Vec<u8> {
        let mut bytes = vec![0; range.len()];
        // SAFETY: `pointer` checks the bounds, and `bytes` is as long as the range.
        unsafe { self.pointer(range).copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
        bytes
    }

    /// Reads afresh each time, so a loop on it sees a peer's write arrive.
    #[inline]
    pub fn byte(&self, offset: usize) -> u8 {
        // SAFETY: `pointer` checks the bounds, and a byte needs no alignment.
        unsafe { AtomicU8::from_ptr(self.pointer(offset..offset + 1)) }.load(Acquire)
    }

    /// The 8 bytes at `offset`, in this machine's order, as the atomics use them.
    pub fn word(&self, offset: usize) -> u64 {
        u64::from_ne_bytes(std::array::from_fn(|index| self.byte(offset + index)))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // Memory whose LMR cannot be freed may yet be written, so it is left allocated.
        if self.is_gone() || self.free().is_ok() {
            // SAFETY: allocated with this layout, and no longer registered.
            unsafe { dealloc(self.start.as_ptr(), self.layout) }
        }
    }
}

impl Window {
    /// Opens `range` of `buffer` to the peer, once the bind has completed on the endpoint's request EVD.
    pub fn bind(
        &self,
        buffer: &Buffer,
        range: Range<usize>,
        privileges: DAT_MEM_PRIV_FLAGS,
        endpoint: &Endpoint,
        cookie: u64,
    ) -> Result<DAT_RMR_TRIPLET> {
        let local = buffer.segment(range.clone()).raw();
        let mut remote = buffer.remote(range);
        let rmr = self.handle();
        let lmr = buffer.handle();
        let ep = endpoint.handle();
        let key = &mut remote.rmr_context;
        call!(dat_rmr_bind(rmr, lmr, &local, privileges, DAT_VA_TYPE_VA, ep, context(cookie), 0, key)).map(|()| remote)
    }
}
