//! What a transport needs when the processor does a device's work: memory keys, and queues of receives and completions.

pub mod completions;
pub mod drain;
pub mod keys;
pub mod notices;
pub mod receives;
