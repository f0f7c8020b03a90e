//! The function table. Each slot converts its arguments, and calls the function of the same name under the guard.

use dat_api::*;

use super::argument::FromC;
use super::calls;
use crate::Result;
use crate::connector::Provider;

/// Runs one call from C: no panic gets out, and tracing costs one branch.
#[inline(always)]
fn entry(name: &'static str, subject: usize, call: impl FnOnce() -> Result<()>) -> DAT_RETURN {
    let status = guard(name, || call().map_or_else(|error| error.0, |()| DAT_SUCCESS));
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

macro_rules! define_table {
    ($($kind:ident $slot:ident $function:ident($first:ident: $first_type:ty $(, $argument:ident: $type:ty)*);)*) => {
        $(
            /// # Safety
            /// Each pointer is null or valid as DAT requires. Handles may be anything.
            #[inline(never)]
            pub unsafe extern "C" fn $function<P: Provider>($first: $first_type $(, $argument: $type)*) -> DAT_RETURN {
                entry(stringify!($function), $first as usize, #[inline(always)] || {
                    // SAFETY: these are this call's arguments, and the callee keeps none of their pointers.
                    unsafe { calls::$function::<needs!($kind)>(FromC::from_c($first) $(, FromC::from_c($argument))*) }
                })
            }
        )*

        /// The DAT 2.0 table, without its entry's name.
        pub fn table<P: Provider>() -> DAT_PROVIDER {
            let (device_name, extension) = (std::ptr::null(), std::ptr::null_mut());
            super::express::install::<P>(DAT_PROVIDER { device_name, extension, $($slot: Some($function::<P>),)* })
        }
    };
}
provider_calls!(define_table);
