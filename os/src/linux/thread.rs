//! The threads that we start in the consumer's process. Those of `std` use thread-local data, for which the C library
//! allocates, and aborts if it cannot.

use std::ffi::{CStr, c_void};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

/// What our own frames may use. The default follows `ulimit -s`, which job scripts make huge.
const STACK: usize = 2 << 20;

/// At least as much as the C library takes out of each thread's stack for the program's thread-local data.
fn thread_local_bytes() -> usize {
    unsafe extern "C" fn add_object(object: *mut libc::dl_phdr_info, _size: usize, total: *mut c_void) -> libc::c_int {
        // SAFETY: the loader gives a valid record with that many headers, and `total` is the caller's local.
        let (headers, total) = unsafe {
            (std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into()), &mut *total.cast::<usize>())
        };
        for header in headers.iter().filter(|header| header.p_type == libc::PT_TLS) {
            // The block, the stack's size and the thread's own record may each be padded to the block's alignment.
            *total += (header.p_memsz + 4 * header.p_align) as usize;
        }
        0
    }
    let mut total = 0usize;
    // SAFETY: the callback has the right type, and uses `total` only during the call.
    unsafe { libc::dl_iterate_phdr(Some(add_object), (&raw mut total).cast()) };
    total
}

pub struct Thread(libc::pthread_t);

extern "C" fn start<F: FnOnce()>(parcel: *mut c_void) -> *mut c_void {
    // SAFETY: it is the box that `spawn` made for this thread.
    let (name, body) = *unsafe { Box::<(&CStr, F)>::from_raw(parcel.cast()) };
    let _ = rustix::thread::set_name(name);
    let _ = catch_unwind(AssertUnwindSafe(body));
    null_mut()
}

impl Thread {
    /// It starts with every signal blocked: they belong to the consumer's threads.
    pub fn spawn<F: FnOnce() + Send + 'static>(name: &'static CStr, body: F) -> io::Result<Self> {
        let parcel = Box::into_raw(Box::new((name, body)));
        let mut id = 0;
        // SAFETY: zeros are valid for the sets and the attributes. The box goes to the thread, or else comes back.
        unsafe {
            let (mut all, mut before, mut attributes) = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_attr_init(&mut attributes);
            libc::pthread_attr_setstacksize(&mut attributes, STACK + thread_local_bytes());
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
            let errno = libc::pthread_create(&mut id, &attributes, start::<F>, parcel.cast());
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, null_mut());
            libc::pthread_attr_destroy(&mut attributes);
            if errno != 0 {
                drop(Box::from_raw(parcel));
                return Err(io::Error::from_raw_os_error(errno));
            }
        }
        Ok(Self(id))
    }

    /// Waits for its end, unless this is that thread.
    pub fn join(self) {
        // SAFETY: it has been neither joined nor detached, and is forgotten if it is joined here.
        if unsafe { self.0 != libc::pthread_self() && libc::pthread_join(self.0, null_mut()) == 0 } {
            std::mem::forget(self);
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // SAFETY: it has been neither joined nor detached.
        unsafe { libc::pthread_detach(self.0) };
    }
}
