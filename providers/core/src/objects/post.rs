//! Posting work on an endpoint.

use std::sync::Arc;

use dat_api::*;

use super::completion::flushed;
use super::endpoint::Endpoint;
use super::evd::Evd;
use super::lmr::PRIVILEGES;
use super::rmr::{Binding, Rmr};
use super::work_queue::{COMPLETION_FLAGS, Posted, QUEUE_FULL, measure};
use crate::handles::{Handle, Kind, Locked};
use crate::seams::transport::{Operation, Remote, Request, Segment, Segments, Service, Transport};
use crate::seams::{Error, Result, require};
use crate::shared::adapter::MAX_MARKERS;

/// What the consumer says about a piece of work, apart from its memory.
#[derive(Clone, Copy)]
pub(crate) struct Work {
    kind: DAT_DTOS,
    cookie: u64,
    flags: DAT_COMPLETION_FLAGS,
    rmr: Handle,
}

impl Work {
    /// `position` is that of the flags among the call's arguments.
    #[inline(always)]
    pub fn new(kind: DAT_DTOS, cookie: u64, flags: DAT_COMPLETION_FLAGS, position: u32) -> Result<Self> {
        require(flags & !COMPLETION_FLAGS == 0, Error::argument(position))?;
        Ok(Self { kind, cookie, flags, rmr: Handle::NULL })
    }

    #[inline(always)]
    fn posted(self, length: u32) -> Posted {
        let suppressed = self.flags & DAT_COMPLETION_SUPPRESS_FLAG != 0;
        Posted { cookie: self.cookie, rmr: self.rmr, length, operation: self.kind, suppressed }
    }

    #[inline(always)]
    fn service(self) -> Service {
        if self.kind == DAT_IB_DTO_SEND_UD { Service::Datagram } else { Service::Connected }
    }
}

impl<T: Transport> Locked<Endpoint<T>> {
    #[inline(always)]
    pub fn post(mut self, work: Work, operation: Operation<T>, segments: Segments) -> Result<()> {
        let length = measure(segments.list(), self.max_request_segments, self.max_length)?;
        self.submit(work, operation, segments, length)
            .unwrap_or_else(|| self.refuse_or_flush(work.kind, work.cookie, work.rmr))
    }

    #[inline(always)]
    pub fn post_receive(mut self, work: Work, segments: &[Segment]) -> Result<()> {
        let length = measure(segments, self.max_receive_segments, u32::MAX)?;
        let Some(queue_pair) = self.takes_receives.as_ref().filter(|_| self.receives.has_room()) else {
            return self.refuse_or_flush(work.kind, work.cookie, work.rmr);
        };
        self.adapter.transport().post_receive(queue_pair, self.receives.next_id(), segments)?;
        self.receives.push(work.posted(length));
        self.status.count_data(DCNT_EP_POST_RECV, length);
        Ok(())
    }

    /// Work that the endpoint does not take: flushed if the connection is over, and otherwise an error.
    #[cold]
    #[inline(never)]
    fn refuse_or_flush(mut self, kind: DAT_DTOS, cookie: u64, rmr: Handle) -> Result<()> {
        let work = Work { kind, cookie, flags: 0, rmr };
        let is_receive = kind == DAT_DTO_RECEIVE;
        require(is_receive || work.service() == self.attributes.service(), Error::handle(DAT_INVALID_HANDLE_EP))?;
        if if is_receive { &self.takes_receives } else { &self.takes_requests[work.service() as usize] }.is_some() {
            let (what, limit) =
                if is_receive { ("receives", self.receives.depth) } else { ("requests", self.requests.depth) };
            // Some programs post until this happens, so it is said once for each endpoint.
            if !std::mem::replace(&mut self.reported_full, true) {
                let (handle, asked) = (self.handle.0, limit + 1);
                trace!(trace::WARN, "endpoint {handle:#x}: {asked} {what} were asked for, and its limit is {limit}");
            }
            return Err(QUEUE_FULL);
        }
        let evd = if is_receive { &self.parts.receive_evd } else { &self.parts.request_evd };
        let missing = if is_receive { DAT_INVALID_STATE_EP_EVD_RECV } else { DAT_INVALID_STATE_EP_EVD_REQUEST };
        let evd = evd.as_ref().ok_or(Error::state(missing))?.handle;
        require(!is_receive || self.parts.srq.is_none(), Error::state(DAT_INVALID_STATE_SRQ_IN_USE))?;
        require(!is_receive || self.zone().is_some(), Error::state(DAT_INVALID_STATE_EP_PZ))?;
        require(self.halted, self.wrong_state())?;
        let Some(event) = flushed(self.handle, &work.posted(0)) else { return Ok(()) };
        let adapter = self.adapter.clone();
        drop(self);
        // Earlier work is flushed under the control lock, and this must come after it.
        let _control = adapter.control.lock();
        Evd::<T>::lock(evd)?.push_flushed(event)
    }
}

impl<T: Transport> Endpoint<T> {
    /// Hands a checked request to the transport, if the endpoint takes it. The records come first, so that little but
    /// the lock outlives that call.
    #[inline(always)]
    fn submit(&mut self, work: Work, operation: Operation<T>, segments: Segments, length: u32) -> Option<Result<()>> {
        let queue_pair =
            self.takes_requests[work.service() as usize].as_deref().filter(|_| self.requests.has_room())?;
        let id = self.requests.next_id();
        let posted = work.posted(length);
        self.requests.push(posted);
        let status = &*self.status;
        match work.kind {
            DAT_DTO_SEND => status.count_data(DCNT_EP_POST_SEND, length),
            DAT_DTO_RDMA_WRITE => status.count_data(DCNT_EP_POST_WRITE, length),
            DAT_DTO_RDMA_READ => status.count_data(DCNT_EP_POST_READ, length),
            DAT_IB_DTO_RDMA_WRITE_IMMED => status.count_data(DCNT_EP_POST_WRITE_IMM, length),
            DAT_IB_DTO_SEND_UD => status.count_data(DCNT_EP_POST_SEND_UD, length),
            DAT_IB_DTO_FETCH_ADD => status.count(DCNT_EP_POST_FETCH_ADD),
            DAT_IB_DTO_CMP_SWAP => status.count(DCNT_EP_POST_CMP_SWAP),
            _ => status.other_requests.add(1),
        }
        status.suppressed.add(posted.suppressed.into());
        let solicited = work.flags & DAT_COMPLETION_SOLICITED_WAIT_FLAG != 0;
        let fenced = work.flags & DAT_COMPLETION_BARRIER_FENCE_FLAG != 0;
        let signalled = !posted.suppressed;
        let follows_read = &|| self.requests.last_read().is_some();
        let request = Request { id, operation, segments, length, signalled, solicited, fenced, follows_read };
        let outcome = self.adapter.transport().post(queue_pair, &request);
        // The time is read while the message is on its way.
        Some(outcome.map(|()| self.status.last_post.set(dapl_os::ticks())).inspect_err(|_| self.withdraw_last()))
    }

    #[cold]
    fn withdraw_last(&mut self) {
        self.status.completed.add((!self.requests.ends_suppressed()).into());
        self.requests.withdraw_last();
    }

    /// Makes sure that a completion will tell when all requests so far are done.
    pub fn mark_requests(&mut self) {
        if self.requests.ends_suppressed() {
            self.post_marker();
        }
    }

    pub(super) fn post_marker(&mut self) {
        if self.halted || self.is_datagram() {
            return;
        }
        let id = self.requests.next_id();
        let operation = Operation::Write(Remote::default());
        let follows_read = &|| self.requests.last_read().is_some();
        let marker = Request { follows_read, ..Request::new(id, operation, Segments::NONE, 0, true) };
        let post = |queue_pair| self.adapter.transport().post(queue_pair, &marker);
        if self.requests.markers() < MAX_MARKERS && self.queue_pair().and_then(post).is_ok() {
            self.requests.push_marker();
            self.status.other_requests.add(1);
        }
    }
}

impl<T: Transport> Rmr<T> {
    /// Revokes the old key and returns the new one. An empty range only revokes.
    pub fn bind(handle: Handle, lmr: Handle, range: Segment, privileges: u32, ep: Handle, work: Work) -> Result<u32> {
        let (zone, scope) = Self::lock(handle).map(|rmr| (rmr.zone.clone(), rmr.scope))?;
        require(privileges & !PRIVILEGES == 0, Error::argument(4))?;
        let lmr = (range.segment_length > 0).then(|| Self::check_lmr(&zone, lmr, &range, privileges)).transpose()?;
        let mut endpoint = Endpoint::<T>::lock(ep)?;
        let work = Work { rmr: handle, ..work };
        let same_zone = endpoint.zone().is_some_and(|its| Arc::ptr_eq(its, &zone));
        require(same_zone, Error::new(DAT_PROTECTION_VIOLATION, DAT_NO_SUBTYPE))?;
        if endpoint.takes_requests[work.service() as usize].is_none() || !endpoint.requests.has_room() {
            return endpoint.refuse_or_flush(work.kind, work.cookie, work.rmr).map(|()| 0);
        }
        let only_for = (scope == DAT_RMR_SCOPE_EP).then(|| endpoint.queue_pair()).transpose()?;
        let binding = lmr.map(|lmr| Binding::new(lmr, range, privileges, only_for)).transpose()?;
        let key = binding.as_ref().map(|binding| binding.keys.remote);

        let mut rmr = Self::lock(handle)?;
        let operation = binding.as_ref().map_or(Operation::Write(Remote::default()), |it| Operation::Bind(&it.window));
        endpoint.submit(work, operation, Segments::NONE, 0).transpose()?;
        rmr.binding = binding;
        let Some(key) = key else { return Ok(0) };
        zone.adapter.windows.lock().insert(key, handle);
        if scope == DAT_RMR_SCOPE_EP {
            endpoint.windows.retain(|key| zone.adapter.windows.lock().contains_key(key));
            endpoint.windows.insert(key);
        }
        Ok(key)
    }
}
