//! One verdict for each entry, and the entry that MPI will take.

use super::{Finding, Level, hardware, software};
use crate::output::some_of;
use crate::probe::{self, Trial};
use dat_conf::node::{Interface, Node, Port};
use dat_conf::{Conf, Entry, Key, Provider, nearest};
use serde::Serialize;
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

const PROBES_AT_ONCE: usize = 4;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Works,
    /// The node lacks the hardware.
    Absent,
    Fails,
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(["works", "absent", "fails"][*self as usize])
    }
}

#[derive(Serialize)]
pub struct Verdict {
    pub name: String,
    pub api: String,
    pub outcome: Outcome,
    #[serde(flatten)]
    finding: Finding,
    #[serde(skip)]
    entry: Entry,
    #[serde(skip)]
    opens: bool,
}

impl Verdict {
    pub fn works(&self) -> bool {
        self.outcome == Outcome::Works
    }

    pub fn is_soft(&self) -> bool {
        self.entry.provider() == Some(Provider::Soft)
    }
}

/// The interface and the port that an entry's parameters name, where this node has them.
fn hardware_of<'a>(entry: &Entry, node: &'a Node) -> (Option<&'a Interface>, Option<&'a Port>) {
    let mut words = entry.params.split(' ');
    let first = words.next().unwrap_or_default();
    if matches!(entry.provider(), Some(Provider::Scm | Provider::Ucm)) {
        let number = words.next().and_then(|word| word.parse().ok()).unwrap_or(1);
        return (None, node.ports.iter().find(|port| port.device == first && port.number == number));
    }
    let has_address = |it: &&Interface| first.parse::<IpAddr>().is_ok_and(|address| it.addresses.contains(&address));
    let interface = node.interface(first).or(node.interfaces.iter().find(has_address));
    let port = interface.and_then(|it| node.ports.iter().find(|port| port.interfaces.contains(&it.name)));
    (interface, port.filter(|_| entry.provider() == Some(Provider::Cma)))
}

/// Why an entry for one of the known providers names nothing here, if that is so.
fn absence(entry: &Entry, node: &Node) -> Option<Finding> {
    if entry.is_for_xeon_phi() {
        return Some(Finding::fault("it is for Xeon Phi cards, which have no provider here", "use another entry"));
    }
    let (kind, present): (_, Vec<String>) = match (entry.provider()?, hardware_of(entry, node)) {
        (Provider::Scm | Provider::Ucm, (_, None)) => {
            ("RDMA port", node.ports.iter().map(|port| format!("{} {}", port.device, port.number)).collect())
        }
        (Provider::Cma, (_, None)) => {
            ("RDMA interface", node.ports.iter().flat_map(|port| port.interfaces.clone()).collect())
        }
        (Provider::Soft, (None, _)) => ("interface", node.interfaces.iter().map(|it| it.name.clone()).collect()),
        _ => return None,
    };
    let fix = match present.is_empty() {
        true => "load the adapter's kernel module, or use a soft entry".into(),
        false => format!("name one that it has: {}; `datctl conf` prints entries for them", some_of(&present, 6)),
    };
    Some(Finding::fault(format!("this node has no {kind} \"{}\"", entry.params), fix))
}

/// A fault of the node that would stop this entry.
fn obstacle(entry: &Entry, node: &Node) -> Option<Finding> {
    let (interface, port) = hardware_of(entry, node);
    let by_provider = |port| match entry.provider()? {
        Provider::Cma => hardware::connection_manager_fault(),
        _ => hardware::partition_fault(port),
    };
    let of_port = |port: &Port| hardware::verbs_fault(&port.device).or(hardware::port_fault(port));
    port.and_then(of_port).or(interface.and_then(hardware::interface_fault)).or(port.and_then(by_provider))
}

/// The fix for a cause that lies in the entry or its library.
fn fix_for(entry: &Entry, cause: &str) -> String {
    let ours = || Provider::ALL.iter().filter_map(|provider| provider.library(entry.key.major));
    let file = entry.library.rsplit(['/', '\\']).next().unwrap_or_default();
    let mentions = |words: &[&str]| words.iter().any(|word| cause.contains(word));
    if mentions(&["cannot load the registry", "registry lacks"]) {
        software::use_ours()
    } else if mentions(&["cannot load its library", "not a DAT provider", "did not register", "NOT_REGISTERED"]) {
        match nearest(file, ours()) {
            Some(near) if near != entry.library => format!("the nearest library is {near}; put that in the entry"),
            Some(_) => software::use_ours(),
            None => format!("install that library, or name one of {}", ours().collect::<Vec<_>>().join(", ")),
        }
    } else if mentions(&["lmr_create", "locked", "MEMLOCK"]) {
        "raise the locked-memory limit (RLIMIT_MEMLOCK), as under Limits above".into()
    } else if mentions(&["libibverbs", "librdmacm"]) {
        "install rdma-core, with the driver for this device (Debian: ibverbs-providers)".into()
    } else {
        format!("check the parameters \"{}\"; DAPL_DBG_TYPE=0xffff in any program traces each step", entry.params)
    }
}

fn judge(entry: &Entry, node: &Node, patience: Duration) -> Verdict {
    let api = crate::list::api(entry);
    let verdict = |outcome, opens, finding| Verdict {
        name: entry.key.name.clone(),
        api: api.clone(),
        outcome,
        finding,
        entry: entry.clone(),
        opens,
    };
    if !["2.0", "1.2"].contains(&api.as_str()) {
        let text = format!("it is for DAT {api}, and programs ask for 2.0 or 1.2");
        return verdict(Outcome::Fails, false, Finding::fault(text, "make its API version u2.0, with a 2.0 library"));
    }
    let (trial, remarks) = probe::entry(&entry.key, patience);
    let (opens, said_absent, mut cause) = match trial {
        Ok(Trial::Works) => return verdict(Outcome::Works, true, Finding::ok("opens, connects and moves data")),
        Ok(Trial::CannotOpen { absent, cause }) => (false, absent, cause),
        Ok(Trial::CannotTransfer { cause }) => (true, false, format!("it opens, but {cause}")),
        Err(death) => {
            let fix = "remove the entry, since MPI tries every one, or give it one of our libraries";
            return verdict(Outcome::Fails, false, Finding::fault(format!("{} {death}", entry.library), fix));
        }
    };
    // Another maker's library gives only a status, so the node's own hardware has to tell.
    let gave_no_cause = cause.contains("dat_ia_open gave") || cause.contains("its provider answered");
    if let Some(finding) = absence(entry, node).filter(|_| said_absent || gave_no_cause) {
        return verdict(Outcome::Absent, false, finding);
    }
    // The registry repeats the bad lines in every process, and those are listed already.
    if let Some(remark) = remarks.lines().rfind(|line| !line.contains(" skipped") && !line.trim().is_empty()) {
        cause += &format!("\nit printed: {}", remark.trim());
    }
    let in_library = cause.contains("cannot load");
    let finding = match obstacle(entry, node).filter(|_| !in_library) {
        Some(found) => Finding { text: format!("{}\nthe provider says: {cause}", found.text), ..found },
        None => Finding::fault(&cause, fix_for(entry, &cause)),
    };
    verdict(Outcome::Fails, opens, finding)
}

pub fn try_all(conf: &Conf, node: &Node, wanted: Option<&str>, patience: Duration) -> Vec<Verdict> {
    let mut entries = conf.listed();
    entries.retain(|entry| wanted.is_none_or(|name| entry.key.name == name));
    let judge_together = |some: &[&Entry]| -> Vec<Verdict> {
        std::thread::scope(|scope| {
            let threads: Vec<_> = some.iter().map(|entry| scope.spawn(|| judge(entry, node, patience))).collect();
            threads.into_iter().map(|thread| thread.join().expect("judging does not panic")).collect()
        })
    };
    entries.chunks(PROBES_AT_ONCE).flat_map(judge_together).collect()
}

fn miss(conf: &Conf, name: &str, major: u32) -> Finding {
    let key = Key { name: name.into(), major, minor: if major == 1 { 2 } else { 0 }, thread_safe: false };
    Finding::fault(
        format!("{name}: {}", conf.explain_miss(&key)),
        "use a name from `datctl list`, or correct the entry",
    )
}

pub fn findings(conf: &Conf, verdicts: &[Verdict], wanted: Option<&str>) -> Vec<Finding> {
    let (folded, shown): (Vec<_>, Vec<_>) =
        verdicts.iter().partition(|it| it.outcome == Outcome::Absent && wanted.is_none());
    let labelled = |it: &&Verdict| Finding {
        text: format!("{} (DAT {}): {}", it.name, it.api, it.finding.text),
        ..it.finding.clone()
    };
    let mut findings: Vec<Finding> = shown.iter().map(labelled).collect();
    if !folded.is_empty() {
        let names: Vec<&String> = folded.iter().map(|verdict| &verdict.name).collect();
        findings.push(Finding::note(format!("for hardware that this node lacks: {}", some_of(&names, 3))));
    }
    let usual = |verdict: &Verdict| verdict.api == "2.0" && !verdict.entry.key.thread_safe;
    match wanted {
        Some(name) if verdicts.is_empty() => findings.push(miss(conf, name, 2)),
        Some(name) if !verdicts.iter().any(usual) => {
            findings.push(Finding { level: Level::Warning, ..miss(conf, name, 2) })
        }
        Some(name) if verdicts.iter().all(|verdict| verdict.api != "1.2") => {
            findings.push(Finding::note(miss(conf, name, 1).text))
        }
        None if verdicts.is_empty() => findings.push(Finding::note("there are none")),
        _ => {}
    }
    findings
}

/// Intel MPI takes the entry that it is given. Otherwise it takes the first ucm that opens, else scm, else cma, else
/// the first of any kind.
pub fn mpi_choice(conf: &Conf, verdicts: &[Verdict]) -> (Option<String>, Vec<Finding>) {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let major = if variable("I_MPI_DAT_LIBRARY").is_some_and(|library| library.contains("libdat.so")) { 1 } else { 2 };
    let mut visible = verdicts.iter().filter(|it| it.entry.key.major == major && !it.entry.key.thread_safe);
    let named = variable("I_MPI_DAPL_PROVIDER").or(variable("I_MPI_DAPL_PROVIDER_LIST"));
    let no_entry_fix = match &conf.path {
        Some(_) if verdicts.iter().all(|verdict| verdict.outcome == Outcome::Absent) => {
            "add the lines that `datctl conf` prints to dat.conf, or remove the file"
        }
        _ => "mend a fault above",
    };
    let choice = match named.as_ref().and_then(|list| list.split(',').next()) {
        Some(name) => visible.find(|verdict| verdict.name == name).ok_or_else(|| miss(conf, name, major)),
        None => {
            (visible.filter(|verdict| verdict.opens).min_by_key(|it| it.entry.provider().unwrap_or(Provider::Soft)))
                .ok_or_else(|| Finding::fault(format!("MPI will find no DAT {major} entry that opens"), no_entry_fix))
        }
    };
    let cache =
        "if Intel MPI 2017.0 delivers wrong data, set I_MPI_DAPL_TRANSLATION_CACHE=0: its own cache is at fault";
    let mut findings = vec![Finding::note(cache)];
    let verdict = match choice {
        Ok(verdict) => verdict,
        Err(finding) => return (None, [findings, vec![finding]].concat()),
    };
    if verdict.is_soft()
        && ["", "lo", "127.0.0.1"].contains(&verdict.entry.params.split(' ').next().unwrap_or_default())
    {
        findings.push(Finding::note(
            "this entry reaches one host only; between hosts, name a soft entry that is on a network",
        ));
    }
    let text = format!("MPI will take {}", verdict.name);
    findings.push(match verdict.works() {
        true => Finding::ok(text),
        false => Finding::fault(format!("{text}, which fails"), "mend it, or name another in I_MPI_DAPL_PROVIDER"),
    });
    (Some(verdict.name.clone()), findings)
}
