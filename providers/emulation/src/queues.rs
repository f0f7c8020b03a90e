//! What a queue pair has at its own end, whichever way it reaches its peer.

use std::sync::Arc;

use dapl_core::transport::{QueuePairSpec, Received, Transport};
use dapl_core::{Result, Status};
use dat_api::*;

use crate::completions::CompletionQueue;
use crate::keys::KeyCache;
use crate::receives::{ReceiveQueue, Receives, SharedQueue};

pub struct Queues {
    pub receives: Receives,
    pub keys: KeyCache,
    pub status: Status,
    pub request_completions: Arc<CompletionQueue>,
    pub receive_completions: Arc<CompletionQueue>,
}

impl Queues {
    pub fn new<T>(spec: &QueuePairSpec<T>, keys: KeyCache) -> Result<Self>
    where
        T: Transport<CompletionQueue = Arc<CompletionQueue>, SharedQueue = Arc<SharedQueue>>,
    {
        let (depth, segments) = Self::receive_limits(spec);
        let mut own = ReceiveQueue::default();
        own.reserve(depth, segments)?;
        spec.status.path.set(0);
        Ok(Self {
            receives: Receives::new(own, spec.shared_receives),
            keys,
            status: spec.status.clone(),
            request_completions: spec.request_completions.clone(),
            receive_completions: spec.receive_completions.clone(),
        })
    }

    /// The most receives that the queue pair holds at once, and the most segments in each.
    pub fn receive_limits<T: Transport<SharedQueue = Arc<SharedQueue>>>(spec: &QueuePairSpec<T>) -> (u32, u32) {
        match spec.shared_receives {
            Some(shared) => (1, shared.max_segments),
            None => (spec.max_receives, spec.max_receive_segments),
        }
    }

    #[inline(always)]
    pub fn number(&self) -> u32 {
        self.keys.queue_number()
    }

    #[inline(always)]
    pub fn complete_request(&self, id: u64, status: DAT_DTO_COMPLETION_STATUS) {
        self.request_completions.push(id, status, 0, self.number(), Received::Nothing);
    }

    /// Completes the oldest receive. Returns whether there was one.
    #[inline(always)]
    pub fn complete_receive(&mut self, status: DAT_DTO_COMPLETION_STATUS, length: u32, received: Received) -> bool {
        let Some(id) = self.receives.own.pop() else { return false };
        self.receive_completions.push(id, status, length, self.number(), received);
        true
    }

    /// A shared queue keeps what we have not taken from it.
    pub fn flush_receives(&mut self) {
        while self.complete_receive(DAT_DTO_ERR_FLUSHED, 0, Received::Plain) {}
    }
}
