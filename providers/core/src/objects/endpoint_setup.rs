//! What an endpoint is made of: its attributes, the objects that it uses, and its queues.

use std::sync::Arc;

use dat_api::*;

use super::evd::{EvdLink, Reservation};
use super::srq::{SharedQueue, Srq};
use super::work_queue::COMPLETION_FLAGS;
use super::zone::Zone;
use crate::handles::{Handle, Kind};
use crate::seams::status::Status;
use crate::seams::transport::{Owner, QueuePairSpec, Service, Transport};
use crate::seams::{Error, Result, require, within};
use crate::shared::adapter::{Adapter, MAX_MARKERS};

/// Checked attributes. Their pointers are null.
#[derive(Clone, Copy)]
pub(crate) struct Attributes(pub DAT_EP_ATTR);

// SAFETY: the only pointers in it are null.
unsafe impl Send for Attributes {}

impl Attributes {
    /// OFED's defaults, for a consumer that gives none.
    pub fn standard<T: Transport>(adapter: &Adapter<T>) -> Self {
        let device = adapter.device();
        let depth = adapter.context.max_queue_depth.min(16) as i32;
        let segments = adapter.max_segments().min(4) as i32;
        Self(DAT_EP_ATTR {
            max_message_size: device.max_message_size,
            max_rdma_size: device.max_message_size,
            max_recv_dtos: depth,
            max_request_dtos: depth,
            max_recv_iov: segments,
            max_request_iov: segments,
            max_rdma_read_in: device.max_reads_in.min(4) as i32,
            max_rdma_read_out: device.max_reads_out.min(4) as i32,
            srq_soft_hw: DAT_HW_DEFAULT,
            max_rdma_read_iov: segments.min(device.max_read_segments as i32),
            max_rdma_write_iov: segments,
            ..Default::default()
        })
    }

    /// Message sizes are not checked: Intel MPI asks for 3 bytes and sends more.
    pub fn check<T: Transport>(adapter: &Adapter<T>, given: &DAT_EP_ATTR, invalid: Error) -> Result<Self> {
        match given.service_type {
            DAT_SERVICE_TYPE_RC => {}
            DAT_IB_SERVICE_TYPE_UD if adapter.connector.datagrams => {}
            DAT_IB_SERVICE_TYPE_UD => {
                let entry = &adapter.context.entry.name;
                trace!(trace::ERROR, "{entry} has no datagram endpoints; name an entry of ucm, scm or soft");
                return Err(Error::NOT_SUPPORTED);
            }
            _ => return Err(invalid),
        }
        require((given.recv_completion_flags | given.request_completion_flags) & !COMPLETION_FLAGS == 0, invalid)?;
        let device = adapter.device();
        let segments = adapter.max_segments();
        for (what, asked, limit) in [
            ("an endpoint's receives", given.max_recv_dtos, adapter.context.max_queue_depth),
            ("an endpoint's requests", given.max_request_dtos, adapter.context.max_queue_depth),
            ("segments in a receive", given.max_recv_iov, segments),
            ("segments in a request", given.max_request_iov, segments),
            ("incoming RDMA reads", given.max_rdma_read_in, device.max_reads_in),
            ("outgoing RDMA reads", given.max_rdma_read_out, device.max_reads_out),
        ] {
            within(what, asked, 0, limit, invalid)?;
        }
        // OFED never reads these two, so programs leave anything in them, and a device sizes each entry by them.
        let meant =
            |asked: DAT_COUNT| if (0..=segments as i32).contains(&asked) { asked } else { given.max_request_iov };
        Ok(Self(DAT_EP_ATTR {
            max_rdma_read_iov: meant(given.max_rdma_read_iov),
            max_rdma_write_iov: meant(given.max_rdma_write_iov),
            ep_transport_specific_count: 0,
            ep_transport_specific: std::ptr::null_mut(),
            ep_provider_specific_count: 0,
            ep_provider_specific: std::ptr::null_mut(),
            ..*given
        }))
    }

    /// These attributes, with the masked ones taken from `new`.
    pub fn overlaid(&self, mask: DAT_EP_PARAM_MASK, new: &DAT_EP_ATTR) -> DAT_EP_ATTR {
        let mut result = self.0;
        macro_rules! overlay {
            ($($field:ident $bit:ident)*) => {$(if mask & $bit != 0 { result.$field = new.$field; })*};
        }
        overlay! {
            service_type DAT_EP_FIELD_EP_ATTR_SERVICE_TYPE
            max_message_size DAT_EP_FIELD_EP_ATTR_MAX_MESSAGE_SIZE
            max_rdma_size DAT_EP_FIELD_EP_ATTR_MAX_RDMA_SIZE
            qos DAT_EP_FIELD_EP_ATTR_QOS
            recv_completion_flags DAT_EP_FIELD_EP_ATTR_RECV_COMPLETION_FLAGS
            request_completion_flags DAT_EP_FIELD_EP_ATTR_REQUEST_COMPLETION_FLAGS
            max_recv_dtos DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS
            max_request_dtos DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_DTOS
            max_recv_iov DAT_EP_FIELD_EP_ATTR_MAX_RECV_IOV
            max_request_iov DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_IOV
            max_rdma_read_in DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IN
            max_rdma_read_out DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_OUT
            srq_soft_hw DAT_EP_FIELD_EP_ATTR_SRQ_SOFT_HW
            max_rdma_read_iov DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IOV
            max_rdma_write_iov DAT_EP_FIELD_EP_ATTR_MAX_RDMA_WRITE_IOV
        }
        result
    }

    pub fn service(&self) -> Service {
        if self.0.service_type == DAT_IB_SERVICE_TYPE_UD { Service::Datagram } else { Service::Connected }
    }

    pub fn request_segments(&self) -> u32 {
        self.0.max_request_iov.max(self.0.max_rdma_read_iov).max(self.0.max_rdma_write_iov).max(1) as u32
    }

    pub fn receive_segments(&self) -> u32 {
        self.0.max_recv_iov.max(1) as u32
    }
}

/// The handles of an endpoint's parts, any of which may be null.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct PartHandles {
    pub pz: Handle,
    pub receive_evd: Handle,
    pub request_evd: Handle,
    pub connection_evd: Handle,
    pub srq: Handle,
}

pub(crate) struct Parts<T: Transport> {
    pub receive_evd: Option<Arc<EvdLink<T>>>,
    pub request_evd: Option<Arc<EvdLink<T>>>,
    pub connection_evd: Option<Arc<EvdLink<T>>>,
    pub srq: Option<Arc<SharedQueue<T>>>,
    pub zone: Option<Arc<Zone<T>>>,
    pub handles: PartHandles,
}

impl<T: Transport> Parts<T> {
    pub fn find(adapter: &Arc<Adapter<T>>, handles: PartHandles) -> Result<Self> {
        let evd = |handle: Handle, streams, invalid| {
            handle.given().map(|handle| EvdLink::of(adapter, handle, streams, invalid)).transpose()
        };
        let parts = Self {
            zone: handles.pz.given().map(|pz| Zone::of(adapter, pz)).transpose()?,
            receive_evd: evd(handles.receive_evd, DAT_EVD_DTO_FLAG, DAT_INVALID_HANDLE_EVD_RECV)?,
            request_evd: evd(handles.request_evd, DAT_EVD_DTO_FLAG, DAT_INVALID_HANDLE_EVD_REQUEST)?,
            connection_evd: evd(handles.connection_evd, DAT_EVD_CONNECTION_FLAG, DAT_INVALID_HANDLE_EVD_CONN)?,
            srq: handles.srq.given().map(|srq| Srq::shared(adapter, srq)).transpose()?,
            handles,
        };
        let same_zone = parts.srq.as_ref().is_none_or(|srq| srq.zone.handle == handles.pz);
        require(same_zone, Error::handle(DAT_INVALID_HANDLE_PZ))?;
        Ok(parts)
    }
}

/// All that a queue pair depends on. While it stays the same, the queue pair can stay.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Shape {
    handles: PartHandles,
    service: Service,
    pub requests: u32,
    pub receives: u32,
    request_segments: u32,
    receive_segments: u32,
}

impl Shape {
    pub fn new(handles: PartHandles, attributes: &Attributes) -> Self {
        let depth = |evd: Handle, asked: DAT_COUNT| evd.given().map_or(0, |_| asked as u32);
        Self {
            handles: PartHandles { connection_evd: Handle::NULL, ..handles },
            service: attributes.service(),
            requests: depth(handles.request_evd, attributes.0.max_request_dtos),
            receives: if handles.srq == Handle::NULL {
                depth(handles.receive_evd, attributes.0.max_recv_dtos)
            } else {
                0
            },
            request_segments: attributes.request_segments(),
            receive_segments: attributes.receive_segments(),
        }
    }
}

/// A queue pair, and what must outlive it.
pub(crate) struct Queues<T: Transport> {
    pub pair: Arc<T::QueuePair>,
    /// A queue pair needs somewhere to complete even in a direction that has no EVD.
    _unused_completions: Option<T::CompletionQueue>,
    _reservations: Vec<Arc<Reservation<T>>>,
    srq: Option<Arc<SharedQueue<T>>>,
    _zone: Arc<Zone<T>>,
}

impl<T: Transport> Queues<T> {
    /// None until the endpoint has a zone. No object may be locked.
    pub fn new(endpoint: Handle, status: &Status, parts: &Parts<T>, attributes: &Attributes) -> Result<Option<Self>> {
        let Some(zone) = &parts.zone else { return Ok(None) };
        let transport = zone.adapter.transport();
        let shape = Shape::new(parts.handles, attributes);
        let max_requests = shape.requests + MAX_MARKERS;
        let mut reservations = Vec::new();
        if let Some(link) = &parts.request_evd {
            reservations.push(Arc::new(Reservation::new(link, max_requests)?));
        }
        match (&parts.receive_evd, &parts.srq) {
            (Some(link), Some(srq)) => reservations.push(srq.reserve(link)?),
            (Some(link), None) => reservations.push(Arc::new(Reservation::new(link, shape.receives)?)),
            (None, Some(_)) => return Err(Error::handle(DAT_INVALID_HANDLE_EVD_RECV)),
            (None, None) => {}
        }
        let [requests, receives] =
            [&parts.request_evd, &parts.receive_evd].map(|evd| evd.as_ref()?.completions.as_ref());
        let unused =
            requests.or(receives).is_none().then(|| transport.create_completion_queue(Owner(0), 1)).transpose()?;
        let unused = unused.map(|(queue, _)| queue);
        let any = requests.or(receives).or(unused.as_ref()).ok_or(Error::resources(DAT_RESOURCE_TEVD))?;
        let pair = Arc::new(transport.create_queue_pair(&QueuePairSpec {
            owner: endpoint.owner(),
            status,
            service: shape.service,
            domain: &zone.domain,
            request_completions: requests.unwrap_or(any),
            receive_completions: receives.unwrap_or(any),
            shared_receives: parts.srq.as_ref().map(|srq| &srq.queue),
            max_requests,
            max_receives: shape.receives,
            max_request_segments: shape.request_segments,
            max_receive_segments: shape.receive_segments,
            max_reads_in: attributes.0.max_rdma_read_in as u32,
            max_reads_out: attributes.0.max_rdma_read_out as u32,
            writes_may_wait: true,
        })?);
        if let Some(srq) = &parts.srq {
            Srq::<T>::lock(srq.handle)?.endpoints.insert(T::queue_number(&pair), endpoint);
        }
        let srq = parts.srq.clone();
        let _zone = zone.clone();
        Ok(Some(Self { pair, _unused_completions: unused, _reservations: reservations, srq, _zone }))
    }
}

impl<T: Transport> Drop for Queues<T> {
    fn drop(&mut self) {
        if let Some(mut srq) = self.srq.as_ref().and_then(|srq| Srq::<T>::lock(srq.handle).ok()) {
            srq.endpoints.remove(&T::queue_number(&self.pair));
        }
    }
}
