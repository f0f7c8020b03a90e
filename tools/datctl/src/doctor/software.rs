//! Which libraries, which dat.conf and which settings a program started here would get.

use super::system::{self, origin, use_ours};
use super::{Facts, Finding};
use crate::list::{REGENERATE, hidden_entries, why_empty};
use crate::probe::{self, Library};
use dat_api::{registry_file, settings};
use dat_conf::decision::Situation;
use dat_conf::node::Node;
use dat_conf::{Conf, STANDARD_PATHS, nearest};
use std::path::Path;
use std::time::Duration;

/// A registry that MPI can use.
#[derive(Clone, Copy)]
pub struct Registry {
    pub major: u32,
    pub ours: bool,
}

fn registry(name: &str, required: bool, patience: Duration, facts: &mut Facts) -> (Finding, Option<Registry>) {
    let trouble = if required { Finding::fault } else { Finding::warning };
    let (path, ours, has_handle_conversion, major) = match probe::library(name, patience) {
        Library::Unloadable { error } => {
            return (trouble(format!("programs cannot load {name}: {error}"), use_ours()), None);
        }
        Library::Found { path, ours, has_handle_conversion, major } => (path, ours, has_handle_conversion, major),
    };
    let place = format!("{name} is {path}{}", origin(Path::new(&path)));
    facts.insert(name.into(), format!("{path} ({})", if ours { "udapl" } else { "not udapl" }));
    let finding = match (ours, has_handle_conversion) {
        (true, _) => Finding::ok(format!("{place}: udapl's")),
        (_, true) => Finding::warning(
            format!(
                "{place}: {}'s, or one like it. It needs a dat.conf, and gives no cause for a failure",
                system::PREDECESSOR
            ),
            use_ours(),
        ),
        _ => trouble(
            format!("{place}: another vendor's. It lacks dats_get_ia_handle, which Intel MPI needs"),
            use_ours(),
        ),
    };
    (finding, has_handle_conversion.then_some(Registry { major, ours }))
}

/// Also gives the registry that MPI tries first: `named`, or else DAT 2.0's.
pub fn libraries(
    conf: &Conf,
    node: &Node,
    named: Option<&str>,
    patience: Duration,
    facts: &mut Facts,
) -> (Vec<Finding>, Option<Registry>) {
    let (finding, first) = registry(named.unwrap_or(registry_file(2)), true, patience, facts);
    let mut findings = vec![finding];
    if named.is_none() && conf.listed().iter().any(|entry| entry.key.major == 1) {
        findings.push(registry(registry_file(1), false, patience, facts).0);
    }
    findings.extend(system::other_libraries(conf, node, named.unwrap_or(registry_file(2)), patience, facts));
    (findings, first)
}

pub fn conf(situation: &Situation, facts: &mut Facts) -> Vec<Finding> {
    let conf = &situation.file;
    let Some(path) = &conf.path else {
        facts.insert("dat.conf".into(), "none".into());
        return vec![Finding::ok(format!(
            "there is none, so the {} entries are what this node has",
            conf.entries.len()
        ))];
    };
    let file = path.display();
    let named = if settings::DAT_OVERRIDE.text().is_some() { " (named by DAT_OVERRIDE)" } else { "" };
    facts.insert("dat.conf".into(), format!("{file}{}", if conf.unreadable.is_some() { " (unreadable)" } else { "" }));
    let mut findings = vec![match (&conf.unreadable, conf.listed().len()) {
        (Some(_), _) if conf.is_absent && situation.wanted_stand_in().is_some() => {
            Finding::note(format!("{file}{named} is not there, so the entries are what this node has"))
        }
        (Some(error), _) if path.is_file() => Finding::fault(
            format!("cannot read {file}{named}: {error}"),
            match cfg!(windows) {
                true => "make it a text file that all can read".into(),
                false => format!("make it a text file that all can read: chmod a+r {file}"),
            },
        ),
        (Some(error), _) => Finding::fault(
            format!("cannot read {file}{named}: {error}"),
            if named.is_empty() { REGENERATE } else { "correct or unset DAT_OVERRIDE; the file must be on every node" },
        ),
        (None, 0) => Finding::fault(format!("{file}{named} {}", why_empty(conf)), REGENERATE),
        (None, count) => Finding::ok(format!("{file}{named} is in use{}; entries: {count}", origin(path))),
    }];
    let hidden = STANDARD_PATHS.iter().map(Path::new).filter(|other| other.exists());
    let hidden = hidden.filter(|other| other.canonicalize().ok() != path.canonicalize().ok());
    findings.extend(hidden.map(|other| Finding::note(format!("{} is hidden by {file}", other.display()))));
    findings.extend(hidden_entries(conf).into_iter().map(|text| Finding::warning(text, "rename one, or remove one")));
    findings.extend(conf.bad_lines.iter().map(|bad| {
        Finding::fault(
            format!("{}: {}", conf.place(bad.line), bad.cause),
            "correct the line, which is skipped; see dat.conf(5)",
        )
    }));
    findings
}

fn setting(name: &str, value: &str) -> Finding {
    let text = format!("{name}={value}");
    match settings::ALL.iter().find(|setting| setting.name == name) {
        Some(setting) => match setting.check(value.trim()) {
            Err(fault) if !value.trim().is_empty() => {
                Finding::warning(format!("{text} is ignored: {fault}"), "correct or unset it")
            }
            _ if matches!(setting.values, settings::Values::Ignored) => Finding::note(format!("{text} has no effect")),
            _ => Finding::ok(text),
        },
        None if name.starts_with("I_MPI_") => Finding::ok(text),
        None => match nearest(name, settings::ALL.iter().map(|setting| setting.name)) {
            Some(near) => Finding::warning(format!("{text} is not a setting"), format!("the nearest name is {near}")),
            None => Finding::note(format!("{text} is not a setting, and has no effect")),
        },
    }
}

/// Also under a name that is mistyped.
fn hide_secret(name: String, value: String) -> (String, String) {
    let names = || settings::ALL.iter().map(|setting| setting.name);
    let meant = names().find(|known| *known == name).or_else(|| nearest(&name, names()));
    let is_secret =
        settings::ALL.iter().any(|it| Some(it.name) == meant && matches!(it.values, settings::Values::Secret));
    let shown = if is_secret && !value.trim().is_empty() { "(hidden)".into() } else { value };
    (name, shown)
}

pub fn settings(facts: &mut Facts) -> Vec<Finding> {
    let relevant = |name: &str| {
        let for_intel_mpi = ["DA", "DEVICE", "FABRICS", "FALLBACK", "TCP_NETMASK", "NETMASK", "PORT_RANGE"];
        ["DAT_", "DAPL_"].iter().any(|prefix| name.starts_with(prefix))
            || name.strip_prefix("I_MPI_").is_some_and(|rest| for_intel_mpi.iter().any(|start| rest.starts_with(start)))
    };
    let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let variables = std::env::vars_os().map(|(name, value)| (lossy(name), lossy(value))).filter(|it| relevant(&it.0));
    let given: Facts = variables.map(|(name, value)| hide_secret(name, value)).collect();
    let mut findings: Vec<Finding> = given.iter().map(|(name, value)| setting(name, value)).collect();
    if findings.is_empty() {
        findings.push(Finding::ok("no DAT_ or DAPL_ variable is set"));
    }
    findings.extend((settings::REGISTRATION_CACHE.value() != 0).then(system::registration_cache));
    facts.extend(given);
    findings
}
