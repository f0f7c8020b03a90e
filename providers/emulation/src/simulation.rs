//! The protocol on a simulated link that takes every liberty that the seam allows a wire.
//!
//! It takes and gives payloads in pieces of any length, is often full, offers whatever it likes, and its fetches are
//! slow or lost.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use dapl_os::{Source, Target};
use dat_api::*;
use fastrand::Rng;

use crate::frame::{Header, kind};
use crate::harness::*;
use crate::keys::KeyCache;
use crate::wire::{Advance, Fetch, Outcome, Registered, Wire};

/// A frame, and as much of its payload as has been written and not read.
type Frames = Rc<RefCell<VecDeque<(Header, VecDeque<u8>)>>>;

struct Link {
    outbound: Frames,
    inbound: Frames,
    /// The most frames that it holds each way.
    capacity: usize,
    /// A fetch has made its caller wait, which counts as a step.
    has_waited: bool,
    random: Rng,
}

impl Link {
    fn pair(seed: u64) -> [Self; 2] {
        let ways = [Frames::default(), Frames::default()];
        let mut random = Rng::with_seed(seed);
        [0, 1].map(|end| Self {
            outbound: ways[end].clone(),
            inbound: ways[1 - end].clone(),
            capacity: random.usize(1..6),
            has_waited: false,
            random: random.fork(),
        })
    }

    fn some_of(&mut self, length: usize) -> usize {
        if length == 0 || self.random.bool() { length } else { self.random.usize(1..=length) }
    }

    fn append(&mut self, piece: Source) {
        let mut bytes = vec![0; piece.len()];
        Target::from(&mut bytes[..]).copy_from(piece);
        self.outbound.borrow_mut().back_mut().unwrap().1.extend(bytes);
    }

    fn take(&mut self, most: usize) -> Vec<u8> {
        let payload = &mut self.inbound.borrow_mut()[0].1;
        payload.drain(..most.min(payload.len())).collect()
    }
}

impl TestWire for Link {}

impl Wire for Link {
    const SHORT: u32 = 16;
    const WHOLE: u32 = 16;
    const MAX_PAYLOAD: u32 = 300;
    const ACK_PATIENCE: u8 = 2;

    fn begin(&mut self, frame: &Header) -> Outcome<bool> {
        let has_room = self.outbound.borrow().len() < self.capacity;
        if has_room {
            self.outbound.borrow_mut().push_back((*frame, VecDeque::new()));
        }
        Ok(has_room)
    }

    fn write(&mut self, frame: &Header, _: u32, piece: Source) -> Outcome<u32> {
        let length = if frame.length <= Self::WHOLE { piece.len() } else { self.some_of(piece.len()) };
        self.append(piece.part(0, length));
        Ok(length as u32)
    }

    fn flush(&mut self) -> bool {
        true
    }

    fn held(&mut self, _: u32) -> u64 {
        0
    }

    fn next(&mut self) -> Outcome<Option<Header>> {
        Ok(self.inbound.borrow().front().map(|frame| frame.0))
    }

    fn read(&mut self, _: &Header, _: u32, piece: Target) -> Outcome<u32> {
        let most = self.some_of(piece.len());
        let bytes = self.take(most);
        piece.part(0, bytes.len()).land_from(bytes[..].into());
        Ok(bytes.len() as u32)
    }

    fn discard(&mut self, length: u32) -> Outcome<u32> {
        let is_rendezvous = self.inbound.borrow()[0].0.is_rendezvous();
        Ok(if is_rendezvous { length } else { self.take(length as usize).len() as u32 })
    }

    fn release(&mut self, _: &Header) {
        self.inbound.borrow_mut().pop_front();
    }

    fn offerable(&self, _: &Header, start: u32, length: u32) -> u32 {
        if length > 500 && (start + length).is_multiple_of(3) { length.min(1200) } else { 0 }
    }

    fn offer(&mut self, _: &Header, Registered { segment, .. }: Registered) {
        // SAFETY: the protocol offers only memory that is registered, and holds its key meanwhile.
        self.append(unsafe { Source::new(segment.virtual_address as *mut u8, segment.segment_length as usize) });
    }

    fn fetch(&mut self, _: &Header, _: u32, piece: Target, _: Registered) -> Outcome<Fetch> {
        let bytes = match self.random.u8(..10) {
            0 => return Ok(Fetch::Lost),
            1..3 => return Ok(Fetch::Busy),
            3..5 => {
                self.has_waited = true;
                return Ok(Fetch::Pending);
            }
            _ => self.take(piece.len()),
        };
        if bytes.len() < piece.len() {
            return Ok(Fetch::Lost);
        }
        piece.land_from(bytes[..].into());
        Ok(Fetch::Done)
    }

    fn advance(&mut self, _: &mut KeyCache) -> Outcome<Advance> {
        Ok(if std::mem::take(&mut self.has_waited) { Advance::Moved } else { Advance::Idle })
    }
}

#[test]
fn all_work_completes_once_in_order_with_the_right_bytes_while_every_count_wraps() {
    for seed in 0..600 {
        let mut random = Rng::with_seed(seed);
        let mut operation = || {
            let longest = random.choice([20, 400, 3000]).unwrap();
            let kind = random.choice([kind::SEND, kind::WRITE, kind::WRITE_IMMEDIATE, kind::READ]).unwrap();
            Operation { from: random.usize(..2), kind, length: random.u32(..longest) }
        };
        let operations: Vec<_> = (0..60).map(|_| operation()).collect();
        let schedule: Vec<_> = (0..random.usize(..200)).map(|_| random.usize(..2)).collect();
        // Each end makes about 30 requests, of which 15 need credit.
        let first_count = u32::MAX - random.u32(..12);
        let exchange = Exchange { operations: &operations, schedule: &schedule, overdraws: seed % 2 == 1, first_count };
        exchange.run(Link::pair(seed), |_| {});
    }
}

#[test]
fn credit_goes_on_when_its_count_comes_round_to_the_same_value() {
    let mut ends = Link::pair(1).map(|link| End::new(link, 8, 0));
    let settle = |ends: &mut [End<Link>; 2]| while [0, 1].map(|end| ends[end].turn().unwrap()) != [0; 2] {};
    for id in 0..70_000 {
        // The send comes first only now and then, so that it asks again at the very count at which it last did.
        let is_late = id % 65_536 == 5;
        if !is_late {
            ends[1].post_receive(id, 0, 8);
            settle(&mut ends);
        }
        ends[0].post(id, kind::SEND, 0, 8, (0, 0));
        settle(&mut ends);
        if is_late {
            assert!(ends[0].connection.queues.status.awaits_receive.get() == 1 && !ends[0].connection.is_paused());
            ends[1].post_receive(id, 0, 8);
            settle(&mut ends);
        }
        assert_eq!([drained(&mut ends[0].requests), drained(&mut ends[1].receives)], [[(id, DAT_DTO_SUCCESS)]; 2]);
    }
}

#[test]
fn a_ping_tells_a_peer_that_runs_from_one_that_does_not() {
    let [mut end, mut peer] = Link::pair(1).map(|link| End::new(link, 8, 0));
    let mut ping = |peer: Option<&mut End<Link>>| {
        peer.map(End::turn);
        end.turn().unwrap();
        end.connection.ping(&mut end.wire)
    };
    assert_eq!(
        [ping(None), ping(None), ping(Some(&mut peer)), ping(Some(&mut peer)), ping(None)],
        [true, false, true, true, false]
    );
}
