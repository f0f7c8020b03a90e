//! Events, in the shape that the consumer gets them.

use dat_api::*;

use crate::handles::Handle;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Event(pub DAT_EVENT);

// SAFETY: the pointers in an event are values for the consumer; we never follow them.
unsafe impl Send for Event {}

impl Event {
    #[inline(always)]
    pub fn new(number: DAT_EVENT_NUMBER) -> Self {
        Self(DAT_EVENT { event_number: number, ..Default::default() })
    }

    /// Leaves alone the extension data, which is half of an event and means nothing in a plain one.
    #[inline(always)]
    pub fn set_transfer(&mut self, endpoint: Handle, cookie: u64, status: u32, length: u32, operation: DAT_DTOS) {
        self.0.event_number = DAT_DTO_COMPLETION_EVENT;
        self.0.event_data.dto_completion_event_data = DAT_DTO_COMPLETION_EVENT_DATA {
            ep_handle: endpoint.raw(),
            user_cookie: DAT_CONTEXT { as_64: cookie },
            status,
            transfered_length: length,
            operation,
            rmr_context: 0,
        };
    }

    pub fn set_bind(&mut self, rmr: Handle, cookie: u64, status: DAT_DTO_COMPLETION_STATUS) {
        let rmr_handle = rmr.raw();
        let user_cookie = DAT_CONTEXT { as_64: cookie };
        self.0.event_number = DAT_RMR_BIND_COMPLETION_EVENT;
        self.0.event_data.rmr_completion_event_data =
            DAT_RMR_BIND_COMPLETION_EVENT_DATA { rmr_handle, user_cookie, status };
    }

    /// The private data must outlive the event.
    pub fn connection(number: DAT_EVENT_NUMBER, endpoint: Handle, private_data: &[u8]) -> Self {
        let mut event = Self::new(number);
        event.0.event_data.connect_event_data = DAT_CONNECTION_EVENT_DATA {
            ep_handle: endpoint.raw(),
            private_data_size: private_data.len() as DAT_COUNT,
            private_data: data_pointer(private_data),
        };
        event
    }

    pub fn asynchronous(number: DAT_EVENT_NUMBER, subject: Handle, reason: u32) -> Self {
        let mut event = Self::new(number);
        event.0.event_data.asynch_error_event_data =
            DAT_ASYNCH_ERROR_EVENT_DATA { dat_handle: subject.raw(), reason: reason as DAT_COUNT };
        event
    }

    /// Turns this into an event of the IB extensions, and gives their part of it to fill in.
    pub fn extend(&mut self, number: DAT_EVENT_NUMBER, kind: DAT_IB_EXT_TYPE) -> &mut DAT_IB_EXTENSION_EVENT_DATA {
        const { assert!(size_of::<DAT_IB_EXTENSION_EVENT_DATA>() <= size_of::<[u64; 8]>()) };
        self.0.event_number = number;
        self.0.event_extension_data = [0; 8];
        // SAFETY: the array is large and aligned enough, and any bits are valid for the structure's fields.
        let data = unsafe { &mut *self.0.event_extension_data.as_mut_ptr().cast::<DAT_IB_EXTENSION_EVENT_DATA>() };
        data.type_ = kind;
        data
    }

    /// The connection request that this event announces, if it is that kind.
    pub fn request(&self) -> Option<Handle> {
        matches!(self.0.event_number, DAT_CONNECTION_REQUEST_EVENT | DAT_IB_UD_CONNECTION_REQUEST_EVENT)
            // SAFETY: events with these numbers are made with this member.
            .then(|| unsafe { self.0.event_data.cr_arrival_event_data.cr_handle }.into())
    }
}

/// Null for no data, as consumers expect.
pub(crate) fn data_pointer(data: &[u8]) -> DAT_PVOID {
    if data.is_empty() { std::ptr::null_mut() } else { data.as_ptr().cast_mut().cast() }
}

/// A peer's private data, at a fixed place and padded with zeros: consumers of OFED read past the reported size.
pub(crate) struct PrivateData {
    bytes: Box<[u8; 256]>,
    length: usize,
}

impl PrivateData {
    pub fn new(data: &[u8]) -> Self {
        let mut new = Self { bytes: Box::new([0; _]), length: 0 };
        new.set(data);
        new
    }

    pub fn set(&mut self, data: &[u8]) {
        self.length = data.len().min(self.bytes.len());
        self.bytes.fill(0);
        self.bytes[..self.length].copy_from_slice(&data[..self.length]);
    }

    pub fn get(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}
