//! Reliable connections in software, over any pipe.
//!
//! The receiving side never stops reading, so two peers that both send cannot block each other. A message waits at its
//! sender for [`credits`]. One that finds no receive all the same is dropped, with all behind it, and asked for again.

mod connection;
mod credits;
#[cfg(any(test, feature = "harness"))]
pub mod harness;
mod head;
mod incoming;
mod outgoing;
mod payload;
mod requests;
#[cfg(test)]
mod tests;

pub use connection::Connection;
pub use requests::{NewRequest, Requests};
