//! Connection requests, from their arrival until they are accepted or turned down.

use std::sync::Arc;

use dat_api::*;

use super::control::{Control, check_private_data};
use super::service_point::{Role, ServicePoint};
use crate::handles::{Handle, Kind, kind};
use crate::objects::endpoint::Endpoint;
use crate::objects::endpoint_setup::{Attributes, PartHandles};
use crate::objects::evd::Evd;
use crate::seams::connector::{LinkId, Rejection};
use crate::seams::transport::{Service, Transport};
use crate::seams::{Address, Error, Result, require};
use crate::shared::adapter::Adapter;
use crate::shared::event::{Event, PrivateData, data_pointer};

#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub link: LinkId,
    pub service: Service,
    pub peer: Address,
}

pub(crate) struct ConnectionRequest<T: Transport> {
    pub(super) origin: Origin,
    pub(super) qualifier: u64,
    pub(super) private_data: PrivateData,
    /// Reserved for it or made for it, or null.
    pub(super) endpoint: Handle,
    pub adapter: Arc<Adapter<T>>,
}
kind!(ConnectionRequest, DAT_HANDLE_TYPE_CR, DAT_INVALID_HANDLE_CR);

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
    pub(super) fn request_arrived(&mut self, origin: Origin, qualifier: u64, private_data: &[u8]) {
        trace!(trace::CM, "{} asks to connect to qualifier {qualifier}", origin.peer);
        self.adapter.counters.count(DCNT_IA_SP_CR);
        let admitted = self.adapter.gate.admit(&origin.peer, private_data);
        if admitted.is_none_or(|private_data| self.offer(origin, qualifier, private_data).is_err())
            && let Ok(connector) = self.connector()
        {
            connector.reject(origin.link, Rejection::Provider, &[]);
        }
    }

    /// Hands a request to the consumer of the qualifier's service point.
    fn offer(&mut self, origin: Origin, qualifier: u64, private_data: &[u8]) -> Result<()> {
        let point = *self.state.listeners.get(&qualifier).ok_or(Error::argument(2))?;
        let (role, evd) = ServicePoint::<T>::lock(point).map(|point| (point.role, point.evd.handle))?;
        require(Evd::<T>::lock(evd)?.admit_request(), Error::resources(DAT_RESOURCE_TEVD))?;
        let (endpoint, state) = match role {
            Role::Reserved(endpoint) => (endpoint, DAT_EP_STATE_PASSIVE_CONNECTION_PENDING),
            Role::Public(DAT_PSP_PROVIDER_FLAG) => {
                (self.make_endpoint(origin.service, evd)?, DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING)
            }
            _ => (Handle::NULL, DAT_EP_STATE_UNCONNECTED),
        };
        let private_data = PrivateData::new(private_data);
        let adapter = self.adapter.clone();
        let request = ConnectionRequest { origin, qualifier, private_data, endpoint, adapter };
        let request = Kind::insert(&self.adapter.group, |_| Ok(request)).inspect_err(|_| {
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
        let takes_connections = Evd::<T>::lock(evd)?.link.flags & DAT_EVD_CONNECTION_FLAG != 0;
        let handles =
            PartHandles { connection_evd: if takes_connections { evd } else { Handle::NULL }, ..Default::default() };
        let mut attributes = Attributes::standard(self.adapter);
        if service == Service::Datagram {
            attributes.0.service_type = DAT_IB_SERVICE_TYPE_UD;
        }
        Endpoint::create(self.adapter, handles, attributes)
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
