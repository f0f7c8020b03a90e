//! Turning a transport's completions into events.

use std::mem::MaybeUninit;

use dat_api::*;

use super::Kind;
use super::endpoint::Endpoint;
use super::evd::Evd;
use super::rmr::Rmr;
use super::srq::Srq;
use super::work_queue::{HANDLE_SHIFT, MARKER, Posted, RECEIVE_LANE, SHARED_LANE};
use crate::adapter::Chore;
use crate::arena::{Handle, Locked};
use crate::event::Event;
use crate::transport::{Completion, Received, Transport};

type LockedEvd<T> = Locked<T, Evd<T>>;

/// A buffer from a shared queue whose event the consumer has yet to take.
#[derive(Clone, Copy)]
pub(crate) struct SharedReceive {
    srq: Handle,
    endpoint: Handle,
}

impl SharedReceive {
    pub fn hand_over<T: Transport>(self) {
        if let Ok(mut srq) = Srq::<T>::lock(self.srq) {
            srq.undelivered -= 1;
        }
        if let Ok(mut endpoint) = Endpoint::<T>::lock(self.endpoint) {
            endpoint.held_buffers -= 1;
        }
    }
}

/// Writes the completion's event, unless it is ours or stale. `queued` is given if the consumer gets it only later.
#[inline(always)]
pub(crate) fn translate<'a, T: Transport>(
    completion: &Completion,
    queued: Option<&mut Option<SharedReceive>>,
    out: &'a mut MaybeUninit<Event>,
) -> Option<&'a mut Event> {
    let handle = T::arena().expand(completion.id >> HANDLE_SHIFT);
    if completion.id & SHARED_LANE != 0 {
        return shared_receive::<T>(handle, completion, queued).map(|event| out.write(event));
    }
    let mut endpoint = Endpoint::<T>::lock(handle).ok()?;
    if completion.id & RECEIVE_LANE != 0 {
        let cookie = endpoint.receives.complete(completion.id as u32)?.cookie;
        if completion.status == DAT_DTO_SUCCESS && completion.received == Received::Plain && !endpoint.is_datagram() {
            endpoint.counters.count_data(DCNT_EP_RECV, completion.length);
            return Some(out.write(transfer(handle, cookie, DAT_DTO_SUCCESS, completion.length, DAT_DTO_RECEIVE)));
        }
        return Some(out.write(endpoint.receive_event(cookie, completion)));
    }
    let posted = endpoint.requests.complete(completion.id as u32)?;
    let kind = posted.operation;
    if completion.status == DAT_DTO_SUCCESS && kind <= DAT_DTO_RDMA_READ && endpoint.takes_requests {
        return Some(out.write(transfer(handle, posted.cookie, DAT_DTO_SUCCESS, posted.length, kind)));
    }
    endpoint.unusual_request_event(&posted, completion.status).map(|event| out.write(event))
}

/// Writes the event of a plain request that succeeded, if its endpoint is free. Otherwise nothing changes.
#[inline(always)]
pub(crate) fn usual_request<T: Transport>(id: u64, evd: &LockedEvd<T>, out: &mut MaybeUninit<Event>) -> Option<()> {
    // SAFETY: a completion's id is one that we made, and a request's has no lane.
    let (handle, endpoint) = unsafe { evd.origin.try_lock::<T, Endpoint<T>>(id >> HANDLE_SHIFT) };
    let mut endpoint = endpoint.filter(|endpoint| endpoint.takes_requests)?;
    let posted = endpoint.requests.complete_plain(id as u32, DAT_DTO_RDMA_READ)?;
    write_plain(transfer(handle, posted.cookie, DAT_DTO_SUCCESS, posted.length, posted.operation), evd.handle(), out);
    Some(())
}

/// The same for a plain receive on a connection.
#[inline(always)]
pub(crate) fn usual_receive<T: Transport>(
    id: u64,
    length: u32,
    evd: &LockedEvd<T>,
    out: &mut MaybeUninit<Event>,
) -> Option<()> {
    // SAFETY: a completion's id is one that we made.
    let (handle, endpoint) = unsafe { evd.origin.try_lock::<T, Endpoint<T>>((id & !RECEIVE_LANE) >> HANDLE_SHIFT) };
    let mut endpoint = endpoint.filter(|endpoint| !endpoint.is_datagram())?;
    let cookie = endpoint.receives.complete_plain(id as u32, DAT_DTO_RECEIVE)?.cookie;
    endpoint.counters.count_data(DCNT_EP_RECV, length);
    write_plain(transfer(handle, cookie, DAT_DTO_SUCCESS, length, DAT_DTO_RECEIVE), evd.handle(), out);
    Some(())
}

/// Leaves alone the extension data, which is half of an event and means nothing in a plain one.
#[inline(always)]
fn write_plain(Event(event): Event, evd: Handle, out: &mut MaybeUninit<Event>) {
    let out = out.as_mut_ptr();
    // SAFETY: these only write to the fields of a valid place, and `transfer` set the member that is read.
    unsafe {
        ((*out).0.event_number, (*out).0.evd_handle) = (event.event_number, evd.raw());
        (*out).0.event_data.dto_completion_event_data = event.event_data.dto_completion_event_data;
    }
}

#[inline(always)]
fn transfer(endpoint: Handle, cookie: u64, status: u32, length: u32, operation: DAT_DTOS) -> Event {
    Event::transfer(DAT_DTO_COMPLETION_EVENT_DATA {
        ep_handle: endpoint.raw(),
        user_cookie: DAT_CONTEXT { as_64: cookie },
        status,
        transfered_length: length,
        operation,
        rmr_context: 0,
    })
}

fn posted_event(endpoint: Handle, posted: &Posted, status: DAT_DTO_COMPLETION_STATUS) -> Option<Event> {
    let kind = posted.operation;
    if kind == DAT_DTO_BIND_MW {
        return Some(Event::bind(posted.rmr, posted.cookie, status));
    }
    let succeeded = status == DAT_DTO_SUCCESS;
    let mut event = transfer(endpoint, posted.cookie, status, if succeeded { posted.length } else { 0 }, kind);
    let extension = match kind {
        DAT_IB_DTO_FETCH_ADD => DAT_IB_FETCH_AND_ADD,
        DAT_IB_DTO_CMP_SWAP => DAT_IB_CMP_AND_SWAP,
        DAT_IB_DTO_RDMA_WRITE_IMMED => DAT_IB_RDMA_WRITE_IMMED,
        DAT_IB_DTO_SEND_UD => DAT_IB_UD_SEND,
        _ => return (posted.operation != MARKER).then_some(event),
    };
    event.extend(DAT_IB_DTO_EVENT, extension).status = if succeeded { DAT_OP_SUCCESS } else { DAT_IB_OP_ERR };
    Some(event)
}

pub(crate) fn flushed(endpoint: Handle, posted: &Posted) -> Option<Event> {
    posted_event(endpoint, posted, DAT_DTO_ERR_FLUSHED)
}

#[inline(never)]
fn shared_receive<T: Transport>(
    handle: Handle,
    completion: &Completion,
    queued: Option<&mut Option<SharedReceive>>,
) -> Option<Event> {
    let (cookie, receiver) = {
        let mut srq = Srq::<T>::lock(handle).ok()?;
        let cookie = srq.complete(completion.id as u32)?;
        srq.undelivered += u32::from(queued.is_some());
        (cookie, srq.endpoints.get(&completion.queue_number).copied().unwrap_or_default())
    };
    let is_queued = queued.map(|queued| *queued = Some(SharedReceive { srq: handle, endpoint: receiver })).is_some();
    let Ok(mut endpoint) = Endpoint::<T>::lock(receiver) else {
        return Some(transfer(Handle::NULL, cookie, DAT_DTO_ERR_FLUSHED, 0, DAT_DTO_RECEIVE));
    };
    if is_queued {
        endpoint.held_buffers += 1;
        endpoint.check_watermarks();
    }
    Some(endpoint.receive_event(cookie, completion))
}

impl<T: Transport> Endpoint<T> {
    #[inline(never)]
    fn unusual_request_event(&mut self, posted: &Posted, status: DAT_DTO_COMPLETION_STATUS) -> Option<Event> {
        self.note_status("request", status);
        if self.draining.is_some() && self.requests.is_empty() {
            self.adapter.add_chore(Chore::FinishDisconnect(self.handle));
        }
        posted_event(self.handle, posted, status)
    }

    #[inline(never)]
    fn receive_event(&mut self, cookie: u64, completion: &Completion) -> Event {
        let Completion { mut status, length, received, .. } = *completion;
        if let (DAT_DTO_SUCCESS, Received::Invalidate(key)) = (status, received)
            && !self.zone().is_some_and(|zone| Rmr::invalidate(zone, key))
        {
            status = DAT_DTO_ERR_LOCAL_PROTECTION;
        }
        if status != DAT_DTO_SUCCESS {
            self.note_status("receive", status);
            return transfer(self.handle, cookie, status, 0, DAT_DTO_RECEIVE);
        }
        let (operation, counter) = match received {
            _ if self.is_datagram() => (DAT_IB_DTO_RECV_UD, DCNT_EP_RECV_UD),
            Received::Plain | Received::Nothing => (DAT_DTO_RECEIVE, DCNT_EP_RECV),
            Received::Invalidate(_) => (DAT_DTO_RECEIVE_WITH_INVALIDATE, DCNT_EP_RECV),
            Received::Immediate(_) => (DAT_IB_DTO_RECV_IMMED, DCNT_EP_RECV_RDMA_IMM),
        };
        self.counters.count_data(counter, length);
        let mut event = transfer(self.handle, cookie, status, length, operation);
        match received {
            _ if self.is_datagram() => _ = event.extend(DAT_IB_DTO_EVENT, DAT_IB_UD_RECV),
            Received::Plain | Received::Nothing => {}
            Received::Invalidate(key) => event.0.event_data.dto_completion_event_data.rmr_context = key,
            Received::Immediate(data) => {
                event.extend(DAT_IB_DTO_EVENT, DAT_IB_RDMA_WRITE_IMMED_DATA).val.immed.data = data
            }
        }
        event
    }

    /// A failure other than a flush breaks the connection.
    fn note_status(&mut self, what: &str, status: DAT_DTO_COMPLETION_STATUS) {
        let cause = match status {
            DAT_DTO_SUCCESS => return,
            DAT_DTO_ERR_FLUSHED if !self.halted && !self.failed && self.adapter.device().fails_silently => {
                "the device stopped the connection; check the link, and each segment's lmr_context"
            }
            DAT_DTO_ERR_FLUSHED => return trace!(trace::DTO_ERROR, "endpoint {:#x}: {what} flushed", self.handle.0),
            DAT_DTO_ERR_LOCAL_LENGTH => "the message is longer than the buffer",
            DAT_DTO_ERR_LOCAL_PROTECTION => "its memory is not in a live LMR of this zone with the right privileges",
            DAT_DTO_ERR_REMOTE_ACCESS => "the peer refused the key, the range or the privilege",
            DAT_DTO_ERR_REMOTE_RESPONDER => "the peer could not take it; its receive may be too small",
            DAT_DTO_ERR_RECEIVER_NOT_READY => "the peer posted no receive in time",
            DAT_DTO_ERR_TRANSPORT => "the peer does not answer; check that it runs and that the link is up",
            _ => "the device reported an error",
        };
        trace!(trace::ERROR, "a {what} on the connection to {} failed with status {status}: {cause}", self.peer);
        if !self.is_datagram() {
            self.fail();
        }
    }
}
