//! Posting sends, receives, reads and writes.

use dat_api::*;

use crate::ffi::argument::{Count, Pointer};
use crate::handles::{Handle, Kind, Locked};
use crate::objects::{endpoint::Endpoint, post::Work, rmr::Rmr, srq::Srq};
use crate::seams::transport::{Operation, Remote, Segment, Segments, Transport};
use crate::seams::{Error, Result, require};

/// As in OFED, the local segments alone give the length, and with none the remote triplet may be null.
#[inline(always)]
pub(super) fn remote(triplet: &Pointer<DAT_RMR_TRIPLET>, segments: &[Segment], position: u32) -> Result<Remote> {
    match triplet.read(position) {
        Ok(triplet) => Ok(Remote { address: triplet.virtual_address, key: triplet.rmr_context }),
        Err(_) if segments.is_empty() => Ok(Remote::default()),
        Err(error) => Err(error),
    }
}

#[inline(always)]
pub fn dat_ep_post_send<T: Transport>(
    ep: Locked<Endpoint<T>>,
    count: Count,
    local: Pointer<Segment>,
    cookie: u64,
    flags: DAT_COMPLETION_FLAGS,
) -> Result<()> {
    ep.post(Work::new(DAT_DTO_SEND, cookie, flags, 5)?, Operation::Send, local.request_segments(count, 3, &mut None)?)
}

pub fn dat_ep_post_send_with_invalidate<T: Transport>(
    ep: Handle,
    count: Count,
    local: Pointer<Segment>,
    cookie: u64,
    flags: DAT_COMPLETION_FLAGS,
    invalidate: DAT_BOOLEAN,
    key: DAT_RMR_CONTEXT,
) -> Result<()> {
    let endpoint = Endpoint::<T>::lock(ep)?;
    require(invalidate == DAT_FALSE || endpoint.adapter.device().immediate_data, Error::NOT_SUPPORTED)?;
    let operation = if invalidate == DAT_FALSE { Operation::Send } else { Operation::SendWithInvalidate(key) };
    endpoint.post(Work::new(DAT_DTO_SEND, cookie, flags, 5)?, operation, local.request_segments(count, 3, &mut None)?)
}

#[inline(always)]
pub fn dat_ep_post_recv<T: Transport>(
    ep: Locked<Endpoint<T>>,
    count: Count,
    local: Pointer<Segment>,
    cookie: u64,
    flags: DAT_COMPLETION_FLAGS,
) -> Result<()> {
    ep.post_receive(Work::new(DAT_DTO_RECEIVE, cookie, flags, 5)?, local.segments(count, 3, &mut None)?)
}

#[inline(always)]
pub fn dat_ep_post_rdma_write<T: Transport>(
    ep: Locked<Endpoint<T>>,
    count: Count,
    local: Pointer<Segment>,
    cookie: u64,
    target: Pointer<DAT_RMR_TRIPLET>,
    flags: DAT_COMPLETION_FLAGS,
) -> Result<()> {
    let room = &mut None;
    let segments = local.request_segments(count, 3, room)?;
    let operation = Operation::Write(remote(&target, segments.list(), 5)?);
    ep.post(Work::new(DAT_DTO_RDMA_WRITE, cookie, flags, 6)?, operation, segments)
}

#[inline(always)]
pub fn dat_ep_post_rdma_read<T: Transport>(
    ep: Locked<Endpoint<T>>,
    count: Count,
    local: Pointer<Segment>,
    cookie: u64,
    source: Pointer<DAT_RMR_TRIPLET>,
    flags: DAT_COMPLETION_FLAGS,
) -> Result<()> {
    let room = &mut None;
    let segments = local.request_segments(count, 3, room)?;
    let operation = Operation::Read(remote(&source, segments.list(), 5)?);
    ep.post(Work::new(DAT_DTO_RDMA_READ, cookie, flags, 6)?, operation, segments)
}

pub fn dat_ep_post_rdma_read_to_rmr<T: Transport>(
    ep: Handle,
    sink: Pointer<DAT_RMR_TRIPLET>,
    cookie: u64,
    source: Pointer<DAT_RMR_TRIPLET>,
    flags: DAT_COMPLETION_FLAGS,
) -> Result<()> {
    let endpoint = Endpoint::<T>::lock(ep)?;
    let segments = [Rmr::sink(&endpoint.adapter, &sink.read(2)?)?];
    let operation = Operation::Read(remote(&source, &segments, 4)?);
    // SAFETY: they are a read's.
    endpoint.post(Work::new(DAT_DTO_RDMA_READ, cookie, flags, 5)?, operation, unsafe { Segments::new(&segments) })
}

pub fn dat_srq_post_recv<T: Transport>(
    mut srq: Locked<Srq<T>>,
    count: Count,
    local: Pointer<Segment>,
    cookie: u64,
) -> Result<()> {
    srq.post(local.segments(count, 3, &mut None)?, cookie)
}
