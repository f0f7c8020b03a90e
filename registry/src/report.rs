//! What the registry tells the user.
//!
//! Programs try entries in turn, so a failed open is no news while another may yet work. The causes are kept, and
//! printed once it is plain that none will: when every entry has failed, or when the process exits.

use crate::state::Global;
use crate::{MAJOR, providers};
use dat_api::trace::registry::{ERROR, GENERAL, LOADING};
use dat_api::{private, settings, trace};
use dat_conf::node::Node;
use dat_conf::{Conf, Key, Provider};
use std::ffi::c_char;
use std::fmt::Arguments;

/// The most lines of one kind that a process prints.
const MAX_LINES: usize = 12;
/// The most failures that are remembered.
const MAX_FAILURES: usize = 1024;
/// The variables in which an Intel MPI job names its entries.
const MPI_CHOICES: [&str; 3] = ["I_MPI_DAPL_PROVIDER", "I_MPI_DAPL_PROVIDER_LIST", "I_MPI_DAPL_UD_PROVIDER"];

#[derive(Clone, PartialEq)]
pub struct Failure {
    /// The node lacks the entry's hardware, which is normal.
    pub absent: bool,
    pub cause: String,
}

impl Failure {
    pub fn fault(cause: String) -> Failure {
        Failure { absent: false, cause }
    }

    pub fn absent(cause: String) -> Failure {
        Failure { absent: true, cause }
    }
}

#[derive(Default)]
struct History {
    /// Each distinct failure, in order.
    failures: Vec<(String, Failure)>,
    /// How many of them have been printed.
    printed: usize,
    last: Option<Failure>,
    listed: bool,
    /// An open or a query has worked, so failures to come are not the whole story.
    queried: bool,
    opened: bool,
    /// A real open, not just a query, has failed.
    open_failed: bool,
    /// The program asks for causes and shows them itself.
    silent: bool,
}

static HISTORY: Global<History> = Global::new();

pub fn after_fork() {
    HISTORY.abandon();
}

/// Prints something that the user must see. Intel MPI sets `DAT_DBG_DEST=0` by itself, so that does not silence it.
fn tell(text: Arguments) {
    match settings::DAT_DBG_DEST.value() {
        _ if !trace::enabled(ERROR) => {}
        0 => trace::print_to_standard_error(text),
        _ => trace::print(text),
    }
}

pub fn conf_problems(conf: &Conf) {
    let Some(path) = conf.path.as_ref().map(|path| path.display()) else {
        return trace!(LOADING, "DAT registry: there is no dat.conf; this node has {} entries", conf.entries.len());
    };
    trace!(LOADING, "DAT registry: {path} has {} entries", conf.entries.len());
    if let Some(error) = &conf.unreadable {
        tell(format_args!("DAT: cannot read {path}: {error}"));
    }
    for bad in conf.bad_lines.iter().take(MAX_LINES) {
        tell(format_args!("{path}:{}: {}; the line is skipped", bad.line, bad.cause));
    }
    if conf.bad_lines.len() > MAX_LINES {
        tell(format_args!(
            "{path}: {} more lines are skipped; `datctl doctor` lists them",
            conf.bad_lines.len() - MAX_LINES
        ));
    }
}

/// A program is about to choose. Intel MPI gives up without any open if the name that it was given is not listed.
pub fn listed() {
    if std::mem::replace(&mut HISTORY.lock().listed, true) {
        return;
    }
    let conf = providers::conf();
    for name in mpi_choices() {
        let key = Key { name, major: MAJOR, minor: if MAJOR == 1 { 2 } else { 0 }, thread_safe: false };
        if !conf.listed().iter().any(|entry| entry.key.name == key.name && entry.key.major == key.major) {
            open_failed(&key, Failure::fault(conf.explain_miss(&key)));
        }
    }
}

fn mpi_choices() -> Vec<String> {
    if std::env::var_os("PMI_RANK").is_none() {
        return Vec::new();
    }
    let lists = MPI_CHOICES.iter().filter_map(|variable| std::env::var(variable).ok());
    lists
        .flat_map(|list| list.split(',').filter(|name| !name.is_empty()).map(String::from).collect::<Vec<_>>())
        .collect()
}

pub fn queried() {
    HISTORY.lock().queried = true;
}

pub fn query_failed(key: &Key, failure: Failure) {
    trace!(GENERAL, "DAT registry: cannot open {}: {}", key.name, failure.cause);
    let conf = providers::conf();
    let mut history = HISTORY.lock();
    history.last = Some(failure.clone());
    if conf.unreadable.is_some() {
        return; // That has been reported, and is the whole explanation.
    }
    let record = (key.name.clone(), failure);
    if history.failures.len() < MAX_FAILURES && !history.failures.contains(&record) {
        history.failures.push(record);
    }
    let has_failed = |name: &String| history.failures.iter().any(|(failed, _)| failed == name);
    let mut candidates = conf.listed().into_iter().filter(|entry| entry.key.major == key.major);
    if candidates.all(|entry| has_failed(&entry.key.name)) {
        history.explain();
    }
}

pub fn open_failed(key: &Key, failure: Failure) {
    let mut history = HISTORY.lock();
    let is_news =
        !failure.absent && !history.failures.iter().any(|(name, known)| *name == key.name && *known == failure);
    if history.opened && is_news && !history.silent {
        tell(format_args!("DAT: cannot open {}: {}", key.name, failure.cause));
    }
    history.open_failed = true;
    drop(history);
    query_failed(key, failure);
}

pub fn opened(key: &Key, provider: Option<Provider>) {
    let discovered_soft = provider == Some(Provider::Soft) && providers::conf().path.is_none();
    let mut history = HISTORY.lock();
    let first = !std::mem::replace(&mut history.opened, true);
    let by_default = || history.listed && !mpi_choices().contains(&key.name);
    let speaks_for_node = || std::env::var("MPI_LOCALRANKID").map_or(true, |rank| rank == "0");
    if first && discovered_soft && by_default() && speaks_for_node() && !history.silent {
        let node = Node::inspect();
        let failed = history.failures.first().map(|(name, failure)| format!("{name} failed: {}", failure.cause));
        let inactive = (node.ports.first().filter(|_| !node.ports.iter().any(|port| port.is_active())))
            .map(|port| format!("{} port {} is {}", port.device, port.number, port.state));
        if let Some(why) = inactive.or(failed).filter(|_| !node.ports.is_empty()) {
            tell(format_args!("DAT: using {}, without RDMA, because {why}. Run `datctl doctor`.", key.name));
        }
    }
}

impl History {
    /// Prints the failures that have not been printed, unless an open has worked.
    fn explain(&mut self) {
        let unprinted = &self.failures[self.printed..];
        if self.opened || self.silent || unprinted.is_empty() {
            return;
        }
        let (absent, faults): (Vec<_>, Vec<_>) = unprinted.iter().partition(|(_, failure)| failure.absent);
        let (shown, folded) = if absent.len() > 2 { (faults, absent) } else { (unprinted.iter().collect(), vec![]) };
        for (name, failure) in shown.iter().take(MAX_LINES) {
            tell(format_args!("DAT: cannot open {name}: {}", failure.cause));
        }
        if shown.len() > MAX_LINES {
            tell(format_args!("DAT: {} more entries failed", shown.len() - MAX_LINES));
        }
        if let Some((name, _)) = folded.first() {
            tell(format_args!("DAT: {} entries, such as {name}, are for hardware that this node lacks", folded.len()));
        }
        tell(format_args!("DAT: no entry could be opened. `datctl doctor` checks this node and suggests fixes."));
        self.printed = self.failures.len();
    }
}

extern "C" fn at_exit() {
    // Never wait here: the thread that holds the lock may be the one that is exiting.
    if let Some(mut history) = HISTORY.try_lock().filter(|history| history.open_failed || !history.queried) {
        dat_api::guard("exit", || {
            history.explain();
            dat_api::DAT_SUCCESS
        });
    }
}

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = at_exit;

/// For datctl: copies the cause of the last failed open, and returns a `private::FAILURE_` value. From the first call
/// on, the registry prints nothing about failed opens.
///
/// # Safety
/// `text` has `room` writable bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn udapl_open_failure(text: *mut c_char, room: usize) -> u32 {
    let mut history = HISTORY.lock();
    history.silent = true;
    let Some(Failure { absent, cause }) = history.last.take() else { return private::FAILURE_NONE };
    // SAFETY: snprintf writes at most `room` bytes, and reads no more of the cause than its length.
    unsafe { libc::snprintf(text, room, c"%.*s".as_ptr(), cause.len() as i32, cause.as_ptr()) };
    if absent { private::FAILURE_ABSENT } else { private::FAILURE_FAULT }
}
