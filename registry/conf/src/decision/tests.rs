//! Jobs on nodes that the lab does not have.

use super::*;
use crate::conf::Conf;
use crate::node::{Fabric, Interface, Node, Port};
use crate::parse::parse;
use crate::variables::Variables;

const DEMANDS: (&str, &str) = ("I_MPI_FABRICS", "shm:dapl");

fn node(devices: &[(&str, Fabric)]) -> Node {
    let interface = |name: &str, address: [u8; 4]| Interface {
        name: name.into(),
        up: true,
        loopback: name == "lo",
        addresses: vec![address.into()],
    };
    let port = |(device, fabric): &(&str, Fabric)| Port {
        device: (*device).into(),
        number: 1,
        fabric: *fabric,
        state: "ACTIVE".into(),
        interfaces: vec!["ib0".into()],
    };
    let interfaces =
        vec![interface("lo", [127, 0, 0, 1]), interface("eth0", [192, 0, 2, 1]), interface("ib0", [198, 51, 100, 1])];
    Node { ports: devices.iter().map(port).collect(), interfaces, ephemeral_ports: None }
}

fn with_adapter(name: &str) -> Node {
    node(&[(name, Fabric::InfiniBand)])
}

/// A rank of Intel MPI under the launcher, with no dat.conf.
fn rank(node: Node, settings: &[(&str, &str)]) -> Situation {
    let mut variables = Variables::default();
    for (name, value) in [("DAT_RUN", "/usr/bin/datctl"), ("DAT_STAND_IN", AUTOMATIC)].iter().chain(settings) {
        variables.set(name, Some(value));
    }
    Situation {
        client: Client::Intel(Reach::Whole),
        is_mpi_rank: true,
        variables,
        file: Conf::discovered(&node),
        node,
        may_pin: true,
        pins_freely: true,
        subnets: Vec::new(),
        library_is_absent: false,
        is_self_contained: true,
    }
}

fn job<const RANKS: usize>(ranks: [Situation; RANKS]) -> [Decision; RANKS] {
    rehearsed_job(ranks, &[])
}

/// `rounds` has the links that each rehearsal shows, and all of them must be held.
fn rehearsed_job<const RANKS: usize>(mut ranks: [Situation; RANKS], rounds: &[&[Option<Link>]]) -> [Decision; RANKS] {
    let mut proposals = Vec::new();
    for (number, situation) in (0..).zip(&mut ranks) {
        situation.variables.set("PMI_RANK", Some(&number.to_string()));
        let is_broken = situation.node.ports.iter().any(|port| port.device == "broken0");
        let terms = propose(situation, |entry, _| entry.is_soft() || !is_broken);
        proposals.push((number, Terms::decode(&terms.encode())));
    }
    let mut terms = Terms::settle(&proposals).unwrap();
    if !rounds.is_empty() {
        let mut rounds = rounds.iter();
        terms = terms.after(ranks[0].job().datagrams, |_| rounds.next().map(|it| it.to_vec()).ok_or(())).unwrap();
        assert_eq!(rounds.next(), None);
    }
    let terms = Terms::decode(&terms.encode()).unwrap();
    ranks.map(|situation| decide(&situation, &terms))
}

fn provider(decision: &Decision) -> &'static str {
    decision.entry.as_ref().map_or("none", |entry| entry.provider().unwrap().name())
}

fn answer<'a>(decision: &'a Decision, name: &str) -> Option<&'a str> {
    decision.answers.iter().find(|answer| answer.0 == name).map(|answer| answer.1.as_str())
}

#[test]
fn nodes_whose_adapters_have_different_names_take_rdma_and_no_tuning() {
    for decision in job([rank(with_adapter("mlx4_0"), &[]), rank(with_adapter("mlx5_0"), &[])]) {
        assert_eq!((provider(&decision), decision.waives_limit), ("auto", false));
        assert_eq!(answer(&decision, "I_MPI_DAPL_BUFFER_SIZE"), None);
    }
}

#[test]
fn nodes_on_iwarp_take_no_tuning_either() {
    let on_iwarp = || rank(node(&[("cxgb4_0", Fabric::Iwarp)]), &[]);
    for decision in job([on_iwarp(), on_iwarp()]) {
        assert_eq!((provider(&decision), answer(&decision, "I_MPI_DAPL_DIRECT_COPY_THRESHOLD")), ("cma", None));
    }
}

#[test]
fn one_rank_that_cannot_use_rdma_leaves_it_to_the_others() {
    let low_limit = Situation { may_pin: false, ..rank(with_adapter("mlx5_0"), &[]) };
    let on_iwarp = rank(node(&[("cxgb4_0", Fabric::Iwarp)]), &[]);
    for odd in [rank(node(&[]), &[]), low_limit, on_iwarp] {
        let decisions = job([odd, rank(with_adapter("mlx5_0"), &[])]);
        let taken = decisions.each_ref().map(|it| (provider(it), &*it.entry.as_ref().unwrap().params, it.waives_limit));
        assert_eq!(taken, [("auto", "no-rdma", true), ("auto", "mlx5_0 1", false)]);
        assert!(decisions.iter().all(|it| answer(it, "I_MPI_DAPL_DIRECT_COPY_THRESHOLD").is_some()));
    }
}

/// Three hosts with adapters, which `change` may alter.
fn rehearsed(change: impl Fn(&mut Situation), rounds: &[&[Option<Link>]]) -> [Decision; 3] {
    let mut ranks = [(); 3].map(|()| rank(with_adapter("mlx5_0"), &[("PMI_SIZE", "3")]));
    ranks.iter_mut().for_each(change);
    rehearsed_job(ranks, rounds)
}

const RDMA: Option<Link> = Some(Link::Rdma);

fn tcp() -> Option<Link> {
    Some(Link::Tcp("packets are = lost".into()))
}

fn broken() -> Option<Link> {
    Some(Link::Broken("of a firewall".into()))
}

/// The provider, the size of a buffer, and whether registrations are cached.
fn outcome(decisions: [Decision; 3]) -> (&'static str, Option<u32>, bool) {
    let [first, rest @ ..] = decisions.each_ref().map(|it| {
        let size = answer(it, "I_MPI_DAPL_BUFFER_SIZE").map(|size| size.parse().unwrap());
        (provider(it), size, answer(it, "I_MPI_DAPL_TRANSLATION_CACHE").is_some())
    });
    assert_eq!(rest, [first; 2]);
    first
}

#[test]
fn a_job_is_tuned_for_tcp_as_far_as_its_rehearsal_has_found_that() {
    let after = |links: [_; 3]| outcome(rehearsed(|_| (), &[&links]));
    assert_eq!(after([RDMA, RDMA, RDMA]), ("auto", None, false));
    assert_eq!(after([RDMA, None, RDMA]), ("auto", None, false));
    assert_eq!(after([RDMA, tcp(), tcp()]), ("auto", Some(132_000), false));
    assert_eq!(after([None, tcp(), tcp()]), ("auto", Some(132_000), false));
    assert_eq!(after([tcp(), tcp(), tcp()]), ("soft", Some(132_000), true));
    let notices = rehearsed(|_| (), &[&[tcp(), tcp(), tcp()]]).map(|it| it.notices.concat());
    assert_eq!(notices, ["DAT: this job takes soft and no RDMA, because packets are = lost", "", ""]);
}

#[test]
fn tuning_beside_rdma_pins_nothing_beyond_a_limit_and_keeps_jobs_able_to_meet() {
    let links = [RDMA, tcp(), tcp()];
    assert_eq!(outcome(rehearsed(|it| it.pins_freely = false, &[&links])), ("auto", None, false));
    let may_meet = |it: &mut Situation| it.is_self_contained = false;
    let [decision, ..] = rehearsed(may_meet, &[&links]);
    assert_eq!(answer(&decision, "I_MPI_DAPL_DIRECT_COPY_THRESHOLD"), Some("40000"));
    assert_eq!(outcome(rehearsed(may_meet, &[&[tcp(), tcp(), tcp()]])), ("auto", None, false));
    assert_eq!(outcome(rehearsed(|it| it.variables.set("I_MPI_DAPL_UD", Some("1")), &[&links])).0, "soft");
}

#[test]
fn a_job_that_cannot_connect_on_auto_takes_ucm_only_if_that_joins_all_hosts() {
    let first = [RDMA, broken(), RDMA];
    assert_eq!(outcome(rehearsed(|_| (), &[&first, &[RDMA, RDMA, RDMA]])), ("ucm", None, false));
    assert_eq!(outcome(rehearsed(|_| (), &[&first, &[RDMA, broken(), RDMA]])).0, "auto");
    assert_eq!(outcome(rehearsed(|_| (), &[&first, &[RDMA, None, RDMA]])).0, "auto");
}

#[test]
fn a_job_that_names_auto_keeps_it_whatever_its_rehearsal_shows() {
    let names_it = |it: &mut Situation| it.variables.set("I_MPI_DAPL_PROVIDER", Some("ofa-v2-auto"));
    assert_eq!(outcome(rehearsed(names_it, &[&[tcp(), tcp(), tcp()]])), ("auto", Some(132_000), false));
    assert_eq!(outcome(rehearsed(names_it, &[&[RDMA, broken(), RDMA]])).0, "auto");
}

#[test]
fn a_rank_whose_driver_fails_its_trial_or_that_has_no_port_for_datagrams_takes_all_to_soft() {
    for (odd, settings) in [(with_adapter("broken0"), &[][..]), (node(&[]), &[("I_MPI_DAPL_UD", "1")])] {
        let decisions = job([rank(with_adapter("mlx5_0"), settings), rank(odd, settings)]);
        assert_eq!(decisions.each_ref().map(provider), ["soft"; 2]);
        assert!(decisions[0].without_rdma.as_ref().unwrap().contains("does not work on all of the job's nodes"));
        assert!(decisions.iter().all(|it| it.waives_limit && it.conf.listed().iter().all(|entry| entry.is_soft())));
    }
}

#[test]
fn auto_is_taken_only_where_it_can_do_what_the_job_would_have_had() {
    let taken = |ranks: [Situation; 2]| job(ranks).each_ref().map(provider);
    let both = |node: Node, settings: &[(&str, &str)]| taken([rank(node.clone(), settings), rank(node, settings)]);
    assert_eq!(both(node(&[]), &[]), ["soft"; 2]);
    assert_eq!(both(node(&[("cxgb4_0", Fabric::Iwarp)]), &[]), ["cma"; 2]);
    assert_eq!(both(with_adapter("mlx5_0"), &[("DAPL_REGISTRATION_CACHE", "1")]), ["ucm"; 2]);
    assert_eq!(both(node(&[]), &[("I_MPI_DAPL_PROVIDER", "ofa-v2-auto")]), ["auto"; 2]);
    let named = [("I_MPI_DAPL_PROVIDER", "ofa-v2-mlx4_0-1")];
    assert_eq!(taken([rank(with_adapter("mlx5_0"), &named), rank(with_adapter("mlx4_0"), &named)]), ["scm"; 2]);

    let ours = rank(with_adapter("mlx5_0"), &[DEMANDS]);
    let beside_ofed = Terms::settle(&[(0, Some(propose(&ours, |_, _| true))), (1, None)]).unwrap();
    assert_eq!(provider(&decide(&ours, &beside_ofed)), "ucm");
    let program = Situation { client: Client::Other, is_mpi_rank: false, ..ours };
    assert_eq!(provider(&decide(&program, &propose(&program, |_, _| true))), "ucm");
}

#[test]
fn under_rails_tcp_is_the_last_one_on_the_jobs_own_network() {
    let settings = [("DAT_STAND_IN", "ofa-v2-rails"), ("I_MPI_TCP_NETMASK", "eth0")];
    let mut other = with_adapter("mlx5_0");
    other.interfaces[1].addresses = vec![[192, 0, 2, 2].into()];
    let decisions = job([rank(with_adapter("mlx5_0"), &settings), rank(other, &settings)]);
    let params = decisions.map(|it| it.entry.unwrap().params);
    assert_eq!(params, ["mlx5_0 1, no-rdma net=192.0.2.1", "mlx5_0 1, no-rdma net=192.0.2.2"]);
}

#[test]
fn a_name_whose_hardware_is_absent_is_served_and_one_whose_port_is_down_is_not() {
    let named = |name| [DEMANDS, ("I_MPI_DAPL_PROVIDER", name)];
    let [decision] = job([rank(with_adapter("mlx5_0"), &named("ofa-v2-mlx4_0-1u"))]);
    assert_eq!(decision.entry.as_ref().unwrap().key.name, "ofa-v2-mlx4_0-1u");
    assert_eq!(decision.entry.unwrap().params, "mlx5_0 1");

    let mut down = with_adapter("mlx5_0");
    down.ports[0].state = "DOWN".into();
    let mut situation = rank(down, &named("site"));
    situation.file.entries = parse(br#"site u2.0 nonthreadsafe default libdaploucm.so.2 dapl.2.0 "mlx5_0 1" """#).0;
    let [decision] = job([situation]);
    assert!(matches!(decision.entry, Err(Refusal::Fails(cause)) if cause.contains("DOWN")));
}

#[test]
fn a_setting_that_one_rank_has_is_tuned_on_none() {
    let own = [("I_MPI_DAPL_DIRECT_COPY_THRESHOLD", "9000")];
    for decision in job([rank(node(&[]), &[]), rank(node(&[]), &own)]) {
        assert_eq!(answer(&decision, own[0].0), None);
        assert_eq!(answer(&decision, "I_MPI_DAPL_BUFFER_SIZE"), Some("33000"));
    }
}

/// What the second of two ranks of a job of this size is told.
fn tuned(ranks: &str, settings: &[(&str, &str)], is_self_contained: bool) -> impl Fn(&str) -> Option<u32> + use<> {
    let settings =
        [&[DEMANDS, ("PMI_SIZE", ranks), ("MPI_LOCALNRANKS", "1"), ("I_MPI_INFO_LCPU", "8")], settings].concat();
    let first = Situation { is_self_contained, ..rank(node(&[]), &settings) };
    let [_, decision] = job([first, rank(node(&[]), &settings)]);
    move |name| answer(&decision, &format!("I_MPI_{name}"))?.split(':').next()?.parse().ok()
}

#[test]
fn a_ranks_buffers_stay_small_however_large_its_job_is() {
    for ranks in (2..300).chain([1000, 4096]) {
        let told = tuned(&ranks.to_string(), &[], true);
        let bytes = match told("DAPL_UD_RDMA_MIXED") {
            Some(_) => (4 * ranks + 16) * told("DAPL_UD_MAX_MSG_SIZE").unwrap() / 2,
            None => (ranks - 1) * 2 * told("DAPL_BUFFER_SIZE").unwrap() * told("DAPL_BUFFER_NUM").unwrap(),
        };
        assert!(bytes <= 34_000_000 && told("DAPL_UD").is_some() == (ranks >= 64), "{ranks} ranks");
    }
}

#[test]
fn a_large_job_keeps_its_connections_if_it_has_asked_for_what_datagrams_lack() {
    for setting in [("I_MPI_DAPL_UD", "0"), ("I_MPI_WAIT_MODE", "1"), ("I_MPI_DAPL_PROVIDER_LIST", "one")] {
        let told = tuned("4096", &[setting], true);
        assert_eq!((told("DAPL_UD"), told("DAPL_BUFFER_SIZE")), (None, Some(8448)), "{setting:?}");
    }
}

#[test]
fn jobs_that_may_meet_have_the_same_settings_whatever_their_sizes() {
    let names = ["DAPL_BUFFER_SIZE", "DAPL_BUFFER_NUM", "DAPL_UD", "DAPL_UD_MAX_MSG_SIZE", "ADJUST_ALLREDUCE"];
    for mode in [("I_MPI_WAIT_MODE", "0"), ("I_MPI_DAPL_UD", "1")] {
        let parent = tuned("2", &[mode], false);
        let child = tuned("500", &[mode, ("PMI_SPAWNED", "1")], true);
        assert_eq!(names.map(parent), names.map(&child));
        assert_ne!(names.map(tuned("2", &[mode], true)), names.map(child));
    }
}

#[test]
fn a_job_on_one_host_is_tuned_for_shared_memory_whatever_its_entrys_network() {
    let told = |ranks_here| {
        let told = tuned("4", &[("MPI_LOCALNRANKS", ranks_here)], true);
        (told("DAPL_DIRECT_COPY_THRESHOLD"), told("DAPL_BUFFER_SIZE"))
    };
    assert_eq!([told("4"), told("2")], [(Some(32_000), None), (Some(270_000), Some(132_000))]);
}

#[test]
fn a_waiting_rank_spins_only_if_it_has_a_processor() {
    let waits = ("I_MPI_WAIT_MODE", "1");
    assert_eq!(tuned("2", &[waits], true)("SPIN_COUNT"), Some(100));
    assert_eq!(tuned("20", &[waits, ("MPI_LOCALNRANKS", "10")], true)("SPIN_COUNT"), None);
    assert_eq!(tuned("2", &[waits, ("MPI_LOCALNRANKS", "2")], true)("SPIN_COUNT"), Some(2000));
    assert_eq!(tuned("2", &[], true)("SPIN_COUNT"), None);
}

#[test]
fn ranks_that_must_agree_and_do_not_fall_back_with_one_line_or_fail_each_with_the_cause() {
    let odd = ("I_MPI_WAIT_MODE", "1");
    let decisions = job([rank(node(&[]), &[]), rank(node(&[]), &[odd])]);
    assert!(decisions.iter().all(|it| matches!(it.entry, Err(Refusal::FallsBack(_))) && it.conf.listed().is_empty()));
    assert_eq!(decisions.each_ref().map(|it| it.notices.len()), [1, 0]);
    for decision in job([rank(node(&[]), &[DEMANDS]), rank(node(&[]), &[DEMANDS, odd])]) {
        assert!(matches!(decision.entry, Err(Refusal::Fails(_))) && decision.notices[0].contains(odd.0));
    }
}

#[test]
fn the_users_own_fabric_holds_in_silence() {
    let [decision] = job([rank(with_adapter("mlx5_0"), &[("I_MPI_FABRICS", "shm:tcp")])]);
    assert!(matches!(decision.entry, Err(Refusal::NotWanted(_))));
    assert!(decision.notices.is_empty() && decision.answers.is_empty() && !decision.waives_limit);
}

#[test]
fn the_largest_terms_fit_in_hydras_value_and_never_hold_the_key() {
    let names: Vec<String> = (0..40).map(|number| format!("mlx5_{number}")).collect();
    let devices: Vec<_> = names.iter().map(|name| (name.as_str(), Fabric::InfiniBand)).collect();
    let long = "123456789 123456789 123456789";
    let mut settings = vec![("DAPL_SOFT_KEY", "sesame"), ("I_MPI_PORT_RANGE", "50000:60000")];
    settings.extend(terms::SHARED_SETTINGS.iter().map(|row| (row[0], long)).filter(|it| it.0.starts_with("I_MPI")));
    let text = propose(&rank(node(&devices), &settings), |_, _| true).encode();
    assert!((500..1024).contains(&text.len()), "{text}");
    assert!(!text.contains("sesame") && !text.contains([' ', '=', '\n']));
}

#[test]
fn a_large_job_in_wait_mode_keeps_its_own_fabric_unless_it_demands_dapl() {
    let taken =
        |more: &[(&str, &str)]| provider(&job([rank(node(&[]), &[&[("I_MPI_WAIT_MODE", "1")], more].concat())])[0]);
    let large = ("PMI_SIZE", "64");
    assert_eq!(taken(&[large]), "none");
    for more in [&[("PMI_SIZE", "63")][..], &[large, DEMANDS], &[large, ("I_MPI_DYNAMIC_CONNECTION", "0")]] {
        assert_eq!(taken(more), "soft");
    }
}

#[test]
fn a_job_with_one_crowded_host_keeps_its_own_tcp_unless_it_gains_or_has_chosen() {
    let taken = |node: Node, ranks_on_second: &str, more: &[(&str, &str)]| {
        let on_host = |ranks| {
            rank(
                node.clone(),
                &[&[("PMI_SIZE", "40"), ("MPI_LOCALNRANKS", ranks), ("I_MPI_INFO_LCPU", "8")], more].concat(),
            )
        };
        let subnets = vec!["192.0.2.0/24".into(), "198.51.100.0/24".into()];
        let hosts = [on_host("1"), on_host(ranks_on_second)].map(|it| Situation { subnets: subnets.clone(), ..it });
        job(hosts).each_ref().map(provider)
    };
    assert_eq!(taken(node(&[]), "32", &[]), ["soft"; 2]);
    assert_eq!(taken(node(&[]), "33", &[]), ["none"; 2]);
    assert_eq!(taken(node(&[]), "33", &[("I_MPI_DAPL_PROVIDER", "ofa-v2-ib0")]), ["none"; 2]);
    assert_eq!(taken(with_adapter("mlx5_0"), "33", &[]), ["auto"; 2]);
    let names_soft = ("I_MPI_DAPL_PROVIDER", "ofa-v2-soft-auto");
    for choice in [DEMANDS, names_soft, ("I_MPI_DAPL_UD", "1"), ("DAT_STAND_IN", "ofa-v2-rails")] {
        assert_eq!(taken(node(&[]), "33", &[choice]), ["soft"; 2], "{choice:?}");
    }
}

#[test]
fn an_mpi_that_cannot_rehearse_takes_auto_on_roce_and_not_on_infiniband() {
    for client in [Client::Other, Client::Intel(Reach::Nothing)] {
        let taken = |fabric, more: &[(&str, &str)]| {
            let situation = Situation { client, ..rank(node(&[("mlx5_0", fabric)]), &[&[DEMANDS], more].concat()) };
            provider(&decide(&situation, &propose(&situation, |_, _| true)))
        };
        assert_eq!(taken(Fabric::Roce, &[]), "auto");
        assert_eq!(taken(Fabric::InfiniBand, &[]), "ucm");
        assert_eq!(taken(Fabric::InfiniBand, &[("DAT_STAND_IN", "ofa-v2-auto")]), "auto");
        assert_eq!(taken(Fabric::InfiniBand, &[("DAT_STAND_IN", "ofa-v2-rails")]), "auto");
    }
}
