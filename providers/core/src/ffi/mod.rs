//! Where C meets the core.

mod argument;
mod calls;
mod dat12;
mod exports;
mod registry;
pub mod table;

pub use exports::{extensions, fini, init};
pub use registry::{Registry, private};
