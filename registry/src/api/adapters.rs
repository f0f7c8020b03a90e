//! Opening and closing adapters.

use dapl_os::memory;
use dat_api::trace::registry::{GENERAL, PROVIDER_CALLS};
use dat_api::*;
use dat_conf::Key;
use std::ffi::{CString, c_char};
use std::ptr::null_mut;

use crate::base::entries::conf;
use crate::base::global::Global;
use crate::base::handles;
use crate::base::status::*;
use crate::loading::providers::{Lease, name_from_c};
use crate::loading::report::{self, Failure};

/// What keeps each open adapter's provider initialised, by the consumer's handle. Whoever takes a lease out has the
/// sole right to close that adapter. No lease is dropped under this lock, because that calls the provider.
pub static OPEN: Global<Vec<(usize, Lease)>> = Global::new();

fn take_lease(number: DAT_IA_HANDLE) -> Option<Lease> {
    let mut open = OPEN.lock();
    let index = open.iter().position(|(known, _)| *known == number.addr())?;
    Some(open.swap_remove(index).1)
}

pub fn is_open(key: &Key) -> bool {
    OPEN.lock().iter().any(|(_, lease)| lease.key == *key)
}

/// # Safety
/// Each pointer is null or valid.
#[unsafe(no_mangle)]
unsafe extern "C" fn dat_ia_openv(
    name: *const c_char,
    async_evd_length: DAT_COUNT,
    async_evd: *mut DAT_EVD_HANDLE,
    ia: *mut DAT_IA_HANDLE,
    major: DAT_UINT32,
    minor: DAT_UINT32,
    thread_safe: DAT_BOOLEAN,
) -> DAT_RETURN {
    entry("dat_ia_openv", || {
        // SAFETY: the caller's promise.
        let (name, async_evd, ia) = unsafe { (name_from_c(name), async_evd.as_mut(), ia.as_mut()) };
        let name = name.ok_or(invalid(DAT_INVALID_ARG1))?;
        let async_evd = async_evd.ok_or(invalid(DAT_INVALID_ARG3))?;
        let ia = ia.ok_or(invalid(DAT_INVALID_ARG4))?;
        let key = Key { name, major, minor, thread_safe: thread_safe != DAT_FALSE };

        let opened = if major == MAJOR { open_key(&key, async_evd_length, async_evd) } else { other_version(&key) };
        let (lease, pointer) = opened.map_err(|(status, failure)| {
            // The loader and the drivers then give all sorts of causes.
            if memory::is_short_now() {
                report::open_failed(&key, Failure::fault("this process has run out of memory".into()));
                return error(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY);
            }
            report::open_failed(&key, failure);
            status
        })?;
        let Some(number) = handles::add_adapter(pointer) else {
            // SAFETY: the adapter was just opened through this lease.
            unsafe { close_pointer(&lease, pointer, DAT_CLOSE_ABRUPT_FLAG) };
            let cause = format!("a process can have at most {} adapters open", handles::MAX_ADAPTERS);
            report::open_failed(&key, Failure::fault(cause));
            return Err(error(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_DEVICE));
        };
        trace!(GENERAL, "DAT registry: opened {} as adapter {}", key.name, number.addr());
        report::opened(&key, lease.provider, lease.line == Some(0));
        OPEN.lock().push((number.addr(), lease));
        *ia = number;
        Ok(())
    })
}

type Opened = Result<(Lease, DAT_IA_HANDLE), (DAT_RETURN, Failure)>;

/// A table of the other version would get this library's arguments, which it would misread.
fn other_version(key: &Key) -> Opened {
    let conf = conf();
    let cause = match conf.matching(key).next() {
        None => conf.explain_miss(key),
        Some(_) => format!("DAT {}.{} entries need the library for that version of DAT", key.major, key.minor),
    };
    Err((NOT_REGISTERED, Failure::fault(cause)))
}

fn open_key(key: &Key, async_evd_length: DAT_COUNT, async_evd: &mut DAT_EVD_HANDLE) -> Opened {
    let lease = Lease::take(key).map_err(|failure| (NOT_REGISTERED, failure))?;
    let name = CString::new(key.name.as_str()).unwrap_or_default();
    let mut pointer = null_mut();
    trace!(PROVIDER_CALLS, "DAT registry: ia_open for {}", key.name);
    // SAFETY: the lease keeps the table valid, and the arguments are valid for the call.
    let status = unsafe {
        let open = (*lease.table()).ia_open_func;
        open.map_or(NOT_IMPLEMENTED, |open| {
            in_dat2(open(name.as_ptr().cast_mut(), async_evd_length, async_evd, &mut pointer))
        })
    };
    if status == DAT_SUCCESS { Ok((lease, pointer)) } else { Err((status, lease.failure(status))) }
}

/// # Safety
/// `pointer` is an open adapter of the lease's provider.
unsafe fn close_pointer(lease: &Lease, pointer: DAT_IA_HANDLE, flags: DAT_CLOSE_FLAGS) -> DAT_RETURN {
    trace!(PROVIDER_CALLS, "DAT registry: ia_close for {}", lease.key.name);
    // SAFETY: the lease keeps the table valid; the caller vouches for the adapter.
    unsafe { (*lease.table()).ia_close_func.map_or(NOT_IMPLEMENTED, |close| in_dat2(close(pointer, flags))) }
}

#[unsafe(no_mangle)]
extern "C" fn dat_ia_close(ia: DAT_IA_HANDLE, flags: DAT_CLOSE_FLAGS) -> DAT_RETURN {
    entry("dat_ia_close", || {
        let number = handles::adapter_number(ia).unwrap_or(ia);
        let lease = take_lease(number).ok_or(INVALID_IA)?;
        let pointer = handles::adapter_pointer(number).ok_or(INVALID_IA)?;
        // SAFETY: the adapter is open, and only the holder of its lease closes it.
        let status = unsafe { close_pointer(&lease, pointer, flags) };
        if status == DAT_SUCCESS {
            trace!(GENERAL, "DAT registry: closed adapter {} ({})", number.addr(), lease.key.name);
            handles::remove_adapter(number);
        } else {
            OPEN.lock().push((number.addr(), lease));
        }
        checked(status)
    })
}

/// What the provider of `key` says about being related to `other`, if it opens and answers.
fn says_related(key: &Key, other: &Key) -> Option<bool> {
    let (lease, pointer) = open_key(key, 8, &mut null_mut()).ok()?;
    let other = CString::new(other.name.as_str()).unwrap_or_default();
    let mut related = DAT_FALSE;
    // SAFETY: the lease keeps the 2.0 table valid, and the adapter is ours until we close it.
    let status = unsafe {
        let ask = (*lease.table()).ia_ha_related_func;
        let status = ask.map(|ask| ask(pointer, other.as_ptr().cast_mut(), &mut related));
        close_pointer(&lease, pointer, DAT_CLOSE_ABRUPT_FLAG);
        status
    };
    (status? == DAT_SUCCESS).then_some(related != DAT_FALSE)
}

/// # Safety
/// Each pointer is null or valid.
#[unsafe(no_mangle)]
unsafe extern "C" fn dat_registry_providers_related(
    first: DAT_NAME_PTR,
    second: DAT_NAME_PTR,
    relationship: *mut DAT_HA_RELATIONSHIP,
) -> DAT_RETURN {
    entry("dat_registry_providers_related", || {
        // SAFETY: the caller's promise.
        let (first, second, relationship) = unsafe { (name_from_c(first), name_from_c(second), relationship.as_mut()) };
        let first = first.ok_or(invalid(DAT_INVALID_ARG1))?;
        let second = second.ok_or(invalid(DAT_INVALID_ARG2))?;
        let relationship = relationship.ok_or(invalid(DAT_INVALID_ARG3))?;
        let keys = super::listing::keys();
        let find =
            |name| keys.iter().find(|key| key.name == name && key.major == DAT_VERSION_MAJOR).ok_or(NOT_REGISTERED);
        let first = find(first)?;
        let second = find(second)?;
        *relationship = match (says_related(first, second), says_related(second, first)) {
            (None, None) => DAT_HA_UNKNOWN,
            (Some(one), Some(other)) if one != other => DAT_HA_CONFLICTING,
            (Some(true), _) | (_, Some(true)) => DAT_HA_TRUE,
            _ => DAT_HA_FALSE,
        };
        Ok(())
    })
}
