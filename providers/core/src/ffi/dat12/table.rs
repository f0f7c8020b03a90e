//! The 1.2 table.

use dapl_os::cancel;
use dat_api::*;

use super::calls::{self, DAT2, Table};
use super::structures;
use crate::ffi::argument::{Count, FromC, Pointer};
use crate::seams::connector::Provider;
use crate::seams::{Error, Result, require};

#[inline(always)]
fn entry(name: &'static str, call: impl FnOnce() -> Result<()>) -> DAT_RETURN {
    cancel::shield_lightly(|| match guard(name, || call().map_or_else(Error::status, |()| DAT_SUCCESS)) {
        DAT_SUCCESS => DAT_SUCCESS,
        status => v12::status_from_dat2(status),
    })
}

/// Calls a slot of the 2.0 table from a bare frame, so that a wait in it can be cancelled.
macro_rules! bare_dat2 {
    ($slot:ident($($argument:expr),*)) => {
        match cancel::shield_lightly(|| DAT2.get().and_then(|table| table.0.$slot)) {
            // SAFETY: each pointer is to a local, or is the consumer's own for the same argument.
            Some(function) => unsafe { function($($argument),*) },
            None => Error::NOT_SUPPORTED.status(),
        }
    };
}

unsafe extern "C" fn evd_wait(
    evd: DAT_HANDLE,
    timeout: DAT_TIMEOUT,
    threshold: DAT_COUNT,
    event: *mut DAT_EVENT,
    remaining: *mut DAT_COUNT,
) -> DAT_RETURN {
    // SAFETY: it is this call's argument, which has the 1.2 layout.
    let place = || unsafe { Pointer::from_c(event.cast::<v12::DAT_EVENT>()) }.place(4);
    // The place is checked first: an event that has been taken cannot be put back.
    if let refusal @ 1.. = entry("dat_evd_wait", || place().map(drop)) {
        return refusal;
    }
    // SAFETY: an event is integers and pointers, for which zero is valid.
    let mut taken = const { unsafe { std::mem::zeroed() } };
    let status = bare_dat2!(evd_wait_func(evd, timeout, threshold, &mut taken, remaining));
    entry("dat_evd_wait", || {
        require(status == DAT_SUCCESS, Error::from_status(status))?;
        place().map(|place| _ = place.write(structures::event(&taken)))
    })
}

/// The 1.2 table, without its entry's name. The slots after the 70th word are never read.
pub fn table<P: Provider>() -> DAT_PROVIDER {
    DAT2.get_or_init(|| Table(crate::ffi::table::table::<P>()));
    DAT_PROVIDER { evd_wait_func: Some(evd_wait), ..with_translators::<P>(passing_on()) }
}

/// Most calls differ only in the numbers of their statuses.
fn passing_on() -> DAT_PROVIDER {
    let mut table = DAT_PROVIDER::default();
    macro_rules! pass_on {
        ($($kind:ident $slot:ident $function:ident($($argument:ident: $type:ty),*);)*) => {$(
            unsafe extern "C" fn $function($($argument: $type),*) -> DAT_RETURN {
                let status = bare_dat2!($slot($($argument),*));
                entry(stringify!($function), || require(status == DAT_SUCCESS, Error::from_status(status)))
            }
            if std::mem::offset_of!(DAT_PROVIDER, $slot) < v12::TABLE_WORDS * size_of::<usize>() {
                table.$slot = Some($function);
            }
        )*};
    }
    provider_calls!(pass_on);
    table
}

/// The others have a translator in `calls`.
fn with_translators<P: Provider>(mut table: DAT_PROVIDER) -> DAT_PROVIDER {
    macro_rules! translate {
        ($($slot:ident $function:ident$(<$transport:ty>)?($($argument:ident: $type:ty),*);)*) => {$({
            #[allow(clippy::extra_unused_type_parameters)]
            unsafe extern "C" fn $function<P: Provider>($($argument: $type),*) -> DAT_RETURN {
                // SAFETY: these are this call's arguments, and the translator keeps none of their pointers.
                entry(stringify!($function), || unsafe { calls::$function$(::<$transport>)?($(Argument::take($argument)),*) })
            }
            let function: unsafe extern "C" fn($($type),*) -> DAT_RETURN = $function::<P>;
            // SAFETY: a slot is one function pointer, and only 1.2 programs call this table, with these arguments.
            unsafe { (&raw mut table.$slot).cast::<unsafe extern "C" fn($($type),*) -> DAT_RETURN>().write(function) };
        })*};
    }
    use structures::{LocalSegment, RemoteSegment};
    use v12::{DAT_EP_ATTR, DAT_EP_PARAM, DAT_EVENT};
    translate! {
        ia_query_func ia_query(
            ia: DAT_HANDLE, evd: *mut DAT_HANDLE, ia_mask: u64, ia_attr: *mut v12::DAT_IA_ATTR, provider_mask: u64,
            provider_attr: *mut v12::DAT_PROVIDER_ATTR
        );
        cno_query_func cno_query(cno: DAT_HANDLE, mask: u32, param: *mut v12::DAT_CNO_PARAM);
        cr_reject_func cr_reject(cr: DAT_HANDLE);
        evd_dequeue_func evd_dequeue(evd: DAT_HANDLE, event: *mut DAT_EVENT);
        evd_post_se_func evd_post_se(evd: DAT_HANDLE, event: *const DAT_EVENT);
        ep_create_func ep_create(
            ia: DAT_HANDLE, pz: DAT_HANDLE, receives: DAT_HANDLE, requests: DAT_HANDLE, connection: DAT_HANDLE,
            attr: *const DAT_EP_ATTR, ep: *mut DAT_HANDLE
        );
        ep_create_with_srq_func ep_create_with_srq(
            ia: DAT_HANDLE, pz: DAT_HANDLE, receives: DAT_HANDLE, requests: DAT_HANDLE, connection: DAT_HANDLE,
            srq: DAT_HANDLE, attr: *const DAT_EP_ATTR, ep: *mut DAT_HANDLE
        );
        ep_query_func ep_query(ep: DAT_HANDLE, mask: u64, param: *mut DAT_EP_PARAM);
        ep_modify_func ep_modify(ep: DAT_HANDLE, mask: u64, param: *const DAT_EP_PARAM);
        ep_post_send_func ep_post_send(ep: DAT_HANDLE, count: i32, local: *const LocalSegment, cookie: DAT_CONTEXT, flags: u32);
        ep_post_recv_func ep_post_recv(ep: DAT_HANDLE, count: i32, local: *const LocalSegment, cookie: DAT_CONTEXT, flags: u32);
        ep_post_rdma_read_func ep_post_rdma_read(
            ep: DAT_HANDLE, count: i32, local: *const LocalSegment, cookie: DAT_CONTEXT,
            remote: *const RemoteSegment, flags: u32
        );
        ep_post_rdma_write_func ep_post_rdma_write(
            ep: DAT_HANDLE, count: i32, local: *const LocalSegment, cookie: DAT_CONTEXT,
            remote: *const RemoteSegment, flags: u32
        );
        lmr_create_func lmr_create(
            ia: DAT_HANDLE, kind: u32, region: DAT_REGION_DESCRIPTION, length: u64, pz: DAT_HANDLE, privileges: u32,
            lmr: *mut DAT_HANDLE, local_key: *mut u32, remote_key: *mut u32, size: *mut u64, address: *mut u64
        );
        lmr_query_func lmr_query(lmr: DAT_HANDLE, mask: u32, param: *mut v12::DAT_LMR_PARAM);
        lmr_sync_rdma_read_func lmr_sync_rdma_read(ia: DAT_HANDLE, local: *const LocalSegment, count: u64);
        lmr_sync_rdma_write_func lmr_sync_rdma_write(ia: DAT_HANDLE, local: *const LocalSegment, count: u64);
        rmr_query_func rmr_query(rmr: DAT_HANDLE, mask: u32, param: *mut v12::DAT_RMR_PARAM);
        rmr_bind_func rmr_bind<P::Transport>(
            rmr: DAT_HANDLE, local: *const LocalSegment, privileges: u32, ep: DAT_HANDLE, cookie: DAT_CONTEXT,
            flags: u32, key: *mut u32
        );
        srq_post_recv_func srq_post_recv(srq: DAT_HANDLE, count: i32, local: *const LocalSegment, cookie: DAT_CONTEXT);
        srq_query_func srq_query(srq: DAT_HANDLE, mask: u32, param: *mut DAT_SRQ_PARAM);
    }
    table
}

/// An argument as a translator takes it: as it came if it only passes it on, else in the core's checked form.
trait Argument<C> {
    /// # Safety
    /// As for [`FromC::from_c`].
    unsafe fn take(value: C) -> Self;
}

impl<C> Argument<C> for C {
    #[inline(always)]
    unsafe fn take(value: C) -> C {
        value
    }
}

macro_rules! checked_arguments {
    ($([$($generic:ident)?] $from:ty => $to:ty;)*) => {$(
        impl<$($generic)?> Argument<$from> for $to {
            #[inline(always)]
            unsafe fn take(value: $from) -> Self {
                // SAFETY: the caller's promise.
                unsafe { FromC::from_c(value) }
            }
        }
    )*};
}

checked_arguments! {
    [V] *mut V => Pointer<V>;
    [V] *const V => Pointer<V>;
    [] i32 => Count;
    [] u64 => Count;
}
