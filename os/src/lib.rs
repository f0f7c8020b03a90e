//! What the libraries need from the operating system. Only `linux/` knows which one it is; another system is another
//! folder with the same public names.

mod linux;
mod lock;
pub mod memory;
pub mod place;
mod poller;
mod span;

pub use linux::*;
pub use lock::{Backoff, Guard, Lock};
pub use poller::{Poller, Watcher};
pub use span::{Source, Span, Target};
