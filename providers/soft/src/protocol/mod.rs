//! Reliable connections in software, over any pipe.
//!
//! The receiving side never stops reading, so two peers that both send cannot block each other. A message that finds
//! no receive is dropped, with all behind it, and asked for again once there is one.

mod connection;
mod incoming;
mod outgoing;
mod payload;
mod requests;
#[cfg(test)]
mod tests;

pub use connection::Connection;
pub use requests::{NewRequest, Requests, inline_source};
