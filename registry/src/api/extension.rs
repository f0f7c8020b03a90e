//! `dat_extension_op`, once its arguments are a `va_list`.

use dat_api::*;
use dat_conf::Key;
use std::collections::BTreeMap;

use super::forward::{First, likely_table, resolve, shield_lightly};
use crate::base::global::Global;
use crate::base::status::*;
use crate::loading::providers::{Lease, name_from_c};
use crate::loading::report;

/// The adapters that are open only to be queried, by the provider's handle.
pub(crate) static QUERIES: Global<BTreeMap<usize, Lease>> = Global::new();

/// # Safety
/// `arguments` holds what `op` takes.
pub unsafe extern "C" fn dispatch(handle: DAT_HANDLE, op: DAT_EXTENDED_OP, arguments: *mut VaList) -> DAT_RETURN {
    let table = likely_table(handle);
    // SAFETY: the caller's promise; `table` is the handle's own.
    unsafe {
        if op < DAT_OPEN_EXTENSION_BASE && !table.is_null() {
            return call(table, handle, op, arguments);
        }
        unusual(handle, op, arguments)
    }
}

/// # Safety
/// As for [`dispatch`].
#[inline(never)]
unsafe extern "C" fn unusual(handle: DAT_HANDLE, op: DAT_EXTENDED_OP, arguments: *mut VaList) -> DAT_RETURN {
    // SAFETY: the caller's promise; `resolve` gives the handle's own table.
    unsafe {
        match op {
            DAT_IB_OPEN_QUERY_OP => entry("open-query", || open_query(arguments)),
            DAT_IB_CLOSE_QUERY_OP => entry("close-query", || close_query(handle)),
            _ => match shield_lightly(|| resolve("dat_extension_op", First::AnyHandle, handle)) {
                Ok((handle, table)) => call(table, handle, op, arguments),
                Err(status) => status,
            },
        }
    }
}

/// # Safety
/// `table` is a valid DAT 2.0 table, and `arguments` holds what `op` takes.
#[inline(always)]
unsafe fn call(
    table: *const DAT_PROVIDER,
    handle: DAT_HANDLE,
    op: DAT_EXTENDED_OP,
    arguments: *mut VaList,
) -> DAT_RETURN {
    // SAFETY: the caller's promise.
    unsafe { (*table).handle_extendedop_func.map_or(NOT_IMPLEMENTED, |function| function(handle, op, arguments)) }
}

/// The provider gets the entry's name in place of a handle, and the arguments that follow it.
///
/// # Safety
/// `arguments` holds the name, the handle's place, and two pairs of a mask and attributes.
unsafe fn open_query(mut arguments: *mut VaList) -> Result<(), DAT_RETURN> {
    // SAFETY: the caller's promise.
    let words: [u64; 6] = std::array::from_fn(|_| unsafe { VaList::next(&mut arguments) });
    let c_name = words[0] as DAT_NAME_PTR;
    let handle = words[1] as *mut DAT_HANDLE;
    // SAFETY: the caller's promise.
    let name = unsafe { name_from_c(c_name) }.ok_or(invalid(DAT_INVALID_ARG3))?;
    if handle.is_null() {
        return Err(invalid(DAT_INVALID_ARG4));
    }
    let key = Key { name, major: DAT_VERSION_MAJOR, minor: DAT_VERSION_MINOR, thread_safe: false };
    let lease = Lease::take(&key).map_err(|failure| {
        report::query_failed(&key, failure);
        NOT_REGISTERED
    })?;
    // SAFETY: the lease keeps the table valid, and the words are the consumer's own.
    let open = |list| unsafe { call(lease.table(), c_name.cast(), DAT_IB_OPEN_QUERY_OP, list) };
    let status = VaList::with_words(&words[1..], open);
    checked(status).inspect_err(|_| report::query_failed(&key, lease.failure(status)))?;
    report::queried();
    // SAFETY: the provider has just written the handle there.
    let replaced = QUERIES.lock().insert(unsafe { *handle }.addr(), lease);
    drop(replaced);
    Ok(())
}

fn close_query(handle: DAT_HANDLE) -> Result<(), DAT_RETURN> {
    let lease = QUERIES.lock().remove(&handle.addr()).ok_or(INVALID_IA)?;
    // SAFETY: the handle came from this lease's open-query, and the operation has no arguments.
    checked(VaList::with_words(&[], |list| unsafe { call(lease.table(), handle, DAT_IB_CLOSE_QUERY_OP, list) }))
}
