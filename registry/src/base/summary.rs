//! Telling `datctl run --summary` why the job takes its entry.

use dat_api::settings::DAT_STAND_IN;
use dat_api::summary::{Collector, Message};
use dat_conf::decision::{AUTOMATIC, Decision, Refusal};
use dat_conf::intel::Job;
use dat_conf::{Variables, rails};

fn reason(decision: &Decision, variables: &Variables) -> String {
    let entry = match &decision.entry {
        Ok(entry) => entry,
        Err(Refusal::NotWanted(setting)) => return format!("{setting} keeps the job off DAPL"),
        Err(Refusal::FallsBack(cause) | Refusal::Fails(cause)) => return cause.clone(),
    };
    let name = &entry.key.name;
    let is_stand_in = decision.conf.stand_in_for(&entry.key).is_some();
    let choice = match variables.text(DAT_STAND_IN.name) {
        _ if !is_stand_in && Job::read(variables).names.contains(name) => "the job names it".into(),
        Some(rails::NAME) if entry.rails().is_empty() => "the nodes have no two rails in common".into(),
        Some(rails::NAME) => "--rails asks for all ports".into(),
        Some(wanted) if wanted != AUTOMATIC => format!("{} is {wanted}", DAT_STAND_IN.name),
        _ if let Some(detour) = &decision.detour => format!("it takes {detour}"),
        _ if entry.is_soft() && decision.without_rdma.is_none() => "there is no RDMA entry for this node".into(),
        _ => "it is the best that works on all ranks".to_owned(),
    };
    let mut parts = vec![choice];
    let stand_in = decision.conf.stand_in.as_ref().zip(decision.conf.stand_in_name()).filter(|_| is_stand_in);
    parts.extend(stand_in.map(|(it, real)| format!("{real} serves, since {} {name}", it.reason)));
    parts.extend(decision.without_rdma.clone());
    parts.join("; ")
}

/// All ranks decide alike, so the first speaks for them.
pub fn tell_reason(decision: &Decision) {
    if let Some(collector) = Collector::of_this_job()
        && dat_api::status::rank().is_none_or(|rank| rank == "0")
    {
        let _missed_in_the_summary = collector.send(&Message::Reason(reason(decision, &Variables::current())));
    }
}
