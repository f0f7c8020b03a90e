//! The calls whose arguments differ in DAT 1.2. A query fills its whole structure whatever the mask, as in 2.0.
#![expect(clippy::too_many_arguments, reason = "DAT fixes the signatures")]

use std::mem::MaybeUninit;
use std::ptr::{from_ref, null, null_mut};
use std::sync::OnceLock;

use dat_api::*;

use super::structures::{self, LocalSegment, RemoteSegment};
use crate::ffi::argument::{Count, Pointer};
use crate::handles::Kind;
use crate::objects::{lmr::Lmr, rmr::Rmr, zone::Zone};
use crate::seams::transport::{MAX_SEGMENTS, Transport};
use crate::seams::{Error, Result, require};

pub struct Table(pub DAT_PROVIDER);
// SAFETY: its two pointers are null, and the rest are functions.
unsafe impl Send for Table {}
// SAFETY: as above.
unsafe impl Sync for Table {}

/// A library has one provider, so it has one set of 2.0 functions.
pub static DAT2: OnceLock<Table> = OnceLock::new();

/// Calls a slot of the 2.0 table, which checks the handles and whatever was not translated.
macro_rules! dat2 {
    ($slot:ident($($argument:expr),*)) => {{
        let function = DAT2.get().and_then(|table| table.0.$slot).ok_or(Error::NOT_SUPPORTED)?;
        // SAFETY: each pointer is to a local of the translator, or is the consumer's own for the same argument.
        let status = unsafe { function($($argument),*) };
        if status == DAT_SUCCESS { Ok(()) } else { Err(Error::from_status(status)) }
    }};
}

type Local = Pointer<LocalSegment>;
type Remote = Pointer<RemoteSegment>;

pub fn ia_query(
    ia: DAT_HANDLE,
    evd: *mut DAT_HANDLE,
    ia_mask: u64,
    ia_attr: Pointer<v12::DAT_IA_ATTR>,
    provider_mask: u64,
    provider_attr: Pointer<v12::DAT_PROVIDER_ATTR>,
) -> Result<()> {
    let mut adapter = Default::default();
    let mut provider = Default::default();
    dat2!(ia_query_func(ia, evd, DAT_IA_FIELD_ALL, &mut adapter, DAT_PROVIDER_FIELD_ALL, &mut provider))?;
    if ia_mask != 0 {
        ia_attr.place(4)?.write(structures::ia_attr(&adapter));
    }
    if provider_mask != 0 {
        provider_attr.place(6)?.write(structures::provider_attr(&provider));
    }
    Ok(())
}

macro_rules! queries {
    ($($name:ident($mask:ty, $param:ty) = $slot:ident($all:ident), $convert:ident;)*) => {$(
        pub fn $name(handle: DAT_HANDLE, _mask: $mask, param: Pointer<$param>) -> Result<()> {
            let mut answer = Default::default();
            dat2!($slot(handle, $all, &mut answer))?;
            param.place(3)?.write(structures::$convert(&answer));
            Ok(())
        }
    )*};
}

queries! {
    cno_query(u32, v12::DAT_CNO_PARAM) = cno_query_func(DAT_CNO_FIELD_ALL), cno_param;
    ep_query(u64, v12::DAT_EP_PARAM) = ep_query_func(DAT_EP_FIELD_ALL), ep_param;
    lmr_query(u32, v12::DAT_LMR_PARAM) = lmr_query_func(DAT_LMR_FIELD_ALL), lmr_param;
    rmr_query(u32, v12::DAT_RMR_PARAM) = rmr_query_func(DAT_RMR_FIELD_ALL), rmr_param;
    srq_query(u32, DAT_SRQ_PARAM) = srq_query_func(DAT_SRQ_FIELD_ALL), srq_param;
}

pub fn cr_reject(cr: DAT_HANDLE) -> Result<()> {
    dat2!(cr_reject_func(cr, 0, null_mut()))
}

/// The place is checked first: an event that has been taken cannot be put back.
pub fn evd_dequeue(evd: DAT_HANDLE, event: Pointer<v12::DAT_EVENT>) -> Result<()> {
    let place = event.place(2)?;
    let mut taken = DAT_EVENT::default();
    dat2!(evd_dequeue_func(evd, &mut taken))?;
    place.write(structures::event(&taken));
    Ok(())
}

pub fn evd_post_se(evd: DAT_HANDLE, event: Pointer<v12::DAT_EVENT>) -> Result<()> {
    let event = structures::software_event(event.get(2)?);
    dat2!(evd_post_se_func(evd, &event))
}

fn optional_ep_attr(attr: &Pointer<v12::DAT_EP_ATTR>, position: u32) -> Result<Option<DAT_EP_ATTR>> {
    let convert = || structures::ep_attr(attr.get(position)?, DAT_EP_FIELD_ALL, Error::argument(position));
    (!attr.is_null()).then(convert).transpose()
}

pub fn ep_create(
    ia: DAT_HANDLE,
    pz: DAT_HANDLE,
    receives: DAT_HANDLE,
    requests: DAT_HANDLE,
    connection: DAT_HANDLE,
    attr: Pointer<v12::DAT_EP_ATTR>,
    ep: *mut DAT_HANDLE,
) -> Result<()> {
    let attr = optional_ep_attr(&attr, 6)?;
    dat2!(ep_create_func(ia, pz, receives, requests, connection, attr.as_ref().map_or(null(), from_ref), ep))
}

pub fn ep_create_with_srq(
    ia: DAT_HANDLE,
    pz: DAT_HANDLE,
    receives: DAT_HANDLE,
    requests: DAT_HANDLE,
    connection: DAT_HANDLE,
    srq: DAT_HANDLE,
    attr: Pointer<v12::DAT_EP_ATTR>,
    ep: *mut DAT_HANDLE,
) -> Result<()> {
    let attr = optional_ep_attr(&attr, 7)?;
    dat2!(ep_create_with_srq_func(
        ia,
        pz,
        receives,
        requests,
        connection,
        srq,
        attr.as_ref().map_or(null(), from_ref),
        ep
    ))
}

pub fn ep_modify(ep: DAT_HANDLE, mask: u64, param: Pointer<v12::DAT_EP_PARAM>) -> Result<()> {
    let mask = v12::EP_MASK.to_dat2(mask).ok_or(Error::argument(2))?;
    let changes = structures::ep_changes(param.get(3)?, mask)?;
    dat2!(ep_modify_func(ep, mask, &changes))
}

/// Gives `post` the count and the address of the segments in 2.0's layout, which are on the stack.
#[inline(always)]
fn with_segments(
    count: Count,
    local: &Local,
    post: impl FnOnce(i32, *mut DAT_LMR_TRIPLET) -> Result<()>,
) -> Result<()> {
    let given = local.array(count, 3)?;
    let mut converted = [MaybeUninit::uninit(); MAX_SEGMENTS];
    require(given.len() <= MAX_SEGMENTS, Error::argument(2))?;
    for (place, segment) in converted.iter_mut().zip(given) {
        place.write(structures::segment(segment)?);
    }
    post(given.len() as i32, converted.as_mut_ptr().cast())
}

pub fn ep_post_send(ep: DAT_HANDLE, count: Count, local: Local, cookie: DAT_CONTEXT, flags: u32) -> Result<()> {
    with_segments(count, &local, |count, local| dat2!(ep_post_send_func(ep, count, local, cookie, flags)))
}

pub fn ep_post_recv(ep: DAT_HANDLE, count: Count, local: Local, cookie: DAT_CONTEXT, flags: u32) -> Result<()> {
    with_segments(count, &local, |count, local| dat2!(ep_post_recv_func(ep, count, local, cookie, flags)))
}

pub fn srq_post_recv(srq: DAT_HANDLE, count: Count, local: Local, cookie: DAT_CONTEXT) -> Result<()> {
    with_segments(count, &local, |count, local| dat2!(srq_post_recv_func(srq, count, local, cookie)))
}

macro_rules! one_sided {
    ($($name:ident = $slot:ident;)*) => {$(
        pub fn $name(ep: DAT_HANDLE, count: Count, local: Local, cookie: DAT_CONTEXT, remote: Remote, flags: u32) -> Result<()> {
            let target = (!remote.is_null()).then(|| structures::remote_segment(remote.get(5)?)).transpose()?;
            let target = target.as_ref().map_or(null(), from_ref);
            with_segments(count, &local, |count, local| dat2!($slot(ep, count, local, cookie, target, flags)))
        }
    )*};
}

one_sided! {
    ep_post_rdma_read = ep_post_rdma_read_func;
    ep_post_rdma_write = ep_post_rdma_write_func;
}

pub fn lmr_create(
    ia: DAT_HANDLE,
    kind: u32,
    region: DAT_REGION_DESCRIPTION,
    length: u64,
    pz: DAT_HANDLE,
    privileges: u32,
    lmr: *mut DAT_HANDLE,
    local_key: *mut u32,
    remote_key: *mut u32,
    size: *mut u64,
    address: *mut u64,
) -> Result<()> {
    dat2!(lmr_create_func(
        ia,
        kind,
        region,
        length,
        pz,
        privileges,
        DAT_VA_TYPE_VA,
        lmr,
        local_key,
        remote_key,
        size,
        address
    ))
    .map_err(|error| if error == Error::argument(8) { Error::argument(7) } else { error })
}

macro_rules! synchronisations {
    ($($name:ident = $slot:ident;)*) => {$(
        pub fn $name(ia: DAT_HANDLE, local: Local, count: Count) -> Result<()> {
            let given = local.array(count, 2).map_err(|_| Error::argument(2))?;
            let segments = given.iter().map(structures::segment).collect::<Result<Vec<_>>>()?;
            dat2!($slot(ia, segments.as_ptr(), segments.len() as u64))
        }
    )*};
}

synchronisations! {
    lmr_sync_rdma_read = lmr_sync_rdma_read_func;
    lmr_sync_rdma_write = lmr_sync_rdma_write_func;
}

/// 1.2 names the LMR only by its key, and 2.0 wants its handle. Searching here keeps registration free of an index.
fn lmr_with_key<T: Transport>(rmr: DAT_HANDLE, key: DAT_LMR_CONTEXT) -> Result<DAT_LMR_HANDLE> {
    let pz = Rmr::<T>::lock(rmr.into())?.query().pz_handle;
    let zone = Zone::<T>::get(pz.into())?;
    let mut lmrs = Lmr::<T>::all(&zone.adapter.group);
    let found = lmrs.find(|&lmr| Lmr::<T>::lock(lmr).is_ok_and(|lmr| lmr.0.keys.local == key));
    found.map(|lmr| lmr.raw()).ok_or(Error::argument(2))
}

pub fn rmr_bind<T: Transport>(
    rmr: DAT_HANDLE,
    local: Local,
    privileges: u32,
    ep: DAT_HANDLE,
    cookie: DAT_CONTEXT,
    flags: u32,
    key: *mut u32,
) -> Result<()> {
    let range = structures::segment(local.get(2)?)?;
    let lmr = if range.segment_length == 0 { DAT_HANDLE_NULL } else { lmr_with_key::<T>(rmr, range.lmr_context)? };
    dat2!(rmr_bind_func(rmr, lmr, &range, privileges, DAT_VA_TYPE_VA, ep, cookie, flags, key)).map_err(|error| {
        // The arguments stand in other places here.
        let moved = [(3, 2), (4, 3), (8, 6), (9, 7)].into_iter().find(|&(new, _)| error == Error::argument(new));
        moved.map_or(error, |(_, old)| Error::argument(old))
    })
}
