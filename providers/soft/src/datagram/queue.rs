//! A datagram queue pair, and the list of those that an adapter has.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use dapl_core::Status;
use dapl_core::transport::{Access, Received, Segment};
use dapl_emulation::completions::CompletionQueue;
use dapl_emulation::keys::{KeyCache, inline_source};
use dapl_emulation::receives::{ReceiveQueue, Receives};
use dapl_os::{Lock, Target};
use dat_api::*;

pub const MTU: usize = 4096;
/// A receive starts with room for InfiniBand's route header, which is zeros here.
const ROUTE_HEADER: usize = 40;

/// An adapter's datagram queues, by number.
#[derive(Default)]
pub struct Directory(Lock<BTreeMap<u32, Weak<DatagramQueue>>>);

impl Directory {
    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub(super) fn find(&self, number: u32) -> Option<Arc<DatagramQueue>> {
        self.0.lock().get(&number)?.upgrade()
    }
}

pub struct DatagramQueue {
    state: Lock<State>,
    pub number: u32,
    pub status: Status,
    max_inline: u32,
    request_completions: Arc<CompletionQueue>,
    receive_completions: Arc<CompletionQueue>,
    directory: Arc<Directory>,
}

struct State {
    receives: Receives,
    keys: KeyCache,
    halted: bool,
}

impl DatagramQueue {
    pub fn new(
        receives: Receives,
        keys: KeyCache,
        status: Status,
        (number, max_inline): (u32, u32),
        [request_completions, receive_completions]: [Arc<CompletionQueue>; 2],
        directory: Arc<Directory>,
    ) -> Arc<Self> {
        let state = Lock::new(State { receives, keys, halted: false });
        let queue =
            Arc::new(Self { state, number, status, max_inline, request_completions, receive_completions, directory });
        queue.directory.0.lock().insert(number, Arc::downgrade(&queue));
        queue
    }

    /// Gives `transmit` a copy of the payload, so the request is complete at once.
    pub fn send(&self, id: u64, segments: &[Segment], signalled: bool, transmit: impl FnOnce(&[u8])) {
        let (mut payload, mut length) = ([0; MTU], 0);
        let inline = segments.iter().map(|segment| segment.segment_length).sum::<u32>() <= self.max_inline;
        let mut state = self.state.lock();
        let gathered = segments.iter().all(|segment| {
            let place = Target::from(&mut payload[length..][..segment.segment_length as usize]);
            length += place.len();
            if inline || place.is_empty() {
                // SAFETY: this is its post.
                place.copy_from(unsafe { inline_source(segment) });
                return true;
            }
            state.keys.read(*segment, Access::empty(), |it| place.copy_from(it)).is_some()
        });
        drop(state);
        if gathered {
            transmit(&payload[..length]);
        }
        if signalled || !gathered {
            let status = if gathered { DAT_DTO_SUCCESS } else { DAT_DTO_ERR_LOCAL_PROTECTION };
            let (queue_number, received) = (self.number, Received::Nothing);
            self.request_completions.push(id, status, 0, queue_number, received);
        }
    }

    pub fn post_receive(&self, id: u64, segments: &[Segment]) {
        self.state.lock().receives.own.push(id, segments);
    }

    /// A datagram that finds no receive is dropped.
    pub(super) fn deliver(&self, payload: &[u8]) {
        let State { receives, keys, halted: false } = &mut *self.state.lock() else { return };
        let outcome = receives.hold().then(|| scatter(keys, &receives.own, [&[0; ROUTE_HEADER], payload]));
        if let Some((outcome, id)) = outcome.zip(receives.own.pop()) {
            self.complete_receive(id, outcome.err().unwrap_or(DAT_DTO_SUCCESS), (ROUTE_HEADER + payload.len()) as u32);
        }
    }

    pub fn halt(&self) {
        let mut state = self.state.lock();
        state.halted = true;
        std::iter::from_fn(|| state.receives.own.pop())
            .for_each(|id| self.complete_receive(id, DAT_DTO_ERR_FLUSHED, 0));
    }

    fn complete_receive(&self, id: u64, status: DAT_DTO_COMPLETION_STATUS, length: u32) {
        let (queue_number, received) = (self.number, Received::Plain);
        self.receive_completions.push(id, status, length, queue_number, received);
    }
}

impl Drop for DatagramQueue {
    fn drop(&mut self) {
        self.directory.0.lock().remove(&self.number);
    }
}

fn scatter(keys: &mut KeyCache, receives: &ReceiveQueue, parts: [&[u8]; 2]) -> Result<(), DAT_DTO_COMPLETION_STATUS> {
    let room: u64 = receives.segments().map(|segment| u64::from(segment.segment_length)).sum();
    if room < (parts[0].len() + parts[1].len()) as u64 {
        return Err(DAT_DTO_ERR_LOCAL_LENGTH);
    }
    let mut offset = 0;
    for mut part in parts {
        while let Some(piece) = receives.piece(offset, part.len() as u32).filter(|_| !part.is_empty()) {
            let (now, later) = part.split_at(piece.segment_length as usize);
            keys.write(piece, Access::LOCAL_WRITE, |it| it.copy_from(now.into()))
                .ok_or(DAT_DTO_ERR_LOCAL_PROTECTION)?;
            (part, offset) = (later, offset + now.len() as u32);
        }
    }
    Ok(())
}
