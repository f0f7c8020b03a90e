//! Every DAT object and rule, once, for all providers.
//!
//! A provider supplies a [`transport::Transport`] and a [`connector::Connector`], and calls [`export_provider!`].
//!
//! Each folder is a layer, and names only those after it here: `ffi`, `ia`, `connections`, `objects`, `shared`,
//! `handles`, `seams`.
//!
//! Locks nest in this order: an adapter's control lock, an EVD, an endpoint, any other object, the transport's own.
//! Handles from the consumer are looked up one at a time, with no object locked, since they may be of any kind.

mod connections;
pub mod ffi;
mod handles;
mod ia;
mod objects;
mod seams;
mod shared;

pub use dapl_os as os;
pub use dat_api;
pub use seams::{Address, Error, Result, acceptor, connector, counters, status::Status, token, transport};
