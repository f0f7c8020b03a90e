//! The declarations of DAT 1.2, made from those of 2.0 by the rules that the providers translate with.

use crate::items::{Item, read};
use dat_api::v12::{self, Mask};
use dat_api::*;

const ONLY_IN_DAT2: [&str; 14] = [
    "DAT_CSP_",
    "DAT_COMM",
    "DAT_HA_",
    "DAT_VA_TYPE",
    "DAT_RMR_SCOPE",
    "DAT_EXTENSION",
    "DAT_DTOS",
    "DAT_PROXY_TYPE",
    "DAT_CNO_PROXY",
    "DAT_FD",
    "DAT_SEG_LENGTH",
    "DAT_IA_FIELD_IA_EXTENSIONS_",
    "DAT_IA_FIELD_IA_ZB_",
    "DAT_HANDLE_TYPE_CSP",
];

fn is_only_in_dat2(name: &str) -> bool {
    name.ends_with("_BASE") || ONLY_IN_DAT2.iter().any(|prefix| name.starts_with(prefix))
}

fn mask_value(mask: Mask, name: &str, value: u64) -> Option<u64> {
    match value {
        _ if name.ends_with("FIELD_ALL") => Some(mask.all),
        _ if !value.is_power_of_two() => Some(value),
        _ => (0..64).map(|bit| 1 << bit).find(|&bit| mask.to_dat2(bit) == Some(value)),
    }
}

/// A constant's value in 1.2, if it has one.
fn value(type_name: &str, name: &str, value: u64) -> Option<u64> {
    let up_to = |last: u32| Some(value).filter(|&value| value <= last.into());
    match type_name {
        _ if is_only_in_dat2(name) => None,
        "DAT_EP_PARAM_MASK" => mask_value(v12::EP_MASK, name, value),
        "DAT_IA_ATTR_MASK" => mask_value(v12::IA_MASK, name, value),
        "DAT_PROVIDER_ATTR_MASK" => mask_value(v12::PROVIDER_MASK, name, value),
        "DAT_LMR_PARAM_MASK" => mask_value(v12::LMR_MASK, name, value),
        "DAT_RMR_PARAM_MASK" => mask_value(v12::RMR_MASK, name, value),
        "DAT_RETURN_TYPE" if name == "DAT_NOT_IMPLEMENTED" => Some(v12::DAT_NOT_IMPLEMENTED.into()),
        "DAT_RETURN_TYPE" => up_to(DAT_CONN_QUAL_UNAVAILABLE),
        "DAT_RETURN_SUBTYPE" => Some(v12::status_from_dat2(value as u32).into()).filter(|&old| old != 0 || value == 0),
        "DAT_EP_STATE" => up_to(DAT_EP_STATE_COMPLETION_PENDING),
        "DAT_DTO_COMPLETION_STATUS" => up_to(DAT_RMR_OPERATION_FAILED),
        "DAT_COMPLETION_FLAGS" => up_to(DAT_COMPLETION_EVD_THRESHOLD_FLAG),
        "DAT_CONNECT_FLAGS" => up_to(DAT_CONNECT_MULTIPATH_REQUESTED_FLAG),
        _ => Some(value),
    }
}

fn values(type_name: &str, in_dat2: Vec<(String, u64)>) -> Vec<(String, u64)> {
    let own: &[(&str, u32)] = match type_name {
        "DAT_SRQ_STATE" => &[
            ("DAT_SRQ_STATE_OPERATIONAL", v12::DAT_SRQ_STATE_OPERATIONAL),
            ("DAT_SRQ_STATE_ERROR", v12::DAT_SRQ_STATE_ERROR),
        ],
        "DAT_CNO_PARAM_MASK" => &[
            ("DAT_CNO_FIELD_IA_HANDLE", DAT_CNO_FIELD_IA_HANDLE),
            ("DAT_CNO_FIELD_AGENT", v12::DAT_CNO_FIELD_AGENT),
            ("DAT_CNO_FIELD_ALL", v12::DAT_CNO_FIELD_ALL),
        ],
        _ => {
            return in_dat2
                .into_iter()
                .filter_map(|(name, new)| value(type_name, &name, new).map(|old| (name, old)))
                .collect();
        }
    };
    own.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

pub fn items(dat2: Vec<Item>) -> Vec<Item> {
    let changed = read(&["v12/structures"]);
    let convert = |item: Item| match item {
        _ if is_only_in_dat2(item.name()) => None,
        _ if let Some(own) = changed.iter().find(|own| own.name() == item.name()) => Some(own.clone()),
        Item::Type { name, source } => {
            Some(Item::Type { name, source: source.replace("pub csp_handle: DAT_CSP_HANDLE,", "") })
        }
        Item::Enum { name, doc, values: in_dat2 } => {
            let doc = if name == "DAT_CNO_PARAM_MASK" { String::new() } else { doc };
            Some(Item::Enum { values: values(&name, in_dat2), name, doc })
        }
        Item::Constant { name, type_name, value: new } => {
            Some(Item::Constant { value: value(&type_name, &name, new)?, name, type_name })
        }
    };
    dat2.into_iter().filter_map(convert).collect()
}
