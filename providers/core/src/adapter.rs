//! Interface adapters: what all objects of one open share, and how it opens and closes.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::sync::{Arc, OnceLock};

use dat_api::*;

use crate::agents::Agents;
use crate::arena::{Handle, Locked};
use crate::attributes::NamedAttributes;
use crate::connection::{
    Control, ControlState, datagram::Route, request::ConnectionRequest, service_point::ServicePoint,
};
use crate::connector::{Connector, ConnectorInfo, OpenFailure, Provider};
use crate::counters::AdapterCounters;
use crate::error::require;
use crate::event::Event;
use crate::ffi::RegistryEntry;
use crate::objects::cno::Cno;
use crate::objects::{Kind, endpoint::Endpoint, evd::Evd, lmr::Lmr, rmr::Rmr, srq::Srq, zone::Pz};
use crate::os::Lock;
use crate::site::Site;
use crate::transport::{DeviceInfo, MAX_SEGMENTS, Transport};
use crate::{Address, Error, Result};

/// Work for the event thread, from a place whose locks forbid doing it there.
pub(crate) enum Chore {
    Break(Handle),
    FinishDisconnect(Handle),
    Refuse(Handle),
    Report(Event),
}

pub(crate) struct Adapter<T: Transport> {
    pub entry: &'static RegistryEntry,
    pub address: Address,
    pub connector: ConnectorInfo,
    /// As in [`Provider::NAME`].
    pub provider: &'static str,
    named_attributes: OnceLock<NamedAttributes>,
    pub counters: Arc<AdapterCounters>,
    /// The device's counters when the consumer last started them.
    pub counter_baseline: Lock<BTreeMap<u32, u64>>,
    /// Bound RMRs, by remote key.
    pub windows: Lock<BTreeMap<u32, Handle>>,
    pub chores: Lock<Vec<Chore>>,
    pub agents: Agents,
    handle: AtomicUsize,
    async_evd: AtomicUsize,
    closed: AtomicBool,
    control: std::sync::Mutex<ControlState<T>>,
    pub site: Arc<Site<T>>,
    /// Tells it from the site's other adapters.
    pub seat: u16,
    /// The site's, one step nearer.
    pub transport: Arc<T>,
}

impl<T: Transport> Adapter<T> {
    pub fn new(
        site: Arc<Site<T>>,
        seat: u16,
        provider: &'static str,
        connector: Box<dyn Connector<T>>,
        counters: Arc<AdapterCounters>,
    ) -> Self {
        let info = connector.info();
        Self {
            entry: site.entry,
            address: info.address.labelled(provider),
            connector: info,
            provider,
            named_attributes: OnceLock::new(),
            counters,
            counter_baseline: Lock::default(),
            windows: Lock::default(),
            chores: Lock::default(),
            agents: Agents::default(),
            handle: AtomicUsize::new(0),
            async_evd: AtomicUsize::new(0),
            closed: AtomicBool::new(false),
            control: ControlState::new(connector).into(),
            transport: site.transport.clone(),
            site,
            seat,
        }
    }

    pub fn named_attributes(&self) -> &NamedAttributes {
        self.named_attributes.get_or_init(|| NamedAttributes::new(self.provider, self.device(), &self.connector))
    }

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
        self.site.poller.wake();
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

    fn close(self: &Arc<Self>) {
        self.closed.store(true, SeqCst);
        self.destroy_objects();
        self.agents.stop();
        self.site.leave(self);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// With an asynchronous EVD of this length, if any.
    Work(Option<u32>),
    Query,
}

pub(crate) struct Ia<T: Transport> {
    query_only: bool,
    adapter: Arc<Adapter<T>>,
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
        let shared = Self::open_site(entry).filter(|_| !query_only).and_then(|site| site.share::<P>());
        let adapter = shared.unwrap_or_else(|| Site::open::<P>(entry, query_only))?;
        let handle = T::arena().insert(&adapter, |_| Ok(Self { query_only, adapter: adapter.clone() }));
        let handle = handle.inspect_err(|_| adapter.close());
        let handle = handle.map_err(|error| OpenFailure::refusal("make a handle", error))?;
        adapter.handle.store(handle.0, Relaxed);
        if let Purpose::Work(async_length) = purpose {
            Self::start(&adapter, async_length).inspect_err(|_| _ = Self::close(handle, false))?;
            entry.set_open_adapter(handle);
        }
        crate::statistics::start_traced(&adapter);
        trace!(trace::DEVICE, "opened {} on {}, at {}", entry.name(), adapter.device().name, adapter.address);
        Ok(adapter)
    }

    /// It is found by a handle, so a child of `fork` finds none of its parent's.
    fn open_site(entry: &'static RegistryEntry) -> Option<Arc<Site<T>>> {
        let ia = Self::lock(entry.open_adapter()).ok()?;
        std::ptr::eq(ia.adapter.entry, entry).then(|| ia.adapter.site.clone())
    }

    fn start(adapter: &Arc<Adapter<T>>, async_length: Option<u32>) -> std::result::Result<(), OpenFailure> {
        if let Some(length) = async_length {
            let length = length.clamp(1, adapter.device().max_completions);
            let evd = Evd::insert(adapter, length, None, DAT_EVD_ASYNC_FLAG);
            let evd = evd.map_err(|error| OpenFailure::refusal("make the asynchronous EVD", error))?;
            adapter.async_evd.store(evd.0, Relaxed);
        }
        adapter.site.start()
    }

    pub fn close(handle: Handle, graceful: bool) -> Result<()> {
        let adapter = Self::lock(handle)?.adapter.clone();
        require(!(graceful && adapter.in_use()), Error::state(DAT_INVALID_STATE_IA_IN_USE))?;
        drop(Self::lock(handle)?.remove());
        adapter.close();
        crate::statistics::trace_at_close(&adapter);
        trace!(trace::DEVICE, "closed {}", adapter.entry.name());
        Ok(())
    }
}
