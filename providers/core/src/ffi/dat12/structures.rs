//! Structures, between their 1.2 and 2.0 layouts. A length that 2.0's 32 bits cannot hold is refused, never cut.

use dat_api::*;

use crate::seams::{Error, Result};

const TOO_LONG: Error = Error::new(DAT_LENGTH_ERROR, DAT_NO_SUBTYPE);

/// Intel MPI keeps segments at addresses that are not aligned for them.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct Unaligned<V: Copy>(V);

pub type LocalSegment = Unaligned<v12::DAT_LMR_TRIPLET>;
pub type RemoteSegment = Unaligned<v12::DAT_RMR_TRIPLET>;

/// A `$to` with the listed fields of `$from`, widened where need be, and the rest as given.
macro_rules! copy {
    ($from:ident => $to:ty: $($field:ident)*; $($rest:tt)*) => {{
        type To = $to;
        To { $($field: $from.$field.into(),)* $($rest)* }
    }};
}

#[inline(always)]
pub fn segment(&Unaligned(old): &LocalSegment) -> Result<DAT_LMR_TRIPLET> {
    let segment_length = old.segment_length.try_into().map_err(|_| TOO_LONG)?;
    Ok(copy!(old => DAT_LMR_TRIPLET: virtual_address lmr_context; segment_length))
}

#[inline(always)]
pub fn remote_segment(&Unaligned(old): &RemoteSegment) -> Result<DAT_RMR_TRIPLET> {
    let segment_length = old.segment_length.try_into().map_err(|_| TOO_LONG)?;
    Ok(copy!(old => DAT_RMR_TRIPLET: rmr_context; virtual_address: old.target_address, segment_length))
}

#[inline(always)]
pub fn event(new: &DAT_EVENT) -> v12::DAT_EVENT {
    // SAFETY: the event began as zeros and every member holds only integers and raw pointers. Apart from a
    // completion, each 1.2 member has the layout of the start of its 2.0 member.
    let (done, mut event_data) = unsafe {
        (new.event_data.dto_completion_event_data, (&raw const new.event_data).cast::<v12::DAT_EVENT_DATA>().read())
    };
    let event_number = match new.event_number {
        // A 2.0 peer can cause the extension's events.
        DAT_DTO_COMPLETION_EVENT | DAT_IB_DTO_EVENT => {
            let status =
                if done.status > DAT_RMR_OPERATION_FAILED { DAT_DTO_ERR_LOCAL_PROTECTION } else { done.status };
            event_data.dto_completion_event_data =
                copy!(done => v12::DAT_DTO_COMPLETION_EVENT_DATA: ep_handle user_cookie transfered_length; status);
            DAT_DTO_COMPLETION_EVENT
        }
        DAT_IB_UD_CONNECTION_REQUEST_EVENT => DAT_CONNECTION_REQUEST_EVENT,
        same => same,
    };
    v12::DAT_EVENT { event_number, evd_handle: new.evd_handle, event_data }
}

pub fn software_event(old: &v12::DAT_EVENT) -> DAT_EVENT {
    // SAFETY: the member is one raw pointer, for which any bits are valid.
    let software_event_data = unsafe { old.event_data.software_event_data };
    copy!(old => DAT_EVENT: event_number evd_handle; event_data: DAT_EVENT_DATA { software_event_data }, ..Default::default())
}

macro_rules! copy_ep_attr {
    ($from:ident => $to:ty; $($rest:tt)*) => {
        copy!($from => $to: service_type qos recv_completion_flags request_completion_flags max_recv_dtos
            max_request_dtos max_recv_iov max_request_iov max_rdma_read_in max_rdma_read_out srq_soft_hw
            max_rdma_read_iov max_rdma_write_iov ep_transport_specific_count ep_transport_specific
            ep_provider_specific_count ep_provider_specific; $($rest)*)
    };
}

macro_rules! copy_ep_param {
    ($from:ident => $to:ty; $($rest:tt)*) => {
        copy!($from => $to: ia_handle ep_state local_ia_address_ptr local_port_qual remote_ia_address_ptr
            remote_port_qual pz_handle recv_evd_handle request_evd_handle connect_evd_handle srq_handle; $($rest)*)
    };
}

/// Only the fields in `mask`, a 2.0 mask, mean anything. `refusal` is for a size that does not fit.
pub fn ep_attr(old: &v12::DAT_EP_ATTR, mask: DAT_EP_PARAM_MASK, refusal: Error) -> Result<DAT_EP_ATTR> {
    let narrow = |size: u64, field| if mask & field == 0 { Ok(0) } else { size.try_into().map_err(|_| refusal) };
    let max_message_size = narrow(old.max_message_size, DAT_EP_FIELD_EP_ATTR_MAX_MESSAGE_SIZE)?;
    let max_rdma_size = narrow(old.max_rdma_size, DAT_EP_FIELD_EP_ATTR_MAX_RDMA_SIZE)?;
    // 1.2 has no datagram endpoints.
    if mask & DAT_EP_FIELD_EP_ATTR_SERVICE_TYPE != 0 && old.service_type != DAT_SERVICE_TYPE_RC {
        return Err(refusal);
    }
    Ok(copy_ep_attr!(old => DAT_EP_ATTR; max_message_size, max_rdma_size))
}

pub fn ep_changes(old: &v12::DAT_EP_PARAM, mask: DAT_EP_PARAM_MASK) -> Result<DAT_EP_PARAM> {
    let ep_attr = ep_attr(&old.ep_attr, mask, Error::argument(3))?;
    Ok(copy_ep_param!(old => DAT_EP_PARAM; ep_attr, comm: DAT_COMM::default()))
}

pub fn ep_param(new: &DAT_EP_PARAM) -> v12::DAT_EP_PARAM {
    let attr = &new.ep_attr;
    let max_message_size = attr.max_message_size.into();
    let max_rdma_size = attr.max_rdma_size.into();
    copy_ep_param!(new => v12::DAT_EP_PARAM; ep_attr: copy_ep_attr!(attr => v12::DAT_EP_ATTR; max_message_size, max_rdma_size))
}

pub fn ia_attr(new: &DAT_IA_ATTR) -> v12::DAT_IA_ATTR {
    copy!(new => v12::DAT_IA_ATTR: adapter_name vendor_name hardware_version_major hardware_version_minor
        firmware_version_major firmware_version_minor ia_address_ptr max_eps max_dto_per_ep max_rdma_read_per_ep_in
        max_rdma_read_per_ep_out max_evds max_evd_qlen max_iov_segments_per_dto max_lmrs max_lmr_block_size
        max_lmr_virtual_address max_pzs max_message_size max_rdma_size max_rmrs max_rmr_target_address max_srqs
        max_ep_per_srq max_recv_per_srq max_iov_segments_per_rdma_read max_iov_segments_per_rdma_write
        max_rdma_read_in max_rdma_read_out max_rdma_read_per_ep_in_guaranteed max_rdma_read_per_ep_out_guaranteed
        num_transport_attr transport_attr num_vendor_attr vendor_attr;)
}

pub fn provider_attr(new: &DAT_PROVIDER_ATTR) -> v12::DAT_PROVIDER_ATTR {
    copy!(new => v12::DAT_PROVIDER_ATTR: provider_name provider_version_major provider_version_minor
        dapl_version_major dapl_version_minor lmr_mem_types_supported iov_ownership_on_return dat_qos_supported
        is_thread_safe max_private_data_size supports_multipath ep_creator pz_support optimal_buffer_alignment
        evd_stream_merging_supported srq_supported srq_watermarks_supported srq_ep_pz_difference_supported
        srq_info_supported ep_recv_info_supported lmr_sync_req dto_async_return_guaranteed
        rdma_write_for_rdma_read_req num_provider_specific_attr provider_specific_attr;
        completion_flags_supported: new.completion_flags_supported & !DAT_COMPLETION_LMR_INVALIDATE_FENCE_FLAG)
}

pub fn lmr_param(new: &DAT_LMR_PARAM) -> v12::DAT_LMR_PARAM {
    copy!(new => v12::DAT_LMR_PARAM: ia_handle mem_type region_desc length pz_handle mem_priv lmr_context rmr_context
        registered_size registered_address;)
}

pub fn rmr_param(new: &DAT_RMR_PARAM) -> v12::DAT_RMR_PARAM {
    let range = &new.lmr_triplet;
    let lmr_triplet = copy!(range => v12::DAT_LMR_TRIPLET: lmr_context virtual_address segment_length; pad: 0);
    copy!(new => v12::DAT_RMR_PARAM: ia_handle pz_handle mem_priv rmr_context; lmr_triplet)
}

pub fn cno_param(new: &DAT_CNO_PARAM) -> v12::DAT_CNO_PARAM {
    let agent = match new.proxy_type {
        // SAFETY: the type says that this member is the one in use.
        DAT_PROXY_TYPE_AGENT => unsafe { new.proxy.agent },
        _ => DAT_OS_WAIT_PROXY_AGENT_NULL,
    };
    v12::DAT_CNO_PARAM { ia_handle: new.ia_handle, agent }
}

pub fn srq_param(new: &DAT_SRQ_PARAM) -> DAT_SRQ_PARAM {
    let operational = new.srq_state == DAT_SRQ_STATE_OPERATIONAL;
    DAT_SRQ_PARAM {
        srq_state: if operational { v12::DAT_SRQ_STATE_OPERATIONAL } else { v12::DAT_SRQ_STATE_ERROR },
        ..*new
    }
}
