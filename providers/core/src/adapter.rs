//! Interface adapters: what all objects of one open share, and how it opens and closes.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::thread::JoinHandle;

use dat_api::*;

use crate::arena::{Handle, Locked};
use crate::attributes::NamedAttributes;
use crate::connection::{
    Control, ControlState, datagram::Route, request::ConnectionRequest, service_point::ServicePoint,
};
use crate::connector::{ConnectorInfo, OpenFailure, Opened, Opening, Provider};
use crate::counters::AdapterCounters;
use crate::error::require;
use crate::event::Event;
use crate::ffi::RegistryEntry;
use crate::objects::cno::{Agent, Cno};
use crate::objects::work_queue::MAX_MARKERS;
use crate::objects::{Kind, endpoint::Endpoint, evd::Evd, lmr::Lmr, rmr::Rmr, srq::Srq, zone::Pz};
use crate::os::{self, Lock, Poller};
use crate::transport::{DeviceInfo, MAX_SEGMENTS, Transport};
use crate::{Address, Error, Result, event_thread};

/// Work for the event thread, from a place whose locks forbid doing it there.
pub(crate) enum Chore {
    Break(Handle),
    FinishDisconnect(Handle),
    Refuse(Handle),
    CallAgent(Agent, Handle),
    Report(Event),
}

pub(crate) struct Adapter<T: Transport> {
    pub entry: &'static RegistryEntry,
    pub address: Address,
    pub connector: ConnectorInfo,
    pub max_queue_depth: u32,
    pub named_attributes: NamedAttributes,
    pub counters: Arc<AdapterCounters>,
    /// The device's counters when the consumer last started them.
    pub counter_baseline: Lock<HashMap<u32, u64>>,
    /// Bound RMRs, by remote key.
    pub windows: Lock<HashMap<u32, Handle>>,
    pub chores: Lock<Vec<Chore>>,
    pub poller: Arc<Poller>,
    handle: AtomicUsize,
    async_evd: AtomicUsize,
    closed: AtomicBool,
    control: std::sync::Mutex<ControlState<T>>,
    pub transport: T,
}

impl<T: Transport> Adapter<T> {
    pub fn handle(&self) -> Handle {
        Handle(self.handle.load(Relaxed))
    }

    pub fn async_evd(&self) -> Handle {
        Handle(self.async_evd.load(Relaxed))
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    #[inline(always)]
    pub fn device(&self) -> &DeviceInfo {
        self.transport.info()
    }

    pub fn max_segments(&self) -> u32 {
        self.device().max_segments.min(MAX_SEGMENTS as u32)
    }

    pub fn max_shared_segments(&self) -> u32 {
        self.device().max_shared_segments.min(MAX_SEGMENTS as u32)
    }

    pub fn comm(&self) -> DAT_COMM {
        DAT_COMM { domain: self.address.family(), type_: libc::SOCK_STREAM, protocol: libc::IPPROTO_TCP }
    }

    /// It is held across system calls, so waiters sleep.
    pub fn control<'a>(self: &'a Arc<Self>) -> Control<'a, T> {
        Control::new(self, self.control.lock().unwrap_or_else(std::sync::PoisonError::into_inner))
    }

    pub fn add_chore(&self, chore: Chore) {
        self.chores.lock().push(chore);
        self.poller.wake();
    }

    /// Posts an asynchronous event soon. Any lock may be held.
    pub fn report(&self, number: DAT_EVENT_NUMBER, subject: Handle, reason: u32) {
        self.add_chore(Chore::Report(Event::asynchronous(number, subject, reason)));
    }

    /// No object may be locked.
    pub fn report_now(&self, event: Event) {
        self.counters.count(DCNT_IA_ASYNC_ERROR);
        if let Ok(mut evd) = Evd::<T>::lock(self.async_evd()) {
            evd.push_asynchronous(event);
        }
    }

    /// DAT gives this event a reason, but no number of its own.
    pub fn report_low_watermark(&self, srq: Handle) {
        trace!(trace::SRQ, "SRQ {:#x} is below its low watermark", srq.0);
        self.report(DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, srq, DAT_SRQ_LOW_WATERMARK_EVENT);
    }

    fn each<K: Kind<T>>(&self, mut action: impl FnMut(Locked<T, K>)) {
        T::arena().handles_of::<K>(self).into_iter().filter_map(|handle| K::lock(handle).ok()).for_each(&mut action);
    }

    fn has<K: Kind<T>>(&self) -> bool {
        !T::arena().handles_of::<K>(self).is_empty()
    }

    /// Whether the consumer still has objects. RMRs, LMRs and SRQs keep a zone, so they need no look of their own.
    fn in_use(&self) -> bool {
        let mut endpoints = false;
        self.each::<Endpoint<T>>(|it| endpoints |= it.state() != DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING);
        let evds = T::arena().handles_of::<Evd<T>>(self).into_iter().any(|evd| evd != self.async_evd());
        endpoints || evds || self.has::<Pz<T>>() || self.has::<Cno<T>>()
    }

    /// Ends every object, users first.
    fn destroy_objects(self: &Arc<Self>) {
        let mut control = self.control();
        for request in T::arena().handles_of::<ConnectionRequest<T>>(self) {
            control.refuse(request);
        }
        for point in T::arena().handles_of::<ServicePoint<T>>(self) {
            let _ = control.free_service_point(point);
        }
        for endpoint in T::arena().handles_of::<Endpoint<T>>(self) {
            control.destroy_endpoint(endpoint);
        }
        control.close();
        self.each::<Rmr<T>>(|rmr| drop(rmr.remove()));
        self.each::<Lmr<T>>(|lmr| drop(lmr.remove()));
        self.each::<Srq<T>>(|srq| drop(srq.remove()));
        self.each::<Route<T>>(|route| drop(route.remove()));
        self.each(Evd::destroy);
        self.each(Cno::destroy);
        self.each::<Pz<T>>(|pz| drop(pz.remove()));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// With an asynchronous EVD of this length, if any.
    Work(Option<u32>),
    Query,
}

pub(crate) struct Ia<T: Transport> {
    thread: Option<JoinHandle<()>>,
    query_only: bool,
    adapter: Arc<Adapter<T>>,
}

fn shortage(what: &str, cause: impl std::fmt::Display) -> OpenFailure {
    OpenFailure {
        status: Error::resources(DAT_RESOURCE_MEMORY).0,
        absent: false,
        cause: format!("cannot {what}: {cause}"),
    }
}

impl<T: Transport> Ia<T> {
    /// The adapter of a handle that may make objects.
    pub fn adapter(handle: Handle) -> Result<Arc<Adapter<T>>> {
        let ia = Self::lock(handle)?;
        require(!ia.query_only, Error::handle(DAT_INVALID_HANDLE_IA))?;
        Ok(ia.adapter.clone())
    }

    pub fn adapter_to_query(&self) -> Arc<Adapter<T>> {
        self.adapter.clone()
    }

    pub fn open<P: Provider<Transport = T>>(
        entry: &'static RegistryEntry,
        purpose: Purpose,
    ) -> std::result::Result<Arc<Adapter<T>>, OpenFailure> {
        let query_only = purpose == Purpose::Query;
        let poller = Poller::new().map_err(|error| shortage("make an event queue", os::explain(&error)))?;
        let counters = Arc::new(AdapterCounters::default());
        let opening =
            Opening { params: &entry.params, query_only, watcher: poller.for_connector(), counters: counters.clone() };
        let Opened { transport, connector } = P::open(opening)?;
        let info = connector.info();
        let device_depth = transport.info().max_queue_depth.saturating_sub(MAX_MARKERS);
        let adapter = Arc::new(Adapter {
            entry,
            address: info.address.labelled(P::NAME),
            connector: info,
            max_queue_depth: settings::WR_MAX.given().map_or(device_depth, |most| most.min(device_depth.into()) as u32),
            named_attributes: NamedAttributes::new(P::NAME, transport.info(), &info),
            counters,
            counter_baseline: Lock::default(),
            windows: Lock::default(),
            chores: Lock::default(),
            poller,
            handle: AtomicUsize::new(0),
            async_evd: AtomicUsize::new(0),
            closed: AtomicBool::new(false),
            control: ControlState::new(connector).into(),
            transport,
        });
        let failed = |what, error: Error| OpenFailure { status: error.0, ..shortage(what, describe(error.0)) };
        let handle = T::arena().insert(&adapter, |_| Ok(Self { thread: None, query_only, adapter: adapter.clone() }));
        let handle = handle.map_err(|error| failed("make a handle", error))?;
        adapter.handle.store(handle.0, Relaxed);
        let start = || {
            let Purpose::Work(async_length) = purpose else { return Ok(()) };
            if let Some(length) = async_length {
                let length = length.clamp(1, adapter.device().max_completions);
                let evd = Evd::insert(&adapter, length, None, DAT_EVD_ASYNC_FLAG);
                adapter.async_evd.store(evd.map_err(|error| failed("make the asynchronous EVD", error))?.0, Relaxed);
            }
            adapter
                .transport
                .start(adapter.poller.for_transport())
                .map_err(|error| failed("watch the device", error))?;
            let thread = event_thread::spawn(adapter.clone()).map_err(|error| shortage("start a thread", error))?;
            Self::lock(handle).map(|mut ia| ia.thread = Some(thread)).map_err(|error| failed("keep the handle", error))
        };
        start().inspect_err(|_| _ = Self::close(handle, false))?;
        crate::statistics::start_traced(&adapter);
        trace!(trace::DEVICE, "opened {} on {}, at {}", entry.name(), adapter.device().name, adapter.address);
        Ok(adapter)
    }

    pub fn close(handle: Handle, graceful: bool) -> Result<()> {
        let adapter = Self::lock(handle)?.adapter.clone();
        require(!(graceful && adapter.in_use()), Error::state(DAT_INVALID_STATE_IA_IN_USE))?;
        let mut ia = Self::lock(handle)?;
        let thread = ia.thread.take();
        drop(ia.remove());
        adapter.closed.store(true, SeqCst);
        adapter.poller.wake();
        adapter.destroy_objects();
        // A CNO's agent runs on the event thread, and may close the adapter.
        if let Some(thread) = thread.filter(|thread| !event_thread::is_current(thread)) {
            let _ = thread.join();
        }
        crate::statistics::trace_at_close(&adapter);
        trace!(trace::DEVICE, "closed {}", adapter.entry.name());
        Ok(())
    }
}
