//! The I/O of soft's handshake. The socket then goes to the queue pair, which sees its end.

mod admission;
mod handshake;
mod links;

pub use links::SoftConnector;
