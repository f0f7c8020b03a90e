//! A copy of a request, which can be changed, and posted later.

use dapl_core::transport::{MAX_SEGMENTS, Remote};

use crate::sys::*;

/// The id of a request of our own, whose completion nobody gets.
pub(super) const OWN: u64 = u64::MAX;
/// The most that a filtered queue pair inlines.
pub(super) const MAX_INLINE: usize = 256;
/// The key of an empty write on iWARP. Nothing should check it, but the drivers of Chelsio and Intel both avoid 0 in
/// their own.
const NO_KEY: u32 = 1;

/// A request with all that the driver would read during the post.
pub(super) struct Work {
    pub request: ibv_send_wr,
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
    pub unsafe fn copy(given: *const ibv_send_wr) -> Self {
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
                work.segments[0].length = end as u32;
                work.request.num_sge = 1;
            }
        }
        work
    }

    /// False if iWARP cannot do it.
    pub fn fit_to_iwarp(&mut self) -> bool {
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

    /// A write of our own, of one byte or of none.
    pub fn own_write(byte: Option<(Remote, u8)>) -> Self {
        let request = ibv_send_wr { wr_id: OWN, opcode: IBV_WR_RDMA_WRITE, ..Default::default() };
        let mut work = Self { request, segments: Default::default(), inline: [0; MAX_INLINE] };
        work.request.wr.rdma.rkey = NO_KEY;
        if let Some((place, value)) = byte {
            work.request.wr.rdma.remote_addr = place.address;
            work.request.wr.rdma.rkey = place.key;
            work.request.num_sge = 1;
            work.request.send_flags = IBV_SEND_INLINE;
            work.segments[0].length = 1;
            work.inline[0] = value;
        }
        work
    }

    /// Good until the work moves.
    pub fn for_the_driver(&mut self) -> &mut ibv_send_wr {
        if self.request.send_flags & IBV_SEND_INLINE != 0 {
            self.segments[0].addr = self.inline.as_ptr() as u64;
        }
        self.request.sg_list = self.segments.as_mut_ptr();
        &mut self.request
    }
}
