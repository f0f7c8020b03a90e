//! Bytes captured from OFED 2.1.10, and scripted peers with its habits and those of older releases.

mod common;

use std::time::Instant;

use common::{station, terms};
use dapl_cm::scm::{Action, Session};
use dapl_cm::ucm::{Config, LinkId, Manager, Output, Station};
use dapl_cm::*;

fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<char> = text.chars().filter(char::is_ascii_hexdigit).collect();
    digits.chunks(2).map(|pair| u8::from_str_radix(&String::from_iter(pair), 16).unwrap()).collect()
}

fn captured(start: &str, queue: &str, endpoint: &str, data: &[u8]) -> Vec<u8> {
    let address = format!("0000 0000 {queue} fe80000000000000e0375cfffe8599d0 0000 00 02");
    [hex(start), hex(&address), hex(endpoint), vec![0; 76], data.to_vec()].concat()
}

fn scm_request() -> Vec<u8> {
    let start = "0009 0001 00000000 00000000 00000000 0004 0000 00000000 00000000 04000000 05000000";
    captured(start, "0000001c", "0200 8b5a c0000201", b"ping")
}

fn scm_reply() -> Vec<u8> {
    let start = "0009 0002 00000000 00000000 00000000 0005 0000 00000000 00000000 02000000 05000000";
    captured(start, "0000001d", "0200 b4a8 c0000201", b"pong!")
}

/// The same message with the legacy header.
fn lengthened(mut bytes: Vec<u8>, version: u8) -> Vec<u8> {
    bytes[1] = version;
    bytes.splice(148..148, *b"pi");
    bytes
}

fn sent(action: Option<Action>) -> Vec<u8> {
    let Some(Action::Send(bytes)) = action else { panic!("{action:?}") };
    bytes
}

fn without_extension(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes[92..148].fill(0);
    bytes
}

fn fed(session: &mut Session, bytes: &[u8]) -> Option<Action> {
    session.receive(bytes);
    session.poll()
}

fn requested(bytes: &[u8]) -> (Session, Message) {
    let mut session = Session::answer();
    let Some(Action::Requested(request)) = fed(&mut session, bytes) else { panic!("no request") };
    (session, request)
}

fn dialled() -> (Session, Vec<u8>) {
    let request = Message::decode(&scm_request()).unwrap();
    let offer = Some("::ffff:192.0.2.1".parse().unwrap());
    let mut session = Session::dial(Terms { offer, ..request.terms }, b"ping");
    let bytes = sent(session.connected(request.second_address));
    (session, bytes)
}

#[test]
fn our_scm_exchange_is_the_captured_one() {
    let (mut active, request) = dialled();
    assert_eq!(without_extension(request), scm_request());
    let Some(Action::Replied(reply)) = fed(&mut active, &scm_reply()) else { panic!() };
    assert_eq!((reply.terms.queue.queue_number, reply.terms.reads_in, reply.terms.offer), (0x1d, 2, None));
    assert_eq!(sent(active.confirm()), hex("0009 0005"));
    assert_eq!(sent(active.release()), hex("0000dead"));

    let (mut passive, request) = requested(&scm_request());
    assert_eq!((&request.private_data[..], request.terms.mtu), (&b"ping"[..], Some(Mtu::LARGEST)));
    let ours = sent(passive.accept(reply.terms, reply.second_address, b"pong!"));
    assert_eq!(without_extension(ours), scm_reply());
    assert_eq!(fed(&mut passive, &hex("0009 0005 0000dead")), Some(Action::Confirmed));
    assert_eq!(passive.poll(), Some(Action::Ended(End::Disconnected)));
}

#[test]
fn an_offer_reaches_our_own_peer_and_its_echo_is_no_offer() {
    let (_, mut request) = dialled();
    assert_eq!(requested(&request).1.terms.offer, Some("::ffff:192.0.2.1".parse().unwrap()));
    request[3] = Op::Reject as u8;
    assert_eq!(Message::decode(&request).map(|echo| (echo.extension, echo.terms.offer)), Ok((None, None)));
}

#[test]
fn the_malformed_second_attempt_gets_a_normal_answer() {
    let (mut passive, request) = requested(&lengthened(scm_request(), 9));
    assert_eq!((&request.private_data[..], passive.poll()), (&b"ping"[..], None));
    assert_eq!(sent(passive.reject(Refusal::Provider)).len(), 148);
}

#[test]
fn older_and_newer_requests_are_answered_in_kind() {
    for version in [6, 7] {
        let (mut passive, request) = requested(&lengthened(scm_request(), version));
        assert_eq!((&request.private_data[..], request.terms.mtu), (&b"ping"[..], None));
        assert_eq!(request.terms.reads_in, if version == 6 { 0 } else { 4 });
        let reply = sent(passive.accept(request.terms, [0; 28], b"pong!"));
        assert_eq!((reply[1], &reply[150..]), (version, &b"pong!"[..]));
    }
    for (version, mtu) in [(8, None), (10, Some(Mtu::LARGEST))] {
        let (mut passive, request) = requested(&[&[0, version], &scm_request()[2..]].concat());
        assert_eq!((&request.private_data[..], request.terms.mtu), (&b"ping"[..], mtu));
        assert_eq!(sent(passive.reject(Refusal::Consumer(b"no")))[..4], [0, 9, 0, 3]);
    }
}

#[test]
fn a_listener_that_closes_is_tried_in_versions_7_and_6() {
    let (mut active, _) = dialled();
    for version in [7, 6] {
        assert_eq!(active.hung_up(), Some(Action::Redial));
        let request = sent(active.connected([0; 28]));
        assert_eq!((request[1], &request[150..]), (version, &b"ping"[..]));
    }
    assert_eq!(active.hung_up(), Some(Action::Ended(End::Garbled)));

    let (mut active, _) = dialled();
    active.hung_up();
    active.connected([0; 28]);
    let Some(Action::Replied(reply)) = fed(&mut active, &lengthened(scm_reply(), 9)) else { panic!() };
    assert_eq!((&reply.private_data[..], reply.terms.mtu), (&b"pong!"[..], None));
}

const OFED_REQUEST: &str = "0009 0001 0002 b0c0 00000024 00000024 0004 0000 00000002 00000000 04000000 05000000";
const OFED_CONFIRM: &str = "0009 0005 0002 b0c0 00000024 00000024 0004 0000 00000002 00000003 04000000 05000000";

fn ucm_message(start: &str, data: &[u8]) -> Message {
    Message::decode(&captured(start, "0000001c", "0000 0000 00000000", data)).unwrap()
}

fn listener() -> Manager {
    let mut manager = Manager::new(Config::default(), station(0), 1);
    manager.listen(0xb0c0);
    manager
}

/// What a message brings about, less the notes for counters.
fn deliver(manager: &mut Manager, message: &Message) -> Vec<Output> {
    manager.receive(message.clone(), Instant::now());
    std::iter::from_fn(|| manager.poll()).filter(|output| !matches!(output, Output::Duplicate(_))).collect()
}

fn new_link(manager: &mut Manager, request: &Message) -> LinkId {
    let [Output::Requested(link, _)] = deliver(manager, request)[..] else { panic!("no new request") };
    link
}

#[test]
fn ucm_serves_the_captured_request_and_sends_ofed_nothing_of_our_own() {
    let mut manager = listener();
    let request = ucm_message(OFED_REQUEST, b"ping");
    let link = new_link(&mut manager, &request);
    assert_eq!(deliver(&mut manager, &request), [], "a duplicate, though its count is 0");
    manager.accept(link, Terms { reads_in: 2, ..terms(0, QueueType::Connected) }, b"pong!", Instant::now());
    let Some(Output::Send(to, reply)) = manager.poll() else { panic!() };
    assert_eq!(to, Station { queue_number: 0x24, ..Station::at(&request.terms.queue) });
    let expected = hex("0009 0002 b0c0 0002 00000024 00000024 0005 0000 00000003 00000002 02000000 05000000");
    assert_eq!(Message { source_id: 3, ..reply }.encode()[..36], expected);

    let confirmation = ucm_message(OFED_CONFIRM, b"");
    assert_eq!(confirmation.private_data, b"", "its length field is stale");
    assert_eq!(deliver(&mut manager, &confirmation), [Output::Confirmed(link)]);
    assert_eq!(manager.deadline(), None, "OFED gets no keepalive");

    manager.release(link, Instant::now());
    let mut disconnects = 0;
    while let Some(due) = manager.deadline() {
        disconnects += std::iter::from_fn(|| manager.poll()).count();
        manager.expire(due);
    }
    assert_eq!((disconnects, manager.entries()), (2, 0));
}

#[test]
fn ofed_may_reuse_its_port_and_id_once_a_link_is_over() {
    let mut manager = listener();
    let request = ucm_message(OFED_REQUEST, b"ping");
    let link = new_link(&mut manager, &request);
    manager.reject(link, Refusal::Consumer(b"no"), Instant::now());
    manager.poll();
    let again = deliver(&mut manager, &Message { resends: 1, ..request.clone() });
    assert!(matches!(&again[..], [Output::Send(_, rejection)] if rejection.private_data == b"no"));
    assert_ne!(new_link(&mut manager, &request), link);
}

#[test]
fn a_refusal_names_the_requesters_queue_type_and_swaps_the_ports() {
    let mut manager = listener();
    manager.unlisten(0xb0c0);
    let outputs = deliver(&mut manager, &ucm_message(OFED_REQUEST, b"ping"));
    let [Output::Send(_, refusal)] = &outputs[..] else { panic!() };
    let bytes = refusal.encode();
    assert_eq!((&bytes[..8], bytes[63], bytes.len()), (&hex("0009 0004 b0c0 0002")[..], 2, 148));
}

#[test]
fn ofeds_refusal_with_no_ids_and_the_wrong_type_ends_our_attempt() {
    let mut manager = listener();
    let peer = IbAddress { queue_number: 0x24, ..terms(1, QueueType::Datagram).queue };
    let link = manager.connect(&peer, 7, terms(0, QueueType::Connected), &[], Instant::now()).unwrap();
    let Some(Output::Send(_, request)) = manager.poll() else { panic!() };
    let refusal = Message {
        op: Op::Refuse,
        source_port: request.destination_port,
        destination_port: request.source_port,
        source_id: 0,
        terms: Terms { queue: IbAddress::decode(request.second_address), ..request.terms },
        extension: None,
        ..request
    };
    assert_eq!(deliver(&mut manager, &refusal), [Output::Ended(link, End::Refused)]);
}

#[test]
fn a_legacy_datagram_may_carry_118_bytes() {
    let start = OFED_REQUEST.replace("0009 0001", "0007 0001").replace("0004 0000", "0076 0000");
    assert_eq!(ucm_message(&start, &[7; 118]).private_data, [7; 118]);
    let modern = captured(&start.replace("0007", "0009"), "0000001c", "0000 0000 00000000", &[7; 118]);
    assert_eq!(Message::decode(&modern), Err(DecodeError::DataLength(118)));
}
