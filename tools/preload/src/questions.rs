//! What Intel MPI asks the C library as it starts.
//!
//! It reads each setting with `getenv` at the moment that it needs it. So its questions show how far it has come, and
//! our answers reach it alone: the environment stays as it is, for other threads and for child processes. This works
//! for an MPI that is linked in statically, or loaded late, too.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::null_mut;

use dat_conf::launch::{HYDRA_TOOL, PRELOAD};

use crate::next::Next;
use crate::rank::{self, Answer};
use crate::unless_it_panics;

type Getenv = unsafe extern "C" fn(*const c_char) -> *mut c_char;
type Getrlimit = unsafe extern "C" fn(libc::__rlimit_resource_t, *mut libc::rlimit64) -> c_int;

// SAFETY: these are the C library's types, on a 64-bit system.
static GETENV: Next<Getenv> = unsafe { Next::new(c"getenv") };
// SAFETY: the same.
static GETRLIMIT: Next<Getrlimit> = unsafe { Next::new(c"getrlimit") };

unsafe extern "C" {
    /// The same as `getenv` in any program that takes a preload from its environment.
    fn secure_getenv(name: *const c_char) -> *mut c_char;
}

/// An allocator may ask for its settings before this has run, and looking a symbol up may allocate.
pub fn find_next() {
    GETENV.get();
    GETRLIMIT.get();
}

/// # Safety
/// As for the C library's.
#[unsafe(no_mangle)]
unsafe extern "C" fn getenv(name: *const c_char) -> *mut c_char {
    // SAFETY: the caller's promise.
    let text = unsafe { CStr::from_ptr(name) }.to_str().unwrap_or_default();
    let may_be_ours = ["I_MPI_", "DAPL_", "DAT_"].iter().any(|prefix| text.starts_with(prefix));
    match if may_be_ours { unless_it_panics(|| rank::answer(text)) } else { None } {
        Some(Answer::Value(value)) => value.as_ptr().cast_mut(),
        Some(Answer::Unset) => null_mut(),
        None => {
            // SAFETY: the caller's promise.
            let value = unsafe { GETENV.if_found().unwrap_or(secure_getenv)(name) };
            // SAFETY: a variable's value is a C string.
            let is_ours = || !value.is_null() && unsafe { CStr::from_ptr(value) }.to_string_lossy().contains(PRELOAD);
            // An `mpiexec` that has this library needs no tool of ours, which would displace the script's `-gtool`.
            if text == HYDRA_TOOL && is_ours() { null_mut() } else { value }
        }
    }
}

/// Intel MPI asks for the locked-memory limit just before it loads DAT, and declines DAPL if that is low.
///
/// # Safety
/// As for the C library's.
#[unsafe(no_mangle)]
unsafe extern "C" fn getrlimit(resource: libc::__rlimit_resource_t, limit: *mut libc::rlimit64) -> c_int {
    // SAFETY: the caller's promise. `getrlimit64` is the same function, under a name that we leave alone.
    let status = unsafe { GETRLIMIT.if_found().unwrap_or(libc::getrlimit64)(resource, limit) };
    if status == 0 && resource == libc::RLIMIT_MEMLOCK && !limit.is_null() && rank::take_waiver() {
        // SAFETY: the call has just written there.
        unsafe { limit.write(libc::rlimit64 { rlim_cur: libc::RLIM64_INFINITY, rlim_max: libc::RLIM64_INFINITY }) };
    }
    status
}
