//! What the registry lists, and what the MPI is told, so that a rank takes the entry that was agreed on.

use dapl_os::ports::{PORTS_WORD, Ports};
use dat_api::settings::ADMIT;

use super::causes::why_not_rdma;
use super::offers;
use super::outcome::Decision;
use super::situation::{Client, Situation};
use super::terms::{Detour, Terms};
use super::tuning::Tuning;
use crate::conf::Conf;
use crate::entry::{Entry, Key};
use crate::intel::{self, Job};
use crate::stand_in::StandIn;
use crate::{platform, rails};

/// `passed_over` has this rank's better entries, which some other rank lacks.
pub(super) fn serve(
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
    let detour = terms.detour.as_ref().map(Detour::to_string);
    let is_unexplained = entry.is_without_rdma() && own_choice.is_none() && detour.is_none();
    let without_rdma = why_not_rdma(situation, job, &conf, passed_over).filter(|_| is_unexplained);

    let mut answers = Vec::new();
    let mut notices = Vec::new();
    if let Some(detour) = detour.as_ref().filter(|_| terms.rank == situation.rank()) {
        notices.push(format!("DAT: this job takes {detour}"));
    }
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
        answers.extend(Tuning::new(&entry, job, &situation.variables, terms.tunable, terms.shape).answers);
    } else if terms.agrees_on_auto() && terms.needs_tcp {
        let tuning = Tuning::beside_rdma(job, &situation.variables, terms.tunable, terms.shape, terms.pins_freely);
        answers.extend(tuning.answers);
    }
    if is_agreed {
        // Its own check compares the entries' names, which differ between nodes whose devices' names do.
        answers.push(("I_MPI_CHECK_DAPL_PROVIDER_COMPATIBILITY", "0".into()));
    }
    if job.rebuilds_addresses || (!is_agreed && !entry.connects_as_soft()) {
        answers.push((ADMIT.name, "user".into()));
    }

    let key = Key::usual(job.names.first().unwrap_or(&entry.key.name), entry.key.major);
    let taken = conf.matching(&key).next().cloned().or_else(|| conf.stand_in_for(&key)).unwrap_or(entry);
    let waives_limit = is_intel && taken.is_without_rdma();
    Decision { conf, entry: Ok(taken), answers, waives_limit, notices, without_rdma, detour, doubt: None }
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
        let is_no_better = |provider| Some(provider) >= entry.provider();
        let is_meant = |it: &&Entry| it.line > 0 && it.provider().is_none_or(is_no_better);
        shown.extend(conf.entries.iter().filter(is_meant).cloned());
    }
    shown
}

/// An entry's own range gives way only to one that the user has chosen.
fn use_ports(conf: &mut Conf, ports: Ports, is_chosen: bool) {
    let stand_in = conf.stand_in.iter_mut().filter_map(|stand_in| stand_in.entry.as_mut());
    for entry in conf.entries.iter_mut().chain(conf.shown.iter_mut().flatten()).chain(stand_in) {
        if entry.connects_as_soft() && (is_chosen || !entry.params.contains(PORTS_WORD)) {
            entry.params += &format!(" {PORTS_WORD}{ports}");
        }
    }
}
