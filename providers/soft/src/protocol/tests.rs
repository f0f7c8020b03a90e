//! Two connections on real pipes, with every turn made by the test.

use std::cell::RefCell;
use std::sync::Arc;

use dapl_core::transport::{Access, Completion, Owner, Segment};
use dapl_os::net::Stream;
use dapl_os::{Mapping, PollSet, Process, local};
use dat_api::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use zerocopy::IntoBytes;

use super::connection::Connection;
use super::requests::{NewRequest, Requests};
use crate::completions::Consumer;
use crate::frame::{ACK_WANTED, Header, kind};
use crate::keys::{Grant, KeyCache, KeyTable, Registration};
use crate::pipe::{Fault, Outcome, Pipe};
use crate::receives::{ReceiveQueue, Receives};
use crate::shm::{Peer, SharedPipe, Side};
use crate::tcp::TcpPipe;

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0xda71), failure_persistence: None, ..Config::default() }
}

/// Unregistered bytes on both sides of the region.
const GUARD: usize = 64;

trait TestPipe: Pipe + Sized {
    fn pair() -> [Self; 2];
    fn refresh(&mut self) {}
    fn refuse_fetches(&self) {}
}

fn tcp_pipe(socket: Stream) -> TcpPipe {
    socket.set_send_buffer_size(20_000).unwrap();
    TcpPipe::new(socket, Arc::new(PollSet::new().unwrap()), 0).unwrap()
}

impl TestPipe for TcpPipe {
    fn pair() -> [Self; 2] {
        local::pair().unwrap().map(tcp_pipe)
    }

    fn refresh(&mut self) {
        self.start_turn(false);
    }
}

impl TestPipe for SharedPipe {
    fn pair() -> [Self; 2] {
        let (_, fd) = Mapping::<crate::shm::Segment>::create().unwrap();
        let (mut sides, process) = ([Side::Active, Side::Passive].into_iter(), Process(std::process::id() as i32));
        local::pair().unwrap().map(|socket| {
            let peer = Peer { doorbell: Mapping::create().unwrap().0, channel: 0, process };
            Self::new(Mapping::open(&fd).unwrap(), sides.next().unwrap(), peer, socket)
        })
    }

    fn refuse_fetches(&self) {
        Self::refuse_fetches(self);
    }
}

struct End<P> {
    connection: Connection,
    pipe: P,
    requests: RefCell<Consumer>,
    receives: RefCell<Consumer>,
    region: Registration,
    memory: Vec<u8>,
}

impl<P: TestPipe> End<P> {
    fn new(pipe: P, size: usize, seed: u8) -> Self {
        let mut memory: Vec<u8> = (0..size + 2 * GUARD).map(|index| (index % 251) as u8 ^ seed).collect();
        let (table, start) = (Arc::<KeyTable>::default(), memory.as_mut_ptr() as u64 + GUARD as u64);
        let grant = Grant {
            range: start..start + size as u64,
            access: Access::all(),
            domain: 1,
            is_window: false,
            only_for: None,
        };
        // SAFETY: the memory outlives the region, and is never resized.
        let region = unsafe { table.register(grant) };
        let [requests, receives] = [(); 2].map(|()| RefCell::new(Consumer::new(Owner(0), Arc::default())));
        let connection = Connection::new(
            Requests::new(64, 2, 64).unwrap(),
            Receives::new(ReceiveQueue::default(), None, None),
            KeyCache::new(table, 1, 1),
            1,
            [&requests, &receives].map(|it| it.borrow().queue.clone()),
        );
        Self { connection, pipe, requests, receives, region, memory }
    }

    fn address(&self, offset: usize) -> u64 {
        (self.memory.as_ptr() as usize + GUARD + offset) as u64
    }

    fn bytes(&self, offset: usize, length: u32) -> Vec<u8> {
        self.memory[GUARD + offset..][..length as usize].to_vec()
    }

    /// A range in two pieces if its length is odd, and otherwise in one.
    fn segments(&self, offset: usize, length: u32) -> Vec<Segment> {
        let pieces = [(0, length / 3), (length / 3, length - length / 3), (0, length)];
        let segment = |&(start, segment_length): &(u32, u32)| Segment {
            virtual_address: self.address(offset + start as usize),
            segment_length,
            lmr_context: self.region.key,
        };
        pieces[if length % 2 == 1 { 0..2 } else { 2..3 }].iter().map(segment).collect()
    }

    fn post(&mut self, id: u64, kind: u8, local: usize, length: u32, (address, key): (u64, u32)) {
        let header = Header { flags: ACK_WANTED, total: length, address, key, ..Header::control(kind, 0) };
        let segments = self.segments(local, length);
        let request = NewRequest { id, header, fenced: false, segments: &segments, operands: [0; 2] };
        self.connection.post(&mut self.pipe, request).unwrap();
    }

    fn post_receive(&mut self, id: u64, offset: usize, length: u32) {
        let segments = self.segments(offset, length);
        self.connection.receives.own.push(id, &segments);
        self.connection.retry_receive();
    }

    fn turn(&mut self) -> Outcome<u32> {
        self.pipe.refresh();
        self.connection.turn(&mut self.pipe, false).map(|turn| turn.steps)
    }
}

fn drained(queue: &RefCell<Consumer>) -> Vec<(u64, u32)> {
    std::iter::from_fn(|| queue.borrow_mut().pop()).map(|Completion { id, status, .. }| (id, status)).collect()
}

/// Operations from both ends at once. Each has a source and a destination of its own, and the receives come late.
fn exchange<P: TestPipe>(fetches: bool, operations: &[(usize, u8, u32)], schedule: &[usize]) {
    let offsets: Vec<usize> =
        operations.iter().scan(0, |end, it| Some(std::mem::replace(end, *end + it.2 as usize))).collect();
    let size = operations.iter().map(|it| it.2 as usize).sum::<usize>() + 1;
    let mut seeds = [0x11, 0xc3].into_iter();
    let mut ends = P::pair().map(|pipe| End::new(pipe, size, seeds.next().unwrap()));
    let mut expected = Vec::new();
    for (id, (&(from, kind, length), &offset)) in operations.iter().zip(&offsets).enumerate() {
        let target = (ends[1 - from].address(offset), ends[1 - from].region.key);
        expected.push(ends[if kind == kind::READ { 1 - from } else { from }].bytes(offset, length));
        ends[from].post(id as u64, kind, offset, length, target);
    }
    if !fetches {
        ends[1].turn().unwrap();
        ends.iter().for_each(|end| end.pipe.refuse_fetches());
    }
    let mut schedule = schedule.iter().copied();
    let needs_receive = |kind| matches!(kind, kind::SEND | kind::WRITE_IMMEDIATE);
    for (id, &(from, _, length)) in operations.iter().enumerate().filter(|(_, it)| needs_receive(it.1)) {
        schedule.by_ref().take(5).for_each(|end| _ = ends[end].turn().unwrap());
        ends[1 - from].post_receive(id as u64, offsets[id], length);
    }
    while [0, 1, 0, 1].map(|end| ends[end].turn().unwrap()) != [0; 4] {}

    for (index, end) in ends.iter().enumerate() {
        let ids = |wanted: &dyn Fn(usize, u8) -> bool| -> Vec<_> {
            let chosen = operations.iter().enumerate().filter(|(_, it)| wanted(it.0, it.1));
            chosen.map(|(id, _)| (id as u64, DAT_DTO_SUCCESS)).collect()
        };
        assert_eq!(drained(&end.requests), ids(&|from, _| from == index));
        assert_eq!(drained(&end.receives), ids(&|from, kind| from != index && needs_receive(kind)));
        for (id, it) in operations.iter().enumerate() {
            assert!(end.bytes(offsets[id], it.2) == expected[id], "operation {id} left wrong bytes at end {index}");
        }
    }
}

fn operation() -> impl Strategy<Value = (usize, u8, u32)> {
    let kinds = prop::sample::select(vec![kind::SEND, kind::WRITE, kind::WRITE_IMMEDIATE, kind::READ]);
    (0..2usize, kinds, prop_oneof![4 => 0..200u32, 2 => 200..30_000u32, 1 => 30_000..200_000u32])
}

/// A header's fields, each mostly near a value that means something.
fn wild_frame() -> impl Strategy<Value = (u8, u8, [u32; 4], i64, bool)> {
    let number = |most| prop_oneof![6 => Just(0), 3 => Just(8), 6 => 0..most, 1 => any::<u32>()];
    (0..16u8, 0..4u8, [number(300u32), number(3), number(300), number(3)], -80..300i64, prop::bool::weighted(0.9))
}

/// Feeds frames that a hostile peer might make to an end with work of every kind posted.
fn withstand<P: TestPipe>(frames: &[(u8, u8, [u32; 4], i64, bool)]) {
    let [pipe, mut hostile] = P::pair();
    let mut end = End::new(pipe, 256, 0);
    let before = end.memory.clone();
    for (id, kind) in [kind::READ, kind::SEND, kind::READ].into_iter().enumerate() {
        end.post(id as u64, kind, 0, 100, (5000, 1));
        end.post_receive(id as u64, 100, 156);
    }
    for &(kind, flags, [length, done, total, value], offset, right_key) in frames {
        let header = Header {
            flags,
            length: length % 4096,
            done,
            total: if total == 0 { length } else { total },
            address: end.address(0).wrapping_add_signed(offset),
            key: (end.region.key ^ u32::from(!right_key)),
            ..Header::control(kind, value)
        };
        hostile.refresh();
        if hostile.begin(&header) == Ok(true) {
            match header.is_rendezvous() {
                true => hostile.offer(&header, Segment::default()),
                false => _ = hostile.write(&header, 0, [0xee; 4096][..header.length as usize].into()),
            }
            hostile.flush();
        }
        if end.turn().is_err() {
            break;
        }
    }
    end.connection.flush();
    assert_eq!((&end.memory[..GUARD], &end.memory[GUARD + 256..]), (&before[..GUARD], &before[GUARD + 256..]));
    for queue in [&end.requests, &end.receives] {
        assert_eq!(drained(queue).iter().map(|it| it.0).collect::<Vec<_>>(), [0, 1, 2]);
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn all_work_completes_once_in_order_with_the_right_bytes(
        operations in prop::collection::vec(operation(), 1..40),
        schedule in prop::collection::vec(0..2usize, 0..200),
    ) {
        exchange::<TcpPipe>(false, &operations, &schedule);
        exchange::<SharedPipe>(true, &operations, &schedule);
        exchange::<SharedPipe>(false, &operations, &schedule);
    }
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn wild_frames_touch_only_what_is_granted_and_lose_no_completion(frames in prop::collection::vec(wild_frame(), 1..12)) {
        withstand::<TcpPipe>(&frames);
        withstand::<SharedPipe>(&frames);
    }

    #[test]
    fn any_byte_stream_ends_in_a_fault_and_changes_nothing(
        kind in 0..16u8,
        bytes in prop::collection::vec(prop_oneof![3 => Just(0), 1 => any::<u8>()], 0..300),
    ) {
        let [ours, theirs] = local::pair().unwrap();
        let mut end = End::new(tcp_pipe(ours), 256, 0);
        let before = end.memory.clone();
        theirs.send(&[&[kind], &bytes[..]].concat()).unwrap();
        drop(theirs);
        prop_assert!((0..20).any(|_| end.turn().is_err()));
        prop_assert_eq!(end.memory, before);
    }
}

#[test]
fn a_write_has_the_documented_bytes() {
    let [ours, theirs] = local::pair().unwrap();
    let mut end = End::new(tcp_pipe(ours), 8, 0);
    end.post(0, kind::WRITE, 0, 2, (0x1122, 0x33));
    end.turn().unwrap();
    let mut bytes = [0; 34];
    std::io::Read::read_exact(&mut &*theirs, &mut bytes).unwrap();
    let words: [u32; 8] = [0x0103, 2, 0, 2, 0x1122, 0, 0x33, 0].map(u32::to_le);
    assert_eq!(bytes[..], [words.as_bytes(), &end.bytes(0, 2)].concat());
}

#[test]
fn a_refused_write_fails_after_the_work_before_it_and_changes_nothing() {
    let [mut sender, mut target] = SharedPipe::pair().map(|pipe| End::new(pipe, 100_000, 0));
    sender.memory.fill(7);
    let (start, key) = (target.address(0), target.region.key);
    let before = target.memory.clone();
    sender.post(0, kind::READ, 0, 8, (start, key));
    sender.post(1, kind::WRITE, 0, 100_000, (start + 1, key));
    sender.post(2, kind::WRITE, 0, 1, (start, key));
    sender.turn().unwrap();
    assert!(matches!(target.turn(), Err(Fault::Refused(_))));
    assert_eq!(sender.turn(), Err(Fault::RequestFailed));
    sender.connection.flush();
    assert_eq!(
        drained(&sender.requests),
        [(0, DAT_DTO_SUCCESS), (1, DAT_DTO_ERR_REMOTE_ACCESS), (2, DAT_DTO_ERR_FLUSHED)]
    );
    assert!(target.memory == before);
}

#[test]
fn memory_on_offer_is_not_read_once_it_is_freed() {
    for (kind, status) in [(kind::WRITE, DAT_DTO_ERR_LOCAL_PROTECTION), (kind::READ, DAT_DTO_ERR_REMOTE_ACCESS)] {
        let [mut owner, mut other] = SharedPipe::pair().map(|pipe| End::new(pipe, 100_000, 0));
        owner.connection.keys.set_exposure(Some(owner.pipe.rendezvous.clone()));
        let (before, targets) = (other.memory.clone(), [&other, &owner].map(|it| (it.address(0), it.region.key)));
        if kind == kind::WRITE { &mut owner } else { &mut other }.post(
            0,
            kind,
            0,
            100_000,
            targets[usize::from(kind == kind::READ)],
        );
        owner.turn().unwrap();
        std::mem::swap(&mut owner.region, &mut End::new(TcpPipe::pair().into_iter().next().unwrap(), 1, 0).region);
        owner.memory.fill(0xff);
        (0..3).for_each(|_| _ = (other.turn(), owner.turn()));
        assert!(other.memory == before);
        assert_eq!([drained(&owner.requests), drained(&other.requests)].concat(), [(0, status)]);
    }
}
