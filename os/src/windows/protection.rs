//! Whether memory is there, before we promise to touch it.

use std::ops::Range;

use windows_sys::Win32::System::Memory::*;

use crate::terms::Protection;

const WRITABLE: u32 = PAGE_READWRITE | PAGE_WRITECOPY | PAGE_EXECUTE_READWRITE | PAGE_EXECUTE_WRITECOPY;
const READABLE: u32 = WRITABLE | PAGE_READONLY | PAGE_EXECUTE_READ;

#[derive(Default)]
pub struct Mappings(());

impl Mappings {
    pub fn open() -> Self {
        Self(())
    }

    /// What all of a range that is not empty allows.
    pub fn protection(&self, mut range: Range<u64>) -> Protection {
        let mut least = Protection::ReadWrite;
        while !range.is_empty() {
            let mut region = MEMORY_BASIC_INFORMATION::default();
            // SAFETY: the address is only looked up, and the record has the stated size.
            unsafe { VirtualQuery(range.start as _, &mut region, size_of_val(&region)) };
            if region.State != MEM_COMMIT || region.Protect & READABLE == 0 || region.Protect & PAGE_GUARD != 0 {
                return Protection::None;
            }
            if region.Protect & WRITABLE == 0 {
                least = Protection::Read;
            }
            range.start = region.BaseAddress as u64 + region.RegionSize as u64;
        }
        least
    }
}
