//! An opened device and its event thread. Adapters of one entry share them if the provider can, so that a
//! further open is cheap.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use dat_api::settings::{self, Snapshot};

use crate::adapter::Adapter;
use crate::connector::{Connectors, OpenFailure, Opened, Opening, Provider};
use crate::event_thread;
use crate::ffi::RegistryEntry;
use crate::objects::work_queue::MAX_MARKERS;
use crate::os::{self, Poller, Thread};
use crate::transport::Transport;

/// Bounds the thread's work at each turn. A further adapter gets a new site.
const MAX_ADAPTERS: usize = 64;

pub(crate) struct Site<T: Transport> {
    pub entry: &'static RegistryEntry,
    settings: Snapshot,
    pub max_queue_depth: u32,
    pub poller: Arc<Poller>,
    /// The last adapter has left.
    deserted: AtomicBool,
    /// It is held across system calls, so waiters sleep.
    state: Mutex<State<T>>,
    pub transport: Arc<T>,
}

struct State<T: Transport> {
    connectors: Box<dyn Connectors<T>>,
    /// Copied on a change while the thread goes through it, so that the thread never allocates for that.
    adapters: Arc<Vec<Arc<Adapter<T>>>>,
    last_seat: u16,
    thread: Option<Thread>,
}

type Admission<T> = Result<Arc<Adapter<T>>, OpenFailure>;

impl<T: Transport> Site<T> {
    /// Opens a new site, and gives its first adapter.
    pub fn open<P: Provider<Transport = T>>(entry: &'static RegistryEntry, query_only: bool) -> Admission<T> {
        let poller =
            Poller::new().map_err(|error| OpenFailure::shortage("make an event queue", os::explain(&error)))?;
        let settings = Snapshot::take();
        let Opened { transport, connectors } = P::open(&entry.params, query_only)?;
        let device_depth = transport.info().max_queue_depth.saturating_sub(MAX_MARKERS);
        let max_queue_depth =
            settings::WR_MAX.given().map_or(device_depth, |most| most.min(device_depth.into()) as u32);
        let state = Mutex::new(State { connectors, adapters: Arc::default(), last_seat: 0, thread: None });
        let site = Arc::new(Self {
            entry,
            settings,
            max_queue_depth,
            poller,
            deserted: false.into(),
            state,
            transport: Arc::new(transport),
        });
        site.admit::<P>(&mut site.state(), query_only)
    }

    /// Gives a further adapter, unless a new open would find something else than the first did.
    pub fn share<P: Provider<Transport = T>>(self: &Arc<Self>) -> Option<Admission<T>> {
        let mut state = self.state();
        let has_room = state.thread.is_some() && state.adapters.len() < MAX_ADAPTERS;
        let is_current = || self.settings == Snapshot::take() && state.connectors.are_current();
        (has_room && is_current()).then(|| self.admit::<P>(&mut state, false))
    }

    fn state(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn admit<P: Provider<Transport = T>>(self: &Arc<Self>, state: &mut State<T>, query_only: bool) -> Admission<T> {
        // In turn, so that news of a closed adapter's descriptor never reaches a new one.
        let mut seats = Poller::seats_after(state.last_seat);
        state.last_seat = seats.find(|seat| state.adapters.iter().all(|it| it.seat != *seat)).unwrap_or_default();
        let (watcher, counters) = (self.poller.for_connector(state.last_seat), Arc::default());
        let connector = state.connectors.make(Opening { query_only, watcher, counters: Arc::clone(&counters) })?;
        let adapter = Arc::new(Adapter::new(self.clone(), state.last_seat, P::NAME, connector, counters));
        Arc::make_mut(&mut state.adapters).push(adapter.clone());
        Ok(adapter)
    }

    /// Starts the thread, unless it runs.
    pub fn start(self: &Arc<Self>) -> Result<(), OpenFailure> {
        let mut state = self.state();
        if state.thread.is_none() {
            let watched = self.transport.start(self.poller.for_transport());
            watched.map_err(|error| OpenFailure::refusal("watch the device", error))?;
            let thread = event_thread::spawn(self.clone());
            state.thread = Some(thread.map_err(|error| OpenFailure::shortage("start a thread", error))?);
        }
        Ok(())
    }

    /// The last adapter to leave waits for the thread's end.
    pub fn leave(&self, adapter: &Adapter<T>) {
        let mut state = self.state();
        Arc::make_mut(&mut state.adapters).retain(|other| other.seat != adapter.seat);
        if let Some(other) = state.adapters.first() {
            return self.entry.replace_open_adapter(adapter.handle(), other.handle());
        }
        let thread = state.thread.take();
        drop(state);
        self.deserted.store(true, SeqCst);
        if let Some(thread) = thread {
            self.poller.wake();
            thread.join();
        }
    }

    pub fn adapters(&self) -> Arc<Vec<Arc<Adapter<T>>>> {
        self.state().adapters.clone()
    }

    pub fn is_deserted(&self) -> bool {
        self.deserted.load(SeqCst)
    }
}
