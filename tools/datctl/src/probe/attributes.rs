//! An entry's attributes, under DAT's own names.

use dat_api::*;
use dat_client::Adapter;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Serialize, Deserialize)]
pub struct Info {
    pub entry: String,
    pub provider: String,
    pub device: String,
    pub hardware_version: String,
    pub firmware_version: String,
    pub address: String,
    pub limits: BTreeMap<String, i64>,
    pub features: BTreeMap<String, bool>,
    pub attributes: BTreeMap<String, String>,
}

pub fn of(name: &str) -> dat_client::Result<Info> {
    let found = Adapter::open(name)?.attributes()?;
    let (adapter, provider) = (&found.adapter, &found.provider);
    macro_rules! limits {
        ($($record:ident: $($field:ident)*;)*) => { [$($((stringify!($field).into(), $record.$field.into()),)*)*] };
    }
    let limits = limits! {
        adapter: max_eps max_dto_per_ep max_rdma_read_per_ep_in max_rdma_read_per_ep_out max_evds max_evd_qlen
            max_iov_segments_per_dto max_iov_segments_per_rdma_read max_iov_segments_per_rdma_write max_lmrs
            max_lmr_block_size max_pzs max_message_size max_rdma_size max_rmrs max_srqs max_ep_per_srq max_recv_per_srq;
        provider: max_private_data_size optimal_buffer_alignment;
    };
    let has = |name: &std::ffi::CStr| found.has(&name.to_string_lossy());
    let features = [
        ("shared_receive_queues", provider.srq_supported != DAT_FALSE),
        ("endpoint_scope_windows", provider.rmr_scope_supported != DAT_RMR_SCOPE_PZ),
        ("thread_safe", provider.is_thread_safe != DAT_FALSE),
        ("atomics", has(DAT_IB_ATTR_FETCH_AND_ADD)),
        ("immediate_data", has(DAT_IB_ATTR_IMMED_DATA)),
        ("datagrams", has(DAT_IB_ATTR_UD)),
    ];
    Ok(Info {
        entry: name.into(),
        provider: found.named("DAT_IB_PROVIDER_NAME").map_or_else(|| found.provider_name(), str::to_lowercase),
        device: found.named("DAT_IB_DEVICE_NAME").map_or_else(|| found.adapter_name(), str::to_owned),
        hardware_version: format!("{}.{}", adapter.hardware_version_major, adapter.hardware_version_minor),
        firmware_version: format!("{}.{}", adapter.firmware_version_major, adapter.firmware_version_minor),
        address: found.address.to_string(),
        limits: limits.into(),
        features: features.map(|(name, has)| (name.into(), has)).into(),
        attributes: found.named.into_iter().collect(),
    })
}
