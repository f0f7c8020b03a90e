//! The types and constants of DAT 2.0. The C headers are generated from these files.

use std::ffi::{CStr, c_char, c_int, c_ulong, c_void};

use dapl_os::net;

/// Declares each C enum as a `u32` and constants, and lists their names for printing.
macro_rules! c_enums {
    ($($(#[$doc:meta])* pub enum $name:ident { $($constant:ident = $value:literal,)* })*) => {
        $(
            $(#[$doc])*
            pub type $name = u32;
            $(pub const $constant: $name = $value;)*
        )*

        pub(crate) mod names {
            $(
                #[doc = concat!("The names of the values of `", stringify!($name), "`.")]
                pub const $name: crate::Names =
                    crate::Names(&[$(($value, concat!(stringify!($constant), "\0")),)*]);
            )*
        }
    };
}

macro_rules! zeroed_default {
    ($($name:ty),* $(,)?) => {$(
        impl Default for $name {
            fn default() -> Self {
                // SAFETY: the type holds only integers, raw pointers and optional functions, for which zero is valid.
                unsafe { std::mem::zeroed() }
            }
        }
    )*};
}

mod adapter;
mod base;
mod connection;
mod counters;
mod endpoint;
mod event;
mod ib;
mod macros;
mod memory;
mod status;

pub use {
    adapter::*, base::*, connection::*, counters::*, endpoint::*, event::*, ib::*, macros::*, memory::*, status::*,
};

/// The names of each enum's values: `names::DAT_EVENT_NUMBER.of(event.event_number)`.
pub mod names {
    pub use super::{
        adapter::names::*, base::names::*, connection::names::*, counters::names::*, endpoint::names::*,
        event::names::*, ib::names::*, memory::names::*, status::names::*,
    };
}

/// One enum's values, each with its NUL-terminated name.
#[derive(Clone, Copy)]
pub struct Names(pub(crate) &'static [(u32, &'static str)]);

impl Names {
    /// The name of `value`, if the enum has it.
    pub fn of(self, value: u32) -> Option<&'static str> {
        self.c_name(value)?.to_str().ok()
    }

    /// The same, for C.
    pub fn c_name(self, value: u32) -> Option<&'static CStr> {
        let (_, name) = self.0.iter().find(|(known, _)| *known == value)?;
        CStr::from_bytes_with_nul(name.as_bytes()).ok()
    }
}
