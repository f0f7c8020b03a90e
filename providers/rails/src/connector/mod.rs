//! Making connections over several rails: the I/O under the state machines of `dapl_cm::rails`.
//!
//! Each of the core's links is one of the [`sessions`]. That is a [`call`] at first, and then a plain link or a [`bundle`]
//! of lanes. The [`hub`] has the rails' own connectors.

mod address;
mod bulletin;
mod bundle;
mod call;
mod hub;
mod sessions;

pub use sessions::RailsConnector;
