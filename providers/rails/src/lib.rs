//! Several rails as one adapter: a transport made of transports, and a connector made of connectors.
//!
//! A connection to a peer that has rails too runs the [`protocol`] over one *lane* on each. One to any other peer is
//! *plain*: it passes through to the *home* rail, whose address and keys are the adapter's.
//!
//! Locks nest in this order: the engine's pump, a channel, and then a rail's own.

mod buffer;
mod channel;
mod connector;
mod device;
mod engine;
mod fabric;
mod lane;
mod local;
mod memory;
mod open;
mod plain;
mod protocol;

pub use open::Rails;
