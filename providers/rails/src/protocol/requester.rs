//! Our requests, from their post until the peer has applied their last frame.

use std::collections::{TryReserveError, VecDeque};

use dapl_core::transport::{self, Access, Operation, Received, Remote, Segment, Transport};
use dapl_emulation::keys::{KeyCache, inline_source, locate};
use dapl_os::Target;
use dat_api::*;
use zerocopy::little_endian::U32;
use zerocopy::{IntoBytes, transmute};

use super::frame::*;
use super::lanes::{Lanes, Wire};
use super::outbox::Outbox;
use super::stripes::{Speeds, Stripes};
use crate::local::Local;

/// From here on, the round trip that opens a write costs less than two copies of it.
const LEAST_DIRECT: u32 = 64 << 10;

#[derive(Clone, Copy, Default)]
pub struct Request {
    pub id: u64,
    pub kind: u8,
    pub signalled: bool,
    pub total: u32,
    pub remote: Remote,
    pub value: u32,
    /// What an atomic adds or swaps in, and what it compares with.
    pub operands: [u64; 2],
}

impl Request {
    /// Nothing for a datagram. No fence is needed, since no request starts before a read or an atomic has ended.
    pub fn of<T: Transport>(request: &transport::Request<T>) -> Option<Self> {
        let transport::Request { id, signalled, length: total, .. } = *request;
        let plain = Self { id, signalled, total, kind: kind::WRITE, ..Self::default() };
        Some(match request.operation {
            Operation::Send => Self { kind: kind::SEND, ..plain },
            Operation::SendWithInvalidate(value) => Self { kind: kind::SEND_INVALIDATE, value, ..plain },
            Operation::Write(remote) => Self { remote, ..plain },
            Operation::WriteWithImmediate(remote, value) => {
                Self { kind: kind::WRITE_IMMEDIATE, remote, value, ..plain }
            }
            Operation::Read(remote) if total > 0 => Self { kind: kind::OPEN_READ, remote, ..plain },
            Operation::FetchAndAdd(remote, addend) => {
                Self { kind: kind::FETCH_ADD, remote, operands: [addend, 0], ..plain }
            }
            Operation::CompareAndSwap { target: remote, compare, swap } => {
                Self { kind: kind::COMPARE_SWAP, remote, operands: [swap, compare], ..plain }
            }
            // An empty write gives them their place in the order.
            Operation::Bind(_) | Operation::Read(_) => plain,
            Operation::SendDatagram(..) => return None,
        })
    }

    fn fetches(&self) -> bool {
        matches!(self.kind, kind::OPEN_READ | kind::FETCH_ADD | kind::COMPARE_SWAP)
    }

    fn is_direct_write(&self) -> bool {
        matches!(self.kind, kind::WRITE | kind::WRITE_IMMEDIATE) && self.total >= LEAST_DIRECT
    }

    fn header(&self, kind: u8, flags: u8, prefix: Prefix) -> Header {
        let (address, key, total, value) =
            (self.remote.address.into(), self.remote.key.into(), self.total.into(), self.value.into());
        Header { prefix: Prefix { kind, flags, ..prefix }, address, key, total, value }
    }
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub requests: u32,
    pub segments: u32,
    pub inline: u32,
}

/// How far the oldest waiting request is.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Fresh,
    Framing(u32),
    Asking,
    Asked,
    Moving,
    Committing,
    /// It ends the connection once those before it are done.
    Failed(DAT_DTO_COMPLETION_STATUS),
}

pub struct Requester {
    /// Each with its number of segments, or with none if it has bytes among the copies instead.
    waiting: VecDeque<(Request, Option<usize>)>,
    segments: VecDeque<Segment>,
    copies: VecDeque<u8>,
    max_inline: u32,
    phase: Phase,
    /// The id, whether it is signalled, and the count of frames up to its last.
    sent: VecDeque<(u64, bool, u32)>,
    messages: u32,
    questions: u32,
    pub credit: u32,
    pub wanted: u32,
    pub stripes: Stripes,
}

/// What a request goes out through.
pub struct Way<'a, W> {
    pub outbox: &'a mut Outbox,
    pub lanes: &'a mut Lanes,
    pub speeds: &'a mut Speeds,
    pub wire: &'a mut W,
    /// For each new frame.
    pub prefix: Prefix,
}

impl Requester {
    pub fn new(limits: Limits) -> Result<Self, TryReserveError> {
        let (mut waiting, mut segments, mut copies, mut sent) =
            (VecDeque::new(), VecDeque::new(), VecDeque::new(), VecDeque::new());
        let count = limits.requests as usize;
        waiting.try_reserve_exact(count).and(sent.try_reserve_exact(count))?;
        segments.try_reserve_exact(count * limits.segments as usize)?;
        copies.try_reserve_exact(count * limits.inline as usize)?;
        let (phase, max_inline, (messages, questions, credit, wanted, stripes)) =
            (Phase::Fresh, limits.inline, Default::default());
        Ok(Self { waiting, segments, copies, max_inline, phase, sent, messages, questions, credit, wanted, stripes })
    }

    /// # Safety
    /// The segments are those of a post in progress.
    pub unsafe fn push(&mut self, request: Request, segments: &[Segment]) {
        if request.fetches() || request.total > self.max_inline {
            self.segments.extend(segments);
            return self.waiting.push_back((request, Some(segments.len())));
        }
        for segment in segments {
            // SAFETY: the caller's promise.
            let (source, mut bytes) = (unsafe { inline_source(segment) }, [0; 64]);
            for offset in (0..source.len()).step_by(bytes.len()) {
                let length = (source.len() - offset).min(bytes.len());
                Target::from(&mut bytes[..length]).copy_from(source.part(offset, length));
                self.copies.extend(&bytes[..length]);
            }
        }
        self.waiting.push_back((request, None));
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.sent.is_empty()
    }

    /// The bytes of the waiting requests that have yet to move, and one more for each.
    pub fn unsent(&self) -> u64 {
        let all: u64 = self.waiting.iter().map(|it| 1 + u64::from(it.0.total)).sum();
        match self.phase {
            Phase::Framing(offset) => all - u64::from(offset),
            Phase::Moving | Phase::Committing => all - u64::from(self.stripes.posted()),
            _ => all,
        }
    }

    pub fn awaits_receive(&self) -> bool {
        self.wanted == self.messages.wrapping_add(1) && is_after(self.wanted, self.credit)
    }

    fn own_segments(&self) -> impl Iterator<Item = Segment> + Clone {
        self.segments.iter().copied().take(self.waiting.front().and_then(|it| it.1).unwrap_or(0))
    }

    /// Fills the target from the oldest waiting request. Nothing if its memory is no longer registered.
    fn gather(&self, offset: u32, target: Target, keys: &mut KeyCache) -> Option<()> {
        if self.waiting.front()?.1.is_none() {
            // What is inline fits one frame.
            let (first, second) = self.copies.as_slices();
            let first = &first[..first.len().min(target.len())];
            let rest = target.len() - first.len();
            target.part(0, first.len()).copy_from(first.into());
            target.part(first.len(), rest).copy_from(second[..rest].into());
            return Some(());
        }
        let mut filled = 0;
        while filled < target.len() {
            let piece = locate(self.own_segments(), offset + filled as u32, (target.len() - filled) as u32)?;
            keys.read(piece, Access::empty(), |source| target.part(filled, source.len()).copy_from(source))?;
            filled += piece.segment_length as usize;
        }
        Some(())
    }

    /// The oldest waiting request has made all of its frames, or never will.
    fn retire(&mut self, frames: u32) {
        let Some((request, segments)) = self.waiting.pop_front() else { return };
        match segments {
            Some(count) => drop(self.segments.drain(..count)),
            None => drop(self.copies.drain(..request.total as usize)),
        }
        self.sent.push_back((request.id, request.signalled, frames));
        self.phase = Phase::Fresh;
    }

    /// Takes each request as far as it can go now.
    pub fn advance(&mut self, way: &mut Way<impl Wire>, local: &mut Local) {
        while let Some(&(request, _)) = self.waiting.front() {
            match self.step(&request, way, local) {
                Some(true) => {}
                Some(false) => return,
                None => {
                    self.phase = Phase::Failed(DAT_DTO_ERR_LOCAL_PROTECTION);
                    return way.lanes.tell();
                }
            }
        }
    }

    /// Whether it got further. Nothing if its memory is not registered as it must be.
    fn step(&mut self, request: &Request, way: &mut Way<impl Wire>, local: &mut Local) -> Option<bool> {
        let urgent = if request.signalled { URGENT } else { 0 };
        match (self.phase, way.outbox.room(way.lanes)) {
            (Phase::Fresh, _) => {
                let access = if request.fetches() { Access::LOCAL_WRITE } else { Access::empty() };
                self.own_segments().all(|segment| local.keys.allows(segment, access)).then_some(())?;
                if kind::needs_receive(request.kind) {
                    let needed = self.messages.wrapping_add(1);
                    if is_after(needed, self.credit) {
                        self.wanted = needed;
                        return Some(false);
                    }
                    self.messages = needed;
                }
                self.phase =
                    if request.fetches() || request.is_direct_write() { Phase::Asking } else { Phase::Framing(0) };
            }
            (Phase::Framing(offset), Some(room)) => {
                // The last frame has all of the last word.
                let rest = request.total - offset;
                let length = if rest <= PAYLOAD as u32 { rest } else { (rest - EDGE).min(PAYLOAD as u32) };
                self.gather(offset, room.part(0, length as usize), &mut local.keys)?;
                let flags = if length == rest { urgent } else { 0 };
                way.outbox.push(request.header(request.kind, flags, way.prefix), length as usize);
                if length == rest { self.retire(way.outbox.made) } else { self.phase = Phase::Framing(offset + length) }
            }
            (Phase::Asking, Some(room)) => {
                let operands = request.operands.map(u64::to_le_bytes);
                let (kind, payload) = match request.kind {
                    kind::FETCH_ADD | kind::COMPARE_SWAP => (request.kind, operands.as_flattened()),
                    kind::OPEN_READ => (kind::OPEN_READ, &[][..]),
                    _ => (kind::OPEN_WRITE, &[][..]),
                };
                room.part(0, payload.len()).copy_from(payload.into());
                way.outbox.push(request.header(kind, 0, way.prefix), payload.len());
                (self.questions, self.phase) = (self.questions.wrapping_add(1), Phase::Asked);
            }
            (Phase::Moving, _) => {
                let count = self.waiting.front().and_then(|it| it.1).unwrap_or(0);
                let segments = self.segments.iter().copied().take(count);
                self.stripes.fill(segments, (way.lanes, way.speeds), local, way.wire).ok()?;
                if !self.stripes.is_done() {
                    return Some(false);
                }
                if request.fetches() { self.retire(way.outbox.made) } else { self.phase = Phase::Committing }
            }
            (Phase::Committing, Some(room)) => {
                let mut commit = Commit { fences: way.lanes.fences(), ..Commit::default() };
                for (edge, offset) in commit.edges.iter_mut().zip([0, request.total - EDGE]) {
                    self.gather(offset, edge[..].as_mut().into(), &mut local.keys)?;
                }
                room.part(0, size_of::<Commit>()).copy_from(commit.as_bytes().into());
                way.outbox.push(request.header(request.kind, COMMIT | urgent, way.prefix), size_of::<Commit>());
                self.retire(way.outbox.made);
            }
            (Phase::Asked | Phase::Failed(_), _) | (_, None) => return Some(false),
        }
        Some(true)
    }

    /// The peer has answered so many questions, and this is its latest answer.
    pub fn hear_answer(
        &mut self,
        answers: u32,
        answer: Answer,
        frames: u32,
        (lanes, speeds): (&Lanes, &mut Speeds),
        local: &mut Local,
    ) {
        let Some(&(request, _)) = self.waiting.front() else { return };
        if self.phase != Phase::Asked || answers != self.questions {
            return;
        }
        if matches!(request.kind, kind::FETCH_ADD | kind::COMPARE_SWAP) {
            let [old, _]: [zerocopy::little_endian::U64; 2] = transmute!(answer);
            let store = |target: Target| target.land_from(old.get().as_bytes().into());
            let sink = self.own_segments().next();
            return match sink.and_then(|it| local.keys.write(it, Access::LOCAL_WRITE, store)) {
                Some(()) => self.retire(frames),
                None => self.fail(DAT_DTO_ERR_LOCAL_PROTECTION),
            };
        }
        let keys: [U32; transport::MAX_RAILS] = transmute!(answer);
        let middle = if request.fetches() { 0..request.total } else { EDGE..request.total - EDGE };
        speeds.start_transfer(lanes);
        self.stripes.start(request.fetches(), middle, request.remote.address, keys.map(U32::get), lanes);
        self.phase = Phase::Moving;
    }

    /// Of the oldest waiting request.
    pub fn fail(&mut self, status: DAT_DTO_COMPLETION_STATUS) {
        self.phase = Phase::Failed(status);
    }

    /// Gives the completions that are due, and the status of a failure if that is next.
    pub fn complete(&mut self, acknowledged: u32, local: &Local) -> Option<DAT_DTO_COMPLETION_STATUS> {
        while let Some((id, signalled, _)) = self.sent.pop_front_if(|it| !is_after(it.2, acknowledged)) {
            if signalled {
                local.requests.push(id, DAT_DTO_SUCCESS, 0, local.number, Received::Nothing);
            }
        }
        if let (Phase::Failed(status), true) = (self.phase, self.sent.is_empty()) { Some(status) } else { None }
    }

    /// Ends the oldest request. Returns whether there was one.
    pub fn end_oldest(&mut self, status: DAT_DTO_COMPLETION_STATUS, local: &Local) -> bool {
        if self.sent.is_empty() {
            self.retire(0);
        }
        self.sent
            .pop_front()
            .inspect(|it| local.requests.push(it.0, status, 0, local.number, Received::Nothing))
            .is_some()
    }
}
