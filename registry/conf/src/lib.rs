//! The registry's entries: from dat.conf, or from what the node has when there is no such file.

mod conf;
mod discover;
mod entry;
mod file;
mod hardware;
pub mod intel;
pub mod node;
mod parse;
pub mod rails;
mod stand_in;

pub use conf::{Conf, nearest};
pub use discover::discover;
pub use entry::{Entry, Key, Provider};
pub use file::{MAX_FILE_SIZE, STANDARD_PATHS};
pub use parse::{BadLine, parse, plain_text};
pub use stand_in::StandIn;
