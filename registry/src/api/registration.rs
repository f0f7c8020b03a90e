//! The calls by which providers register their tables.

use super::adapters::is_open;
use crate::base::status::{NOT_REGISTERED, entry, invalid};
use crate::loading::providers::{REGISTERED, Table, name_from_c};
use dat_api::trace::registry::PROVIDERS;
use dat_api::*;
use dat_conf::Key;

/// # Safety
/// `info` is null or valid.
unsafe fn key_of(table: *const DAT_PROVIDER, info: *const DAT_PROVIDER_INFO) -> Result<Key, DAT_RETURN> {
    if table.is_null() {
        return Err(invalid(DAT_INVALID_ARG1));
    }
    // SAFETY: the caller's promise.
    let info = unsafe { info.as_ref() }.ok_or(invalid(DAT_INVALID_ARG2))?;
    // SAFETY: the array has the full length.
    let name = unsafe { name_from_c(info.ia_name.as_ptr()) }.ok_or(invalid(DAT_INVALID_ARG2))?;
    let thread_safe = info.is_thread_safe != DAT_FALSE;
    Ok(Key { name, major: info.dapl_version_major, minor: info.dapl_version_minor, thread_safe })
}

/// # Safety
/// `info` is null or valid, and `table` is null or stays valid until it is removed.
#[unsafe(no_mangle)]
unsafe extern "C" fn dat_registry_add_provider(
    table: *const DAT_PROVIDER,
    info: *const DAT_PROVIDER_INFO,
) -> DAT_RETURN {
    entry("dat_registry_add_provider", || {
        // SAFETY: the caller's promise.
        let key = unsafe { key_of(table, info) }?;
        let mut registered = REGISTERED.lock();
        if registered.iter().any(|(known, _)| *known == key) {
            return Err(error(DAT_PROVIDER_ALREADY_REGISTERED, DAT_NO_SUBTYPE));
        }
        trace!(PROVIDERS, "DAT registry: {} is registered for DAT {}.{}", key.name, key.major, key.minor);
        registered.push((key, Table(table)));
        Ok(())
    })
}

/// # Safety
/// `info` is null or valid.
#[unsafe(no_mangle)]
unsafe extern "C" fn dat_registry_remove_provider(
    table: *const DAT_PROVIDER,
    info: *const DAT_PROVIDER_INFO,
) -> DAT_RETURN {
    entry("dat_registry_remove_provider", || {
        // SAFETY: the caller's promise.
        let key = unsafe { key_of(table, info) }?;
        if is_open(&key) {
            return Err(error(DAT_PROVIDER_IN_USE, DAT_NO_SUBTYPE));
        }
        let mut registered = REGISTERED.lock();
        let index = registered.iter().position(|(known, _)| *known == key).ok_or(NOT_REGISTERED)?;
        trace!(PROVIDERS, "DAT registry: {} is no longer registered", key.name);
        registered.remove(index);
        Ok(())
    })
}
