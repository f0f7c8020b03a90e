//! What the registry tells the user.
//!
//! Programs try entries in turn, so a failed open is no news while another may yet work. The causes are kept, and
//! printed once it is plain that none will: when every entry has failed, or when the process exits.

use dat_api::trace::registry::GENERAL;
use dat_api::trace::tell;
use dat_api::{private, status, trace};
use dat_conf::decision::is_first_on_node;
use dat_conf::intel::Job;
use dat_conf::node::Node;
use dat_conf::srun;
use dat_conf::{Key, Provider, Variables};
use std::ffi::c_char;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::base::entries::{MAX_LINES, conf};
use crate::base::global::Global;
use crate::base::status::MAJOR;

/// The most failures that are remembered.
const MAX_FAILURES: usize = 1024;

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
    told_of_stand_in: bool,
}

static HISTORY: Global<History> = Global::new();

pub fn after_fork() {
    HISTORY.abandon();
}

/// A program is about to choose. Intel MPI gives up without any open if the name that it was given is not listed.
pub fn listed() {
    if std::mem::replace(&mut HISTORY.lock().listed, true) {
        return;
    }
    let (conf, Some(job)) = (conf(), intel_job()) else { return };
    let Some(key) = job.names.first().map(|name| Key::usual(name, MAJOR)) else { return };
    let namesakes: Vec<_> = conf.listed().into_iter().filter(|entry| entry.key.name == key.name).collect();
    // It comes to DAT 1.2 after 2.0, whose registry has the same to say of a name that is in neither.
    let is_second_try = MAJOR == 1 && job.library.is_none() && other_registry().is_some();
    if !is_second_try && namesakes.iter().all(|entry| entry.key.major != MAJOR) {
        open_failed(&key, Failure::fault(conf.explain_miss(&key)));
    }
}

/// The settings of the Intel MPI job that this process may be a rank of.
fn intel_job() -> Option<Job> {
    std::env::var_os("PMI_RANK").map(|_| Job::read(&Variables::current()))
}

/// Whether any adapter has opened. The registry of the other version of DAT reads it.
#[unsafe(export_name = "udapl_has_opened")]
static HAS_OPENED: AtomicBool = AtomicBool::new(false);

/// That registry's [`HAS_OPENED`], if it is loaded and ours.
fn other_registry() -> Option<&'static AtomicBool> {
    let library = dapl_os::Library::already_loaded(dat_api::registry_file(3 - MAJOR))?;
    // SAFETY: the symbol has this type, and our libraries are never unloaded.
    unsafe { library.symbol::<*const AtomicBool>(c"udapl_has_opened")?.as_ref() }
}

pub fn queried() {
    HISTORY.lock().queried = true;
}

pub fn query_failed(key: &Key, failure: Failure) {
    trace!(GENERAL, "DAT registry: cannot open {}: {}", key.name, failure.cause);
    let conf = conf();
    let mut history = HISTORY.lock();
    history.last = Some(failure.clone());
    if conf.unreadable.is_some() || conf.are_withheld {
        return; // That has been reported, and is the whole explanation.
    }
    let record = (key.name.clone(), failure);
    if history.failures.len() < MAX_FAILURES && !history.failures.contains(&record) {
        history.failures.push(record);
    }
    let has_failed = |name: &String| history.failures.iter().any(|(failed, _)| failed == name);
    // MPI goes on to the other version of DAT, and asks each registry for the other's entries too.
    let in_any_version = status::rank().is_some() && std::env::var_os("I_MPI_DAT_LIBRARY").is_none();
    let mut candidates = conf.listed().into_iter().filter(|entry| entry.key.major == MAJOR || in_any_version);
    if candidates.all(|entry| entry.key.major == MAJOR && has_failed(&entry.key.name)) {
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

/// `discovered` is set if no file has the entry.
pub fn opened(key: &Key, provider: Option<Provider>, discovered: bool) {
    let conf = conf();
    let job = intel_job();
    let mut history = HISTORY.lock();
    if history.silent {
        return;
    }
    let has_datagrams = MAJOR == 2 && provider.is_none_or(Provider::has_datagrams);
    if job.as_ref().is_some_and(|job| job.datagrams) && !has_datagrams {
        // Intel MPI closes it again, and gives no cause.
        drop(history);
        let cause = "it has no datagram endpoints, which I_MPI_DAPL_UD asks for; use ucm, scm or soft, in DAT 2.0";
        return open_failed(key, Failure::fault(cause.into()));
    }
    let first = !std::mem::replace(&mut history.opened, true);
    HAS_OPENED.store(true, Relaxed);
    if let Some((stand_in, name)) = conf.stand_in.as_ref().zip(conf.stand_in_for(key).and(conf.stand_in_name())) {
        if !std::mem::replace(&mut history.told_of_stand_in, true) && status::rank().is_none_or(|rank| rank == "0") {
            tell(format_args!("DAT: {} {}, so {name} serves under that name", stand_in.reason, key.name));
        }
        return;
    }
    let by_default = history.listed && job.is_none_or(|job| !job.names.contains(&key.name));
    if first
        && discovered
        && matches!(provider, Some(Provider::Soft | Provider::Auto))
        && by_default
        && is_first_on_node(&srun::as_under_hydra(Variables::current()))
    {
        let node = Node::inspect();
        // auto may have RDMA though another entry has failed.
        let failed = history.failures.first().filter(|_| provider == Some(Provider::Soft));
        let failed = failed.map(|(name, failure)| format!("{name} failed: {}", failure.cause));
        if let Some(why) =
            conf.without_rdma.clone().or_else(|| node.why_inactive()).or(failed).filter(|_| !node.ports.is_empty())
        {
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

pub extern "C" fn at_exit() {
    // Never wait here: the thread that holds the lock may be the one that is exiting.
    if let Some(mut history) = HISTORY.try_lock().filter(|history| history.open_failed || !history.queried) {
        dat_api::guard("exit", || {
            if !history.failures.is_empty() && !other_registry().is_some_and(|opened| opened.load(Relaxed)) {
                history.explain();
            }
            dat_api::DAT_SUCCESS
        });
    }
}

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
    // SAFETY: the caller's promise.
    unsafe { private::tell_failure(absent, &cause, text, room) }
}
