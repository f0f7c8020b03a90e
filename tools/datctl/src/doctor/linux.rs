//! What only Linux has: packages, the preload, rdma-core and the locked-memory limit.

use super::mpi::Peers;
use super::{Facts, Finding, Options};
use crate::probe::{self, Library};
use anyhow::Context;
use dat_conf::decision::vote::Vote;
use dat_conf::decision::{Client, Decision, Reach, Situation};
use dat_conf::intel::LEAST_LOCKED_BYTES;
use dat_conf::node::Node;
use dat_conf::{Conf, Entry, Variables, platform};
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
            "it needs Linux 6.11, and no seccomp filter that refuses that call, as a container's may",
        ),
    }
}

fn is_preloaded() -> bool {
    dapl_os::Library::is_defined(c"udapl_preload")
}

pub fn reach() -> Reach {
    if is_preloaded() { Reach::Whole } else { Reach::Nothing }
}

pub fn peers(options: &Options) -> Option<Peers> {
    options.ranks.then_some(|situation, own| {
        let vote = Vote::join(&Variables::current())?.context("--ranks needs mpiexec to start the doctor")?;
        Ok(vote.hold(situation, own)?)
    })
}

/// What Platform MPI's manuals say that it needs, beyond an entry that works.
pub fn platform_mpi(situation: &Situation, decision: &Decision) -> Vec<Finding> {
    let mut findings = vec![Finding::note("this follows Platform MPI's manuals; udapl has not run with the real one")];
    let order = situation.variables.text(platform::ORDER).unwrap_or("ibv:udapl").to_lowercase();
    if !order.starts_with("udapl") {
        let text = "Platform MPI tries other interconnects before uDAPL";
        findings.push(Finding::warning(text, "give mpirun -UDAPL, unless the script does"));
    }
    let is_loadable = |name: &&str| matches!(probe::library(name, Duration::from_secs(20)), Library::Found { .. });
    if !platform::REGISTRIES.iter().any(is_loadable) {
        findings.push(Finding::fault("Platform MPI can load neither libdat2.so nor libdat.so", use_ours()));
    }
    let Ok(entry) = &decision.entry else { return findings };
    if platform::entry_name(&situation.variables).is_none() {
        let fix = format!("give mpirun -e {}={}", platform::ENTRY, entry.key.name);
        let place = decision.conf.listed().iter().position(|listed| listed.key == entry.key);
        if situation.node.ports.is_empty() {
            findings.push(Finding::fault("Platform MPI takes uDAPL only where an RDMA kernel module is loaded", fix));
        } else if place.is_none_or(|place| place >= platform::MOST_ENTRIES) {
            findings.push(Finding::fault(
                format!("Platform MPI tries only the first {} entries", platform::MOST_ENTRIES),
                fix,
            ));
        }
    }
    if !situation.variables.get(platform::OPTIONS).is_some_and(|options| options.contains(dat_conf::launch::PRELOAD)) {
        let text = "Platform MPI's ranks on other hosts inherit no settings, and so may not find these libraries";
        findings.push(Finding::warning(text, "start the job with `datctl run`, from a tree whose path has no space"));
    }
    findings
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

/// The limit, and what may stop Intel MPI before it has loaded its first registry, which may be `ours`.
pub fn limits_and_obstacles(
    situation: &Situation,
    decision: Option<&Decision>,
    ours: bool,
    facts: &mut Facts,
) -> (Finding, Vec<Finding>) {
    let bytes = dapl_os::lockable_bytes().unwrap_or(libc::RLIM_INFINITY);
    let is_waived = is_preloaded() && ours && decision.is_some_and(|decision| decision.waives_limit);
    let asks_for_dapl = situation.client != Client::Other && situation.job().asks_for_dapl();
    let mut obstacles = Vec::new();
    if asks_for_dapl && !is_preloaded() {
        let text =
            "without the preload, Intel MPI 2018 can crash in one-sided calls, and on some processors as it starts";
        obstacles.push(Finding::warning(text, "start the job with `datctl run`"));
    }
    let has_entry = decision.is_some_and(|decision| decision.entry.is_ok());
    if has_entry
        && situation.client != Client::Other
        && !asks_for_dapl
        && !is_preloaded()
        && situation.file.path.is_none()
    {
        let text = "with no preload and no dat.conf, Intel MPI gets DAPL only if the job asks for it";
        obstacles.push(Finding::warning(text, "start the job with `datctl run`, or set I_MPI_FABRICS=shm:dapl"));
    }
    if situation.client != Client::Other && !situation.may_pin && !is_waived && (has_entry || !is_preloaded()) {
        let text = format!(
            "Intel MPI will decline DAPL: the locked-memory limit is {} KiB, and it insists on {} MiB",
            bytes >> 10,
            LEAST_LOCKED_BYTES >> 20
        );
        let fix =
            "start the job with `datctl run`, which then takes soft; for RDMA, raise the limit as under Limits above";
        obstacles.push(Finding::fault(text, fix));
    }
    (locked_memory(bytes, !situation.may_pin && is_waived, facts), obstacles)
}
