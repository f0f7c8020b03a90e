//! The calls that need no provider: the list of entries, and the names of statuses.

use dat_api::*;
use dat_conf::Key;
use std::ffi::c_char;

use crate::base::entries::conf;
use crate::base::status::*;
use crate::loading::{providers, report};

/// Every key that can be opened, in the file's order.
pub fn keys() -> Vec<Key> {
    let conf = conf();
    let mut keys: Vec<Key> = conf.listed().into_iter().map(|entry| entry.key.clone()).collect();
    // Open MPI tries all that it is shown, and warns of each failure.
    keys.retain(|key| key.major == MAJOR || conf.stand_in.is_none());
    if conf.path.is_none() {
        // Some programs take the first entry without looking at its version.
        keys.sort_by_key(|key| key.major != MAJOR);
    }
    keys.extend(
        providers::registered_keys()
            .into_iter()
            .filter(|key| conf.matching(key).next().is_none() && conf.stand_in_for(key).is_none()),
    );
    keys
}

/// # Safety
/// `count` is null or writable. `list` is null or holds `room` pointers, each null or writable.
#[unsafe(no_mangle)]
unsafe extern "C" fn dat_registry_list_providers(
    room: DAT_COUNT,
    count: *mut DAT_COUNT,
    list: *const *mut DAT_PROVIDER_INFO,
) -> DAT_RETURN {
    entry("dat_registry_list_providers", || {
        // SAFETY: the caller's promise.
        let count = unsafe { count.as_mut() }.ok_or(invalid(DAT_INVALID_ARG2))?;
        let keys = keys();
        report::listed();
        // Programs learn the count from a call with no room, which fails.
        *count = keys.len() as DAT_COUNT;
        if room <= 0 {
            return Err(invalid(DAT_INVALID_ARG1));
        }
        if list.is_null() {
            return Err(invalid(DAT_INVALID_ARG3));
        }
        // SAFETY: the caller's promise.
        let places = unsafe { std::slice::from_raw_parts(list, keys.len().min(room as usize)) };
        if places.iter().any(|place| place.is_null()) {
            return Err(invalid(DAT_INVALID_ARG3));
        }
        for (place, key) in places.iter().zip(&keys) {
            // SAFETY: the caller's promise, and it is not null.
            unsafe { place.write(providers::info_of(key)) };
        }
        *count = places.len() as DAT_COUNT;
        if conf().unreadable.is_some() { Err(error(DAT_INTERNAL_ERROR, DAT_NO_SUBTYPE)) } else { Ok(()) }
    })
}

/// # Safety
/// Each pointer is null or writable.
#[unsafe(no_mangle)]
unsafe extern "C" fn dat_strerror(
    status: DAT_RETURN,
    kind: *mut *const c_char,
    subtype: *mut *const c_char,
) -> DAT_RETURN {
    // SAFETY: the caller's promise.
    dapl_os::cancel::shield_lightly(|| unsafe { name_status(in_dat2(status), kind, subtype) })
}

/// # Safety
/// Each pointer is null or writable.
unsafe fn name_status(status: DAT_RETURN, kind: *mut *const c_char, subtype: *mut *const c_char) -> DAT_RETURN {
    let kind_name = names::DAT_RETURN_TYPE.c_name(status & DAT_TYPE_MASK);
    let subtype_name = match status & DAT_SUBTYPE_MASK {
        DAT_NO_SUBTYPE => Some(c""),
        other => names::DAT_RETURN_SUBTYPE.c_name(other),
    };
    // Programs print both strings without looking at our result, so both are always set.
    for (place, name) in [(kind, kind_name), (subtype, subtype_name)] {
        // SAFETY: the caller's promise.
        if let Some(place) = unsafe { place.as_mut() } {
            *place = name.unwrap_or(c"unknown").as_ptr();
        }
    }
    for_consumer(match kind_name.and(subtype_name) {
        None => invalid(DAT_INVALID_ARG1),
        Some(_) if kind.is_null() => invalid(DAT_INVALID_ARG2),
        Some(_) => DAT_SUCCESS,
    })
}
