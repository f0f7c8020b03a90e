//! `doctor`: the checklist, then each entry, then the verdict.

mod entries;
mod hardware;
mod mpi;
mod software;
#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use crate::output::{BAD, DOUBTFUL, GOOD, HEADING, show};
use anyhow::Result;
use dat_api::settings::DAT_RUN;
use dat_conf::decision::{Client, Reach, Situation, decide, propose};
use dat_conf::intel::{Job, PROVIDER_LIST};
use dat_conf::{Entry, Variables, platform};
use serde::Serialize;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Options {
    /// Try only this entry, and succeed only if it works
    entry: Option<String>,
    /// Succeed only if an entry that uses RDMA works: for a boot script that waits for the fabric
    #[arg(long)]
    rdma: bool,
    /// Settle with the other ranks as a job would: for `mpiexec ... datctl doctor --ranks`
    #[cfg(unix)]
    #[arg(long, conflicts_with = "entry")]
    ranks: bool,
    /// Seconds after which a provider counts as hung
    #[arg(long, default_value_t = 20, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    Note,
    Warning,
    Fault,
}

#[derive(Clone, Serialize)]
pub struct Finding {
    level: Level,
    text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

impl Finding {
    fn ok(text: impl Into<String>) -> Finding {
        Finding { level: Level::Ok, text: text.into(), fix: None }
    }

    fn note(text: impl Into<String>) -> Finding {
        Finding { level: Level::Note, ..Finding::ok(text) }
    }

    fn warning(text: impl Into<String>, fix: impl Into<String>) -> Finding {
        Finding { level: Level::Warning, text: text.into(), fix: Some(fix.into()) }
    }

    fn fault(text: impl Into<String>, fix: impl Into<String>) -> Finding {
        Finding { level: Level::Fault, ..Finding::warning(text, fix) }
    }
}

#[derive(Serialize)]
struct Section {
    title: &'static str,
    findings: Vec<Finding>,
}

/// What should be alike on every node of a job, for `diff`. Addresses and host names are not here.
type Facts = BTreeMap<String, String>;

#[derive(Serialize)]
struct Report {
    host: String,
    works: bool,
    mpi_entry: Option<String>,
    /// The job's entry as a line of dat.conf, with the network and the ports that its ranks would use.
    job_line: Option<String>,
    /// Why a job takes soft, though the node has RDMA.
    without_rdma: Option<String>,
    sections: Vec<Section>,
    entries: Vec<entries::Verdict>,
    facts: Facts,
}

/// What a job gets that names this entry.
fn taken_by_name(name: &str, client: Client) -> Option<Entry> {
    let mut variables = Variables::current();
    variables.set(PROVIDER_LIST, Some(name));
    let situation = Situation::observe(client, variables);
    decide(&situation, &propose(&situation, |_, _| true)).entry.ok().filter(|entry| entry.key.name == name)
}

pub fn run(options: &Options, json: bool) -> Result<bool> {
    let patience = Duration::from_secs(options.timeout);
    let variables = Variables::current();
    // With no sign of a job, as in a boot script, the question is whether the node could serve one.
    let is_about_a_job = variables.has(DAT_RUN.name)
        || system::reach() == Reach::Whole
        || Job::read(&variables).asks_for_dapl()
        || system::peers(options).is_some();
    let reach = if is_about_a_job { system::reach() } else { Reach::Whole };
    let client = if platform::is_in_use(&variables) { Client::Other } else { Client::Intel(reach) };
    let mut situation = Situation::observe(client, variables);
    situation.may_pin |= !is_about_a_job;
    // Most programs join no other job.
    situation.is_self_contained = system::peers(options).is_some();
    let conf = crate::entries::load();
    let file = &situation.file;
    let node = &situation.node;

    let mut facts = Facts::new();
    let library = match situation.replaced_library() {
        Some(major) => Some(dat_api::registry_file(major).into()),
        None => situation.job().library,
    };
    let (library_findings, registry) = software::libraries(&conf, node, library.as_deref(), patience, &mut facts);
    let named_registry = library.as_deref().zip(registry.map(|registry| registry.major));
    let wanted = options.entry.as_deref();
    let verdicts = entries::try_all(&conf, file, node, wanted, named_registry, patience);
    facts.extend(verdicts.iter().map(|it| (format!("entry {} ({})", it.name, it.api), it.outcome.to_string())));

    let known = RefCell::new(verdicts.clone());
    let verdict_of = |entry: &Entry| {
        let found = known.borrow().iter().find(|verdict| verdict.entry == *entry).cloned();
        found.unwrap_or_else(|| {
            let verdict = entries::judge(entry, file, node, named_registry, patience);
            known.borrow_mut().push(verdict.clone());
            verdict
        })
    };
    let majors = if library.is_some() { registry.iter().map(|it| it.major).collect() } else { vec![2, 1] };
    let mpi = mpi::Setting { situation: &situation, majors, verdict_of: &verdict_of };
    let decision = wanted.is_none().then(|| mpi.decide(system::peers(options))).transpose()?;
    let is_ours = registry.is_some_and(|registry| registry.ours);
    let (limits, obstacles) = system::limits_and_obstacles(&situation, decision.as_ref(), is_ours, &mut facts);

    let mut sections = Vec::new();
    let mut add = |title, findings| sections.push(Section { title, findings });
    add("Libraries", library_findings);
    add("dat.conf", software::conf(&situation, &mut facts));
    add("Kernel and devices", hardware::devices(node, &mut facts));
    add("Addresses", hardware::addresses(node));
    add("Limits", vec![limits]);
    add("Settings", software::settings(&mut facts));
    add("Entries", entries::findings(&conf, &verdicts, wanted));

    let mut works =
        verdicts.iter().any(|verdict| verdict.works() && !(options.rdma && verdict.entry.is_without_rdma()));
    let mut mpi_entry = None;
    if let Some(decision) = &decision {
        let (choice, findings) = mpi.judge(decision, obstacles);
        works &= findings.iter().all(|finding| finding.level != Level::Fault);
        facts.insert("MPI takes".into(), choice.clone().unwrap_or("nothing".into()));
        mpi_entry = choice;
        add("MPI", findings);
    }

    let host = dapl_os::host_name();
    let taken = match wanted {
        Some(name) => taken_by_name(name, client).or_else(|| Some(verdicts.first()?.entry.clone())),
        None => decision.as_ref().and_then(|decision| decision.entry.clone().ok()),
    };
    let job_line = taken.map(|entry| entry.to_string());
    let without_rdma = decision.and_then(|decision| decision.without_rdma);
    let report = Report { host, works, mpi_entry, job_line, without_rdma, sections, entries: verdicts, facts };
    show(json, &report, &report.sections.iter().map(render).collect::<Vec<_>>().join("\n")).map(|()| works)
}

fn render(section: &Section) -> String {
    let mut text = format!("{HEADING}{}{HEADING:#}\n", section.title);
    for finding in &section.findings {
        let (style, label) = match finding.level {
            Level::Ok => (GOOD, "ok"),
            Level::Note => (Default::default(), "note"),
            Level::Warning => (DOUBTFUL, "warn"),
            Level::Fault => (BAD, "FAIL"),
        };
        text += &format!("  {style}{label:4}{style:#}  {}\n", finding.text.replace('\n', "\n        "));
        text.extend(finding.fix.iter().map(|fix| format!("        fix: {fix}\n")));
    }
    text
}
