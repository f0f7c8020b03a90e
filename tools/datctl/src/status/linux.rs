//! Finding the processes that publish, through `/proc`. The kernel lets only their user and root in.

use super::processes::{Board, Found};
use dat_api::status::{FILE_NAME, Part, RECORDS_IN_PART};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// Enough for as many objects as a library can have.
const MAX_PARTS: usize = (1 << 20) / RECORDS_IN_PART + 1;

/// A copy.
pub type Held = Box<Part>;

fn board(descriptor: &Path) -> Option<Board> {
    let target = fs::read_link(descriptor).ok()?;
    let name = target.to_str()?.strip_suffix(" (deleted)")?;
    let name = name.strip_prefix("/memfd:").or(name.strip_prefix("/dev/shm/"))?;
    if !name.starts_with(FILE_NAME) || !fs::metadata(descriptor).ok()?.is_file() {
        return None;
    }
    let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(descriptor).ok()?;
    Board::of(std::iter::from_fn(|| Part::read(&mut file).ok()).take(MAX_PARTS).collect())
}

fn listing(folder: impl AsRef<Path>) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

pub fn find(pid: u32) -> Option<Found> {
    let main = PathBuf::from(format!("/proc/{pid}"));
    let threads = std::iter::once(main.join("task")).flat_map(listing).map(|thread| thread.path());
    let folder = std::iter::once(main).chain(threads).find(|folder| listing(folder.join("fd")).next().is_some())?;
    let boards: Vec<_> = listing(folder.join("fd")).filter_map(|descriptor| board(&descriptor.path())).collect();
    boards.first()?;
    let stat = String::from_utf8_lossy(&fs::read(folder.join("stat")).ok()?).into_owned();
    let (command, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    Some(Found { pid, folder: Some(folder), command: command.into(), is_stopped: rest.starts_with(['T', 't']), boards })
}

pub fn all() -> Vec<Found> {
    listing("/proc").filter_map(|entry| find(entry.file_name().to_str()?.parse().ok()?)).collect()
}

pub fn why_unseen(pid: u32) -> String {
    match fs::read_dir(format!("/proc/{pid}/fd")).map_err(|error| error.kind()) {
        Err(ErrorKind::NotFound) => format!("there is no process {pid}"),
        Err(_) => format!("process {pid} is another user's, or is privileged; only its user and root can look"),
        Ok(_) => format!("process {pid} has no adapter open on these libraries"),
    }
}
