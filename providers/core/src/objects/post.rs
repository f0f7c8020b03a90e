//! Posting work on an endpoint.

use dat_api::*;

use super::Kind;
use super::endpoint::Endpoint;
use super::evd::Evd;
use super::lmr::FIRST_ADDRESS;
use super::work_queue::{MAX_MARKERS, Posted};
use crate::arena::{Handle, Locked};
use crate::error::require;
use crate::transport::{Operation, Remote, Request, Segment, Transport};
use crate::{Error, Result};

pub(crate) const COMPLETION_FLAGS: u32 = DAT_COMPLETION_SUPPRESS_FLAG
    | DAT_COMPLETION_SOLICITED_WAIT_FLAG
    | DAT_COMPLETION_UNSIGNALLED_FLAG
    | DAT_COMPLETION_BARRIER_FENCE_FLAG
    | DAT_COMPLETION_EVD_THRESHOLD_FLAG
    | DAT_COMPLETION_LMR_INVALIDATE_FENCE_FLAG;

pub(crate) const QUEUE_FULL: Error = Error::resources(DAT_RESOURCE_MEMORY);

/// What the consumer says about a piece of work, apart from its memory.
#[derive(Clone, Copy)]
pub(crate) struct Work {
    pub kind: DAT_DTOS,
    pub cookie: u64,
    pub flags: DAT_COMPLETION_FLAGS,
    pub rmr: Handle,
}

impl Work {
    #[inline(always)]
    pub fn new(kind: DAT_DTOS, cookie: u64, flags: DAT_COMPLETION_FLAGS) -> Self {
        Self { kind, cookie, flags, rmr: Handle::NULL }
    }

    #[inline(always)]
    fn posted(&self, length: u32) -> Posted {
        let suppressed = self.kind != DAT_DTO_RECEIVE && self.flags & DAT_COMPLETION_SUPPRESS_FLAG != 0;
        Posted { cookie: self.cookie, rmr: self.rmr, length, operation: self.kind, suppressed }
    }
}

/// The sum of the segments' lengths, if the list is within its limits.
#[inline(always)]
pub(crate) fn measure(segments: &[Segment], max_segments: u32, max_length: u32) -> Result<u32> {
    if segments.len() > max_segments as usize {
        return Err(too_many_segments(segments.len(), max_segments));
    }
    let mut total = 0;
    for segment in segments {
        require(segment.virtual_address >= FIRST_ADDRESS || segment.segment_length == 0, Error::argument(3))?;
        total += u64::from(segment.segment_length);
    }
    if total > max_length.into() { Err(too_long(total, max_length)) } else { Ok(total as u32) }
}

#[cold]
fn too_many_segments(asked: usize, limit: u32) -> Error {
    trace!(trace::ERROR, "{asked} segments were posted, and this queue was made for at most {limit}");
    Error::argument(2)
}

#[cold]
fn too_long(asked: u64, limit: u32) -> Error {
    trace!(trace::ERROR, "{asked} bytes were posted, and the limit for one operation is {limit}");
    Error::new(DAT_LENGTH_ERROR, DAT_NO_SUBTYPE)
}

#[inline(always)]
pub(crate) fn request<T: Transport>(
    mut endpoint: Locked<T, Endpoint<T>>,
    work: &Work,
    operation: Operation<T>,
    segments: &[Segment],
) -> Result<()> {
    let length = measure(segments, endpoint.max_request_segments, endpoint.max_length)?;
    require(endpoint.is_datagram() == (work.kind == DAT_IB_DTO_SEND_UD), Error::handle(DAT_INVALID_HANDLE_EP))?;
    if !endpoint.takes_requests {
        return refuse_or_flush(endpoint, work);
    }
    endpoint.submit(work, operation, segments, length)?;
    match work.kind {
        DAT_DTO_SEND => endpoint.counters.count_data(DCNT_EP_POST_SEND, length),
        DAT_DTO_RDMA_WRITE => endpoint.counters.count_data(DCNT_EP_POST_WRITE, length),
        DAT_DTO_RDMA_READ => endpoint.counters.count_data(DCNT_EP_POST_READ, length),
        DAT_IB_DTO_RDMA_WRITE_IMMED => endpoint.counters.count_data(DCNT_EP_POST_WRITE_IMM, length),
        DAT_IB_DTO_SEND_UD => endpoint.counters.count_data(DCNT_EP_POST_SEND_UD, length),
        DAT_IB_DTO_FETCH_ADD => endpoint.counters.count(DCNT_EP_POST_FETCH_ADD),
        _ => endpoint.counters.count(DCNT_EP_POST_CMP_SWAP),
    }
    Ok(())
}

#[inline(always)]
pub(crate) fn receive<T: Transport>(
    mut endpoint: Locked<T, Endpoint<T>>,
    work: &Work,
    segments: &[Segment],
) -> Result<()> {
    let length = measure(segments, endpoint.max_receive_segments, u32::MAX)?;
    if !endpoint.takes_receives {
        return refuse_or_flush(endpoint, work);
    }
    if endpoint.receives.is_full() {
        let depth = endpoint.receives.depth();
        return Err(endpoint.full("receives", depth));
    }
    endpoint.adapter.transport.post_receive(endpoint.queue_pair()?, endpoint.receives.next_id(), segments)?;
    endpoint.receives.push(work.posted(length));
    endpoint.counters.count_data(DCNT_EP_POST_RECV, length);
    Ok(())
}

/// Work on an endpoint that takes none: flushed if the connection is over, and otherwise an error.
#[cold]
pub(crate) fn refuse_or_flush<T: Transport>(endpoint: Locked<T, Endpoint<T>>, work: &Work) -> Result<()> {
    let is_receive = work.kind == DAT_DTO_RECEIVE;
    let outlet = if is_receive { &endpoint.parts.receive_evd } else { &endpoint.parts.request_evd };
    let missing = if is_receive { DAT_INVALID_STATE_EP_EVD_RECV } else { DAT_INVALID_STATE_EP_EVD_REQUEST };
    let evd = outlet.as_ref().ok_or(Error::state(missing))?.handle;
    require(!is_receive || endpoint.parts.srq.is_none(), Error::state(DAT_INVALID_STATE_SRQ_IN_USE))?;
    require(!is_receive || endpoint.zone().is_some(), Error::state(DAT_INVALID_STATE_EP_PZ))?;
    require(endpoint.halted, endpoint.wrong_state())?;
    let Some(event) = super::completion::flushed(endpoint.handle, &work.posted(0)) else { return Ok(()) };
    let adapter = endpoint.adapter.clone();
    drop(endpoint);
    // Earlier work is flushed under the control lock, and this must come after it.
    let _control = adapter.control();
    Evd::<T>::lock(evd)?.push_flushed(event)
}

impl<T: Transport> Endpoint<T> {
    /// Whether a send or a write of this one segment passes every check of [`request`].
    #[inline(always)]
    pub fn takes_usual(&self, segment: &Segment) -> bool {
        segment.segment_length.wrapping_sub(1) < self.usual_length
            && segment.virtual_address >= FIRST_ADDRESS
            && !self.requests.is_full()
    }

    /// The records come first, so that nothing but the lock is kept across the transport's call.
    ///
    /// # Safety
    /// [`Endpoint::takes_usual`] holds for the segment.
    #[inline(always)]
    pub unsafe fn post_usual(
        mut this: Locked<T, Self>,
        work: &Work,
        operation: Operation<T>,
        segment: &Segment,
    ) -> DAT_RETURN {
        let (id, length) = (this.requests.next_id(), segment.segment_length);
        let posted = work.posted(length);
        // SAFETY: `takes_usual` refuses a full queue.
        unsafe { this.requests.push_unchecked(posted) };
        this.counters
            .count_data(if work.kind == DAT_DTO_SEND { DCNT_EP_POST_SEND } else { DCNT_EP_POST_WRITE }, length);
        let segments = std::slice::from_ref(segment);
        let request =
            Request { id, operation, segments, length, signalled: !posted.suppressed, solicited: false, fenced: false };
        // SAFETY: `usual_length` is 0 unless the endpoint has its queues.
        let queue_pair = unsafe { this.queue_pair().unwrap_unchecked() };
        match this.adapter.transport.post(queue_pair, &request) {
            Ok(()) => DAT_SUCCESS,
            Err(Error(status)) => {
                std::hint::cold_path();
                this.requests.withdraw_last();
                status
            }
        }
    }

    /// Hands a checked request to the transport.
    #[inline(always)]
    pub fn submit(&mut self, work: &Work, operation: Operation<T>, segments: &[Segment], length: u32) -> Result<()> {
        if self.requests.is_full() {
            return Err(self.full("requests", self.requests.depth()));
        }
        let posted = work.posted(length);
        let request = Request {
            id: self.requests.next_id(),
            operation,
            segments,
            length,
            signalled: !posted.suppressed,
            solicited: work.flags & DAT_COMPLETION_SOLICITED_WAIT_FLAG != 0,
            fenced: work.flags & DAT_COMPLETION_BARRIER_FENCE_FLAG != 0,
        };
        self.adapter.transport.post(self.queue_pair()?, &request)?;
        self.requests.push(posted);
        Ok(())
    }

    /// Some programs post until this happens, so it is said once for each endpoint.
    #[cold]
    fn full(&mut self, what: &str, limit: u32) -> Error {
        if !std::mem::replace(&mut self.reported_full, true) {
            let (handle, asked) = (self.handle.0, limit + 1);
            trace!(trace::WARN, "endpoint {handle:#x}: {asked} {what} were asked for, and its limit is {limit}");
        }
        QUEUE_FULL
    }

    /// Makes sure that a completion will tell when all requests so far are done.
    pub fn mark_requests(&mut self) {
        if self.halted || self.is_datagram() || !self.requests.ends_suppressed() {
            return;
        }
        let marker = Request {
            id: self.requests.next_id(),
            operation: Operation::Write(Remote::default()),
            segments: &[],
            length: 0,
            signalled: true,
            solicited: false,
            fenced: false,
        };
        let post = |queue_pair| self.adapter.transport.post(queue_pair, &marker);
        if self.requests.markers() < MAX_MARKERS && self.queue_pair().and_then(post).is_ok() {
            self.requests.push_marker();
        }
    }
}
