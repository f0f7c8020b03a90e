//! Real wires, whose every turn is made by a test or by the fuzzer.

use std::sync::Arc;

use dapl_emulation::harness::{End, TestWire, withstand};
use dapl_os::net::Stream;
use dapl_os::{Mapping, PollSet, Process, local};

use crate::datagram::Carrier;
use crate::shm::{Peer, SharedWire, Side};
use crate::tcp::TcpWire;

impl TestWire for TcpWire {
    fn refresh(&mut self) {
        self.start_turn(false);
    }
}

impl TestWire for SharedWire {}

pub(crate) fn tcp_wire(socket: Stream) -> TcpWire {
    socket.set_send_buffer_size(20_000).unwrap();
    TcpWire::new(socket, Arc::new(PollSet::new().unwrap()), Arc::default(), 0, None).unwrap()
}

pub(crate) fn tcp_pair() -> [TcpWire; 2] {
    local::pair().unwrap().map(tcp_wire)
}

/// Both wires stripe their long payloads.
#[cfg(test)]
pub(crate) fn striped_pair() -> [TcpWire; 2] {
    use dapl_cm::soft::{Join, Listener, STREAMS};
    use dapl_emulation::wire::Wire;

    use crate::tcp::{Callback, Streams, Switchboard};

    let listener = Listener { address: ([127, 0, 0, 1], 1).into(), qualifier: 1 };
    let mut wires = tcp_pair();
    for (wire, callback) in wires.iter_mut().zip([Some(Callback { listener, key: None, channel: 0 }), None]) {
        let switchboard = Arc::new(Switchboard::new(Arc::default()));
        wire.streams.insert(Streams::new(7, callback, true, 0, switchboard)).follow_trial();
    }
    for _ in 0..4 {
        for wire in &mut wires {
            wire.refresh();
            assert!(wire.next().unwrap().is_none() && wire.flush());
        }
        while let Some((_, first)) = wires[0].streams.as_mut().unwrap().take_call() {
            for number in 0..STREAMS as u8 {
                for (wire, socket) in wires.iter_mut().zip(local::pair().unwrap()) {
                    socket.set_send_buffer_size(20_000).unwrap();
                    wire.join(Join { number, ..first }, socket).unwrap();
                }
            }
        }
    }
    assert!(wires.iter().all(|wire| wire.streams.as_ref().unwrap().stripes()));
    wires
}

pub(crate) fn shared_pair() -> [SharedWire; 2] {
    let (_, fd) = Mapping::<crate::shm::Segment>::create().unwrap();
    let [first, second] = local::pair().unwrap();
    [(Side::Active, first), (Side::Passive, second)].map(|(side, socket)| {
        let process = Process(std::process::id() as i32);
        let peer = Peer { doorbell: Mapping::create().unwrap().0, channel: 0, process };
        SharedWire::new(Mapping::open(&fd).unwrap(), side, peer, socket)
    })
}

/// The bytes as they are, on a stream that then ends; and as the fields of frames that come nearer to making sense.
pub fn withstand_bytes(bytes: &[u8]) {
    let stream = || {
        let [ours, theirs] = local::pair().unwrap();
        theirs.send(bytes).unwrap();
        tcp_wire(ours)
    };
    let mut end = End::new(stream(), 256, 0);
    let before = end.memory.clone();
    assert!((0..100).any(|_| end.turn().is_err()) && end.memory == before);

    let mut route = stream();
    let mut carrier = Carrier::new(Arc::default());
    assert!((0..100).any(|_| {
        route.refresh();
        carrier.turn(&mut route).is_err()
    }));

    let number = |byte: u8| if byte < 0xf0 { byte.into() } else { u32::MAX >> (2 * (byte & 0xf)) };
    let frame = |&[kind, flags, length, done, total, value, low, high]: &[u8; 8]| {
        let offset = i16::from_le_bytes([low, high]).into();
        (kind, flags & 7, [length, done, total, value].map(number), offset, flags < 0x80)
    };
    let frames: Vec<_> = bytes.as_chunks().0.iter().map(frame).collect();
    let has_credit = bytes.len() % 2 == 1;
    withstand(tcp_pair(), &frames, has_credit);
    withstand(shared_pair(), &frames, has_credit);
}
