//! One cma connection or attempt.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use dapl_core::transport::Remote;

use super::id::Id;
use super::trailer;
use crate::connector::Redials;
use crate::port::Reads;
use crate::transport::{Filter, QueuePair};

/// What the active side asks for.
#[derive(Clone)]
pub(super) struct Call {
    pub reads: Reads,
    pub private_data: Vec<u8>,
    pub redials: Redials,
}

pub(super) enum State {
    /// Finding the address and then the route.
    Resolving {
        tries: u64,
        call: Call,
    },
    Requested(Call),
    /// Nothing listened, and we will call again.
    Pausing(Call),
    /// With the reads that the requester asks for.
    Deciding(Reads),
    Replied,
    /// The iWARP stream has been open since then, and the peer has yet to send on it.
    Listening(Instant),
    Established,
    /// Released. The id stays until the peer answers: on InfiniBand the kernel resends only for as long as it does, and
    /// on iWARP destroying it or its queue pair would wait for that answer.
    Closing,
}

pub(super) struct Link {
    pub id: Id,
    pub state: State,
    pub peer: SocketAddr,
    pub qualifier: u64,
    pub queue_pair: Option<Arc<QueuePair>>,
    /// Where a requester of ours on iWARP takes credit.
    pub credit: Option<Remote>,
}

impl Link {
    pub fn filter(&self) -> Option<&Filter> {
        self.queue_pair.as_ref()?.filter()
    }

    pub fn set_streams(&self, open: bool) {
        if let Some(filter) = self.filter() {
            filter.set_open(open);
        }
    }

    /// Whether the requester has sent first, if it is one that we wait for.
    pub fn has_heard(&self) -> bool {
        self.credit.is_none() || self.filter().is_some_and(Filter::has_heard)
    }

    pub fn with_trailer(&self, private_data: &[u8]) -> Vec<u8> {
        let place = self.filter().and_then(Filter::place);
        place.map_or_else(|| private_data.to_vec(), |place| trailer::append(private_data, place))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.set_streams(false);
    }
}

impl std::fmt::Display for Link {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} (qualifier {})", self.peer.ip(), self.qualifier)
    }
}
