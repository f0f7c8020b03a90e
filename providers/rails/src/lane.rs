//! The queue pairs under one connection's protocol, with the memory that their messages pass through.

use std::sync::Arc;
use std::time::Instant;

use dapl_core::transport::*;
use dapl_core::{Error, Result};
use dapl_os::Source;
use zerocopy::IntoBytes;

use crate::buffer::Buffer;
use crate::fabric::{Part, PerRail, Shape};
use crate::protocol::{DEPTH, FRAME, Post, State, WINDOW, Wire};

/// A whole window, and a few states.
const RECEIVES: usize = WINDOW + 4;
/// The receives come first, and then a state for each post.
const STATES: usize = RECEIVES * FRAME;
const MEMORY: usize = STATES + DEPTH as usize * size_of::<State>();
const READS: u32 = 4;

pub type Frames = Arc<Buffer<{ WINDOW * FRAME }>>;

pub fn shape(device: &DeviceInfo) -> Shape {
    Shape {
        service: Service::Connected,
        requests: DEPTH.into(),
        receives: RECEIVES as u32,
        request_segments: 1,
        receive_segments: 1,
        reads_in: READS.min(device.max_reads_in),
        reads_out: READS.min(device.max_reads_out),
        // The other lanes would stand idle meanwhile.
        writes_may_wait: false,
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Connecting,
    Up,
    /// It stays until the connector has let go of its link.
    Cut,
}

pub struct Lane<T: Transport> {
    pub generation: u32,
    pub stage: Stage,
    /// It ended because the peer hung up.
    pub was_closed: bool,
    frames_key: u32,
    own_key: u32,
    _regions: [T::Region; 2],
    memory: Buffer<MEMORY>,
    _frames: Frames,
    pub part: Part<T>,
}

impl<T: Transport> Lane<T> {
    pub fn new(part: Part<T>, generation: u32, frames: Frames) -> Result<Self> {
        let memory = Buffer::new().map_err(|_| Error::NO_MEMORY)?;
        let domain = part.domain.parts[part.rail].as_ref().ok_or(Error::NOT_SUPPORTED)?;
        let register =
            |span: Source, access| part.transport().register(domain, span.address(), span.len() as u64, access);
        let (first, Keys { local: frames_key, .. }) = register(frames.all().source(), Access::empty())?;
        let (second, Keys { local: own_key, .. }) = register(memory.all().source(), Access::LOCAL_WRITE)?;
        let (stage, _regions) = (Stage::Connecting, [first, second]);
        let lane =
            Self { generation, stage, was_closed: false, frames_key, own_key, _regions, memory, _frames: frames, part };
        (0..RECEIVES as u16).try_for_each(|slot| lane.post_receive(slot)).map(|()| lane)
    }

    pub fn post_receive(&self, slot: u16) -> Result<()> {
        let place = segment(self.memory.part(usize::from(slot) * FRAME, FRAME).source(), self.own_key);
        self.part.transport().post_receive(&self.part.pair, self.part.tag.receive(slot), &[place])
    }

    /// # Safety
    /// That receive has completed with this length. The bytes are good until it is posted again or the lane is dropped.
    pub unsafe fn received<'a>(&self, slot: u16, length: u32) -> &'a [u8] {
        let span = self.memory.part(usize::from(slot) * FRAME, FRAME).part(0, length as usize);
        // SAFETY: the span is mapped, and by the caller's promise nothing writes it.
        unsafe { std::slice::from_raw_parts(span.address() as *const u8, span.len()) }
    }

    pub fn cut(&mut self) -> bool {
        let is_new = std::mem::replace(&mut self.stage, Stage::Cut) != Stage::Cut;
        // A post may lead here, and a driver has cancellation points.
        is_new.then(|| dapl_os::cancel::hold(|| self.part.transport().halt(&self.part.pair))).is_some()
    }
}

/// Its queue pair may outlive it for a moment, and must leave its memory alone.
impl<T: Transport> Drop for Lane<T> {
    fn drop(&mut self) {
        self.cut();
    }
}

fn segment(span: Source, lmr_context: u32) -> Segment {
    Segment { virtual_address: span.address(), segment_length: span.len() as u32, lmr_context }
}

pub struct Lanes<T: Transport> {
    pub lanes: PerRail<Lane<T>>,
    /// One has been cut since the protocol last looked, because it refused a post.
    pub has_refused: bool,
    pub has_cut: bool,
}

impl<T: Transport> Lanes<T> {
    fn post(&mut self, post: Post, operation: Operation<T>, segment: impl FnOnce(&Lane<T>) -> Segment) {
        let Some(lane) = self.lanes[post.rail].as_ref().filter(|lane| lane.stage != Stage::Cut) else { return };
        let (segments, Post { signalled, .. }) = ([segment(lane)], post);
        let (id, length) = (lane.part.tag.request(post.number), segments[0].segment_length);
        let segments = &segments[..usize::from(length > 0)];
        let request = Request::new(id, operation, segments, length, signalled);
        if lane.part.transport().post(&lane.part.pair, &request).is_err() {
            // Nothing that is posted later may pass for it.
            self.has_cut |= self.lanes[post.rail].as_mut().is_some_and(Lane::cut);
            self.has_refused = true;
        }
    }
}

impl<T: Transport> Wire for Lanes<T> {
    fn send(&mut self, post: Post, frame: Source) {
        self.post(post, Operation::Send, |lane| segment(frame, lane.frames_key));
    }

    fn send_state(&mut self, post: Post, state: &State) {
        self.post(post, Operation::Send, |lane| {
            let place =
                lane.memory.part(STATES + usize::from(post.number % DEPTH) * size_of::<State>(), size_of::<State>());
            place.copy_from(state.as_bytes().into());
            segment(place.source(), lane.own_key)
        });
    }

    fn transfer(&mut self, post: Post, reads: bool, local: Segment, remote: Remote) {
        self.post(post, if reads { Operation::Read(remote) } else { Operation::Write(remote) }, |_| local);
    }

    fn cut(&mut self, rail: usize, generation: u32) {
        self.has_cut |= self.lanes[rail].as_mut().is_some_and(|lane| lane.generation <= generation && lane.cut());
    }

    fn now(&self) -> Instant {
        Instant::now()
    }
}
