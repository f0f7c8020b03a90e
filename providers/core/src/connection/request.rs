//! The passive side of a connection: requests, and the answers to them.

use std::sync::Arc;

use dat_api::*;

use super::service_point::{Role, ServicePoint};
use super::{Control, check_private_data};
use crate::adapter::Adapter;
use crate::arena::Handle;
use crate::connector::{LinkId, Rejection, Reports};
use crate::error::require;
use crate::event::{Event, PrivateData, data_pointer};
use crate::objects::Kind;
use crate::objects::endpoint::Endpoint;
use crate::objects::endpoint_setup::{Attributes, PartHandles};
use crate::objects::evd::Evd;
use crate::transport::{Service, Transport};
use crate::{Address, Error, Result};

#[derive(Clone, Copy)]
struct Origin {
    link: LinkId,
    service: Service,
    peer: Address,
}

pub(crate) struct ConnectionRequest<T: Transport> {
    origin: Origin,
    qualifier: u64,
    private_data: PrivateData,
    /// Reserved for it or made for it, or null.
    endpoint: Handle,
    pub adapter: Arc<Adapter<T>>,
}

impl<T: Transport> ConnectionRequest<T> {
    pub fn query(&self) -> DAT_CR_PARAM {
        DAT_CR_PARAM {
            remote_ia_address_ptr: self.origin.peer.as_ptr(),
            remote_port_qual: 0,
            private_data_size: self.private_data.get().len() as DAT_COUNT,
            private_data: data_pointer(self.private_data.get()),
            local_ep_handle: self.endpoint.raw(),
        }
    }
}

impl<T: Transport> Control<'_, T> {
    pub(super) fn request_arrived(
        &mut self,
        link: LinkId,
        qualifier: u64,
        service: Service,
        peer: Address,
        data: &[u8],
    ) {
        trace!(trace::CM, "{peer} asks to connect to qualifier {qualifier}");
        self.adapter.counters.count(DCNT_IA_SP_CR);
        if self.offer(Origin { link, service, peer }, qualifier, data).is_err()
            && let Ok(connector) = self.connector()
        {
            connector.reject(link, Rejection::Provider, &[]);
        }
    }

    /// Hands a request to the consumer of the qualifier's service point.
    fn offer(&mut self, origin: Origin, qualifier: u64, private_data: &[u8]) -> Result<()> {
        let point = *self.state.listeners.get(&qualifier).ok_or(Error::argument(2))?;
        let (role, evd) = ServicePoint::<T>::lock(point).map(|point| (point.role, point.outlet.handle))?;
        require(Evd::<T>::lock(evd)?.admit_request(), Error::resources(DAT_RESOURCE_TEVD))?;
        let (endpoint, state) = match role {
            Role::Reserved(endpoint) => (endpoint, DAT_EP_STATE_PASSIVE_CONNECTION_PENDING),
            Role::Public(DAT_PSP_PROVIDER_FLAG) => {
                (self.make_endpoint(origin.service, evd)?, DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING)
            }
            _ => (Handle::NULL, DAT_EP_STATE_UNCONNECTED),
        };
        let (private_data, adapter) = (PrivateData::new(private_data), self.adapter.clone());
        let request = ConnectionRequest { origin, qualifier, private_data, endpoint, adapter };
        let request = T::arena().insert(self.adapter, |_| Ok(request)).inspect_err(|_| {
            if state == DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING {
                self.destroy_endpoint(endpoint);
            }
        })?;
        if let Ok(mut endpoint) = Endpoint::<T>::lock(endpoint) {
            endpoint.set_state(state);
        }
        if matches!(role, Role::Reserved(_)) {
            self.unlisten(qualifier);
        }
        let mut event = Event::new(DAT_CONNECTION_REQUEST_EVENT);
        event.0.event_data.cr_arrival_event_data = DAT_CR_ARRIVAL_EVENT_DATA {
            sp_handle: DAT_SP_HANDLE { psp_handle: point.raw() },
            local_ia_address_ptr: self.adapter.address.as_ptr(),
            conn_qual: qualifier,
            cr_handle: request.raw(),
            truncate_flag: DAT_FALSE,
        };
        if origin.service == Service::Datagram {
            event.extend(DAT_IB_UD_CONNECTION_REQUEST_EVENT, DAT_IB_UD_CONNECT_REQUEST);
        }
        Evd::<T>::lock(evd)?.push(event);
        Ok(())
    }

    /// The consumer gives it a zone and EVDs. It starts with the service point's, if that takes connection events.
    fn make_endpoint(&self, service: Service, evd: Handle) -> Result<Handle> {
        let takes_connections = Evd::<T>::lock(evd)?.outlet.flags & DAT_EVD_CONNECTION_FLAG != 0;
        let handles =
            PartHandles { connection_evd: if takes_connections { evd } else { Handle::NULL }, ..Default::default() };
        let mut attributes = Attributes::standard(self.adapter);
        if service == Service::Datagram {
            attributes.0.service_type = DAT_IB_SERVICE_TYPE_UD;
        }
        Endpoint::create(self.adapter, handles, attributes)
    }

    pub fn accept(&mut self, handle: Handle, given: Handle, private_data: &[u8]) -> Result<()> {
        let (origin, qualifier, own, request_data) = ConnectionRequest::<T>::lock(handle).map(|request| {
            (request.origin, request.qualifier, request.endpoint, request.private_data.get().to_vec())
        })?;
        check_private_data(private_data, self.adapter.connector.max_reply_data, 3)?;
        // Consumers answer with the request's own data, which goes with the request.
        let private_data = &private_data.to_vec();
        let wrong_endpoint = Error::handle(DAT_INVALID_HANDLE_EP);
        require(own == Handle::NULL || given == Handle::NULL || given == own, wrong_endpoint)?;
        let mut endpoint = Endpoint::<T>::lock(given.given().unwrap_or(own))?;
        require(Arc::ptr_eq(&endpoint.adapter, self.adapter), wrong_endpoint)?;
        require(endpoint.attributes.service() == origin.service, wrong_endpoint)?;
        let datagram = endpoint.is_datagram();
        let free =
            endpoint.state() == DAT_EP_STATE_UNCONNECTED || (datagram && endpoint.state() == DAT_EP_STATE_CONNECTED);
        require(free || (own != Handle::NULL && endpoint.is_spoken_for()), endpoint.wrong_state())?;
        let local = endpoint.local_end()?;
        (endpoint.peer, endpoint.local_qualifier) = (origin.peer, qualifier);
        endpoint.set_state(if datagram { DAT_EP_STATE_CONNECTED } else { DAT_EP_STATE_COMPLETION_PENDING });
        self.attach(origin.link, &mut endpoint, datagram.then_some(request_data));
        drop(endpoint);
        drop(ConnectionRequest::<T>::lock(handle)?.remove());
        self.adapter.counters.count(DCNT_IA_SP_CR_ACCEPTED);
        trace!(trace::CM, "accepting {}", origin.peer);
        let mut reports = Reports::new();
        self.connector()?.accept(origin.link, local, private_data, &mut reports);
        self.act_on(reports);
        Ok(())
    }

    pub fn reject(&mut self, handle: Handle, private_data: &[u8]) -> Result<()> {
        ConnectionRequest::<T>::lock(handle)?;
        check_private_data(private_data, self.adapter.connector.max_reject_data, 2)?;
        let private_data = &private_data.to_vec();
        let link = self.withdraw(handle)?;
        self.adapter.counters.count(DCNT_IA_SP_CR_REJECTED);
        self.connector()?.reject(link, Rejection::Consumer, private_data);
        Ok(())
    }

    /// Refuses a request that the consumer can no longer answer.
    pub fn refuse(&mut self, handle: Handle) {
        if let (Ok(link), Ok(connector)) = (self.withdraw(handle), self.connector()) {
            connector.reject(link, Rejection::Provider, &[]);
        }
    }

    /// Passes a request on to another service point of this adapter.
    pub fn hand_off(&mut self, handle: Handle, qualifier: u64) -> Result<()> {
        let (origin, private_data) = ConnectionRequest::<T>::lock(handle)
            .map(|request| (request.origin, request.private_data.get().to_vec()))?;
        self.offer(origin, qualifier, &private_data)?;
        self.withdraw(handle).map(drop)
    }

    /// Ends a request's handle, and lets go of its endpoint.
    fn withdraw(&mut self, handle: Handle) -> Result<LinkId> {
        let request = ConnectionRequest::<T>::lock(handle)?;
        let (link, endpoint) = (request.origin.link, request.endpoint);
        drop(request.remove());
        match Endpoint::<T>::lock(endpoint).map(|endpoint| endpoint.state()) {
            Ok(DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING) => self.destroy_endpoint(endpoint),
            Ok(DAT_EP_STATE_PASSIVE_CONNECTION_PENDING) => {
                Endpoint::<T>::lock(endpoint)?.set_state(DAT_EP_STATE_UNCONNECTED)
            }
            _ => {}
        }
        Ok(link)
    }
}
