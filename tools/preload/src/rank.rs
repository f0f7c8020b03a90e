//! The rank's decision, step by step as Intel MPI starts.
//!
//! | Intel MPI asks for | it is about to | we |
//! |---|---|---|
//! | `I_MPI_PMI_LIBRARY` | greet `mpiexec`, and pass a barrier | propose our terms to the other ranks |
//! | `I_MPI_PMI_EXTENSIONS` | pass a barrier, having greeted its starter | do the same under `srun` |
//! | `I_MPI_FALLBACK` | choose its fabrics | know that it is Intel MPI that asks from now on |
//! | any setting of DAPL's | start DAPL | read the other ranks' terms, rehearse, and decide |

use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use dapl_os::Library;
use dat_api::trace::{self, tell};
use dat_api::{registry_file, settings};
use dat_conf::Variables;
use dat_conf::decision::vote::Vote;
use dat_conf::decision::{Client, Reach, Situation, Terms, decide, propose, spawn, trial};
use dat_conf::intel::{self, Fabric};

use crate::{imports, library_folder, one_sided};

pub enum Answer {
    Value(&'static CStr),
    Unset,
}

/// A rank between its proposal and its decision.
struct Proposal {
    situation: Situation,
    /// It has none if it runs on another maker's registry.
    terms: Option<Terms>,
    vote: Option<Vote>,
}

static HAS_TRIED_HYDRA: AtomicBool = AtomicBool::new(false);
static HAS_TRIED_SRUN: AtomicBool = AtomicBool::new(false);
static PROPOSAL: Mutex<Option<Proposal>> = Mutex::new(None);
static IS_STARTING: AtomicBool = AtomicBool::new(false);
static ANSWERS: OnceLock<Vec<(&'static str, CString)>> = OnceLock::new();
/// The thread whose next question for the locked-memory limit is Intel MPI's, or 0.
static WAIVER: AtomicU64 = AtomicU64::new(0);

/// `None` leaves the question to the environment.
pub fn answer(name: &str) -> Option<Answer> {
    let is_starting = IS_STARTING.load(Relaxed);
    match name {
        "I_MPI_PMI_LIBRARY" if !HAS_TRIED_HYDRA.swap(true, Relaxed) => cast_vote(Vote::under_hydra),
        // Slurm takes nothing before the greeting, which follows the question above.
        "I_MPI_PMI_EXTENSIONS" if HAS_TRIED_HYDRA.load(Relaxed) && !HAS_TRIED_SRUN.swap(true, Relaxed) => {
            cast_vote(Vote::under_srun)
        }
        "I_MPI_FALLBACK" | "I_MPI_FALLBACK_DEVICE" => IS_STARTING.store(true, Relaxed),
        intel::FABRICS if is_starting && intel::saved_fabric_is_overruled(&Variables::current()) => {
            return Some(Answer::Unset);
        }
        _ if is_starting && (name.starts_with("I_MPI_DAPL_") || name == intel::LIBRARY) => {
            _ = ANSWERS.get_or_init(conclude)
        }
        _ => {}
    }
    if name == intel::LIBRARY {
        // It is past its check. A later one is for its `ofa` fabric, which does pin.
        WAIVER.store(0, Relaxed);
    }
    let (_, value) = ANSWERS.get()?.iter().find(|(known, _)| *known == name)?;
    Some(Answer::Value(value))
}

fn this_thread() -> u64 {
    // SAFETY: the call has no requirements.
    unsafe { libc::pthread_self() }
}

pub fn take_waiver() -> bool {
    WAIVER.compare_exchange(this_thread(), 0, Relaxed, Relaxed).is_ok()
}

/// Loads the registry that Intel MPI will ask for, and returns whether it is ours.
fn load_registry(situation: &Situation) -> bool {
    if let Some(folder) = library_folder().filter(|_| situation.is_launched()) {
        // A loaded library answers to its name, whatever `mpiexec` or a run path has done to the search.
        for major in [2, 1] {
            // SAFETY: it was installed with this library.
            let _ = unsafe { Library::load(&folder.join(registry_file(major))) };
        }
    }
    let named = situation.replaced_library().map(registry_file).map(String::from).or(situation.job().library);
    // SAFETY: Intel MPI is about to load it, and the symbol's address is not used.
    unsafe {
        let registry = Library::load(named.as_deref().unwrap_or(registry_file(2)).as_ref());
        registry.is_ok_and(|registry| registry.symbol::<*const u8>(c"udapl_open_failure").is_some())
    }
}

fn make_proposal(variables: Variables, vote: Option<Vote>) -> Proposal {
    let reach = if one_sided::can_be_cured() { Reach::Whole } else { Reach::Settings };
    let is_self_contained = vote.is_some() && imports::keeps_to_its_job();
    let situation = Situation { is_self_contained, ..Situation::observe(Client::Intel(reach), variables) };
    let tries_entries = !vote.as_ref().is_some_and(Vote::is_certain) || situation.is_first_on_node();
    let is_ours = matches!(situation.job().fabric, Fabric::Other(_)) || load_registry(&situation);
    let terms =
        is_ours.then(|| propose(&situation, |entry, test| !tries_entries || trial::passes(&situation, entry, test)));
    Proposal { situation, terms, vote }
}

fn cast_vote(open: fn(&Variables) -> std::io::Result<Option<Vote>>) {
    let variables = Variables::current();
    // If the starter does not answer, Intel MPI finds that out next, and says so.
    let Ok(Some(vote)) = open(&variables) else { return };
    let mut proposal = make_proposal(variables, Some(vote));
    if let Some(vote) = &mut proposal.vote {
        let _ = vote.cast(proposal.terms.as_ref());
    }
    if let Ok(mut place) = PROPOSAL.lock() {
        *place = Some(proposal);
    }
}

/// Decides, and gives the answers to all questions to come.
fn conclude() -> Vec<(&'static str, CString)> {
    let proposed = PROPOSAL.lock().ok().and_then(|mut place| place.take());
    let Proposal { situation, terms, vote } = proposed.unwrap_or_else(|| make_proposal(Variables::current(), None));
    let Some(own_terms) = terms else {
        if !situation.job().datagrams {
            one_sided::start_curing(false);
        }
        return Vec::new();
    };
    let asks_all = vote.as_ref().is_some_and(Vote::asks_all);
    let counted = vote.and_then(|mut vote| vote.count(&situation, &own_terms).ok().flatten());
    let is_everywhere = asks_all && counted.as_ref().is_some_and(Terms::has_preload_everywhere);
    let terms = spawn::pass_on(&situation.variables, counted.unwrap_or(own_terms));
    let decision = decide(&situation, &terms);
    if !situation.job().datagrams && decision.may_connect() {
        one_sided::start_curing(is_everywhere);
    }

    trace::configure_registry();
    for notice in &decision.notices {
        tell(format_args!("{notice}"));
    }
    if decision.waives_limit {
        WAIVER.store(this_thread(), Relaxed);
    }
    let mut answers = decision.answers;
    answers.push((settings::TERMS_VARIABLE, terms.encode()));
    answers.extend(situation.replaced_library().map(|major| (intel::LIBRARY, registry_file(major).into())));
    // Intel MPI would set it to 0, and so silence the providers' causes.
    answers.push((settings::DBG_TYPE.name, settings::DBG_TYPE.value().to_string()));
    answers.retain(|(name, _)| name.starts_with("I_MPI_") || !situation.variables.has(name));
    answers.into_iter().filter_map(|(name, value)| Some((name, CString::new(value).ok()?))).collect()
}
