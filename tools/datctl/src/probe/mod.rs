//! Whatever runs a library's code runs in a child process, so that a crash or a hang is only a finding.

pub mod attributes;
#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;
mod transfer;

use crate::run::{Environment, set_environment};
use anyhow::{Context, Result};
use dat_api::registry_file;
use dat_api::settings::{ADMIT, DAT_OVERRIDE, DAT_RUN_SUMMARY, DAT_STAND_IN};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{Read, Seek, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use system::Loaded;

pub use system::{named_file, scratch_file};

/// The most of a child's own messages that are kept.
const MAX_REMARK_BYTES: u64 = 4096;
/// For an entry that a rank is waiting for.
const RANKS_PATIENCE: Duration = Duration::from_secs(20);

#[derive(clap::Subcommand)]
pub enum Request {
    Library { name: String },
    Entry { major: u32, minor: u32, thread_safe: u32, name: String, registry: String },
    Query { name: String, registry: String },
    Info { name: String },
}

#[derive(Serialize, Deserialize)]
pub enum Library {
    Unloadable { error: String },
    Found { path: String, ours: bool, has_handle_conversion: bool, major: u32 },
}

#[derive(Serialize, Deserialize)]
pub enum Trial {
    Works,
    CannotOpen { absent: bool, cause: String },
    CannotTransfer { cause: String },
}

pub fn library(name: &str, patience: Duration) -> Library {
    ask(&["library", "--", name], &Environment::new(), patience)
        .0
        .unwrap_or_else(|error| Library::Unloadable { error: format!("it {error}") })
}

/// What happened to an entry, or how the child died; and what it printed meanwhile.
pub type Attempt = (Result<Trial, String>, String);

/// Tries the entry that has this key in dat.conf, or on the node.
pub fn entry(key: &dat_conf::Key, registry: Option<&str>, patience: Duration) -> Attempt {
    entry_with(key, registry, Environment::new(), patience)
}

/// The same for an entry that is in no file.
pub fn entry_alone(alone: &dat_conf::Entry, registry: Option<&str>, patience: Duration) -> Attempt {
    match named_file().and_then(|(mut file, path)| writeln!(file, "{alone}").map(|()| (file, path))) {
        Ok((_file, path)) => {
            entry_with(&alone.key, registry, [(DAT_OVERRIDE.name, Some(path.into()))].into(), patience)
        }
        Err(error) => (Err(format!("could not be tried: {error}")), String::new()),
    }
}

/// The entry on a line of dat.conf, as one of DAT 2.0. Each provider of ours connects in the same way under both versions.
pub fn entry_for_dat2(line: &str) -> Result<dat_conf::Entry> {
    let mut entry = dat_conf::parse(line.as_bytes()).0.pop().context("that is no entry")?;
    if let Some(library) = entry.provider().and_then(|it| it.library(2)).filter(|_| entry.key.major == 1) {
        entry.library = library.into();
        entry.key = dat_conf::Key::usual(&entry.key.name, 2);
    }
    Ok(entry)
}

/// Has this process's registry list this entry alone, for as long as the result is kept, with nothing in the environment
/// that would change it.
///
/// # Safety
/// No other thread uses the environment.
pub unsafe fn make_only_entry(entry: &dat_conf::Entry) -> Result<impl Sized + use<>> {
    let (mut file, path) = named_file()?;
    writeln!(file, "{entry}")?;
    let of_mpi =
        std::env::vars_os().map(|(name, _)| name).filter(|name| name.as_encoded_bytes().starts_with(b"I_MPI_"));
    let unwanted: Vec<_> =
        of_mpi.chain([DAT_STAND_IN.name, DAT_RUN_SUMMARY.name, "PMI_RANK"].map(Into::into)).collect();
    // SAFETY: the caller's promise.
    unsafe {
        for name in unwanted {
            std::env::remove_var(name);
        }
        std::env::set_var(DAT_OVERRIDE.name, path);
        // The ends get each other's addresses from us, as ranks do from their MPI, so they need no shared key file.
        std::env::set_var(ADMIT.name, "job");
    }
    Ok(file)
}

fn entry_with(
    key: &dat_conf::Key,
    registry: Option<&str>,
    mut environment: Environment,
    patience: Duration,
) -> Attempt {
    let [major, minor, thread_safe] = [key.major, key.minor, key.thread_safe.into()].map(|number| number.to_string());
    let registry = registry.unwrap_or(registry_file(key.major));
    // The child is to open this very entry, and needs no key file to call itself.
    environment.extend([(DAT_STAND_IN.name, None), (ADMIT.name, Some("job".into()))]);
    ask(&["entry", "--", &major, &minor, &thread_safe, &key.name, registry], &environment, patience)
}

/// Tries an entry on the libraries that were installed with this program.
pub fn moves_data(entry: &dat_conf::Entry, patience: Duration) -> bool {
    let registry = crate::run::library_folder().map(|folder| folder.join(registry_file(entry.key.major)));
    let registry = registry.ok().map(|path| path.to_string_lossy().into_owned());
    matches!(entry_alone(entry, registry.as_deref(), patience).0, Ok(Trial::Works))
}

pub fn try_for_rank(line: &str) -> Result<bool> {
    let entry = dat_conf::parse(line.as_bytes()).0.pop().context("that is no entry")?;
    let works = moves_data(&entry, RANKS_PATIENCE);
    if works {
        write!(std::io::stdout(), "{}", dat_conf::decision::trial::WORKS)?;
    }
    Ok(works)
}

/// Whether a process lives through asking a DAT 2.0 entry for its attributes, as MPI does when it has no name.
pub fn survives_query(name: &str, registry: Option<&str>, patience: Duration) -> bool {
    ask::<()>(
        &["query", "--", name, registry.unwrap_or(registry_file(2))],
        &[(DAT_STAND_IN.name, None)].into(),
        patience,
    )
    .0
    .is_ok()
}

/// What the entry can do, or why it does not open.
pub fn info(name: &str, patience: Duration) -> Result<attributes::Info, String> {
    let (answer, remarks) =
        ask(&["info", "--", name], &crate::run::library_environment().unwrap_or_default(), patience);
    let cause = |error: String| remarks.lines().next().map_or(error, str::to_owned);
    answer.map_err(|error| format!("it {error}")).and_then(|answer: Result<_, String>| answer.map_err(cause))
}

/// The start of what a process has printed into this file.
pub fn read_remarks(mut file: &std::fs::File) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MAX_REMARK_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn ask<T: DeserializeOwned>(
    arguments: &[&str],
    environment: &Environment,
    patience: Duration,
) -> (Result<T, String>, String) {
    let mut remarks = String::new();
    let mut run = || -> std::io::Result<Result<T, String>> {
        // Files, not pipes: neither a flood of output nor a grandchild that keeps them open can block us.
        let mut answer = scratch_file()?;
        let chatter = scratch_file()?;
        let mut command = Command::new(std::env::current_exe()?);
        // What a probe moves is not the job's.
        set_environment(command.env_remove(DAT_RUN_SUMMARY.name), environment);
        let mut child = (command.arg("probe").args(arguments))
            .stdin(Stdio::null())
            .stdout(answer.try_clone()?)
            .stderr(chatter.try_clone()?)
            .spawn()?;
        let began = Instant::now();
        let status = loop {
            match child.try_wait()? {
                Some(status) => break status,
                None if began.elapsed() < patience => std::thread::sleep(Duration::from_millis(5)),
                // It is not waited for: a process stuck in a driver may never die.
                None => return child.kill().map(|()| Err(format!("hung for {} s", patience.as_secs()))),
            }
        };
        answer.rewind()?;
        remarks = read_remarks(&chatter)?;
        Ok(match system::has_crashed(status) {
            true => Err(format!("crashed ({status})")),
            false => serde_json::from_reader(answer).map_err(|_| format!("ended the process ({status})")),
        })
    };
    let outcome = run().unwrap_or_else(|error| Err(format!("could not be tried: {error}")));
    (outcome, remarks)
}

/// The child's side.
pub fn answer(request: &Request) -> Result<()> {
    let answer = system::become_probe()?;
    Ok(match *request {
        Request::Library { ref name } => serde_json::to_writer(answer, &identify(name)),
        Request::Entry { major, minor, thread_safe, ref name, ref registry } => {
            serde_json::to_writer(answer, &transfer::try_entry(registry, name, major, minor, thread_safe))
        }
        Request::Info { ref name } => serde_json::to_writer(answer, &attributes::of(name).map_err(|it| it.to_string())),
        Request::Query { ref name, ref registry } => {
            transfer::query(registry, name);
            serde_json::to_writer(answer, &())
        }
    }?)
}

impl Loaded {
    fn has(&self, name: &std::ffi::CStr) -> bool {
        // SAFETY: the function is never called.
        unsafe { self.function::<fn()>(name) }.is_some()
    }
}

fn identify(name: &str) -> Library {
    match Loaded::open(name) {
        Err(error) => Library::Unloadable { error },
        Ok(library) => Library::Found {
            path: library.path(),
            ours: library.has(c"udapl_open_failure"),
            has_handle_conversion: library.has(c"dats_get_ia_handle"),
            major: library.major(),
        },
    }
}
