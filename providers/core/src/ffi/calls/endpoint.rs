//! Endpoints and shared receive queues.

use dat_api::*;

use crate::connections::control::Control;
use crate::ffi::argument::Pointer;
use crate::ffi::registry::answer;
use crate::handles::{Handle, Kind};
use crate::ia::open::Ia;
use crate::objects::endpoint::Endpoint;
use crate::objects::endpoint_setup::{Attributes, PartHandles};
use crate::objects::srq::Srq;
use crate::seams::transport::Transport;
use crate::seams::{Error, Result, require};

/// `position` is that of the attributes; the handle's place follows.
fn create_endpoint<T: Transport>(
    ia: Handle,
    handles: PartHandles,
    attributes: Pointer<DAT_EP_ATTR>,
    out: Pointer<DAT_EP_HANDLE>,
    position: u32,
) -> Result<()> {
    let adapter = Ia::<T>::adapter(ia)?;
    let attributes = match attributes.is_null() {
        true => Attributes::standard(&adapter),
        false => Attributes::check(&adapter, attributes.get(position)?, Error::argument(position))?,
    };
    out.create(position + 1, || {
        let handle = Endpoint::create(&adapter, handles, attributes)?;
        Endpoint::<T>::watch_attribute_watermark(handle).map(|()| handle)
    })
}

pub fn dat_ep_create<T: Transport>(
    ia: Handle,
    pz: Handle,
    receive_evd: Handle,
    request_evd: Handle,
    connection_evd: Handle,
    attributes: Pointer<DAT_EP_ATTR>,
    out: Pointer<DAT_EP_HANDLE>,
) -> Result<()> {
    let handles = PartHandles { pz, receive_evd, request_evd, connection_evd, srq: Handle::NULL };
    create_endpoint::<T>(ia, handles, attributes, out, 6)
}

pub fn dat_ep_create_with_srq<T: Transport>(
    ia: Handle,
    pz: Handle,
    receive_evd: Handle,
    request_evd: Handle,
    connection_evd: Handle,
    srq: Handle,
    attributes: Pointer<DAT_EP_ATTR>,
    out: Pointer<DAT_EP_HANDLE>,
) -> Result<()> {
    require(srq != Handle::NULL, Error::handle(DAT_INVALID_HANDLE_SRQ))?;
    create_endpoint::<T>(ia, PartHandles { pz, receive_evd, request_evd, connection_evd, srq }, attributes, out, 7)
}

pub fn dat_ep_query<T: Transport>(ep: Handle, _mask: u64, out: Pointer<DAT_EP_PARAM>) -> Result<()> {
    answer!(out, Endpoint::<T>::lock(ep)?.query())
}

pub fn dat_ep_modify<T: Transport>(ep: Handle, mask: DAT_EP_PARAM_MASK, param: Pointer<DAT_EP_PARAM>) -> Result<()> {
    Endpoint::<T>::modify(ep, mask, param.get(3)?)?;
    Endpoint::<T>::watch_attribute_watermark(ep)
}

pub fn dat_ep_get_status<T: Transport>(
    ep: Handle,
    state: Pointer<DAT_EP_STATE>,
    receives_idle: Pointer<DAT_BOOLEAN>,
    requests_idle: Pointer<DAT_BOOLEAN>,
) -> Result<()> {
    let status = Endpoint::<T>::status(ep)?;
    state.offer(status.0);
    receives_idle.offer(status.1.into());
    requests_idle.offer(status.2.into());
    Ok(())
}

pub fn dat_ep_reset<T: Transport>(ep: Handle) -> Result<()> {
    Endpoint::<T>::reset(ep)
}

pub fn dat_ep_free<T: Transport>(ep: Handle) -> Result<()> {
    Control::of(&Endpoint::<T>::adapter_of(ep)?).free_endpoint(ep)
}

/// Messages arrive in order, so the span is the number of buffers.
pub fn dat_ep_recv_query<T: Transport>(
    ep: Handle,
    buffers: Pointer<DAT_COUNT>,
    span: Pointer<DAT_COUNT>,
) -> Result<()> {
    Endpoint::<T>::catch_up(ep, false)?;
    let allocated = Endpoint::<T>::lock(ep)?.allocated_buffers() as DAT_COUNT;
    buffers.offer(allocated);
    span.offer(allocated);
    Ok(())
}

pub fn dat_ep_set_watermark<T: Transport>(ep: Handle, soft: DAT_COUNT, hard: DAT_COUNT) -> Result<()> {
    Endpoint::<T>::set_watermarks(ep, soft, hard)
}

pub fn dat_srq_create<T: Transport>(
    ia: Handle,
    pz: Handle,
    attributes: Pointer<DAT_SRQ_ATTR>,
    out: Pointer<DAT_SRQ_HANDLE>,
) -> Result<()> {
    out.create(4, || Srq::<T>::create(Ia::adapter(ia)?, pz, attributes.get(3)?))
}

pub fn dat_srq_query<T: Transport>(srq: Handle, _mask: u32, out: Pointer<DAT_SRQ_PARAM>) -> Result<()> {
    answer!(out, Srq::<T>::lock_current(srq)?.query())
}

pub fn dat_srq_resize<T: Transport>(srq: Handle, depth: DAT_COUNT) -> Result<()> {
    Srq::<T>::resize(srq, depth)
}

pub fn dat_srq_set_lw<T: Transport>(srq: Handle, watermark: DAT_COUNT) -> Result<()> {
    Srq::<T>::lock_current(srq)?.set_low_watermark(watermark)
}

pub fn dat_srq_free<T: Transport>(srq: Handle) -> Result<()> {
    Srq::free(Srq::<T>::lock(srq)?)
}
