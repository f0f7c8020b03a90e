//! The key-value store that a job's starter keeps for its ranks, and the three ways in which Intel MPI reaches one.

mod first;
#[cfg(unix)]
mod library;
#[cfg(unix)]
mod second;
mod store;

pub use first::Pmi;
pub use store::{Store, as_word};
#[cfg(unix)]
pub(crate) use {library::PmiLibrary, second::Pmi2};
