//! The DAT registry: finds an entry's provider, loads it, and forwards the API to it.
//!
//! This crate exports what DAT 1.2 and 2.0 have in common. The crates in `lib/` add what differs, and each becomes a
//! library with its own copy of the state.

mod adapters;
pub mod extension;
pub mod forward;
mod handles;
mod listing;
mod providers;
mod report;
mod state;

pub use adapters::open;
pub use listing::{list, strerror};

use dat_api::*;

/// The error for a bad argument; `subtype` says which.
const fn invalid(subtype: DAT_RETURN_SUBTYPE) -> DAT_RETURN {
    error(DAT_INVALID_PARAMETER, subtype)
}

const NOT_REGISTERED: DAT_RETURN = error(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED);
const NOT_IMPLEMENTED: DAT_RETURN = error(DAT_NOT_IMPLEMENTED, DAT_NO_SUBTYPE);
const INVALID_IA: DAT_RETURN = error(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_IA);

/// Runs the body of an entry point that is off the fast path, with `?` for errors.
fn entry(name: &'static str, body: impl FnOnce() -> Result<(), DAT_RETURN>) -> DAT_RETURN {
    let status = guard(name, || body().err().unwrap_or(DAT_SUCCESS));
    trace!(trace::registry::CONSUMER_CALLS, "DAT registry: {name} returns {}", describe(status));
    status
}

fn checked(status: DAT_RETURN) -> Result<(), DAT_RETURN> {
    if status == DAT_SUCCESS { Ok(()) } else { Err(status) }
}

/// Exports the functions that depend on which version of DAT the library is, apart from those in [`forward!`].
#[macro_export]
macro_rules! export_registry {
    (major: $major:literal, status_to_dat2: $convert:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn dat_ia_openv(
            name: DAT_NAME_PTR,
            async_evd_length: DAT_COUNT,
            async_evd: *mut DAT_EVD_HANDLE,
            ia: *mut DAT_IA_HANDLE,
            major: DAT_UINT32,
            minor: DAT_UINT32,
            thread_safe: DAT_BOOLEAN,
        ) -> DAT_RETURN {
            // SAFETY: DAT asks of the consumer what `open` asks of us.
            unsafe { $crate::open($major, name, async_evd_length, async_evd, ia, (major, minor, thread_safe)) }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn dat_registry_list_providers(
            room: DAT_COUNT,
            count: *mut DAT_COUNT,
            list: *const *mut DAT_PROVIDER_INFO,
        ) -> DAT_RETURN {
            // SAFETY: DAT asks of the consumer what `list` asks of us.
            unsafe { $crate::list($major, room, count, list) }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn dat_strerror(
            status: DAT_RETURN,
            kind: *mut *const std::ffi::c_char,
            subtype: *mut *const std::ffi::c_char,
        ) -> DAT_RETURN {
            let status = $convert(status);
            // SAFETY: DAT asks of the consumer what `strerror` asks of us.
            unsafe { $crate::strerror(status, kind, subtype) }
        }
    };
}
