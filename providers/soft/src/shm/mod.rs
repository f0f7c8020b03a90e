//! The pipe to a peer on this host: a ring in shared memory each way, and one copy for long payloads.

mod bell;
mod fetch;
mod mapping;
mod pipe;
mod segment;

pub use bell::{Bell, MAX_CHANNELS};
pub use mapping::Mapping;
pub use pipe::{Peer, SharedPipe};
pub use segment::{SLOT_PAYLOAD, Segment, Side};
