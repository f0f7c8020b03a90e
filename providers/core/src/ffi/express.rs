//! Short ways through the three calls that carry nearly all traffic.
//!
//! Each handles only the usual case: good arguments, one segment, nobody else at the lock. Anything else
//! goes to the general function with nothing changed, so the rules and the errors stay in one place.

use std::mem::MaybeUninit;

use dat_api::*;

use super::table;
use crate::arena::{Handle, Locked};
use crate::connector::Provider;
use crate::objects::Kind;
use crate::objects::endpoint::Endpoint;
use crate::objects::evd::Evd;
use crate::objects::lmr::FIRST_ADDRESS;
use crate::objects::post::Work;
use crate::os::cancel::needs_shield;
use crate::transport::{Operation, Remote, Segment};

type LockedEndpoint<T> = Locked<T, Endpoint<T>>;

/// Puts the short ways in front of the table's own functions, unless calls are to be traced.
pub(super) fn install<P: Provider>(table: DAT_PROVIDER) -> DAT_PROVIDER {
    if trace::enabled(trace::API | trace::RETURN) {
        return table;
    }
    // The general function shields a thread that may be cancelled anywhere.
    macro_rules! choose {
        ($short:ident, $general:ident($($argument:ident: $type:ty),*)) => {{
            unsafe extern "C" fn slot<P: Provider>($($argument: $type),*) -> DAT_RETURN {
                // SAFETY: the caller vouches for its arguments.
                unsafe { if needs_shield() { table::$general::<P>($($argument),*) } else { $short::<P>($($argument),*) } }
            }
            Some(slot::<P>)
        }};
    }
    DAT_PROVIDER {
        ep_post_send_func: choose!(post_send, dat_ep_post_send(
            ep: DAT_EP_HANDLE, count: DAT_COUNT, local: *mut Segment, cookie: DAT_DTO_COOKIE, flags: u32
        )),
        ep_post_rdma_write_func: choose!(post_write, dat_ep_post_rdma_write(
            ep: DAT_EP_HANDLE, count: DAT_COUNT, local: *mut Segment, cookie: DAT_DTO_COOKIE,
            target: *const DAT_RMR_TRIPLET, flags: u32
        )),
        evd_dequeue_func: choose!(dequeue, dat_evd_dequeue(evd: DAT_EVD_HANDLE, event: *mut DAT_EVENT)),
        ..table
    }
}

#[inline(always)]
fn is_usable<V>(pointer: *const V) -> bool {
    // One comparison: the rotation makes a misaligned address huge, and the subtraction a small one.
    let shift = align_of::<V>().ilog2();
    (pointer as u64).wrapping_sub(FIRST_ADDRESS).rotate_right(shift) < 1 << (u64::BITS - 1 - shift)
}

/// The endpoint and the segment, if this is a usual request that it can take.
///
/// # Safety
/// `local` is null or valid for `count` segments, for as long as the result is used.
#[inline(always)]
unsafe fn usual_request<'a, P: Provider>(
    ep: DAT_EP_HANDLE,
    count: DAT_COUNT,
    local: *const Segment,
    flags: DAT_COMPLETION_FLAGS,
) -> Option<(LockedEndpoint<P::Transport>, &'a Segment)> {
    if !is_usable(local) || count != 1 || flags > DAT_COMPLETION_SUPPRESS_FLAG {
        return None;
    }
    // SAFETY: it is not null, so the consumer vouches for it.
    let segment = unsafe { &*local };
    let endpoint = Endpoint::try_lock(Handle::from(ep))?;
    endpoint.takes_usual(segment).then_some((endpoint, segment))
}

/// # Safety
/// As for the general function.
#[inline(never)]
unsafe extern "C" fn post_send<P: Provider>(
    ep: DAT_EP_HANDLE,
    count: DAT_COUNT,
    local: *mut Segment,
    cookie: DAT_DTO_COOKIE,
    flags: DAT_COMPLETION_FLAGS,
) -> DAT_RETURN {
    // SAFETY: the caller vouches for its arguments, and a cookie is any 64 bits.
    unsafe {
        let Some((endpoint, segment)) = usual_request::<P>(ep, count, local, flags) else {
            std::hint::cold_path();
            return table::dat_ep_post_send::<P>(ep, count, local, cookie, flags);
        };
        let work = Work::new(DAT_DTO_SEND, cookie.as_64, flags);
        guard(
            "dat_ep_post_send",
            #[inline(always)]
            || Endpoint::post_usual(endpoint, &work, Operation::Send, segment),
        )
    }
}

/// # Safety
/// As for the general function.
#[inline(never)]
unsafe extern "C" fn post_write<P: Provider>(
    ep: DAT_EP_HANDLE,
    count: DAT_COUNT,
    local: *mut Segment,
    cookie: DAT_DTO_COOKIE,
    target: *const DAT_RMR_TRIPLET,
    flags: DAT_COMPLETION_FLAGS,
) -> DAT_RETURN {
    // SAFETY: the caller vouches for its arguments, and a cookie is any 64 bits.
    unsafe {
        if target as u64 >= FIRST_ADDRESS
            && let Some((endpoint, segment)) = usual_request::<P>(ep, count, local, flags)
        {
            let target = target.read_unaligned();
            let operation = Operation::Write(Remote { address: target.virtual_address, key: target.rmr_context });
            let work = Work::new(DAT_DTO_RDMA_WRITE, cookie.as_64, flags);
            return guard(
                "dat_ep_post_rdma_write",
                #[inline(always)]
                || Endpoint::post_usual(endpoint, &work, operation, segment),
            );
        }
        std::hint::cold_path();
        table::dat_ep_post_rdma_write::<P>(ep, count, local, cookie, target, flags)
    }
}

/// # Safety
/// As for the general function.
#[inline(never)]
unsafe extern "C" fn dequeue<P: Provider>(evd: DAT_EVD_HANDLE, event: *mut DAT_EVENT) -> DAT_RETURN {
    if is_usable(event)
        && let Some(locked) = Evd::<P::Transport>::try_lock(Handle::from(evd))
        && locked.has_only_completions()
    {
        // SAFETY: it is not null, so the consumer vouches for it, and an `Event` is a `DAT_EVENT`.
        let out = unsafe { &mut *event.cast::<MaybeUninit<_>>() };
        return guard(
            "dat_evd_dequeue",
            #[inline(always)]
            move || Evd::dequeue_completion(locked, out),
        );
    }
    std::hint::cold_path();
    // SAFETY: the caller vouches for its arguments.
    unsafe { table::dat_evd_dequeue::<P>(evd, event) }
}
