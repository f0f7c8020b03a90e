//! What only Linux has: packages, the preload, rdma-core and the locked-memory limit.

use super::mpi::Setting;
use super::{Facts, Finding};
use crate::probe::{self, Library};
use dat_conf::intel::LEAST_LOCKED_BYTES;
use dat_conf::node::Node;
use dat_conf::{Conf, Entry};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

pub const PREDECESSOR: &str = "OFED";
/// With less, MPI jobs soon run out.
const ENOUGH_LOCKED_BYTES: u64 = 64 << 20;

/// The loader does not look beside a program, so a probe finds what any would.
pub fn out_of_reach(_: &Entry, _registry: Option<&str>) -> Option<String> {
    None
}

/// To follow a file's name: its package, or else its owner.
pub fn origin(path: &Path) -> String {
    let real = path.canonicalize().unwrap_or(path.into());
    let ask = |program, arguments: &[&str]| {
        let output = Command::new(program).args(arguments).arg(&real).output().ok().filter(|it| it.status.success())?;
        Some(String::from_utf8_lossy(&output.stdout).split([':', '\n']).next()?.to_owned())
    };
    let in_system = ["/usr", "/lib", "/lib64", "/etc", "/opt"].iter().any(|folder| real.starts_with(folder));
    match in_system.then(|| ask("dpkg-query", &["-S"]).or_else(|| ask("rpm", &["-qf"]))).flatten() {
        Some(package) => format!(", from the package {package}"),
        None => real
            .metadata()
            .map_or(", in no package".into(), |file| format!(", in no package, owned by uid {}", file.uid())),
    }
}

/// How to get our libraries found.
pub fn use_ours() -> String {
    match crate::run::library_folder() {
        Ok(folder) => {
            let folder = folder.to_string_lossy();
            let word = shlex::try_quote(&folder).unwrap_or_default();
            format!("start the program with `datctl run`, or export LD_LIBRARY_PATH={word}:$LD_LIBRARY_PATH")
        }
        Err(_) => "install udapl on this node, or put its lib folder first in LD_LIBRARY_PATH".into(),
    }
}

/// Those beside the registry.
pub fn other_libraries(_: &Conf, node: &Node, _registry: &str, patience: Duration, facts: &Facts) -> Vec<Finding> {
    let mut findings = Vec::new();
    let missing = |name| match probe::library(name, patience) {
        Library::Unloadable { error } => Some(error),
        Library::Found { .. } => None,
    };
    if facts.contains_key("libdat2.so.2") && missing("libdat2.so").is_some() {
        let fix = "make it a symbolic link to libdat2.so.2, in the same folder";
        findings.push(Finding::warning("there is no libdat2.so, the name that Intel MPI 4.0 loads", fix));
    }
    for name in ["libibverbs.so.1", "librdmacm.so.1"].into_iter().filter(|_| !node.ports.is_empty()) {
        findings.extend(
            missing(name).map(|error| Finding::fault(format!("cannot load {name}: {error}"), "install rdma-core")),
        );
    }
    findings
}

pub fn registration_cache() -> Finding {
    match dapl_os::PageWatch::new() {
        Ok(_) => Finding::ok("the registration cache is on, for scm, ucm and cma"),
        Err(error) => Finding::warning(
            format!("the registration cache stays off, since userfaultfd fails: {error}"),
            "it needs Linux 5.11, or 6.10 on Arm, and no seccomp filter that refuses that call, as a container's may",
        ),
    }
}

fn is_preloaded() -> bool {
    // SAFETY: the name is a C string, and the result is not used.
    !unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"udapl_preload".as_ptr()) }.is_null()
}

/// As Intel MPI reads it.
fn locked_bytes() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: it writes only `limit`.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    limit.rlim_cur
}

/// With `waived`, MPI will accept the limit as it is.
fn locked_memory(bytes: u64, waived: bool, facts: &mut Facts) -> Finding {
    let amount = match bytes {
        libc::RLIM_INFINITY => "unlimited".into(),
        bytes => format!("{} KiB", bytes >> 10),
    };
    let text = format!("the locked-memory limit (RLIMIT_MEMLOCK) is {amount}");
    facts.insert("locked memory".into(), amount);
    if bytes >= ENOUGH_LOCKED_BYTES {
        return Finding::ok(format!("{text} here. Batch jobs get their daemon's limit, so run this inside a job too"));
    }
    if waived {
        return Finding::note(format!(
            "{text}, which is too low for RDMA. soft pins nothing, and Intel MPI will take it"
        ));
    }
    Finding::warning(
        format!("{text}. RDMA pins its buffers, and without `datctl run` Intel MPI checks the limit even on soft"),
        "set memlock to unlimited in /etc/security/limits.conf, and LimitMEMLOCK=infinity for the batch daemon \
         (docker: --ulimit memlock=-1); then run this inside a job",
    )
}

fn limit_fault(bytes: u64, pinning_entry: Option<&str>) -> Finding {
    let text = format!(
        "Intel MPI will decline DAPL: the locked-memory limit is {} KiB, and it insists on {} MiB",
        bytes >> 10,
        LEAST_LOCKED_BYTES >> 20
    );
    let fix = match pinning_entry {
        Some(name) => format!(
            "raise the limit, as under Limits above, since {name} pins memory; or name a soft entry and use `datctl run`"
        ),
        None => {
            "start the job with `datctl run`, which then takes soft; for RDMA, raise the limit as under Limits above"
                .into()
        }
    };
    Finding::fault(text, fix)
}

/// The limit, and what may stop Intel MPI before it has loaded its first registry, which may be `ours`.
pub fn limits_and_obstacles(mpi: &Setting, node: &Node, ours: bool, facts: &mut Facts) -> (Finding, Vec<Finding>) {
    let (bytes, mut obstacles) = (locked_bytes(), Vec::new());
    let pinning_entry = mpi.conf.pinning_entry(mpi.job, node).map(|entry| entry.key.name.as_str());
    let (is_low, is_waived) = (bytes < LEAST_LOCKED_BYTES, is_preloaded() && ours && pinning_entry.is_none());
    if !is_preloaded() && mpi.job.asks_for_dapl() {
        let text = "on some processors Intel MPI 2018 crashes in strtok as it starts, with glibc 2.25 or later";
        obstacles.push(Finding::warning(text, "start the job with `datctl run`"));
    }
    if is_low && !is_waived && mpi.job.asks_for_dapl() {
        obstacles.push(limit_fault(bytes, pinning_entry.filter(|_| !mpi.job.names.is_empty())));
    }
    (locked_memory(bytes, is_low && is_waived, facts), obstacles)
}
