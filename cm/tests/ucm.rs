//! Our ucm adapters among themselves, on a bad network.

mod common;

use std::time::Duration;

use common::*;
use dapl_cm::QueueType::{Connected, Datagram};
use dapl_cm::ucm::{Config, Manager, Output, Station};
use dapl_cm::{End, IbAddress, Op, Terms};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const SECOND: Duration = Duration::from_secs(1);
/// Longer than all resends and time-wait together.
const SETTLED: Duration = Duration::from_secs(1200);

fn perfect(nodes: usize) -> Network {
    Network::new(nodes, &Config::default(), Faults::default(), 1)
}

#[derive(Clone, Debug)]
enum Move {
    Connect { from: usize, to: usize, datagram: bool, answer: Answer, after: Duration },
    Release { attempt: usize, active: bool },
    Wait(Duration),
}

fn any_move() -> impl Strategy<Value = Move> {
    let time = || prop_oneof![Just(0), 0..50u64, 0..4000u64].prop_map(Duration::from_millis);
    let answer = prop_oneof![4 => Just(Answer::Accept), 1 => Just(Answer::Reject), 1 => Just(Answer::Ignore)];
    prop_oneof![
        (0..3usize, 0..3usize, prop::bool::weighted(0.2), answer, time())
            .prop_map(|(from, to, datagram, answer, after)| Move::Connect { from, to, datagram, answer, after }),
        (0..64usize, any::<bool>()).prop_map(|(attempt, active)| Move::Release { attempt, active }),
        time().prop_map(Move::Wait),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// With three adapters that all connect to each other and to themselves, many connects cross.
    #[test]
    fn both_ends_agree_and_nothing_leaks(
        moves in prop::collection::vec(any_move(), 1..40),
        (loss, duplication, delay) in (0.0..0.2, 0.0..0.5, 0..2000u64),
        seed: u64,
    ) {
        let faults = Faults { loss, duplication, delay: Duration::from_millis(delay), receive_queue: None };
        let mut network = Network::new(3, &Config { window: 2, ..Config::default() }, faults, seed);
        for step in moves {
            match step {
                Move::Connect { from, to, datagram, answer, after } => {
                    network.connect(from, to, if datagram { Datagram } else { Connected }, answer, after);
                }
                Move::Release { attempt, active } if !network.attempts.is_empty() => {
                    network.release(attempt % network.attempts.len(), active);
                }
                Move::Release { .. } => {}
                Move::Wait(time) => network.run_for(time),
            }
        }
        network.run_for(SECOND * 20);
        network.faults.loss = 0.0;
        network.run_for(SETTLED);

        for attempt in &network.attempts {
            let (active, passive) = (&attempt.active, &attempt.passive);
            prop_assert_eq!(active.is_live(), passive.is_live(), "{:?}", attempt);
            prop_assert!(active.established || !passive.established, "{:?}", attempt);
            if active.is_live() {
                let connected = attempt.answer == Answer::Accept;
                prop_assert_eq!((active.established, passive.established), (connected, connected), "{:?}", attempt);
            }
            match &active.end {
                Some(End::Rejected(data)) => prop_assert_eq!((attempt.answer, &data[..]), (Answer::Reject, &b"no"[..])),
                Some(_) => prop_assert!(passive.released, "failed with no cause: {:?}", attempt),
                None => {}
            }
            prop_assert!(passive.end.is_none() || active.released && !(active.established && attempt.queue_type == Datagram), "{:?}", attempt);
        }
        for attempt in 0..network.attempts.len() {
            network.release(attempt, attempt % 2 == 0);
        }
        network.run_for(SETTLED);
        for node in &network.nodes {
            prop_assert_eq!((node.manager.entries(), node.manager.deadline()), (0, None));
        }
    }
}

#[test]
fn two_thousand_peers_connect_through_loss_and_overflow() {
    let (network, _) = storm(2000, 7);
    assert!(network.overflowed > 1000, "the listener's queue must overflow");
    for attempt in &network.attempts {
        assert!(
            [&attempt.active, &attempt.passive].iter().all(|view| view.established && view.is_live()),
            "{attempt:?}"
        );
    }
}

#[test]
fn a_clean_connection_takes_three_messages_and_its_end_two() {
    let mut network = perfect(2);
    let attempt = network.connect(0, 1, Connected, Answer::Accept, Duration::ZERO);
    network.run_for(SECOND * 10);
    assert_eq!(network.sent.values().sum::<usize>(), 3);
    network.release(attempt, true);
    network.run_for(SETTLED);
    assert_eq!(network.sent.values().sum::<usize>(), 5);
    assert_eq!(network.attempts[attempt].passive.end, Some(End::Disconnected));
}

#[test]
fn requests_beyond_the_window_wait_their_turn() {
    let mut network = perfect(2);
    for _ in 0..300 {
        network.connect(0, 1, Connected, Answer::Ignore, Duration::ZERO);
    }
    assert_eq!(network.sent(Op::Request), Config::default().window);
    network.run_for(SECOND / 4);
    assert_eq!(network.sent(Op::Request), 300);
}

#[test]
fn a_consumer_may_take_longer_than_all_resends() {
    let mut network = perfect(2);
    network.connect(0, 1, Connected, Answer::Accept, SETTLED);
    network.run_for(SETTLED + SECOND);
    assert!(network.attempts[0].active.established && network.attempts[0].passive.established);
}

#[test]
fn a_port_with_no_listener_refuses() {
    let mut network = perfect(2);
    network.nodes[1].manager.unlisten(PORT);
    network.connect(0, 1, Connected, Answer::Accept, Duration::ZERO);
    network.run_for(SECOND);
    assert_eq!(network.attempts[0].active.end, Some(End::Refused));
    assert_eq!(network.nodes[1].manager.entries(), 0);
}

#[test]
fn links_over_the_limit_are_refused() {
    let mut network = Network::new(3, &Config { max_links: 1, ..Config::default() }, Faults::default(), 1);
    network.connect(1, 0, Connected, Answer::Accept, Duration::ZERO);
    network.connect(2, 0, Connected, Answer::Accept, Duration::ZERO);
    network.run_for(SECOND);
    assert_eq!((&network.attempts[0].active.end, &network.attempts[1].active.end), (&None, &Some(End::Refused)));
    let peer = network.nodes[2].manager.address();
    let now = network.now;
    assert_eq!(network.nodes[1].manager.connect(&peer, 1, terms(1, Connected), &[], now), None);
}

fn connected_100_times(keepalive: Option<Duration>) -> Network {
    let mut network = Network::new(2, &Config { keepalive, ..Config::default() }, Faults::default(), 1);
    for _ in 0..100 {
        network.connect(0, 1, Connected, Answer::Accept, Duration::ZERO);
    }
    network.run_for(SECOND * 300);
    network
}

#[test]
fn keepalive_probes_adapters_and_finds_a_silent_one_but_leaves_its_connections_alone() {
    let mut network = connected_100_times(Some(SECOND * 30));
    assert!((10..=28).contains(&network.sent(Op::Probe)), "{} probes", network.sent(Op::Probe));
    assert!(network.attempts.iter().all(|attempt| attempt.active.silences == 0));
    network.nodes[1].alive = false;
    network.run_for(SECOND * 40);
    assert!(network.attempts.iter().all(|attempt| attempt.active.silences == 1));
    network.run_for(SECOND * 10_000);
    assert!(network.attempts.iter().all(|attempt| attempt.active.is_live() && attempt.active.silences > 100));
}

#[test]
fn a_call_outlasts_most_of_an_hour_of_silence_and_ends_within_two() {
    for (silence, end) in [(3000, None), (7200, Some(End::Unanswered))] {
        let mut network = perfect(2);
        network.nodes[1].alive = false;
        network.connect(0, 1, Connected, Answer::Accept, Duration::ZERO);
        network.run_for(SECOND * silence);
        network.nodes[1].alive = true;
        network.run_for(SECOND * 80);
        let Attempt { active, passive, .. } = &network.attempts[0];
        assert_eq!((&active.end, active.established, passive.established), (&end, end.is_none(), end.is_none()));
    }
}

#[test]
fn keepalive_can_be_off() {
    let network = connected_100_times(None);
    assert_eq!((network.sent(Op::Probe), network.nodes[0].manager.deadline()), (0, None));
}

#[test]
fn a_new_adapter_at_the_same_queue_number_does_not_answer_for_the_dead_one() {
    let mut network = connected_100_times(Some(SECOND * 30));
    network.nodes[1].manager = Manager::new(Config::default(), station(1), 99);
    network.run_for(SECOND * 60);
    assert!(network.attempts.iter().all(|attempt| attempt.active.silences > 0));
}

#[test]
fn resends_are_counted_spread_and_end() {
    let start = std::time::Instant::now();
    let silent = dapl_cm::IbAddress { incarnation: 0, ..perfect(2).nodes[1].manager.address() };
    let first_resends: std::collections::BTreeSet<_> = (0..20)
        .map(|seed| {
            let mut manager = Manager::new(Config::default(), station(0), seed);
            let link = manager.connect(&silent, 7, terms(0, Connected), &[], start).unwrap();
            let first_resend = manager.deadline().unwrap() - start;
            for count in 0..10 {
                assert!(matches!(manager.poll(), Some(Output::Send(_, request)) if request.resends == count));
                manager.expire(manager.deadline().unwrap());
            }
            assert_eq!(manager.poll(), Some(Output::Ended(link, End::Unanswered)));
            first_resend.as_millis()
        })
        .collect();
    assert!(first_resends.len() > 15 && first_resends.iter().all(|wait| (400..=1200).contains(wait)));
}

#[test]
fn on_infiniband_the_first_16_bytes_of_an_address_make_a_lasting_connection() {
    let mut now = std::time::Instant::now();
    let lids = [5, 6];
    let mut ends =
        [0, 1].map(|at| Manager::new(Config::default(), Station { lid: lids[at], ..station(at) }, at as u64));
    let terms =
        |at: usize| Terms { queue: IbAddress { lid: lids[at], ..terms(at, Connected).queue }, ..terms(at, Connected) };
    let mut copied = ends[1].address().ia_address();
    copied[16..].fill(0xa5);
    assert!(IbAddress::from_ia_address(copied).is_none() && ends[1].listen(PORT));
    let short = IbAddress::from_short_ia_address(copied).unwrap();
    ends[0].connect(&short, PORT.into(), terms(0), &[], now).unwrap();
    let mut established = 0;
    for at in (0..4000).map(|turn| turn % 2) {
        now += SECOND / 10;
        ends[at].expire(now);
        while let Some(output) = ends[at].poll() {
            match output {
                Output::Send(_, message) => ends[1 - at].receive(message, now),
                Output::Requested(link, _) => assert!(ends[at].accept(link, terms(at), &[], now)),
                Output::Replied(link, _) => ends[at].confirm(link, now),
                Output::Confirmed(_) => established += 1,
                Output::Duplicate(_) => {}
                other => panic!("{other:?}"),
            }
        }
    }
    assert_eq!(established, 1);
}
