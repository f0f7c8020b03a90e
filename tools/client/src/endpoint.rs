//! Endpoints and shared receive queues.

use crate::event::microseconds;
use crate::object::{handle_or_null, objects};
use crate::{Address, Evd, Object, Result, Segment, Zone};
use dat_api::*;
use std::ptr::{from_ref, null};
use std::time::Duration;

type Flags = DAT_COMPLETION_FLAGS;

/// For a reliable endpoint with queues of these depths, and three segments to a transfer, as many as i40iw has.
pub fn endpoint_attributes(receives: usize, requests: usize) -> DAT_EP_ATTR {
    DAT_EP_ATTR {
        service_type: DAT_SERVICE_TYPE_RC,
        max_message_size: 1 << 23,
        max_rdma_size: 1 << 23,
        max_recv_dtos: receives.try_into().unwrap_or(DAT_COUNT::MAX),
        max_request_dtos: requests.try_into().unwrap_or(DAT_COUNT::MAX),
        max_recv_iov: 3,
        max_request_iov: 3,
        max_rdma_read_in: 4,
        max_rdma_read_out: 4,
        max_rdma_read_iov: 3,
        max_rdma_write_iov: 3,
        srq_soft_hw: DAT_HW_DEFAULT,
        ..Default::default()
    }
}

pub(crate) fn context(cookie: u64) -> DAT_CONTEXT {
    DAT_CONTEXT { as_64: cookie }
}

fn count(segments: &[Segment]) -> DAT_COUNT {
    segments.len() as DAT_COUNT
}

fn triplets(segments: &[Segment]) -> *const DAT_LMR_TRIPLET {
    if segments.is_empty() { null() } else { segments.as_ptr().cast() }
}

fn word<T>(value: &T) -> u64 {
    from_ref(value) as u64
}

#[derive(Clone)]
pub struct Endpoint {
    object: Object,
}

/// An SRQ.
#[derive(Clone)]
pub struct SharedQueue {
    object: Object,
}

objects!(Endpoint, SharedQueue);

impl Zone {
    /// `evds` take the completions of receives, the completions of requests and the events of the connection.
    pub fn endpoint(
        &self,
        evds: [Option<&Evd>; 3],
        attributes: Option<&DAT_EP_ATTR>,
        shared: Option<&SharedQueue>,
    ) -> Result<Endpoint> {
        let evds = evds.map(|evd| evd.map(|evd| &**evd));
        let [receives, requests, connection] = evds.map(handle_or_null);
        let ia = self.adapter.handle();
        let pz = self.handle();
        let attr = attributes.map_or(null(), from_ref);
        let create = |ep: &mut _| match shared.map(|shared| shared.handle()) {
            Some(srq) => call!(dat_ep_create_with_srq(ia, pz, receives, requests, connection, srq, attr, ep)),
            None => call!(dat_ep_create(ia, pz, receives, requests, connection, attr, ep)),
        };
        let parents = [&**self].into_iter().chain(evds.into_iter().flatten()).chain(shared.map(|shared| &**shared));
        Ok(Endpoint { object: Object::create(parents, create, |ep| call!(dat_ep_free(ep)))? })
    }

    pub fn shared_queue(&self, depth: usize) -> Result<SharedQueue> {
        let max_recv_dtos = depth.try_into().unwrap_or(DAT_COUNT::MAX);
        let attr = DAT_SRQ_ATTR { max_recv_dtos, max_recv_iov: 1, low_watermark: 0 };
        let create = |srq: &mut _| call!(dat_srq_create(self.adapter.handle(), self.handle(), &attr, srq));
        Ok(SharedQueue { object: Object::create([&**self], create, |srq| call!(dat_srq_free(srq)))? })
    }
}

impl SharedQueue {
    pub fn receive(&self, into: &[Segment], cookie: u64) -> Result<()> {
        call!(dat_srq_post_recv(self.handle(), count(into), triplets(into), context(cookie)))
    }

    pub fn query(&self) -> Result<DAT_SRQ_PARAM> {
        let mut param = DAT_SRQ_PARAM::default();
        call!(dat_srq_query(self.handle(), DAT_SRQ_FIELD_ALL, &mut param)).map(|()| param)
    }
}

impl Endpoint {
    /// Starts a connection, whose outcome is an event.
    pub fn connect(&self, to: &Address, qualifier: DAT_CONN_QUAL, data: &[u8], timeout: Duration) -> Result<()> {
        self.connect_with(to, qualifier, data, timeout, DAT_QOS_BEST_EFFORT)
    }

    pub fn connect_with(&self, to: &Address, qualifier: u64, data: &[u8], timeout: Duration, qos: u32) -> Result<()> {
        let size = data.len() as DAT_COUNT;
        let data = data.as_ptr().cast();
        call!(dat_ep_connect(self.handle(), to.as_ptr(), qualifier, microseconds(timeout), size, data, qos, 0))
    }

    pub fn disconnect(&self, flags: DAT_CLOSE_FLAGS) -> Result<()> {
        call!(dat_ep_disconnect(self.handle(), flags))
    }

    pub fn reset(&self) -> Result<()> {
        call!(dat_ep_reset(self.handle()))
    }

    pub fn query(&self) -> Result<DAT_EP_PARAM> {
        let mut param = DAT_EP_PARAM::default();
        call!(dat_ep_query(self.handle(), DAT_EP_FIELD_ALL, &mut param)).map(|()| param)
    }

    /// The state, whether no receive is outstanding, and whether no request is.
    pub fn status(&self) -> Result<(DAT_EP_STATE, bool, bool)> {
        let (mut state, mut receives, mut requests) = (0, 0, 0);
        call!(dat_ep_get_status(self.handle(), &mut state, &mut receives, &mut requests))?;
        Ok((state, receives != DAT_FALSE, requests != DAT_FALSE))
    }

    #[inline]
    pub fn receive(&self, into: &[Segment], cookie: u64) -> Result<()> {
        call!(dat_ep_post_recv(self.handle(), count(into), triplets(into), context(cookie), 0))
    }

    #[inline]
    pub fn send(&self, from: &[Segment], cookie: u64, flags: Flags) -> Result<()> {
        call!(dat_ep_post_send(self.handle(), count(from), triplets(from), context(cookie), flags))
    }

    #[inline]
    pub fn write(&self, from: &[Segment], to: &DAT_RMR_TRIPLET, cookie: u64, flags: Flags) -> Result<()> {
        call!(dat_ep_post_rdma_write(self.handle(), count(from), triplets(from), context(cookie), to, flags))
    }

    #[inline]
    pub fn read(&self, into: &[Segment], from: &DAT_RMR_TRIPLET, cookie: u64, flags: Flags) -> Result<()> {
        call!(dat_ep_post_rdma_read(self.handle(), count(into), triplets(into), context(cookie), from, flags))
    }

    pub fn write_immediate(&self, from: &[Segment], to: &DAT_RMR_TRIPLET, value: u32, cookie: u64) -> Result<()> {
        let words = [from.len() as u64, triplets(from) as u64, cookie, word(to), value.into(), 0];
        call!(dat_extension_op(self.handle(), DAT_IB_RDMA_WRITE_IMMED_OP, &words))
    }

    /// The target's earlier value lands in `old`.
    pub fn fetch_add(&self, old: Segment, target: &DAT_RMR_TRIPLET, add: u64, cookie: u64) -> Result<()> {
        call!(dat_extension_op(self.handle(), DAT_IB_FETCH_AND_ADD_OP, &[add, word(&old), cookie, word(target), 0]))
    }

    /// The target's earlier value lands in `old`.
    pub fn compare_swap(&self, old: Segment, target: &DAT_RMR_TRIPLET, from: u64, to: u64, cookie: u64) -> Result<()> {
        call!(dat_extension_op(self.handle(), DAT_IB_CMP_AND_SWAP_OP, &[from, to, word(&old), cookie, word(target), 0]))
    }

    /// `to` is from this endpoint's established event.
    pub fn send_datagram(&self, from: &[Segment], to: &DAT_IB_ADDR_HANDLE, cookie: u64) -> Result<()> {
        let words = [from.len() as u64, triplets(from) as u64, word(to), cookie, 0];
        call!(dat_extension_op(self.handle(), DAT_IB_UD_SEND_OP, &words))
    }
}
