//! The threads that we start in the consumer's process. Those of `std` use thread-local data, for which the C library
//! allocates, and aborts if it cannot.

use std::ffi::{CStr, c_void};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{null, null_mut};

/// The default follows `ulimit -s`, which job scripts make huge.
const STACK: usize = 2 << 20;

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
        let (parcel, mut id) = (Box::into_raw(Box::new((name, body))), 0);
        // SAFETY: zeros are valid for the sets and the attributes. The box goes to the thread, or else comes back.
        unsafe {
            let (mut all, mut before, mut attributes) = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_attr_init(&mut attributes);
            libc::pthread_attr_setstacksize(&mut attributes, STACK);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
            let mut create = |attributes| libc::pthread_create(&mut id, attributes, start::<F>, parcel.cast());
            let errno = match create(&raw const attributes) {
                // The program's thread-local data lies on each stack, and needs more.
                libc::EINVAL => create(null()),
                other => other,
            };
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
