//! What `dat_ia_query` says about an adapter and its provider.

use std::ffi::{CStr, CString, c_char};
use std::sync::OnceLock;

use dat_api::*;

use crate::handles::CAPACITY;
use crate::objects::work_queue::COMPLETION_FLAGS;
use crate::seams::connector::ConnectorInfo;
use crate::seams::transport::{DeviceInfo, Transport};
use crate::shared::adapter::Adapter;

/// OFED's names, in OFED's order, then ours.
pub(crate) struct NamedAttributes {
    list: Vec<DAT_NAMED_ATTR>,
    _values: Vec<CString>,
}

// SAFETY: the list points only at constants and at the strings beside it, and neither ever changes.
unsafe impl Send for NamedAttributes {}
// SAFETY: as for `Send`.
unsafe impl Sync for NamedAttributes {}

fn hex_groups(bytes: &[u8]) -> String {
    bytes.chunks(2).map(|pair| format!("{:02x}{:02x}", pair[0], pair[1])).collect::<Vec<_>>().join(":")
}

impl NamedAttributes {
    fn new(provider: &str, device: &DeviceInfo, connector: &ConnectorInfo) -> Self {
        let flag = |value: bool| if value { "TRUE" } else { "FALSE" }.to_owned();
        let mut pairs: Vec<(&CStr, String)> = vec![
            (c"DAT_IB_PROVIDER_NAME", provider.into()),
            (c"DAT_IB_DEVICE_NAME", device.name.clone()),
            (c"DAT_IB_CONNECTIVITY_MODE", "DIRECT".into()),
            (c"DAT_IB_RDMA_READ", flag(device.max_reads_out > 0)),
            (c"DAT_IB_NODE_GUID", hex_groups(&device.node_guid)),
            (c"DAT_IB_GID", hex_groups(&device.gid)),
            (c"DAT_IB_TRANSPORT_MTU", device.mtu.to_string()),
            (c"DAT_IB_PORT_STATUS", device.port_status.into()),
            (c"DAT_IB_PORT_NUMBER", device.port.to_string()),
            (c"DAT_EXTENSION_INTERFACE", flag(true)),
            (DAT_IB_ATTR_FETCH_AND_ADD, flag(device.atomics)),
            (DAT_IB_ATTR_CMP_AND_SWAP, flag(device.atomics)),
            (DAT_IB_ATTR_IMMED_DATA, flag(device.immediate_data)),
        ];
        // Programs test for the name alone, so it is left out where it would be false.
        pairs.extend(connector.datagrams.then(|| (DAT_IB_ATTR_UD, flag(true))));
        pairs.push((DAT_IB_ATTR_COUNTERS, flag(true)));
        pairs.push((c"DAT_SEND_WITH_INVALIDATE", flag(device.immediate_data)));
        pairs.push((c"DAT_COMMON_SERVICE_POINTS", flag(connector.socket_addresses)));
        pairs.extend(device.fixed_shared_queues.then(|| (c"DAT_SRQ_RESIZE", flag(false))));
        pairs.extend(device.keeps_freed_keys.then(|| (c"DAT_LMR_FREE_REVOKES_KEYS", flag(false))));
        if device.unacknowledged {
            pairs.extend([c"DAT_SEND_WAITS_FOR_RECEIVE", c"DAT_COMPLETION_MEANS_DELIVERY"].map(|it| (it, flag(false))));
        }
        let values: Vec<_> = pairs.iter().map(|(_, value)| CString::new(value.as_str()).unwrap_or_default()).collect();
        let attribute = |((name, _), value): (&(&CStr, String), &CString)| DAT_NAMED_ATTR {
            name: name.as_ptr(),
            value: value.as_ptr(),
        };
        Self { list: pairs.iter().zip(&values).map(attribute).collect(), _values: values }
    }
}

fn name_field(text: &str) -> [c_char; 256] {
    let mut field = [0; 256];
    for (place, byte) in field[..255].iter_mut().zip(text.bytes()) {
        *place = byte as c_char;
    }
    field
}

fn count(limit: u32) -> DAT_COUNT {
    limit.min(DAT_COUNT::MAX as u32) as DAT_COUNT
}

/// Every object needs a handle too.
fn objects(limit: u32) -> DAT_COUNT {
    count(limit.min(CAPACITY as u32))
}

pub(crate) fn of_adapter<T: Transport>(adapter: &Adapter<T>) -> DAT_IA_ATTR {
    let device = adapter.device();
    let shares = device.max_shared_queues > 0;
    DAT_IA_ATTR {
        adapter_name: name_field(&device.name),
        vendor_name: name_field(&device.vendor),
        hardware_version_major: device.hardware_version.0,
        hardware_version_minor: device.hardware_version.1,
        firmware_version_major: device.firmware_version.0,
        firmware_version_minor: device.firmware_version.1,
        ia_address_ptr: adapter.address.as_ptr(),
        max_eps: objects(device.max_queue_pairs),
        max_dto_per_ep: count(adapter.context.max_queue_depth),
        max_rdma_read_per_ep_in: count(device.max_reads_in),
        max_rdma_read_per_ep_out: count(device.max_reads_out),
        max_evds: objects(device.max_completion_queues),
        max_evd_qlen: count(device.max_completions),
        max_iov_segments_per_dto: count(adapter.max_segments()),
        max_lmrs: objects(device.max_regions),
        max_lmr_block_size: device.max_region_size.min(u32::MAX.into()) as u32,
        max_lmr_virtual_address: u64::MAX,
        max_pzs: objects(device.max_domains),
        max_message_size: device.max_message_size,
        max_rdma_size: device.max_message_size,
        max_rmrs: objects(device.max_regions),
        max_rmr_target_address: u64::MAX,
        max_srqs: objects(device.max_shared_queues),
        max_ep_per_srq: if shares { objects(device.max_queue_pairs) } else { 0 },
        max_recv_per_srq: count(device.max_shared_depth),
        max_iov_segments_per_rdma_read: count(adapter.max_segments().min(device.max_read_segments)),
        max_iov_segments_per_rdma_write: count(adapter.max_segments()),
        max_rdma_read_in: count(match device.max_reads_in_all {
            0 => device.max_reads_in.saturating_mul(device.max_queue_pairs),
            total => total,
        }),
        max_rdma_read_out: count(device.max_reads_out.saturating_mul(device.max_queue_pairs)),
        max_rdma_read_per_ep_in_guaranteed: DAT_TRUE,
        max_rdma_read_per_ep_out_guaranteed: DAT_TRUE,
        zb_supported: DAT_FALSE,
        extension_supported: DAT_EXTENSION_IB,
        extension_version: DAT_IB_EXTENSION_VERSION,
        ..Default::default()
    }
}

pub(crate) fn of_provider<T: Transport>(adapter: &Adapter<T>, named: &OnceLock<NamedAttributes>) -> DAT_PROVIDER_ATTR {
    const ASYNCHRONOUS_STREAM: usize = 5;
    let device = adapter.device();
    let info = &adapter.context.entry.info;
    let named = &named.get_or_init(|| NamedAttributes::new(adapter.context.provider, device, &adapter.connector)).list;
    let shares = device.max_shared_queues > 0;
    let merges = |one, other| DAT_BOOLEAN::from((one == ASYNCHRONOUS_STREAM) == (other == ASYNCHRONOUS_STREAM));
    DAT_PROVIDER_ATTR {
        provider_name: info.ia_name,
        provider_version_major: 2,
        provider_version_minor: 0,
        // OFED's registry finds the entry again by these three, so they repeat what it said.
        dapl_version_major: info.dapl_version_major,
        dapl_version_minor: info.dapl_version_minor,
        is_thread_safe: info.is_thread_safe,
        lmr_mem_types_supported: DAT_MEM_TYPE_VIRTUAL | DAT_MEM_TYPE_LMR | DAT_MEM_TYPE_SHARED_VIRTUAL,
        iov_ownership_on_return: DAT_IOV_CONSUMER,
        dat_qos_supported: DAT_QOS_BEST_EFFORT,
        completion_flags_supported: COMPLETION_FLAGS,
        max_private_data_size: (adapter.connector.max_request_data - adapter.gate.password_length()) as DAT_COUNT,
        ep_creator: DAT_PSP_CREATES_EP_IFASKED,
        pz_support: DAT_PZ_UNIQUE,
        optimal_buffer_alignment: DAT_OPTIMAL_ALIGNMENT,
        evd_stream_merging_supported: std::array::from_fn(|one| std::array::from_fn(|other| merges(one, other))),
        srq_supported: shares.into(),
        // One hex digit each for the low, the soft high and the hard high watermark.
        srq_watermarks_supported: if shares { 0x111 } else { 0 },
        srq_ep_pz_difference_supported: DAT_FALSE,
        // One hex digit for each of the two counts that the query gives.
        srq_info_supported: if shares { 0x11 } else { 0 },
        ep_recv_info_supported: 0x11,
        rdma_write_for_rdma_read_req: device.read_needs_remote_write.into(),
        rmr_scope_supported: if device.queue_pair_windows { DAT_RMR_SCOPE_ANY } else { DAT_RMR_SCOPE_PZ },
        num_provider_specific_attr: named.len() as DAT_COUNT,
        provider_specific_attr: named.as_ptr().cast_mut(),
        ..Default::default()
    }
}
