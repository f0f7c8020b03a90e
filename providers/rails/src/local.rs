//! What a queue pair has at its own end, whichever way it reaches its peer.

use std::sync::Arc;

use dapl_core::Status;
use dapl_core::transport::Received;
use dapl_emulation::completions::CompletionQueue;
use dapl_emulation::keys::KeyCache;
use dapl_emulation::receives::Receives;
use dat_api::DAT_DTO_COMPLETION_STATUS;
use dat_api::status::Word;

pub struct Local {
    pub receives: Receives,
    pub keys: KeyCache,
    /// The completion queues.
    pub requests: Arc<CompletionQueue>,
    pub arrivals: Arc<CompletionQueue>,
    pub number: u32,
    pub status: Status,
}

impl Local {
    /// Completes the oldest receive. Returns whether there was one.
    pub fn end_receive(&mut self, status: DAT_DTO_COMPLETION_STATUS, length: u32, received: Received) -> bool {
        self.receives.own.pop().inspect(|id| self.arrivals.push(*id, status, length, self.number, received)).is_some()
    }

    pub fn count(&self, rail: usize, bytes: usize) {
        self.status.rail_bytes[rail].add(bytes as u64);
    }

    pub fn count_peers([operations, bytes]: &[Word; 2], length: u32) {
        operations.add(1);
        bytes.add(length.into());
    }
}
