//! Making connections over several rails.
//!
//! A [`call`] is the consumer's request as any peer takes it, but for an offer of rails. A peer that has them answers
//! with a directory and a ticket, and each lane of the [`bundle`] is then a connection of its own that shows the ticket.

mod bundle;
mod call;
mod hub;
mod message;
mod sessions;

pub use sessions::RailsConnector;
