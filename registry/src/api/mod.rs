//! What the library exports.

mod adapters;
pub mod extension;
pub mod forward;
mod listing;
mod process;
mod registration;
