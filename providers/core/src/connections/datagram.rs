//! Datagram endpoints. They make no connections: each exchange only finds the route to one peer.

use std::sync::Arc;

use dat_api::*;

use super::control::Control;
use crate::handles::{Handle, Kind};
use crate::objects::{endpoint::Endpoint, evd::Evd, zone::Route};
use crate::seams::Address;
use crate::seams::connector::Ending;
use crate::seams::transport::Transport;
use crate::shared::adapter::Link;
use crate::shared::event::{Event, PrivateData};

impl<T: Transport> Control<'_, T> {
    pub(super) fn resolved(
        &mut self,
        link: Link,
        route: T::Route,
        queue_number: u32,
        peer: Address,
        reply_data: &[u8],
    ) {
        let Ok(mut endpoint) = Endpoint::<T>::lock(link.endpoint) else { return };
        endpoint.set_state(DAT_EP_STATE_CONNECTED);
        let (Some(zone), evd) = (endpoint.zone().cloned(), endpoint.parts.handles.connection_evd) else { return };
        drop(endpoint);
        let private_data = PrivateData::new(link.request_data.as_deref().unwrap_or(reply_data));
        let route = Route::<T> { route: Arc::new(route), zone: zone.handle, private_data };
        let mut event = Event::connection(0, link.endpoint, route.private_data.get());
        let Ok(handle) = Route::insert(&self.adapter.group, |_| Ok(route)) else {
            return unresolved::<T>(link.endpoint, Ending::Broken, &[]);
        };
        zone.routes.lock().insert(handle);
        drop(zone);
        trace!(trace::CM | trace::CM_ESTABLISHED, "endpoint {:#x} has a route to {peer}", link.endpoint.0);
        let kind = if link.request_data.is_some() { DAT_IB_UD_PASSIVE_REMOTE_AH } else { DAT_IB_UD_REMOTE_AH };
        let extension = event.extend(DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED, kind);
        // SAFETY: both are 28 plain bytes.
        let ia_addr = unsafe { std::mem::transmute::<Address, DAT_SOCK_ADDR6>(peer) };
        extension.target.remote_ah = DAT_IB_ADDR_HANDLE { ah: handle.raw(), qpn: queue_number, ia_addr };
        extension.context = DAT_CONTEXT { as_ptr: handle.raw() };
        Evd::<T>::deliver(evd, event);
    }
}

pub(super) fn unresolved<T: Transport>(handle: Handle, ending: Ending, private_data: &[u8]) {
    let Ok(mut endpoint) = Endpoint::<T>::lock(handle) else { return };
    endpoint.private_data.set(private_data);
    let mut event = Event::connection(0, handle, endpoint.private_data.get());
    let evd = endpoint.parts.handles.connection_evd;
    drop(endpoint);
    let (number, kind) = match ending {
        Ending::PeerRejected | Ending::NonPeerRejected => (DAT_IB_UD_CONNECTION_REJECT_EVENT, DAT_IB_UD_CONNECT_REJECT),
        _ => (DAT_IB_UD_CONNECTION_ERROR_EVENT, DAT_IB_UD_CONNECT_ERROR),
    };
    event.extend(number, kind).status = DAT_IB_OP_ERR;
    Evd::<T>::deliver(evd, event);
}
