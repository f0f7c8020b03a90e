//! A connection on a real pipe, whose every turn is made by a test or by the fuzzer.

use std::cell::RefCell;
use std::sync::Arc;

use dapl_core::transport::{Access, Completion, Owner, Segment};
use dapl_emulation::completions::Consumer;
use dapl_emulation::keys::{Grant, KeyCache, KeyTable, Registration};
use dapl_emulation::receives::{ReceiveQueue, Receives};
use dapl_os::net::Stream;
use dapl_os::{Mapping, PollSet, Process, local};

use super::connection::Connection;
use super::requests::{NewRequest, Requests};
use crate::datagram::Carrier;
use crate::frame::{ACK_WANTED, Header, kind};
use crate::pipe::{Outcome, Pipe};
use crate::shm::{Peer, SharedPipe, Side};
use crate::tcp::TcpPipe;

/// Unregistered bytes on both sides of the region.
pub(super) const GUARD: usize = 64;

pub(super) trait TestPipe: Pipe + Sized {
    fn pair() -> [Self; 2];
    fn refresh(&mut self) {}
    #[cfg(test)]
    fn refuse_fetches(&self) {}
}

pub(super) fn tcp_pipe(socket: Stream) -> TcpPipe {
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

    #[cfg(test)]
    fn refuse_fetches(&self) {
        Self::refuse_fetches(self);
    }
}

pub(super) struct End<P> {
    pub connection: Connection,
    pub pipe: P,
    pub requests: RefCell<Consumer>,
    pub receives: RefCell<Consumer>,
    pub region: Registration,
    pub memory: Vec<u8>,
}

impl<P: TestPipe> End<P> {
    pub fn new(pipe: P, size: usize, seed: u8) -> Self {
        let mut memory: Vec<u8> = (0..size + 2 * GUARD).map(|index| (index % 251) as u8 ^ seed).collect();
        let (table, start) = (Arc::<KeyTable>::default(), memory.as_mut_ptr() as u64 + GUARD as u64);
        let grant = Grant::region(1, start..start + size as u64, Access::all());
        // SAFETY: the memory outlives the region, and is never resized.
        let region = unsafe { table.register(grant) }.unwrap();
        let [requests, receives] = [(); 2].map(|()| RefCell::new(Consumer::new(Owner(0), Arc::default())));
        let connection = Connection::new(
            Requests::new(64, 2, 64).unwrap(),
            Receives::new(ReceiveQueue::default(), None, None),
            KeyCache::new(table, 1, 1),
            Default::default(),
            1,
            [&requests, &receives].map(|it| it.borrow().queue.clone()),
        );
        Self { connection, pipe, requests, receives, region, memory }
    }

    pub fn address(&self, offset: usize) -> u64 {
        (self.memory.as_ptr() as usize + GUARD + offset) as u64
    }

    /// A range in two pieces if its length is odd, and otherwise in one.
    pub fn segments(&self, offset: usize, length: u32) -> Vec<Segment> {
        let pieces = [(0, length / 3), (length / 3, length - length / 3), (0, length)];
        let segment = |&(start, segment_length): &(u32, u32)| Segment {
            virtual_address: self.address(offset + start as usize),
            segment_length,
            lmr_context: self.region.key,
        };
        pieces[if length % 2 == 1 { 0..2 } else { 2..3 }].iter().map(segment).collect()
    }

    pub fn post(&mut self, id: u64, kind: u8, local: usize, length: u32, (address, key): (u64, u32)) {
        let header = Header { flags: ACK_WANTED, total: length, address, key, ..Header::control(kind, 0) };
        let segments = self.segments(local, length);
        let request = NewRequest { id, header, fenced: false, segments: &segments, operands: [0; 2] };
        self.connection.post(&mut self.pipe, request).unwrap();
    }

    pub fn post_receive(&mut self, id: u64, offset: usize, length: u32) {
        let segments = self.segments(offset, length);
        self.connection.receives.own.push(id, &segments);
        self.connection.retry_receive();
    }

    /// Takes credit that the peer has not given, as when others get a shared queue's last receives first.
    pub fn overdraw(&mut self) {
        self.connection.credits.limit = self.connection.requests.messages.wrapping_add(100);
    }

    pub fn turn(&mut self) -> Outcome<u32> {
        self.pipe.refresh();
        self.connection.turn(&mut self.pipe, false).map(|turn| turn.steps)
    }
}

pub(super) fn drained(queue: &RefCell<Consumer>) -> Vec<(u64, u32)> {
    std::iter::from_fn(|| queue.borrow_mut().pop()).map(|Completion { id, status, .. }| (id, status)).collect()
}

/// The kind, the flags, the length with `done`, the total and the value, an offset in the region, and whether the key is right.
pub(super) type WildFrame = (u8, u8, [u32; 4], i64, bool);

/// Feeds frames that a hostile peer might make to an end with work of every kind posted.
pub(super) fn withstand<P: TestPipe>(frames: &[WildFrame], credits: bool) {
    let [pipe, mut hostile] = P::pair();
    let mut end = End::new(pipe, 256, 0);
    if credits {
        end.overdraw();
    }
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
            credit: value as u16,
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

/// The bytes as they are, on a stream that then ends; and as the fields of frames that come nearer to making sense.
pub fn withstand_bytes(bytes: &[u8]) {
    let stream = || {
        let [ours, theirs] = local::pair().unwrap();
        theirs.send(bytes).unwrap();
        tcp_pipe(ours)
    };
    let (mut end, mut route, mut carrier) = (End::new(stream(), 256, 0), stream(), Carrier::new(Arc::default()));
    let before = end.memory.clone();
    assert!((0..100).any(|_| end.turn().is_err()) && end.memory == before);
    assert!((0..100).any(|_| {
        route.refresh();
        carrier.turn(&mut route).is_err()
    }));

    let number = |byte: u8| if byte < 0xf0 { byte.into() } else { u32::MAX >> (2 * (byte & 0xf)) };
    let frame = |&[kind, flags, length, done, total, value, low, high]: &[u8; 8]| {
        (
            kind,
            flags & 3,
            [length, done, total, value].map(number),
            i16::from_le_bytes([low, high]).into(),
            flags < 0x80,
        )
    };
    let (frames, credits): (Vec<_>, _) = (bytes.as_chunks().0.iter().map(frame).collect(), bytes.len() % 2 == 1);
    withstand::<TcpPipe>(&frames, credits);
    withstand::<SharedPipe>(&frames, credits);
}
