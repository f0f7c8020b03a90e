//! What only Windows has: its order of DLLs, and Notepad's names for files.

use super::mpi::Peers;
use super::{Facts, Finding, Options};
use crate::probe::{self, Library};
use dat_conf::decision::{Decision, Reach, Situation};
use dat_conf::node::Node;
use dat_conf::{Conf, Entry, STANDARD_PATHS};
use std::path::Path;
use std::time::Duration;

pub const PREDECESSOR: &str = "WinOF";

/// Nothing records where a file came from.
pub fn origin(_: &Path) -> String {
    String::new()
}

/// How to get our libraries found.
pub fn use_ours() -> String {
    match crate::run::library_folder() {
        Ok(folder) => {
            format!("start the program with `datctl run`, or put {} first on PATH, unquoted", folder.display())
        }
        Err(_) => "unpack all of udapl's zip, and put its bin folder first on PATH".into(),
    }
}

/// The registries that programs do not get, and a dat.conf that they do not read.
pub fn other_libraries(conf: &Conf, _: &Node, registry: &str, patience: Duration, _: &Facts) -> Vec<Finding> {
    let is_ours =
        |file: &Path| matches!(probe::library(&file.to_string_lossy(), patience), Library::Found { ours: true, .. });
    let files = dapl_os::Library::search(registry.as_ref());
    let judge = |file: &Path| {
        let first = files[0].display();
        let hidden = file.display();
        match dapl_os::Library::obstacle(file) {
            Some(fault) => Finding::note(format!("{fault}; programs do not get it")),
            None if is_ours(file) && !is_ours(&files[0]) => Finding::warning(
                format!("udapl's {hidden} is hidden by {first}"),
                format!("remove or rename {first}, or start the program with `datctl run`"),
            ),
            None => Finding::note(format!("{hidden} is hidden by {first}")),
        }
    };
    let misnamed =
        STANDARD_PATHS.iter().filter(|path| conf.path.is_none() && Path::new(&format!("{path}.txt")).exists());
    let misnamed =
        misnamed.map(|path| Finding::warning(format!("{path}.txt is not read"), format!("rename it to {path}")));
    files.iter().skip(1).map(|file| judge(file)).chain(misnamed).collect()
}

/// Why programs cannot load a provider that a probe could, since it lies beside this program.
pub fn out_of_reach(entry: &Entry, registry: Option<&str>) -> Option<String> {
    let name = Path::new(entry.library_to_load());
    let registries = dapl_os::Library::search(registry.unwrap_or(dat_api::registry_file(entry.key.major)).as_ref());
    let is_ours_alone = crate::run::library_folder().ok()?.join(name).is_file()
        && !registries.first()?.with_file_name(name).is_file()
        && dapl_os::Library::search(name).is_empty();
    is_ours_alone.then(|| dapl_os::Library::obstacle(name))?
}

pub fn registration_cache() -> Finding {
    Finding::note("the registration cache is only for RDMA adapters")
}

/// The launcher sets what a preload would answer.
pub fn reach() -> Reach {
    Reach::Settings
}

pub fn peers(_: &Options) -> Option<Peers> {
    None
}

/// It has no uDAPL on Windows.
pub fn platform_mpi(_: &Situation, _: &Decision) -> Vec<Finding> {
    Vec::new()
}

pub fn limits_and_obstacles(
    _: &Situation,
    _: Option<&Decision>,
    _ours: bool,
    _: &mut Facts,
) -> (Finding, Vec<Finding>) {
    (Finding::ok("soft pins no memory"), Vec::new())
}
