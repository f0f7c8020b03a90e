//! Two scm sessions joined by a stream that splits, stalls and breaks. TCP itself hides loss and reordering.

mod common;

use std::collections::VecDeque;

use common::terms;
use dapl_cm::scm::{Action, Session, tcp_port};
use dapl_cm::{DecodeError, End, QueueType, Refusal};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

struct Side {
    session: Session,
    outbox: VecDeque<u8>,
    established: bool,
    data: Option<Vec<u8>>,
    end: Option<End>,
    released: bool,
}

impl Side {
    fn new(session: Session) -> Self {
        Self { session, outbox: VecDeque::new(), established: false, data: None, end: None, released: false }
    }

    fn act(&mut self, action: Option<Action>) {
        match action {
            Some(Action::Send(bytes)) => self.outbox.extend(bytes),
            Some(Action::Requested(request)) => assert_eq!(self.data.replace(request.private_data), None),
            Some(Action::Replied(reply)) => {
                self.data = Some(reply.private_data);
                let confirmation = self.session.confirm();
                self.act(confirmation);
                self.established = true;
            }
            Some(Action::Confirmed) => self.established = true,
            Some(Action::Ended(end)) => assert_eq!(self.end.replace(end), None),
            // The listener is gone, so the new dial fails.
            Some(Action::Redial) => self.hang_up(),
            Some(Action::Stranger(_)) | None => {}
        }
    }

    fn hang_up(&mut self) {
        let action = self.session.hung_up();
        self.act(action);
    }

    fn release(&mut self) {
        self.released |= !self.session.is_closed();
        let action = self.session.release();
        self.act(action);
    }

    fn read_from(&mut self, peer: &mut Self, most: usize) {
        let bytes: Vec<u8> = peer.outbox.drain(..most.min(peer.outbox.len())).collect();
        self.session.receive(&bytes);
        while let Some(action) = self.session.poll() {
            self.act(Some(action));
        }
        if peer.session.is_closed() && peer.outbox.is_empty() {
            self.hang_up();
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// Each attempt has a socket of its own, so crossed connects are two runs of this.
    #[test]
    fn both_ends_agree_however_the_stream_is_cut(
        moves in prop::collection::vec((0..40u8, 1..200usize), 0..20),
        request in prop::collection::vec(any::<u8>(), 0..=68),
        reply in prop::collection::vec(any::<u8>(), 0..=68),
        (accept, datagram) in (prop::bool::weighted(0.8), prop::bool::weighted(0.2)),
    ) {
        let queue_type = if datagram { QueueType::Datagram } else { QueueType::Connected };
        let mut active = Side::new(Session::dial(terms(0, queue_type), &request));
        let mut passive = Side::new(Session::answer());
        let first = active.session.connected([0; 28]);
        active.act(first);
        let to_the_end = [(0, 999), (24, 0), (12, 999)].repeat(3);
        for (kind, length) in moves.into_iter().chain(to_the_end) {
            match kind {
                0..12 => passive.read_from(&mut active, length),
                12..24 => active.read_from(&mut passive, length),
                24..37 => {
                    let answer = match accept {
                        true => passive.session.accept(terms(1, queue_type), [0; 28], &reply),
                        false => passive.session.reject(Refusal::Consumer(&reply)),
                    };
                    passive.act(answer);
                }
                37 => active.release(),
                38 => passive.release(),
                _ => {
                    // Killed, with bytes unsent.
                    passive.release();
                    passive.outbox.clear();
                    passive.released = true;
                }
            }
        }
        prop_assert_eq!(active.session.is_established(), passive.session.is_established());
        prop_assert_eq!(active.session.is_closed(), passive.session.is_closed());
        prop_assert!(active.established || !passive.established);
        prop_assert!(passive.data.is_none_or(|data| data == request));
        prop_assert!(active.data.is_none_or(|data| data == reply));
        if !active.released && !passive.released {
            prop_assert_eq!((active.established, passive.established), (accept, accept));
            prop_assert_eq!(active.end, (!accept).then_some(End::Rejected(reply)));
        }
    }
}

#[test]
fn only_a_caller_that_has_brought_no_request_is_evicted() {
    let mut silent = Session::answer();
    silent.receive(&[0, 9, 0, 1, 0]);
    assert_eq!((silent.poll(), silent.evict()), (None, Some(Action::Stranger(DecodeError::Short))));

    let Some(Action::Send(request)) = Session::dial(terms(0, QueueType::Connected), &[]).connected([0; 28]) else {
        panic!()
    };
    let mut unconfirmed = Session::answer();
    unconfirmed.receive(&request);
    assert!(matches!(unconfirmed.poll(), Some(Action::Requested(_))));
    unconfirmed.accept(terms(1, QueueType::Connected), [0; 28], &[]);
    assert_eq!(unconfirmed.evict(), None);
}

#[test]
fn a_caller_that_was_late_calls_again_in_the_same_version() {
    let mut session = Session::dial(terms(0, QueueType::Connected), &[]);
    let first = session.connected([0; 28]);
    session.was_late();
    assert_eq!((session.hung_up(), session.connected([0; 28])), (Some(Action::Redial), first.clone()));
    assert!(session.hung_up() == Some(Action::Redial) && session.connected([0; 28]) != first);
}

#[test]
fn junk_is_found_in_its_first_four_bytes() {
    let mut session = Session::answer();
    session.receive(b"GET ");
    assert!(matches!(session.poll(), Some(Action::Stranger(DecodeError::Op(_)))));
}

#[test]
fn ports_wrap() {
    assert_eq!([45248, 64535, 65000, u64::MAX].map(tcp_port), [46248, 65535, 464, 999]);
}
