//! What a provider library exports.

use std::ffi::{CStr, c_char};

use dat_api::*;

use super::dat12::table as table12;
use super::registry::{self, Registry};
use super::table::table;
use crate::seams::connector::Provider;

/// # Safety
/// The pointers are null, or what a registry passes to `dat_provider_init`. A library calls this, and the table
/// of functions, for one provider only.
pub unsafe fn init<P: Provider>(registry: Registry, info: *const DAT_PROVIDER_INFO, params: *const c_char) {
    guard("dat_provider_init", || {
        registry::meet(registry);
        trace::configure_provider(P::NAME);
        trace!(trace::VERSION, "udapl {}", env!("CARGO_PKG_VERSION"));
        // SAFETY: the caller vouches for both pointers, and the entry outlives its registration.
        unsafe {
            let Some(info) = info.as_ref() else { return DAT_INVALID_PARAMETER };
            let params = if params.is_null() { c"" } else { CStr::from_ptr(params) };
            let table = if info.dapl_version_major == 1 { table12::<P>() } else { table::<P>() };
            let entry = registry::add_entry(*info, params.to_string_lossy().into_owned(), table);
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

/// Defines all that a provider library exports, for a type that implements [`Provider`].
#[macro_export]
macro_rules! export_provider {
    ($provider:ty) => {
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
                $crate::os::cancel::shield(|| unsafe { $crate::ffi::init::<$provider>(REGISTRY, info, params) })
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
                // SAFETY: it is the table's last slot under another name, with the same contract.
                unsafe { $crate::ffi::table::dat_handle_extendedop::<$provider>(handle, op, rest) }
            }

            #[unsafe(no_mangle)]
            extern "C" fn dapl_provider_private() -> *const private::ProviderPrivate {
                $crate::ffi::private()
            }
        };
    };
}
