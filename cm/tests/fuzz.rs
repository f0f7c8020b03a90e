//! Mutated messages against the codec and both machines. `FUZZ_ROUNDS` makes a run longer.

mod common;

use std::time::{Duration, Instant};

use common::{PORT, station, terms};
use dapl_cm::scm::{Action, Session};
use dapl_cm::ucm::{Config, Manager, Output};
use dapl_cm::*;
use fastrand::Rng;

fn rounds() -> usize {
    std::env::var("FUZZ_ROUNDS").map_or(30_000, |rounds| rounds.parse().unwrap())
}

/// Small values in the first bytes reach other versions, ops and lengths far more often than noise would.
fn mutate(random: &mut Rng, original: &[u8]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..random.u8(..3) {
        match random.u8(..6) {
            0 => bytes.resize(random.usize(..300), random.u8(..)),
            _ if bytes.len() < 40 => bytes.push(random.u8(..)),
            1 | 2 => bytes[[1, 3, 3, 17][random.usize(..4)]] = random.u8(..11),
            3 => bytes[random.usize(..40)] = random.u8(..),
            _ => *random.choice(&mut bytes).unwrap() ^= 1 << random.u8(..8),
        }
    }
    bytes
}

fn scm_request() -> Vec<u8> {
    match Session::dial(terms(0, QueueType::Connected), b"ping").connected([0; 28]) {
        Some(Action::Send(request)) => request,
        other => panic!("{other:?}"),
    }
}

#[test]
fn whatever_decodes_encodes_to_the_same_message() {
    let mut random = Rng::with_seed(1);
    let original = scm_request();
    let mut decoded = 0;
    for _ in 0..rounds() {
        if let Ok(message) = Message::decode(&mutate(&mut random, &original)) {
            assert!(message.encode().len() <= MAX_MESSAGE_LENGTH);
            assert_eq!(Message::decode(&message.encode()), Ok(message));
            decoded += 1;
        }
    }
    assert!(decoded > rounds() / 2 && decoded < rounds());
}

#[test]
fn an_scm_session_ends_on_any_long_stream() {
    let mut random = Rng::with_seed(2);
    let original = scm_request();
    for round in 0..rounds() {
        let mut session =
            if round % 2 == 0 { Session::answer() } else { Session::dial(terms(0, QueueType::Connected), &[]) };
        session.connected([0; 28]);
        for bytes in [mutate(&mut random, &original), mutate(&mut random, &[0, 9, 0, 5]), vec![0; 300]] {
            session.receive(&bytes);
            while session.poll().is_some() {
                session.accept(terms(1, QueueType::Connected), [0; 28], &[]);
                session.confirm();
            }
        }
        assert!(session.is_closed());
    }
}

/// The adapter talks to itself, so the seeds are real messages of every op that match its links.
#[test]
fn a_ucm_adapter_survives_and_leaks_nothing() {
    let mut random = Rng::with_seed(3);
    let mut now = Instant::now();
    let mut manager =
        Manager::new(Config { keepalive: Some(Duration::from_secs(1)), ..Config::default() }, station(0), 3);
    manager.listen(PORT);
    let mut seeds = Vec::<Vec<u8>>::new();
    let mut links = Vec::new();
    let mut established = 0;
    for _ in 0..rounds() {
        match random.u8(..16) {
            0 => links.extend(manager.connect(
                &manager.address(),
                PORT.into(),
                terms(0, QueueType::Connected),
                b"x",
                now,
            )),
            1 if !links.is_empty() => manager.release(links.swap_remove(random.usize(..links.len())), now),
            2 => {
                now += Duration::from_millis(random.u64(..500));
                manager.expire(now);
            }
            _ => {
                let seed = random.choice(&seeds[seeds.len().saturating_sub(8)..]).cloned().unwrap_or_default();
                Message::decode(&mutate(&mut random, &seed))
                    .into_iter()
                    .for_each(|message| manager.receive(message, now));
            }
        }
        while let Some(output) = manager.poll() {
            match output {
                Output::Send(_, message) => {
                    assert!(message.encode().len() <= HEADER_LENGTH + MAX_PRIVATE_DATA);
                    seeds.push(message.encode());
                }
                Output::Requested(link, _) => {
                    links.push(link);
                    assert!(manager.accept(link, terms(0, QueueType::Connected), &[], now));
                }
                Output::Replied(link, _) => manager.confirm(link, now),
                Output::Confirmed(_) => established += 1,
                Output::Ended(link, _) => links.retain(|live| *live != link),
                Output::Duplicate(_) | Output::Silent { .. } => {}
            }
        }
    }
    assert!(established > 20, "only {established} connections were made");
    for link in links {
        manager.release(link, now);
    }
    while let Some(due) = manager.deadline() {
        manager.expire(due);
    }
    assert_eq!(manager.entries(), 0);
}
