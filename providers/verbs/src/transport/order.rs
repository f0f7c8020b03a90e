//! Puts a queue pair's completions back in the order of its requests. Soft-iWARP completes a write or a send while an
//! earlier read is still out, and the core takes a completion to vouch for all before it.

use std::collections::{TryReserveError, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use dapl_core::os::Lock;

use crate::sys::*;

struct Request {
    id: u64,
    /// Whether the poster asked for a completion. The device is asked for all.
    signalled: bool,
    /// Whether it names local memory by a key. If not, it can fail only because the stream has closed.
    has_keys: bool,
    /// The status and the queue number.
    outcome: Option<(ibv_wc_status, u32)>,
}

pub(super) struct Order {
    requests: Lock<VecDeque<Request>>,
    /// From then on, what succeeded out of turn counts as flushed.
    has_failed: AtomicBool,
}

impl Order {
    pub fn new(entries: u32) -> Result<Self, TryReserveError> {
        let mut requests = VecDeque::new();
        requests.try_reserve_exact(entries as usize)?;
        Ok(Self { requests: Lock::new(requests), has_failed: false.into() })
    }

    /// Comes before the post, since the completion may come before that returns.
    pub fn expect(&self, id: u64, signalled: bool, has_keys: bool) {
        self.requests.lock().push_back(Request { id, signalled, has_keys, outcome: None });
    }

    /// The post failed.
    pub fn withdraw_last(&self) {
        self.requests.lock().pop_back();
    }

    /// False if it is no request's.
    pub fn complete(&self, entry: &ibv_wc) -> bool {
        let mut requests = self.requests.lock();
        let request = requests.iter_mut().find(|request| request.id == entry.wr_id && request.outcome.is_none());
        request.map(|request| request.outcome = Some((entry.status, entry.qp_num))).is_some()
    }

    /// The next completion that the poster is due.
    pub fn next(&self) -> Option<ibv_wc> {
        let mut requests = self.requests.lock();
        loop {
            let (status, qp_num) = requests.front()?.outcome?;
            let Request { id, signalled, has_keys, .. } = requests.pop_front()?;
            let follows_failure = self.has_failed.fetch_or(status != IBV_WC_SUCCESS, Relaxed);
            let was_cut_off = status == IBV_WC_LOC_QP_OP_ERR && !has_keys;
            let status = if follows_failure || was_cut_off { IBV_WC_WR_FLUSH_ERR } else { status };
            if signalled || status != IBV_WC_SUCCESS {
                return Some(ibv_wc { wr_id: id, status, qp_num, ..Default::default() });
            }
        }
    }
}

#[test]
fn a_completion_waits_for_those_before_it() {
    let order = Order::new(4).unwrap();
    [(1, true), (2, false), (3, true), (4, false)]
        .into_iter()
        .for_each(|(id, signalled)| order.expect(id, signalled, true));
    let complete = |wr_id, status| order.complete(&ibv_wc { wr_id, status, ..Default::default() });
    let due = || std::iter::from_fn(|| order.next()).map(|entry| entry.wr_id).collect::<Vec<_>>();
    assert!(complete(2, IBV_WC_SUCCESS) && complete(3, IBV_WC_SUCCESS) && !complete(9, IBV_WC_SUCCESS));
    assert_eq!(due(), []);
    assert!(complete(1, IBV_WC_SUCCESS) && complete(4, IBV_WC_WR_FLUSH_ERR));
    assert_eq!(due(), [1, 3, 4]);
}

#[test]
fn a_closed_stream_flushes_what_has_no_key_to_blame() {
    for (has_keys, due) in [(false, IBV_WC_WR_FLUSH_ERR), (true, IBV_WC_LOC_QP_OP_ERR)] {
        let order = Order::new(1).unwrap();
        order.expect(1, false, has_keys);
        order.complete(&ibv_wc { wr_id: 1, status: IBV_WC_LOC_QP_OP_ERR, ..Default::default() });
        assert_eq!(order.next().map(|entry| entry.status), Some(due));
    }
}
