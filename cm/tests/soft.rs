//! soft's handshake on a simulated stream and clock.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use dapl_cm::Refusal;
use dapl_cm::soft::*;
use fastrand::Rng;

const QUALIFIER: u64 = 0x0102;

/// One end, and the bytes on their way to it.
struct Side {
    session: Session,
    stream: VecDeque<u8>,
}

impl Side {
    /// Reads in pieces of random sizes, until something happens or the stream is empty.
    fn read(&mut self, random: &mut Rng) -> Option<Action> {
        while !self.stream.is_empty() {
            assert!((1..=MAX_MESSAGE_LENGTH).contains(&self.session.wanted()));
            let length = random.usize(1..=self.session.wanted().min(self.stream.len()));
            let piece: Vec<u8> = self.stream.drain(..length).collect();
            let action = self.session.receive(&piece).unwrap_or_else(|it| self.session.fail(it, Instant::now()));
            if action.is_some() {
                return action;
            }
        }
        None
    }
}

fn terms(random: &mut Rng, is_route: bool) -> Terms {
    let length = [0, MAX_PRIVATE_DATA, random.usize(..MAX_PRIVATE_DATA)][random.usize(..3)];
    let private_data = (0..length).map(|_| random.u8(..)).collect();
    let datagram_queue = is_route.then(|| random.u32(..));
    Terms { channel: random.u16(..), address: [random.u8(..); 28], datagram_queue, private_data }
}

/// Two ends, with the request on its way.
fn call(ours: &Terms, listening_on: u64) -> (Side, Side) {
    let mut session = Session::dial(QUALIFIER, ours.clone());
    let stream = session.request().into();
    assert!(session.is_dialing());
    session.requested();
    (Side { session, stream: VecDeque::new() }, Side { session: Session::answer(listening_on), stream })
}

#[test]
fn a_request_has_the_documented_bytes() {
    let terms = Terms { channel: 3, address: [7; 28], datagram_queue: None, private_data: b"hi".into() };
    let head = b"DAPLSOFT\x01\x00\x01\x00\x02\x00\x03\x00\x02\x01\0\0\0\0\0\0";
    assert_eq!(Session::dial(QUALIFIER, terms).request(), [&head[..], &[7; 28], &[0; 4], b"hi"].concat());
    let kinds = [confirmation(), rejection(Refusal::Consumer(&[])), rejection(Refusal::Provider)].map(|it| it[10]);
    assert_eq!((kinds, tcp_port(5), tcp_port(31744)), ([3, 4, 5], 1029, 1024));
}

#[test]
fn both_ends_learn_the_others_terms_however_the_stream_is_cut_and_leave_the_frames_alone() {
    let random = &mut Rng::with_seed(1);
    for round in 0..500 {
        let (request, reply) = (terms(random, round % 2 == 0), terms(random, round % 2 == 0));
        let (mut active, mut passive) = call(&request, QUALIFIER);
        assert!(passive.session.accept(&reply, Instant::now()).is_none());
        assert!(matches!(passive.read(random), Some(Action::Requested(got)) if got == request));
        active.stream.extend(passive.session.accept(&reply, Instant::now()).unwrap());
        assert!(matches!(active.read(random), Some(Action::Replied(got)) if got == reply));
        passive.stream.extend([confirmation(), b"frames".into()].concat());
        assert!(matches!(passive.read(random), Some(Action::Confirmed)));
        assert!(passive.stream == b"frames" && passive.session.is_closed() && passive.session.deadline().is_none());
    }
}

#[test]
fn a_request_is_turned_down_by_the_consumer_the_provider_or_the_wrong_listener() {
    let random = &mut Rng::with_seed(2);
    let mut answer = |refusal| {
        let (mut active, _) = call(&Terms::default(), QUALIFIER);
        active.stream.extend(rejection(refusal));
        active.read(random).filter(|_| active.session.is_closed())
    };
    assert!(matches!(answer(Refusal::Consumer(b"no")), Some(Action::Rejected(data)) if data == b"no"));
    assert!(matches!(answer(Refusal::Provider), Some(Action::Refused)));
    let (_, mut passive) = call(&Terms::default(), QUALIFIER + 31744);
    assert!(matches!(passive.read(random), Some(Action::Failed(Phase::Called, Trouble::Misdirected))));
}

#[test]
fn a_refused_call_is_repeated_for_a_quarter_of_a_second_and_no_other() {
    let (mut session, start) = (Session::dial(QUALIFIER, Terms::default()), Instant::now());
    let (mut now, failure) = (start, |kind: ErrorKind| Trouble::from(io::Error::from(kind)));
    while let Some(Action::Pause) = session.fail(failure(ErrorKind::ConnectionRefused), now) {
        assert!(session.expire(now).is_none() && !session.is_dialing());
        now = session.deadline().unwrap();
        assert!(matches!(session.expire(now), Some(Action::Dial)) && session.is_dialing());
    }
    assert!(session.is_closed() && now - start == Duration::from_millis(255));
    assert!(session.fail(Trouble::Closed, now).is_none());
    let unreachable = Session::dial(QUALIFIER, Terms::default()).fail(failure(ErrorKind::HostUnreachable), now);
    assert!(matches!(unreachable, Some(Action::Failed(Phase::Calling, Trouble::Os(_)))));
    assert!(matches!(failure(ErrorKind::ConnectionReset), Trouble::Closed));
}

#[test]
fn only_silence_where_a_message_is_due_ends_a_session() {
    let (now, second) = (Instant::now(), Duration::from_secs(1));
    assert!(matches!(Session::answer(QUALIFIER).evict(now), Some(Action::Failed(Phase::Called, _))));
    let (_, mut passive) = call(&Terms::default(), QUALIFIER);
    passive.read(&mut Rng::with_seed(3));
    assert!(passive.session.evict(now).is_none() && passive.session.expire(now + 1000 * second).is_none());
    passive.session.accept(&Terms::default(), now + second);
    assert!(passive.session.expire(now).is_none() && passive.session.deadline() == Some(now + second));
    assert!(matches!(passive.session.expire(now + second), Some(Action::Failed(Phase::Accepted, _))));
}

#[test]
fn a_message_out_of_turn_of_another_version_or_too_long_is_trouble() {
    let random = &mut Rng::with_seed(4);
    let mut changed = |offset: usize, byte| {
        let (_, mut passive) = call(&Terms::default(), QUALIFIER);
        passive.stream[offset] = byte;
        passive.read(random)
    };
    assert!(matches!(changed(8, 2), Some(Action::Failed(Phase::Called, Trouble::Version(2)))));
    for (offset, byte) in [(0, b'X'), (7, 0), (10, 0), (10, 2), (10, 3), (10, 4), (10, 5), (10, 7), (13, 2)] {
        assert!(matches!(changed(offset, byte), Some(Action::Failed(Phase::Called, Trouble::Stranger))), "{offset}");
    }
}
