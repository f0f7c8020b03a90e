//! The protocol's promises, on the simulated rails.

use std::sync::LazyLock;

use dapl_core::transport::Received;
use dapl_emulation::frame::{ACK_WANTED, Header, kind};
use dapl_emulation::harness::{GUARD, drained};
use dapl_emulation::wire::Fault;
use dat_api::*;
use zerocopy::IntoBytes;

use super::packet::Prefix;
use super::simulation::{FIRST_COUNT, TIMEOUT, World};
use super::*;

/// What a consumer has put in memory that is its own again.
const REUSED: u8 = 0xff;
const LONGEST: usize = 140_000;
/// Each side's counter for atomics comes first. Then each request has a place on both sides.
const COUNTER: usize = 8;

/// Never 0 or [`REUSED`]. Each request starts elsewhere in it.
static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| (0..LONGEST + 1000).map(|at| (at * 7 % 251) as u8 + 1).collect());
static ALL_REUSED: [u8; LONGEST] = [REUSED; LONGEST];

#[derive(Clone, Copy)]
struct Job {
    kind: u8,
    length: usize,
    signalled: bool,
    place: usize,
}

impl Job {
    fn bytes(&self) -> &'static [u8] {
        &PATTERN[self.place / 8 % 997..][..self.length]
    }

    fn span(&self) -> std::ops::Range<usize> {
        GUARD + self.place..GUARD + self.place + self.length
    }

    fn is_write(&self) -> bool {
        matches!(self.kind, kind::WRITE | kind::WRITE_IMMEDIATE)
    }
}

/// Two consumers that each post a list of requests, watch their memory, and reuse it as soon as they may.
struct Run {
    world: World,
    jobs: [Vec<Job>; 2],
    /// For each side's requests: how many are known to be complete, and how many its peer has seen.
    completed: [usize; 2],
    seen: [usize; 2],
    receives: [Vec<usize>; 2],
}

const EACH_KIND: [(u8, usize); 9] = [
    (kind::WRITE, 40),
    (kind::SEND, 20_000),
    (kind::WRITE, LONGEST - 1),
    (kind::WRITE, 17_000),
    (kind::FETCH_ADD, 8),
    (kind::READ, 70_001),
    (kind::WRITE_IMMEDIATE, 66_000),
    (kind::WRITE, 1),
    (kind::SEND, 3),
];

impl Run {
    fn new(rails: usize, seed: u64, kinds: &[(u8, usize)]) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut end = COUNTER;
        let jobs = [(); 2].map(|()| {
            let mut kinds = kinds.to_vec();
            random.shuffle(&mut kinds);
            let job = |(index, &(kind, length)): (usize, &(u8, usize))| {
                let place = end;
                end = (place + length).next_multiple_of(8);
                Job { kind, length, signalled: random.bool() || index + 1 == kinds.len(), place }
            };
            kinds.iter().enumerate().map(job).collect::<Vec<_>>()
        });
        let receives = [1, 0].map(|peer: usize| {
            (0..jobs[peer].len()).rev().filter(|index| kind::needs_receive(jobs[peer][*index].kind)).collect()
        });
        let mut run = Self { world: World::new(rails, end, seed), jobs, completed: [0; 2], seen: [0; 2], receives };
        for (side, index) in (0..kinds.len()).flat_map(|index| [(0, index), (1, index)]) {
            run.post(side, index);
        }
        run
    }

    fn post(&mut self, side: usize, index: usize) {
        let job @ Job { kind, length, signalled, place } = self.jobs[side][index];
        let sides = &mut self.world.sides;
        if kind != kind::FETCH_ADD {
            sides[if kind == kind::READ { 1 - side } else { side }].memory[job.span()].copy_from_slice(job.bytes());
        }
        let (address, key) = sides[1 - side].target(if kind == kind::FETCH_ADD { 0 } else { place });
        let flags = if signalled { ACK_WANTED } else { 0 };
        let total = length as u32;
        self.world.post(
            side,
            index as u64,
            Header { flags, total, address, key, ..Header::control(kind, total) },
            place,
        );
    }

    /// Returns whether there was one to post.
    fn post_receive(&mut self, side: usize) -> bool {
        let Some(index) = self.receives[side].pop() else { return false };
        let job = self.jobs[1 - side][index];
        self.world.with(side, |end| end.post_receive(index as u64, job.place, job.length as u32));
        true
    }

    fn reuse(&mut self, side: usize, job: Job, expected: &[u8]) {
        let memory = &mut self.world.sides[side].memory[job.span()];
        assert!(memory == expected, "kind {} of {} bytes has wrong data", job.kind, job.length);
        memory.copy_from_slice(&ALL_REUSED[..job.length]);
    }

    /// What both consumers do between any two steps.
    fn look(&mut self) {
        for side in 0..2 {
            assert_eq!(self.world.faults[side], None);
            self.look_as_target(side);
        }
        for side in 0..2 {
            self.look_as_requester(side);
        }
    }

    fn look_as_target(&mut self, side: usize) {
        let peer = 1 - side;
        let shows = |run: &Self, job: &Job| {
            let memory = &run.world.sides[side].memory;
            job.is_write() && (memory[job.span().end - 1] != 0 || memory[job.span().start] != 0)
        };
        while let Some(&job) = self.jobs[peer].get(self.seen[peer]) {
            if kind::needs_receive(job.kind) {
                let Some(arrival) = self.world.sides[side].receives.pop() else { break };
                let received = if job.is_write() { Received::Immediate(job.length as u32) } else { Received::Plain };
                let due = (self.seen[peer] as u64, DAT_DTO_SUCCESS, job.length as u32, received);
                assert_eq!((arrival.id, arrival.status, arrival.length, arrival.received), due);
            } else if job.is_write() && !shows(self, &job) {
                break;
            }
            if job.kind <= kind::WRITE_IMMEDIATE {
                self.reuse(side, job, job.bytes());
            }
            self.seen[peer] += 1;
        }
        assert!(!self.jobs[peer][self.seen[peer]..].iter().any(|job| shows(self, job)), "a write came out of its turn");
    }

    fn look_as_requester(&mut self, side: usize) {
        while let Some(completion) = self.world.sides[side].requests.pop() {
            let first = self.completed[side];
            let last = completion.id as usize;
            let next_signalled = (first..).find(|index| self.jobs[side][*index].signalled);
            assert_eq!((completion.status, Some(last)), (DAT_DTO_SUCCESS, next_signalled));
            assert!(last < self.seen[side], "a request completed before it took effect");
            for index in first..=last {
                let job = self.jobs[side][index];
                let earlier = self.jobs[side][..index].iter().filter(|it| it.kind == kind::FETCH_ADD).count() as u64;
                self.reuse(side, job, if job.kind == kind::FETCH_ADD { earlier.as_bytes() } else { job.bytes() });
            }
            self.completed[side] = last + 1;
        }
    }

    fn is_done(&self) -> bool {
        (0..2).all(|side| self.completed[side] == self.jobs[side].len())
    }

    /// A step of the rails, or a late receive. Time passes only when nothing else can happen.
    fn step(&mut self) {
        let side = self.world.random.usize(..2);
        let is_late = self.world.random.u8(..20) == 0 && self.post_receive(side);
        if !is_late && !self.world.step() && !self.post_receive(side) && !self.post_receive(1 - side) {
            self.world.tick();
        }
        self.look();
    }

    /// Returns how many steps that took. Then all that was held back arrives, and must change nothing.
    fn finish(mut self) -> usize {
        let steps = (0..100_000).find(|_| self.is_done() || (self.step(), false).1).expect("the run ends");
        self.world.dark = [0; 4];
        while self.world.step() {
            self.look();
        }
        for (side, jobs) in self.jobs.iter().enumerate() {
            let own = &self.world.sides[side].memory;
            let other = &self.world.sides[1 - side].memory;
            let atomics = jobs.iter().filter(|job| job.kind == kind::FETCH_ADD).count() as u64;
            assert_eq!(other[GUARD..][..COUNTER], *atomics.as_bytes());
            for job in jobs {
                let is_reused = |memory: &[u8]| memory[job.span()] == ALL_REUSED[..job.length];
                assert!(
                    is_reused(own) && (job.kind > kind::WRITE_IMMEDIATE || is_reused(other)),
                    "something came late"
                );
            }
            assert!(self.world.sides[side].receives.pop().is_none(), "a message came twice");
        }
        steps
    }
}

/// The rail goes silent, and in turn neither side, one or the other is told. What it holds comes at some later step.
fn lose_a_rail_at_every_step(rail: usize) {
    let seed = rail as u64;
    let steps = Run::new(2, seed, &EACH_KIND).finish();
    assert!(steps > 200, "{steps}");
    for (at, told) in (0..steps).flat_map(|at| [None, Some(0), Some(1)].map(|told| (at, told))) {
        let mut run = Run::new(2, seed, &EACH_KIND);
        for _ in 0..at {
            run.step();
        }
        run.world.dark[rail] = 1;
        if let Some(side) = told {
            run.world.report_failure(side, rail);
        }
        if at % 2 == 0 {
            for _ in 0..run.world.random.usize(..steps) {
                run.step();
            }
            run.world.dark[rail] = 0;
        }
        run.finish();
    }
}

#[test]
fn the_first_rail_is_lost_at_every_step() {
    lose_a_rail_at_every_step(0);
}

#[test]
fn the_second_rail_is_lost_at_every_step() {
    lose_a_rail_at_every_step(1);
}

#[test]
fn rails_fail_and_return_in_any_order() {
    let short = [(kind::WRITE, 9), (kind::SEND, 5000), (kind::WRITE, 8384)].repeat(8);
    for seed in 0..150 {
        let rails = 2 + seed as usize % 3;
        let kinds = [&EACH_KIND[..], &short].concat();
        let mut run = Run::new(rails, seed, &kinds);
        for _ in 0..12 {
            let rail = run.world.random.usize(..rails);
            let told = run.world.random.usize(..3);
            run.world.dark[rail] = run.world.generation(rail);
            (told < 2).then(|| run.world.report_failure(told, rail));
            for _ in 0..run.world.random.usize(..80) {
                run.step();
            }
            run.world.connect(rail);
            run.world.dark[rail] *= run.world.random.u64(..2);
            for _ in 0..run.world.random.usize(..40) {
                run.step();
            }
        }
        run.finish();
    }
}

#[test]
fn a_write_is_whole_when_its_last_byte_shows_although_devices_acknowledge_before_they_place() {
    for seed in 0..100 {
        Run::new(2 + seed as usize % 3, seed, &[(kind::WRITE, LONGEST); 3]).finish();
    }
}

/// With that fault a marker proves no more than a completion does, so this is what would happen without markers.
#[test]
#[should_panic(expected = "has wrong data")]
fn that_check_fails_if_a_marker_can_pass_the_pieces() {
    for seed in 0..5 {
        let mut run = Run::new(2, seed, &[(kind::WRITE, LONGEST); 3]);
        run.world.messages_overtake = true;
        run.finish();
    }
}

fn write(world: &mut World, length: usize, (address, key): (u64, u32)) {
    let header = Header { flags: ACK_WANTED, total: length as u32, address, key, ..Header::control(kind::WRITE, 0) };
    world.post(0, 0, header, 0);
}

#[test]
fn sending_goes_on_through_the_wrap_of_a_lanes_numbers_with_a_failover_before_and_after() {
    // A repeated packet's slot is next used half a turn of the 16 bits later, or a whole one.
    let mut world = World::new(2, 8, 1);
    for (failing_rail, states) in [(0, 40_000), (1, 70_000), (0, 10)] {
        let target = world.sides[1].target(0);
        world.dark[failing_rail] = world.generation(failing_rail);
        world.connect(1 - failing_rail);
        write(&mut world, 8, target);
        world.report_failure(0, failing_rail);
        while world.step() {}
        for _ in 0..states {
            world.with(0, |end| end.wire.ask_for_state());
            while world.step() {}
        }
        for _ in 0..2 * WINDOW {
            write(&mut world, 8, target);
            while world.step() {}
        }
        assert_eq!(drained(&mut world.sides[0].requests), [(0, DAT_DTO_SUCCESS); 2 * WINDOW + 1]);
    }
}

#[test]
fn a_goodbye_completes_what_was_done_although_the_acknowledgement_was_yet_to_go() {
    let mut world = World::new(2, 8, 1);
    let (address, key) = world.sides[1].target(0);
    world.sides[0].memory.fill(1);
    write(&mut world, 8, (address, key));
    // The target's own frames fill its window, and are never heard.
    world.dark[0] = 1;
    world.report_failure(0, 0);
    let back = Header { total: 0, ..Header::control(kind::WRITE, 0) };
    for id in 0..WINDOW as u64 {
        world.post(1, id, back, 0);
    }
    while world.sides[1].bytes(0, 8) != [1; 8] {
        assert!(world.step());
    }
    world.sides[1].wire.close();
    world.faults[1] = Some(Fault::Closed);
    for _ in 0..2 {
        while world.step() {}
        world.tick_at(world.now() + TIMEOUT);
    }
    assert_eq!(
        (world.faults[0], drained(&mut world.sides[0].requests)),
        (Some(Fault::Closed), vec![(0, DAT_DTO_SUCCESS)])
    );
}

#[test]
fn a_silent_rail_is_left_in_the_stated_time_and_only_if_another_answers() {
    for (dark, left) in [([1, 0], vec![1]), ([1, 1], vec![0, 1])] {
        let mut world = World::new(2, 8, 1);
        world.dark[..2].copy_from_slice(&dark);
        let target = world.sides[1].target(0);
        write(&mut world, 8, target);
        let end = world.now() + if left.len() == 1 { TIMEOUT } else { 100 * TIMEOUT };
        while world.now() < end {
            assert!(world.sides[0].wire.is_busy() || world.sides[0].requests.is_occupied());
            world.tick();
            while world.step() {}
        }
        assert_eq!(world.sides[0].wire.rails().iter().collect::<Vec<_>>(), left);
        assert_eq!(world.sides[0].requests.pop().is_some(), left.len() == 1);
    }
}

#[test]
fn the_time_for_a_goodbye_counts_from_the_last_news() {
    let mut world = World::new(2, 8, 1);
    world.tick();
    let target = world.sides[1].target(0);
    let posted = world.now();
    write(&mut world, 8, target);
    while world.step() {}
    let done = world.sides[1].wire.last_news();
    world.tick_at(posted + TIMEOUT);
    while world.step() {}
    for end in &mut world.sides {
        end.wire.close();
    }
    assert_eq!(world.sides[1].wire.last_news(), done);
    assert!(posted < done && (posted..posted + TIMEOUT / 2).contains(&world.sides[0].wire.last_news()));
}

#[test]
fn a_refused_request_fails_in_its_turn_and_those_behind_it_do_nothing() {
    for length in [8, 20_000, LONGEST] {
        let mut world = World::new(2, LONGEST, 1);
        world.sides[0].memory.fill(1);
        let [good, beyond] = [0, LONGEST - length + 1].map(|offset| world.sides[1].target(offset));
        for (length, to) in [(1, good), (length, beyond), (length, good)] {
            write(&mut world, length, to);
        }
        while world.step() {}
        let [requester, target] = &mut world.sides;
        requester.connection.flush();
        let statuses: Vec<_> = drained(&mut requester.requests).iter().map(|it| it.1).collect();
        assert_eq!(statuses, [DAT_DTO_SUCCESS, DAT_DTO_ERR_REMOTE_ACCESS, DAT_DTO_ERR_FLUSHED]);
        assert!(target.memory[GUARD + 1..].iter().all(|byte| *byte == 0));
        assert!(matches!(world.faults[1], Some(Fault::Refused(_))));
    }
}

#[test]
fn frames_of_any_shape_are_applied_or_refused_with_no_panic() {
    const SIZE: usize = 256;
    let mut random = fastrand::Rng::with_seed(1);
    let mut applied = 0;
    for seed in 0..2000 {
        let mut world = World::new(2, SIZE, seed);
        world.with(0, |end| end.post_receive(0, 0, 40));
        for number in 0..6 {
            let mut small = |most| random.u32(..most);
            let (address, key) = world.sides[0].target(small(2 * SIZE as u32) as usize);
            let length = small(48);
            let prefix = Prefix {
                flags: if small(8) == 0 { small(8) } else { 0 }.into(),
                number: FIRST_COUNT.wrapping_add(number + small(40) / 38).into(),
                consumed: (FIRST_COUNT + small(40) / 39).into(),
            };
            let header = Header {
                flags: (small(20) / 6) as u8,
                length,
                total: [length, length, small(100), u32::MAX][small(4) as usize],
                done: FIRST_COUNT + small(40) / 39,
                address,
                key,
                ..Header::control([1, 3, 3, 4, small(18) as u8][small(5) as usize], 0)
            };
            let packet = [prefix.as_bytes(), header.as_bytes(), &vec![small(2) as u8; length as usize]].concat();
            let cut = if small(30) == 0 { small(44) as usize } else { packet.len() };
            world.with(0, |end| end.wire.receive(0, &packet[..cut]));
        }
        let memory = &world.sides[0].memory;
        assert!(!memory[..GUARD].contains(&1) && !memory[GUARD + SIZE..].contains(&1));
        applied += usize::from(memory.contains(&1));
    }
    assert!((50..1500).contains(&applied), "{applied}");
}
