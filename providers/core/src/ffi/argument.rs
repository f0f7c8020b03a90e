//! Arguments from C. Only an entry point can make these, so holding one means that the consumer vouches for it.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;

use dat_api::*;

use crate::handles::Handle;
use crate::objects::lmr::FIRST_ADDRESS;
use crate::seams::transport::{MAX_SEGMENTS, Segment, Segments};
use crate::seams::{Address, Error, Result, require};
use crate::shared::agents::Agent;
use crate::shared::event::Event;

pub(crate) trait FromC<C> {
    /// # Safety
    /// The value is an argument of the DAT call in progress, and the result does not outlive that call.
    unsafe fn from_c(value: C) -> Self;
}

macro_rules! from_c {
    ($($from:ty => $to:ty: |$value:ident| $result:expr;)*) => {$(
        impl FromC<$from> for $to {
            #[inline(always)]
            unsafe fn from_c($value: $from) -> Self {
                $result
            }
        }
    )*};
}

from_c! {
    u32 => u32: |value| value;
    i32 => i32: |value| value;
    u64 => u64: |value| value;
    i32 => Count: |value| Count(value);
    u64 => Count: |value| Count(value.try_into().unwrap_or(-1));
    DAT_HANDLE => Handle: |value| value.into();
    DAT_OS_WAIT_PROXY_AGENT => Option<Agent>: |value| Agent::from_c(value);
}

impl FromC<DAT_CONTEXT> for u64 {
    #[inline(always)]
    unsafe fn from_c(value: DAT_CONTEXT) -> Self {
        // SAFETY: every member of the union is 8 plain bytes.
        unsafe { value.as_64 }
    }
}

impl FromC<DAT_REGION_DESCRIPTION> for DAT_SHARED_MEMORY {
    unsafe fn from_c(value: DAT_REGION_DESCRIPTION) -> Self {
        // SAFETY: the union is two plain words, and this member covers both.
        unsafe { value.for_shared_memory }
    }
}

/// What nearly every post and dequeue has for an argument of this type.
pub(crate) trait Likely {
    fn is_likely(&self) -> bool;
}

macro_rules! likely {
    ($($type:ty: |$value:pat_param| $result:expr;)*) => {$(
        impl Likely for $type {
            #[inline(always)]
            fn is_likely(&self) -> bool {
                let $value = *self;
                $result
            }
        }
    )*};
}

likely! {
    DAT_COUNT: |count| count == 1;
    DAT_COMPLETION_FLAGS: |flags| flags <= DAT_COMPLETION_SUPPRESS_FLAG;
    DAT_CONTEXT: |_| true;
    *mut Segment: |list| Pointer(list).is_usable();
    *const DAT_RMR_TRIPLET: |remote| remote as u64 >= FIRST_ADDRESS;
    *mut DAT_EVENT: |place| Pointer(place).is_usable();
}

/// The length of an array that is another argument.
#[derive(Clone, Copy)]
pub(crate) struct Count(DAT_COUNT);

/// Null, or valid for as long as the call lasts.
pub(crate) struct Pointer<V>(*mut V);

impl<V> FromC<*mut V> for Pointer<V> {
    #[inline(always)]
    unsafe fn from_c(value: *mut V) -> Self {
        Self(value)
    }
}

impl<V> FromC<*const V> for Pointer<V> {
    #[inline(always)]
    unsafe fn from_c(value: *const V) -> Self {
        Self(value.cast_mut())
    }
}

/// Each `position` is the argument's, counted from 1, for the error.
impl<V> Pointer<V> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    #[inline(always)]
    fn checked(&self, position: u32) -> Result<*mut V> {
        require(self.is_usable(), Error::argument(position)).map(|()| self.0)
    }

    /// One comparison: the rotation makes a misaligned address huge, and the subtraction a small one.
    #[inline(always)]
    fn is_usable(&self) -> bool {
        let shift = align_of::<V>().ilog2();
        (self.0 as u64).wrapping_sub(FIRST_ADDRESS).rotate_right(shift) < 1 << (u64::BITS - 1 - shift)
    }

    #[inline(always)]
    pub fn get(&self, position: u32) -> Result<&V> {
        // SAFETY: it is not null, so the consumer vouches for it.
        self.checked(position).map(|pointer| unsafe { &*pointer })
    }

    /// The place for a result.
    #[inline(always)]
    pub fn place<'a>(self, position: u32) -> Result<&'a mut MaybeUninit<V>> {
        // SAFETY: it is not null, so the consumer vouches for it; `self` is used up, so this is the only reference.
        self.checked(position).map(|pointer| unsafe { &mut *pointer.cast() })
    }

    /// Stores a result that the consumer may decline with null.
    #[inline(always)]
    pub fn offer(self, value: V) {
        if let Ok(place) = self.place(1) {
            place.write(value);
        }
    }

    /// The count is the argument before this one.
    #[inline(always)]
    pub fn array(&self, count: Count, position: u32) -> Result<&[V]> {
        match usize::try_from(count.0).map_err(|_| Error::argument(position - 1))? {
            0 => Ok(&[]),
            // SAFETY: it is not null, so the consumer vouches for as many as it said.
            length => self.checked(position).map(|first| unsafe { std::slice::from_raw_parts(first, length) }),
        }
    }

    /// The same pointer, as a type with the same layout or a part at its start.
    #[inline(always)]
    pub fn cast<W>(self) -> Pointer<W> {
        const { assert!(size_of::<W>() <= size_of::<V>()) };
        Pointer(self.0.cast())
    }
}

impl Pointer<DAT_HANDLE> {
    /// Makes an object only once there is a place for its handle.
    pub fn create(self, position: u32, make: impl FnOnce() -> Result<Handle>) -> Result<()> {
        let place = self.place(position)?;
        place.write(make()?.raw());
        Ok(())
    }
}

impl Pointer<DAT_EVENT> {
    #[inline(always)]
    pub fn event<'a>(self, position: u32) -> Result<&'a mut Event> {
        // SAFETY: as in `place`. An `Event` is a `DAT_EVENT`, for which any bits are valid, and we only write to it.
        self.checked(position).map(|pointer| unsafe { &mut *pointer.cast() })
    }
}

/// Intel MPI packs its triplets at any multiple of 4, so those are read without regard to alignment.
impl<V: Copy> Pointer<V> {
    #[inline(always)]
    pub fn read(&self, position: u32) -> Result<V> {
        require(self.0 as u64 >= FIRST_ADDRESS, Error::argument(position))?;
        // SAFETY: it is not null, so the consumer vouches for it.
        Ok(unsafe { self.0.read_unaligned() })
    }
}

/// Where a list of segments is copied if it is not aligned.
pub(crate) type SegmentRoom = Option<[Segment; MAX_SEGMENTS]>;

impl Pointer<Segment> {
    /// As `array`, at any alignment.
    #[inline(always)]
    pub fn segments<'a>(&'a self, count: Count, position: u32, room: &'a mut SegmentRoom) -> Result<&'a [Segment]> {
        if self.is_usable() {
            // SAFETY: null is not usable.
            unsafe { std::hint::assert_unchecked(!self.0.is_null()) };
            return self.array(count, position);
        }
        let copy = room.insert(Default::default()).get_mut(..count.0 as usize).ok_or(Error::argument(position - 1))?;
        for (index, place) in copy.iter_mut().enumerate() {
            *place = Self(self.0.wrapping_add(index)).read(position)?;
        }
        Ok(copy)
    }

    /// The same, for a request.
    #[inline(always)]
    pub fn request_segments<'a>(
        &'a self,
        count: Count,
        position: u32,
        room: &'a mut SegmentRoom,
    ) -> Result<Segments<'a>> {
        // SAFETY: the consumer vouches for the memory that it posts, and the pointer lives no longer than its call.
        self.segments(count, position, room).map(|list| unsafe { Segments::new(list) })
    }
}

impl Pointer<u64> {
    /// Stores as many values as the consumer asked for by another argument.
    pub fn fill(self, values: &[u64], position: u32) -> Result<()> {
        // SAFETY: it is not null, so the consumer vouches for room for what it asked for.
        self.checked(position).map(|first| unsafe { first.copy_from_nonoverlapping(values.as_ptr(), values.len()) })
    }
}

impl Pointer<c_void> {
    pub fn bytes(&self, size: Count, position: u32) -> Result<&[u8]> {
        let bytes = self.array(size, position)?;
        // SAFETY: `array` has checked the same bytes.
        Ok(unsafe { std::slice::from_raw_parts(bytes.as_ptr().cast(), bytes.len()) })
    }
}

impl Pointer<c_char> {
    pub fn text(&self, position: u32) -> Result<&CStr> {
        // SAFETY: it is not null, so the consumer vouches for a terminated string.
        self.checked(position).map(|first| unsafe { CStr::from_ptr(first) })
    }
}

impl Pointer<DAT_SOCK_ADDR> {
    pub fn address(&self, position: u32) -> Result<Address> {
        require(self.0 as u64 >= FIRST_ADDRESS, Error::argument(position))?;
        // SAFETY: it is not null, so the consumer vouches for a whole socket address.
        let address = unsafe { Address::read(self.0.cast()) };
        address.ok_or(Error::new(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNSUPPORTED))
    }
}

/// The arguments of an extension call, which must be read as the operation defines them.
pub(crate) struct Arguments(*mut VaList);

impl Pointer<VaList> {
    pub fn arguments(self) -> Result<Arguments> {
        self.checked(3).map(Arguments)
    }
}

impl Arguments {
    pub fn word(&mut self) -> u64 {
        // SAFETY: the list is not null, and callers read what the operation defines, which the consumer vouches for.
        unsafe { VaList::next(&mut self.0) }
    }

    pub fn int(&mut self) -> u32 {
        self.word() as u32
    }

    pub fn count(&mut self) -> Count {
        Count(self.word() as DAT_COUNT)
    }

    pub fn pointer<V>(&mut self) -> Pointer<V> {
        Pointer(self.word() as *mut V)
    }
}
