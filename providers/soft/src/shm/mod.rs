//! The pipe to a peer on this host: a ring in shared memory each way, and one copy for long payloads.

mod choice;
mod doorbell;
mod pipe;
mod rendezvous;
mod segment;

pub use doorbell::{Doorbell, MAX_CHANNELS};
pub use pipe::{Peer, SharedPipe};
pub use segment::{Segment, Side};
