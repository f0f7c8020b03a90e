//! Shared receive queues.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use dapl_os::Lock;
use dat_api::*;

use super::evd::{EvdLink, Reservation};
use super::work_queue::{HANDLE_SHIFT, QUEUE_FULL, SHARED_LANE, measure};
use super::zone::Zone;
use crate::handles::{Handle, Kind, Locked, kind, unused};
use crate::seams::transport::{MAX_SEGMENTS, Segment, Transport};
use crate::seams::{Error, Result, require, require_memory, within};
use crate::shared::adapter::Adapter;

/// What the endpoints of an SRQ hold.
pub(crate) struct SharedQueue<T: Transport> {
    pub queue: T::SharedQueue,
    pub handle: Handle,
    /// The endpoints on one EVD share one reservation, since they share the receives.
    reservations: Lock<BTreeMap<Handle, Weak<Reservation<T>>>>,
    pub zone: Arc<Zone<T>>,
}

impl<T: Transport> SharedQueue<T> {
    pub fn reserve(&self, link: &Arc<EvdLink<T>>) -> Result<Arc<Reservation<T>>> {
        let existing = self.reservations.lock().get(&link.handle).and_then(Weak::upgrade);
        if let Some(reservation) = existing {
            return Ok(reservation);
        }
        let depth = Srq::<T>::lock(self.handle)?.depth;
        let reservation = Arc::new(Reservation::new(link, depth)?);
        let mut reservations = self.reservations.lock();
        reservations.retain(|_, other| other.strong_count() > 0);
        reservations.insert(link.handle, Arc::downgrade(&reservation));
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
    pub endpoints: BTreeMap<u32, Handle>,
    shared: Arc<SharedQueue<T>>,
}
kind!(Srq, DAT_HANDLE_TYPE_SRQ, DAT_INVALID_HANDLE_SRQ);

impl<T: Transport> Srq<T> {
    pub fn create(adapter: Arc<Adapter<T>>, pz: Handle, attributes: &DAT_SRQ_ATTR) -> Result<Handle> {
        let zone = Zone::of(&adapter, pz)?;
        let device = adapter.device();
        let invalid = Error::argument(3);
        require(device.max_shared_queues > 0, Error::NOT_SUPPORTED)?;
        let depth = within("SRQ receives", attributes.max_recv_dtos, 1, device.max_shared_depth, invalid)?;
        let most = device.max_shared_segments.min(MAX_SEGMENTS as u32);
        let segments = within("SRQ segments", attributes.max_recv_iov, 0, most, invalid)?;
        let low_watermark = within("SRQ low watermark", attributes.low_watermark, 0, depth, invalid)?;
        let max_segments = segments.max(1);
        adapter.counters.count(DCNT_IA_SRQ_CREATE);
        Self::insert(&adapter.group, |handle| {
            let queue = adapter.transport().create_shared_queue(handle.owner(), &zone.domain, depth, max_segments)?;
            if low_watermark > 0 {
                adapter.transport().arm_shared_queue(&queue, low_watermark)?;
            }
            let shared = Arc::new(SharedQueue { queue, handle, reservations: Lock::default(), zone });
            let mut srq = Self {
                cookies: Vec::new(),
                vacant: Vec::new(),
                depth,
                max_segments,
                low_watermark,
                undelivered: 0,
                endpoints: Default::default(),
                shared,
            };
            srq.reserve_places(depth)?;
            srq.add_places(depth);
            Ok(srq)
        })
    }

    fn reserve_places(&mut self, total: u32) -> Result<()> {
        self.vacant.try_reserve_exact(total as usize - self.vacant.len())?;
        Ok(self.cookies.try_reserve_exact(total as usize - self.cookies.len())?)
    }

    fn add_places(&mut self, total: u32) {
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
        let id = SHARED_LANE | self.shared.handle.compress() << HANDLE_SHIFT | u64::from(place);
        self.adapter().transport().post_shared_receive(&self.shared.queue, id, segments)?;
        self.vacant.pop();
        self.cookies[place as usize] = Some(cookie);
        Ok(())
    }

    pub fn complete(&mut self, place: u32) -> Option<u64> {
        let cookie = self.cookies.get_mut(place as usize)?.take()?;
        self.vacant.push(place);
        Some(cookie)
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

    /// Returns how many places are new.
    pub fn set_depth(&mut self, depth: DAT_COUNT) -> Result<u32> {
        let depth = within("SRQ receives", depth, 1, self.adapter().device().max_shared_depth, Error::argument(2))?;
        let needed = (self.posted() + self.undelivered).max(self.low_watermark);
        require(depth >= needed, Error::state(DAT_INVALID_STATE_SRQ_IN_USE))?;
        let added = depth.saturating_sub(self.cookies.len() as u32);
        if added > 0 {
            require_memory("resize an SRQ")?;
            self.reserve_places(depth)?;
            self.adapter().transport().grow_shared_queue(&self.shared.queue, depth)?;
            self.add_places(depth);
        }
        self.depth = depth;
        Ok(added)
    }

    /// One event comes when fewer receives than this are left, at once if that is so already.
    pub fn set_low_watermark(&mut self, watermark: DAT_COUNT) -> Result<()> {
        let watermark = within("SRQ low watermark", watermark, 0, self.depth, Error::argument(2))?;
        let below = self.posted() < watermark;
        self.adapter().transport().arm_shared_queue(&self.shared.queue, if below { 0 } else { watermark })?;
        self.low_watermark = watermark;
        if below {
            self.adapter().report_low_watermark(self.shared.handle);
        }
        Ok(())
    }

    pub fn free(srq: Locked<Self>) -> Result<()> {
        unused(&srq.shared, DAT_INVALID_STATE_SRQ_IN_USE)?;
        srq.adapter().counters.count(DCNT_IA_SRQ_FREE);
        drop(srq.remove());
        Ok(())
    }
}
