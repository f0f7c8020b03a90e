//! What the bundled test programs share: finding the peer, connecting, waiting, checking data and reporting.

mod channel;
mod mesh;
mod pair;
mod transfer;

pub use channel::{Channel, Door};
pub use mesh::Mesh;
pub use pair::{CommonOptions, Pair};
pub use transfer::{Progress, Waiter, check_pattern, pattern, stream};

use dat_client::Adapter;
use std::process::ExitCode;
use std::time::Duration;

pub type Failure = Box<dyn std::error::Error + Send + Sync>;
pub type Result<T = ()> = std::result::Result<T, Failure>;

/// How long a program waits for one event before it gives up.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The largest buffer that an option may ask for.
pub const MAX_BYTES: u64 = 1 << 30;

/// Parses an option that is a count from 1 to `most`.
pub fn up_to(most: u64) -> clap::builder::RangedU64ValueParser<usize> {
    (1..=most).into()
}

pub fn exit_status(program: &str, outcome: Result) -> ExitCode {
    outcome
        .inspect_err(|cause| eprintln!("{program}: FAILED: {cause}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// The name of the entry to use: the one given, or else the first that opens.
pub fn choose_entry(given: Option<&str>) -> Result<String> {
    if let Some(name) = given {
        return Ok(name.into());
    }
    let mut names = dat_client::entries()?.into_iter().map(|entry| entry.name);
    Ok(names.find(|name| Adapter::open(name).is_ok()).ok_or("no entry opens; `datctl doctor` says why")?)
}

pub fn open(entry: &str) -> Result<Adapter> {
    Ok(Adapter::open(entry)
        .map_err(|cause| format!("cannot open {entry}: {cause}; `datctl doctor {entry}` says why"))?)
}

pub fn microseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

/// Runs all of `jobs` at once, and gives the first failure.
pub fn in_threads(jobs: impl Iterator<Item = impl FnOnce() -> Result + Send>) -> Result {
    std::thread::scope(|scope| {
        let threads: Vec<_> = jobs.map(|job| scope.spawn(job)).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap_or_else(|_| Err("a thread panicked".into())))
    })
}
