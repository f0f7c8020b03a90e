//! What a provider library exports.

use std::ffi::{CStr, c_char};

use dat_api::*;

use super::dat12::table as table12;
use super::registry::{self, Registry};
use super::table::{dat_handle_extendedop, table};
use crate::handles::ARENA;
use crate::seams::connector::Provider;

/// The alternate provider `R` gets the entries that it says it serves, and `P` the others.
///
/// # Safety
/// The pointers are null, or what a registry passes to `dat_provider_init`. A library calls this, and the tables of
/// functions, for one pair of providers only. They are the same, or just the transport of `R` is an alternate.
pub unsafe fn init<P: Provider, R: Provider>(
    registry: Registry,
    info: *const DAT_PROVIDER_INFO,
    params: *const c_char,
) {
    guard("dat_provider_init", || {
        registry::meet(registry);
        trace::configure_provider(P::NAME);
        trace!(trace::VERSION, "udapl {}", env!("CARGO_PKG_VERSION"));
        // SAFETY: the caller vouches for both pointers, and the entry outlives its registration.
        unsafe {
            let Some(info) = info.as_ref() else { return DAT_INVALID_PARAMETER };
            let params = if params.is_null() { c"" } else { CStr::from_ptr(params) }.to_string_lossy();
            let table = match (info.dapl_version_major, R::serves(&params)) {
                (1, false) => table12::<P>(),
                (1, true) => table12::<R>(),
                (_, false) => table::<P>(),
                (_, true) => table::<R>(),
            };
            let entry = registry::add_entry(*info, params.into_owned(), table);
            (registry.add_provider)(&entry.table, info)
        }
    });
}

/// # Safety
/// `info` is null, or what a registry passes to `dat_provider_fini`.
pub unsafe fn fini(registry: Registry, info: *const DAT_PROVIDER_INFO) {
    guard("dat_provider_fini", || {
        // SAFETY: the caller vouches for `info`, and entries are never freed.
        unsafe {
            let entry = info.as_ref().and_then(registry::entry_for);
            entry.map_or(DAT_INVALID_PARAMETER, |entry| (registry.remove_provider)(&entry.table, info))
        }
    });
}

/// The last slot of the table that serves this call. OFED's registry calls it by name.
///
/// # Safety
/// As for that slot, and as for [`init`].
pub unsafe fn extensions<P: Provider, R: Provider>(
    handle: DAT_HANDLE,
    op: DAT_EXTENDED_OP,
    rest: *mut VaList,
) -> DAT_RETURN {
    let is_alternate = || {
        if op != DAT_IB_OPEN_QUERY_OP || handle.is_null() {
            return ARENA.lock_any(handle.into()).is_some_and(|entry| entry.is_alternate());
        }
        // SAFETY: for this operation the registry passes the entry's name in place of the handle.
        registry::entry_named(unsafe { CStr::from_ptr(handle.cast()) }).is_some_and(|it| R::serves(&it.params))
    };
    // SAFETY: the caller's promise.
    unsafe {
        match dapl_os::cancel::shield(is_alternate) {
            false => dat_handle_extendedop::<P>(handle, op, rest),
            true => dat_handle_extendedop::<R>(handle, op, rest),
        }
    }
}

/// Defines all that a provider library exports, for a type that implements [`Provider`], and perhaps an alternate one for
/// some of its entries.
#[macro_export]
macro_rules! export_provider {
    ($provider:ty) => {
        $crate::export_provider!($provider, $provider);
    };
    ($provider:ty, $alternate:ty) => {
        const _: () = {
            use $crate::dat_api::*;

            unsafe extern "C" {
                fn dat_registry_add_provider(table: *const DAT_PROVIDER, info: *const DAT_PROVIDER_INFO) -> DAT_RETURN;
                fn dat_registry_remove_provider(
                    table: *const DAT_PROVIDER,
                    info: *const DAT_PROVIDER_INFO,
                ) -> DAT_RETURN;
                fn dats_get_ia_handle(given: DAT_IA_HANDLE, converted: *mut DAT_IA_HANDLE) -> DAT_RETURN;
            }

            #[global_allocator]
            static ALLOCATOR: $crate::os::memory::Allocator = $crate::os::memory::Allocator;

            const REGISTRY: $crate::ffi::Registry = $crate::ffi::Registry {
                add_provider: dat_registry_add_provider,
                remove_provider: dat_registry_remove_provider,
                convert_ia_handle: dats_get_ia_handle,
            };

            #[unsafe(no_mangle)]
            unsafe extern "C" fn dat_provider_init(info: *const DAT_PROVIDER_INFO, params: *const ::std::ffi::c_char) {
                // SAFETY: only a registry calls this.
                $crate::os::cancel::shield(|| unsafe {
                    $crate::ffi::init::<$provider, $alternate>(REGISTRY, info, params)
                })
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn dat_provider_fini(info: *const DAT_PROVIDER_INFO) {
                // SAFETY: only a registry calls this.
                $crate::os::cancel::shield(|| unsafe { $crate::ffi::fini(REGISTRY, info) })
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn dapl_extensions(
                handle: DAT_HANDLE,
                op: DAT_EXTENDED_OP,
                rest: *mut VaList,
            ) -> DAT_RETURN {
                // SAFETY: it is the tables' last slot under another name, with the same contract.
                unsafe { $crate::ffi::extensions::<$provider, $alternate>(handle, op, rest) }
            }

            #[unsafe(no_mangle)]
            extern "C" fn dapl_provider_private() -> *const private::ProviderPrivate {
                $crate::ffi::private()
            }
        };
    };
}
