//! From the terms that the ranks have settled on to what this one does.

use dat_api::settings::ADMIT;

use super::causes::{explain, hazard, own_obstacle, slowdown};
use super::offers::{self, Candidate};
use super::outcome::{Decision, Refusal};
use super::serve::serve;
use super::situation::{Client, Reach, Situation};
use super::terms::{Dissent, Terms};
use crate::conf::Conf;
use crate::entry::Entry;
use crate::intel::{Fabric, Job};
use crate::stand_in::StandIn;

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
    let own = offers::own_choice(situation, &job, &conf);
    candidates.retain(|Candidate { entry, .. }| {
        // A rank that we do not reach may be on OFED, which has no auto.
        let is_foreign = is_unreached && entry.is_auto() && entry.line == 0 && own != Some(entry);
        !is_foreign && (terms.wants_auto || !offers::is_for_others(entry, own, situation))
    });
    let agreed = terms.offers.iter().find_map(|kind| candidates.iter().position(|it| it.kind == *kind));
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
    if let Some(cause) = slowdown(situation, &job, terms, &entry) {
        return refuse(situation, Refusal::FallsBack(cause), terms);
    }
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
        detour: None,
        doubt: None,
    }
}

/// Shows the MPI no entry at all.
fn refuse(situation: &Situation, refusal: Refusal, terms: &Terms) -> Decision {
    // Without the preload there is no vote, and each rank's terms are its own.
    let speaker = if terms.reach == Reach::Nothing { 0 } else { terms.rank };
    let notice = match &refusal {
        Refusal::FallsBack(cause) if speaker == situation.rank() => {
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
        may_be_taken && !entry.is_without_rdma() && !entry.is_absent(&situation.node)
    });
    let is_never_asked = is_intel && (conf.listed().is_empty() || (could_pin && !situation.may_pin));
    let notice = is_never_asked.then(|| format!("DAT: this job cannot run on DAPL, since {cause}"));
    let waives_limit = is_intel && !could_pin;
    Decision { notices: Vec::from_iter(notice), waives_limit, ..without_entry(conf, Refusal::Fails(cause)) }
}

/// Ranks that we do not reach use dat.conf as OFED would, or have no DAPL at all. The others must do the same.
fn as_without_us(situation: &Situation, job: &Job, terms: &Terms, cause: String) -> Decision {
    let mut conf = situation.file.clone();
    conf.entries.retain(|entry| entry.line > 0 && !entry.connects_as_soft());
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
        detour: None,
        doubt: None,
    }
}
