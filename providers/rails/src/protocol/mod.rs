//! One reliable connection over several lanes, with no I/O and no clock of its own. docs/rails.md has the wire format.
//!
//! Whatever has an effect that a consumer may act on travels in numbered frames, which the target applies in order and
//! once. Only the middle of a long transfer goes by RDMA, and that may be repeated until its last frame has been made.

mod connection;
mod frame;
mod lanes;
mod outbox;
mod requester;
mod responder;
#[cfg(test)]
mod simulation;
mod stripes;
#[cfg(test)]
mod tests;

pub use connection::{Connection, End};
pub use frame::{FRAME, State, WINDOW};
pub use lanes::{DEPTH, Post, TICKS_TO_LOSE, Wire};
pub use requester::{Limits, Request};
