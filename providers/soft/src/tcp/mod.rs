//! The wire to a peer elsewhere: one TCP connection, and further streams for long payloads where those help.

mod buffer;
pub mod liveness;
mod member;
mod streams;
mod stripe;
mod trial;
mod wire;

pub use streams::{Callback, Streams, Switchboard};
pub use wire::{CommonInbox, TcpWire};
