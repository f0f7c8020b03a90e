//! A queue of the driver's, with the functions that post to it.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use dapl_core::transport::Segment;

use crate::sys::*;

pub(super) type Post<Queue, Work> = unsafe extern "C" fn(*mut Queue, *mut Work, *mut *mut Work) -> c_int;

/// # Safety
/// `call` is from the queue's context, and the work is as that verb requires.
#[inline(always)]
pub(super) unsafe fn post<Queue, Work>(queue: &Owned<Queue>, call: Post<Queue, Work>, work: *mut Work) -> c_int {
    // SAFETY: the queue is live, and the rest is the caller's promise.
    let ring = || unsafe { call(queue.raw(), work, MaybeUninit::uninit().as_mut_ptr()) };
    // The doorbell of a software device is a `write`.
    dapl_core::os::cancel::hold(ring)
}

pub(super) struct DriverQueuePair {
    pub raw: Owned<ibv_qp>,
    send: Post<ibv_qp, ibv_send_wr>,
    receive: Post<ibv_qp, ibv_recv_wr>,
}

impl DriverQueuePair {
    /// # Safety
    /// The operations are those of the queue pair's context.
    pub unsafe fn new(raw: Owned<ibv_qp>, operations: &ibv_context_ops) -> Option<Self> {
        Some(Self { raw, send: operations.post_send?, receive: operations.post_recv? })
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the queue pair is live, and its number never changes.
        unsafe { (*self.raw.raw()).qp_num }
    }

    /// # Safety
    /// As for `ibv_post_send`.
    #[inline(always)]
    pub unsafe fn post_send(&self, list: *mut ibv_send_wr) -> c_int {
        // SAFETY: the function is this queue pair's, and the rest is the caller's promise.
        unsafe { post(&self.raw, self.send, list) }
    }

    #[inline(always)]
    pub fn post_receive(&self, receive: Receive) -> c_int {
        // SAFETY: the function is this queue pair's.
        unsafe { receive.post(&self.raw, self.receive) }
    }
}

/// One receive. The device checks the keys of its segments.
#[derive(Clone, Copy)]
pub(super) struct Receive<'a> {
    pub id: u64,
    pub segments: &'a [Segment],
}

impl Receive<'_> {
    /// # Safety
    /// `call` is from the queue's context.
    #[inline(always)]
    pub unsafe fn post<Queue>(self, queue: &Owned<Queue>, call: Post<Queue, ibv_recv_wr>) -> c_int {
        let sg_list = self.segments.as_ptr().cast_mut().cast();
        let num_sge = self.segments.len() as c_int;
        let mut work = ibv_recv_wr { wr_id: self.id, next: std::ptr::null_mut(), sg_list, num_sge };
        // SAFETY: segments have the layout of `ibv_sge`, and the driver reads the list only during the call.
        unsafe { post(queue, call, &mut work) }
    }
}
