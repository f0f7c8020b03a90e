//! Acting on what a connector reports, and on the time.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use dapl_os::Ready;
use dat_api::*;

use super::control::Control;
use super::datagram;
use super::request::Origin;
use crate::handles::Kind;
use crate::objects::endpoint::Endpoint;
use crate::objects::evd::Evd;
use crate::seams::connector::{Ending, LinkId, Report, Reports};
use crate::seams::transport::Transport;
use crate::shared::adapter::Link;
use crate::shared::event::Event;

impl<T: Transport> Control<'_, T> {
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
        self.state.next_turn = self.deadline();
        self.state.next_turn
    }

    /// Forgets a link that the connector is done with.
    fn detach(&mut self, link: LinkId) -> Option<Link> {
        let record = self.state.links.remove(&link)?;
        Endpoint::<T>::lock(record.endpoint).ok()?.links.remove(&link);
        Some(record)
    }

    pub(super) fn act_on(&mut self, reports: Reports<T>) {
        for report in reports {
            match report {
                Report::Request { link, qualifier, service, peer, private_data, .. } => {
                    self.request_arrived(Origin { link, service, peer }, qualifier, &private_data);
                }
                Report::Established { link, private_data } => self.established(link, &private_data),
                Report::Resolved { link, route, queue_number, peer, private_data } => {
                    if let Some(record) = self.detach(link) {
                        self.resolved(record, route, queue_number, peer, &private_data);
                    }
                }
                Report::Silent { link } => {
                    if let Some(link) = self.state.links.get(&link) {
                        Endpoint::<T>::probe_peer(link.endpoint);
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

/// Intel MPI ends its job at any other failure to connect, and waits for ever after `NON_PEER_REJECTED`.
///
/// Once ranks disconnect, that event may be for a request that lost a race to the peer's, and then does no harm.
fn would_hang_job() -> bool {
    !HAS_DISCONNECTED.load(Relaxed) && std::env::var_os(dat_api::settings::TERMS_VARIABLE).is_some()
}

static HAS_DISCONNECTED: AtomicBool = AtomicBool::new(false);

fn event_number(ending: Ending) -> DAT_EVENT_NUMBER {
    HAS_DISCONNECTED.fetch_or(ending == Ending::Disconnected, Relaxed);
    match ending {
        Ending::PeerRejected => DAT_CONNECTION_EVENT_PEER_REJECTED,
        Ending::NonPeerRejected if would_hang_job() => DAT_CONNECTION_EVENT_UNREACHABLE,
        Ending::NonPeerRejected => DAT_CONNECTION_EVENT_NON_PEER_REJECTED,
        Ending::Unreachable => DAT_CONNECTION_EVENT_UNREACHABLE,
        Ending::TimedOut => DAT_CONNECTION_EVENT_TIMED_OUT,
        Ending::AcceptFailed => DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR,
        Ending::Disconnected => DAT_CONNECTION_EVENT_DISCONNECTED,
        Ending::Broken => DAT_CONNECTION_EVENT_BROKEN,
    }
}
