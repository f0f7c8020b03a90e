//! A datagram queue pair, and the list of those that an adapter has.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use dapl_core::Status;
use dapl_core::transport::{Access, Received, Segment, Segments};
use dapl_emulation::keys::KeyCache;
use dapl_emulation::queues::Queues;
use dapl_emulation::receives::ReceiveQueue;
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
    directory: Arc<Directory>,
}

struct State {
    queues: Queues,
    halted: bool,
}

impl DatagramQueue {
    pub fn new(queues: Queues, max_inline: u32, directory: Arc<Directory>) -> Arc<Self> {
        let number = queues.number();
        let status = queues.status.clone();
        let state = Lock::new(State { queues, halted: false });
        let queue = Arc::new(Self { state, number, status, max_inline, directory });
        queue.directory.0.lock().insert(number, Arc::downgrade(&queue));
        queue
    }

    /// Gives `transmit` a copy of the payload, so the request is complete at once.
    pub fn send(&self, id: u64, segments: Segments, signalled: bool, transmit: impl FnOnce(&[u8])) {
        let mut payload = [0; MTU];
        let Some(length) = self.gather(segments, &mut payload) else {
            return self.state.lock().queues.complete_request(id, DAT_DTO_ERR_LOCAL_PROTECTION);
        };
        transmit(&payload[..length]);
        if signalled {
            self.state.lock().queues.complete_request(id, DAT_DTO_SUCCESS);
        }
    }

    /// Gives the payload's length, unless a key does not allow it.
    fn gather(&self, segments: Segments, payload: &mut [u8]) -> Option<usize> {
        let is_inline = segments.list().iter().map(|segment| segment.segment_length).sum::<u32>() <= self.max_inline;
        let keys = &mut self.state.lock().queues.keys;
        let mut length = 0;
        for (segment, source) in segments.list().iter().zip(segments.sources()) {
            let place = Target::from(&mut payload[length..][..source.len()]);
            length += source.len();
            if is_inline || source.is_empty() {
                place.copy_from(source);
            } else {
                keys.read(*segment, Access::empty(), |source| place.copy_from(source))?;
            }
        }
        Some(length)
    }

    pub fn post_receive(&self, id: u64, segments: &[Segment]) {
        self.state.lock().queues.receives.own.push(id, segments);
    }

    /// A datagram that finds no receive is dropped.
    pub(super) fn deliver(&self, payload: &[u8]) {
        let State { queues, halted: false } = &mut *self.state.lock() else { return };
        if queues.receives.hold() {
            let outcome = scatter(&mut queues.keys, &queues.receives.own, [&[0; ROUTE_HEADER], payload]);
            let length = (ROUTE_HEADER + payload.len()) as u32;
            queues.complete_receive(outcome.err().unwrap_or(DAT_DTO_SUCCESS), length, Received::Plain);
        }
    }

    pub fn halt(&self) {
        let mut state = self.state.lock();
        state.halted = true;
        state.queues.flush_receives();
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
            part = later;
            offset += now.len() as u32;
        }
    }
    Ok(())
}
