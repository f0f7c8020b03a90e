//! libdat2.so.2: the registry, with the functions that only DAT 2.0 has in this form.

use dat_api::*;
use dat_registry::{extension, forward};

#[global_allocator]
static ALLOCATOR: dat_registry::Allocator = dat_registry::Allocator;

#[unsafe(export_name = "udapl_registry_major")]
static MAJOR: u32 = 2;

forward!(First::Object(DAT_INVALID_HANDLE_CR), cr_reject_func dat_cr_reject(
    cr: DAT_CR_HANDLE, private_size: DAT_COUNT, private_data: DAT_PVOID
));
forward!(First::Adapter, lmr_create_func dat_lmr_create(
    ia: DAT_IA_HANDLE, mem_type: DAT_MEM_TYPE, region: DAT_REGION_DESCRIPTION, length: DAT_VLEN, pz: DAT_PZ_HANDLE,
    privileges: DAT_MEM_PRIV_FLAGS, va_type: DAT_VA_TYPE, lmr: *mut DAT_LMR_HANDLE, lmr_context: *mut DAT_LMR_CONTEXT,
    rmr_context: *mut DAT_RMR_CONTEXT, registered_length: *mut DAT_VLEN, registered_address: *mut DAT_VADDR
));
forward!(First::Object(DAT_INVALID_HANDLE_RMR), rmr_bind_func dat_rmr_bind(
    rmr: DAT_RMR_HANDLE, lmr: DAT_LMR_HANDLE, local: *const DAT_LMR_TRIPLET, privileges: DAT_MEM_PRIV_FLAGS,
    va_type: DAT_VA_TYPE, ep: DAT_EP_HANDLE, cookie: DAT_RMR_COOKIE, flags: DAT_COMPLETION_FLAGS,
    rmr_context: *mut DAT_RMR_CONTEXT
));

/// `dat_extension_op(handle, op, ...)`. Stable Rust cannot define a variadic function, so this does what a C compiler
/// would: it saves the integer argument registers and builds a `va_list` over them and the caller's stack.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dat_extension_op(handle: DAT_HANDLE, op: DAT_EXTENDED_OP) -> DAT_RETURN {
    // The third and fourth arguments go to their places on the caller's stack, where the others follow them.
    #[cfg(windows)]
    std::arch::naked_asm!(
        ".seh_proc dat_extension_op",
        "mov [rsp + 24], r8",
        "mov [rsp + 32], r9",
        "sub rsp, 40",
        ".seh_stackalloc 40",
        ".seh_endprologue",
        "lea r8, [rsp + 64]",
        "call {dispatch}",
        "add rsp, 40",
        "ret",
        ".seh_endproc",
        dispatch = sym extension::dispatch,
    );
    // The list is at 0 and the six registers at 24, of which the first two are the named arguments.
    #[cfg(all(unix, target_arch = "x86_64"))]
    std::arch::naked_asm!(
        ".cfi_startproc",
        "sub rsp, 72",
        ".cfi_adjust_cfa_offset 72",
        "mov [rsp + 40], rdx",
        "mov [rsp + 48], rcx",
        "mov [rsp + 56], r8",
        "mov [rsp + 64], r9",
        "mov dword ptr [rsp], 16",
        "mov dword ptr [rsp + 4], 176",
        "lea rax, [rsp + 80]",
        "mov [rsp + 8], rax",
        "lea rax, [rsp + 24]",
        "mov [rsp + 16], rax",
        "mov rdx, rsp",
        "call {dispatch}",
        "add rsp, 72",
        ".cfi_adjust_cfa_offset -72",
        "ret",
        ".cfi_endproc",
        dispatch = sym extension::dispatch,
    );
    // The frame record is at 0, the list at 16, and x2 to x7 at 48, ending where the caller's arguments begin.
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-96]!",
        ".cfi_def_cfa_offset 96",
        ".cfi_offset x29, -96",
        ".cfi_offset x30, -88",
        "mov x29, sp",
        "stp x2, x3, [sp, #48]",
        "stp x4, x5, [sp, #64]",
        "stp x6, x7, [sp, #80]",
        "add x9, sp, #96",
        "stp x9, x9, [sp, #16]",
        "mov w10, #-48",
        "stp xzr, x10, [sp, #32]",
        "add x2, sp, #16",
        "bl {dispatch}",
        "ldp x29, x30, [sp], #96",
        ".cfi_def_cfa_offset 0",
        "ret",
        ".cfi_endproc",
        dispatch = sym extension::dispatch,
    );
}
