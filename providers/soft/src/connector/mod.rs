//! Makes connections: request, reply, confirmation. The socket then goes to the queue pair, which sees its end.

mod call;
mod dial;
mod handshake;
mod listeners;
mod message;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Instant;

use call::Call;
use dapl_core::connector::*;
use dapl_core::counters::AdapterCounters;
use dapl_core::os::{self, Interest, PrivateFd, Ready, Watcher};
use dapl_core::transport::Service;
use dapl_core::{Address, Error, Result};
use dat_api::*;
use listeners::Listeners;
use message::{Head, MAX_PRIVATE_DATA, Reader};
use socket2::Socket;

use crate::channel::Channel;
use crate::device::{Device, QueuePair, Route};
use crate::engine::Engine;
use crate::params::Params;
use crate::shm::{Mapping, Peer, Segment};

/// What gets the pipe.
#[derive(Clone)]
enum End {
    Connected(Arc<Channel>),
    /// With the number of the local datagram queue.
    Route(Arc<Route>, u32),
}

impl End {
    fn new(local: &LocalEnd<Device>, engine: &Arc<Engine>) -> Result<Self> {
        Ok(match &*local.queue_pair {
            QueuePair::Connected(channel, _) => Self::Connected(channel.clone()),
            QueuePair::Datagram(queue) => Self::Route(Arc::new(Route::new(engine)?), queue.number),
        })
    }

    fn channel(&self) -> &Channel {
        match self {
            Self::Connected(channel) => channel,
            Self::Route(route, _) => &route.channel,
        }
    }
}

enum Stage {
    /// TCP is connecting.
    Dialling(Call),
    /// Nothing listened. We try again at the deadline.
    Pausing(Call),
    Requested(End),
    /// Somebody has connected to a listener, and has yet to say what for.
    Unknown,
    Offered,
    Accepted(End),
}

/// What a handshake on a local socket has gathered.
#[derive(Default)]
struct Local {
    process: libc::pid_t,
    segment: Option<Mapping<Segment>>,
    peer: Option<Peer>,
}

struct Handshake {
    stage: Stage,
    socket: PrivateFd<Socket>,
    reader: Reader,
    /// None on TCP.
    local: Option<Local>,
    peer: Address,
    qualifier: u64,
    /// The number of the peer's datagram queue, once it has said.
    peer_queue: u32,
    deadline: Option<Instant>,
}

impl Handshake {
    fn new(stage: Stage, socket: PrivateFd<Socket>, local: Option<Local>, peer: Address, qualifier: u64) -> Self {
        Self { stage, socket, reader: Reader::default(), local, peer, qualifier, peer_queue: 0, deadline: None }
    }
}

pub struct SoftConnector {
    handshakes: HashMap<LinkId, Handshake>,
    /// Those in `Stage::Unknown`, oldest first.
    unknown: BTreeSet<LinkId>,
    deadlines: BTreeSet<(Instant, LinkId)>,
    listeners: Listeners,
    /// Links and listeners share the watcher's tokens.
    last_token: u64,
    params: Params,
    engine: Arc<Engine>,
    watcher: Watcher,
    counters: Arc<AdapterCounters>,
}

fn shortage(what: &str, error: &io::Error) -> Error {
    trace!(trace::ERROR, "cannot {what}: {}", os::explain(error));
    Error::resources(DAT_RESOURCE_DEVICE)
}

impl SoftConnector {
    pub fn new(params: Params, engine: Arc<Engine>, Opening { watcher, counters, .. }: Opening) -> Self {
        let (handshakes, unknown, deadlines) = Default::default();
        let listeners = Listeners::new(watcher.clone());
        Self { handshakes, unknown, deadlines, listeners, last_token: 0, params, engine, watcher, counters }
    }

    fn new_token(&mut self) -> u64 {
        self.last_token += 1;
        self.last_token
    }

    fn begin(&mut self, link: LinkId, handshake: Handshake, interest: Interest) -> io::Result<()> {
        self.watcher.add(&handshake.socket, link.0, interest)?;
        self.keep(link, handshake);
        Ok(())
    }

    fn keep(&mut self, link: LinkId, handshake: Handshake) {
        self.deadlines.extend(handshake.deadline.map(|deadline| (deadline, link)));
        self.unknown.extend(matches!(handshake.stage, Stage::Unknown).then_some(link));
        self.handshakes.insert(link, handshake);
    }

    /// Takes a handshake out, to `keep` it again or to `finish` it.
    fn take(&mut self, link: LinkId) -> Option<Handshake> {
        let handshake = self.handshakes.remove(&link)?;
        self.unknown.remove(&link);
        handshake.deadline.inspect(|deadline| _ = self.deadlines.remove(&(*deadline, link)));
        Some(handshake)
    }

    fn finish(&self, handshake: &Handshake) {
        self.watcher.remove(&handshake.socket);
    }

    fn head(&self, kind: u16, end: &End) -> Head {
        let head = Head::new(kind).from(end.channel().index, self.params.address.into());
        if let End::Route(_, queue_number) = end { head.of_queue(*queue_number) } else { head }
    }
}

impl Connector<Device> for SoftConnector {
    fn info(&self) -> ConnectorInfo {
        ConnectorInfo {
            address: self.params.address.into(),
            max_request_data: MAX_PRIVATE_DATA,
            max_reply_data: MAX_PRIVATE_DATA,
            max_reject_data: MAX_PRIVATE_DATA,
            datagrams: true,
            socket_addresses: true,
        }
    }

    fn listen(&mut self, qualifier: u64) -> Result<()> {
        let tokens = [self.new_token(), self.new_token()];
        self.listeners.open(&self.params, qualifier, tokens).map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => Error::new(DAT_CONN_QUAL_IN_USE, DAT_NO_SUBTYPE),
            _ => {
                shortage(&format!("listen on {}, TCP port {}", self.params.address.ip(), dial::port(qualifier)), &error)
            }
        })?;
        self.counters.count(DCNT_IA_CM_LISTEN);
        Ok(())
    }

    fn unlisten(&mut self, qualifier: u64) {
        self.listeners.close(qualifier);
    }

    fn connect(
        &mut self,
        local: LocalEnd<Device>,
        peer: &Address,
        qualifier: u64,
        private_data: &[u8],
        reports: &mut Reports<Device>,
    ) -> Result<LinkId> {
        let mut address =
            peer.socket_address().ok_or(Error::new(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNSUPPORTED))?;
        // A scope is a number on the node that made it; a link-local peer is on our own link.
        if let (std::net::SocketAddr::V6(theirs), std::net::SocketAddr::V6(ours)) = (&mut address, self.params.address)
        {
            theirs.set_scope_id(ours.scope_id());
        }
        // In its mixed mode, Intel MPI leaves the upper half of a connection's qualifier unset. Devices ignore that half.
        let is_mixed = local.service == Service::Connected && !self.engine.datagram_queues.is_empty();
        let qualifier = if is_mixed { qualifier & u64::from(u32::MAX) } else { qualifier };
        let call = Call::new(End::new(&local, &self.engine)?, address, qualifier, private_data);
        let link = LinkId(self.new_token());
        self.dial(link, call, reports).map_err(|error| shortage(&format!("connect to {peer}"), &error))?;
        Ok(link)
    }

    fn accept(&mut self, link: LinkId, local: LocalEnd<Device>, private_data: &[u8], reports: &mut Reports<Device>) {
        let end = End::new(&local, &self.engine).inspect_err(|_| self.reject(link, Rejection::Provider, &[]));
        let (Ok(end), Some(mut handshake)) = (end, self.take(link)) else {
            return reports.push(Report::Ended { link, ending: Ending::AcceptFailed, private_data: Vec::new() });
        };
        let bell = handshake.local.as_ref().map(|_| self.engine.bell_fd.as_raw_fd());
        let sent = message::send(&handshake.socket, self.head(message::REPLY, &end), private_data, bell.as_slice());
        (handshake.stage, handshake.deadline) = (Stage::Accepted(end), Some(Instant::now() + dial::patience()));
        self.counters.count(DCNT_IA_CM_REP_TX);
        match sent {
            Ok(()) => self.keep(link, handshake),
            Err(error) => self.fail(link, handshake, &error.into(), reports),
        }
    }

    fn reject(&mut self, link: LinkId, by: Rejection, private_data: &[u8]) {
        let Some(handshake) = self.take(link) else { return };
        let (kind, counter) = match by {
            Rejection::Consumer => (message::REJECT, DCNT_IA_CM_USER_REJ_TX),
            Rejection::Provider => (message::REFUSE, DCNT_IA_CM_ERR_REJ_TX),
        };
        self.counters.count(counter);
        // A requester that has gone needs no answer.
        let _ = message::send(&handshake.socket, Head::new(kind), private_data, &[]);
        self.finish(&handshake);
    }

    fn release(&mut self, link: LinkId) {
        self.take(link).inspect(|handshake| self.finish(handshake));
    }

    fn service(&mut self, ready: &[Ready], now: Instant, reports: &mut Reports<Device>) {
        for Ready { token, .. } in ready {
            self.hear(LinkId(*token), reports);
            self.take_callers(*token, now, reports);
        }
        while let Some(&(_, link)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now) {
            self.time_out(link, reports);
        }
        self.listeners.resume(now);
    }

    fn deadline(&self) -> Option<Instant> {
        self.deadlines.first().map(|(deadline, _)| *deadline).into_iter().chain(self.listeners.deadline()).min()
    }
}
