//! Event dispatchers.
//!
//! Completions stay in the transport's queue until somebody wants them. All other events, and completions that had
//! to be taken out early, wait in a queue of our own, which comes first.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use dat_api::*;

use super::cno::{Cno, CnoLink};
use super::completion::{self, SharedReceive};
use super::wait::Waiter;
use super::work_queue::SHARED_LANE;
use super::{Kind, unused};
use crate::adapter::{Adapter, Chore, Ia};
use crate::arena::{Handle, Locked, Origin};
use crate::counters::DispatcherCounters;
use crate::error::{require, within};
use crate::event::Event;
use crate::transport::{Completion, Received, Transport};
use crate::{Error, Result};

const COMPLETION_STREAMS: u32 = DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG;
const CONSUMER_STREAMS: u32 =
    COMPLETION_STREAMS | DAT_EVD_SOFTWARE_FLAG | DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG | DAT_IB_EVD_EXTENSION_FLAG;

/// What the users of an EVD hold.
pub(crate) struct Outlet<T: Transport> {
    pub completions: Option<T::CompletionQueue>,
    pub handle: Handle,
    pub flags: DAT_EVD_FLAGS,
    /// How many completions its endpoints could have outstanding.
    reserved: AtomicU32,
    /// While this is not 0, the event thread takes completions out as they come.
    watchers: AtomicU32,
    pub adapter: Arc<Adapter<T>>,
}

impl<T: Transport> Outlet<T> {
    /// The adapter's EVD with this handle, if it takes one of these streams.
    pub fn of(
        adapter: &Arc<Adapter<T>>,
        handle: Handle,
        streams: u32,
        invalid: DAT_RETURN_SUBTYPE,
    ) -> Result<Arc<Self>> {
        let outlet = Evd::<T>::lock(handle).map(|evd| evd.outlet.clone()).ok();
        let fitting = outlet.filter(|outlet| Arc::ptr_eq(&outlet.adapter, adapter) && outlet.flags & streams != 0);
        fitting.ok_or(Error::handle(invalid))
    }
}

/// Room for an endpoint's completions, so that none is ever lost to a full queue.
pub(crate) struct Reservation<T: Transport> {
    pub outlet: Arc<Outlet<T>>,
    entries: u32,
}

impl<T: Transport> Reservation<T> {
    pub fn new(outlet: &Arc<Outlet<T>>, entries: u32) -> Result<Self> {
        let mut evd = Evd::<T>::lock(outlet.handle)?;
        let reserved = outlet.reserved.fetch_add(entries, Relaxed).saturating_add(entries);
        // The consumer's own length still holds if the device can give no more.
        let _ = evd.grow_completions(reserved.checked_next_power_of_two().unwrap_or(u32::MAX));
        Ok(Self { outlet: outlet.clone(), entries })
    }
}

impl<T: Transport> Drop for Reservation<T> {
    fn drop(&mut self) {
        self.outlet.reserved.fetch_sub(self.entries, Relaxed);
    }
}

/// Keeps completions moving while the consumer does not poll. Follow `new` with [`Evd::refresh`].
pub(crate) struct Watch<T: Transport>(Arc<Outlet<T>>);

impl<T: Transport> Watch<T> {
    pub fn new(outlet: &Arc<Outlet<T>>) -> Self {
        outlet.watchers.fetch_add(1, Relaxed);
        Self(outlet.clone())
    }
}

impl<T: Transport> Drop for Watch<T> {
    fn drop(&mut self) {
        self.0.watchers.fetch_sub(1, Relaxed);
    }
}

struct Queued {
    event: Event,
    shared_receive: Option<SharedReceive>,
}

pub(crate) struct Evd<T: Transport> {
    queue: VecDeque<Queued>,
    /// What the consumer asked for.
    pub length: u32,
    completion_room: u32,
    queued_requests: u32,
    /// An overflow was reported, and the queue has not been empty since.
    overflowed: bool,
    enabled: bool,
    pub waitable: bool,
    pub waiter: Option<Waiter>,
    cno: Option<Arc<CnoLink>>,
    pub counters: DispatcherCounters,
    pub origin: Origin,
    pub outlet: Arc<Outlet<T>>,
}

impl<T: Transport> Evd<T> {
    pub fn create(ia: Handle, length: DAT_COUNT, cno: Handle, flags: DAT_EVD_FLAGS) -> Result<Handle> {
        let adapter = Ia::<T>::adapter(ia)?;
        let length = Self::check_length(&adapter, length)?;
        require(flags != 0 && flags & !CONSUMER_STREAMS == 0, Error::argument(4))?;
        let cno = cno.given().map(|cno| Cno::link(&adapter, cno)).transpose()?;
        adapter.counters.count(DCNT_IA_EVD_CREATE);
        let handle = Self::insert(&adapter, length, cno, flags)?;
        Self::refresh(handle);
        Ok(handle)
    }

    fn check_length(adapter: &Adapter<T>, length: DAT_COUNT) -> Result<u32> {
        require(length > 0, Error::argument(2))?;
        within("EVD entries", length, 1, adapter.device().max_completions, Error::resources(DAT_RESOURCE_TEVD))
    }

    pub fn insert(adapter: &Arc<Adapter<T>>, length: u32, cno: Option<Arc<CnoLink>>, flags: u32) -> Result<Handle> {
        T::arena().insert(adapter, |handle| {
            let mut queue = VecDeque::new();
            // Most adapters never have an asynchronous event.
            let room = if flags == DAT_EVD_ASYNC_FLAG { 0 } else { length as usize };
            queue.try_reserve_exact(room).map_err(|_| Error::resources(DAT_RESOURCE_MEMORY))?;
            let create = || adapter.transport.create_completion_queue(handle.owner(), length);
            let completions = (flags & COMPLETION_STREAMS != 0).then(create).transpose()?;
            let (reserved, watchers) = Default::default();
            Ok(Self {
                queue,
                length,
                completion_room: length,
                queued_requests: 0,
                overflowed: false,
                enabled: true,
                waitable: true,
                waiter: None,
                cno,
                counters: DispatcherCounters::default(),
                origin: T::arena().origin(),
                outlet: Arc::new(Outlet { completions, handle, flags, reserved, watchers, adapter: adapter.clone() }),
            })
        })
    }

    #[inline(always)]
    pub fn transport(&self) -> &T {
        &self.outlet.adapter.transport
    }

    pub fn queued(&self) -> u32 {
        self.queue.len() as u32
    }

    /// As in OFED, "nothing there" has no error class on a DTO EVD: programs compare the whole value.
    #[inline(always)]
    pub fn nothing(&self, kind: DAT_RETURN_TYPE) -> Error {
        if self.outlet.completions.is_some() { Error(kind) } else { Error::new(kind, DAT_NO_SUBTYPE) }
    }

    #[inline(always)]
    pub fn dequeue(&mut self, out: &mut MaybeUninit<Event>) -> Result<()> {
        require(self.waiter.is_none(), Error::state(DAT_INVALID_STATE_EVD_WAITER))?;
        self.transport().progress(self.outlet.completions.as_ref());
        if self.take(out) {
            self.counters.count(DCNT_EVD_DEQUEUE_FOUND);
            return Ok(());
        }
        self.counters.count(DCNT_EVD_DEQUEUE_NOT_FOUND);
        Err(self.nothing(DAT_QUEUE_EMPTY))
    }

    /// Whether the next event can come only from the transport, and no waiter has a claim to it.
    #[inline(always)]
    pub fn has_only_completions(&self) -> bool {
        self.waiter.is_none() && self.queue.is_empty()
    }

    /// [`Evd::dequeue`], for an EVD that has only completions. Each case that cannot finish rebuilds the completion
    /// from the little that it kept, so the usual ones hold the rest nowhere.
    #[inline(always)]
    pub fn dequeue_completion(mut this: Locked<T, Self>, out: &mut MaybeUninit<Event>) -> DAT_RETURN {
        let Some(completions) = &this.outlet.completions else {
            // This is the poll that Intel MPI spins on.
            this.transport().progress(None);
            this.counters.count(DCNT_EVD_DEQUEUE_NOT_FOUND);
            return Error::new(DAT_QUEUE_EMPTY, DAT_NO_SUBTYPE).0;
        };
        this.transport().progress(Some(completions));
        let polled = this.transport().poll(completions);
        let Some(Completion { id, status, length, queue_number, received }) = polled else {
            this.counters.count(DCNT_EVD_DEQUEUE_NOT_FOUND);
            return DAT_QUEUE_EMPTY;
        };
        if status == DAT_DTO_SUCCESS && received == Received::Nothing {
            if completion::usual_request(id, &this, out).is_none() {
                return this.dequeue_request(id, out);
            }
        } else if status == DAT_DTO_SUCCESS && id < SHARED_LANE && received == Received::Plain {
            if completion::usual_receive(id, length, &this, out).is_none() {
                return this.dequeue_receive(id, length, out);
            }
        } else {
            return this.dequeue_unusual(Completion { id, status, length, queue_number, received }, out);
        }
        this.counters.count(DCNT_EVD_DEQUEUE_FOUND);
        DAT_SUCCESS
    }

    #[cold]
    #[inline(never)]
    fn dequeue_request(&mut self, id: u64, out: &mut MaybeUninit<Event>) -> DAT_RETURN {
        let (status, received) = (DAT_DTO_SUCCESS, Received::Nothing);
        self.dequeue_unusual(Completion { id, status, length: 0, queue_number: 0, received }, out)
    }

    #[cold]
    #[inline(never)]
    fn dequeue_receive(&mut self, id: u64, length: u32, out: &mut MaybeUninit<Event>) -> DAT_RETURN {
        let (status, received) = (DAT_DTO_SUCCESS, Received::Plain);
        self.dequeue_unusual(Completion { id, status, length, queue_number: 0, received }, out)
    }

    #[cold]
    #[inline(never)]
    fn dequeue_unusual(&mut self, completion: Completion, out: &mut MaybeUninit<Event>) -> DAT_RETURN {
        let Some(event) = completion::translate::<T>(&completion, None, out) else {
            return self.dequeue(out).map_or_else(|Error(status)| status, |()| DAT_SUCCESS);
        };
        event.0.evd_handle = self.outlet.handle.raw();
        self.counters.count(DCNT_EVD_DEQUEUE_FOUND);
        DAT_SUCCESS
    }

    /// Gives out the oldest event, if there is one.
    #[inline(always)]
    pub fn take(&mut self, out: &mut MaybeUninit<Event>) -> bool {
        if !self.queue.is_empty() {
            return self.take_queued(out);
        }
        let Some(completions) = &self.outlet.completions else { return false };
        while let Some(completion) = self.transport().poll(completions) {
            if let Some(event) = completion::translate::<T>(&completion, None, out) {
                event.0.evd_handle = self.outlet.handle.raw();
                return true;
            }
        }
        false
    }

    #[inline(never)]
    fn take_queued(&mut self, out: &mut MaybeUninit<Event>) -> bool {
        let Some(Queued { event, shared_receive }) = self.queue.pop_front() else { return false };
        self.queued_requests -= u32::from(event.request().is_some());
        if self.queue.is_empty() {
            // Starts again at the front, so that a long queue's memory is touched only as far as it fills.
            self.queue.clear();
            self.overflowed = false;
        }
        if let Some(receive) = shared_receive {
            receive.hand_over::<T>();
        }
        out.write(event);
        true
    }

    fn enqueue(&mut self, mut event: Event, shared_receive: Option<SharedReceive>) {
        event.0.evd_handle = self.outlet.handle.raw();
        self.queued_requests += u32::from(event.request().is_some());
        self.queue.push_back(Queued { event, shared_receive });
    }

    /// Moves completions to our own queue until that holds `limit` events.
    pub fn absorb(&mut self, limit: u32) {
        while self.queued() < limit
            && let Some(completions) = &self.outlet.completions
            && let Some(completion) = self.transport().poll(completions)
        {
            let (mut shared_receive, mut place) = (None, MaybeUninit::uninit());
            if let Some(event) = completion::translate::<T>(&completion, Some(&mut shared_receive), &mut place) {
                self.enqueue(*event, shared_receive);
            }
        }
    }

    /// The most that our own queue holds for a consumer that posts on and never dequeues.
    fn backlog_limit(&self) -> u32 {
        self.length.saturating_add(self.outlet.reserved.load(Relaxed))
    }

    pub fn arm(&self) {
        if let Some(completions) = &self.outlet.completions {
            self.transport().arm(completions);
        }
    }

    fn grow_completions(&mut self, entries: u32) -> Result<()> {
        let entries = entries.min(self.transport().info().max_completions);
        if let Some(completions) = self.outlet.completions.as_ref().filter(|_| entries > self.completion_room) {
            self.transport().grow_completion_queue(completions, entries)?;
            self.completion_room = entries;
        }
        Ok(())
    }

    /// For a shared receive queue that grew.
    pub fn add_room(handle: Handle, entries: u32) {
        if let Ok(mut evd) = Self::lock(handle) {
            let total = evd.completion_room.saturating_add(entries);
            // As for a reservation, the consumer's own length still holds if this fails.
            let _ = evd.grow_completions(total);
        }
    }

    fn report_overflow(&mut self, consequence: &str) {
        if !std::mem::replace(&mut self.overflowed, true) {
            let (handle, length) = (self.outlet.handle, self.length);
            trace!(trace::ERROR, "EVD {:#x} is full, at its limit of {length} events: {consequence}", handle.0);
            if self.outlet.flags & DAT_EVD_ASYNC_FLAG == 0 {
                self.outlet.adapter.report(DAT_ASYNC_ERROR_EVD_OVERFLOW, handle, DAT_EVD_OVERFLOW_ERROR);
            }
        }
    }

    /// Catches up with the transport for whoever waits, watches or wants to be notified.
    pub fn refresh(handle: Handle) {
        let Ok(mut evd) = Self::lock(handle) else { return };
        let wanted = if evd.outlet.watchers.load(Relaxed) > 0 {
            evd.backlog_limit()
        } else if let Some(waiter) = evd.waiter.as_ref().filter(|waiter| waiter.asleep) {
            waiter.threshold
        } else if evd.enabled && evd.cno.is_some() {
            1
        } else {
            return;
        };
        evd.counters.count(DCNT_EVD_DTO_CALLBACK);
        evd.arm();
        evd.absorb(wanted);
        evd.announce();
    }

    /// Takes out what the transport has, so that endpoints know what is still outstanding. Only the end of a
    /// connection may do so `without_limit`.
    pub fn catch_up(handle: Handle, without_limit: bool) {
        let Ok(mut evd) = Self::lock(handle) else { return };
        evd.transport().progress(None);
        let (before, limit) = (evd.queued(), if without_limit { u32::MAX } else { evd.backlog_limit() });
        evd.absorb(limit);
        if evd.queued() > before {
            evd.announce();
        }
    }

    pub fn has_events(handle: Handle) -> bool {
        Self::lock(handle).is_ok_and(|mut evd| {
            evd.absorb(1);
            evd.queued() > 0
        })
    }

    /// Queues an event that must not be lost. There is a bounded number of those for each endpoint.
    pub fn deliver(handle: Handle, event: Event) {
        let Ok(mut evd) = Self::lock(handle) else { return };
        if evd.outlet.completions.is_none() && evd.queued() - evd.queued_requests >= evd.length {
            evd.report_overflow("further connection events are kept all the same; make it longer");
        }
        evd.counters.count(DCNT_EVD_CONN_CALLBACK);
        evd.push(event);
    }

    pub fn query(&self) -> DAT_EVD_PARAM {
        let enabled = if self.enabled { DAT_EVD_STATE_ENABLED } else { DAT_EVD_STATE_DISABLED };
        let waitable = if self.waitable { DAT_EVD_STATE_WAITABLE } else { DAT_EVD_STATE_UNWAITABLE };
        DAT_EVD_PARAM {
            ia_handle: self.outlet.adapter.handle().raw(),
            evd_qlen: self.length as DAT_COUNT,
            evd_state: enabled | waitable,
            cno_handle: self.cno.as_ref().map_or(Handle::NULL, |cno| cno.handle).raw(),
            evd_flags: self.outlet.flags,
        }
    }

    pub fn set_enabled(handle: Handle, enabled: bool) -> Result<()> {
        Self::lock(handle)?.enabled = enabled;
        Self::refresh(handle);
        Ok(())
    }

    pub fn set_cno(handle: Handle, cno: Handle) -> Result<()> {
        let adapter = Self::lock(handle)?.outlet.adapter.clone();
        let cno = cno.given().map(|cno| Cno::link(&adapter, cno)).transpose()?;
        Self::lock(handle)?.cno = cno;
        Self::refresh(handle);
        Ok(())
    }

    pub fn free(evd: Locked<T, Self>) -> Result<()> {
        require(evd.outlet.flags & DAT_EVD_ASYNC_FLAG == 0, Error::state(DAT_INVALID_STATE_EVD_ASYNC))?;
        unused(&evd.outlet, DAT_INVALID_STATE_EVD_IN_USE)?;
        let adapter = evd.outlet.adapter.clone();
        adapter.counters.count(DCNT_IA_EVD_FREE);
        for request in evd.queue.iter().filter_map(|queued| queued.event.request()) {
            adapter.add_chore(Chore::Refuse(request));
        }
        let receives: Vec<_> = evd.queue.iter().filter_map(|queued| queued.shared_receive).collect();
        Self::destroy(evd);
        receives.into_iter().for_each(SharedReceive::hand_over::<T>);
        Ok(())
    }

    pub fn destroy(evd: Locked<T, Self>) {
        if evd.waiter.is_some() {
            evd.wake_sleepers();
        }
        drop(evd.remove());
    }
}

impl<T: Transport> Locked<T, Evd<T>> {
    pub fn push(&mut self, event: Event) {
        self.enqueue(event, None);
        self.announce();
    }

    /// Tells the waiter, or else the CNO, that there are events.
    fn announce(&mut self) {
        match (&self.waiter, &self.cno) {
            (Some(waiter), _) if waiter.asleep && self.queued() >= waiter.threshold => self.wake_sleepers(),
            (None, Some(cno)) if self.enabled && !self.queue.is_empty() => Cno::<T>::trigger(cno, self.outlet.handle),
            _ => {}
        }
    }

    pub fn post_software_event(&mut self, pointer: DAT_PVOID) -> Result<()> {
        require(self.outlet.flags & DAT_EVD_SOFTWARE_FLAG != 0, Error::handle(DAT_INVALID_HANDLE1))?;
        require(self.queued() < self.length, Error::new(DAT_QUEUE_FULL, DAT_NO_SUBTYPE))?;
        let mut event = Event::new(DAT_SOFTWARE_EVENT);
        event.0.event_data.software_event_data = DAT_SOFTWARE_EVENT_DATA { pointer };
        self.push(event);
        Ok(())
    }

    /// The EVD's length is the backlog of its service points.
    pub fn admit_request(&mut self) -> bool {
        let room = self.queued_requests < self.length;
        if !room {
            self.report_overflow("connection requests are refused until it is read; make it longer");
        }
        room
    }

    /// Asynchronous events come from outside, so their number needs a limit of its own.
    pub fn push_asynchronous(&mut self, event: Event) {
        const LEAST_BACKLOG: u32 = 4096;
        if self.queued() < self.length.max(LEAST_BACKLOG) {
            self.push(event);
        } else {
            self.report_overflow("further asynchronous events are dropped until it is read");
        }
    }

    /// For work that is posted after its connection ended.
    pub fn push_flushed(&mut self, event: Event) -> Result<()> {
        require(self.queued() < self.backlog_limit(), Error::resources(DAT_RESOURCE_MEMORY))?;
        self.push(event);
        Ok(())
    }

    pub fn resize(&mut self, length: DAT_COUNT) -> Result<()> {
        let length = Evd::check_length(&self.outlet.adapter, length)?;
        let threshold = self.waiter.as_ref().map_or(0, |waiter| waiter.threshold);
        require(threshold <= length, Error::state(DAT_INVALID_STATE_EVD_WAITER))?;
        if length < self.length {
            self.absorb(length + 1);
            self.announce();
            require(self.queued() <= length, Error::state(DAT_INVALID_STATE_EVD_IN_USE))?;
        }
        let more = length.saturating_sub(self.queued()) as usize;
        self.queue.try_reserve_exact(more).map_err(|_| Error::resources(DAT_RESOURCE_MEMORY))?;
        self.grow_completions(length)?;
        self.length = length;
        Ok(())
    }
}
