//! The datagram queue pair that carries ucm's messages.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dapl_cm::ucm::Station;
use dapl_cm::{Gid, MAX_MESSAGE_LENGTH};
use dapl_core::os::memory;
use dapl_core::transport::{Access, Operation, QueuePairSpec, Request, Segment, Segments, Service};
use dat_api::*;

use crate::Verbs;
use crate::connector::handshake;
use crate::device::Device;
use crate::sys::LibraryFd;
use crate::transport::{Channel, Consumer, Domain, QueuePair, Region, Route};

/// A received datagram starts with room for a global route header.
const GRH_LENGTH: usize = 40;
const SLOT_LENGTH: usize = GRH_LENGTH + MAX_MESSAGE_LENGTH;
/// Messages that wait for room in the send queue. More are dropped, as the network might have done.
const MAX_BACKLOG: usize = 1 << 16;
/// Routes are made anew once there are this many. There is one for each port that we talk to.
const MAX_ROUTES: usize = 1 << 15;
/// The kernel may take a second to fail at a route, so a failure is remembered for this long.
const ROUTE_RETRY: Duration = Duration::from_secs(2);
/// How long a closing adapter waits for its last messages to leave.
const DRAIN_TIME: Duration = Duration::from_millis(500);

pub struct Sizes {
    pub queue: u32,
    pub completions: u32,
    /// Sends for each signalled completion, at most.
    pub burst: u64,
}

/// The fields are in the order in which they must be dropped.
pub struct Mailbox {
    queue_pair: QueuePair,
    routes: BTreeMap<(u16, Gid), Result<Route, (Instant, String)>>,
    sends: Consumer,
    receives: Consumer,
    channel: Channel,
    _region: Region,
    _domain: Arc<Domain>,
    key: u32,
    /// The receives' slots, then as many for sends. The device writes here, so no reference is kept.
    slots: Vec<[u8; SLOT_LENGTH]>,
    depth: u64,
    burst: u64,
    /// Sends so far, and how many of those are known to be done. A send's id is its ordinal.
    posted: u64,
    done: u64,
    backlog: VecDeque<(Station, Vec<u8>)>,
    /// The device has stopped the queue pair, as Soft-RoCE does when its interface is down.
    is_stopped: bool,
    device: Arc<Device>,
}

impl Mailbox {
    pub fn new(device: &Arc<Device>, sizes: &Sizes) -> io::Result<Self> {
        let depth = sizes.queue.min(device.attributes.max_qp_wr.min(device.attributes.max_cqe) as u32);
        let mut slots = memory::filled([0; SLOT_LENGTH], 2 * depth as usize)?;
        let domain = Domain::new(device)?;
        let (region, keys) =
            domain.register(slots.as_mut_ptr() as u64, size_of_val(&slots[..]) as u64, Access::LOCAL_WRITE)?;
        let channel = Channel::new(device)?;
        let entries = sizes.completions.max(depth);
        let sends = Consumer::new(device, None, Verbs::NO_OWNER, entries)?;
        let receives = Consumer::new(device, Some(&channel), Verbs::NO_OWNER, entries)?;
        let spec = QueuePairSpec::<Verbs> {
            owner: Verbs::NO_OWNER,
            status: &Default::default(),
            service: Service::Datagram,
            domain: &domain,
            request_completions: &sends.queue,
            receive_completions: &receives.queue,
            shared_receives: None,
            max_requests: depth,
            max_receives: depth,
            max_request_segments: 1,
            max_receive_segments: 1,
            max_reads_in: 0,
            max_reads_out: 0,
            writes_may_wait: false,
        };
        let mailbox = Self {
            queue_pair: QueuePair::new(&spec, 0, &Arc::default())?,
            routes: BTreeMap::new(),
            sends,
            receives,
            channel,
            _region: region,
            _domain: domain,
            key: keys.local,
            slots,
            depth: depth.into(),
            burst: sizes.burst,
            posted: 0,
            done: 0,
            backlog: VecDeque::new(),
            is_stopped: false,
            device: device.clone(),
        };
        mailbox.receives.queue.arm();
        (0..mailbox.depth).try_for_each(|slot| mailbox.post_receive(slot)).map_err(|_| io::ErrorKind::OutOfMemory)?;
        Ok(mailbox)
    }

    pub fn number(&self) -> u32 {
        self.queue_pair.number()
    }

    /// Readable when a message has come.
    pub fn fd(&self) -> &LibraryFd {
        &self.channel.fd
    }

    fn segment(&self, slot: u64, length: usize) -> [Segment; 1] {
        let virtual_address = self.slots.as_ptr() as u64 + slot * SLOT_LENGTH as u64;
        [Segment { virtual_address, segment_length: length as u32, lmr_context: self.key }]
    }

    fn post_receive(&self, slot: u64) -> dapl_core::Result<()> {
        self.queue_pair.post_receive(slot, &self.segment(slot, SLOT_LENGTH))
    }

    /// Takes the wake-up and asks for the next. Call [`Mailbox::receive`] afterwards. False if the device is gone.
    pub fn rearm(&self) -> bool {
        let alive = self.channel.next().err().is_none_or(|error| error.kind() == io::ErrorKind::WouldBlock);
        self.receives.queue.arm();
        alive
    }

    /// All that has come, which is at most one queue's worth: the slots are posted again only afterwards.
    pub fn receive(&mut self) -> Vec<Vec<u8>> {
        let completions = std::iter::from_fn(|| self.receives.poll());
        let (flushed, arrived): (Vec<_>, Vec<_>) = completions.partition(|it| it.status == DAT_DTO_ERR_FLUSHED);
        self.is_stopped |= !flushed.is_empty();
        let take = |completion: &dapl_core::transport::Completion| {
            let datagram =
                self.slots[completion.id as usize].get(GRH_LENGTH..completion.length as usize).map(<[u8]>::to_vec);
            let _ = self.post_receive(completion.id);
            datagram
        };
        arrived.iter().filter_map(take).collect()
    }

    /// Makes sure of the route to a station. The error says why there is none, and what to do.
    pub fn reach(&mut self, to: Station) -> Result<(), String> {
        let key = (to.lid, to.gid);
        if self.routes.get(&key).is_none_or(|known| known.as_ref().is_err_and(|(when, _)| when.elapsed() > ROUTE_RETRY))
        {
            if self.routes.len() >= MAX_ROUTES && self.done == self.posted {
                self.routes.clear();
            }
            let path = self.device.port().path(to.lid, to.gid).ok_or_else(|| handshake::no_path(to.gid))?;
            let route =
                self.queue_pair.route(&path).map_err(|error| (Instant::now(), handshake::unreachable(&path, &error)));
            self.routes.insert(key, route);
        }
        self.routes[&key].as_ref().map(drop).map_err(|(_, why)| why.clone())
    }

    /// The message leaves at a later [`Mailbox::flush`].
    pub fn send(&mut self, to: Station, message: Vec<u8>) {
        let most = if memory::is_short() { self.depth as usize } else { MAX_BACKLOG };
        match self.reach(to) {
            Ok(()) if self.backlog.len() < most && self.backlog.try_reserve(1).is_ok() => {
                self.backlog.push_back((to, message))
            }
            Ok(()) => trace!(trace::CM_WARN, "{}: a message was dropped: {most} wait to be sent", self.device),
            Err(why) => trace!(trace::CM_WARN, "{}: a message was dropped: {why}", self.device),
        }
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// What was on its way is lost, as the network might have lost it. The port's addresses may be new.
    fn restart(&mut self) {
        let restarted = self.queue_pair.restart_mailbox();
        trace!(trace::CM_WARN, "{}: ucm's own queue had stopped, and starts again: {restarted:?}", self.device);
        while self.sends.poll().or_else(|| self.receives.poll()).is_some() {}
        self.done = self.posted;
        self.routes.clear();
        for slot in (0..self.depth).filter(|_| restarted.is_ok()) {
            _ = self.post_receive(slot);
        }
    }

    /// Posts what there is room for. The last of a batch is signalled, so that every slot comes back.
    pub fn flush(&mut self) {
        while let Some(completion) = self.sends.poll() {
            self.done = self.done.max(completion.id);
            self.is_stopped |= completion.status != DAT_DTO_SUCCESS;
        }
        if std::mem::take(&mut self.is_stopped) {
            self.restart();
        }
        while self.posted - self.done < self.depth
            && let Some((to, message)) = self.backlog.pop_front()
        {
            let Some(Ok(route)) = self.routes.get(&(to.lid, to.gid)) else { continue };
            let id = self.posted + 1;
            let slot = self.depth + self.posted % self.depth;
            self.slots[slot as usize][..message.len()].copy_from_slice(&message);
            let send = Operation::SendDatagram(route, to.queue_number);
            let segments = self.segment(slot, message.len());
            let signalled = self.backlog.is_empty() || id.is_multiple_of(self.burst) || id - self.done == self.depth;
            // SAFETY: the segment is of our own slots.
            let request = Request::new(id, send, unsafe { Segments::new(&segments) }, message.len() as u32, signalled);
            self.posted += u64::from(self.queue_pair.post(&request).is_ok());
        }
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        let until = Instant::now() + DRAIN_TIME;
        let mut backoff = dapl_core::os::Backoff::default();
        while (self.has_backlog() || self.done < self.posted) && Instant::now() < until {
            self.flush();
            backoff.pause();
        }
    }
}
