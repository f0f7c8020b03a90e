//! The functions that only pass a call to the provider behind its first argument. Nothing here can panic or wait.

use crate::base::handles;
use crate::base::status::{INVALID_IA, for_consumer};
use dat_api::*;

pub use dapl_os::cancel::shield_lightly;
pub use handles::likely_table;

/// What a function's first argument must be.
#[derive(Clone, Copy)]
pub enum First {
    Adapter,
    AnyHandle,
    /// Not an adapter; the subtype is for the error.
    Object(DAT_RETURN_SUBTYPE),
}

/// The provider's form of `handle`, and its table.
///
/// # Safety
/// As for every DAT call: a foreign provider's handles cannot be checked, so they must be live.
pub unsafe fn resolve(
    name: &str,
    first: First,
    handle: DAT_HANDLE,
) -> Result<(DAT_HANDLE, *const DAT_PROVIDER), DAT_RETURN> {
    trace!(trace::registry::CONSUMER_CALLS, "DAT registry: {name}({handle:p})");
    let (handle, subtype) = match first {
        First::Adapter => (handles::adapter(handle).ok_or(INVALID_IA)?, DAT_INVALID_HANDLE_IA),
        First::AnyHandle => (handles::adapter_pointer(handle).unwrap_or(handle), DAT_INVALID_HANDLE1),
        First::Object(subtype) => (handle, subtype),
    };
    // SAFETY: the caller's promise.
    let table = unsafe { handles::table(handle) };
    if table.is_null() { Err(for_consumer(error(DAT_INVALID_HANDLE, subtype))) } else { Ok((handle, table)) }
}

/// Exports `$function`, which calls `$slot` of the table behind its first argument with the same arguments.
#[macro_export]
macro_rules! forward {
    ($first:expr, $slot:ident $function:ident($handle:ident: $handle_type:ty $(, $argument:ident: $type:ty)*)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function($handle: $handle_type $(, $argument: $type)*) -> DAT_RETURN {
            use $crate::forward::{First, likely_table, resolve, shield_lightly};
            type Slot = Option<unsafe extern "C" fn($handle_type $(, $type)*) -> DAT_RETURN>;

            #[inline(always)]
            #[allow(clippy::too_many_arguments)]
            unsafe fn call(table: *const DAT_PROVIDER, $handle: $handle_type $(, $argument: $type)*) -> DAT_RETURN {
                // SAFETY: the table is of this library's DAT version, so the slot exists and has this signature.
                // The provider checks the other arguments.
                unsafe {
                    match (&raw const (*table).$slot).cast::<Slot>().read() {
                        Some(function) => function($handle $(, $argument)*),
                        None => error(DAT_MODEL_NOT_SUPPORTED, DAT_NO_SUBTYPE),
                    }
                }
            }

            // Apart, and with the same arguments, so that the usual case saves no register and ends in a jump.
            #[cold]
            #[inline(never)]
            unsafe extern "C" fn unusual($handle: $handle_type $(, $argument: $type)*) -> DAT_RETURN {
                // SAFETY: the consumer keeps DAT's rules for handles, and `resolve` gives the handle's own table.
                unsafe {
                    match shield_lightly(|| resolve(stringify!($function), $first, $handle)) {
                        Ok((handle, table)) => call(table, handle $(, $argument)*),
                        Err(status) => status,
                    }
                }
            }

            let table = if matches!($first, First::Adapter) { std::ptr::null() } else { likely_table($handle) };
            // SAFETY: as in `unusual`. A likely table is one of our providers', which fill every slot.
            unsafe {
                if table.is_null() {
                    return unusual($handle $(, $argument)*);
                }
                (&raw const (*table).$slot).cast::<Slot>().read().unwrap_unchecked()($handle $(, $argument)*)
            }
        }
    };
}

/// The [`First`] for a kind in the list of calls.
#[macro_export]
macro_rules! first {
    (ia) => {
        First::Adapter
    };
    (handle) => {
        First::AnyHandle
    };
    (evd) => {
        First::Object(DAT_INVALID_HANDLE1)
    };
    (cno) => {
        First::Object(DAT_INVALID_HANDLE_CNO)
    };
    (cr) => {
        First::Object(DAT_INVALID_HANDLE_CR)
    };
    (csp) => {
        First::Object(DAT_INVALID_HANDLE_CSP)
    };
    (ep) => {
        First::Object(DAT_INVALID_HANDLE_EP)
    };
    (lmr) => {
        First::Object(DAT_INVALID_HANDLE_LMR)
    };
    (psp) => {
        First::Object(DAT_INVALID_HANDLE_PSP)
    };
    (pz) => {
        First::Object(DAT_INVALID_HANDLE_PZ)
    };
    (rmr) => {
        First::Object(DAT_INVALID_HANDLE_RMR)
    };
    (rsp) => {
        First::Object(DAT_INVALID_HANDLE_RSP)
    };
    (srq) => {
        First::Object(DAT_INVALID_HANDLE_SRQ)
    };
}

macro_rules! forward_if_common {
    (special $($rest:tt)*) => {};
    // These three have other arguments in DAT 1.2, so each library declares its own.
    ($kind:ident cr_reject_func $($rest:tt)*) => {};
    ($kind:ident lmr_create_func $($rest:tt)*) => {};
    ($kind:ident rmr_bind_func $($rest:tt)*) => {};
    ($kind:ident $($rest:tt)*) => { forward!(first!($kind), $($rest)*); };
}

macro_rules! forward_each {
    ($($kind:ident $slot:ident $function:ident $arguments:tt;)*) => {
        $(forward_if_common!($kind $slot $function $arguments);)*
    };
}

provider_calls!(forward_each);
