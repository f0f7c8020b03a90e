//! Any stream to either end of soft's handshake. With a secret, which the stream does not know, no request passes.
#![no_main]

use std::time::Instant;

use dapl_cm::soft::{Action, Key, Listener, MAX_MESSAGE_LENGTH, Secret, Session, Terms};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, mut stream)) = bytes.split_first() else { return };
    let has_key = choice & 2 != 0;
    let now = Instant::now();
    // libFuzzer learns from comparisons, so the key changes with what it tries.
    let key = has_key.then(|| Key::new(if choice & 4 == 0 { Secret::UserKey } else { Secret::Token }, bytes));
    let listener = Listener { address: ([192, 0, 2, 1], 1024).into(), qualifier: 0 };
    let mut session = if choice & 1 == 0 {
        Session::answer(listener, key, [1; 32])
    } else {
        Session::dial(listener, Terms::default(), key, now)
    };
    let mut action = session.is_dialing().then_some(Action::Dial);
    while !session.is_closed() {
        action = match action {
            Some(Action::Requested(_) | Action::Request(_) | Action::Replied(_) | Action::Confirmed) if has_key => {
                panic!("a stranger got past the key")
            }
            Some(Action::Pause) => session.deadline().and_then(|due| session.expire(due)),
            Some(Action::Dial) => Some(session.connected([2; 32])),
            Some(Action::Request(_)) => {
                session.requested();
                None
            }
            Some(Action::Requested(terms)) => {
                assert!(session.accept(&terms).is_some_and(|reply| reply.len() <= MAX_MESSAGE_LENGTH));
                None
            }
            Some(Action::Replied(_)) => return,
            _ if stream.is_empty() => return,
            _ => {
                assert!((1..=MAX_MESSAGE_LENGTH).contains(&session.wanted()));
                let piece;
                (piece, stream) = stream.split_at(session.wanted().min(stream.len()).min(usize::from(choice / 8) + 1));
                session.receive(piece).unwrap_or_else(|trouble| session.fail(trouble, now))
            }
        };
    }
});
