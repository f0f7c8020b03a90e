//! Which functions the cases saw succeed, kept in memory that all their processes share, and the table made from it.

use crate::options;
use dat_api::*;
use dat_client::raw::{self, Call};
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

const SUCCEEDED: u8 = 1;
const UNSUPPORTED: u8 = 2;

const EXTENSIONS: &[(DAT_IB_OP, &str)] = &[
    (DAT_IB_FETCH_AND_ADD_OP, "dat_ib_post_fetch_and_add"),
    (DAT_IB_CMP_AND_SWAP_OP, "dat_ib_post_cmp_and_swap"),
    (DAT_IB_RDMA_WRITE_IMMED_OP, "dat_ib_post_rdma_write_immed"),
    (DAT_IB_UD_SEND_OP, "dat_ib_post_send_ud"),
    (DAT_IB_OPEN_QUERY_OP, "dat_ib_open_query"),
    (DAT_IB_CLOSE_QUERY_OP, "dat_ib_close_query"),
    (DAT_IB_QUERY_COUNTERS_OP, "dat_ib_query_counters"),
    (DAT_IB_PRINT_COUNTERS_OP, "dat_ib_print_counters"),
    (DAT_IB_START_COUNTERS_OP, "dat_ib_start_counter"),
    (DAT_IB_STOP_COUNTERS_OP, "dat_ib_stop_counter"),
];

static SEEN: OnceLock<&[AtomicU8]> = OnceLock::new();

fn names() -> impl Iterator<Item = &'static str> {
    raw::FUNCTIONS.iter().copied().chain(EXTENSIONS.iter().map(|extension| extension.1))
}

pub fn start() {
    let count = names().count();
    let sharing = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
    let memory = system!(mmap(std::ptr::null_mut(), count, libc::PROT_READ | libc::PROT_WRITE, sharing, -1, 0));
    assert_ne!(memory, libc::MAP_FAILED);
    // SAFETY: the mapping holds `count` zeroed bytes and is never removed.
    SEEN.get_or_init(|| unsafe { std::slice::from_raw_parts(memory.cast(), count) });
    raw::observe(record);
}

fn record(call: Call, status: DAT_RETURN) {
    let row = match call {
        Call::Function(index) => Some(index),
        Call::Extension(op) => EXTENSIONS.iter().position(|known| known.0 == op).map(|at| raw::FUNCTIONS.len() + at),
    };
    let mark = match status & DAT_TYPE_MASK {
        DAT_SUCCESS => SUCCEEDED,
        DAT_MODEL_NOT_SUPPORTED => UNSUPPORTED,
        _ => return,
    };
    if let Some(seen) = row.zip(SEEN.get()).map(|(row, seen)| &seen[row]).filter(|seen| seen.load(Relaxed) & mark == 0)
    {
        seen.fetch_or(mark, Relaxed);
    }
}

/// What the table says of each function. One whose object cannot be made on this provider is never called.
fn column() -> Result<Vec<(&'static str, &'static str)>, String> {
    let seen: Vec<_> = names().zip(SEEN.get().into_iter().copied().flatten().map(|seen| seen.load(Relaxed))).collect();
    let cell = |&(name, marks): &(&'static str, u8)| match marks {
        0 if name.starts_with("dat_csp_") && seen.contains(&("dat_csp_create", UNSUPPORTED)) => Ok((name, "no")),
        0 => Err(format!("no case saw {name} succeed or be declined")),
        UNSUPPORTED => Ok((name, "no")),
        _ => Ok((name, "yes")),
    };
    seen.iter().filter(|(name, _)| *name != "dat_extension_op").map(cell).collect()
}

/// Checks or rewrites the entry's column of the Markdown table that ends the file.
pub fn settle_table(path: &Path) -> Result<(), String> {
    let file_problem = |cause| format!("{}: {cause}", path.display());
    let old = std::fs::read_to_string(path).map_err(file_problem)?;
    let cells = |line: &str| line.trim_matches('|').split('|').map(|cell| cell.trim().to_owned()).collect::<Vec<_>>();
    let heading = cells(old.lines().find(|line| line.starts_with('|')).unwrap_or_default());
    let at =
        heading.iter().position(|name| *name == options().entry).ok_or("the table has no column for this entry")?;

    let mut new: String =
        old.lines().take_while(|line| !line.starts_with("| `")).map(|line| format!("{line}\n")).collect();
    for (name, cell) in column()? {
        let label = format!("`{name}`");
        let mut row = old.lines().map(cells).find(|row| row[0] == label).unwrap_or(vec![label]);
        row.resize(heading.len(), String::new());
        row[at] = cell.into();
        new += &format!("| {} |\n", row.join(" | "));
    }
    match new.lines().zip(old.lines().chain([""])).find(|(new, old)| new != old) {
        _ if options().update => std::fs::write(path, new).map_err(file_problem),
        Some((row, _)) => Err(format!("{} is stale at {row}; run `make function-table`", path.display())),
        None => Ok(()),
    }
}
