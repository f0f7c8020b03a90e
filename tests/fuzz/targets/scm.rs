//! Any stream to either end of scm. A session ends, or is connected, long before it has taken much.
#![no_main]

use dapl_cm::scm::{Action, Session};
use dapl_cm::{IbAddress, Terms};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [choice, stream @ ..] = bytes else { return };
    let terms = Terms { queue: IbAddress::decode([0; 28]), reads_in: 4, mtu: None, offer: None, rails: false };
    let mut session = if choice % 2 == 0 { Session::answer() } else { Session::dial(terms, b"ping") };
    session.connected([0; 28]);
    for piece in stream.chunks(usize::from(choice / 2) * 2 + 1).chain([&[0; 300][..]; 3]) {
        session.receive(piece);
        while let Some(action) = session.poll() {
            match action {
                Action::Requested(_) => assert!(session.accept(terms, [0; 28], b"pong").is_some()),
                Action::Replied(_) => assert!(session.confirm().is_some()),
                _ => {}
            }
        }
    }
    assert!(session.is_closed());
});
