//! Which adapters share a device context and its event thread, so that a further open is cheap.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use dapl_os::{Lock, Poller, Thread};
use dat_api::settings::{self, Snapshot};

use crate::connections::event_thread::{EventThread, FIRST_ADAPTER, INBOX, TRANSPORT};
use crate::seams::connector::{Connectors, OpenFailure, Opened, Opening, Provider};
use crate::seams::status::Board;
use crate::seams::transport::Transport;
use crate::shared::adapter::{Adapter, DeviceContext, MAX_MARKERS};
use crate::shared::entry::RegistryEntry;
use crate::shared::gate::Gate;

/// Bounds the thread's work at each turn. A further adapter gets a new context.
const MAX_ADAPTERS: usize = 64;

pub(super) struct Sharing<T: Transport> {
    settings: Snapshot,
    state: Lock<State<T>>,
    events: Arc<EventThread<T>>,
}

struct State<T: Transport> {
    connectors: Box<dyn Connectors<T>>,
    last_index: u16,
    thread: Option<Thread>,
}

type Admission<T> = Result<(Arc<Adapter<T>>, Arc<Sharing<T>>), OpenFailure>;

impl<T: Transport> Sharing<T> {
    /// Opens a new context, and gives its first adapter.
    pub fn open<P: Provider<Transport = T>>(entry: &'static RegistryEntry, query_only: bool) -> Admission<T> {
        let poller = Poller::new().map_err(|it| OpenFailure::shortage("make an event queue", dapl_os::explain(&it)))?;
        let settings = Snapshot::take();
        let Opened { transport, connectors } = P::open(&entry.params, query_only)?;
        let device_depth = transport.info().max_queue_depth.saturating_sub(MAX_MARKERS);
        let max_queue_depth =
            settings::WR_MAX.given().map_or(device_depth, |most| most.min(device_depth.into()) as u32);
        let watcher = (!query_only).then(|| (poller.watcher(INBOX.0), INBOX.1));
        let board = Board::new(&entry.name, P::NAME, &transport.info().name, watcher)
            .map_err(|it| OpenFailure::shortage("map memory", dapl_os::explain(&it)))?;
        let events =
            EventThread::new(DeviceContext { entry, provider: P::NAME, max_queue_depth, poller, transport, board });
        let state = Lock::new(State { connectors, last_index: 0, thread: None });
        let sharing = Arc::new(Self { settings, state, events });
        sharing.admit(&mut sharing.state.lock(), query_only)
    }

    /// Gives a further adapter, unless a new open would find something else than the first did.
    pub fn share(self: &Arc<Self>) -> Option<Admission<T>> {
        let mut state = self.state.lock();
        let has_room = state.thread.is_some() && self.events.adapters().len() < MAX_ADAPTERS;
        let is_current = || self.settings == Snapshot::take() && state.connectors.are_current();
        (has_room && is_current()).then(|| self.admit(&mut state, false))
    }

    fn admit(self: &Arc<Self>, state: &mut State<T>, query_only: bool) -> Admission<T> {
        let context = &self.events.context;
        let others = self.events.adapters();
        // In turn, so that news of a closed adapter's descriptor never reaches a new one.
        let mut indices = (1..=u16::MAX).map(|step| state.last_index.wrapping_add(step));
        let is_free = |index: &u16| *index >= FIRST_ADAPTER && others.iter().all(|it| it.index != *index);
        state.last_index = indices.find(is_free).unwrap_or_default();
        let watcher = context.poller.watcher(state.last_index);
        let counters = Arc::default();
        let mut connector = state.connectors.make(Opening { query_only, watcher, counters: Arc::clone(&counters) })?;
        let gate = Gate::new(&mut *connector, context.provider)?;
        let adapter = Arc::new(Adapter::new(context.clone(), state.last_index, connector, gate, counters));
        self.events.set_adapters(others.iter().chain([&adapter]).cloned().collect());
        Ok((adapter, self.clone()))
    }

    /// Starts the thread, unless it runs.
    pub fn start(&self) -> Result<(), OpenFailure> {
        let mut state = self.state.lock();
        let context = &self.events.context;
        if state.thread.is_none() {
            let watched = context.transport.start(context.poller.watcher(TRANSPORT));
            watched.map_err(|error| OpenFailure::refusal("watch the device", error))?;
            state.thread = Some(self.events.spawn().map_err(|error| OpenFailure::shortage("start a thread", error))?);
        }
        Ok(())
    }

    /// The last adapter to leave waits for the thread's end.
    pub fn leave(&self, adapter: &Adapter<T>) {
        let mut state = self.state.lock();
        let context = &self.events.context;
        self.events
            .set_adapters(self.events.adapters().iter().filter(|it| it.index != adapter.index).cloned().collect());
        if let Some(other) = self.events.adapters().first() {
            let _ = context.entry.open_adapter.compare_exchange(adapter.handle().0, other.handle().0, Relaxed, Relaxed);
        } else if let Some(thread) = state.thread.take() {
            context.poller.wake();
            thread.join();
        }
    }
}
