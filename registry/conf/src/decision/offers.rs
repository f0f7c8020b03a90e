//! The entries that a rank could take, best first, and the terms that it proposes.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use dapl_os::place::{AUTO, NETWORK_WORD, NO_RDMA, network_option};
use dapl_os::ports::Ports;
use dat_api::settings::{DAT_RUN_RAILS, REGISTRATION_CACHE};

use super::situation::{AUTOMATIC, Client, Reach, Situation, ranks_per_processor};
use super::terms::{Dissent, Terms, shared_settings};
use super::tuning::{self, Shape};
use crate::conf::Conf;
use crate::discover::discover;
use crate::entry::{Entry, Provider};
use crate::intel::{Fabric, Job};
use crate::{network, node, rails};

/// Of those that are not soft. With these, the terms fit in what Hydra keeps for a rank.
const MOST_OFFERS: usize = 12;

/// What an entry is to show before it is offered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Test {
    /// Intel MPI finds this out for itself, so only the doctor needs to.
    Opens,
    MovesData,
}

pub(super) struct Candidate {
    pub entry: Entry,
    /// Entries of one kind on different nodes are taken to reach each other.
    pub kind: String,
}

/// The provider of an offer that is not for rails.
pub(super) fn kind_of(offer: &str) -> Option<Provider> {
    Provider::named(offer.split(['-', '.']).next()?)
}

/// dat.conf as this job is to see it: with soft on the job's network, and under a stand-in with all that the node has.
pub(super) fn entries(situation: &Situation, job: &Job) -> Conf {
    let Situation { file, node, .. } = situation;
    let mut conf = file.clone();
    if situation.wanted_stand_in().is_some() {
        if conf.is_absent {
            conf = Conf::default();
        }
        conf.entries.retain(|entry| entry.line > 0 && !entry.is_absent(node));
        conf.entries.extend(discover(node));
    }
    for entry in conf.entries.iter_mut().filter(|entry| entry.is_auto()) {
        if entry.line == 0 && !situation.may_pin {
            entry.params = NO_RDMA.into();
        }
        put_on_network(entry, situation, job);
    }
    let Some(address) = job.network.as_deref().and_then(|setting| network::address_for(setting, node)) else {
        return conf;
    };
    for entry in conf.entries.iter_mut().filter(|entry| entry.is_soft() && entry.rails().is_empty()) {
        // A job that names an entry has chosen that entry's network.
        let is_sites_default = entry.line > 0 && job.names.is_empty() && !entry.is_loopback();
        if entry.place() == AUTO || is_sites_default {
            entry.params = entry.params.replacen(entry.place(), &address.to_string(), 1);
        }
    }
    conf
}

/// Gives an auto entry the job's network for its TCP, unless it names one.
fn put_on_network(entry: &mut Entry, situation: &Situation, job: &Job) {
    let address = job.network.as_deref().and_then(|setting| network::address_for(setting, &situation.node));
    if let Some(address) = address.filter(|_| network_option(&entry.params).is_none()) {
        entry.params += &format!(" {NETWORK_WORD}{address}");
    }
}

/// Whether the launcher may choose auto by itself, where it would otherwise choose one of OFED's providers.
fn suits_auto(situation: &Situation, job: &Job, entry: &Entry) -> bool {
    // Programs that call a host by its name would need a key, and auto has no cache.
    let passes_addresses = situation.is_mpi_rank && !job.rebuilds_addresses;
    let wants_cache = situation.variables.number(REGISTRATION_CACHE.name).is_some_and(|value| value != 0);
    // Each rank takes the size of its datagrams from its own port.
    passes_addresses && !wants_cache && !(job.datagrams && entry.is_without_rdma())
}

/// Whether the job is better off on ucm, since it could not leave auto if a firewall stopped that.
///
/// auto is for ports that may lead nowhere. An InfiniBand port is active only once a subnet manager has reached it.
fn is_safer_on_ucm(situation: &Situation, entry: &Entry) -> bool {
    let port = entry.hardware(&situation.node).1;
    !situation.client.can_rehearse() && port.is_some_and(|port| port.fabric == node::Fabric::InfiniBand)
}

/// The versions of DAT whose registries the client would try, in order.
fn majors(situation: &Situation, job: &Job) -> Vec<u32> {
    situation.replaced_library().or(job.library_major()).map_or(vec![2, 1], |major| vec![major])
}

/// The entry of this name, in the first version of DAT that has one.
pub(super) fn named<'a>(name: &str, situation: &Situation, job: &Job, conf: &'a Conf) -> Option<&'a Entry> {
    let in_version = |major| {
        let is_it = |it: &&Entry| it.is_listed() && it.key.name == name && it.key.major == major && !it.key.thread_safe;
        conf.entries.iter().find(is_it)
    };
    majors(situation, job).into_iter().find_map(in_version)
}

/// Why this job cannot take this entry, as far as can be told without opening it.
pub(super) fn obstacle(entry: &Entry, situation: &Situation, job: &Job) -> Option<String> {
    let name = &entry.key.name;
    let minds_limit = situation.client != Client::Other || situation.wanted_stand_in().is_some();
    if entry.is_absent(&situation.node) {
        Some(format!("this node has no hardware for {name}"))
    } else if let Some(port) = entry.hardware(&situation.node).1.filter(|port| !port.is_active() && !entry.is_auto()) {
        Some(format!("{name} is for {} port {}, which is {}", port.device, port.number, port.state))
    } else if job.datagrams && !entry.has_datagrams() {
        Some(format!("{name} has no datagram endpoints, which I_MPI_DAPL_UD asks for"))
    } else if !entry.is_without_rdma() && !situation.may_pin && minds_limit {
        Some(format!(
            "{name} {} memory, and the locked-memory limit is below the {} MiB that Intel MPI insists on; raise the \
             limit, or name a soft entry",
            if entry.provider().is_some() { "pins" } else { "may pin" },
            crate::intel::LEAST_LOCKED_BYTES >> 20
        ))
    } else if entry.is_loopback() && situation.spans_hosts() {
        Some(format!("{name} reaches only this host"))
    } else {
        None
    }
}

/// What may stand in, best first: the file's entries before those that were only found.
fn stand_ins(wanted: &str, situation: &Situation, job: &Job, conf: &Conf) -> Vec<Entry> {
    let is_ours = |entry: &&Entry| entry.is_listed() && entry.key.major == 2 && entry.provider().is_some();
    let mut all: Vec<Entry> = conf.entries.iter().filter(is_ours).cloned().collect();
    all.sort_by_key(|entry| (entry.line == 0, !entry.is_auto(), entry.provider(), entry.is_loopback()));
    if [AUTOMATIC, rails::NAME].contains(&wanted) {
        let is_fit = |auto: &Entry| suits_auto(situation, job, auto) && !is_safer_on_ucm(situation, auto);
        all.retain(|entry| entry.line > 0 || !entry.is_auto() || is_fit(entry));
    }
    if wanted == AUTOMATIC {
        return all;
    }
    if wanted == rails::NAME {
        if let Some(given) = situation.variables.text(DAT_RUN_RAILS.name).and_then(rails::from_setting) {
            return vec![given];
        }
        let (soft, rdma): (Vec<_>, Vec<_>) = all.into_iter().partition(Entry::is_soft);
        let mut with_reserve = rails::with_reserve(&situation.node).filter(|entry| suits_auto(situation, job, entry));
        if let Some(entry) = &mut with_reserve {
            put_on_network(entry, situation, job);
        }
        let over_rdma = rails::over_rdma(&situation.node);
        let over_tcp = rails::over_tcp(&situation.subnets);
        return with_reserve.into_iter().chain(over_rdma).chain(rdma).chain(over_tcp).chain(soft).collect();
    }
    // cma has no datagrams, so such a job goes on to soft.
    let words = wanted.split(',').map(str::trim).map(|word| if job.datagrams && word == "cma" { "soft" } else { word });
    let answers_to = |word: &str, it: &Entry| it.key.name == word || it.provider().is_some_and(|it| it.name() == word);
    words.flat_map(|word| all.iter().filter(move |entry| answers_to(word, entry))).cloned().collect()
}

/// What Intel MPI chooses from by itself: ucm, then scm, then cma, then any other, in one version of DAT after the other.
fn intels_order(situation: &Situation, job: &Job, conf: &Conf) -> Vec<Entry> {
    let mut all = Vec::new();
    for major in majors(situation, job) {
        let mut some = conf.listed();
        some.retain(|entry| entry.key.major == major && !entry.key.thread_safe);
        some.sort_by_key(|entry| entry.provider().unwrap_or(Provider::Soft));
        all.extend(some.into_iter().cloned());
    }
    all
}

/// The entry that the job names, unless `--rails` is to serve under every name.
pub(super) fn own_choice<'a>(situation: &Situation, job: &Job, conf: &'a Conf) -> Option<&'a Entry> {
    named(job.names.first()?, situation, job, conf).filter(|_| situation.wanted_stand_in() != Some(rails::NAME))
}

/// In order, whether they can serve or not.
pub(super) fn considered(situation: &Situation, job: &Job, conf: &Conf) -> Vec<Entry> {
    let own = own_choice(situation, job, conf);
    let others = match situation.wanted_stand_in() {
        // An entry whose hardware is there but faulty is never replaced.
        Some(_) if own.is_some_and(|entry| obstacle(entry, situation, job).is_some()) => Vec::new(),
        Some(wanted) => stand_ins(wanted, situation, job, conf),
        None if job.names.is_empty() => intels_order(situation, job, conf),
        None => Vec::new(),
    };
    own.cloned().into_iter().chain(others).collect()
}

pub(super) fn candidates(situation: &Situation, job: &Job, conf: &Conf) -> Vec<Candidate> {
    let mut seen = BTreeSet::new();
    let mut counts = BTreeMap::new();
    let mut candidates = Vec::new();
    for entry in considered(situation, job, conf) {
        let is_new = seen.insert((entry.library.clone(), entry.params.clone()));
        if !is_new
            || obstacle(&entry, situation, job).is_some()
            || (!entry.is_soft() && candidates.len() >= MOST_OFFERS)
        {
            continue;
        }
        let family = match (entry.provider(), entry.hardware(&situation.node).1) {
            _ if entry.key.name == rails::NAME => {
                let mut hasher = DefaultHasher::new();
                // The network's address is each node's own.
                entry.params.split(NETWORK_WORD).next().map(str::trim).hash(&mut hasher);
                format!("rails-{:x}", hasher.finish())
            }
            (Some(Provider::Soft), _) => if entry.is_shared_memory_only() { "shm" } else { "soft" }.into(),
            (Some(Provider::Auto), _) => Provider::Auto.name().into(),
            (Some(provider), Some(port)) => format!("{}-{}", provider.name(), port.fabric),
            _ => "other".into(),
        };
        // Only one rank of a node tries its entries, and the others learn from the number which one has worked.
        let count = counts.entry(family.clone()).or_insert(0);
        *count += 1;
        if *count == 1 || !entry.is_soft() || situation.wanted_stand_in().is_none() {
            candidates.push(Candidate { kind: format!("{family}.{count}"), entry });
        }
    }
    candidates
}

/// The further names of the job's list whose own entries can serve.
pub(super) fn further_names<'a>(situation: &Situation, job: &'a Job, conf: &Conf) -> Vec<&'a str> {
    let can_serve =
        |name: &&str| named(name, situation, job, conf).is_some_and(|it| obstacle(it, situation, job).is_none());
    let wants_rails = situation.wanted_stand_in() == Some(rails::NAME);
    job.names.iter().skip(1).map(String::as_str).filter(|name| !wants_rails && can_serve(name)).collect()
}

/// Whether the rank would take this entry only so that other ranks can have RDMA among themselves.
pub(super) fn is_for_others(entry: &Entry, own: Option<&Entry>, situation: &Situation) -> bool {
    let is_found = entry.line == 0 && own != Some(entry);
    entry.is_auto() && entry.is_without_rdma() && is_found && situation.wanted_stand_in() != Some(&entry.key.name)
}

/// The terms on which this rank can run on DAPL. `passes` puts an entry to a test.
pub fn propose(situation: &Situation, mut passes: impl FnMut(&Entry, Test) -> bool) -> Terms {
    let job = situation.job();
    let conf = entries(situation, &job);
    let own = own_choice(situation, &job, &conf);
    let is_automatic = situation.wanted_stand_in().is_some_and(|wanted| [AUTOMATIC, rails::NAME].contains(&wanted));
    let mut offers = Vec::new();
    let mut has_passed = false;
    let mut wants_auto = false;
    let mut named_offer = None;
    let candidates = candidates(situation, &job, &conf);
    let auto = candidates.iter().find(|it| kind_of(&it.kind) == Some(Provider::Auto)).map(|it| it.entry.clone());
    for Candidate { entry, kind } in candidates {
        let is_own = own == Some(&entry);
        // A trial takes time, so there is one only where the job has somewhere else to go.
        let has_alternative = !job.demands_dapl || (is_automatic && !is_own);
        let is_tried = has_alternative && situation.is_launched() && !entry.is_without_rdma();
        if matches!(job.fabric, Fabric::Other(_)) {
            break;
        } else if is_for_others(&entry, own, situation) {
            offers.push(kind);
        } else if has_passed || passes(&entry, if is_tried { Test::MovesData } else { Test::Opens }) {
            has_passed = true;
            wants_auto |= entry.is_auto();
            named_offer = named_offer.or(is_own.then(|| kind.clone()));
            offers.push(kind);
        } else if is_own {
            break;
        }
    }

    let reach = if let Client::Intel(reach) = situation.client { reach } else { Reach::Nothing };
    let is_tuned = situation.is_launched() && reach != Reach::Nothing;
    // Without us such a job listens on ports that the kernel chooses, so a firewall that it passes has those open.
    let usual_ports = situation.node.ephemeral_ports.filter(|_| !job.demands_dapl && reach != Reach::Nothing);
    let has_port = auto.as_ref().is_some_and(|entry| !entry.is_without_rdma());
    Terms {
        rank: situation.rank(),
        reach,
        dissent: (!has_passed).then(|| Dissent::NoEntry(situation.rank())),
        offers: if has_passed { offers } else { Vec::new() },
        named_offer,
        wants_auto,
        may_leave_auto: is_automatic && auto.is_some_and(|it| it.line == 0 && own != Some(&it)),
        needs_tcp: !has_port,
        pins_freely: !has_port || situation.pins_freely,
        waits_on_demand: job.waits_on_demand,
        crowding: ranks_per_processor(&situation.variables).unwrap_or(0),
        rehearses: has_port && situation.is_launched() && situation.is_first_on_node(),
        detour: None,
        settings: shared_settings(&situation.variables),
        chosen_ports: job.ports.map(Ports::ends),
        usual_ports: usual_ports.map(Ports::ends),
        further_names: further_names(situation, &job, &conf).len(),
        tunable: if is_tuned { tuning::tunable(&situation.variables) } else { 0 },
        shape: Shape::read(&situation.variables).filter(|_| situation.is_self_contained),
    }
}
