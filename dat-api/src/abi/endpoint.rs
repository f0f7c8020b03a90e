//! Endpoints (EPs) and shared receive queues (SRQs).

use super::*;

c_enums! {
    pub enum DAT_SERVICE_TYPE {
        DAT_SERVICE_TYPE_RC = 0,
        DAT_SERVICE_TYPE_EXTENSION_BASE = 1,
    }

    /// How a posted operation is ordered and reported.
    pub enum DAT_COMPLETION_FLAGS {
        DAT_COMPLETION_DEFAULT_FLAG = 0x0,
        DAT_COMPLETION_SUPPRESS_FLAG = 0x1,
        DAT_COMPLETION_SOLICITED_WAIT_FLAG = 0x2,
        DAT_COMPLETION_UNSIGNALLED_FLAG = 0x4,
        DAT_COMPLETION_BARRIER_FENCE_FLAG = 0x8,
        DAT_COMPLETION_EVD_THRESHOLD_FLAG = 0x10,
        DAT_COMPLETION_LMR_INVALIDATE_FENCE_FLAG = 0x20,
    }

    pub enum DAT_EP_STATE {
        DAT_EP_STATE_UNCONNECTED = 0,
        DAT_EP_STATE_UNCONFIGURED_UNCONNECTED = 1,
        DAT_EP_STATE_RESERVED = 2,
        DAT_EP_STATE_UNCONFIGURED_RESERVED = 3,
        DAT_EP_STATE_PASSIVE_CONNECTION_PENDING = 4,
        DAT_EP_STATE_UNCONFIGURED_PASSIVE = 5,
        DAT_EP_STATE_ACTIVE_CONNECTION_PENDING = 6,
        DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING = 7,
        DAT_EP_STATE_UNCONFIGURED_TENTATIVE = 8,
        DAT_EP_STATE_CONNECTED = 9,
        DAT_EP_STATE_DISCONNECT_PENDING = 10,
        DAT_EP_STATE_DISCONNECTED = 11,
        DAT_EP_STATE_COMPLETION_PENDING = 12,
        DAT_EP_STATE_CONNECTED_SINGLE_PATH = 13,
        DAT_EP_STATE_CONNECTED_MULTI_PATH = 14,
    }

    pub enum DAT_SRQ_STATE {
        DAT_SRQ_STATE_ERROR = 0,
        DAT_SRQ_STATE_OPERATIONAL = 1,
        DAT_SRQ_STATE_SHUTDOWN = 2,
    }

    pub enum DAT_SRQ_PARAM_MASK {
        DAT_SRQ_FIELD_IA_HANDLE = 0x1,
        DAT_SRQ_FIELD_SRQ_STATE = 0x2,
        DAT_SRQ_FIELD_PZ_HANDLE = 0x4,
        DAT_SRQ_FIELD_MAX_RECV_DTO = 0x8,
        DAT_SRQ_FIELD_MAX_RECV_IOV = 0x10,
        DAT_SRQ_FIELD_LOW_WATERMARK = 0x20,
        DAT_SRQ_FIELD_AVAILABLE_DTO_COUNT = 0x40,
        DAT_SRQ_FIELD_OUTSTANDING_DTO_COUNT = 0x80,
        DAT_SRQ_FIELD_ALL = 0xff,
    }
}

/// The sizes and behaviour that a consumer asks of an endpoint.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DAT_EP_ATTR {
    pub service_type: DAT_SERVICE_TYPE,
    pub max_message_size: DAT_SEG_LENGTH,
    pub max_rdma_size: DAT_SEG_LENGTH,
    pub qos: DAT_QOS,
    pub recv_completion_flags: DAT_COMPLETION_FLAGS,
    pub request_completion_flags: DAT_COMPLETION_FLAGS,
    pub max_recv_dtos: DAT_COUNT,
    pub max_request_dtos: DAT_COUNT,
    pub max_recv_iov: DAT_COUNT,
    pub max_request_iov: DAT_COUNT,
    pub max_rdma_read_in: DAT_COUNT,
    pub max_rdma_read_out: DAT_COUNT,
    pub srq_soft_hw: DAT_COUNT,
    pub max_rdma_read_iov: DAT_COUNT,
    pub max_rdma_write_iov: DAT_COUNT,
    pub ep_transport_specific_count: DAT_COUNT,
    pub ep_transport_specific: *mut DAT_NAMED_ATTR,
    pub ep_provider_specific_count: DAT_COUNT,
    pub ep_provider_specific: *mut DAT_NAMED_ATTR,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DAT_EP_PARAM {
    pub ia_handle: DAT_IA_HANDLE,
    pub ep_state: DAT_EP_STATE,
    pub comm: DAT_COMM,
    pub local_ia_address_ptr: DAT_IA_ADDRESS_PTR,
    pub local_port_qual: DAT_PORT_QUAL,
    pub remote_ia_address_ptr: DAT_IA_ADDRESS_PTR,
    pub remote_port_qual: DAT_PORT_QUAL,
    pub pz_handle: DAT_PZ_HANDLE,
    pub recv_evd_handle: DAT_EVD_HANDLE,
    pub request_evd_handle: DAT_EVD_HANDLE,
    pub connect_evd_handle: DAT_EVD_HANDLE,
    pub srq_handle: DAT_SRQ_HANDLE,
    pub ep_attr: DAT_EP_ATTR,
}

/// Selects fields of `DAT_EP_PARAM`.
pub type DAT_EP_PARAM_MASK = DAT_UINT64;
pub const DAT_EP_FIELD_IA_HANDLE: DAT_EP_PARAM_MASK = 0x1;
pub const DAT_EP_FIELD_EP_STATE: DAT_EP_PARAM_MASK = 0x2;
pub const DAT_EP_FIELD_COMM: DAT_EP_PARAM_MASK = 0x4;
pub const DAT_EP_FIELD_LOCAL_IA_ADDRESS_PTR: DAT_EP_PARAM_MASK = 0x8;
pub const DAT_EP_FIELD_LOCAL_PORT_QUAL: DAT_EP_PARAM_MASK = 0x10;
pub const DAT_EP_FIELD_REMOTE_IA_ADDRESS_PTR: DAT_EP_PARAM_MASK = 0x20;
pub const DAT_EP_FIELD_REMOTE_PORT_QUAL: DAT_EP_PARAM_MASK = 0x40;
pub const DAT_EP_FIELD_PZ_HANDLE: DAT_EP_PARAM_MASK = 0x80;
pub const DAT_EP_FIELD_RECV_EVD_HANDLE: DAT_EP_PARAM_MASK = 0x100;
pub const DAT_EP_FIELD_REQUEST_EVD_HANDLE: DAT_EP_PARAM_MASK = 0x200;
pub const DAT_EP_FIELD_CONNECT_EVD_HANDLE: DAT_EP_PARAM_MASK = 0x400;
pub const DAT_EP_FIELD_SRQ_HANDLE: DAT_EP_PARAM_MASK = 0x800;
pub const DAT_EP_FIELD_EP_ATTR_SERVICE_TYPE: DAT_EP_PARAM_MASK = 0x1000;
pub const DAT_EP_FIELD_EP_ATTR_MAX_MESSAGE_SIZE: DAT_EP_PARAM_MASK = 0x2000;
pub const DAT_EP_FIELD_EP_ATTR_MAX_RDMA_SIZE: DAT_EP_PARAM_MASK = 0x4000;
pub const DAT_EP_FIELD_EP_ATTR_QOS: DAT_EP_PARAM_MASK = 0x8000;
pub const DAT_EP_FIELD_EP_ATTR_RECV_COMPLETION_FLAGS: DAT_EP_PARAM_MASK = 0x10000;
pub const DAT_EP_FIELD_EP_ATTR_REQUEST_COMPLETION_FLAGS: DAT_EP_PARAM_MASK = 0x20000;
pub const DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS: DAT_EP_PARAM_MASK = 0x40000;
pub const DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_DTOS: DAT_EP_PARAM_MASK = 0x80000;
pub const DAT_EP_FIELD_EP_ATTR_MAX_RECV_IOV: DAT_EP_PARAM_MASK = 0x100000;
pub const DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_IOV: DAT_EP_PARAM_MASK = 0x200000;
pub const DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IN: DAT_EP_PARAM_MASK = 0x400000;
pub const DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_OUT: DAT_EP_PARAM_MASK = 0x800000;
pub const DAT_EP_FIELD_EP_ATTR_SRQ_SOFT_HW: DAT_EP_PARAM_MASK = 0x1000000;
pub const DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IOV: DAT_EP_PARAM_MASK = 0x2000000;
pub const DAT_EP_FIELD_EP_ATTR_MAX_RDMA_WRITE_IOV: DAT_EP_PARAM_MASK = 0x4000000;
pub const DAT_EP_FIELD_EP_ATTR_NUM_TRANSPORT_ATTR: DAT_EP_PARAM_MASK = 0x8000000;
pub const DAT_EP_FIELD_EP_ATTR_TRANSPORT_SPECIFIC_ATTR: DAT_EP_PARAM_MASK = 0x10000000;
pub const DAT_EP_FIELD_EP_ATTR_NUM_PROVIDER_ATTR: DAT_EP_PARAM_MASK = 0x20000000;
pub const DAT_EP_FIELD_EP_ATTR_PROVIDER_SPECIFIC_ATTR: DAT_EP_PARAM_MASK = 0x40000000;
pub const DAT_EP_FIELD_EP_ATTR_ALL: DAT_EP_PARAM_MASK = 0x7ffff000;
pub const DAT_EP_FIELD_ALL: DAT_EP_PARAM_MASK = 0x7fffffff;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DAT_SRQ_ATTR {
    pub max_recv_dtos: DAT_COUNT,
    pub max_recv_iov: DAT_COUNT,
    pub low_watermark: DAT_COUNT,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DAT_SRQ_PARAM {
    pub ia_handle: DAT_IA_HANDLE,
    pub srq_state: DAT_SRQ_STATE,
    pub pz_handle: DAT_PZ_HANDLE,
    pub max_recv_dtos: DAT_COUNT,
    pub max_recv_iov: DAT_COUNT,
    pub low_watermark: DAT_COUNT,
    pub available_dto_count: DAT_COUNT,
    pub outstanding_dto_count: DAT_COUNT,
}

zeroed_default!(DAT_EP_ATTR, DAT_EP_PARAM, DAT_SRQ_ATTR, DAT_SRQ_PARAM);
