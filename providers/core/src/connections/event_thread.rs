//! The one thread of a device context. It makes and ends connections, wakes waiters, and guarantees progress.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use dapl_os::{Lock, Ready, Thread};
use dat_api::*;

use super::control::Control;
use crate::handles::{Handle, Kind};
use crate::objects::endpoint::Endpoint;
use crate::objects::evd::Evd;
use crate::seams::transport::{Notice, Owner, Transport};
use crate::shared::adapter::{Adapter, Deferred, DeviceContext};

/// Whose a descriptor is: the transport's, or the connector's of the adapter with that index.
pub(crate) const TRANSPORT: u16 = 1;
pub(crate) const FIRST_ADAPTER: u16 = 2;
/// The owner and the token of the board's inbox.
pub(crate) const INBOX: (u16, u64) = (0, 1);

/// It runs for as long as it has adapters.
pub(crate) struct EventThread<T: Transport> {
    /// Replaced on a change, so that the thread goes through it with no lock and no allocation.
    adapters: Lock<Arc<[Arc<Adapter<T>>]>>,
    pub context: Arc<DeviceContext<T>>,
}

impl<T: Transport> EventThread<T> {
    pub fn new(context: DeviceContext<T>) -> Arc<Self> {
        Arc::new(Self { adapters: Lock::default(), context: Arc::new(context) })
    }

    pub fn adapters(&self) -> Arc<[Arc<Adapter<T>>]> {
        self.adapters.lock().clone()
    }

    pub fn set_adapters(&self, mut adapters: Arc<[Arc<Adapter<T>>]>) {
        std::mem::swap(&mut *self.adapters.lock(), &mut adapters);
    }

    pub fn spawn(self: &Arc<Self>) -> std::io::Result<Thread> {
        // With room before the open returns, so that neither the thread's start nor traffic makes the heap grow later.
        let this = self.clone();
        let lists = (Vec::with_capacity(64), Vec::with_capacity(64), Vec::with_capacity(64));
        Thread::spawn(c"dapl-events", move || this.run(lists))
    }

    fn run(&self, (mut ready, mut own, mut notices): (Vec<(u16, Ready)>, Vec<Ready>, Vec<Notice>)) {
        let name = &self.context.entry.name;
        trace!(trace::THREAD, "the event thread of {name} starts");
        // Whatever gives it work wakes it.
        let mut timeout = None;
        while !self.adapters().is_empty() {
            self.context.poller.wait(timeout, &mut ready);
            timeout =
                catch_unwind(AssertUnwindSafe(|| self.turn(&ready, &mut own, &mut notices))).unwrap_or_else(|_| {
                    trace!(trace::ERROR, "the event thread of {name} met an internal error; please report it");
                    for adapter in self.adapters().iter() {
                        adapter.report(DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, adapter.handle(), DAT_IA_OTHER_ERROR);
                    }
                    std::thread::sleep(Duration::from_millis(100));
                    None
                });
        }
        trace!(trace::THREAD, "the event thread of {name} ends");
    }

    /// Returns how long the thread may sleep.
    fn turn(&self, ready: &[(u16, Ready)], own: &mut Vec<Ready>, notices: &mut Vec<Notice>) -> Option<Duration> {
        if ready.iter().any(|(owner, it)| (*owner, it.token) == INBOX) {
            self.context.board.read_inbox();
        }
        // Connections first, so that one peer's ESTABLISHED comes before what it did next.
        let serve = |adapter: &Arc<Adapter<T>>| Control::of(adapter).service(select(ready, adapter.index, own));
        let deadline = self.adapters().iter().filter_map(serve).min();
        self.hand_out(notices);
        let transport_timeout = self.context.transport.service(select(ready, TRANSPORT, own), notices);
        // A peer may have confirmed another connection since `ready` was drawn up, and before it hung up this one. So
        // the notices wait for the connections' next turn.
        if notices.iter().any(|notice| matches!(notice, Notice::PeerClosed(..))) {
            return Some(Duration::ZERO);
        }
        self.hand_out(notices);
        for adapter in self.adapters().iter() {
            let deferred = std::mem::take(&mut *adapter.deferred.lock());
            for work in deferred {
                carry_out(adapter, work);
            }
        }
        let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        timeout.into_iter().chain(transport_timeout).min()
    }

    fn hand_out(&self, notices: &mut Vec<Notice>) {
        if notices.is_empty() {
            return;
        }
        // Asked afresh, since an adapter may have joined before the port failed.
        let adapters = self.adapters();
        for notice in notices.drain(..) {
            for adapter in adapters.iter().filter(|adapter| concerns(notice, adapter)) {
                act_on(adapter, notice);
            }
        }
    }
}

fn select<'a>(ready: &[(u16, Ready)], owner: u16, own: &'a mut Vec<Ready>) -> &'a [Ready] {
    own.clear();
    own.extend(ready.iter().filter(|it| it.0 == owner).map(|it| it.1));
    own
}

fn concerns<T: Transport>(notice: Notice, adapter: &Adapter<T>) -> bool {
    match notice {
        Notice::Completions(Owner(object))
        | Notice::CompletionsOverflowed(Owner(object))
        | Notice::QueuePairFailed(Owner(object), _)
        | Notice::PeerClosed(Owner(object), _)
        | Notice::SharedQueueLow(Owner(object))
        | Notice::SharedQueueFailed(Owner(object)) => adapter.group.has(Handle(object)),
        Notice::PortDown | Notice::DeviceFailed => true,
    }
}

fn act_on<T: Transport>(adapter: &Arc<Adapter<T>>, notice: Notice) {
    trace!(trace::CALLBACK, "{notice:x?}");
    match notice {
        Notice::Completions(Owner(evd)) => Evd::<T>::refresh(Handle(evd)),
        Notice::CompletionsOverflowed(Owner(evd)) => {
            let length = Evd::<T>::lock(Handle(evd)).map_or(0, |evd| evd.length);
            let limit = adapter.device().max_completions;
            trace!(trace::ERROR, "EVD {evd:#x} overflowed: it asked for {length} events, and the limit is {limit}");
            adapter.counters.count(DCNT_IA_ASYNC_CQ_ERROR);
            adapter.report(DAT_ASYNC_ERROR_EVD_OVERFLOW, Handle(evd), DAT_EVD_OVERFLOW_ERROR);
        }
        Notice::QueuePairFailed(Owner(endpoint), number) | Notice::PeerClosed(Owner(endpoint), number) => {
            let mut control = Control::of(adapter);
            let Ok(mut locked) = Endpoint::<T>::lock(Handle(endpoint)) else { return };
            // The endpoint may have been reset since.
            if locked.halted || locked.queue_pair().map(T::queue_number) != Ok(number) {
                return;
            }
            if matches!(notice, Notice::QueuePairFailed(..)) {
                adapter.counters.count(DCNT_IA_ASYNC_QP_ERROR);
                locked.failed = true;
            }
            drop(locked);
            control.end(Handle(endpoint), DAT_CONNECTION_EVENT_DISCONNECTED, &[]);
        }
        Notice::SharedQueueLow(Owner(srq)) => adapter.report_low_watermark(Handle(srq)),
        Notice::SharedQueueFailed(Owner(srq)) => {
            adapter.report(DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, Handle(srq), DAT_SRQ_OTHER_ERROR);
        }
        Notice::PortDown => adapter.report(DAT_ASYNC_ERROR_IA_CATASTROPHIC, adapter.handle(), DAT_IA_OTHER_ERROR),
        Notice::DeviceFailed => {
            adapter.report(DAT_ASYNC_ERROR_IA_CATASTROPHIC, adapter.handle(), DAT_IA_CATASTROPHIC_ERROR);
        }
    }
}

fn carry_out<T: Transport>(adapter: &Arc<Adapter<T>>, work: Deferred) {
    match work {
        Deferred::Break(endpoint) => {
            let mut control = Control::of(adapter);
            if Endpoint::<T>::lock(endpoint).is_ok_and(|endpoint| endpoint.failed) {
                control.end(endpoint, DAT_CONNECTION_EVENT_BROKEN, &[]);
            }
        }
        Deferred::FinishDisconnect(endpoint) => Control::of(adapter).finish_if_drained(endpoint),
        Deferred::Refuse(request) => Control::of(adapter).refuse(request),
        Deferred::Report(event) => Evd::deliver_asynchronous(adapter, event),
    }
}
