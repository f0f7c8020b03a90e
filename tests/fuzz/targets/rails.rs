//! Any private data and any order of events to the handshake of rails, and any messages to their wire.
#![no_main]

use std::time::{Duration, Instant};

use dapl_cm::rails::*;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match bytes {
    [0, rest @ ..] => private_data(rest),
    [1, shared, awaited, rest @ ..] => handshake(RailSet(*shared), RailSet(*awaited), rest),
    _ => dapl_rails::harness::withstand_bytes(bytes),
});

fn private_data(bytes: &[u8]) {
    if let Some(join) = Join::decode(bytes) {
        assert!(bytes.starts_with(&join.encode()));
    }
    for family in [2, 10] {
        let mut like = RawAddress::default();
        like[0] = family;
        if let Some(directory) = Directory::decode(bytes, &like) {
            assert!(!Directory::is_of_another_version(bytes));
            assert_eq!(Directory::decode(&directory.encode(MAX_RAILS, &like), &like), Some(directory));
        }
    }
}

/// Only a rail with a request or a lane has news. The machine must never spin, nor tell of a rail twice in a row.
fn handshake(shared: RailSet, awaited: RailSet, events: &[u8]) {
    let ours = RailSet(0b1111);
    let timing = Timing::from_timeout(Duration::from_secs(2));
    let join = |rail: u8, generation| Join { ticket: 1, generation, rail: rail.into(), shared, awaited };
    let mut bundle = match events.len() % 2 {
        0 => Bundle::dial(1, shared.and(ours), RailSet::default(), awaited, timing),
        _ => Bundle::answer(&join(0, 1), ours, timing),
    };
    let mut now = Instant::now();
    let mut open = RailSet::default();
    let mut missed = RailSet::default();
    for &[event, number, state] in events.as_chunks().0 {
        let rail = usize::from(number) % MAX_RAILS;
        let resting = RailSet(state >> 4);
        match event % 8 {
            0 if !bundle.is_caller() => {
                let generation = if event < 0xf0 { (event / 8).into() } else { u64::MAX };
                let request = join(number, generation);
                if bundle.admits(&request, resting) {
                    bundle.join(&request, now);
                    open.insert(request.rail);
                }
            }
            1 if !bundle.is_caller() => bundle.accept(),
            2 if open.contains(rail) => bundle.lane_up(rail, now),
            3 if open.contains(rail) => {
                bundle.lane_down(rail, [Loss::Closed, Loss::Refused, Loss::Failed][usize::from(event) % 3], now);
                open.remove(rail);
            }
            4 => bundle.assess(rail, Condition::Well, now),
            5 => bundle.assess(rail, Condition::Ill(Ailment::Late), now),
            _ => now += Duration::from_millis(50) * number.into(),
        }
        let peer = [Peer::Alive, Peer::Alive, Peer::Unheard, Peer::Leaving][usize::from(state % 4)];
        let protocol = Protocol { has_ended: state == 0xff, peer, was_heard: state & 4 == 0 };
        let actions: Vec<_> = std::iter::from_fn(|| bundle.poll(now, protocol, resting)).take(100).collect();
        assert!(actions.len() < 100 && bundle.deadline().is_none_or(|due| due > now));
        for action in actions {
            match action {
                Action::Dial(join) => open.insert(join.rail),
                Action::Close(rail) => open.remove(rail),
                Action::Miss(rail, _) => {
                    assert!(!missed.contains(rail));
                    missed.insert(rail);
                }
                Action::Regain(rail) => {
                    assert!(missed.contains(rail));
                    missed.remove(rail);
                }
                Action::Fail(_) | Action::End { .. } => return,
                Action::Accept { .. } | Action::Establish => {}
            }
        }
        assert_eq!(bundle.missed(), missed);
    }
}
