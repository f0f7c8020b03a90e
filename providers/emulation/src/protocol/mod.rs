//! A reliable connection in software, over any wire. It does no I/O of its own, and reads no clock.
//!
//! Each end is a [`requester`] for its own work and a [`responder`] for the peer's. [`transmit`] chooses what goes out
//! next, and [`receive`] hands each frame that comes to one of the two.
//!
//! The receiving side never stops reading, so two peers that both send cannot block each other. A message waits at its
//! sender for [`credits`]. One that finds no receive all the same is dropped, with all behind it, and asked for again.

mod connection;
mod credits;
mod first_word;
mod payload;
mod receive;
mod requester;
mod responder;
mod send_queue;
mod transmit;

pub use connection::Connection;
pub use send_queue::{NewRequest, SendQueue};
