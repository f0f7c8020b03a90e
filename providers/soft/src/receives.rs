//! Posted receives: a queue pair's own, or a shared queue's.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use dapl_core::os::Lock;
use dapl_core::transport::{Notice, Owner, Segment};
use dapl_core::{Error, Result};
use dat_api::DAT_RESOURCE_MEMORY;

use crate::channel::Channel;
use crate::fifo::Fifo;
use crate::notices::Notices;

#[derive(Clone, Copy)]
struct Receive {
    id: u64,
    /// Empty if there is none.
    first: Segment,
    /// How many more it has in the queue's `more_segments`.
    more: u8,
}

#[derive(Default)]
pub struct ReceiveQueue {
    receives: Fifo<Receive>,
    more_segments: VecDeque<Segment>,
}

impl ReceiveQueue {
    pub fn reserve(&mut self, entries: u32, segments_each: u32) -> Result<()> {
        let (entries, segments) = (entries as usize, entries as usize * segments_each.saturating_sub(1) as usize);
        let receives = self.receives.reserve(entries);
        let segments = self.more_segments.try_reserve_exact(segments.saturating_sub(self.more_segments.len()));
        receives.and(segments).map_err(|_| Error::resources(DAT_RESOURCE_MEMORY))
    }

    #[inline(always)]
    pub fn push(&mut self, id: u64, segments: &[Segment]) {
        let (first, more) =
            segments.split_first().map_or((Segment::default(), segments), |(first, more)| (*first, more));
        self.receives.push(Receive { id, first, more: more.len() as u8 });
        if !more.is_empty() {
            self.more_segments.extend(more);
        }
    }

    /// The oldest receive's id; its segments replace those in `segments`.
    pub fn pop(&mut self, segments: &mut Vec<Segment>) -> Option<u64> {
        let Receive { id, first, more } = self.receives.pop()?;
        segments.clear();
        segments.push(first);
        segments.extend((0..more).map_while(|_| self.more_segments.pop_front()));
        Some(id)
    }

    /// The oldest receive's memory, if that is in one piece.
    #[inline(always)]
    pub fn sole_segment(&self) -> Option<Segment> {
        self.receives.front().filter(|receive| receive.more == 0).map(|receive| receive.first)
    }

    /// Takes out the receive of `sole_segment`.
    #[inline(always)]
    pub fn pop_sole(&mut self) -> Option<u64> {
        self.receives.pop().map(|receive| receive.id)
    }
}

pub struct SharedQueue {
    state: Lock<SharedState>,
    pub max_segments: u32,
    owner: Owner,
    notices: Arc<Notices>,
}

#[derive(Default)]
struct SharedState {
    queue: ReceiveQueue,
    /// 0 when it is not armed.
    limit: u32,
    /// Channels that found the queue empty, each at most once.
    starved: VecDeque<Weak<Channel>>,
    members: usize,
}

impl SharedQueue {
    pub fn new(owner: Owner, max_segments: u32, notices: Arc<Notices>) -> Self {
        Self { state: Lock::default(), max_segments, owner, notices }
    }

    pub fn reserve(&self, entries: u32) -> Result<()> {
        self.state.lock().queue.reserve(entries, self.max_segments)
    }

    pub fn arm(&self, limit: u32) {
        self.state.lock().limit = limit;
    }

    /// Each receive goes to the channel that has waited longest.
    pub fn post(&self, id: u64, segments: &[Segment]) {
        self.state.lock().queue.push(id, segments);
        loop {
            let Some(starved) = self.state.lock().starved.pop_front() else { return };
            if starved.upgrade().is_some_and(|channel| channel.retry_receive()) {
                return;
            }
        }
    }

    fn pop(&self, segments: &mut Vec<Segment>, channel: &Weak<Channel>) -> Option<u64> {
        let mut state = self.state.lock();
        let id = state.queue.pop(segments);
        if id.is_none() {
            // A datagram queue has no channel, and drops what it cannot take.
            state.starved.extend((channel.strong_count() > 0).then(|| channel.clone()));
        } else if state.queue.receives.len() < state.limit as usize {
            state.limit = 0;
            self.notices.push(Notice::SharedQueueLow(self.owner));
        }
        id
    }
}

/// A channel's place at a shared queue.
pub struct Membership {
    queue: Arc<SharedQueue>,
    channel: Weak<Channel>,
}

impl Membership {
    pub fn new(queue: Arc<SharedQueue>, channel: Weak<Channel>) -> Self {
        let mut state = queue.state.lock();
        state.members += 1;
        let more = state.members.saturating_sub(state.starved.len());
        state.starved.reserve(more);
        drop(state);
        Self { queue, channel }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut state = self.queue.state.lock();
        state.members -= 1;
        state.starved.retain(|starved| !starved.ptr_eq(&self.channel));
    }
}

pub enum Receives {
    Own(ReceiveQueue),
    Shared(Membership),
}

impl Receives {
    /// After `None`, the channel is told when there is one.
    #[inline]
    pub fn pop(&mut self, segments: &mut Vec<Segment>) -> Option<u64> {
        match self {
            Self::Own(queue) => queue.pop(segments),
            Self::Shared(member) => member.queue.pop(segments, &member.channel),
        }
    }
}
