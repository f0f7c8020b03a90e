//! What providers and the core agree on.

pub mod acceptor;
mod address;
pub mod connector;
pub mod counters;
mod error;
pub mod status;
pub mod token;
pub mod transport;

pub use address::Address;
pub use error::{Error, Result};
pub(crate) use error::{require, require_memory, within};
