//! The handshake of rails, on a simulated clock.

use std::time::{Duration, Instant};

use dapl_cm::rails::{Action::*, *};

const TIMING: Timing = Timing { patience: Duration::from_secs(2), grace: Duration::from_millis(250) };
const NONE: RailSet = RailSet(0);
const BOTH: RailSet = RailSet(0b11);

fn join(rail: usize, generation: u64, awaited: RailSet) -> Join {
    Join { ticket: 5, generation, rail, shared: BOTH, awaited }
}

const ALIVE: Protocol = Protocol { has_ended: false, peer: Peer::Alive, was_heard: true };
const UNHEARD: Protocol = Protocol { peer: Peer::Unheard, ..ALIVE };

fn actions(bundle: &mut Bundle, now: Instant) -> Vec<Action> {
    actions_while(ALIVE, bundle, now)
}

fn actions_while(protocol: Protocol, bundle: &mut Bundle, now: Instant) -> Vec<Action> {
    std::iter::from_fn(|| bundle.poll(now, protocol, NONE)).collect()
}

/// What it does in so many seconds from `start` on, each with its time in milliseconds. `react` follows each action.
fn history(
    protocol: Protocol,
    bundle: &mut Bundle,
    start: Instant,
    seconds: u64,
    mut react: impl FnMut(&mut Bundle, Action, Instant),
) -> Vec<(u128, Action)> {
    let mut history = Vec::new();
    while let Some(now) = bundle.deadline().filter(|due| *due - start <= Duration::from_secs(seconds)) {
        while let Some(action) = bundle.poll(now, protocol, NONE) {
            history.push(((now - start).as_millis(), action));
            react(bundle, action, now);
        }
    }
    history
}

fn dial_times(history: &[(u128, Action)]) -> Vec<u128> {
    history.iter().filter(|(_, action)| matches!(action, Dial(_))).map(|(time, _)| *time).collect()
}

fn news(history: &[(u128, Action)]) -> Vec<(u128, Action)> {
    history.iter().copied().filter(|(_, action)| !matches!(action, Dial(_) | Close(_))).collect()
}

fn at_deadline(bundle: &mut Bundle) -> (Instant, Vec<Action>) {
    let due = bundle.deadline().expect("it has a deadline");
    assert_eq!(actions(bundle, due - Duration::from_nanos(1)), []);
    (due, actions(bundle, due))
}

fn established_caller(now: Instant) -> Bundle {
    let mut caller = Bundle::dial(5, BOTH, NONE, NONE, TIMING);
    assert_eq!(actions(&mut caller, now), [Dial(join(0, 1, BOTH)), Dial(join(1, 1, BOTH))]);
    caller.lane_up(1, now);
    assert_eq!(actions(&mut caller, now), []);
    caller.lane_up(0, now);
    assert_eq!((actions(&mut caller, now), caller.deadline()), (vec![Establish], None));
    caller.assess(0, Condition::Well, now);
    caller.assess(1, Condition::Well, now);
    caller
}

fn established_accepter(now: Instant) -> Bundle {
    let mut accepter = Bundle::answer(&join(0, 1, BOTH), BOTH, TIMING);
    accepter.accept();
    for rail in 0..2 {
        accepter.join(&join(rail, 1, BOTH), now);
        accepter.lane_up(rail, now);
        accepter.assess(rail, Condition::Well, now);
    }
    assert_eq!(actions(&mut accepter, now).last(), Some(&Establish));
    accepter
}

#[test]
fn a_lost_rail_is_missed_once_and_dialled_less_and_less_often_until_it_is_well() {
    let start = Instant::now();
    let mut caller = established_caller(start);
    caller.lane_down(1, Loss::Failed, start);
    let seen = history(ALIVE, &mut caller, start, 47, |_, _, _| {});
    assert_eq!(dial_times(&seen), [250, 2500, 6500, 14_500, 30_500, 46_500]);
    assert_eq!((news(&seen), caller.working()), (vec![(2250, Miss(1, Ailment::Silent))], RailSet(0b01)));
    let now = start + Duration::from_secs(47);
    caller.lane_up(1, now);
    assert_eq!((actions(&mut caller, now), caller.deadline()), (vec![], None));
    caller.assess(1, Condition::Well, now);
    assert_eq!((actions(&mut caller, now), caller.working()), (vec![Regain(1)], BOTH));
}

#[test]
fn a_rail_whose_lanes_connect_and_carry_nothing_is_never_regained() {
    let start = Instant::now();
    let mut caller = established_caller(start);
    caller.lane_down(1, Loss::Failed, start);
    let seen = history(ALIVE, &mut caller, start, 60, |caller, action, now| {
        if matches!(action, Dial(_)) {
            caller.lane_up(1, now);
            caller.lane_down(1, Loss::Failed, now);
            caller.assess(1, Condition::Ill(Ailment::DropsLongPackets), now);
        }
    });
    assert_eq!((news(&seen), dial_times(&seen).len()), (vec![(250, Miss(1, Ailment::DropsLongPackets))], 7));
}

#[test]
fn a_rail_that_is_well_again_at_the_first_try_is_not_missed() {
    let start = Instant::now();
    let mut caller = established_caller(start);
    caller.lane_down(1, Loss::Failed, start);
    let seen = history(ALIVE, &mut caller, start, 60, |caller, _, now| caller.lane_up(1, now));
    assert_eq!(seen, [(250, Dial(join(1, 2, NONE)))]);
}

#[test]
fn a_hang_up_on_one_rail_is_the_peers_death_only_if_it_is_heard_on_none() {
    let start = Instant::now();
    let refuse = |bundle: &mut Bundle, _, now| bundle.lane_down(1, Loss::Refused, now);
    for (make, time) in [(established_caller as fn(Instant) -> Bundle, 500), (established_accepter, 2500)] {
        let mut bundle = make(start);
        bundle.lane_down(1, Loss::Closed, start);
        let seen = history(UNHEARD, &mut bundle, start, 60, refuse);
        assert_eq!(news(&seen), [(time, End { rail: 1, loss: Loss::Closed })]);

        let mut bundle = make(start);
        bundle.lane_down(1, Loss::Closed, start);
        let seen = history(ALIVE, &mut bundle, start, 60, refuse);
        assert!(matches!(news(&seen)[..], [(_, Miss(1, Ailment::Silent))]), "{seen:?}");
    }
}

#[test]
fn a_peer_that_is_stopped_keeps_its_connection_and_gets_no_rail_blamed() {
    let start = Instant::now();
    for (mut bundle, loss) in [(established_caller(start), Loss::Closed), (established_accepter(start), Loss::Failed)] {
        bundle.lane_down(1, loss, start);
        assert_eq!(news(&history(UNHEARD, &mut bundle, start, 600, |_, _, _| {})), []);
    }
}

#[test]
fn no_lane_is_dialled_while_none_has_been_heard() {
    let start = Instant::now();
    let mut caller = established_caller(start);
    caller.lane_down(1, Loss::Failed, start);
    assert_eq!(history(Protocol { was_heard: false, ..UNHEARD }, &mut caller, start, 60, |_, _, _| {}), []);
}

#[test]
fn no_rail_is_blamed_when_the_peer_hangs_up_lane_by_lane() {
    let now = Instant::now();
    let mut caller = established_caller(now);
    caller.lane_down(1, Loss::Closed, now);
    assert_eq!(actions(&mut caller, now), []);
    caller.lane_down(0, Loss::Closed, now);
    assert_eq!((actions(&mut caller, now), caller.deadline()), (vec![End { rail: 0, loss: Loss::Closed }], None));
}

#[test]
fn a_silent_rail_holds_a_new_connection_up_only_if_nobody_misses_it_yet() {
    let now = Instant::now();
    for (doubtful, at_once) in [(NONE, vec![]), (RailSet(0b10), vec![Establish])] {
        let mut caller = Bundle::dial(5, BOTH, NONE, doubtful, TIMING);
        actions(&mut caller, now);
        caller.lane_up(0, now);
        assert_eq!(actions(&mut caller, now), at_once);
        if at_once.is_empty() {
            assert_eq!(at_deadline(&mut caller), (now + Duration::from_millis(250), vec![Establish]));
        }
        assert_eq!(at_deadline(&mut caller).1, [Close(1), Miss(1, Ailment::Silent)]);
    }
}

#[test]
fn a_call_with_no_lane_fails_as_its_last_did() {
    let now = Instant::now();
    let mut caller = Bundle::dial(5, BOTH, RailSet(0b01), NONE, TIMING);
    assert_eq!(actions(&mut caller, now), [Dial(join(1, 1, RailSet(0b10)))]);
    caller.lane_down(1, Loss::Refused, now);
    assert_eq!(actions(&mut caller, now), [Fail(Loss::Refused)]);
}

#[test]
fn lanes_wait_for_the_consumer_and_only_a_later_generation_replaces_one() {
    let now = Instant::now();
    let first = join(0, 1, BOTH);
    let mut called = Bundle::answer(&first, BOTH, TIMING);
    called.join(&first, now);
    assert_eq!(actions(&mut called, now), []);
    called.accept();
    called.join(&join(1, 1, BOTH), now);
    assert_eq!(actions(&mut called, now), [Accept { rail: 0, generation: 1 }, Accept { rail: 1, generation: 1 }]);
    called.lane_up(0, now);
    called.lane_up(1, now);
    assert_eq!(actions(&mut called, now), [Establish]);

    let later = join(0, 1 << 32, NONE);
    let admitted = [first, join(2, 9, NONE), join(200, 9, NONE), later].map(|it| called.admits(&it, NONE));
    assert_eq!((admitted, called.admits(&later, BOTH)), ([false, false, false, true], false));
    called.lane_down(0, Loss::Failed, now);
    called.join(&later, now);
    called.lane_down(1, Loss::Failed, now);
    assert_eq!(actions(&mut called, now), [Accept { rail: 0, generation: 1 << 32 }]);
    assert_eq!(
        called.poll(now, Protocol { has_ended: true, ..ALIVE }, NONE),
        Some(End { rail: 1, loss: Loss::Failed })
    );
}

#[test]
fn the_second_address_is_called_after_a_head_start_or_a_failure() {
    let now = Instant::now();
    for first_fails in [false, true] {
        let mut call = Call::new(vec![2, 0]);
        assert_eq!([call.poll(now), call.poll(now)], [Some(Attempt::Start(0)), None]);
        let later = if first_fails { now } else { call.deadline().unwrap() };
        if first_fails {
            call.attempt_failed(2);
        }
        assert_eq!((call.poll(later), call.deadline()), (Some(Attempt::Start(1)), None));
        call.attempt_failed(0);
        assert_eq!(call.poll(later), first_fails.then_some(Attempt::GiveUp));
    }
}

#[test]
fn a_directory_has_these_bytes_and_no_other_length_is_one() {
    let ip = |third: u8| std::array::from_fn(|at| *[2, 0, 0, 0, 10, 0, third, 7].get(at).unwrap_or(&0));
    let like = ip(0);
    let directory = Directory { ticket: 5, places: [Some((like, 0x5001)), None, Some((ip(2), 9)), None] };
    let mut bytes = directory.encode(3, &like);
    let entries = [[1, 0x50, 10, 0, 0, 7], [0; 6], [9, 0, 10, 0, 2, 7]].concat();
    assert_eq!(bytes, [&[0xd7, b'R', 0xa1, 2, 5, 0, 0, 0, 0, 0, 0, 0][..], &entries].concat());
    assert_eq!((bytes.len(), Directory::decode(&bytes, &like)), (Directory::length(3, &like), Some(directory)));
    for length in (0..bytes.len()).filter(|length| ![18, 24].contains(length)) {
        assert_eq!(Directory::decode(&bytes[..length], &like), None, "{length}");
    }
    assert_eq!(Directory::decode(REFUSAL, &like), None);
    assert!(!Directory::is_of_another_version(&bytes));
    bytes[3] = 1;
    assert!(Directory::is_of_another_version(&bytes) && Directory::decode(&bytes, &like).is_none());
}

#[test]
fn a_join_has_these_bytes() {
    let bytes = [0xd7, b'R', 0xa1, 2, 5, 0, 0, 0, 0, 0, 0, 0, 9, 0, 0, 0, 0, 0, 0, 0, 1, 3, 0];
    assert_eq!((join(1, 9, NONE).encode(), Join::decode(&bytes)), (bytes.to_vec(), Some(join(1, 9, NONE))));
    assert_eq!(Join::decode(&bytes[..22]), None);
}
