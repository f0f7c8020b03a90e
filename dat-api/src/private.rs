//! What our providers tell our registry, beyond DAT. Either still works with OFED's other half.

use std::ffi::{CStr, c_char};

/// The provider's export, of type [`PrivateFunction`]. Once it has been called, the registry explains failed opens
/// and the provider prints nothing about them.
pub const SYMBOL: &CStr = c"dapl_provider_private";
pub type PrivateFunction = unsafe extern "C" fn() -> *const ProviderPrivate;

pub const VERSION: u32 = 1;

/// No open has failed on this thread.
pub const FAILURE_NONE: u32 = 0;
/// This node has no such device or interface.
pub const FAILURE_ABSENT: u32 = 1;
/// Any other cause.
pub const FAILURE_FAULT: u32 = 2;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ProviderPrivate {
    /// [`VERSION`].
    pub version: u32,
    /// Every handle lies in this range. It stays readable for the life of the process; every word is null or a table.
    pub handles_start: usize,
    pub handles_len: usize,
    /// Copies the NUL-terminated cause of this thread's last failed open or open-query, and returns a `FAILURE_` value.
    pub open_failure: unsafe extern "C" fn(text: *mut c_char, room: usize) -> u32,
}

/// Copies as much of the cause as fits, with a NUL, and returns the `FAILURE_` value.
///
/// # Safety
/// `text` is null, or has `room` writable bytes.
pub unsafe fn tell_failure(absent: bool, cause: &str, text: *mut c_char, room: usize) -> u32 {
    if !text.is_null() && room > 0 {
        let length = cause.floor_char_boundary(room - 1);
        // SAFETY: the text and its terminator fit in `room`.
        unsafe {
            text.copy_from_nonoverlapping(cause.as_ptr().cast(), length);
            text.add(length).write(0);
        }
    }
    if absent { FAILURE_ABSENT } else { FAILURE_FAULT }
}
