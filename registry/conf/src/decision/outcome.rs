//! From the terms that the ranks have settled on to what this one does.

use dapl_os::ports::{PORTS_WORD, Ports};
use dat_api::settings::ADMIT;

use super::offers::{self, Candidate};
use super::situation::{Client, Reach, Situation};
use super::terms::{Dissent, Terms};
use super::tuning;
use crate::conf::Conf;
use crate::entry::{Entry, Key};
use crate::intel::{self, Fabric, Job};
use crate::stand_in::StandIn;
use crate::{platform, rails};

/// Why a job does not run on DAPL.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    /// This setting of the user's keeps it on another fabric.
    NotWanted(String),
    /// It runs on its MPI's own fabric.
    FallsBack(String),
    /// It demands DAPL.
    Fails(String),
}

#[derive(Debug)]
pub struct Decision {
    /// What the registry lists and opens.
    pub conf: Conf,
    /// What the job takes, under the name by which it asks for it.
    pub entry: Result<Entry, Refusal>,
    /// Values for settings that Intel MPI and our providers read through the preload.
    pub answers: Vec<(&'static str, String)>,
    /// Intel MPI is to be told that locked memory is unlimited, since its job pins none.
    pub waives_limit: bool,
    /// What this process prints before its MPI goes on.
    pub notices: Vec<String>,
    /// Why a job that names no entry takes soft on a node that has RDMA.
    pub without_rdma: Option<String>,
    /// Why a job that demands DAPL is likely to fail, though this rank has an entry.
    pub doubt: Option<String>,
}

impl Decision {
    /// The names that the job asks for, once it has heard the answers.
    pub fn names(&self, job: &Job) -> Vec<String> {
        let list = self.answers.iter().find(|(name, _)| *name == intel::PROVIDER_LIST);
        list.map_or_else(|| job.names.clone(), |(_, list)| list.split(',').map(String::from).collect())
    }

    /// Whether the registry is to keep quiet about failed opens, since a notice has the cause.
    pub fn is_explained(&self) -> bool {
        self.conf.shown.as_ref().is_some_and(Vec::is_empty) && self.entry.is_err()
    }
}

/// Why this rank has nothing to offer.
fn own_obstacle(situation: &Situation, job: &Job, conf: &Conf) -> String {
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

fn explain(dissent: &Dissent, situation: &Situation, job: &Job, conf: &Conf) -> String {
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

/// Why a job that has a fabric of its own is better off there, though DAPL might start.
fn hazard(situation: &Situation, job: &Job, terms: &Terms) -> Option<&'static str> {
    let is_users_own_wish = !situation.is_launched() && (job.asks_for_dapl() || situation.file.path.is_some());
    match terms.reach {
        _ if job.demands_dapl || job.datagrams || is_users_own_wish => None,
        Reach::Whole => None,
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

pub fn decide(situation: &Situation, terms: &Terms) -> Decision {
    let job = situation.job();
    let conf = offers::entries(situation, &job);
    let mut candidates = offers::candidates(situation, &job, &conf);
    if let Fabric::Other(setting) = &job.fabric {
        return refuse(situation, Refusal::NotWanted(setting.clone()), terms);
    }
    let dissent = terms.dissent.as_ref().map(|it| (it, explain(it, situation, &job, &conf)));
    let hazard = hazard(situation, &job, terms);
    let is_unreached = matches!(terms.dissent, Some(Dissent::Unreached(_)));

    if !job.demands_dapl && (hazard.is_some() || is_unreached) {
        let cause = hazard.map_or_else(|| dissent.map(|it| it.1).unwrap_or_default(), String::from);
        return as_without_us(situation, &job, terms, cause);
    }
    let agreed = terms.offers.first().and_then(|kind| candidates.iter().position(|it| it.kind == *kind));
    let mut doubt = None;
    let place = match dissent {
        Some((_, cause)) if !job.demands_dapl => return refuse(situation, Refusal::FallsBack(cause), terms),
        Some((Dissent::Setting(..), cause)) => return refuse(situation, Refusal::Fails(cause), terms),
        Some((Dissent::NoEntry(rank), cause)) if *rank == situation.rank() => {
            return leave_to_fail(situation, &job, conf, cause);
        }
        // Entries of different kinds can reach each other in ways that only the user knows of.
        Some((Dissent::NoCommonEntry(_) | Dissent::NoEntry(_), cause)) if !candidates.is_empty() => {
            doubt = Some(cause);
            0
        }
        _ => match agreed.or((!candidates.is_empty()).then_some(0)) {
            Some(place) => place,
            None => return leave_to_fail(situation, &job, conf.clone(), own_obstacle(situation, &job, &conf)),
        },
    };
    let passed_over: Vec<Entry> = candidates.drain(..place).map(|it| it.entry).collect();
    let Candidate { entry, .. } = candidates.swap_remove(0);
    let mut decision = serve(situation, &job, terms, conf, entry, &passed_over);
    if let Some(doubt) = doubt.as_ref().filter(|_| terms.rank == situation.rank()) {
        decision.notices.push(format!("DAT: the job may fail, since {doubt}"));
    }
    Decision { doubt, ..decision }
}

fn without_entry(conf: Conf, refusal: Refusal) -> Decision {
    Decision {
        conf,
        entry: Err(refusal),
        answers: Vec::new(),
        waives_limit: false,
        notices: Vec::new(),
        without_rdma: None,
        doubt: None,
    }
}

/// Shows the MPI no entry at all.
fn refuse(situation: &Situation, refusal: Refusal, terms: &Terms) -> Decision {
    let notice = match &refusal {
        Refusal::FallsBack(cause) if terms.rank == situation.rank() => {
            Some(format!("DAT: this job runs on Intel MPI's own fabric, since {cause}"))
        }
        // Every rank says it, since the first that fails ends the others.
        Refusal::Fails(cause) => Some(format!("DAT: this job cannot run on DAPL, since {cause}")),
        Refusal::FallsBack(_) | Refusal::NotWanted(_) => None,
    };
    let conf = Conf { shown: Some(Vec::new()), ..Conf::default() };
    Decision { notices: Vec::from_iter(notice), ..without_entry(conf, refusal) }
}

/// The client tries what there is, so that each provider gives its own cause.
fn leave_to_fail(situation: &Situation, job: &Job, mut conf: Conf, cause: String) -> Decision {
    if let Some(wanted) = situation.wanted_stand_in() {
        conf.stand_in = Some(StandIn { wanted: wanted.into(), entry: None, reason: "" });
        conf.shown = Some(conf.entries.iter().filter(|it| job.names.contains(&it.key.name)).cloned().collect());
    }
    // Under a low limit Intel MPI would not even ask, so it is let go on only where it can open nothing that pins.
    let is_intel = situation.client != Client::Other;
    let could_pin = conf.listed().iter().any(|entry| {
        let may_be_taken = job.names.is_empty() || job.names.contains(&entry.key.name);
        may_be_taken && !entry.is_soft() && !entry.is_absent(&situation.node)
    });
    let is_never_asked = is_intel && (conf.listed().is_empty() || (could_pin && !situation.may_pin));
    let notice = is_never_asked.then(|| format!("DAT: this job cannot run on DAPL, since {cause}"));
    let waives_limit = is_intel && !could_pin;
    Decision { notices: Vec::from_iter(notice), waives_limit, ..without_entry(conf, Refusal::Fails(cause)) }
}

/// Ranks that we do not reach use dat.conf as OFED would, or have no DAPL at all. The others must do the same.
fn as_without_us(situation: &Situation, job: &Job, terms: &Terms, cause: String) -> Decision {
    let mut conf = situation.file.clone();
    conf.entries.retain(|entry| entry.line > 0 && !entry.is_soft());
    let taken = match job.names.first() {
        Some(name) => offers::named(name, situation, job, &conf),
        None => conf
            .listed()
            .into_iter()
            .filter(|it| offers::obstacle(it, situation, job).is_none())
            .min_by_key(|it| it.provider()),
    };
    let Some(entry) = taken.filter(|entry| offers::obstacle(entry, situation, job).is_none()).cloned() else {
        return refuse(situation, Refusal::FallsBack(cause), terms);
    };
    let answers = vec![(ADMIT.name, "user".into())];
    Decision {
        conf,
        entry: Ok(entry),
        answers,
        waives_limit: false,
        notices: Vec::new(),
        without_rdma: None,
        doubt: None,
    }
}

fn serve(
    situation: &Situation,
    job: &Job,
    terms: &Terms,
    mut conf: Conf,
    entry: Entry,
    passed_over: &[Entry],
) -> Decision {
    let is_agreed = terms.dissent.is_none();
    let is_intel = situation.client != Client::Other;
    let own_choice = offers::own_choice(situation, job, &conf).cloned();
    let mut further = offers::further_names(situation, job, &conf);
    if is_agreed && (terms.further_names != further.len() || !passed_over.is_empty()) {
        further.clear();
    }
    let without_rdma =
        why_not_rdma(situation, job, &conf, passed_over).filter(|_| entry.is_soft() && own_choice.is_none());

    let mut answers = Vec::new();
    let mut notices = Vec::new();
    if let Some(wanted) = situation.wanted_stand_in() {
        admit_stand_in(wanted, situation, job, &mut conf, &entry, own_choice.as_ref());
        let names: Vec<&str> = job.names.iter().take(1).map(String::as_str).chain(further.iter().copied()).collect();
        if names.len() < job.names.len() {
            // The first adapter serves for the names that are gone, where a second one on the same port would only cost.
            answers.push((intel::PROVIDER_LIST, names.join(",")));
        }
        conf.shown = Some(shown_under_stand_in(situation, &conf, &entry, &names));
        if wanted == rails::NAME && entry.key.name != rails::NAME && situation.rank() == 0 {
            notices.push(
                "DAT: the job's nodes have no two working ports in common to use as rails, so it takes one".into(),
            );
        }
    } else if is_intel && job.names.is_empty() {
        let is_out = |it: &Entry| {
            passed_over.iter().any(|passed| (&passed.library, &passed.params) == (&it.library, &it.params))
                || (!it.is_absent(&situation.node) && offers::obstacle(it, situation, job).is_some())
        };
        conf.shown = Some(conf.entries.iter().filter(|it| !is_out(it)).cloned().collect());
    } else if let Some(name) = platform::entry_name(&situation.variables) {
        // It looks no further than the first few entries.
        let mut shown = conf.entries.clone();
        shown.sort_by_key(|entry| entry.key.name != name);
        conf.shown = Some(shown);
    }

    let ports = if is_agreed { terms.chosen_ports.or(terms.usual_ports) } else { job.ports.map(Ports::ends) };
    if let Some(ports) = ports.and_then(|(first, last)| Ports::new(first, last)) {
        use_ports(&mut conf, ports, terms.chosen_ports.is_some());
    }
    if is_agreed && entry.is_soft() {
        answers.extend(tuning::settings(&entry, terms.tunable).map(|(name, value)| (name, value.into())));
    }
    if is_agreed {
        // Its own check compares the entries' names, which differ between nodes whose devices' names do.
        answers.push(("I_MPI_CHECK_DAPL_PROVIDER_COMPATIBILITY", "0".into()));
    }
    if job.rebuilds_addresses || (!is_agreed && !entry.is_soft()) {
        answers.push((ADMIT.name, "user".into()));
    }

    let key = Key::usual(job.names.first().unwrap_or(&entry.key.name), entry.key.major);
    let taken = conf.matching(&key).next().cloned().or_else(|| conf.stand_in_for(&key)).unwrap_or(entry);
    let waives_limit = is_intel && taken.is_soft();
    Decision { conf, entry: Ok(taken), answers, waives_limit, notices, without_rdma, doubt: None }
}

fn admit_stand_in(
    wanted: &str,
    situation: &Situation,
    job: &Job,
    conf: &mut Conf,
    entry: &Entry,
    own_choice: Option<&Entry>,
) {
    let mut reason = "this node has no hardware for";
    let mut stand_in = Some(entry.clone());
    if entry.key.name == rails::NAME {
        reason = "several rails are wanted in place of";
        *conf = Conf { entries: rails::in_each_version(entry), ..Conf::default() };
    } else if own_choice == Some(entry) {
        // Another maker's entry, or one of DAT 1.2, cannot serve under other names.
        let considered = offers::considered(situation, job, conf);
        stand_in = considered.into_iter().skip(1).find(|it| offers::obstacle(it, situation, job).is_none());
    } else if let Some(own) = own_choice {
        reason = "another rank cannot use";
        conf.entries.retain(|it| it.key.name != own.key.name);
    }
    conf.stand_in = Some(StandIn { wanted: wanted.into(), entry: stand_in, reason });
}

fn shown_under_stand_in(situation: &Situation, conf: &Conf, entry: &Entry, names: &[&str]) -> Vec<Entry> {
    let in_each_version = |name: &str| {
        let find = |major| {
            let key = Key::usual(name, major);
            conf.matching(&key).next().cloned().or_else(|| conf.stand_in_for(&key))
        };
        [2, 1].map(find).into_iter().flatten().collect::<Vec<_>>()
    };
    let mut shown: Vec<Entry> = names.iter().flat_map(|name| in_each_version(name)).collect();
    shown.push(entry.clone());
    shown.extend(conf.entries.iter().find(|it| it.key.major == 1 && it.params == entry.params).cloned());
    if situation.client == Client::Other {
        // A better provider than the stand-in's has not been found working.
        let is_meant =
            |it: &&Entry| it.line > 0 && it.provider().is_none_or(|provider| Some(provider) >= entry.provider());
        shown.extend(conf.entries.iter().filter(is_meant).cloned());
    }
    shown
}

/// An entry's own range gives way only to one that the user has chosen.
fn use_ports(conf: &mut Conf, ports: Ports, is_chosen: bool) {
    let stand_in = conf.stand_in.iter_mut().filter_map(|stand_in| stand_in.entry.as_mut());
    for entry in conf.entries.iter_mut().chain(conf.shown.iter_mut().flatten()).chain(stand_in) {
        if entry.is_soft() && (is_chosen || !entry.params.contains(PORTS_WORD)) {
            entry.params += &format!(" {PORTS_WORD}{ports}");
        }
    }
}

fn why_not_rdma(situation: &Situation, job: &Job, conf: &Conf, passed_over: &[Entry]) -> Option<String> {
    if let Some(entry) = passed_over.iter().find(|entry| !entry.is_soft()) {
        return Some(format!("{} does not work on all of the job's nodes", entry.key.name));
    }
    let considered = offers::considered(situation, job, conf);
    let rdma = considered.iter().find(|entry| !entry.is_soft() && !entry.is_absent(&situation.node))?;
    offers::obstacle(rdma, situation, job)
}
