//! Connections: everything that happens under an adapter's control lock.

mod active;
pub mod datagram;
mod ending;
pub mod request;
pub mod service_point;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, MutexGuard};
use std::time::Instant;

use dat_api::*;

pub(crate) use active::Destination;

use crate::adapter::Adapter;
use crate::arena::Handle;
use crate::connector::{Connector, Ending, LinkId, Report, Reports};
use crate::event::Event;
use crate::objects::Kind;
use crate::objects::endpoint::Endpoint;
use crate::objects::evd::Evd;
use crate::os::Ready;
use crate::transport::Transport;
use crate::{Error, Result};

/// A link that has an endpoint. One that has only a request needs no record: its request names it.
struct Link {
    endpoint: Handle,
    /// On the passive side of a datagram exchange, whose last event repeats it.
    request_data: Option<Vec<u8>>,
}

pub(crate) struct ControlState<T: Transport> {
    /// None once the adapter is closed.
    connector: Option<Box<dyn Connector<T>>>,
    links: BTreeMap<LinkId, Link>,
    /// Service points by qualifier.
    listeners: BTreeMap<u64, Handle>,
    next_qualifier: u64,
    /// Endpoints by deadline.
    timers: BTreeSet<(Instant, Handle)>,
    /// When the event thread will wake by itself.
    next_turn: Option<Instant>,
}

impl<T: Transport> ControlState<T> {
    pub fn new(connector: Box<dyn Connector<T>>) -> Self {
        let (links, listeners, timers) = Default::default();
        let next_qualifier = service_point::ANY_QUALIFIERS.start;
        Self { connector: Some(connector), links, listeners, next_qualifier, timers, next_turn: None }
    }

    fn deadline(&self) -> Option<Instant> {
        let connector = self.connector.as_ref().and_then(|connector| connector.deadline());
        connector.into_iter().chain(self.timers.first().map(|timer| timer.0)).min()
    }
}

pub(crate) struct Control<'a, T: Transport> {
    adapter: &'a Arc<Adapter<T>>,
    state: MutexGuard<'a, ControlState<T>>,
}

impl<T: Transport> Drop for Control<'_, T> {
    fn drop(&mut self) {
        if let Some(deadline) = self.state.deadline()
            && self.state.next_turn.is_none_or(|turn| deadline < turn)
        {
            self.state.next_turn = Some(deadline);
            self.adapter.site.poller.wake();
        }
    }
}

impl<'a, T: Transport> Control<'a, T> {
    pub fn new(adapter: &'a Arc<Adapter<T>>, state: MutexGuard<'a, ControlState<T>>) -> Self {
        Self { adapter, state }
    }

    fn connector(&mut self) -> Result<&mut (dyn Connector<T> + 'static)> {
        self.state.connector.as_deref_mut().ok_or(Error::handle(DAT_INVALID_HANDLE_IA))
    }

    pub fn close(mut self) {
        self.state.connector = None;
    }

    /// The event thread's turn. Returns when the next one is due.
    pub fn service(&mut self, ready: &[Ready]) -> Option<Instant> {
        let now = Instant::now();
        let mut reports = Reports::new();
        let connector = self.connector().ok()?;
        if !ready.is_empty() || connector.deadline().is_some_and(|deadline| deadline <= now) {
            connector.service(ready, now, &mut reports);
        }
        self.act_on(reports);
        while let Some(&(deadline, endpoint)) = self.state.timers.first().filter(|timer| timer.0 <= now) {
            self.state.timers.remove(&(deadline, endpoint));
            self.time_out(endpoint);
        }
        self.state.next_turn = self.state.deadline();
        self.state.next_turn
    }

    fn set_deadline(&mut self, endpoint: &mut Endpoint<T>, deadline: Option<Instant>) {
        if let Some(old) = std::mem::replace(&mut endpoint.deadline, deadline) {
            self.state.timers.remove(&(old, endpoint.handle));
        }
        self.state.timers.extend(deadline.map(|deadline| (deadline, endpoint.handle)));
    }

    fn attach(&mut self, link: LinkId, endpoint: &mut Endpoint<T>, request_data: Option<Vec<u8>>) {
        endpoint.links.insert(link);
        self.state.links.insert(link, Link { endpoint: endpoint.handle, request_data });
    }

    /// Forgets a link that the connector is done with.
    fn detach(&mut self, link: LinkId) -> Option<Link> {
        let record = self.state.links.remove(&link)?;
        Endpoint::<T>::lock(record.endpoint).ok()?.links.remove(&link);
        Some(record)
    }

    fn act_on(&mut self, reports: Reports<T>) {
        for report in reports {
            match report {
                Report::Request { link, qualifier, service, peer, private_data } => {
                    self.request_arrived(link, qualifier, service, peer, &private_data);
                }
                Report::Established { link, private_data } => self.established(link, &private_data),
                Report::Resolved { link, route, queue_number, peer, private_data } => {
                    if let Some(record) = self.detach(link) {
                        self.resolved(record, route, queue_number, peer, &private_data);
                    }
                }
                Report::Ended { link, ending, private_data } => {
                    let Some(Link { endpoint, .. }) = self.detach(link) else { continue };
                    if Endpoint::<T>::lock(endpoint).is_ok_and(|endpoint| endpoint.is_datagram()) {
                        datagram::unresolved::<T>(endpoint, ending, &private_data);
                    } else {
                        self.end(endpoint, event_number(ending), &private_data);
                    }
                }
            }
        }
    }

    fn established(&mut self, link: LinkId, private_data: &[u8]) {
        let Some(Ok(mut endpoint)) = self.state.links.get(&link).map(|link| Endpoint::<T>::lock(link.endpoint)) else {
            return;
        };
        trace!(
            trace::CM | trace::CM_ESTABLISHED,
            "endpoint {:#x} is connected to {}", endpoint.handle.0, endpoint.peer
        );
        if endpoint.state() != DAT_EP_STATE_DISCONNECT_PENDING {
            self.set_deadline(&mut endpoint, None);
            endpoint.set_state(DAT_EP_STATE_CONNECTED);
        }
        endpoint.private_data.set(private_data);
        let event = Event::connection(DAT_CONNECTION_EVENT_ESTABLISHED, endpoint.handle, endpoint.private_data.get());
        let evd = endpoint.parts.handles.connection_evd;
        drop(endpoint);
        Evd::<T>::deliver(evd, event);
    }
}

fn event_number(ending: Ending) -> DAT_EVENT_NUMBER {
    match ending {
        Ending::PeerRejected => DAT_CONNECTION_EVENT_PEER_REJECTED,
        Ending::NonPeerRejected => DAT_CONNECTION_EVENT_NON_PEER_REJECTED,
        Ending::Unreachable => DAT_CONNECTION_EVENT_UNREACHABLE,
        Ending::TimedOut => DAT_CONNECTION_EVENT_TIMED_OUT,
        Ending::AcceptFailed => DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR,
        Ending::Disconnected => DAT_CONNECTION_EVENT_DISCONNECTED,
        Ending::Broken => DAT_CONNECTION_EVENT_BROKEN,
    }
}

/// Refuses private data that is too long, and says by how much.
fn check_private_data(data: &[u8], limit: usize, position: u32) -> Result<()> {
    crate::error::within("bytes of private data", data.len() as i32, 0, limit as u32, Error::argument(position))
        .map(drop)
}
