//! The threads that we start in the consumer's process.

use std::io;
use std::os::unix::thread::JoinHandleExt;
use std::thread::JoinHandle;

pub struct Thread(JoinHandle<()>);

impl Thread {
    /// It starts with every signal blocked: they belong to the consumer's threads.
    pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<Self> {
        // SAFETY: an empty set is all zeros, and each call gets valid sets.
        unsafe {
            let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
            let thread = std::thread::Builder::new().name(name.into()).spawn(body);
            libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
            thread.map(Self)
        }
    }

    /// Waits for its end, unless this is that thread.
    pub fn join(self) {
        // SAFETY: the call has no requirements.
        if self.0.as_pthread_t() != unsafe { libc::pthread_self() } {
            let _ = self.0.join();
        }
    }
}
