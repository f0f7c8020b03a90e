//! The DAT registry: finds an entry's provider, loads it, and forwards the API to it.
//!
//! This crate exports what DAT 1.2 and 2.0 have in common. The crates in `lib/` add what differs, and each becomes a
//! library with its own copy of the state.
//!
//! Each folder is a layer, and names only those after it here: `api`, `loading`, `base`.

mod api;
mod base;
mod loading;

pub use api::{extension, forward};
pub use dapl_os::memory::Allocator;
