//! The transport: verbs' shape, with no device behind it.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use dapl_core::transport::*;
use dapl_core::{Error, Result, Status};
use dapl_emulation::completions::{CompletionQueue, Consumer};
use dapl_emulation::keys::{Grant, KeyCache, KeyTable, MOST_INLINE, Registration};
use dapl_emulation::receives::{ReceiveQueue, Receives, SharedQueue};
use dapl_os::{Mappings, Ready, Watcher};
use dat_api::*;

use crate::channel::{Channel, Protocol};
use crate::datagram::{Carrier, DatagramQueue, MTU};
use crate::engine::Engine;
use crate::frame::{ACK_WANTED, Header, MAX_MESSAGE, kind};
use crate::params::Params;
use crate::protocol::{Connection, NewRequest, Requests};
use crate::shm::MAX_CHANNELS;

pub struct Device {
    engine: Arc<Engine>,
    keys: Arc<KeyTable>,
    mappings: Mappings,
    /// Numbers domains and queue pairs.
    serial: AtomicU32,
    max_inline: u32,
    info: DeviceInfo,
}

pub enum QueuePair {
    Connected { channel: Arc<Channel>, engine: Arc<Engine>, writes_may_wait: bool },
    Datagram(Arc<DatagramQueue>),
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        if let Self::Connected { channel, engine, .. } = self {
            engine.remove_channel(channel.index);
        }
    }
}

pub struct Route {
    pub channel: Arc<Channel>,
    engine: Arc<Engine>,
}

impl Route {
    pub fn new(engine: &Arc<Engine>, status: Status) -> Result<Self> {
        let protocol = Protocol::Datagrams(Carrier::new(engine.datagram_queues.clone()));
        let channel = engine.add_channel(|index| {
            Arc::new(Channel::new(protocol, index, 0, Owner(0), status, engine.reactor.clone()))
        })?;
        Ok(Self { channel, engine: engine.clone() })
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        if self.channel.free_route() {
            self.engine.remove_channel(self.channel.index);
        }
    }
}

fn describe(params: &Params) -> DeviceInfo {
    const OBJECTS: u32 = 1 << 20;
    DeviceInfo {
        name: "soft".into(),
        vendor: "udapl".into(),
        port: 1,
        port_status: if params.up { "ACTIVE" } else { "DOWN" },
        gid: params.gid(),
        mtu: MTU as u32,
        max_queue_pairs: MAX_CHANNELS as u32,
        max_queue_depth: 1 << 16,
        max_segments: MAX_SEGMENTS as u32,
        max_read_segments: MAX_SEGMENTS as u32,
        // More may be posted than the protocol has in flight; the rest wait their turn.
        max_reads_in: 128,
        max_reads_out: 128,
        max_completion_queues: OBJECTS,
        max_completions: OBJECTS,
        max_regions: OBJECTS,
        max_region_size: 1 << 47,
        max_domains: OBJECTS,
        max_message_size: MAX_MESSAGE,
        max_shared_queues: OBJECTS,
        max_shared_depth: OBJECTS,
        max_shared_segments: MAX_SEGMENTS as u32,
        atomics: true,
        immediate_data: true,
        queue_pair_windows: true,
        sends_after_halt: true,
        ..DeviceInfo::default()
    }
}

impl Device {
    pub fn new(params: &Params) -> io::Result<Self> {
        Ok(Self {
            engine: Arc::new(Engine::new()?),
            keys: Arc::new(KeyTable::new(dapl_os::random()?)),
            mappings: Mappings::open(),
            serial: AtomicU32::new(1),
            max_inline: settings::MAX_INLINE.value().min(MOST_INLINE as u64) as u32,
            info: describe(params),
        })
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    fn grant(&self, grant: Grant) -> Result<(Registration, Keys)> {
        // SAFETY: the range is mapped as the grant says, and the consumer must keep it so while it is registered.
        let registration = unsafe { self.keys.register(grant.checked(&self.mappings)?) }?;
        let keys = Keys { local: registration.key, remote: registration.key };
        Ok((registration, keys))
    }
}

impl Transport for Device {
    type Domain = u32;
    type Region = Registration;
    type Window = Registration;
    type CompletionQueue = Arc<CompletionQueue>;
    type Consumer = Consumer;
    type SharedQueue = Arc<SharedQueue>;
    type QueuePair = QueuePair;
    type Route = Arc<Route>;

    /// About what a sleep and its two wake-ups would cost.
    const SPIN: Duration = Duration::from_micros(100);

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn create_domain(&self) -> Result<u32> {
        Ok(self.serial.fetch_add(1, Relaxed))
    }

    fn register(&self, domain: &u32, address: u64, length: u64, access: Access) -> Result<(Registration, Keys)> {
        self.grant(Grant::region(*domain, address..address + length, access))
    }

    fn create_window(
        &self,
        domain: &u32,
        address: u64,
        length: u64,
        access: Access,
        only_for: Option<&QueuePair>,
    ) -> Result<(Registration, Keys)> {
        self.grant(Grant::window(*domain, address..address + length, access, only_for.map(Self::queue_number)))
    }

    fn create_completion_queue(&self, owner: Owner, entries: u32) -> Result<(Self::CompletionQueue, Consumer)> {
        let mut consumer = Consumer::new(owner, self.engine.reactor.notices.clone());
        consumer.reserve(entries).map(|()| (consumer.queue.clone(), consumer))
    }

    fn grow_completion_queue(&self, queue: &mut Consumer, entries: u32) -> Result<()> {
        queue.reserve(entries)
    }

    #[inline(always)]
    fn poll<R>(&self, queue: &mut Consumer, take: impl FnOnce(Completion) -> R) -> Option<R> {
        Some(take(queue.pop()?))
    }

    fn arm(&self, queue: &Self::CompletionQueue) {
        queue.arm();
    }

    fn create_shared_queue(&self, owner: Owner, _: &u32, entries: u32, segments: u32) -> Result<Self::SharedQueue> {
        let queue = SharedQueue::new(owner, segments, self.engine.reactor.notices.clone());
        queue.reserve(entries).map(|()| Arc::new(queue))
    }

    fn grow_shared_queue(&self, queue: &Self::SharedQueue, entries: u32) -> Result<()> {
        queue.reserve(entries)
    }

    fn arm_shared_queue(&self, queue: &Self::SharedQueue, limit: u32) -> Result<()> {
        queue.arm(limit);
        Ok(())
    }

    fn post_shared_receive(&self, queue: &Self::SharedQueue, id: u64, segments: &[Segment]) -> Result<()> {
        queue.post(id, segments);
        Ok(())
    }

    fn create_queue_pair(&self, spec: &QueuePairSpec<Self>) -> Result<QueuePair> {
        let number = self.serial.fetch_add(1, Relaxed);
        let mut own_receives = ReceiveQueue::default();
        let (depth, segments) =
            spec.shared_receives.map_or((spec.max_receives, spec.max_receive_segments), |it| (1, it.max_segments));
        own_receives.reserve(depth, segments)?;
        let receives = |member| Receives::new(own_receives, spec.shared_receives, member);
        let keys = KeyCache::new(self.keys.clone(), *spec.domain, number);
        let completions = [spec.request_completions.clone(), spec.receive_completions.clone()];
        if spec.service == Service::Datagram {
            let (receives, directory) = (receives(None), self.engine.datagram_queues.clone());
            let queue = DatagramQueue::new(
                receives,
                keys,
                spec.status.clone(),
                (number, self.max_inline),
                completions,
                directory,
            );
            return Ok(QueuePair::Datagram(queue));
        }
        spec.status.path.set(0);
        let requests = Requests::new(spec.max_requests, spec.max_request_segments, self.max_inline)?;
        let channel = self.engine.add_channel(|index| {
            Arc::new_cyclic(|channel: &Weak<Channel>| {
                let connection = Connection::new(
                    requests,
                    receives(Some(channel.clone())),
                    keys,
                    spec.status.clone(),
                    number,
                    completions,
                );
                Channel::new(
                    Protocol::Reliable(connection),
                    index,
                    number,
                    spec.owner,
                    spec.status.clone(),
                    self.engine.reactor.clone(),
                )
            })
        })?;
        Ok(QueuePair::Connected { channel, engine: self.engine.clone(), writes_may_wait: spec.writes_may_wait })
    }

    fn queue_number(queue_pair: &QueuePair) -> u32 {
        match queue_pair {
            QueuePair::Connected { channel, .. } => channel.number,
            QueuePair::Datagram(queue) => queue.number,
        }
    }

    #[inline(always)]
    fn post(&self, queue_pair: &QueuePair, request: &Request<Self>) -> Result<()> {
        let nowhere = Remote::default();
        let (kind, target, value, operands) = match request.operation {
            Operation::Send => (kind::SEND, nowhere, 0, [0; 2]),
            Operation::SendWithInvalidate(key) => (kind::SEND_INVALIDATE, nowhere, key, [0; 2]),
            Operation::Write(target) => (kind::WRITE, target, 0, [0; 2]),
            Operation::WriteWithImmediate(target, value) => (kind::WRITE_IMMEDIATE, target, value, [0; 2]),
            Operation::Read(target) => (kind::READ, target, 0, [0; 2]),
            Operation::FetchAndAdd(target, addend) => (kind::FETCH_ADD, target, 0, [addend, 0]),
            Operation::CompareAndSwap { target, compare, swap } => (kind::COMPARE_SWAP, target, 0, [swap, compare]),
            // The key is good already, so an empty write only gives the bind its place in the order.
            Operation::Bind(_) => (kind::WRITE, nowhere, 0, [0; 2]),
            Operation::SendDatagram(route, number) => {
                let QueuePair::Datagram(queue) = queue_pair else { return Err(Error::NOT_SUPPORTED) };
                let transmit = |payload: &[u8]| route.channel.send_datagram(number, payload);
                queue.send(request.id, request.segments, request.signalled, transmit);
                return Ok(());
            }
        };
        let QueuePair::Connected { channel, writes_may_wait, .. } = queue_pair else {
            return Err(Error::NOT_SUPPORTED);
        };
        let Request { id, fenced, segments, length: total, signalled, .. } = *request;
        let (flags, Remote { address, key }) = (if signalled { ACK_WANTED } else { 0 }, target);
        let is_behind = channel.post(
            total,
            #[inline(always)]
            move || {
                let header = Header { flags, total, address, key, ..Header::control(kind, value) };
                NewRequest { id, header, fenced, segments, operands }
            },
        );
        if is_behind && *writes_may_wait && request.writes() {
            channel.drain(|| self.engine.progress());
        }
        Ok(())
    }

    #[inline(always)]
    fn post_receive(&self, queue_pair: &QueuePair, id: u64, segments: &[Segment]) -> Result<()> {
        match queue_pair {
            QueuePair::Connected { channel, .. } => channel.post_receive(id, segments),
            QueuePair::Datagram(queue) => queue.post_receive(id, segments),
        }
        Ok(())
    }

    fn halt(&self, queue_pair: &QueuePair) {
        match queue_pair {
            QueuePair::Connected { channel, .. } => channel.halt(),
            QueuePair::Datagram(queue) => queue.halt(),
        }
    }

    fn peer_may_run(queue_pair: &QueuePair) -> bool {
        !matches!(queue_pair, QueuePair::Connected { channel, .. } if !channel.peer_may_run())
    }

    #[inline(always)]
    fn progress(&self, polled: Option<&Consumer>) {
        // Only progress fills the queue, so this puts the next off by no more than it takes to empty it.
        if !polled.is_some_and(|queue| queue.is_occupied()) {
            self.engine.progress();
        }
    }

    fn before_sleep(&self) {
        self.engine.before_sleep();
    }

    fn start(&self, watcher: Watcher) -> Result<()> {
        self.engine.start(watcher).map_err(|error| {
            trace!(trace::DEVICE, "cannot watch the adapter's sockets: {}", dapl_os::explain(&error));
            Error::resources(DAT_RESOURCE_DEVICE)
        })
    }

    fn service(&self, ready: &[Ready], notices: &mut Vec<Notice>) -> Option<Duration> {
        self.engine.service(ready, notices)
    }
}
