//! The threads that we start in the consumer's process.

use std::ffi::CStr;
use std::io;
use std::thread::{Builder, JoinHandle};

pub struct Thread(JoinHandle<()>);

impl Thread {
    pub fn spawn<F: FnOnce() + Send + 'static>(name: &'static CStr, body: F) -> io::Result<Self> {
        // It may outlive a `FreeLibrary`.
        super::library::pin_own();
        Builder::new().name(name.to_string_lossy().into()).spawn(body).map(Self)
    }

    /// Waits for its end, unless this is that thread.
    pub fn join(self) {
        if self.0.thread().id() != std::thread::current().id() {
            let _ = self.0.join();
        }
    }
}
