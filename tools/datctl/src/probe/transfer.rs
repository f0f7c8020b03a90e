//! Opens an entry, connects it to itself and moves checked data.
//!
//! It calls through the provider's table, as Intel MPI does. That serves DAT 1.2 and 2.0 alike: of what is used here,
//! only `lmr_create` and the segment differ.

use super::{Loaded, Trial};
use dat_api::*;
use std::ffi::{CStr, CString, c_char};
use std::ptr::{null, null_mut};

/// More than the 64 KiB of locked memory that batch systems often allow.
const MESSAGE_BYTES: usize = 256 * 1024;
const PATIENCE: DAT_TIMEOUT = 4_000_000;

type Open =
    unsafe extern "C" fn(*const c_char, DAT_COUNT, *mut DAT_HANDLE, *mut DAT_HANDLE, u32, u32, u32) -> DAT_RETURN;
type Close = unsafe extern "C" fn(DAT_HANDLE, DAT_CLOSE_FLAGS) -> DAT_RETURN;
type Convert = unsafe extern "C" fn(DAT_HANDLE, *mut DAT_HANDLE) -> DAT_RETURN;
type LastFailure = unsafe extern "C" fn(*mut c_char, usize) -> u32;

fn check(major: u32, call: &str, status: DAT_RETURN) -> Result<(), String> {
    let status = if major == 1 { v12::status_to_dat2(status) } else { status };
    if status == DAT_SUCCESS {
        Ok(())
    } else {
        Err(format!("{} gave {}", call.trim_end_matches("_func"), describe(status)))
    }
}

pub fn query(registry: &str, name: &str) {
    type Extension = unsafe extern "C" fn(DAT_HANDLE, DAT_IB_OP, ...) -> DAT_RETURN;
    let name = CString::new(name).unwrap_or_default();
    let mut ia = null_mut::<DAT_HANDLE>();
    let mut adapter = DAT_IA_ATTR::default();
    let mut provider = DAT_PROVIDER_ATTR::default();
    // SAFETY: the function has this type, and the operation takes these arguments.
    unsafe {
        let Some(extension) = Loaded::open(registry).ok().and_then(|it| it.function::<Extension>(c"dat_extension_op"))
        else {
            return;
        };
        let op = DAT_IB_OPEN_QUERY_OP;
        let masks = (DAT_IA_FIELD_ALL, DAT_PROVIDER_FIELD_ALL);
        extension(null_mut(), op, name.as_ptr(), &raw mut ia, masks.0, &raw mut adapter, masks.1, &raw mut provider);
    }
}

pub fn try_entry(registry: &str, name: &str, major: u32, minor: u32, thread_safe: u32) -> Trial {
    let fault = |cause| Trial::CannotOpen { absent: false, cause };
    let registry = match Loaded::open(registry) {
        Ok(registry) => registry,
        Err(error) => return fault(format!("cannot load the registry: {error}")),
    };
    let name = CString::new(name).unwrap_or_default();
    let mut evd = null_mut();
    let mut ia = null_mut();
    let mut pointer = null_mut();
    let mut text = [0; 2048];
    // SAFETY: the functions have these types in both versions, and each pointer is to a local of the right type.
    unsafe {
        let (Some(open), Some(close), Some(convert)) = (
            registry.function::<Open>(c"dat_ia_openv"),
            registry.function::<Close>(c"dat_ia_close"),
            registry.function::<Convert>(c"dats_get_ia_handle"),
        ) else {
            return fault("the registry lacks a function that MPI needs".into());
        };
        let last_failure = registry.function::<LastFailure>(c"udapl_open_failure");
        let mut explain = || match last_failure?(text.as_mut_ptr(), text.len()) {
            private::FAILURE_NONE => None,
            kind => {
                let cause = CStr::from_ptr(text.as_ptr()).to_string_lossy().into();
                Some(Trial::CannotOpen { absent: kind == private::FAILURE_ABSENT, cause })
            }
        };
        explain(); // The first call tells the registry that we report failures ourselves.
        if let Err(cause) =
            check(major, "dat_ia_open", open(name.as_ptr(), 8, &mut evd, &mut ia, major, minor, thread_safe))
        {
            return explain().unwrap_or(fault(cause));
        }
        let moved =
            check(major, "dats_get_ia_handle", convert(ia, &mut pointer)).and_then(|()| transfer(pointer, major));
        let closed = check(major, "dat_ia_close", close(ia, DAT_CLOSE_ABRUPT_FLAG));
        moved.and(closed).map_or_else(|cause| Trial::CannotTransfer { cause }, |()| Trial::Works)
    }
}

/// # Safety
/// `ia` is the provider's handle of an open adapter for DAT `major`.
unsafe fn transfer(ia: DAT_IA_HANDLE, major: u32) -> Result<(), String> {
    // Leaked, because on an error it stays registered until the adapter closes.
    let memory = Vec::leak((0..2 * MESSAGE_BYTES).map(|at| (at % 251) as u8).collect()).as_mut_ptr();
    // SAFETY: a handle starts with its table, and only slots that both versions have are read. Outputs are locals at
    // least as large as either version's, and the fields that are read lie at the same offsets in both.
    unsafe {
        let table: *const DAT_PROVIDER = *ia.cast();
        macro_rules! call {
            ($slot:ident($($argument:expr),*)) => {
                check(major, stringify!($slot), (*table).$slot.ok_or("the provider's table has a gap")?($($argument),*))
            };
        }
        let next = |evd, expected| -> Result<DAT_EVENT_DATA, String> {
            let mut event = DAT_EVENT::default();
            let name = |number| names::DAT_EVENT_NUMBER.of(number).unwrap_or("an unknown event");
            call!(evd_wait_func(evd, PATIENCE, 1, &mut event, &mut 0))
                .map_err(|cause| format!("no {}: {cause}", name(expected)))?;
            if event.event_number == expected {
                Ok(event.event_data)
            } else {
                Err(format!("it got {}", name(event.event_number)))
            }
        };

        let mut attributes = DAT_IA_ATTR::default();
        let mut qualifier = 0;
        let mut key = 0;
        let [mut pz, mut lmr, mut psp, mut requests, mut connection, mut completions] = [null_mut(); 6];
        let mut endpoints = [null_mut(); 2];
        call!(ia_query_func(ia, &mut null_mut(), DAT_IA_FIELD_IA_ADDRESS_PTR, &mut attributes, 0, null_mut()))?;
        call!(pz_create_func(ia, &mut pz))?;
        let region = DAT_REGION_DESCRIPTION { for_va: memory.cast() };
        let length = 2 * MESSAGE_BYTES as DAT_VLEN;
        let (kind, access) = (DAT_MEM_TYPE_VIRTUAL, DAT_MEM_PRIV_ALL_FLAG);
        if major == 1 {
            let create = (&raw const (*table).lmr_create_func).cast::<v12::calls::dat_lmr_create>().read();
            check(
                1,
                "lmr_create",
                create(ia, kind, region, length, pz, access, &mut lmr, &mut key, &mut 0, &mut 0, &mut 0),
            )?;
        } else {
            call!(lmr_create_func(
                ia,
                kind,
                region,
                length,
                pz,
                access,
                DAT_VA_TYPE_VA,
                &mut lmr,
                &mut key,
                &mut 0,
                &mut 0,
                &mut 0
            ))?;
        }
        call!(evd_create_func(ia, 8, null_mut(), DAT_EVD_CR_FLAG, &mut requests))?;
        call!(evd_create_func(ia, 8, null_mut(), DAT_EVD_CONNECTION_FLAG, &mut connection))?;
        call!(evd_create_func(ia, 64, null_mut(), DAT_EVD_DTO_FLAG, &mut completions))?;
        for endpoint in &mut endpoints {
            call!(ep_create_func(ia, pz, completions, completions, connection, null(), endpoint))?;
        }
        let [sender, receiver] = endpoints;

        call!(psp_create_any_func(ia, &mut qualifier, requests, DAT_PSP_CONSUMER_FLAG, &mut psp))?;
        call!(ep_connect_func(sender, attributes.ia_address_ptr, qualifier, PATIENCE, 0, null_mut(), 0, 0))?;
        let request = next(requests, DAT_CONNECTION_REQUEST_EVENT)?.cr_arrival_event_data.cr_handle;
        call!(cr_accept_func(request, receiver, 0, null_mut()))?;
        for _ in endpoints {
            next(connection, DAT_CONNECTION_EVENT_ESTABLISHED)?;
        }

        let segment = |start: *mut u8| {
            let virtual_address = start as u64;
            let lmr_context = key;
            let length = MESSAGE_BYTES as u32;
            match major {
                1 => Segment {
                    v12: v12::DAT_LMR_TRIPLET { virtual_address, lmr_context, segment_length: length.into(), pad: 0 },
                },
                _ => Segment { v2: DAT_LMR_TRIPLET { virtual_address, lmr_context, segment_length: length } },
            }
        };
        let mut from = segment(memory);
        let mut to = segment(memory.add(MESSAGE_BYTES));
        call!(ep_post_recv_func(receiver, 1, (&raw mut to).cast(), DAT_CONTEXT::default(), 0))?;
        call!(ep_post_send_func(sender, 1, (&raw mut from).cast(), DAT_CONTEXT::default(), 0))?;
        for _ in endpoints {
            match next(completions, DAT_DTO_COMPLETION_EVENT)?.dto_completion_event_data.status {
                DAT_DTO_SUCCESS => {}
                status => return Err(dat_client::Error::Completion(status).to_string()),
            }
        }
        let (sent, received) = std::slice::from_raw_parts(memory, 2 * MESSAGE_BYTES).split_at(MESSAGE_BYTES);
        if sent == received { Ok(()) } else { Err("the data arrived changed".into()) }
    }
}

#[repr(C)]
union Segment {
    v12: v12::DAT_LMR_TRIPLET,
    v2: DAT_LMR_TRIPLET,
}
