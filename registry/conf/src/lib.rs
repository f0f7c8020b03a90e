//! The registry's entries, from dat.conf or from what the node has, and the decision which of them a job takes.

mod conf;
pub mod decision;
mod discover;
mod entry;
mod file;
mod hardware;
pub mod intel;
pub mod launch;
mod network;
pub mod node;
mod parse;
pub mod platform;
pub mod pmi;
pub mod rails;
pub mod srun;
mod stand_in;
mod variables;

pub use conf::{Conf, nearest};
pub use discover::discover;
pub use entry::{Entry, Key, Provider};
pub use file::{MAX_FILE_SIZE, STANDARD_PATHS};
pub use parse::{BadLine, parse, plain_text};
pub use stand_in::StandIn;
pub use variables::Variables;
