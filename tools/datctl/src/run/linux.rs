//! Where our libraries are on Linux, how a program gets them, and how to become it.

use super::{Change, Environment};
use anyhow::{Context, Result, bail};
use dat_api::settings::{DAT_RUN, DAT_STAND_IN};
use dat_conf::launch::{Libraries, PRELOAD, PRELOADS, SEARCH_PATH};
use dat_conf::platform;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The tool that Intel MPI's `mpiexec` starts its processes with, from version 5 on.
const HYDRA_TOOL: &str = "I_MPI_GTOOL";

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
    let Libraries { folder, preload } = Libraries::at(&library_folder()?);
    let has_separator = folder.as_os_str().as_bytes().iter().any(|byte| b":;".contains(byte));
    let has_token = ["$ORIGIN", "$LIB", "$PLATFORM", "${"].iter().any(|token| folder.to_string_lossy().contains(token));
    if has_separator || has_token {
        bail!("the loader cannot search {folder:?}, whose path has a colon, a semicolon or a $ token; move the tree");
    }
    Ok(vec![Change::Prepend(SEARCH_PATH, folder.into()), Change::Prepend(PRELOADS, preload)])
}

/// `NAME=VALUE`, if it means the same with a shell in between as without one. Starters give no way to quote.
fn assignment(name: &str, value: &OsStr) -> Option<String> {
    let is_plain = |text: &&str| text.chars().all(|it| it.is_ascii_alphanumeric() || "/._-+,".contains(it));
    Some(format!("{name}={}", value.to_str().filter(is_plain)?))
}

/// What reaches the ranks that inherit no environment: those of `mpiexec -genvnone`, and all of Platform MPI's.
pub(super) fn changes_for_mpi(environment: &Environment) -> Result<Vec<Change>> {
    let inherited = |name| assignment(name, environment.get(name)?.as_ref()?);
    let auditor = assignment("LD_AUDIT", library_folder()?.join(PRELOAD).as_os_str());
    let (Some(auditor), Some(launcher)) = (auditor, inherited(DAT_RUN.name)) else { return Ok(Vec::new()) };
    let settings: Vec<String> = [auditor, launcher].into_iter().chain(inherited(DAT_STAND_IN.name)).collect();

    // With `node-wide` the tool starts each host's proxy, and so reaches every program of the job.
    let tool = format!("/usr/bin/env {}:all=node-wide", settings.join(" "));
    let is_ours = |name| std::env::var(name).is_ok_and(|value| value.contains(PRELOAD));
    let for_hydra =
        if is_ours(HYDRA_TOOL) { Change::Set(HYDRA_TOOL, tool.into()) } else { Change::Suggest(HYDRA_TOOL, tool) };
    Ok(vec![for_hydra, Change::PrependWords(platform::OPTIONS, format!("-e {}", settings.join(" -e ")))])
}

/// Returns only if the command cannot be started.
pub fn turn_into(command: &mut Command) -> std::io::Error {
    command.exec()
}
