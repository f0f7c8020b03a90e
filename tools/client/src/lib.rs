//! A consumer's view of whichever `libdat2.so.2` the dynamic linker finds, ours or OFED's.
//!
//! [`raw`] has every C function. The rest is a safe layer whose objects keep their parents alive and free themselves.
//!
//! ```no_run
//! use dat_client::{Adapter, Address, Link};
//! use std::time::Duration;
//!
//! # fn main() -> dat_client::Result<()> {
//! let patience = Duration::from_secs(5);
//! let zone = Adapter::open("ofa-v2-soft")?.zone()?;
//! let buffer = zone.buffer(64)?;
//! let link = Link::new(&zone, None)?;
//! link.connect(&Address::from_ip([127, 0, 0, 1].into(), 0), 4000, b"hello", patience)?;
//! link.endpoint.send(&[buffer.all()], 1, 0)?;
//! link.requests.completion(patience)?;
//! # Ok(()) }
//! ```

/// Calls a function of [`raw`] and turns its status into a [`Result`].
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        // SAFETY: this crate passes only handles that an `Object` keeps alive or an event has just named, and
        // pointers to locals and borrows that outlive the call.
        $crate::check(stringify!($function), unsafe { $crate::raw::$function($($argument),*) })
    };
}

mod adapter;
mod address;
mod endpoint;
mod error;
mod event;
mod link;
mod memory;
mod object;
pub mod raw;

pub use adapter::{Adapter, Attributes, Entry, Listener, Zone, entries};
pub use address::Address;
pub use endpoint::{Endpoint, SharedQueue, endpoint_attributes};
pub use error::{Error, Result, check};
pub use event::{Cno, Evd, Event, FOREVER, Request};
pub use link::Link;
pub use memory::{Buffer, Segment, Window};
pub use object::Object;
pub use raw::{library_path, load};

/// Has this process's listeners take the user's key, though `mpiexec` or `srun` started it, unless `DAPL_ADMIT` is set.
///
/// # Safety
/// No other thread uses the environment.
pub unsafe fn admit_by_host_name() {
    if dat_api::settings::ADMIT.text().is_none() {
        // SAFETY: the caller's promise.
        unsafe { std::env::set_var(dat_api::settings::ADMIT.name, "user") };
    }
}
