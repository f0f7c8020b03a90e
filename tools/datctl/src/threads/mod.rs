//! Threads for work that mostly waits. There may be two for each of a thousand nodes, under any limit on memory.

#[cfg(unix)]
mod linux;

use std::io;
use std::panic::resume_unwind;
use std::thread::{Builder, ScopedJoinHandle};

const STACK_BYTES: usize = 256 << 10;

pub fn builder() -> io::Result<Builder> {
    #[cfg(unix)]
    {
        linux::share_one_heap();
        linux::check_room()?;
    }
    Ok(Builder::new().stack_size(STACK_BYTES))
}

/// Does the work for all items at the same time. An item that gets no thread is done by the caller.
pub fn at_once<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| builder()?.spawn_scoped(scope, || work(item))).collect();
        let finish = |(item, thread): (_, io::Result<ScopedJoinHandle<R>>)| match thread {
            Ok(thread) => thread.join().unwrap_or_else(|panic| resume_unwind(panic)),
            Err(_) => work(item),
        };
        items.iter().zip(threads).map(finish).collect()
    })
}
