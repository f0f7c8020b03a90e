//! Where our libraries are on Linux, how a program gets them, and how to become it.

use super::{Change, Environment, apply};
use anyhow::{Context, Result, bail};
use dat_api::settings::DAT_RUN;
use dat_conf::intel::LEAST_LOCKED_BYTES;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

const PRELOAD: &str = "libudapl-preload.so";

/// The tree that this program was installed in, wherever it has been moved.
pub fn prefix() -> Result<PathBuf> {
    let program = std::env::current_exe().context("cannot find this program's own file")?;
    Ok(program.ancestors().nth(2).unwrap_or(Path::new("/")).into())
}

/// The folder of the libraries that were installed with this program.
pub fn library_folder() -> Result<PathBuf> {
    let prefix = prefix()?;
    let manifest = std::fs::read(prefix.join("share/udapl/installed-files")).unwrap_or_default();
    let installed = manifest.split(|byte| *byte == b'\n').map(|line| Path::new(OsStr::from_bytes(line)));
    let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    let usual = ["lib", "lib64", &multiarch].map(|folder| prefix.join(folder));
    let elsewhere = installed.filter(|file| file.ends_with(PRELOAD)).filter_map(|file| Some(file.parent()?.to_owned()));
    let found = usual.into_iter().chain(elsewhere).find(|folder| folder.join(PRELOAD).exists());
    found.with_context(|| format!("{PRELOAD} is not under {}; keep bin and lib together", prefix.display()))
}

pub(super) fn library_changes() -> Result<Vec<Change>> {
    // An installed tree has links to our libraries alone, so that no other in a shared folder comes first with them.
    let folder = library_folder()?;
    let folder = Some(folder.join("udapl")).filter(|own| own.join(PRELOAD).exists()).unwrap_or(folder);
    let has_any = |special: &[u8]| folder.as_os_str().as_bytes().iter().any(|byte| special.contains(byte));
    let has_token = ["$ORIGIN", "$LIB", "$PLATFORM", "${"].iter().any(|token| folder.to_string_lossy().contains(token));
    if has_any(b":;") || has_token {
        bail!("the loader cannot search {folder:?}, whose path has a colon, a semicolon or a $ token; move the tree");
    }
    // LD_PRELOAD is split at spaces too, so such a folder is left to the search.
    let preload = if has_any(b" ") { PRELOAD.into() } else { folder.join(PRELOAD) };
    Ok(vec![
        Change::Prepend("LD_LIBRARY_PATH", folder.into()),
        Change::Append("LD_PRELOAD", preload.into()),
        Change::Set(DAT_RUN.name, "1".into()),
    ])
}

/// What makes a program run on those libraries.
pub fn library_environment() -> Result<Environment> {
    Ok(apply(&library_changes()?))
}

pub fn may_pin() -> bool {
    dapl_os::limit(libc::RLIMIT_MEMLOCK).is_none_or(|bytes| bytes >= LEAST_LOCKED_BYTES)
}

/// Returns only if the command cannot be started.
pub fn turn_into(command: &mut Command) -> std::io::Error {
    command.exec()
}
