//! The IB extensions, behind `dat_extension_op`. Argument positions count the handle and the operation.

use std::ffi::c_char;

use dat_api::*;

use super::adapter::{describe_adapter, open};
use super::transfer::remote;
use crate::ffi::argument::{Arguments, FromC, Pointer};
use crate::handles::{Handle, Kind};
use crate::ia::open::{Ia, Purpose};
use crate::ia::statistics::{self, Reading};
use crate::objects::{endpoint::Endpoint, post::Work, zone::Route};
use crate::seams::connector::Provider;
use crate::seams::transport::{Operation, Remote, Segment, Segments, Transport};
use crate::seams::{Error, Result, require};

pub fn dat_handle_extendedop<P: Provider>(handle: Handle, op: DAT_EXTENDED_OP, list: Pointer<VaList>) -> Result<()> {
    trace!(trace::EXTENSION, "{} on {:#x}", names::DAT_IB_OP.of(op).unwrap_or("an unknown operation"), handle.0);
    let mut arguments = list.arguments()?;
    if op == DAT_IB_OPEN_QUERY_OP {
        // SAFETY: for this operation the registry passes the entry's name in place of the handle.
        let name = unsafe { Pointer::<c_char>::from_c(handle.0 as *const c_char) };
        return open_query::<P>(&name, &mut arguments);
    }
    operate::<P::Transport>(handle, op, &mut arguments)
}

fn open_query<P: Provider>(name: &Pointer<c_char>, arguments: &mut Arguments) -> Result<()> {
    let out = arguments.pointer::<DAT_IA_HANDLE>().place(4)?;
    let ia_attributes = (arguments.word(), arguments.pointer());
    let provider_attributes = (arguments.word(), arguments.pointer());
    let adapter = open::<P>(name.text(3)?, Purpose::Query)?;
    describe_adapter::<P::Transport>(adapter.handle(), ia_attributes, provider_attributes)
        .inspect_err(|_| _ = Ia::<P::Transport>::close(adapter.handle(), false))?;
    out.write(adapter.handle().raw());
    Ok(())
}

fn operate<T: Transport>(handle: Handle, op: DAT_EXTENDED_OP, arguments: &mut Arguments) -> Result<()> {
    match op {
        DAT_IB_FETCH_AND_ADD_OP => {
            let addend = arguments.word();
            atomic::<T>(handle, DAT_IB_DTO_FETCH_ADD, arguments, 4, |target| Operation::FetchAndAdd(target, addend))
        }
        DAT_IB_CMP_AND_SWAP_OP => {
            let compare = arguments.word();
            let swap = arguments.word();
            let operation = |target| Operation::CompareAndSwap { target, compare, swap };
            atomic::<T>(handle, DAT_IB_DTO_CMP_SWAP, arguments, 5, operation)
        }
        DAT_IB_RDMA_WRITE_IMMED_OP => write_with_immediate::<T>(handle, arguments),
        DAT_IB_UD_SEND_OP => send_datagram::<T>(handle, arguments),
        DAT_IB_UD_AH_FREE_OP => {
            let route = arguments.pointer::<DAT_IB_ADDR_HANDLE>().get(3)?.ah.into();
            let zone = Endpoint::<T>::lock(handle)?.zone().cloned();
            zone.ok_or(Error::state(DAT_INVALID_STATE_EP_PZ))?.free_route(route)
        }
        // A connector lets go of an exchange by itself, so there is nothing left to free.
        DAT_IB_UD_CM_FREE_OP => {
            require(Endpoint::<T>::lock(handle)?.is_datagram(), Error::handle(DAT_INVALID_HANDLE_EP))
        }
        DAT_IB_QUERY_COUNTERS_OP => {
            let counter = arguments.int();
            let out = arguments.pointer::<u64>();
            let reset = arguments.int() != 0;
            out.get(4)?;
            out.fill(&read_counters::<T>(handle, counter, reset)?.values, 4)
        }
        DAT_IB_PRINT_COUNTERS_OP => {
            read_counters::<T>(handle, arguments.int(), arguments.int() != 0).map(|reading| reading.print())
        }
        DAT_IB_START_COUNTERS_OP => statistics::start(&*Ia::<T>::adapter(handle)?, arguments.int()),
        DAT_IB_STOP_COUNTERS_OP => statistics::stop(&*Ia::<T>::adapter(handle)?, arguments.int()),
        DAT_IB_CLOSE_QUERY_OP => {
            require(Ia::<T>::adapter(handle).is_err(), Error::handle(DAT_INVALID_HANDLE_IA))?;
            Ia::<T>::close(handle, false)
        }
        // The collectives belonged to one vendor's offload engine.
        _ => Err(Error::new(DAT_NOT_IMPLEMENTED, DAT_NO_SUBTYPE)),
    }
}

/// `position` is that of the local triplet.
fn atomic<T: Transport>(
    handle: Handle,
    kind: DAT_DTOS,
    arguments: &mut Arguments,
    position: u32,
    operation: impl FnOnce(Remote) -> Operation<'static, T>,
) -> Result<()> {
    const SIZE: u32 = size_of::<u64>() as u32;
    let local = arguments.pointer::<Segment>();
    let cookie = arguments.word();
    let target = arguments.pointer();
    let flags = arguments.int();
    let endpoint = Endpoint::<T>::lock(handle)?;
    require(endpoint.adapter.device().atomics, Error::NOT_SUPPORTED)?;
    let local = local.read(position)?;
    require(local.segment_length >= SIZE, Error::new(DAT_LENGTH_ERROR, DAT_NO_SUBTYPE))?;
    let segments = [Segment { segment_length: SIZE, ..local }];
    let operation = operation(remote(&target, &segments, position + 2)?);
    // SAFETY: they are an atomic's.
    endpoint.post(Work::new(kind, cookie, flags, position + 3)?, operation, unsafe { Segments::new(&segments) })
}

fn write_with_immediate<T: Transport>(handle: Handle, arguments: &mut Arguments) -> Result<()> {
    let count = arguments.count();
    let local = arguments.pointer::<Segment>();
    let cookie = arguments.word();
    let target = arguments.pointer();
    let immediate = arguments.int();
    let flags = arguments.int();
    let endpoint = Endpoint::<T>::lock(handle)?;
    require(endpoint.adapter.device().immediate_data, Error::NOT_SUPPORTED)?;
    let room = &mut None;
    let segments = local.request_segments(count, 4, room)?;
    let operation = Operation::WriteWithImmediate(remote(&target, segments.list(), 6)?, immediate);
    endpoint.post(Work::new(DAT_IB_DTO_RDMA_WRITE_IMMED, cookie, flags, 8)?, operation, segments)
}

fn send_datagram<T: Transport>(handle: Handle, arguments: &mut Arguments) -> Result<()> {
    let count = arguments.count();
    let local = arguments.pointer::<Segment>();
    let address = arguments.pointer::<DAT_IB_ADDR_HANDLE>();
    let cookie = arguments.word();
    let flags = arguments.int();
    let route =
        address.get(5).and_then(|to| Route::<T>::lock(to.ah.into()).map(|it| (it.route.clone(), it.zone, to.qpn)));
    let endpoint = Endpoint::<T>::lock(handle)?;
    require(endpoint.adapter.connector.datagrams, Error::NOT_SUPPORTED)?;
    let (route, zone, queue_number) = route.or(Err(Error::argument(5)))?;
    require(endpoint.parts.handles.pz == zone, Error::new(DAT_PROTECTION_VIOLATION, DAT_NO_SUBTYPE))?;
    let operation = Operation::SendDatagram(&*route, queue_number);
    let work = Work::new(DAT_IB_DTO_SEND_UD, cookie, flags, 7)?;
    endpoint.post(work, operation, local.request_segments(count, 4, &mut None)?)
}

fn read_counters<T: Transport>(handle: Handle, counter: u32, reset: bool) -> Result<Reading> {
    match Ia::<T>::lock(handle) {
        Ok(ia) => statistics::of_adapter(&ia.adapter, counter, reset),
        Err(_) => statistics::of_object::<T>(handle, counter, reset),
    }
}
