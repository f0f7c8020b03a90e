//! The handshake of rails, on a simulated clock.

use std::time::{Duration, Instant};

use dapl_cm::rails::{Action::*, *};

const TIMING: Timing = Timing { patience: Duration::from_secs(2), grace: Duration::from_millis(250) };
const NONE: RailSet = RailSet(0);
const BOTH: RailSet = RailSet(0b11);

fn join(rail: usize, generation: u64, awaited: RailSet) -> Join {
    Join { ticket: 5, generation, rail, shared: BOTH, awaited }
}

fn actions(bundle: &mut Bundle, now: Instant) -> Vec<Action> {
    std::iter::from_fn(|| bundle.poll(now, false, NONE)).collect()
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
    caller
}

#[test]
fn a_lost_rail_is_missed_once_and_dialled_until_it_is_back() {
    let start = Instant::now();
    let mut caller = established_caller(start);
    caller.lane_down(1, Loss::Failed, start);
    assert_eq!(at_deadline(&mut caller), (start + TIMING.grace, vec![Miss(1), Close(1), Dial(join(1, 2, NONE))]));
    let (now, again) = at_deadline(&mut caller);
    assert_eq!((now - start, again), (TIMING.grace + TIMING.patience, vec![Close(1), Dial(join(1, 3, NONE))]));
    caller.lane_up(1, now);
    assert_eq!((actions(&mut caller, now), caller.deadline(), caller.missed()), (vec![Regain(1)], None, NONE));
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
        assert_eq!(at_deadline(&mut caller).1[0], Miss(1));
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
    assert_eq!(actions(&mut called, now), [Miss(0), Accept { rail: 0, generation: 1 << 32 }]);
    assert_eq!(called.poll(now, true, NONE), Some(End { rail: 1, loss: Loss::Failed }));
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
