//! The one thread of an adapter. It makes and ends connections, wakes waiters, and guarantees progress.

use std::os::unix::thread::JoinHandleExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use dat_api::*;

use crate::adapter::{Adapter, Chore};
use crate::arena::Handle;
use crate::objects::Kind;
use crate::objects::endpoint::Endpoint;
use crate::objects::evd::Evd;
use crate::os::Ready;
use crate::transport::{Notice, Owner, Transport};

/// The thread starts with every signal blocked: they belong to the consumer's threads.
pub(crate) fn spawn<T: Transport>(adapter: Arc<Adapter<T>>) -> std::io::Result<JoinHandle<()>> {
    // SAFETY: an empty set is all zeros, and each call gets valid sets.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let thread = std::thread::Builder::new().name("dapl-events".into()).spawn(move || run(&adapter));
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        thread
    }
}

pub(crate) fn is_current(thread: &JoinHandle<()>) -> bool {
    // SAFETY: the call has no requirements.
    thread.as_pthread_t() == unsafe { libc::pthread_self() }
}

struct Turn {
    for_transport: Vec<Ready>,
    for_connector: Vec<Ready>,
    notices: Vec<Notice>,
}

/// More events than a turn usually has.
const USUAL_TURN: usize = 64;

fn run<T: Transport>(adapter: &Arc<Adapter<T>>) {
    trace!(trace::THREAD, "the event thread of {} starts", adapter.entry.name());
    // With room from the start, so that traffic makes this thread allocate nothing.
    let ready = || Vec::with_capacity(USUAL_TURN);
    let mut turn = Turn { for_transport: ready(), for_connector: ready(), notices: Vec::with_capacity(USUAL_TURN) };
    while !adapter.is_closed() {
        let timeout = catch_unwind(AssertUnwindSafe(|| turn.work(adapter))).unwrap_or_else(|_| {
            trace!(
                trace::ERROR,
                "the event thread of {} met an internal error; please report it",
                adapter.entry.name()
            );
            adapter.report(DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, adapter.handle(), DAT_IA_OTHER_ERROR);
            std::thread::sleep(Duration::from_millis(100));
            None
        });
        adapter.poller.wait(timeout, &mut turn.for_transport, &mut turn.for_connector);
    }
    trace!(trace::THREAD, "the event thread of {} ends", adapter.entry.name());
}

impl Turn {
    /// Returns how long the thread may sleep.
    fn work<T: Transport>(&mut self, adapter: &Arc<Adapter<T>>) -> Option<Duration> {
        // Connections first, so that one peer's ESTABLISHED comes before what it did next.
        let deadline = adapter.control().service(&self.for_connector);
        let transport_timeout = adapter.transport.service(&self.for_transport, &mut self.notices);
        self.notices.drain(..).for_each(|notice| act_on(adapter, notice));
        let chores = std::mem::take(&mut *adapter.chores.lock());
        chores.into_iter().for_each(|chore| carry_out(adapter, chore));
        let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        timeout.into_iter().chain(transport_timeout).min()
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
        Chore::CallAgent(agent, evd) if !adapter.is_closed() => agent.call(evd),
        Chore::CallAgent(..) => {}
        Chore::Report(event) => adapter.report_now(event),
    }
}
