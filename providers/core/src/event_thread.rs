//! The one thread of a site. It makes and ends connections, wakes waiters, and guarantees progress.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use dat_api::*;

use crate::adapter::{Adapter, Chore};
use crate::arena::Handle;
use crate::objects::Kind;
use crate::objects::endpoint::Endpoint;
use crate::objects::evd::Evd;
use crate::os::{Ready, Thread};
use crate::site::Site;
use crate::transport::{Notice, Owner, Transport};

struct Turn {
    for_transport: Vec<Ready>,
    /// Each with its adapter's seat.
    for_connectors: Vec<(u16, Ready)>,
    for_one_connector: Vec<Ready>,
    notices: Vec<Notice>,
}

/// More events than a turn usually has.
const USUAL_TURN: usize = 64;

pub(crate) fn spawn<T: Transport>(site: Arc<Site<T>>) -> std::io::Result<Thread> {
    // With room before the open returns, so that neither the thread's start nor traffic makes the heap grow later.
    let turn = Turn {
        for_transport: Vec::with_capacity(USUAL_TURN),
        for_connectors: Vec::with_capacity(USUAL_TURN),
        for_one_connector: Vec::with_capacity(USUAL_TURN),
        notices: Vec::with_capacity(USUAL_TURN),
    };
    Thread::spawn("dapl-events", move || run(&site, turn))
}

fn run<T: Transport>(site: &Site<T>, mut turn: Turn) {
    trace!(trace::THREAD, "the event thread of {} starts", site.entry.name());
    // Whatever gives it work wakes it.
    let mut timeout = None;
    while !site.is_deserted() {
        site.poller.wait(timeout, &mut turn.for_transport, &mut turn.for_connectors);
        timeout = catch_unwind(AssertUnwindSafe(|| turn.work(site))).unwrap_or_else(|_| {
            trace!(trace::ERROR, "the event thread of {} met an internal error; please report it", site.entry.name());
            for adapter in site.adapters().iter() {
                adapter.report(DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, adapter.handle(), DAT_IA_OTHER_ERROR);
            }
            std::thread::sleep(Duration::from_millis(100));
            None
        });
    }
    trace!(trace::THREAD, "the event thread of {} ends", site.entry.name());
}

impl Turn {
    /// Returns how long the thread may sleep.
    fn work<T: Transport>(&mut self, site: &Site<T>) -> Option<Duration> {
        // Connections first, so that one peer's ESTABLISHED comes before what it did next.
        let deadline = site.adapters().iter().filter_map(|adapter| self.serve_connector(adapter)).min();
        let transport_timeout = site.transport.service(&self.for_transport, &mut self.notices);
        // Asked again, since an adapter may have joined before the port failed.
        let adapters = site.adapters();
        for notice in self.notices.drain(..) {
            adapters.iter().filter(|adapter| concerns(notice, adapter)).for_each(|adapter| act_on(adapter, notice));
        }
        for adapter in adapters.iter() {
            let chores = std::mem::take(&mut *adapter.chores.lock());
            chores.into_iter().for_each(|chore| carry_out(adapter, chore));
        }
        let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        timeout.into_iter().chain(transport_timeout).min()
    }

    fn serve_connector<T: Transport>(&mut self, adapter: &Arc<Adapter<T>>) -> Option<Instant> {
        let its_own = self.for_connectors.iter().filter(|(seat, _)| *seat == adapter.seat);
        self.for_one_connector.clear();
        self.for_one_connector.extend(its_own.map(|(_, ready)| *ready));
        adapter.control().service(&self.for_one_connector)
    }
}

fn concerns<T: Transport>(notice: Notice, adapter: &Adapter<T>) -> bool {
    match notice {
        Notice::Completions(Owner(object))
        | Notice::CompletionsOverflowed(Owner(object))
        | Notice::QueuePairFailed(Owner(object), _)
        | Notice::PeerClosed(Owner(object), _)
        | Notice::SharedQueueLow(Owner(object))
        | Notice::SharedQueueFailed(Owner(object)) => T::arena().belongs_to(Handle(object), adapter),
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
            let mut control = adapter.control();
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

fn carry_out<T: Transport>(adapter: &Arc<Adapter<T>>, chore: Chore) {
    match chore {
        Chore::Break(endpoint) => {
            let mut control = adapter.control();
            if Endpoint::<T>::lock(endpoint).is_ok_and(|endpoint| endpoint.failed) {
                control.end(endpoint, DAT_CONNECTION_EVENT_BROKEN, &[]);
            }
        }
        Chore::FinishDisconnect(endpoint) => adapter.control().finish_if_drained(endpoint),
        Chore::Refuse(request) => adapter.control().refuse(request),
        Chore::Report(event) => adapter.report_now(event),
    }
}
