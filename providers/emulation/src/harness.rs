//! What the tests of every wire share: an end whose every turn is made by a test, and the protocol's promises as checks.

use std::sync::Arc;

use dapl_core::transport::{Access, Completion, Owner, Segment, Segments};
use dat_api::DAT_DTO_SUCCESS;

use crate::completions::Consumer;
use crate::frame::{ACK_WANTED, Header, kind};
use crate::keys::{DeviceKeys, Grant, KeyCache, KeyTable, Registration};
use crate::protocol::{Connection, NewRequest, SendQueue};
use crate::queues::Queues;
use crate::receives::{ReceiveQueue, Receives};
use crate::wire::{Outcome, Registered, Wire};

/// Unregistered bytes on both sides of the region.
pub const GUARD: usize = 64;

pub trait TestWire: Wire + Sized {
    /// Comes before each turn.
    fn refresh(&mut self) {}
}

pub struct End<W> {
    pub connection: Connection,
    pub wire: W,
    pub requests: Consumer,
    pub receives: Consumer,
    pub region: Registration,
    pub memory: Vec<u8>,
}

impl<W: TestWire> End<W> {
    /// Its memory holds a pattern that depends on the seed.
    pub fn new(wire: W, size: usize, seed: u8) -> Self {
        let pattern: [u8; 251] = std::array::from_fn(|index| index as u8 ^ seed);
        let mut memory = pattern.repeat((size + 2 * GUARD).div_ceil(pattern.len()));
        memory.truncate(size + 2 * GUARD);
        Self::with_memory(wire, memory, DeviceKeys::default())
    }

    /// The memory has its guards.
    pub fn with_memory(wire: W, mut memory: Vec<u8>, device_keys: DeviceKeys) -> Self {
        let table = Arc::<KeyTable>::default();
        let start = memory.as_mut_ptr() as u64;
        let grant = Grant::region(1, start + GUARD as u64..start + (memory.len() - GUARD) as u64, Access::all());
        // SAFETY: the memory outlives the region, and is never resized.
        let region = unsafe { table.register(Grant { device_keys, ..grant }) }.unwrap();
        let (request_completions, requests) = Consumer::new(Owner(0), 0, &Arc::default()).unwrap();
        let (receive_completions, receives) = Consumer::new(Owner(0), 0, &Arc::default()).unwrap();
        let queues = Queues {
            receives: Receives::new(ReceiveQueue::default(), None),
            keys: KeyCache::new(table, 1, 1),
            status: Default::default(),
            request_completions,
            receive_completions,
        };
        let connection = Connection::new(SendQueue::new(64, 2, 64).unwrap(), queues);
        Self { connection, wire, requests, receives, region, memory }
    }

    /// An address in the region, and its key.
    pub fn target(&self, offset: usize) -> (u64, u32) {
        ((self.memory.as_ptr() as usize + GUARD + offset) as u64, self.region.key)
    }

    pub fn bytes(&self, offset: usize, length: u32) -> &[u8] {
        &self.memory[GUARD + offset..][..length as usize]
    }

    /// A range in two pieces if its length is odd, and otherwise in one.
    pub fn segments(&self, offset: usize, length: u32) -> Vec<Segment> {
        let pieces = [(0, length / 3), (length / 3, length - length / 3), (0, length)];
        let segment = |&(start, segment_length): &(u32, u32)| {
            let (virtual_address, lmr_context) = self.target(offset + start as usize);
            Segment { virtual_address, segment_length, lmr_context }
        };
        pieces[if length % 2 == 1 { 0..2 } else { 2..3 }].iter().map(segment).collect()
    }

    /// Posts a signalled request.
    pub fn post(&mut self, id: u64, kind: u8, local: usize, length: u32, (address, key): (u64, u32)) {
        let header = Header { flags: ACK_WANTED, total: length, address, key, ..Header::control(kind, 0) };
        self.post_header(id, header, local, false).unwrap();
    }

    /// An atomic adds 1.
    pub fn post_header(&mut self, id: u64, header: Header, local: usize, fenced: bool) -> Outcome {
        assert!(GUARD + local + header.total as usize <= self.memory.len());
        let list = self.segments(local, header.total);
        // SAFETY: the segments lie within our memory.
        let segments = unsafe { Segments::new(&list) };
        self.connection.post(&mut self.wire, NewRequest::new(id, header, fenced, segments, [1, 0]))
    }

    pub fn post_receive(&mut self, id: u64, offset: usize, length: u32) {
        let segments = self.segments(offset, length);
        self.connection.queues.receives.own.push(id, &segments);
        self.connection.retry_receive();
    }

    pub fn turn(&mut self) -> Outcome<u32> {
        self.wire.refresh();
        self.connection.turn(&mut self.wire, false).map(|turn| turn.steps)
    }
}

/// The id and the status of each completion that the queue holds.
pub fn drained(queue: &mut Consumer) -> Vec<(u64, u32)> {
    std::iter::from_fn(|| queue.pop()).map(|Completion { id, status, .. }| (id, status)).collect()
}

#[derive(Clone, Copy, Debug)]
pub struct Operation {
    /// The end that posts it.
    pub from: usize,
    pub kind: u8,
    pub length: u32,
}

/// Operations from both ends at once. Each has a source and a destination of its own, and the receives come late.
pub struct Exchange<'a> {
    pub operations: &'a [Operation],
    /// The ends that get a turn before the receives are posted.
    pub schedule: &'a [usize],
    /// Messages go out with no credit, and so are dropped and sent again.
    pub overdraws: bool,
    pub first_count: u32,
}

impl Exchange<'_> {
    /// Checks that all work completes once, in order, and with the right bytes. `after_posts` may upset the wires.
    pub fn run<W: TestWire>(&self, [first, second]: [W; 2], after_posts: impl FnOnce(&mut [End<W>; 2])) {
        let mut offsets = vec![0];
        for operation in self.operations {
            offsets.push(offsets[offsets.len() - 1] + operation.length as usize);
        }
        let size = offsets[self.operations.len()] + 1;
        let mut ends = [End::new(first, size, 0x11), End::new(second, size, 0xc3)];
        for end in &mut ends {
            end.connection.start_counts_at(self.first_count);
        }
        let mut expected = Vec::new();
        for (id, &Operation { from, kind, length }) in self.operations.iter().enumerate() {
            let source = if kind == kind::READ { 1 - from } else { from };
            expected.push(ends[source].bytes(offsets[id], length).to_vec());
            if self.overdraws {
                ends[from].connection.overdraw();
            }
            let target = ends[1 - from].target(offsets[id]);
            ends[from].post(id as u64, kind, offsets[id], length, target);
        }
        after_posts(&mut ends);
        let mut schedule = self.schedule.iter().copied();
        for (id, operation) in self.operations.iter().enumerate().filter(|(_, it)| kind::needs_receive(it.kind)) {
            for end in schedule.by_ref().take(5) {
                ends[end].turn().unwrap();
                assert!(self.overdraws || !ends[end].connection.is_paused(), "a message was dropped");
            }
            ends[1 - operation.from].post_receive(id as u64, offsets[id], operation.length);
        }
        while [0, 1, 0, 1].map(|end| ends[end].turn().unwrap()) != [0; 4] {}

        for (index, end) in ends.iter_mut().enumerate() {
            assert_eq!(drained(&mut end.requests), self.successes(|it| it.from == index));
            let is_received = |it: &Operation| it.from != index && kind::needs_receive(it.kind);
            assert_eq!(drained(&mut end.receives), self.successes(is_received));
            for (id, operation) in self.operations.iter().enumerate() {
                let is_right = end.bytes(offsets[id], operation.length) == expected[id];
                assert!(is_right, "operation {id} left wrong bytes at end {index}");
            }
        }
    }

    fn successes(&self, is_wanted: impl Fn(&Operation) -> bool) -> Vec<(u64, u32)> {
        let chosen = self.operations.iter().enumerate().filter(|(_, it)| is_wanted(it));
        chosen.map(|(id, _)| (id as u64, DAT_DTO_SUCCESS)).collect()
    }
}

/// The kind, the flags, the length with `done`, the total and the value, an offset in the region, and whether the key is right.
pub type WildFrame = (u8, u8, [u32; 4], i64, bool);

/// Feeds frames that a hostile peer might make to an end with work of every kind posted. They must touch only what is
/// granted, and lose no completion.
pub fn withstand<W: TestWire>([wire, mut hostile]: [W; 2], frames: &[WildFrame], has_credit: bool) {
    const SIZE: usize = 256;
    let mut end = End::new(wire, SIZE, 0);
    if has_credit {
        end.connection.overdraw();
    }
    let before = end.memory.clone();
    for (id, kind) in [kind::READ, kind::SEND, kind::READ].into_iter().enumerate() {
        end.post(id as u64, kind, 0, 100, (5000, 1));
        end.post_receive(id as u64, 100, 156);
    }
    for &(kind, flags, [length, done, total, value], offset, is_right_key) in frames {
        let (address, key) = end.target(0);
        let header = Header {
            flags,
            length: length % 4096,
            done,
            credit: value as u16,
            total: if total == 0 { length } else { total },
            address: address.wrapping_add_signed(offset),
            key: key ^ u32::from(!is_right_key),
            ..Header::control(kind, value)
        };
        hostile.refresh();
        if hostile.begin(&header) == Ok(true) {
            match header.is_rendezvous() {
                true => hostile.offer(&header, Registered::default()),
                false => _ = hostile.write(&header, 0, [0xee; 4096][..header.length as usize].into()),
            }
            hostile.flush();
        }
        if end.turn().is_err() {
            break;
        }
    }
    end.connection.flush();
    assert_eq!((&end.memory[..GUARD], &end.memory[GUARD + SIZE..]), (&before[..GUARD], &before[GUARD + SIZE..]));
    for queue in [&mut end.requests, &mut end.receives] {
        assert_eq!(drained(queue).iter().map(|it| it.0).collect::<Vec<_>>(), [0, 1, 2]);
    }
}
