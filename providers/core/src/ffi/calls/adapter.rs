//! Adapters, and what any handle can do.

use std::ffi::{CStr, c_char};
use std::sync::Arc;

use dat_api::*;

use crate::connections::service_point::ServicePoint;
use crate::ffi::argument::Pointer;
use crate::ffi::registry::{entry_named, note_open};
use crate::handles::{ARENA, Handle, Kind};
use crate::ia::attributes;
use crate::ia::open::{Ia, Purpose};
use crate::seams::connector::Provider;
use crate::seams::transport::Transport;
use crate::seams::{Error, Result, require};
use crate::shared::adapter::Adapter;

pub(super) fn open<P: Provider>(name: &CStr, purpose: Purpose) -> Result<Arc<Adapter<P::Transport>>> {
    trace::configure_provider(P::NAME);
    let entry = entry_named(name).ok_or(Error::new(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED))?;
    note_open(entry, None);
    Ia::open::<P>(entry, purpose).map_err(|failure| {
        let error = Error::from_status(failure.status);
        note_open(entry, Some(failure));
        error
    })
}

pub fn dat_ia_open<P: Provider>(
    name: Pointer<c_char>,
    async_length: DAT_COUNT,
    async_evd: Pointer<DAT_EVD_HANDLE>,
    ia: Pointer<DAT_IA_HANDLE>,
) -> Result<()> {
    let name = name.text(1)?;
    let ia = ia.place(4)?;
    let length = u32::try_from(async_length).map_err(|_| Error::argument(2))?;
    let length = match *async_evd.get(3)? {
        DAT_HANDLE_NULL => Some(length),
        DAT_EVD_ASYNC_EXISTS => None,
        _ => return Err(Error::handle(DAT_INVALID_HANDLE_EVD_ASYNC)),
    };
    let adapter = open::<P>(name, Purpose::Work(length))?;
    async_evd.offer(async_evd_handle(&adapter));
    ia.write(adapter.handle().raw());
    Ok(())
}

fn async_evd_handle<T: Transport>(adapter: &Adapter<T>) -> DAT_EVD_HANDLE {
    adapter.async_evd().given().map_or(DAT_EVD_OUT_OF_SCOPE, Handle::raw)
}

/// A structure is filled if its mask is not empty, and then it must be there.
pub(super) fn describe_adapter<T: Transport>(
    ia: Handle,
    (ia_mask, ia_attr): (DAT_IA_ATTR_MASK, Pointer<DAT_IA_ATTR>),
    (provider_mask, provider_attr): (DAT_PROVIDER_ATTR_MASK, Pointer<DAT_PROVIDER_ATTR>),
) -> Result<()> {
    let ia = Ia::<T>::lock(ia)?;
    if ia_mask != 0 {
        ia_attr.place(4)?.write(attributes::of_adapter(&ia.adapter));
    }
    if provider_mask != 0 {
        provider_attr.place(6)?.write(attributes::of_provider(&ia.adapter, &ia.named_attributes));
    }
    Ok(())
}

pub fn dat_ia_query<T: Transport>(
    ia: Handle,
    async_evd: Pointer<DAT_EVD_HANDLE>,
    ia_mask: DAT_IA_ATTR_MASK,
    ia_attr: Pointer<DAT_IA_ATTR>,
    provider_mask: DAT_PROVIDER_ATTR_MASK,
    provider_attr: Pointer<DAT_PROVIDER_ATTR>,
) -> Result<()> {
    async_evd.offer(async_evd_handle(&Ia::<T>::lock(ia)?.adapter));
    describe_adapter::<T>(ia, (ia_mask, ia_attr), (provider_mask, provider_attr))
}

pub(super) fn is_graceful(flags: DAT_CLOSE_FLAGS) -> Result<bool> {
    require(flags <= DAT_CLOSE_GRACEFUL_FLAG, Error::argument(2))?;
    Ok(flags == DAT_CLOSE_GRACEFUL_FLAG)
}

pub fn dat_ia_close<P: Provider>(ia: Handle, flags: DAT_CLOSE_FLAGS) -> Result<()> {
    Ia::<P::Transport>::close(ia, is_graceful(flags)?)
}

/// No adapter of ours stands in for another.
pub fn dat_ia_ha_related<P: Provider>(ia: Handle, name: Pointer<c_char>, related: Pointer<DAT_BOOLEAN>) -> Result<()> {
    Ia::<P::Transport>::lock(ia)?;
    name.text(2)?;
    related.place(3)?.write(DAT_FALSE);
    Ok(())
}

const NO_SUCH_HANDLE: Error = Error::handle(DAT_NO_SUBTYPE);

#[expect(clippy::extra_unused_type_parameters)]
pub fn dat_set_consumer_context<T: Transport>(handle: Handle, context: u64) -> Result<()> {
    ARENA.lock_any(handle).ok_or(NO_SUCH_HANDLE)?.context = context;
    Ok(())
}

#[expect(clippy::extra_unused_type_parameters)]
pub fn dat_get_consumer_context<T: Transport>(handle: Handle, out: Pointer<DAT_CONTEXT>) -> Result<()> {
    let context = ARENA.lock_any(handle).ok_or(NO_SUCH_HANDLE)?.context;
    out.place(2)?.write(DAT_CONTEXT { as_64: context });
    Ok(())
}

pub fn dat_get_handle_type<T: Transport>(handle: Handle, out: Pointer<DAT_HANDLE_TYPE>) -> Result<()> {
    let tag = ARENA.lock_any(handle).map(|entry| entry.tag()).filter(|tag| *tag < DAT_HANDLE_TYPE_EXTENSION_BASE);
    let role = ServicePoint::<T>::lock(handle).ok().map(|point| point.role.handle_type());
    let handle_type = role.or(tag).ok_or(NO_SUCH_HANDLE)?;
    out.place(2)?.write(handle_type);
    Ok(())
}
