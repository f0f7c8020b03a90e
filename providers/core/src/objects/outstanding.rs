//! What is still outstanding on an endpoint or an SRQ, which it knows only once its EVDs have caught up.

use std::collections::BTreeSet;

use dat_api::*;

use super::endpoint::Endpoint;
use super::endpoint_setup::PartHandles;
use super::evd::{Evd, Watch};
use super::srq::Srq;
use crate::handles::{Handle, Kind, Locked};
use crate::seams::transport::Transport;
use crate::seams::{Error, Result, require};

impl<T: Transport> Endpoint<T> {
    /// Makes the work queues show only what the transport has not finished.
    pub fn catch_up(handle: Handle, without_limit: bool) -> Result<()> {
        let PartHandles { receive_evd, request_evd, .. } = Self::lock(handle)?.parts.handles;
        Evd::<T>::catch_up(request_evd, without_limit);
        if receive_evd != request_evd {
            Evd::<T>::catch_up(receive_evd, without_limit);
        }
        Ok(())
    }

    /// The state, and whether receives and requests are idle.
    pub fn status(handle: Handle) -> Result<(DAT_EP_STATE, bool, bool)> {
        Self::catch_up(handle, false)?;
        let mut endpoint = Self::lock(handle)?;
        if endpoint.requests.markers() == 0 {
            endpoint.mark_requests();
        }
        Ok((endpoint.state(), endpoint.receives.is_empty(), endpoint.requests.is_empty()))
    }

    /// Posts a marker, whose failure breaks the connection whether or not the consumer polls.
    pub fn probe_peer(handle: Handle) {
        let Ok(mut endpoint) = Self::catch_up(handle, false).and_then(|()| Self::lock(handle)) else { return };
        // A read asks the same, and a marker between two reads can stall Soft-RoCE. The next probe finds its failure.
        if endpoint.requests.last_read().is_some_and(|read| !read.suppressed) {
            return;
        }
        let Some(evd) = endpoint.parts.request_evd.clone().or(endpoint.parts.receive_evd.clone()) else { return };
        if endpoint.requests.markers() == 0 {
            endpoint.post_marker();
        }
        endpoint.probing = Some(Watch::new(&evd));
        drop(endpoint);
        Evd::<T>::refresh(evd.handle);
    }

    /// After a create or a modify. Zeroed attributes are common, so there 0 means no watermark.
    pub fn watch_attribute_watermark(handle: Handle) -> Result<()> {
        let marks =
            Self::lock(handle).map(|it| (it.parts.srq.is_some(), it.attributes.0.srq_soft_hw, it.hard_watermark))?;
        if let (true, soft @ 1.., hard) = marks { Self::set_watermarks(handle, soft, hard) } else { Ok(()) }
    }

    pub fn set_watermarks(handle: Handle, soft: DAT_COUNT, hard: DAT_COUNT) -> Result<()> {
        let mut endpoint = Self::lock(handle)?;
        require(soft >= DAT_WATERMARK_INFINITE, Error::argument(2))?;
        require(hard >= DAT_WATERMARK_INFINITE, Error::argument(3))?;
        endpoint.attributes.0.srq_soft_hw = soft;
        endpoint.hard_watermark = hard;
        endpoint.soft_watermark_armed = true;
        let watched = endpoint.parts.srq.is_some() && soft.max(hard) != DAT_WATERMARK_INFINITE;
        endpoint.watermark_watch = endpoint.parts.receive_evd.as_ref().filter(|_| watched).map(Watch::new);
        endpoint.check_watermarks();
        let evd = endpoint.parts.handles.receive_evd;
        drop(endpoint);
        Evd::<T>::refresh(evd);
        Ok(())
    }
}

impl<T: Transport> Srq<T> {
    fn receive_evds(handle: Handle) -> Result<BTreeSet<Handle>> {
        let endpoints: Vec<Handle> = Self::lock(handle)?.endpoints.values().copied().collect();
        let evd = |endpoint| Some(Endpoint::<T>::lock(endpoint).ok()?.parts.receive_evd.as_ref()?.handle);
        Ok(endpoints.into_iter().filter_map(evd).collect())
    }

    /// Locks the SRQ once it knows which of its receives have been used.
    pub fn lock_current(handle: Handle) -> Result<Locked<Self>> {
        for evd in Self::receive_evds(handle)? {
            Evd::<T>::catch_up(evd, false);
        }
        Self::lock(handle)
    }

    pub fn resize(handle: Handle, depth: DAT_COUNT) -> Result<()> {
        let added = Self::lock_current(handle)?.set_depth(depth)?;
        for evd in Self::receive_evds(handle)? {
            Evd::<T>::add_room(evd, added);
        }
        Ok(())
    }
}
