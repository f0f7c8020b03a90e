//! librdmacm's event channel and ids. The queue pairs are our own, made before there is an id.

use std::io;
use std::net::SocketAddr;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use dapl_core::Address;

use crate::port::{self, Reads, Transition};
use crate::sys::*;
use crate::transport::QueuePair;

/// For a receiver that is not ready, this means for ever.
const RETRIES: u8 = 7;
/// The kernel lowers this to `net.rdma_ucm.max_backlog`.
const BACKLOG: i32 = 65535;

pub struct EventChannel {
    fd: Option<LibraryFd>,
    raw: NonNull<rdma_event_channel>,
    library: &'static Rdmacm,
}

// SAFETY: a channel may be used from any thread.
unsafe impl Send for EventChannel {}

/// A copy of an event, which was acknowledged at once so that destroying an id never waits.
pub struct Event {
    /// Of the id, or for a request of its listener.
    pub token: u64,
    pub kind: rdma_cm_event_type,
    pub name: String,
    pub status: i32,
    pub private_data: Vec<u8>,
    /// A request's new id, and what it asks of us.
    pub request: Option<(Id, Reads)>,
}

impl EventChannel {
    pub fn new(library: &'static Rdmacm) -> io::Result<Self> {
        // The first channel starts librdmacm. Loading the drivers then would take the room that it needs.
        static HAS_DRIVERS: AtomicBool = AtomicBool::new(false);
        if !HAS_DRIVERS.load(Relaxed) {
            with_device_list(ibverbs().map_err(io::Error::other)?, |_| HAS_DRIVERS.store(true, Relaxed))?;
        }
        require_room()?;
        // SAFETY: the call has no precondition.
        let raw = NonNull::new(unsafe { without_fork(|| (library.rdma_create_event_channel)()) })
            .ok_or_else(io::Error::last_os_error)?;
        let mut channel = Self { fd: None, raw, library };
        // SAFETY: the channel is live.
        channel.fd = Some(LibraryFd::nonblocking(unsafe { raw.as_ref() }.fd)?);
        Ok(channel)
    }

    pub fn fd(&self) -> &LibraryFd {
        self.fd.as_ref().expect("only `drop` takes the descriptor")
    }

    /// The id must be dropped before the channel.
    pub fn new_id(&self, token: u64) -> io::Result<Id> {
        let library = self.library;
        let mut raw = null_mut();
        require_room()?;
        // SAFETY: the channel is live. The token is only handed back.
        unsafe {
            status(without_fork(|| {
                (library.rdma_create_id)(self.raw.as_ptr(), &mut raw, token as *mut _, RDMA_PS_TCP)
            }))?;
            Ok(Id { raw: Owned::new(raw, destroy_id)?, library })
        }
    }

    pub fn next(&self) -> io::Result<Event> {
        let library = self.library;
        let mut raw = null_mut();
        require_room()?;
        // SAFETY: the event, its id and its private data are live until it is acknowledged. A request's id is ours to
        // destroy, and starts with its listener's token.
        unsafe {
            status(without_fork(|| (library.rdma_get_cm_event)(self.raw.as_ptr(), &mut raw)))?;
            let event = &*raw;
            let given = (*raw).param.conn;
            let data = NonNull::new(given.private_data.cast::<u8>().cast_mut());
            let request = (event.event == RDMA_CM_EVENT_CONNECT_REQUEST).then(|| {
                let id = Id { raw: Owned::new(event.id, destroy_id).ok()?, library };
                Some((id, Reads { incoming: given.responder_resources, outgoing: given.initiator_depth }))
            });
            let copy = Event {
                token: (*event.id).context as u64,
                kind: event.event,
                name: text((library.rdma_event_str)(event.event)),
                status: event.status,
                private_data: data.map_or(Vec::new(), |data| {
                    std::slice::from_raw_parts(data.as_ptr(), given.private_data_len.into()).to_vec()
                }),
                request: request.flatten(),
            };
            (library.rdma_ack_cm_event)(raw);
            Ok(copy)
        }
    }
}

impl Drop for EventChannel {
    fn drop(&mut self) {
        self.fd = None;
        // SAFETY: the channel's ids are gone, and it is not used again.
        unsafe { (self.library.rdma_destroy_event_channel)(self.raw.as_ptr()) };
    }
}

pub struct Id {
    raw: Owned<rdma_cm_id>,
    library: &'static Rdmacm,
}

/// # Safety
/// As for `rdma_destroy_id`.
unsafe extern "C" fn destroy_id(id: *mut rdma_cm_id) -> libc::c_int {
    // SAFETY: the caller vouches for the id.
    rdmacm().map_or(-1, |library| without_fork(|| unsafe { (library.rdma_destroy_id)(id) }))
}

fn as_sockaddr(address: &Address) -> *const libc::sockaddr {
    address.0.as_ptr().cast()
}

fn parameters(queue_number: u32, reads: Reads, retry_count: u8, private_data: &[u8]) -> rdma_conn_param {
    rdma_conn_param {
        private_data: private_data.as_ptr().cast(),
        private_data_len: private_data.len() as u8,
        responder_resources: reads.incoming,
        initiator_depth: reads.outgoing,
        retry_count,
        rnr_retry_count: RETRIES,
        qp_num: queue_number,
        ..Default::default()
    }
}

impl Id {
    pub fn set_token(&mut self, token: u64) {
        // SAFETY: the id is live, and only we read its context.
        unsafe { (*self.raw.raw()).context = token as *mut _ };
    }

    /// The device and port that a bound id is on. The device is live for as long as the id.
    pub fn device(&self) -> Option<(*mut ibv_device, u8)> {
        // SAFETY: the id is live, and so is its context.
        unsafe {
            let id = &*self.raw.raw();
            id.verbs.as_ref().map(|context| (context.device, id.port_num))
        }
    }

    pub fn peer(&self) -> Option<SocketAddr> {
        // SAFETY: the id is live, and the union has room for the largest socket address.
        Address(unsafe { (&raw const (*self.raw.raw()).route.addr.__bindgen_anon_2).cast::<[u8; 28]>().read() })
            .socket_address()
    }

    pub fn bind(&self, address: SocketAddr) -> io::Result<()> {
        // SAFETY: the id is live, and the address outlives the call.
        status(unsafe { without_fork(|| (self.library.rdma_bind_addr)(self.raw.raw(), as_sockaddr(&address.into()))) })
    }

    pub fn listen(&self) -> io::Result<()> {
        // SAFETY: the id is live.
        status(unsafe { (self.library.rdma_listen)(self.raw.raw(), BACKLOG) })
    }

    pub fn set_type_of_service(&self, mut value: u8) -> io::Result<()> {
        // SAFETY: the id is live, and the option is one byte.
        status(unsafe {
            (self.library.rdma_set_option)(
                self.raw.raw(),
                RDMA_OPTION_ID,
                RDMA_OPTION_ID_TOS,
                (&raw mut value).cast(),
                1,
            )
        })
    }

    pub fn resolve_address(&self, from: SocketAddr, to: SocketAddr, milliseconds: i32) -> io::Result<()> {
        let from = from.into();
        let to = to.into();
        // SAFETY: the id is live, and the addresses outlive the call.
        status(unsafe {
            (self.library.rdma_resolve_addr)(self.raw.raw(), as_sockaddr(&from), as_sockaddr(&to), milliseconds)
        })
    }

    pub fn resolve_route(&self, milliseconds: i32) -> io::Result<()> {
        // SAFETY: the id is live.
        status(unsafe { (self.library.rdma_resolve_route)(self.raw.raw(), milliseconds) })
    }

    pub fn connect(&self, queue_number: u32, reads: Reads, retries: u8, private_data: &[u8]) -> io::Result<()> {
        // SAFETY: the id is live, and the parameters and their data outlive the call.
        status(unsafe {
            (self.library.rdma_connect)(self.raw.raw(), &mut parameters(queue_number, reads, retries, private_data))
        })
    }

    pub fn accept(&self, queue_number: u32, reads: Reads, private_data: &[u8]) -> io::Result<()> {
        // SAFETY: as in `connect`.
        status(unsafe {
            (self.library.rdma_accept)(self.raw.raw(), &mut parameters(queue_number, reads, RETRIES, private_data))
        })
    }

    pub fn reject(&self, private_data: &[u8]) -> io::Result<()> {
        // SAFETY: the id is live, and the data outlives the call.
        status(unsafe {
            (self.library.rdma_reject)(self.raw.raw(), private_data.as_ptr().cast(), private_data.len() as u8)
        })
    }

    /// Before rdma-core 23, librdmacm tells nobody what the kernel agreed, and confirms a reply by itself.
    pub fn must_ready_queue_pair(&self) -> bool {
        self.library.rdma_establish.is_none() || self.library.rdma_init_qp_attr.is_none()
    }

    /// While librdmacm is shown a queue pair, it moves it from state to state.
    ///
    /// # Safety
    /// The queue pair outlives the id, or the next call of this.
    pub unsafe fn show(&self, queue_pair: Option<&QueuePair>) {
        // SAFETY: the id is live, and the connector uses it and its channel from one thread at a time.
        unsafe { (*self.raw.raw()).qp = queue_pair.map_or(null_mut(), QueuePair::device_queue) };
    }

    pub fn establish(&self) -> io::Result<()> {
        let establish = self.library.rdma_establish.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the id is live.
        status(unsafe { establish(self.raw.raw()) })
    }

    pub fn disconnect(&self) -> io::Result<()> {
        // SAFETY: the id is live.
        status(unsafe { (self.library.rdma_disconnect)(self.raw.raw()) })
    }

    /// What the kernel has agreed with the peer for this state.
    pub fn transition(&self, state: ibv_qp_state) -> io::Result<Transition> {
        let query = self.library.rdma_init_qp_attr.ok_or(io::ErrorKind::Unsupported)?;
        let mut attributes = port::state(state);
        let mut mask = 0;
        // SAFETY: the id is live, and both places are valid.
        status(unsafe { query(self.raw.raw(), &mut attributes, &mut mask) })?;
        Ok((attributes, mask))
    }
}
