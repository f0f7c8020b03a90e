//! The DAT calls in safe code: each checks its pointers, delegates and stores its results.
//!
//! A query fills its whole structure whatever the mask, as OFED's does.
#![expect(clippy::too_many_arguments, reason = "DAT fixes the signatures")]

mod adapter;
mod connection;
mod endpoint;
mod event;
mod extension;
mod memory;
mod transfer;

pub(super) use adapter::*;
pub(super) use connection::*;
pub(super) use endpoint::*;
pub(super) use event::*;
pub(super) use extension::*;
pub(super) use memory::*;
pub(super) use transfer::*;
