//! Stands between a queue pair and its driver on the devices whose posts need changing: iWARP's and Intel's.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use dapl_core::transport::Remote;
use dat_api::trace;

use super::chain::Chain;
use super::credit::{Credit, MAX_COUNTED};
use super::driver::{DriverQueuePair, Receive};
use super::order::Order;
use super::stalls::Stalls;
use super::work::{OWN, Work};
use crate::sys::*;

/// Soft-iWARP's passive side overlooks what comes just after its reply, until more comes. So the first word is repeated.
const REPEAT_PAUSE: Duration = Duration::from_millis(20);

pub(crate) struct Filter {
    pub(super) driver: DriverQueuePair,
    order: Option<(Arc<Order>, Arc<Chain>)>,
    /// On iWARP.
    stream: Option<Mutex<Stream>>,
    stalls: Arc<Stalls<Filter>>,
}

struct Stream {
    credit: Credit,
    /// Whether we may send at all.
    started: bool,
    /// The peer's credit byte, if it is one of ours.
    peer: Option<Remote>,
    /// When to say the first word again, if the peer has not answered by then.
    repeat_at: Option<Instant>,
    /// The first request that had to wait, and all after it.
    held: VecDeque<Work>,
    /// While it is, the error state would reset it.
    is_open: bool,
}

impl Stream {
    fn admits(&mut self, opcode: ibv_wr_opcode) -> bool {
        self.started && (opcode != IBV_WR_SEND || self.credit.spend())
    }
}

/// A filter that the event thread can see, for as long as this lives.
pub(super) struct Enrolled(pub Arc<Filter>);

impl Drop for Enrolled {
    fn drop(&mut self) {
        let Self(filter) = self;
        filter.stalls.leave(filter);
        if let Some((_, chain)) = &filter.order {
            chain.forget(filter.driver.number());
        }
    }
}

impl Filter {
    pub(super) fn enrol(
        driver: DriverQueuePair,
        order: Option<(Arc<Order>, Arc<Chain>)>,
        credit: Option<Credit>,
        stalls: &Arc<Stalls<Self>>,
    ) -> Enrolled {
        let stream = credit.map(|credit| {
            let held = VecDeque::with_capacity(MAX_COUNTED as usize);
            Mutex::new(Stream { credit, started: false, peer: None, repeat_at: None, held, is_open: false })
        });
        let filter = Arc::new(Self { driver, order, stream, stalls: stalls.clone() });
        // SAFETY: an `Arc` keeps it in its place, and the result makes it leave before it goes.
        unsafe { stalls.join(&filter) };
        Enrolled(filter)
    }

    /// # Safety
    /// As for `ibv_post_send`.
    #[inline(never)]
    pub(super) unsafe fn post_send(&self, list: *mut ibv_send_wr) -> c_int {
        let mut next = list;
        let mut stream = self.stream();
        while !next.is_null() {
            // SAFETY: the caller vouches for each request.
            let mut work = unsafe { Work::copy(next) };
            next = std::mem::take(&mut work.request.next);
            if let Some(stream) = &mut stream {
                if !work.fit_to_iwarp() {
                    return libc::EINVAL;
                }
                let others_wait = self.submit_held(stream);
                if others_wait || !stream.admits(work.request.opcode) {
                    stream.held.push_back(work);
                    if !others_wait {
                        self.stalls.announce();
                    }
                    continue;
                }
            }
            if let Err(error) = self.submit(&mut work) {
                return error.raw_os_error().unwrap_or(libc::EIO);
            }
        }
        0
    }

    #[inline(never)]
    pub(super) fn post_receive(&self, receive: Receive) -> c_int {
        let result = self.driver.post_receive(receive);
        if result == 0
            && let Some(mut stream) = self.stream()
            && stream.credit.count_receive()
            && stream.peer.is_some()
        {
            self.write_credit(&stream);
        }
        result
    }

    fn stream(&self) -> Option<MutexGuard<'_, Stream>> {
        self.stream.as_ref().map(|stream| stream.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn submit(&self, work: &mut Work) -> io::Result<()> {
        let request = work.for_the_driver();
        let order = self.order.as_ref().map(|(order, _)| order).filter(|_| request.wr_id != OWN);
        if let Some(order) = order {
            let has_keys = request.num_sge > 0 && request.send_flags & IBV_SEND_INLINE == 0;
            order.expect(request.wr_id, request.send_flags & IBV_SEND_SIGNALED != 0, has_keys);
            request.send_flags |= IBV_SEND_SIGNALED;
        }
        // SAFETY: the work is whole, and outlives the call.
        match status(unsafe { self.driver.post_send(request) }) {
            // The stream has closed, and the core flushes the request once it hears of that.
            Err(error) if self.stream.is_some() && error.kind() == io::ErrorKind::NotConnected => Ok(()),
            Err(error) => {
                if let Some(order) = order {
                    order.withdraw_last();
                }
                Err(error)
            }
            Ok(()) => Ok(()),
        }
    }

    /// For a post whose failure no caller would learn of. The end of the connection then tells.
    fn submit_or_stop(&self, work: &mut Work) {
        if let (Err(error), Ok(verbs)) = (self.submit(work), ibverbs()) {
            trace!(trace::EP, "the RDMA device refused a request that was ours or had waited: {error}");
            // SAFETY: the queue pair is live, and the attributes outlive the call.
            unsafe { (verbs.ibv_modify_qp)(self.driver.raw.raw(), &mut crate::port::state(IBV_QPS_ERR), IBV_QP_STATE) };
        }
    }

    /// Returns whether some still wait.
    fn submit_held(&self, stream: &mut Stream) -> bool {
        while let Some(opcode) = stream.held.front().map(|work| work.request.opcode)
            && stream.admits(opcode)
            && let Some(mut work) = stream.held.pop_front()
        {
            self.submit_or_stop(&mut work);
        }
        !stream.held.is_empty()
    }

    /// The event thread's turn. Returns whether some still wait.
    pub(super) fn resume(&self) -> bool {
        let Some(mut stream) = self.stream() else { return false };
        stream.repeat_at = stream.repeat_at.filter(|_| !stream.credit.has_heard());
        if stream.repeat_at.is_some_and(|when| when <= Instant::now()) {
            stream.repeat_at = Some(Instant::now() + REPEAT_PAUSE);
            self.write_credit(&stream);
        }
        self.submit_held(&mut stream) || stream.repeat_at.is_some()
    }

    /// Writes the peer's credit byte, or nothing if it has none.
    fn write_credit(&self, stream: &Stream) {
        self.submit_or_stop(&mut Work::own_write(stream.peer.map(|peer| (peer, stream.credit.word()))));
    }

    /// Where the peer writes its credit. None but on iWARP.
    pub fn place(&self) -> Option<Remote> {
        self.stream().map(|stream| stream.credit.place())
    }

    pub fn has_heard(&self) -> bool {
        self.stream().is_some_and(|stream| stream.credit.has_heard())
    }

    /// From now on we may send. The side that connects always does so at once.
    pub fn start(&self, peer: Option<Remote>, is_active: bool) {
        let Some(mut stream) = self.stream() else { return };
        stream.started = true;
        stream.peer = peer;
        if peer.is_none() {
            stream.credit.waive();
        }
        if peer.is_some() || is_active {
            self.write_credit(&stream);
        }
        // Only Soft-iWARP has an order, and it frees a request's entry without being polled.
        if is_active && self.order.is_some() {
            stream.repeat_at = Some(Instant::now() + REPEAT_PAUSE);
            self.stalls.announce();
        }
        self.submit_held(&mut stream);
    }

    /// Nothing more goes out. Returns whether the stream is open.
    pub(super) fn stop(&self) -> bool {
        self.stream().is_some_and(|mut stream| {
            stream.held.clear();
            stream.repeat_at = None;
            stream.is_open
        })
    }

    pub fn set_open(&self, is_open: bool) {
        if let Some(mut stream) = self.stream() {
            stream.is_open = is_open;
        }
    }
}
