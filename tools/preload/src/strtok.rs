//! Intel MPI's crash in `strtok`.

use std::ffi::c_char;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// Intel MPI has a `strtok` of its own, which hands over to the C library's once its text is used up. That crashes
/// since glibc 2.25, having no text to continue. This one ends instead, and is otherwise the same.
///
/// # Safety
/// As for the C library's.
#[unsafe(no_mangle)]
unsafe extern "C" fn strtok(text: *mut c_char, delimiters: *const c_char) -> *mut c_char {
    static REST: AtomicPtr<c_char> = AtomicPtr::new(null_mut());
    let mut rest = REST.load(Relaxed);
    if text.is_null() && rest.is_null() {
        return null_mut();
    }
    // SAFETY: the caller's promise; `rest` is from the previous call.
    let token = unsafe { libc::strtok_r(text, delimiters, &mut rest) };
    REST.store(if token.is_null() { null_mut() } else { rest }, Relaxed);
    token
}
