//! The function table. Each slot converts its arguments, and calls the function of the same name under the guard.

use dapl_os::cancel::{self, Step};
use dat_api::*;

use super::argument::{FromC, Likely};
use super::calls;
use crate::handles::Kind;
use crate::objects::{endpoint::Endpoint, evd::Evd, srq::Srq};
use crate::seams::Result;
use crate::seams::connector::Provider;

#[inline(always)]
fn status_of(outcome: Result<()>) -> DAT_RETURN {
    outcome.map_or_else(|error| error.status(), |()| DAT_SUCCESS)
}

#[inline(always)]
fn traced(name: &'static str, subject: usize, status: DAT_RETURN) -> DAT_RETURN {
    if trace::enabled(trace::API | trace::RETURN) {
        trace_call(name, subject, status);
    }
    status
}

#[cold]
fn trace_call(name: &str, subject: usize, status: DAT_RETURN) {
    // A polling loop would bury everything else.
    if status & DAT_TYPE_MASK != DAT_QUEUE_EMPTY && (status != DAT_SUCCESS || trace::enabled(trace::API)) {
        trace::print(format_args!("{name}({subject:#x}) = {}", describe(status)));
    }
}

/// Most calls need only the transport.
macro_rules! needs {
    (special) => {
        P
    };
    ($kind:ident) => {
        P::Transport
    };
}

/// Defines a slot's function. It is a bare frame, as `os::cancel` requires, of one of three sorts.
macro_rules! define_slot {
    ($kind:ident dat_evd_wait $arguments:tt) => { define_slot!(@wait abandon_evd_wait dat_evd_wait $arguments); };
    ($kind:ident dat_cno_wait $arguments:tt) => { define_slot!(@wait abandon_cno_wait dat_cno_wait $arguments); };
    ($kind:ident dat_evd_dequeue $arguments:tt) => { define_slot!(@data Evd dat_evd_dequeue $arguments); };
    ($kind:ident dat_ep_post_send $arguments:tt) => { define_slot!(@data Endpoint dat_ep_post_send $arguments); };
    ($kind:ident dat_ep_post_recv $arguments:tt) => { define_slot!(@data Endpoint dat_ep_post_recv $arguments); };
    ($kind:ident dat_ep_post_rdma_read $arguments:tt) => { define_slot!(@data Endpoint dat_ep_post_rdma_read $arguments); };
    ($kind:ident dat_ep_post_rdma_write $arguments:tt) => { define_slot!(@data Endpoint dat_ep_post_rdma_write $arguments); };
    ($kind:ident dat_srq_post_recv $arguments:tt) => { define_slot!(@data Srq dat_srq_post_recv $arguments); };

    ($kind:ident $function:ident($first:ident: $first_type:ty $(, $argument:ident: $type:ty)*)) => {
        /// # Safety
        /// Each pointer is null or valid as DAT requires. Handles may be anything.
        pub unsafe extern "C" fn $function<P: Provider>($first: $first_type $(, $argument: $type)*) -> DAT_RETURN {
            // SAFETY: these are this call's arguments, and the callee keeps none of their pointers.
            let call = || unsafe { calls::$function::<needs!($kind)>(FromC::from_c($first) $(, FromC::from_c($argument))*) };
            cancel::shield(|| traced(stringify!($function), $first as usize, guard(stringify!($function), || status_of(call()))))
        }
    };

    // The data path meets no cancellation point, so only a thread that may be cancelled anywhere needs the shield.
    // Tracing takes the same detour, and then the same body.
    (@data $object:ident $function:ident($first:ident: $first_type:ty $(, $argument:ident: $type:ty)*)) => {
        /// # Safety
        /// Each pointer is null or valid as DAT requires. Handles may be anything.
        #[inline(never)]
        pub unsafe extern "C" fn $function<P: Provider>($first: $first_type $(, $argument: $type)*) -> DAT_RETURN {
            /// The call is compiled twice. Here its arguments are known to be likely, so what serves others is dropped.
            #[inline(never)]
            unsafe extern "C" fn body<P: Provider>($first: $first_type $(, $argument: $type)*) -> DAT_RETURN {
                guard(stringify!($function), #[inline(always)] move || {
                    if $($argument.is_likely() &&)* let Some(object) = $object::<P::Transport>::try_lock($first.into()) {
                        // SAFETY: these are this call's arguments, and the callee keeps none of their pointers.
                        return status_of(unsafe { calls::$function(object $(, FromC::from_c($argument))*) });
                    }
                    // SAFETY: the caller's promise.
                    unsafe { unlikely::<P>($first $(, $argument)*) }
                })
            }

            #[cold]
            #[inline(never)]
            unsafe extern "C" fn unlikely<P: Provider>($first: $first_type $(, $argument: $type)*) -> DAT_RETURN {
                // SAFETY: as in `body`.
                let call = |object| unsafe { calls::$function::<P::Transport>(object $(, FromC::from_c($argument))*) };
                guard(stringify!($function), || status_of($object::lock($first.into()).and_then(call)))
            }

            #[cold]
            #[inline(never)]
            unsafe extern "C" fn watched<P: Provider>($first: $first_type $(, $argument: $type)*) -> DAT_RETURN {
                // SAFETY: the caller's promise.
                cancel::shield(move || traced(stringify!($function), $first as usize, unsafe { body::<P>($first $(, $argument)*) }))
            }

            // SAFETY: the caller's promise.
            unsafe { if cancel::needs_shield() { watched::<P>($first $(, $argument)*) } else { body::<P>($first $(, $argument)*) } }
        }
    };

    (@wait $abandon:ident $function:ident($first:ident: $first_type:ty $(, $argument:ident: $type:ty)*)) => {
        /// # Safety
        /// Each pointer is null or valid as DAT requires. Handles may be anything.
        pub unsafe extern "C" fn $function<P: Provider>($first: $first_type $(, $argument: $type)*) -> DAT_RETURN {
            let mut progress = None;
            let round = || {
                let mut sleep = None;
                let status = guard(stringify!($function), || {
                    // SAFETY: these are this call's arguments, and the callee keeps none of their pointers.
                    let outcome = unsafe {
                        calls::$function::<P::Transport>(&mut progress, $first.into() $(, FromC::from_c($argument))*)
                    };
                    status_of(outcome.map(|next| sleep = next))
                });
                sleep.map_or_else(|| Step::Done(traced(stringify!($function), $first as usize, status)), Step::Sleep)
            };
            cancel::wait(round, || _ = guard("cancellation", || status_of(calls::$abandon::<P::Transport>($first.into()))))
        }
    };
}

macro_rules! define_table {
    ($($kind:ident $slot:ident $function:ident $arguments:tt;)*) => {
        $(define_slot!($kind $function $arguments);)*

        /// The DAT 2.0 table, without its entry's name.
        pub fn table<P: Provider>() -> DAT_PROVIDER {
            let device_name = std::ptr::null();
            let extension = std::ptr::null_mut();
            DAT_PROVIDER { device_name, extension, $($slot: Some($function::<P>),)* }
        }
    };
}
provider_calls!(define_table);
