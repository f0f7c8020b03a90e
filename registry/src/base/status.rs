//! Statuses, in the numbers of the version of DAT that this library is.

use dat_api::*;

/// The error for a bad argument; `subtype` says which.
pub const fn invalid(subtype: DAT_RETURN_SUBTYPE) -> DAT_RETURN {
    error(DAT_INVALID_PARAMETER, subtype)
}

pub const NOT_REGISTERED: DAT_RETURN = error(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED);
pub const NOT_IMPLEMENTED: DAT_RETURN = error(DAT_NOT_IMPLEMENTED, DAT_NO_SUBTYPE);
pub const INVALID_IA: DAT_RETURN = error(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_IA);

/// Runs the body of an entry point that is off the fast path, with `?` for errors.
#[inline(always)]
pub fn entry(name: &'static str, body: impl FnOnce() -> Result<(), DAT_RETURN>) -> DAT_RETURN {
    dapl_os::cancel::shield(|| {
        let status = guard(name, || body().err().unwrap_or(DAT_SUCCESS));
        trace!(trace::registry::CONSUMER_CALLS, "DAT registry: {name} returns {}", describe(status));
        for_consumer(status)
    })
}

unsafe extern "C" {
    /// The major version of DAT that this library is. Each crate in `lib/` defines it.
    #[link_name = "udapl_registry_major"]
    pub safe static MAJOR: u32;
}

/// The registry works with 2.0's statuses. This gives one the numbers of the library's own version.
pub fn for_consumer(status: DAT_RETURN) -> DAT_RETURN {
    if MAJOR == 1 { v12::status_from_dat2(status) } else { status }
}

/// The reverse, for a status from a provider or from the consumer.
pub fn in_dat2(status: DAT_RETURN) -> DAT_RETURN {
    if MAJOR == 1 { v12::status_to_dat2(status) } else { status }
}

pub fn checked(status: DAT_RETURN) -> Result<(), DAT_RETURN> {
    if status == DAT_SUCCESS { Ok(()) } else { Err(status) }
}
