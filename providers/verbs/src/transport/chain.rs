//! Several completion queues that act as one, for a device that cannot resize one. A queue pair stays on the queue that
//! was newest when it was made, and which had room for it then.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Arc;

use dapl_core::os::Lock;

use super::order::Order;
use crate::sys::*;

pub(super) type Poll = unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int;
/// A queue pair keeps its own, since on iWARP it may outlive its EVD.
pub(super) type Ring = Arc<Owned<ibv_cq>>;

pub(super) struct Chain {
    /// The driver's.
    poll: Poll,
    /// Whether every queue pair has an [`Order`].
    sorts: bool,
    state: Lock<State>,
}

struct State {
    rings: Vec<Ring>,
    /// The ring that gave the last completion. The next poll starts after it, so that none starves.
    turn: usize,
    /// By queue number.
    orders: BTreeMap<u32, Arc<Order>>,
    /// The one whose completion came last, which may have freed others.
    unblocked: Option<Arc<Order>>,
    /// Until this has succeeded, the first ring is not mapped.
    remap: Option<Box<dyn Fn() -> bool + Send>>,
}

impl Chain {
    pub fn new(first: Ring, poll: Poll, sorts: bool) -> Self {
        let state = State { rings: vec![first], turn: 0, orders: BTreeMap::new(), unblocked: None, remap: None };
        Self { poll, sorts, state: Lock::new(state) }
    }

    pub fn add(&self, ring: Ring) {
        self.state.lock().rings.push(ring);
    }

    /// Polls give nothing until `remap` succeeds. It is tried now, while the old mapping's addresses are still free.
    pub fn recover(&self, remap: impl Fn() -> bool + Send + 'static) {
        if !remap() {
            self.state.lock().remap = Some(Box::new(remap));
        }
    }

    pub fn newest(&self) -> Ring {
        let state = self.state.lock();
        state.rings[state.rings.len() - 1].clone()
    }

    pub fn for_each(&self, act: impl FnMut(&Ring)) {
        self.state.lock().rings.iter().for_each(act);
    }

    /// The order of a new queue pair's requests, if the device does not keep it.
    pub fn enrol(&self, queue_number: u32, entries: u32) -> std::io::Result<Option<Arc<Order>>> {
        let order = self.sorts.then(|| Order::new(entries)).transpose()?.map(Arc::new);
        self.state.lock().orders.extend(order.clone().map(|order| (queue_number, order)));
        Ok(order)
    }

    pub fn forget(&self, queue_number: u32) {
        self.state.lock().orders.remove(&queue_number);
    }

    /// Takes the place of the driver's function.
    ///
    /// # Safety
    /// `chain` points at a live `Chain`, and `entry` at room for one completion.
    pub unsafe extern "C" fn poll(chain: *mut ibv_cq, _one: c_int, entry: *mut ibv_wc) -> c_int {
        // SAFETY: the caller vouches for both.
        unsafe { (*chain.cast::<Self>()).next().map(|found| entry.write(found)).is_some().into() }
    }

    fn next(&self) -> Option<ibv_wc> {
        let state = &mut *self.state.lock();
        if state.remap.as_ref().is_some_and(|remap| !remap()) {
            return None;
        }
        let _mapped = state.remap.take();
        loop {
            if let Some(due) = state.unblocked.as_ref().and_then(|order| order.next()) {
                return Some(due);
            }
            let count = state.rings.len();
            let turn = state.turn;
            let mut entry = ibv_wc::default();
            // SAFETY: each ring is live, the function is its driver's, and `entry` is a valid place.
            let gives = |index: &usize| unsafe { (self.poll)(state.rings[*index].raw(), 1, &mut entry) } == 1;
            state.turn = (1..=count).map(|step| (turn + step) % count).find(gives)?;
            let succeeded = entry.status == IBV_WC_SUCCESS;
            if !self.sorts || succeeded && entry.opcode & IBV_WC_RECV != 0 {
                return Some(entry);
            }
            state.unblocked = state.orders.get(&entry.qp_num).filter(|order| order.complete(&entry)).cloned();
            // A success that no order knows is of a queue pair that is gone.
            if state.unblocked.is_none() && !succeeded {
                return Some(entry);
            }
        }
    }
}
