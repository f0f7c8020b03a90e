//! The wire to a peer on this host: a ring in shared memory each way, and one copy for long payloads.

mod choice;
mod doorbell;
mod rendezvous;
mod segment;
mod wire;

pub use doorbell::{Doorbell, MAX_CHANNELS};
pub use segment::{Segment, Side};
pub use wire::{Peer, SharedWire};
