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
use dat_conf::Conf;
use dat_conf::intel::Job;
use dat_conf::node::Node;
use serde::Serialize;
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Options {
    /// Try only this entry, and succeed only if it works
    entry: Option<String>,
    /// Succeed only if an entry that uses RDMA works: for a boot script that waits for the fabric
    #[arg(long)]
    rdma: bool,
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
    sections: Vec<Section>,
    entries: Vec<entries::Verdict>,
    facts: Facts,
}

pub fn run(options: &Options, json: bool) -> Result<bool> {
    let (conf, node, patience) = (Conf::load(), Node::inspect(), Duration::from_secs(options.timeout));
    let mut facts = Facts::new();
    let mut sections = Vec::new();
    let mut add = |title, findings| sections.push(Section { title, findings });
    let job = Job::from_environment();
    let (findings, registry) = software::libraries(&conf, &node, job.library.as_deref(), patience, &mut facts);
    let named_registry = job.library.as_deref().zip(registry.map(|registry| registry.major));
    let majors = if job.library.is_some() { registry.iter().map(|it| it.major).collect() } else { vec![2, 1] };
    let mpi = mpi::Setting { job: &job, conf: &conf, majors };
    let is_ours = registry.is_some_and(|registry| registry.ours);
    let (limits, obstacles) = system::limits_and_obstacles(&mpi, &node, is_ours, &mut facts);
    add("Libraries", findings);
    add("dat.conf", software::conf(&conf, &mut facts));
    add("Kernel and devices", hardware::devices(&node, &mut facts));
    add("Addresses", hardware::addresses(&node));
    add("Limits", vec![limits]);
    add("Settings", software::settings(&mut facts));

    let wanted = options.entry.as_deref();
    let verdicts = entries::try_all(&conf, &node, wanted, named_registry, patience);
    add("Entries", entries::findings(&conf, &verdicts, wanted));
    facts.extend(verdicts.iter().map(|it| (format!("entry {} ({})", it.name, it.api), it.outcome.to_string())));

    let mut works = verdicts.iter().any(|verdict| verdict.works() && !(options.rdma && verdict.is_soft()));
    let mut mpi_entry = None;
    if wanted.is_none() {
        let (choice, findings) = mpi.judge(&verdicts, obstacles);
        works &= findings.iter().all(|finding| finding.level != Level::Fault);
        facts.insert("MPI takes".into(), choice.clone().unwrap_or("nothing".into()));
        mpi_entry = choice;
        add("MPI", findings);
    }

    let host = dapl_os::host_name();
    let report = Report { host, works, mpi_entry, sections, entries: verdicts, facts };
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
