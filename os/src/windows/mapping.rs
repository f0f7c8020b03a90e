//! Memory that we map ourselves.

use std::io;
use std::ops::Deref;
use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::ptr::null;

use windows_sys::Win32::Foundation::{ERROR_ALREADY_EXISTS, HANDLE, INVALID_HANDLE_VALUE};
use windows_sys::Win32::System::Memory::*;

use super::protection::Mappings;
use super::text::wide;
use crate::terms::{Protection, Shared};

fn allocate(address: usize, length: usize, kind: u32, protection: u32) -> io::Result<usize> {
    // SAFETY: each use makes a new range, or gives pages of our own a right.
    match unsafe { VirtualAlloc(address as _, length, kind, protection) } as usize {
        0 => Err(io::Error::last_os_error()),
        start => Ok(start),
    }
}

/// Addresses that are ours for the life of the process, and cost no memory until they are committed.
pub struct Reserved(pub std::ops::Range<usize>);

impl Reserved {
    /// The first `readable` bytes read as zeros at once. They count against the commit limit.
    pub fn new(length: usize, readable: usize) -> io::Result<Self> {
        let start = allocate(0, length, MEM_RESERVE, PAGE_NOACCESS)?;
        // SAFETY: nobody else knows of the range.
        let release = |_: &_| _ = unsafe { VirtualFree(start as _, 0, MEM_RELEASE) };
        allocate(start, readable, MEM_COMMIT, PAGE_READONLY).inspect_err(release).map(|_| Self(start..start + length))
    }

    /// Makes these whole pages writable.
    pub fn commit(&self, address: usize, length: usize) -> io::Result<()> {
        assert!(self.0.start <= address && address + length <= self.0.end);
        allocate(address, length, MEM_COMMIT, PAGE_READWRITE).map(drop)
    }
}

/// # Safety
/// The handle is null, or has just been opened.
pub(super) unsafe fn owned(handle: HANDLE) -> io::Result<OwnedHandle> {
    // SAFETY: the caller's promise.
    unsafe { HandleOrNull::from_raw_handle(handle) }.try_into().map_err(|_| io::Error::last_os_error())
}

/// What a [`Mapping`] is shared by: the random part of its name, which lasts as long as it does.
#[derive(Clone, Copy)]
pub struct Descriptor(pub(super) [u8; 16]);

impl Descriptor {
    fn name(self) -> String {
        format!(r"Local\dapl-soft-{:032x}", u128::from_le_bytes(self.0))
    }
}

/// Shared memory that only its maker's user may open. It vanishes with its last user.
pub struct Mapping<V: Shared> {
    view: *const V,
    _section: OwnedHandle,
}

// SAFETY: a view belongs to no thread, and `V` is `Sync`.
unsafe impl<V: Shared> Send for Mapping<V> {}
// SAFETY: as for `Send`.
unsafe impl<V: Shared> Sync for Mapping<V> {}

impl<V: Shared> Mapping<V> {
    /// Zeroed memory, and the descriptor to share it by.
    pub fn create() -> io::Result<(Self, Descriptor)> {
        let descriptor = Descriptor(super::process::random()?);
        Ok((Self::new(Some(&descriptor.name()))?, descriptor))
    }

    /// Memory that a peer made.
    pub fn open(descriptor: &Descriptor) -> io::Result<Self> {
        Self::find(&descriptor.name())
    }

    /// Zeroed memory that nobody else has.
    pub fn private() -> io::Result<Self> {
        Self::new(None)
    }

    /// A name that is taken gives `AlreadyExists`.
    pub(super) fn new(name: Option<&str>) -> io::Result<Self> {
        let name = name.map(wide);
        let size = size_of::<V>() as u32;
        let place = name.as_ref().map_or(null(), Vec::as_ptr);
        // SAFETY: the name outlives the call, and the handle is new.
        let section =
            unsafe { owned(CreateFileMappingW(INVALID_HANDLE_VALUE, null(), PAGE_READWRITE, 0, size, place)) }?;
        match io::Error::last_os_error() {
            taken if name.is_some() && taken.raw_os_error() == Some(ERROR_ALREADY_EXISTS as i32) => Err(taken),
            _ => Self::map(section),
        }
    }

    pub(super) fn find(name: &str) -> io::Result<Self> {
        // SAFETY: the name outlives the call, and the handle is new.
        let found = Self::map(unsafe { owned(OpenFileMappingW(FILE_MAP_WRITE, 0, wide(name).as_ptr())) }?)?;
        // A section cannot shrink, but it may have pages that were never committed.
        match Mappings::open().protection(found.view as u64..found.view as u64 + size_of::<V>() as u64) {
            Protection::ReadWrite => Ok(found),
            _ => Err(io::Error::other("its shared memory is not all there")),
        }
    }

    fn map(section: OwnedHandle) -> io::Result<Self> {
        // SAFETY: a new view touches nothing else.
        let view = unsafe { MapViewOfFile(section.as_raw_handle(), FILE_MAP_WRITE, 0, 0, size_of::<V>()) }.Value;
        if view.is_null() { Err(io::Error::last_os_error()) } else { Ok(Self { view: view.cast(), _section: section }) }
    }
}

impl<V: Shared> Drop for Mapping<V> {
    fn drop(&mut self) {
        // SAFETY: no reference to the view outlives this.
        unsafe { UnmapViewOfFile(MEMORY_MAPPED_VIEW_ADDRESS { Value: self.view as _ }) };
    }
}

impl<V: Shared> Deref for Mapping<V> {
    type Target = V;

    #[inline(always)]
    fn deref(&self) -> &V {
        // SAFETY: the view is page-aligned, long enough and cannot shrink, and `V` allows others to write it.
        unsafe { &*self.view }
    }
}
