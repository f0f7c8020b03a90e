//! Shared receive queues.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use dat_api::*;

use super::endpoint::Endpoint;
use super::evd::{Evd, Outlet, Reservation};
use super::post::{QUEUE_FULL, measure};
use super::work_queue::{HANDLE_SHIFT, SHARED_LANE};
use super::zone::Zone;
use super::{Kind, unused};
use crate::adapter::{Adapter, Ia};
use crate::arena::{Handle, Locked};
use crate::error::{require, within};
use crate::os::Lock;
use crate::transport::{Segment, Transport};
use crate::{Error, Result};

/// What the endpoints of an SRQ hold.
pub(crate) struct SharedQueue<T: Transport> {
    pub queue: T::SharedQueue,
    pub handle: Handle,
    /// The endpoints on one EVD share one reservation, since they share the receives.
    reservations: Lock<HashMap<Handle, Weak<Reservation<T>>>>,
    pub zone: Arc<Zone<T>>,
}

impl<T: Transport> SharedQueue<T> {
    pub fn reserve(&self, outlet: &Arc<Outlet<T>>) -> Result<Arc<Reservation<T>>> {
        let existing = self.reservations.lock().get(&outlet.handle).and_then(Weak::upgrade);
        if let Some(reservation) = existing {
            return Ok(reservation);
        }
        let depth = Srq::<T>::lock(self.handle)?.depth;
        let reservation = Arc::new(Reservation::new(outlet, depth)?);
        let mut reservations = self.reservations.lock();
        reservations.retain(|_, other| other.strong_count() > 0);
        reservations.insert(outlet.handle, Arc::downgrade(&reservation));
        Ok(reservation)
    }
}

pub(crate) struct Srq<T: Transport> {
    /// Receives complete in any order, so each has a place here, which its id names.
    cookies: Vec<Option<u64>>,
    vacant: Vec<u32>,
    depth: u32,
    max_segments: u32,
    low_watermark: u32,
    /// Completed receives whose events are still in an EVD's own queue.
    pub undelivered: u32,
    /// By queue number.
    pub endpoints: HashMap<u32, Handle>,
    shared: Arc<SharedQueue<T>>,
}

impl<T: Transport> Srq<T> {
    pub fn create(ia: Handle, pz: Handle, attributes: &DAT_SRQ_ATTR) -> Result<Handle> {
        let adapter = Ia::<T>::adapter(ia)?;
        let zone = Zone::of(&adapter, pz)?;
        let (device, invalid) = (adapter.device(), Error::argument(3));
        require(device.max_shared_queues > 0, Error::NOT_SUPPORTED)?;
        let depth = within("SRQ receives", attributes.max_recv_dtos, 1, device.max_shared_depth, invalid)?;
        let segments = within("SRQ segments", attributes.max_recv_iov, 0, adapter.max_shared_segments(), invalid)?;
        let low_watermark = within("SRQ low watermark", attributes.low_watermark, 0, depth, invalid)?;
        let max_segments = segments.max(1);
        adapter.counters.count(DCNT_IA_SRQ_CREATE);
        T::arena().insert(&adapter, |handle| {
            let queue = adapter.transport.create_shared_queue(handle.owner(), &zone.domain, depth, max_segments)?;
            if low_watermark > 0 {
                adapter.transport.arm_shared_queue(&queue, low_watermark)?;
            }
            let shared = Arc::new(SharedQueue { queue, handle, reservations: Lock::default(), zone });
            let (cookies, vacant, endpoints) = Default::default();
            let mut srq =
                Self { cookies, vacant, depth, max_segments, low_watermark, undelivered: 0, endpoints, shared };
            srq.add_places(depth);
            Ok(srq)
        })
    }

    fn add_places(&mut self, total: u32) {
        self.vacant.reserve_exact(total as usize - self.vacant.len());
        self.vacant.extend((self.cookies.len() as u32..total).rev());
        self.cookies.resize(total as usize, None);
    }

    pub fn shared(adapter: &Arc<Adapter<T>>, handle: Handle) -> Result<Arc<SharedQueue<T>>> {
        let srq = Self::lock(handle)?;
        require(Arc::ptr_eq(&srq.shared.zone.adapter, adapter), Error::handle(DAT_INVALID_HANDLE_SRQ))?;
        Ok(srq.shared.clone())
    }

    fn adapter(&self) -> &Adapter<T> {
        &self.shared.zone.adapter
    }

    fn posted(&self) -> u32 {
        (self.cookies.len() - self.vacant.len()) as u32
    }

    pub fn post(&mut self, segments: &[Segment], cookie: u64) -> Result<()> {
        measure(segments, self.max_segments, u32::MAX)?;
        let place = *self.vacant.last().filter(|_| self.posted() < self.depth).ok_or(QUEUE_FULL)?;
        let id = SHARED_LANE | T::arena().compress(self.shared.handle) << HANDLE_SHIFT | u64::from(place);
        self.adapter().transport.post_shared_receive(&self.shared.queue, id, segments)?;
        self.vacant.pop();
        self.cookies[place as usize] = Some(cookie);
        Ok(())
    }

    pub fn complete(&mut self, place: u32) -> Option<u64> {
        let cookie = self.cookies.get_mut(place as usize)?.take()?;
        self.vacant.push(place);
        Some(cookie)
    }

    fn receive_evds(handle: Handle) -> Result<BTreeSet<Handle>> {
        let endpoints: Vec<Handle> = Self::lock(handle)?.endpoints.values().copied().collect();
        let evd = |endpoint| Some(Endpoint::<T>::lock(endpoint).ok()?.parts.receive_evd.as_ref()?.handle);
        Ok(endpoints.into_iter().filter_map(evd).collect())
    }

    /// Locks the SRQ once it knows which of its receives have been used.
    pub fn lock_current(handle: Handle) -> Result<Locked<T, Self>> {
        Self::receive_evds(handle)?.into_iter().for_each(|evd| Evd::<T>::catch_up(evd, false));
        Self::lock(handle)
    }

    pub fn query(&self) -> DAT_SRQ_PARAM {
        DAT_SRQ_PARAM {
            ia_handle: self.adapter().handle().raw(),
            srq_state: DAT_SRQ_STATE_OPERATIONAL,
            pz_handle: self.shared.zone.handle.raw(),
            max_recv_dtos: self.depth as DAT_COUNT,
            max_recv_iov: self.max_segments as DAT_COUNT,
            low_watermark: self.low_watermark as DAT_COUNT,
            available_dto_count: self.posted() as DAT_COUNT,
            outstanding_dto_count: (self.posted() + self.undelivered) as DAT_COUNT,
        }
    }

    pub fn resize(handle: Handle, depth: DAT_COUNT) -> Result<()> {
        let evds = Self::receive_evds(handle)?;
        let mut srq = Self::lock_current(handle)?;
        let depth = within("SRQ receives", depth, 1, srq.adapter().device().max_shared_depth, Error::argument(2))?;
        let needed = (srq.posted() + srq.undelivered).max(srq.low_watermark);
        require(depth >= needed, Error::state(DAT_INVALID_STATE_SRQ_IN_USE))?;
        let added = depth.saturating_sub(srq.cookies.len() as u32);
        if added > 0 {
            srq.adapter().transport.grow_shared_queue(&srq.shared.queue, depth)?;
            srq.add_places(depth);
        }
        srq.depth = depth;
        drop(srq);
        evds.into_iter().for_each(|evd| Evd::<T>::add_room(evd, added));
        Ok(())
    }

    /// One event comes when fewer receives than this are left, at once if that is so already.
    pub fn set_low_watermark(&mut self, watermark: DAT_COUNT) -> Result<()> {
        let watermark = within("SRQ low watermark", watermark, 0, self.depth, Error::argument(2))?;
        let below = self.posted() < watermark;
        self.adapter().transport.arm_shared_queue(&self.shared.queue, if below { 0 } else { watermark })?;
        self.low_watermark = watermark;
        if below {
            self.adapter().report_low_watermark(self.shared.handle);
        }
        Ok(())
    }

    pub fn free(srq: Locked<T, Self>) -> Result<()> {
        unused(&srq.shared, DAT_INVALID_STATE_SRQ_IN_USE)?;
        srq.adapter().counters.count(DCNT_IA_SRQ_FREE);
        drop(srq.remove());
        Ok(())
    }
}
