//! Stands between a queue pair and its driver on the devices whose posts need changing: iWARP's and Intel's. It has the
//! driver's signature, so a post on any other device pays nothing for it.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use dapl_core::transport::MAX_SEGMENTS;

use super::chain::Chain;
use super::order::Order;
use super::queue_pair::Post;
use crate::sys::*;

/// The most that a filtered queue pair inlines.
pub(super) const MAX_INLINE: usize = 256;
/// The key of an empty write on iWARP. Nothing should check it, but the drivers of Chelsio and Intel both avoid 0 in
/// their own.
const NO_KEY: u32 = 1;

pub(crate) struct Filter {
    queue_pair: Owned<ibv_qp>,
    send: Post<ibv_qp, ibv_send_wr>,
    receive: Post<ibv_qp, ibv_recv_wr>,
    iwarp: bool,
    order: Option<(Arc<Order>, Arc<Chain>)>,
    /// Requests that wait because the peer must send first. None once it has.
    held: Mutex<Option<Vec<Work>>>,
    /// An iWARP stream is open, which the error state would reset.
    streams: AtomicBool,
}

/// A request with all that the driver would read during the post.
#[derive(Clone)]
struct Work {
    request: ibv_send_wr,
    segments: [ibv_sge; MAX_SEGMENTS],
    inline: [u8; MAX_INLINE],
}

// SAFETY: its pointers are set anew for each post, but for a window's or a route's, which iWARP never holds back.
unsafe impl Send for Work {}

impl Work {
    /// Inline data becomes one segment, since Intel's drivers would send only the first.
    ///
    /// # Safety
    /// `given` is as for `ibv_post_send`, within the queue pair's limits.
    unsafe fn copy(given: *const ibv_send_wr) -> Self {
        let mut work = Self { request: Default::default(), segments: Default::default(), inline: [0; MAX_INLINE] };
        // SAFETY: the caller vouches for the request, its list and its inline data. What it left unset is plain bytes.
        unsafe {
            std::ptr::copy_nonoverlapping(given, &raw mut work.request, 1);
            let count = work.request.num_sge as usize;
            let list = if count == 0 { &[] } else { std::slice::from_raw_parts(work.request.sg_list, count) };
            work.segments[..count].copy_from_slice(list);
            if work.request.send_flags & IBV_SEND_INLINE != 0 && count > 0 {
                let mut end = 0;
                for segment in list {
                    let place = &mut work.inline[end..][..segment.length as usize];
                    place.as_mut_ptr().copy_from_nonoverlapping(segment.addr as *const u8, place.len());
                    end += place.len();
                }
                (work.segments[0].length, work.request.num_sge) = (end as u32, 1);
            }
        }
        work
    }

    /// False if iWARP cannot do it.
    fn fit_to_iwarp(&mut self) -> bool {
        let request = &mut self.request;
        if request.opcode == IBV_WR_RDMA_READ {
            // Reads are answered in order and there are no atomics, so it adds nothing; and Soft-iWARP refuses it.
            request.send_flags &= !IBV_SEND_FENCE;
            match request.num_sge {
                0 => request.opcode = IBV_WR_RDMA_WRITE,
                1 => {}
                // A read request names one sink. Soft-iWARP would silently fill the first.
                _ => return false,
            }
        }
        if request.opcode == IBV_WR_RDMA_WRITE && request.num_sge == 0 {
            request.wr.rdma.rkey = NO_KEY;
        }
        true
    }
}

impl Filter {
    /// The result is no `ibv_qp`: only [`Filter::post_send`] and [`Filter::post_receive`] take it.
    pub(super) fn wrap(
        queue_pair: Owned<ibv_qp>,
        (send, receive): (Post<ibv_qp, ibv_send_wr>, Post<ibv_qp, ibv_recv_wr>),
        iwarp: bool,
        order: Option<(Arc<Order>, Arc<Chain>)>,
    ) -> std::io::Result<Owned<ibv_qp>> {
        unsafe extern "C" fn destroy(filter: *mut ibv_qp) -> c_int {
            // SAFETY: `wrap` made it from a box, and `Owned` calls this once.
            let filter = unsafe { Box::from_raw(filter.cast::<Filter>()) };
            if let Some((_, chain)) = &filter.order {
                // SAFETY: the queue pair is live until the filter is dropped.
                chain.forget(unsafe { (*filter.queue_pair.raw()).qp_num });
            }
            0
        }
        let filter = Self { queue_pair, send, receive, iwarp, order, held: Mutex::new(None), streams: false.into() };
        // SAFETY: `destroy` undoes just this.
        unsafe { Owned::new(Box::into_raw(Box::new(filter)).cast(), destroy) }
    }

    /// # Safety
    /// `filter` is from [`Filter::wrap`], and the rest is as for `ibv_post_send`.
    pub unsafe extern "C" fn post_send(filter: *mut ibv_qp, list: *mut ibv_send_wr, _: *mut *mut ibv_send_wr) -> c_int {
        // SAFETY: the caller vouches for it.
        let (filter, mut next) = (unsafe { &*filter.cast::<Self>() }, list);
        let mut held = filter.held();
        while !next.is_null() {
            // SAFETY: the caller vouches for each request.
            let mut work = unsafe { Work::copy(next) };
            next = std::mem::take(&mut work.request.next);
            if filter.iwarp && !work.fit_to_iwarp() {
                return libc::EINVAL;
            }
            match &mut *held {
                Some(held) => held.push(work),
                None => match filter.submit(&mut work) {
                    0 => {}
                    error => return error,
                },
            }
        }
        0
    }

    /// # Safety
    /// `filter` is from [`Filter::wrap`], and the rest is as for `ibv_post_recv`.
    pub unsafe extern "C" fn post_receive(
        filter: *mut ibv_qp,
        work: *mut ibv_recv_wr,
        refused: *mut *mut ibv_recv_wr,
    ) -> c_int {
        // SAFETY: the caller vouches for all three, and the function is the queue pair's driver's.
        unsafe {
            let filter = &*filter.cast::<Self>();
            (filter.receive)(filter.queue_pair.raw(), work, refused)
        }
    }

    fn held(&self) -> MutexGuard<'_, Option<Vec<Work>>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn submit(&self, Work { request, segments, inline }: &mut Work) -> c_int {
        if request.send_flags & IBV_SEND_INLINE != 0 {
            segments[0].addr = inline.as_ptr() as u64;
        }
        request.sg_list = segments.as_mut_ptr();
        let order = self.order.as_ref().map(|(order, _)| order);
        if let Some(order) = order {
            order.expect(request.wr_id, request.send_flags & IBV_SEND_SIGNALED != 0);
            request.send_flags |= IBV_SEND_SIGNALED;
        }
        // SAFETY: the queue pair is live, the function is its driver's, and the work outlives the call.
        let result = unsafe { (self.send)(self.queue_pair.raw(), request, &mut std::ptr::null_mut()) };
        match status(result).map_err(|error| error.raw_os_error()) {
            Ok(()) => 0,
            // The stream has closed, and the core flushes the request once it hears of that.
            Err(Some(libc::ENOTCONN)) if self.iwarp => 0,
            Err(error) => {
                order.inspect(|order| order.withdraw_last());
                error.unwrap_or(libc::EIO)
            }
        }
    }

    pub fn hold_requests(&self) {
        *self.held() = Some(Vec::new());
    }

    /// False if the driver refused one.
    pub fn release_requests(&self) -> bool {
        let mut held = self.held();
        held.take().into_iter().flatten().all(|mut work| self.submit(&mut work) == 0)
    }

    pub fn streams(&self) -> bool {
        self.streams.load(SeqCst)
    }

    pub fn set_streams(&self, open: bool) {
        self.streams.store(open, SeqCst);
    }
}
