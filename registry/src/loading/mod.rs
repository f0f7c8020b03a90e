//! From an entry to its provider's table, and what to tell the user when that fails.

pub mod providers;
pub mod report;
