//! Why a job does not take what it could have had, in words for its user.

use super::offers;
use super::situation::{Reach, Situation};
use super::terms::{Dissent, Terms};
use crate::conf::Conf;
use crate::entry::{Entry, Key};
use crate::intel::Job;

/// Why this rank has nothing to offer.
pub(super) fn own_obstacle(situation: &Situation, job: &Job, conf: &Conf) -> String {
    let considered = offers::considered(situation, job, conf);
    let present = considered.iter().find(|entry| !entry.is_absent(&situation.node));
    match (present.or(considered.first().filter(|_| !job.names.is_empty())), situation.wanted_stand_in()) {
        (Some(entry), _) => offers::obstacle(entry, situation, job)
            .unwrap_or_else(|| format!("{} does not work here; `datctl doctor` says why", entry.key.name)),
        (None, Some(wanted)) => {
            format!("this node has nothing for DAT_STAND_IN={wanted}; DAT_STAND_IN=soft works on every node")
        }
        (None, None) => match (job.names.first(), &conf.path, &conf.unreadable) {
            (Some(name), ..) => {
                format!("{name}: {}", conf.explain_miss(&Key::usual(name, job.library_major().unwrap_or(2))))
            }
            (None, Some(path), Some(error)) => format!("{} cannot be read: {error}", path.display()),
            (None, Some(path), None) => format!("{} has no entry for this node's hardware", path.display()),
            (None, None, _) => "this node has no entry".into(),
        },
    }
}

pub(super) fn explain(dissent: &Dissent, situation: &Situation, job: &Job, conf: &Conf) -> String {
    match dissent {
        Dissent::Unreached(rank) => {
            format!("rank {rank} runs without udapl's preload or registry; every host needs them at the same path")
        }
        Dissent::Setting(rank, name) => {
            format!(
                "{name} differs between rank {rank} and the first; give all ranks the same, as with `mpiexec -genv`"
            )
        }
        Dissent::NoCommonEntry(rank) => {
            format!(
                "rank {rank} has no working entry of a kind that the others have; `datctl check` compares the nodes"
            )
        }
        Dissent::NoEntry(rank) if *rank == situation.rank() => own_obstacle(situation, job, conf),
        Dissent::NoEntry(rank) => format!("rank {rank} has no entry that works"),
    }
}

/// With more, soft's thread does the receiving for ranks that wait for a processor, and all-to-all exchanges are slow.
const MOST_RANKS_PER_PROCESSOR: u32 = 4;

/// Whether the user or the site has chosen DAPL, and not the launcher.
fn has_chosen_dapl(situation: &Situation, job: &Job) -> bool {
    let is_users_own_wish = !situation.is_launched() && (job.asks_for_dapl() || situation.file.path.is_some());
    job.demands_dapl || job.datagrams || is_users_own_wish
}

/// Why a job that would take this entry is quicker on Intel MPI's own TCP.
pub(super) fn slowdown(situation: &Situation, job: &Job, terms: &Terms, entry: &Entry) -> Option<String> {
    let is_plain_tcp = entry.is_soft() && !entry.is_shared_memory_only() && entry.rails().is_empty();
    let is_chosen = has_chosen_dapl(situation, job) || terms.named_offer.is_some();
    // A job with no shape may meet another, which can be on soft.
    let may_move = !is_chosen && terms.shape.is_some();
    (is_plain_tcp && may_move && terms.crowding > MOST_RANKS_PER_PROCESSOR).then(|| {
        format!(
            "soft can be slower with {} ranks to a processor; I_MPI_FABRICS=shm:dapl takes DAPL all the same",
            terms.crowding
        )
    })
}

/// Why a job that has a fabric of its own is better off there, though DAPL might start.
pub(super) fn hazard(situation: &Situation, job: &Job, terms: &Terms) -> Option<&'static str> {
    match terms.reach {
        _ if has_chosen_dapl(situation, job) => None,
        Reach::Whole if terms.waits_on_demand => Some(
            "in wait mode, with connections on demand, MPI_Finalize can fail on DAPL; I_MPI_FABRICS=shm:dapl takes DAPL \
             all the same",
        ),
        Reach::Whole => None,
        Reach::Settings if cfg!(windows) => Some(
            "on Windows Intel MPI's one-sided calls cannot be kept from crashing on DAPL; I_MPI_FABRICS=shm:dapl takes \
             DAPL all the same",
        ),
        Reach::Settings => Some(
            "Intel MPI is linked in statically, so its one-sided calls cannot be kept from crashing on DAPL; \
             I_MPI_FABRICS=shm:dapl takes DAPL all the same",
        ),
        Reach::Nothing => Some(
            "udapl's preload is not loaded, so Intel MPI's one-sided calls could crash on DAPL; start the job with \
             `datctl run`, or set I_MPI_FABRICS=shm:dapl",
        ),
    }
}

pub(super) fn why_not_rdma(situation: &Situation, job: &Job, conf: &Conf, passed_over: &[Entry]) -> Option<String> {
    if let Some(entry) = passed_over.iter().find(|entry| !entry.is_without_rdma()) {
        return Some(format!("{} does not work on all of the job's nodes", entry.key.name));
    }
    let considered = offers::considered(situation, job, conf);
    let rdma = considered.iter().find(|entry| !entry.is_without_rdma() && !entry.is_absent(&situation.node))?;
    offers::obstacle(rdma, situation, job)
}
