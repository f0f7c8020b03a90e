//! Events, and the objects that deliver them.

use crate::error::event_name;
use crate::object::{handle_or_null, objects};
use crate::{Adapter, Address, Endpoint, Error, Object, Result};
use dat_api::*;
use std::fmt;
use std::ptr::null_mut;
use std::time::Duration;

pub const FOREVER: Duration = Duration::MAX;

pub(crate) fn microseconds(timeout: Duration) -> DAT_TIMEOUT {
    timeout.as_micros().try_into().unwrap_or(DAT_TIMEOUT_INFINITE)
}

/// # Safety
/// `data` is null or holds `size` bytes.
unsafe fn copy(data: DAT_PVOID, size: DAT_COUNT) -> Vec<u8> {
    if data.is_null() || size <= 0 {
        return Vec::new();
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(data.cast(), size as usize) }.to_vec()
}

/// Each accessor reads one member of the event's union, so it makes sense only for events of that kind.
pub struct Event {
    pub raw: DAT_EVENT,
    /// A copy, for the events of a connection.
    pub private_data: Vec<u8>,
}

macro_rules! members {
    ($($name:ident: $member:ident -> $kind:ty;)*) => {$(
        pub fn $name(&self) -> $kind {
            // SAFETY: the event began as zeros, and every member holds only integers and raw pointers.
            unsafe { self.raw.event_data.$member }
        }
    )*};
}

impl Event {
    #[inline]
    fn new(raw: DAT_EVENT) -> Self {
        let mut event = Self { raw, private_data: Vec::new() };
        if matches!(
            event.number(),
            DAT_CONNECTION_EVENT_ESTABLISHED
                | DAT_CONNECTION_EVENT_PEER_REJECTED
                | DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED
                | DAT_IB_UD_CONNECTION_REJECT_EVENT
        ) {
            let connection = event.connection();
            // SAFETY: the provider keeps an event's private data in its endpoint, and has just delivered the event.
            event.private_data = unsafe { copy(connection.private_data, connection.private_data_size) };
        }
        event
    }

    members! {
        completion: dto_completion_event_data -> DAT_DTO_COMPLETION_EVENT_DATA;
        binding: rmr_completion_event_data -> DAT_RMR_BIND_COMPLETION_EVENT_DATA;
        arrival: cr_arrival_event_data -> DAT_CR_ARRIVAL_EVENT_DATA;
        connection: connect_event_data -> DAT_CONNECTION_EVENT_DATA;
        error: asynch_error_event_data -> DAT_ASYNCH_ERROR_EVENT_DATA;
        software: software_event_data -> DAT_SOFTWARE_EVENT_DATA;
    }

    pub fn number(&self) -> DAT_EVENT_NUMBER {
        self.raw.event_number
    }

    /// Of a transfer or of a bind.
    pub fn cookie(&self) -> u64 {
        // SAFETY: all 8 bytes of the cookie are set, whichever member was.
        unsafe { self.completion().user_cookie.as_64 }
    }

    pub fn extension(&self) -> DAT_IB_EXTENSION_EVENT_DATA {
        // SAFETY: the two types have the same size, and both hold only integers and raw pointers.
        unsafe { std::mem::transmute(self.raw.event_extension_data) }
    }

    pub fn immediate(&self) -> u32 {
        // SAFETY: the union has one member, an integer.
        unsafe { self.extension().val.immed.data }
    }

    /// Where to send datagrams, from a datagram endpoint's established event.
    pub fn datagram_peer(&self) -> DAT_IB_ADDR_HANDLE {
        // SAFETY: every member holds only integers and raw pointers.
        unsafe { self.extension().target.remote_ah }
    }

    pub fn expect(self, expected: DAT_EVENT_NUMBER) -> Result<Self> {
        if self.number() == expected { Ok(self) } else { Err(Error::Event { expected, got: self.number() }) }
    }

    /// This event, if it is the completion of a transfer or bind that succeeded.
    #[inline]
    pub fn succeeded(self) -> Result<Self> {
        match (self.number(), self.completion().status) {
            (DAT_DTO_COMPLETION_EVENT | DAT_IB_DTO_EVENT | DAT_RMR_BIND_COMPLETION_EVENT, DAT_DTO_SUCCESS) => Ok(self),
            (DAT_DTO_COMPLETION_EVENT | DAT_IB_DTO_EVENT | DAT_RMR_BIND_COMPLETION_EVENT, status) => {
                Err(Error::Completion(status))
            }
            (got, _) => Err(Error::Event { expected: DAT_DTO_COMPLETION_EVENT, got }),
        }
    }

    /// The error of a transfer that this connection event has cut short.
    pub fn into_ending(self) -> Error {
        Error::Ended { peer: peer_of(self.connection().ep_handle), event: self.number() }
    }

    /// As [`Self::succeeded`], for a program that gives up at a failure. For a flush it gives the cause, and takes events
    /// from the endpoint's connection EVD to learn that.
    #[inline]
    pub fn succeeded_or_cause(self) -> Result<Self> {
        let endpoint = self.completion().ep_handle;
        self.succeeded().map_err(|error| match error {
            Error::Completion(DAT_DTO_ERR_FLUSHED) => ending_of(endpoint).unwrap_or(error),
            other => other,
        })
    }

    /// The connection request that this event announces.
    pub fn into_request(self) -> Result<Request> {
        let datagram = self.number() == DAT_IB_UD_CONNECTION_REQUEST_EVENT;
        let arrival = if datagram { self } else { self.expect(DAT_CONNECTION_REQUEST_EVENT)? }.arrival();
        let mut param = DAT_CR_PARAM::default();
        call!(dat_cr_query(arrival.cr_handle, DAT_CR_FIELD_ALL, &mut param))?;
        // SAFETY: both pointers are good until the request is answered.
        let (private_data, remote) = unsafe {
            (copy(param.private_data, param.private_data_size), Address::from_raw(param.remote_ia_address_ptr))
        };
        Ok(Request { arrival, datagram, private_data, remote, local_endpoint: param.local_ep_handle })
    }
}

/// The name for an error's text.
fn peer_of(endpoint: DAT_EP_HANDLE) -> String {
    let mut param = DAT_EP_PARAM::default();
    let _leaves_no_address = call!(dat_ep_query(endpoint, DAT_EP_FIELD_ALL, &mut param));
    // SAFETY: the address is null or the endpoint's, which the query has just found alive.
    let peer = unsafe { Address::from_raw(param.remote_ia_address_ptr) };
    if peer == Address::default() { "the peer".into() } else { peer.to_string() }
}

/// The event that ends a connection follows its flushed transfers.
#[cold]
fn ending_of(endpoint: DAT_EP_HANDLE) -> Option<Error> {
    const PATIENCE: Duration = Duration::from_secs(2);
    let mut param = DAT_EP_PARAM::default();
    call!(dat_ep_query(endpoint, DAT_EP_FIELD_ALL, &mut param)).ok()?;
    let peer = peer_of(endpoint);
    loop {
        let mut raw = DAT_EVENT::default();
        call!(dat_evd_wait(param.connect_evd_handle, microseconds(PATIENCE), 1, &mut raw, &mut 0)).ok()?;
        let event = Event::new(raw);
        if connection_cause(event.number()).is_some() && event.connection().ep_handle == endpoint {
            return Some(Error::Ended { peer, event: event.number() });
        }
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&event_name(self.number()))?;
        if matches!(self.number(), DAT_DTO_COMPLETION_EVENT | DAT_IB_DTO_EVENT) {
            write!(out, " (cookie {}, status {})", self.cookie(), self.completion().status)?;
        }
        Ok(())
    }
}

/// A connection request that awaits its answer.
pub struct Request {
    pub arrival: DAT_CR_ARRIVAL_EVENT_DATA,
    pub datagram: bool,
    pub private_data: Vec<u8>,
    pub remote: Address,
    /// The endpoint that was reserved or that the provider made, else null.
    pub local_endpoint: DAT_EP_HANDLE,
}

impl Request {
    /// The endpoint is connected once its established event has come.
    pub fn accept(self, endpoint: &Endpoint, data: &[u8]) -> Result<()> {
        call!(dat_cr_accept(self.arrival.cr_handle, endpoint.handle(), data.len() as DAT_COUNT, data.as_ptr().cast()))
    }

    pub fn reject(self, data: &[u8]) -> Result<()> {
        call!(dat_cr_reject(self.arrival.cr_handle, data.len() as DAT_COUNT, data.as_ptr().cast()))
    }
}

#[derive(Clone)]
pub struct Evd {
    object: Object,
}

#[derive(Clone)]
pub struct Cno {
    object: Object,
}

objects!(Evd, Cno);

impl Adapter {
    pub fn evd(&self, length: usize, flags: DAT_EVD_FLAGS) -> Result<Evd> {
        self.evd_with(length, flags, None)
    }

    pub fn evd_with(&self, length: usize, flags: DAT_EVD_FLAGS, cno: Option<&Cno>) -> Result<Evd> {
        let cno = cno.map(|cno| &cno.object);
        let length = length.try_into().unwrap_or(DAT_COUNT::MAX);
        let object = Object::create(
            [&**self].into_iter().chain(cno),
            |evd| call!(dat_evd_create(self.handle(), length, handle_or_null(cno), flags, evd)),
            |evd| call!(dat_evd_free(evd)),
        )?;
        Ok(Evd { object })
    }

    pub fn cno(&self) -> Result<Cno> {
        let create = |cno: &mut _| call!(dat_cno_create(self.handle(), DAT_OS_WAIT_PROXY_AGENT::default(), cno));
        Ok(Cno { object: Object::create([&**self], create, |cno| call!(dat_cno_free(cno)))? })
    }
}

impl Evd {
    pub(crate) fn borrowed(owner: &Object, handle: DAT_EVD_HANDLE) -> Self {
        Self { object: Object::new([owner], handle, |_| Ok(())) }
    }

    #[inline]
    pub fn poll(&self) -> Result<Option<Event>> {
        let mut event = DAT_EVENT::default();
        match call!(dat_evd_dequeue(self.handle(), &mut event)) {
            Ok(()) => Ok(Some(Event::new(event))),
            Err(error) if error.is(DAT_QUEUE_EMPTY) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn wait(&self, timeout: Duration) -> Result<Event> {
        let mut event = DAT_EVENT::default();
        let mut more = 0;
        call!(dat_evd_wait(self.handle(), microseconds(timeout), 1, &mut event, &mut more)).map(|()| Event::new(event))
    }

    /// The next event, which must be of this kind.
    pub fn expect(&self, number: DAT_EVENT_NUMBER, timeout: Duration) -> Result<Event> {
        self.wait(timeout)?.expect(number)
    }

    /// The next event, which must be a completion that succeeded.
    pub fn completion(&self, timeout: Duration) -> Result<Event> {
        self.wait(timeout)?.succeeded()
    }

    /// The next event, which must be a connection request.
    pub fn request(&self, timeout: Duration) -> Result<Request> {
        self.wait(timeout)?.into_request()
    }

    /// Posts a software event that carries `value` as its pointer.
    pub fn post(&self, value: usize) -> Result<()> {
        let mut event = DAT_EVENT { event_number: DAT_SOFTWARE_EVENT, ..Default::default() };
        event.event_data.software_event_data = DAT_SOFTWARE_EVENT_DATA { pointer: value as DAT_PVOID };
        call!(dat_evd_post_se(self.handle(), &event))
    }

    pub fn query(&self) -> Result<DAT_EVD_PARAM> {
        let mut param = DAT_EVD_PARAM::default();
        call!(dat_evd_query(self.handle(), DAT_EVD_FIELD_ALL, &mut param)).map(|()| param)
    }
}

impl Cno {
    /// The EVD that woke it, which may be empty by now.
    pub fn wait(&self, timeout: Duration) -> Result<DAT_EVD_HANDLE> {
        let mut evd = null_mut();
        call!(dat_cno_wait(self.handle(), microseconds(timeout), &mut evd)).map(|()| evd)
    }
}
