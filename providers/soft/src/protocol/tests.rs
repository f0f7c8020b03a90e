//! Two connections on real pipes, with every turn made by the test.

use dapl_os::local;
use dat_api::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use zerocopy::IntoBytes;

use super::harness::*;
use crate::frame::kind;
use crate::pipe::Fault;
use crate::shm::SharedPipe;
use crate::tcp::TcpPipe;

impl<P> End<P> {
    fn bytes(&self, offset: usize, length: u32) -> Vec<u8> {
        self.memory[GUARD + offset..][..length as usize].to_vec()
    }
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0xda71), failure_persistence: None, ..Config::default() }
}

/// Operations from both ends at once. Each has a source and a destination of its own, and the receives come late.
fn exchange<P: TestPipe>(fetches: bool, overdraws: bool, operations: &[(usize, u8, u32)], schedule: &[usize]) {
    let offsets: Vec<usize> =
        operations.iter().scan(0, |end, it| Some(std::mem::replace(end, *end + it.2 as usize))).collect();
    let size = operations.iter().map(|it| it.2 as usize).sum::<usize>() + 1;
    let mut seeds = [0x11, 0xc3].into_iter();
    let mut ends = P::pair().map(|pipe| End::new(pipe, size, seeds.next().unwrap()));
    let mut expected = Vec::new();
    for (id, (&(from, kind, length), &offset)) in operations.iter().zip(&offsets).enumerate() {
        let target = (ends[1 - from].address(offset), ends[1 - from].region.key);
        expected.push(ends[if kind == kind::READ { 1 - from } else { from }].bytes(offset, length));
        if overdraws {
            ends[from].overdraw();
        }
        ends[from].post(id as u64, kind, offset, length, target);
    }
    if !fetches {
        ends[1].turn().unwrap();
        ends.iter().for_each(|end| end.pipe.refuse_fetches());
    }
    let mut schedule = schedule.iter().copied();
    let needs_receive = |kind| matches!(kind, kind::SEND | kind::WRITE_IMMEDIATE);
    for (id, &(from, _, length)) in operations.iter().enumerate().filter(|(_, it)| needs_receive(it.1)) {
        for end in schedule.by_ref().take(5) {
            ends[end].turn().unwrap();
            assert!(overdraws || !ends[end].connection.paused, "a message was dropped");
        }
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
    (0..2usize, kinds, prop_oneof![4 => 0..200u32, 2 => 200..30_000u32, 1 => 30_000..330_000u32])
}

/// A header's fields, each mostly near a value that means something.
fn wild_frame() -> impl Strategy<Value = WildFrame> {
    let number = |most| prop_oneof![6 => Just(0), 3 => Just(8), 6 => 0..most, 1 => any::<u32>()];
    (0..18u8, 0..4u8, [number(300u32), number(3), number(300), number(3)], -80..300i64, prop::bool::weighted(0.9))
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn all_work_completes_once_in_order_with_the_right_bytes(
        operations in prop::collection::vec(operation(), 1..40),
        schedule in prop::collection::vec(0..2usize, 0..200),
    ) {
        for overdraws in [false, true] {
            exchange::<TcpPipe>(false, overdraws, &operations, &schedule);
            exchange::<SharedPipe>(true, overdraws, &operations, &schedule);
            exchange::<SharedPipe>(false, overdraws, &operations, &schedule);
        }
    }
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn wild_frames_touch_only_what_is_granted_and_lose_no_completion(frames in prop::collection::vec(wild_frame(), 1..12), credits: bool) {
        withstand::<TcpPipe>(&frames, credits);
        withstand::<SharedPipe>(&frames, credits);
    }

    #[test]
    fn any_byte_stream_ends_in_a_fault_and_changes_nothing(
        kind in 0..18u8,
        bytes in prop::collection::vec(prop_oneof![3 => Just(0), 1 => any::<u8>()], 0..300),
    ) {
        withstand_bytes(&[&[kind], &bytes[..]].concat());
    }
}

#[test]
fn credit_goes_on_when_its_count_wraps() {
    let mut ends = SharedPipe::pair().map(|pipe| End::new(pipe, 8, 0));
    for id in 0..70_000 {
        // The send comes first only now and then, so that it asks again at the very count at which it last did.
        let is_late = id % 65_536 == 5;
        let settle = |ends: &mut [End<SharedPipe>; 2]| while [0, 1].map(|end| ends[end].turn().unwrap()) != [0; 2] {};
        if !is_late {
            ends[1].post_receive(id, 0, 8);
            settle(&mut ends);
        }
        ends[0].post(id, kind::SEND, 0, 8, (0, 0));
        settle(&mut ends);
        if is_late {
            assert!(ends[0].connection.requests.in_flight() == 0 && ends[1].connection.credits.wanted);
            ends[1].post_receive(id, 0, 8);
            settle(&mut ends);
        }
        assert_eq!([drained(&ends[0].requests), drained(&ends[1].receives)], [[(id, DAT_DTO_SUCCESS)]; 2]);
    }
}

#[test]
fn a_ping_tells_a_peer_that_runs_from_one_that_does_not() {
    let [mut end, mut peer] = TcpPipe::pair().map(|pipe| End::new(pipe, 8, 0));
    let mut ping = |peer: Option<&mut End<TcpPipe>>| {
        peer.map(End::turn);
        end.turn().unwrap();
        end.connection.ping(&mut end.pipe)
    };
    assert_eq!(
        [ping(None), ping(None), ping(Some(&mut peer)), ping(Some(&mut peer)), ping(None)],
        [true, false, true, true, false]
    );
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
        owner.connection.keys.add_exposure(owner.pipe.rendezvous.clone()).unwrap();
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

#[test]
fn a_write_in_pieces_shows_its_first_word_only_with_its_last() {
    fn watch<P: TestPipe>(length: u32) {
        let mut seeds = [0, 0xff].into_iter();
        let [mut sender, mut target] = P::pair().map(|pipe| End::new(pipe, 400_000, seeds.next().unwrap()));
        target.pipe.refuse_fetches();
        let (before, sent) = (target.bytes(0, 8), sender.bytes(0, length));
        sender.post(0, kind::WRITE, 0, length, (target.address(0), target.region.key));
        let mut turns = 0;
        while target.bytes(0, length) != sent {
            assert!(target.bytes(0, 8) == before && turns < 1000);
            turns += 1;
            [&mut target, &mut sender].map(End::turn).into_iter().for_each(|turn| _ = turn.unwrap());
        }
        assert!(turns > 1, "it came at once");
    }
    for length in [300_000, 300_001] {
        watch::<TcpPipe>(length);
        watch::<SharedPipe>(length);
    }
}
