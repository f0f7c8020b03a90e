//! Service points: public, reserved and common.

use std::ops::Range;
use std::sync::Arc;

use dat_api::*;

use super::control::Control;
use crate::handles::{Handle, Kind, Locked, kind};
use crate::objects::endpoint::Endpoint;
use crate::objects::evd::EvdLink;
use crate::seams::transport::Transport;
use crate::seams::{Address, Error, Result, require};

/// What `dat_psp_create_any` picks from. It is the same on every provider, since scm adds 1000 for its port.
const ANY_QUALIFIERS: Range<u64> = 1024..64536;

#[derive(Clone, Copy)]
pub(crate) enum Role {
    Public(DAT_PSP_FLAGS),
    /// For one request, on this endpoint.
    Reserved(Handle),
    Common(DAT_COMM, Address),
}

impl Role {
    pub fn handle_type(&self) -> DAT_HANDLE_TYPE {
        match self {
            Self::Public(_) => DAT_HANDLE_TYPE_PSP,
            Self::Reserved(_) => DAT_HANDLE_TYPE_RSP,
            Self::Common(..) => DAT_HANDLE_TYPE_CSP,
        }
    }
}

pub(crate) struct ServicePoint<T: Transport> {
    pub role: Role,
    pub qualifier: u64,
    pub evd: Arc<EvdLink<T>>,
}
kind!(ServicePoint, DAT_HANDLE_TYPE_PSP, DAT_INVALID_HANDLE_PSP);

impl<T: Transport> ServicePoint<T> {
    pub fn lock_as(handle: Handle, handle_type: DAT_HANDLE_TYPE) -> Result<Locked<Self>> {
        Self::lock(handle).ok().filter(|point| point.role.handle_type() == handle_type).ok_or(Error::handle(
            match handle_type {
                DAT_HANDLE_TYPE_PSP => DAT_INVALID_HANDLE_PSP,
                DAT_HANDLE_TYPE_RSP => DAT_INVALID_HANDLE_RSP,
                _ => DAT_INVALID_HANDLE_CSP,
            },
        ))
    }
}

impl<T: Transport> Control<'_, T> {
    /// Listens on the qualifier, or on a free one.
    pub fn create_service_point(&mut self, qualifier: Option<u64>, evd: Handle, role: Role) -> Result<(Handle, u64)> {
        let evd = EvdLink::of(self.adapter, evd, DAT_EVD_CR_FLAG, DAT_INVALID_HANDLE_EVD_CR)?;
        if let Role::Reserved(endpoint) = role {
            let endpoint = Endpoint::<T>::lock(endpoint)?;
            require(Arc::ptr_eq(&endpoint.adapter, self.adapter), Error::handle(DAT_INVALID_HANDLE_EP))?;
            require(endpoint.state() == DAT_EP_STATE_UNCONNECTED, endpoint.wrong_state())?;
        }
        let counter = match (role, qualifier) {
            (Role::Reserved(_), _) => DCNT_IA_RSP_CREATE,
            (_, Some(_)) => DCNT_IA_PSP_CREATE,
            (_, None) => DCNT_IA_PSP_CREATE_ANY,
        };
        let qualifier = match qualifier {
            Some(qualifier) => self.listen(qualifier)?,
            None => self.listen_anywhere()?,
        };
        let handle = Kind::insert(&self.adapter.group, |_| Ok(ServicePoint { role, qualifier, evd }));
        let handle = handle.inspect_err(|_| self.unlisten(qualifier))?;
        self.state.listeners.insert(qualifier, handle);
        if let Role::Reserved(endpoint) = role {
            Endpoint::<T>::lock(endpoint)?.set_state(DAT_EP_STATE_RESERVED);
        }
        self.adapter.counters.count(counter);
        trace!(trace::CM, "listening on {}, qualifier {qualifier}", self.adapter.address);
        Ok((handle, qualifier))
    }

    fn listen(&mut self, qualifier: u64) -> Result<u64> {
        require(!self.state.listeners.contains_key(&qualifier), Error::new(DAT_CONN_QUAL_IN_USE, DAT_NO_SUBTYPE))?;
        self.connector()?.listen(qualifier).map(|()| qualifier)
    }

    fn listen_anywhere(&mut self) -> Result<u64> {
        for _ in ANY_QUALIFIERS {
            let qualifier = ANY_QUALIFIERS.start + self.state.qualifiers_tried % ANY_QUALIFIERS.count() as u64;
            self.state.qualifiers_tried += 1;
            match self.listen(qualifier) {
                Err(error) if error.is(DAT_CONN_QUAL_IN_USE) => {}
                outcome => return outcome,
            }
        }
        Err(Error::new(DAT_CONN_QUAL_UNAVAILABLE, DAT_NO_SUBTYPE))
    }

    pub(super) fn unlisten(&mut self, qualifier: u64) {
        self.state.listeners.remove(&qualifier);
        if let Ok(connector) = self.connector() {
            connector.unlisten(qualifier);
        }
    }

    pub fn free_service_point(&mut self, handle: Handle) -> Result<()> {
        let point = ServicePoint::<T>::lock(handle)?;
        let (role, qualifier) = (point.role, point.qualifier);
        drop(point.remove());
        // A reserved one has let go of its qualifier and its endpoint if its request came.
        if self.state.listeners.get(&qualifier) == Some(&handle) {
            self.unlisten(qualifier);
            if let Role::Reserved(endpoint) = role {
                Endpoint::<T>::lock(endpoint)?.set_state(DAT_EP_STATE_UNCONNECTED);
            }
        }
        self.adapter.counters.count(if matches!(role, Role::Reserved(_)) {
            DCNT_IA_RSP_FREE
        } else {
            DCNT_IA_PSP_FREE
        });
        Ok(())
    }
}
