//! Finding the processes that publish, through `/proc`. The kernel lets only their user and root in.

use dat_api::status::{FILE_NAME, Header, Part, RECORDS_IN_PART, Record, VERSION};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// Enough for as many objects as a library can have.
const MAX_PARTS: usize = (1 << 20) / RECORDS_IN_PART + 1;

/// A copy of what one device context publishes.
pub struct Board(Vec<Box<Part>>);

impl Board {
    fn read(descriptor: &Path) -> Option<Self> {
        let target = fs::read_link(descriptor).ok()?;
        let name = target.to_str()?.strip_suffix(" (deleted)")?;
        let name = name.strip_prefix("/memfd:").or(name.strip_prefix("/dev/shm/"))?;
        if !name.starts_with(FILE_NAME) || !fs::metadata(descriptor).ok()?.is_file() {
            return None;
        }
        let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(descriptor).ok()?;
        let first = Part::read(&mut file).ok().filter(|part| part.header.version.get() == VERSION)?;
        Some(Self(
            [first].into_iter().chain(std::iter::from_fn(|| Part::read(&mut file).ok())).take(MAX_PARTS).collect(),
        ))
    }

    pub fn header(&self) -> &Header {
        &self.0[0].header
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.0.iter().flat_map(|part| &part.records).filter(|record| record.id.get() != 0)
    }
}

pub struct Found {
    pub pid: u32,
    /// Its folder in `/proc`, or that of a thread if the main one has ended.
    pub folder: PathBuf,
    pub command: String,
    pub is_stopped: bool,
    pub boards: Vec<Board>,
}

fn listing(folder: impl AsRef<Path>) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

pub fn find(pid: u32) -> Option<Found> {
    let main = PathBuf::from(format!("/proc/{pid}"));
    let threads = std::iter::once(main.join("task")).flat_map(listing).map(|thread| thread.path());
    let folder = std::iter::once(main).chain(threads).find(|folder| listing(folder.join("fd")).next().is_some())?;
    let boards: Vec<_> = listing(folder.join("fd")).filter_map(|descriptor| Board::read(&descriptor.path())).collect();
    boards.first()?;
    let stat = String::from_utf8_lossy(&fs::read(folder.join("stat")).ok()?).into_owned();
    let (command, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    Some(Found { pid, folder, command: command.into(), is_stopped: rest.starts_with(['T', 't']), boards })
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
