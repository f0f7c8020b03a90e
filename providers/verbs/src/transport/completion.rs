//! Completion queues, and the channel that tells of their completions.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::io;
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::Arc;

use dapl_core::os::Lock;
use dapl_core::transport::{Completion, Owner, Received};
use dat_api::*;

use super::entries_per_request;
use super::queue_pair::HEAD;
use crate::device::Device;
use crate::sys::*;

/// A queue pair fails once, and its tail's flush follows at once, so few of these are ever awaited.
const MAX_FAILED_HEADS: usize = 256;

const _: () = assert!(IBV_WC_SUCCESS == DAT_DTO_SUCCESS);

pub struct Channel {
    pub fd: LibraryFd,
    raw: Owned<ibv_comp_channel>,
    device: Arc<Device>,
}

impl Channel {
    pub fn new(device: &Arc<Device>) -> io::Result<Self> {
        let verbs = device.verbs;
        // SAFETY: the context is live, and `device` keeps it so for as long as the channel.
        let (fd, raw) = unsafe {
            let raw = Owned::new((verbs.ibv_create_comp_channel)(device.context()), verbs.ibv_destroy_comp_channel)?;
            ((*raw.raw()).fd, raw)
        };
        Ok(Self { fd: LibraryFd::nonblocking(fd)?, raw, device: device.clone() })
    }

    /// The owner of the next queue that woke.
    pub fn next(&self) -> io::Result<Owner> {
        let (verbs, mut queue, mut owner) = (self.device.verbs, null_mut(), null_mut());
        // SAFETY: the channel is live. Destroying a queue waits until its events are acknowledged, so it is too.
        unsafe {
            status((verbs.ibv_get_cq_event)(self.raw.raw(), &mut queue, &mut owner))?;
            (verbs.ibv_ack_cq_events)(queue, 1);
        }
        Ok(Owner(owner as usize))
    }
}

pub struct CompletionQueue {
    raw: Owned<ibv_cq>,
    poll: unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int,
    /// The queue number and id of each split write whose head reported the failure, and whose tail must not.
    failed_heads: Lock<VecDeque<(u32, u64)>>,
    device: Arc<Device>,
}

fn device_entries(device: &Device, entries: u32) -> c_int {
    entries.saturating_mul(entries_per_request(device)).min(device.attributes.max_cqe as u32).max(1) as c_int
}

impl CompletionQueue {
    /// The channel must outlive the queue.
    pub(crate) fn new(device: &Arc<Device>, channel: Option<&Channel>, owner: Owner, entries: u32) -> io::Result<Self> {
        let (verbs, channel) = (device.verbs, channel.map_or(null_mut(), |channel| channel.raw.raw()));
        // SAFETY: the context and the channel are live. The owner is only handed back.
        let raw = unsafe {
            let raw =
                (verbs.ibv_create_cq)(device.context(), device_entries(device, entries), owner.0 as *mut _, channel, 0);
            Owned::new(raw, verbs.ibv_destroy_cq)?
        };
        let poll = device.operations().poll_cq.ok_or(io::ErrorKind::Unsupported)?;
        Ok(Self { raw, poll, failed_heads: Lock::default(), device: device.clone() })
    }

    pub(super) fn raw(&self) -> *mut ibv_cq {
        self.raw.raw()
    }

    pub(super) fn grow(&self, entries: u32) -> io::Result<()> {
        let entries = device_entries(&self.device, entries);
        // SAFETY: the queue is live, and the core neither polls nor grows it meanwhile.
        status(unsafe {
            if (*self.raw()).cqe >= entries { 0 } else { (self.device.verbs.ibv_resize_cq)(self.raw(), entries) }
        })
    }

    pub(crate) fn arm(&self) {
        // SAFETY: the queue is live, and the function is its driver's.
        self.device.operations().req_notify_cq.map(|notify| unsafe { notify(self.raw(), 0) });
    }

    pub(crate) fn poll(&self) -> Option<Completion> {
        self.poll_into(|completion| completion)
    }

    #[inline(always)]
    pub(crate) fn poll_into<R>(&self, take: impl FnOnce(Completion) -> R) -> Option<R> {
        let mut entry = MaybeUninit::<ibv_wc>::uninit();
        let entry = entry.as_mut_ptr();
        // SAFETY: the queue is live, and `poll` is its driver's. When that returns 1 it has filled the entry.
        unsafe {
            if (self.poll)(self.raw(), 1, entry) != 1 {
                return None;
            }
            let (id, succeeded) = ((*entry).wr_id, (*entry).status == IBV_WC_SUCCESS);
            if succeeded && (*entry).opcode & IBV_WC_RECV == 0 {
                let received = Received::Nothing;
                return Some(take(Completion { id, status: DAT_DTO_SUCCESS, length: 0, queue_number: 0, received }));
            }
            if succeeded || self.settle(entry) { Some(take(decode(entry))) } else { None }
        }
    }

    /// Gives a failed completion its DAT status. A write that was posted in two parts must give only one, so the entry
    /// may be replaced by the next. False if there is none.
    ///
    /// # Safety
    /// `entry` is a failed completion, of which only the id, the status and the queue number need be set.
    #[cold]
    #[inline(never)]
    unsafe fn settle(&self, entry: *mut ibv_wc) -> bool {
        // SAFETY: the caller vouches for these fields, and each poll sets them again.
        unsafe {
            while self.is_redundant((*entry).wr_id, (*entry).status, (*entry).qp_num) {
                let found = (self.poll)(self.raw(), 1, entry) == 1;
                if !found || (*entry).status == IBV_WC_SUCCESS {
                    return found;
                }
            }
            let (id, status, qp_num) = ((*entry).wr_id, (*entry).status, (*entry).qp_num);
            if status != IBV_WC_WR_FLUSH_ERR {
                let name = || text((self.device.verbs.ibv_wc_status_str)(status));
                trace!(trace::DTO_ERROR, "{}: QP {qp_num:#x}: {}", self.device, name());
            }
            entry.write(ibv_wc { wr_id: id & !HEAD, status: dat_status(status), qp_num, ..Default::default() });
        }
        true
    }

    fn is_redundant(&self, id: u64, status: ibv_wc_status, queue_number: u32) -> bool {
        let mut failed_heads = self.failed_heads.lock();
        if id & HEAD == 0 {
            let position = failed_heads.iter().position(|head| *head == (queue_number, id));
            return position.and_then(|position| failed_heads.remove(position)).is_some();
        }
        if status != IBV_WC_WR_FLUSH_ERR {
            failed_heads.truncate(MAX_FAILED_HEADS - 1);
            failed_heads.push_front((queue_number, id & !HEAD));
        }
        status == IBV_WC_WR_FLUSH_ERR
    }
}

/// # Safety
/// `entry` is a successful or a settled completion. Drivers may leave unset the fields that its kind does not use.
#[inline(always)]
unsafe fn decode(entry: *const ibv_wc) -> Completion {
    // SAFETY: the caller vouches for the entry, and immediate data is read only where the flags announce it.
    unsafe {
        let (id, status, queue_number, opcode) = ((*entry).wr_id, (*entry).status, (*entry).qp_num, (*entry).opcode);
        if opcode & IBV_WC_RECV == 0 {
            return Completion { id, status, length: 0, queue_number, received: Received::Nothing };
        }
        let received = match opcode {
            _ if (*entry).wc_flags & IBV_WC_WITH_IMM == 0 => Received::Plain,
            IBV_WC_RECV_RDMA_WITH_IMM => Received::Immediate((*entry).__bindgen_anon_1.imm_data),
            _ => Received::Invalidate(u32::from_be((*entry).__bindgen_anon_1.imm_data)),
        };
        Completion { id, status, length: (*entry).byte_len, queue_number, received }
    }
}

fn dat_status(status: ibv_wc_status) -> DAT_DTO_COMPLETION_STATUS {
    match status {
        IBV_WC_LOC_LEN_ERR => DAT_DTO_ERR_LOCAL_LENGTH,
        IBV_WC_LOC_QP_OP_ERR => DAT_DTO_ERR_LOCAL_EP,
        IBV_WC_LOC_PROT_ERR | IBV_WC_LOC_ACCESS_ERR => DAT_DTO_ERR_LOCAL_PROTECTION,
        IBV_WC_WR_FLUSH_ERR => DAT_DTO_ERR_FLUSHED,
        IBV_WC_BAD_RESP_ERR => DAT_DTO_ERR_BAD_RESPONSE,
        IBV_WC_REM_ACCESS_ERR => DAT_DTO_ERR_REMOTE_ACCESS,
        IBV_WC_REM_INV_REQ_ERR | IBV_WC_REM_OP_ERR | IBV_WC_REM_ABORT_ERR => DAT_DTO_ERR_REMOTE_RESPONDER,
        IBV_WC_RNR_RETRY_EXC_ERR | IBV_WC_RESP_TIMEOUT_ERR => DAT_DTO_ERR_RECEIVER_NOT_READY,
        _ => DAT_DTO_ERR_TRANSPORT,
    }
}
