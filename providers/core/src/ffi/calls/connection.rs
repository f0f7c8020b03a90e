//! Service points, requests, connecting and disconnecting.

use std::ffi::c_void;
use std::sync::Arc;

use dat_api::*;

use super::adapter::is_graceful;
use crate::connections::control::Control;
use crate::connections::establish::Destination;
use crate::connections::request::ConnectionRequest;
use crate::connections::service_point::{Role, ServicePoint};
use crate::ffi::argument::{Count, Pointer};
use crate::ffi::registry::answer;
use crate::handles::{Handle, Kind};
use crate::ia::open::Ia;
use crate::objects::endpoint::Endpoint;
use crate::seams::transport::Transport;
use crate::seams::{Error, Result, require};
use crate::shared::adapter::Adapter;

fn listen<T: Transport>(ia: Handle, qualifier: Option<u64>, evd: Handle, role: Role) -> Result<(Handle, u64)> {
    Control::of(&Ia::<T>::adapter(ia)?).create_service_point(qualifier, evd, role)
}

fn stop_listening<T: Transport>(handle: Handle, handle_type: DAT_HANDLE_TYPE) -> Result<()> {
    let adapter = ServicePoint::<T>::lock_as(handle, handle_type)?.evd.adapter.clone();
    Control::of(&adapter).free_service_point(handle)
}

fn public(flags: DAT_PSP_FLAGS) -> Result<Role> {
    require(flags <= DAT_PSP_PROVIDER_FLAG, Error::argument(4)).map(|()| Role::Public(flags))
}

pub fn dat_psp_create<T: Transport>(
    ia: Handle,
    qualifier: DAT_CONN_QUAL,
    evd: Handle,
    flags: DAT_PSP_FLAGS,
    out: Pointer<DAT_PSP_HANDLE>,
) -> Result<()> {
    out.create(5, || Ok(listen::<T>(ia, Some(qualifier), evd, public(flags)?)?.0))
}

pub fn dat_psp_create_any<T: Transport>(
    ia: Handle,
    qualifier: Pointer<DAT_CONN_QUAL>,
    evd: Handle,
    flags: DAT_PSP_FLAGS,
    out: Pointer<DAT_PSP_HANDLE>,
) -> Result<()> {
    let qualifier = qualifier.place(2)?;
    out.create(5, || {
        let (handle, chosen) = listen::<T>(ia, None, evd, public(flags)?)?;
        qualifier.write(chosen);
        Ok(handle)
    })
}

pub fn dat_psp_query<T: Transport>(psp: Handle, _mask: u32, out: Pointer<DAT_PSP_PARAM>) -> Result<()> {
    answer!(
        out,
        ServicePoint::<T>::lock_as(psp, DAT_HANDLE_TYPE_PSP).map(|point| DAT_PSP_PARAM {
            ia_handle: point.evd.adapter.handle().raw(),
            conn_qual: point.qualifier,
            evd_handle: point.evd.handle.raw(),
            psp_flags: if let Role::Public(flags) = point.role { flags } else { 0 },
        })?
    )
}

pub fn dat_psp_free<T: Transport>(psp: Handle) -> Result<()> {
    stop_listening::<T>(psp, DAT_HANDLE_TYPE_PSP)
}

pub fn dat_rsp_create<T: Transport>(
    ia: Handle,
    qualifier: DAT_CONN_QUAL,
    ep: Handle,
    evd: Handle,
    out: Pointer<DAT_RSP_HANDLE>,
) -> Result<()> {
    out.create(5, || Ok(listen::<T>(ia, Some(qualifier), evd, Role::Reserved(ep))?.0))
}

pub fn dat_rsp_query<T: Transport>(rsp: Handle, _mask: u32, out: Pointer<DAT_RSP_PARAM>) -> Result<()> {
    answer!(
        out,
        ServicePoint::<T>::lock_as(rsp, DAT_HANDLE_TYPE_RSP).map(|point| DAT_RSP_PARAM {
            ia_handle: point.evd.adapter.handle().raw(),
            conn_qual: point.qualifier,
            evd_handle: point.evd.handle.raw(),
            ep_handle: if let Role::Reserved(endpoint) = point.role { endpoint } else { Handle::NULL }.raw(),
        })?
    )
}

pub fn dat_rsp_free<T: Transport>(rsp: Handle) -> Result<()> {
    stop_listening::<T>(rsp, DAT_HANDLE_TYPE_RSP)
}

pub fn dat_csp_create<T: Transport>(
    ia: Handle,
    comm: Pointer<DAT_COMM>,
    address: Pointer<DAT_SOCK_ADDR>,
    evd: Handle,
    out: Pointer<DAT_CSP_HANDLE>,
) -> Result<()> {
    let adapter = Ia::<T>::adapter(ia)?;
    require(adapter.connector.socket_addresses, Error::NOT_SUPPORTED)?;
    let comm = *comm.get(2)?;
    let address = address.address(3)?;
    let stream = comm.type_ == adapter.comm().type_ && [0, adapter.comm().protocol].contains(&comm.protocol);
    require(stream && comm.domain == adapter.address.family(), Error::new(DAT_COMM_NOT_SUPPORTED, DAT_NO_SUBTYPE))?;
    let qualifier = Destination::common(address)?.qualifier;
    let [wanted, own] = [address, adapter.address].map(|address| address.socket_address().map(|socket| socket.ip()));
    let ours = wanted == own || wanted.is_some_and(|ip| ip.is_unspecified());
    require(ours, Error::new(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE))?;
    out.create(5, || match listen::<T>(ia, Some(qualifier), evd, Role::Common(comm, address)) {
        Err(error) if error.is(DAT_CONN_QUAL_IN_USE) => Err(Error::new(DAT_PORT_IN_USE, DAT_NO_SUBTYPE)),
        outcome => Ok(outcome?.0),
    })
}

pub fn dat_csp_query<T: Transport>(csp: Handle, _mask: u32, out: Pointer<DAT_CSP_PARAM>) -> Result<()> {
    let point = ServicePoint::<T>::lock_as(csp, DAT_HANDLE_TYPE_CSP)?;
    let Role::Common(comm, address) = &point.role else { return Err(Error::handle(DAT_INVALID_HANDLE_CSP)) };
    let param = DAT_CSP_PARAM {
        ia_handle: point.evd.adapter.handle().raw(),
        comm: std::ptr::from_ref(comm).cast_mut(),
        address_ptr: address.as_ptr(),
        evd_handle: point.evd.handle.raw(),
    };
    drop(point);
    answer!(out, param)
}

pub fn dat_csp_free<T: Transport>(csp: Handle) -> Result<()> {
    stop_listening::<T>(csp, DAT_HANDLE_TYPE_CSP)
}

fn adapter_of_request<T: Transport>(cr: Handle) -> Result<Arc<Adapter<T>>> {
    Ok(ConnectionRequest::<T>::lock(cr)?.adapter.clone())
}

pub fn dat_cr_query<T: Transport>(cr: Handle, _mask: u32, out: Pointer<DAT_CR_PARAM>) -> Result<()> {
    let param = ConnectionRequest::<T>::lock(cr)?.query();
    out.place(3)?.write(param);
    Ok(())
}

pub fn dat_cr_accept<T: Transport>(cr: Handle, ep: Handle, size: Count, data: Pointer<c_void>) -> Result<()> {
    Control::of(&adapter_of_request::<T>(cr)?).accept(cr, ep, data.bytes(size, 4)?)
}

pub fn dat_cr_reject<T: Transport>(cr: Handle, size: Count, data: Pointer<c_void>) -> Result<()> {
    Control::of(&adapter_of_request::<T>(cr)?).reject(cr, data.bytes(size, 3)?)
}

pub fn dat_cr_handoff<T: Transport>(cr: Handle, qualifier: DAT_CONN_QUAL) -> Result<()> {
    Control::of(&adapter_of_request::<T>(cr)?).hand_off(cr, qualifier)
}

pub fn dat_ep_connect<T: Transport>(
    ep: Handle,
    address: Pointer<DAT_SOCK_ADDR>,
    qualifier: DAT_CONN_QUAL,
    timeout: DAT_TIMEOUT,
    size: Count,
    data: Pointer<c_void>,
    qos: DAT_QOS,
    flags: DAT_CONNECT_FLAGS,
) -> Result<()> {
    let adapter = Endpoint::<T>::adapter_of(ep)?;
    let to = Destination { address: address.address(2)?, qualifier };
    require(flags <= DAT_CONNECT_MULTIPATH_REQUIRED_FLAG, Error::argument(8))?;
    require(qos == DAT_QOS_BEST_EFFORT && flags != DAT_CONNECT_MULTIPATH_REQUIRED_FLAG, Error::NOT_SUPPORTED)?;
    Control::of(&adapter).connect(ep, to, timeout, data.bytes(size, 6)?, 5)
}

pub fn dat_ep_dup_connect<T: Transport>(
    ep: Handle,
    model: Handle,
    timeout: DAT_TIMEOUT,
    size: Count,
    data: Pointer<c_void>,
    qos: DAT_QOS,
) -> Result<()> {
    let adapter = Endpoint::<T>::adapter_of(ep)?;
    let to = Destination::of::<T>(model)?;
    require(qos == DAT_QOS_BEST_EFFORT, Error::NOT_SUPPORTED)?;
    Control::of(&adapter).connect(ep, to, timeout, data.bytes(size, 5)?, 4)
}

pub fn dat_ep_common_connect<T: Transport>(
    ep: Handle,
    address: Pointer<DAT_SOCK_ADDR>,
    timeout: DAT_TIMEOUT,
    size: Count,
    data: Pointer<c_void>,
) -> Result<()> {
    let adapter = Endpoint::<T>::adapter_of(ep)?;
    require(adapter.connector.socket_addresses, Error::NOT_SUPPORTED)?;
    Control::of(&adapter).connect(ep, Destination::common(address.address(2)?)?, timeout, data.bytes(size, 5)?, 4)
}

pub fn dat_ep_disconnect<T: Transport>(ep: Handle, flags: DAT_CLOSE_FLAGS) -> Result<()> {
    Control::of(&Endpoint::<T>::adapter_of(ep)?).disconnect(ep, is_graceful(flags)?)
}
