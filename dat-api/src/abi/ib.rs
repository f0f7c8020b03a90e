//! The IB extension: atomics, immediate data, datagrams, and the types of offloaded collectives.

use super::*;

pub type DAT_IB_COLLECTIVE_HANDLE = DAT_HANDLE;
pub type DAT_IB_COLLECTIVE_MEMBER = DAT_PVOID;
pub type DAT_IB_COLLECTIVE_RANK = DAT_UINT32;
pub type DAT_IB_COLLECTIVE_ID = DAT_UINT32;

pub const DAT_IB_EXTENSION_VERSION: DAT_COUNT = 209;

c_enums! {
    /// The second argument of `dat_extension_op`.
    pub enum DAT_IB_OP {
        DAT_IB_FETCH_AND_ADD_OP = 0x0,
        DAT_IB_CMP_AND_SWAP_OP = 0x1,
        DAT_IB_RDMA_WRITE_IMMED_OP = 0x2,
        DAT_IB_UD_SEND_OP = 0x3,
        DAT_IB_QUERY_COUNTERS_OP = 0x4,
        DAT_IB_PRINT_COUNTERS_OP = 0x5,
        DAT_IB_COLLECTIVE_CREATE_MEMBER_OP = 0x6,
        DAT_IB_COLLECTIVE_FREE_MEMBER_OP = 0x7,
        DAT_IB_COLLECTIVE_CREATE_GROUP_OP = 0x8,
        DAT_IB_COLLECTIVE_FREE_GROUP_OP = 0x9,
        DAT_IB_COLLECTIVE_SET_CLOCK_OP = 0xa,
        DAT_IB_COLLECTIVE_READ_CLOCK_OP = 0xb,
        DAT_IB_COLLECTIVE_SCATTER_OP = 0xc,
        DAT_IB_COLLECTIVE_SCATTERV_OP = 0xd,
        DAT_IB_COLLECTIVE_GATHER_OP = 0xe,
        DAT_IB_COLLECTIVE_GATHERV_OP = 0xf,
        DAT_IB_COLLECTIVE_ALLGATHER_OP = 0x10,
        DAT_IB_COLLECTIVE_ALLGATHERV_OP = 0x11,
        DAT_IB_COLLECTIVE_ALLTOALL_OP = 0x12,
        DAT_IB_COLLECTIVE_ALLTOALLV_OP = 0x13,
        DAT_IB_COLLECTIVE_REDUCE_OP = 0x14,
        DAT_IB_COLLECTIVE_ALLREDUCE_OP = 0x15,
        DAT_IB_COLLECTIVE_REDUCE_SCATTER_OP = 0x16,
        DAT_IB_COLLECTIVE_SCAN_OP = 0x17,
        DAT_IB_COLLECTIVE_BROADCAST_OP = 0x18,
        DAT_IB_COLLECTIVE_BARRIER_OP = 0x19,
        DAT_IB_START_COUNTERS_OP = 0x1a,
        DAT_IB_STOP_COUNTERS_OP = 0x1b,
        DAT_IB_UD_CM_FREE_OP = 0x1c,
        DAT_IB_UD_AH_FREE_OP = 0x1d,
        DAT_IB_OPEN_QUERY_OP = 0x1000,
        DAT_IB_CLOSE_QUERY_OP = 0x2000,
    }

    /// Further values of `DAT_EVENT_NUMBER`.
    pub enum DAT_IB_EVENT_NUMBER {
        DAT_IB_DTO_EVENT = 0x40000,
        DAT_IB_UD_CONNECTION_REQUEST_EVENT = 0x40001,
        DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED = 0x40002,
        DAT_IB_UD_CONNECTION_REJECT_EVENT = 0x40003,
        DAT_IB_UD_CONNECTION_ERROR_EVENT = 0x40004,
        DAT_IB_COLLECTIVE_EVENT = 0x40005,
    }

    /// What an extension event reports.
    pub enum DAT_IB_EXT_TYPE {
        DAT_IB_FETCH_AND_ADD = 0,
        DAT_IB_CMP_AND_SWAP = 1,
        DAT_IB_RDMA_WRITE_IMMED = 2,
        DAT_IB_RDMA_WRITE_IMMED_DATA = 3,
        DAT_IB_RECV_IMMED_DATA = 4,
        DAT_IB_UD_CONNECT_REQUEST = 5,
        DAT_IB_UD_REMOTE_AH = 6,
        DAT_IB_UD_PASSIVE_REMOTE_AH = 7,
        DAT_IB_UD_SEND = 8,
        DAT_IB_UD_RECV = 9,
        DAT_IB_UD_CONNECT_REJECT = 10,
        DAT_IB_UD_CONNECT_ERROR = 11,
        DAT_IB_COLLECTIVE_CREATE_STATUS = 12,
        DAT_IB_COLLECTIVE_CREATE_DATA = 13,
        DAT_IB_COLLECTIVE_CLOCK_SET_STATUS = 14,
        DAT_IB_COLLECTIVE_SCATTER_STATUS = 15,
        DAT_IB_COLLECTIVE_SCATTERV_STATUS = 16,
        DAT_IB_COLLECTIVE_GATHER_STATUS = 17,
        DAT_IB_COLLECTIVE_GATHERV_STATUS = 18,
        DAT_IB_COLLECTIVE_ALLGATHER_STATUS = 19,
        DAT_IB_COLLECTIVE_ALLGATHERV_STATUS = 20,
        DAT_IB_COLLECTIVE_ALLTOALL_STATUS = 21,
        DAT_IB_COLLECTIVE_ALLTOALLV_STATUS = 22,
        DAT_IB_COLLECTIVE_REDUCE_STATUS = 23,
        DAT_IB_COLLECTIVE_ALLREDUCE_STATUS = 24,
        DAT_IB_COLLECTIVE_REDUCE_SCATTER_STATUS = 25,
        DAT_IB_COLLECTIVE_SCAN_STATUS = 26,
        DAT_IB_COLLECTIVE_BROADCAST_STATUS = 27,
        DAT_IB_COLLECTIVE_BARRIER_STATUS = 28,
    }

    pub enum DAT_IB_STATUS {
        DAT_OP_SUCCESS = 0,
        DAT_IB_OP_ERR = 1,
        DAT_IB_COLL_COMP_ERR = 2,
    }

    /// Further values of `DAT_RETURN_TYPE`.
    pub enum DAT_IB_RETURN {
        DAT_IB_ERR = 0x10000000,
        DAT_IB_COLLECTIVE_ERR = 0x10000001,
    }

    /// Further values of `DAT_DTOS`.
    pub enum DAT_IB_DTOS {
        DAT_IB_DTO_RDMA_WRITE_IMMED = 8,
        DAT_IB_DTO_RECV_IMMED = 9,
        DAT_IB_DTO_FETCH_ADD = 10,
        DAT_IB_DTO_CMP_SWAP = 11,
        DAT_IB_DTO_RECV_MSG_IMMED = 12,
        DAT_IB_DTO_SEND_UD = 13,
        DAT_IB_DTO_RECV_UD = 14,
        DAT_IB_DTO_RECV_UD_IMMED = 15,
        DAT_IB_DTO_COLLECTIVES = 16,
    }

    pub enum DAT_IB_HANDLE_TYPE {
        DAT_IB_HANDLE_TYPE_EXT = 12,
        DAT_IB_HANDLE_TYPE_COLLECTIVE = 13,
    }

    pub enum DAT_IB_EVD_EXTENSION_FLAGS {
        DAT_IB_EVD_EXTENSION_FLAG = 0x200,
    }

    /// The target of an atomic needs this; `DAT_MEM_PRIV_ALL_FLAG` lacks it.
    pub enum DAT_IB_MEM_PRIV_FLAGS {
        DAT_IB_MEM_PRIV_REMOTE_ATOMIC = 0x40,
    }

    pub enum DAT_IB_SERVICE_TYPE {
        DAT_IB_SERVICE_TYPE_UD = 0x1,
    }

    pub enum DAT_IB_COLLECTIVE_DATA_TYPE {
        DAT_IB_COLLECTIVE_TYPE_INT8 = 0,
        DAT_IB_COLLECTIVE_TYPE_UINT8 = 1,
        DAT_IB_COLLECTIVE_TYPE_INT16 = 2,
        DAT_IB_COLLECTIVE_TYPE_UINT16 = 3,
        DAT_IB_COLLECTIVE_TYPE_INT32 = 4,
        DAT_IB_COLLECTIVE_TYPE_UINT32 = 5,
        DAT_IB_COLLECTIVE_TYPE_INT64 = 6,
        DAT_IB_COLLECTIVE_TYPE_UINT64 = 7,
        DAT_IB_COLLECTIVE_TYPE_FLOAT = 8,
        DAT_IB_COLLECTIVE_TYPE_DOUBLE = 9,
        DAT_IB_COLLECTIVE_TYPE_LONG_DOUBLE = 10,
        DAT_IB_COLLECTIVE_TYPE_SHORT_INT = 11,
        DAT_IB_COLLECTIVE_TYPE_2INT = 12,
        DAT_IB_COLLECTIVE_TYPE_FLOAT_INT = 13,
        DAT_IB_COLLECTIVE_TYPE_LONG_INT = 14,
        DAT_IB_COLLECTIVE_TYPE_DOUBLE_INT = 15,
    }

    pub enum DAT_IB_COLLECTIVE_REDUCE_DATA_OP {
        DAT_IB_COLLECTIVE_REDUCE_OP_MAX = 0,
        DAT_IB_COLLECTIVE_REDUCE_OP_MIN = 1,
        DAT_IB_COLLECTIVE_REDUCE_OP_SUM = 2,
        DAT_IB_COLLECTIVE_REDUCE_OP_PROD = 3,
        DAT_IB_COLLECTIVE_REDUCE_OP_LAND = 4,
        DAT_IB_COLLECTIVE_REDUCE_OP_BAND = 5,
        DAT_IB_COLLECTIVE_REDUCE_OP_LOR = 6,
        DAT_IB_COLLECTIVE_REDUCE_OP_BOR = 7,
        DAT_IB_COLLECTIVE_REDUCE_OP_LXOR = 8,
        DAT_IB_COLLECTIVE_REDUCE_OP_BXOR = 9,
        DAT_IB_COLLECTIVE_REDUCE_OP_MAXLOC = 10,
        DAT_IB_COLLECTIVE_REDUCE_OP_MINLOC = 11,
    }
}

/// Where a datagram goes. `qpn` is in host order.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DAT_IB_ADDR_HANDLE {
    pub ah: *mut c_void,
    pub qpn: DAT_UINT32,
    pub ia_addr: DAT_SOCK_ADDR6,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DAT_IB_IMMED_DATA {
    pub data: DAT_UINT32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DAT_IB_COLLECTIVE_EVENT_DATA {
    pub handle: DAT_HANDLE,
    pub context: DAT_CONTEXT,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub union DAT_IB_EVENT_VALUE {
    pub immed: DAT_IB_IMMED_DATA,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub union DAT_IB_EVENT_TARGET {
    pub remote_ah: DAT_IB_ADDR_HANDLE,
    pub coll: DAT_IB_COLLECTIVE_EVENT_DATA,
}

/// Lies over an event's `event_extension_data`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DAT_IB_EXTENSION_EVENT_DATA {
    pub type_: DAT_IB_EXT_TYPE,
    pub status: DAT_IB_STATUS,
    pub val: DAT_IB_EVENT_VALUE,
    pub target: DAT_IB_EVENT_TARGET,
    pub context: DAT_CONTEXT,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DAT_IB_COLLECTIVE_GROUP {
    pub local_size: c_int,
    pub local_rank: c_int,
    pub local_ranks: *mut c_int,
    pub external_size: c_int,
    pub external_rank: c_int,
    pub external_ranks: *mut c_int,
    pub intranode_table: *mut c_int,
    pub internode_table: *mut c_int,
    pub is_comm_world: c_int,
}

zeroed_default!(
    DAT_IB_ADDR_HANDLE,
    DAT_IB_IMMED_DATA,
    DAT_IB_COLLECTIVE_EVENT_DATA,
    DAT_IB_EVENT_VALUE,
    DAT_IB_EVENT_TARGET,
    DAT_IB_EXTENSION_EVENT_DATA,
    DAT_IB_COLLECTIVE_GROUP
);
