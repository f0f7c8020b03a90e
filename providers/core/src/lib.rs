//! Every DAT object and rule, once, for all providers.
//!
//! A provider supplies a [`transport::Transport`] and a [`connector::Connector`], and calls [`export_provider!`].
//!
//! Locks nest in this order: an adapter's control lock, an EVD, an endpoint, any other object, the transport's own.
//! Handles from the consumer are looked up one at a time, with no object locked, since they may be of any kind.

mod adapter;
mod address;
mod agents;
mod arena;
mod attributes;
mod connection;
pub mod connector;
pub mod counters;
mod error;
mod event;
mod event_thread;
pub mod ffi;
mod objects;
mod site;
mod statistics;
pub mod transport;

pub use address::Address;
pub use arena::Arena;
pub use dapl_os as os;
pub use dat_api;
pub use error::{Error, Result};
