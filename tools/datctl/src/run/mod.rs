//! `run`: prepares the environment, and becomes the command.

#[cfg_attr(windows, path = "batch.rs")]
mod print;
#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;
mod tuning;

use crate::output::{plain, show};
use crate::probe::{self, Trial};
use anyhow::Result;
use dapl_os::place;
use dat_api::settings::{DAT_RUN_TUNE, DAT_STAND_IN, SOFT_KEY};
use dat_conf::node::Node;
use dat_conf::{Conf, Key, Provider, intel, rails};
use std::collections::{BTreeMap, BTreeSet};
use std::env::{join_paths, split_paths, var_os};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

pub use system::*;

const FABRICS: &str = "shm:dapl";
/// For each RDMA entry that is tried.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Options {
    /// Let a name whose hardware is gone fail, instead of serving it with the best entry that works
    #[arg(long)]
    strict: bool,
    /// Use all suitable ports of the node at once, under whichever name the job asks for
    #[arg(long, conflicts_with = "strict")]
    rails: bool,
    /// Print the settings instead, for ranks that a scheduler starts
    #[arg(long, value_name = "FORMAT", num_args = 0..=1, default_missing_value = print::USUAL, conflicts_with = "command")]
    print: Option<print::Format>,
    /// The command and its arguments, such as: mpiexec -n 64 ./solver
    #[arg(required_unless_present = "print", trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

enum Change {
    Prepend(&'static str, OsString),
    #[cfg(unix)]
    Append(&'static str, OsString),
    Set(&'static str, OsString),
    /// Printed, it gives way to what the user has set by then.
    Suggest(&'static str, &'static str),
    Unset(&'static str),
    /// Sets [`FABRICS`], and notes that the user did not.
    ChooseFabrics,
    /// Printed settings must not hold the key, so they ask this program for it.
    AskForKey(OsString),
}

/// The best entry that works here, and then its provider for nodes whose devices have other names.
pub fn choose_stand_in(environment: &Environment) -> Option<String> {
    let candidates =
        Conf::load_plainly().stand_in_candidates(&Node::inspect(), intel::Job::from_environment().datagrams);
    let mut tried = BTreeSet::new();
    candidates.into_iter().find_map(|entry| {
        let (name, provider) = (&entry.key.name, entry.provider()?);
        let setting = format!("{name},{}", provider.name());
        let mut environment = environment.clone();
        environment.insert(DAT_STAND_IN.name, Some(setting.clone().into()));
        let moves_data = || matches!(probe::entry(&entry.key, None, &environment, PATIENCE).0, Ok(Trial::Works));
        let works =
            provider == Provider::Soft || (may_pin() && tried.insert((provider, entry.params.clone())) && moves_data());
        works.then_some(setting)
    })
}

/// The rails of the provider that would stand in, if they work together.
fn choose_rails(stand_in: Option<&str>, mut environment: Environment) -> Option<String> {
    let best = stand_in.and_then(|it| it.rsplit(',').next()).and_then(Provider::named).unwrap_or(Provider::Soft);
    let interfaces = dapl_os::interfaces().unwrap_or_default();
    let setting = rails::choose(best, &Node::inspect(), place::rail_subnets(&interfaces, place::outward(&interfaces)));
    let Some(setting) = setting else {
        eprintln!("datctl: this node has no two ports that {} can use as rails, so the job takes one", best.name());
        return None;
    };
    environment.extend([(DAT_STAND_IN.name, Some(rails::NAME.into())), (rails::SETTING, Some(setting.clone().into()))]);
    let works = matches!(probe::entry(&Key::usual(rails::NAME, 2), None, &environment, PATIENCE).0, Ok(Trial::Works));
    if !works {
        let setting = plain(&setting);
        eprintln!("datctl: the rails ({setting}) do not work together, so the job takes one; run `datctl doctor`");
    }
    works.then_some(setting)
}

/// Variables and their new values.
pub type Environment = BTreeMap<&'static str, Option<OsString>>;

fn apply(changes: &[Change]) -> Environment {
    let joined = |name, item: &OsString, first: bool| {
        let old = var_os(name).unwrap_or_default();
        let mut items: Vec<PathBuf> =
            split_paths(&old).filter(|it| !old.is_empty() && it.as_os_str() != item).collect();
        items.insert(if first { 0 } else { items.len() }, item.into());
        Some(join_paths(items).unwrap_or(old))
    };
    let mut environment = Environment::new();
    for change in changes {
        match change {
            Change::Prepend(name, item) => environment.extend([(*name, joined(name, item, true))]),
            #[cfg(unix)]
            Change::Append(name, item) => environment.extend([(*name, joined(name, item, false))]),
            Change::Set(name, value) => environment.extend([(*name, Some(value.clone()))]),
            Change::Suggest(name, value) => environment.extend([(*name, Some(value.into()))]),
            Change::Unset(name) => environment.extend([(*name, None)]),
            Change::AskForKey(_) => {}
            Change::ChooseFabrics => {
                environment.extend([intel::FABRICS, intel::LAUNCHER_FABRICS].map(|name| (name, Some(FABRICS.into()))))
            }
        }
    }
    environment
}

pub fn set_environment(command: &mut Command, environment: &Environment) {
    for (name, value) in environment {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
}

pub fn run(options: &Options, json: bool) -> Result<bool> {
    let mut changes = library_changes()?;
    let mut stand_in =
        (!options.strict).then(|| DAT_STAND_IN.text().or_else(|| choose_stand_in(&apply(&changes)))).flatten();
    let mut chosen_rails = std::env::var(rails::SETTING).ok();
    if options.rails
        && stand_in.as_deref() != Some(rails::NAME)
        && let Some(setting) = choose_rails(stand_in.as_deref(), apply(&changes))
    {
        changes.push(Change::Set(rails::SETTING, setting.clone().into()));
        (stand_in, chosen_rails) = (Some(rails::NAME.into()), Some(setting));
    }
    if DAT_RUN_TUNE.value() != 0 {
        let tuning = tuning::settings(stand_in.as_deref(), chosen_rails.as_deref());
        changes.extend(tuning.into_iter().map(|(name, value)| Change::Suggest(name, value)));
    }
    if options.strict {
        changes.push(Change::Unset(DAT_STAND_IN.name));
    }
    changes.extend(stand_in.map(|setting| Change::Set(DAT_STAND_IN.name, setting.into())));
    let is_ours = var_os(intel::FABRICS).is_none_or(|value| Some(value) == var_os(intel::LAUNCHER_FABRICS));
    if is_ours && intel::OTHER_FABRIC_SETTINGS.iter().all(|name| var_os(name).is_none()) {
        changes.push(Change::ChooseFabrics);
    }

    let Some((program, arguments)) = options.command.split_first() else {
        if json {
            let text = |value: Option<OsString>| value.map(|value| value.to_string_lossy().into_owned());
            let values: BTreeMap<_, _> = apply(&changes).into_iter().map(|(name, value)| (name, text(value))).collect();
            return show(true, &values, "").map(|()| true);
        }
        changes.push(Change::AskForKey(std::env::current_exe()?.into()));
        return print::print(options.print.unwrap_or_default(), &changes).map(|()| true);
    };
    if var_os(SOFT_KEY.name).is_none() {
        changes.extend(crate::key::get()?.map(|key| Change::Set(SOFT_KEY.name, key.into())));
    }
    let mut command = Command::new(program);
    set_environment(command.args(arguments), &apply(&changes));
    let error = turn_into(&mut command);
    eprintln!("datctl: cannot run {program:?}: {error}");
    // As a shell does.
    std::process::exit(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 })
}
