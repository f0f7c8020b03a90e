//! Connections: everything that happens under an adapter's control lock, and the thread that does most of it.

pub mod control;
mod datagram;
mod ending;
pub mod establish;
pub mod event_thread;
mod reports;
pub mod request;
pub mod service_point;
