//! What the objects of one adapter share. It names none of them.

pub mod adapter;
pub mod agents;
pub mod entry;
pub mod event;
pub mod gate;
