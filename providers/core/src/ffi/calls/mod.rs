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
use dat_api::DAT_HANDLE;
pub(super) use endpoint::*;
pub(super) use event::*;
pub(super) use extension::*;
pub(super) use memory::*;
pub(super) use transfer::*;

use super::argument::Pointer;
use crate::Result;
use crate::arena::Handle;

/// Makes an object only once there is a place for its handle.
fn create(out: Pointer<DAT_HANDLE>, position: u32, make: impl FnOnce() -> Result<Handle>) -> Result<()> {
    let place = out.place(position)?;
    place.write(make()?.raw());
    Ok(())
}

/// Stores the third argument of a query, with the IA handle that the consumer knows.
macro_rules! answer {
    ($out:expr, $param:expr) => {{
        let mut param = $param;
        param.ia_handle = crate::ffi::public_ia_handle(param.ia_handle);
        $out.place(3).map(|place| _ = place.write(param))
    }};
}
use answer;
