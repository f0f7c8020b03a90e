//! What an adapter's transport and its connector share: the engine, the queue pairs on its rails, and the event thread's turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::*};
use std::time::{Duration, Instant};

use dapl_core::transport::*;
use dapl_core::{Error, Result, Status};
use dapl_emulation::engine::{Engine, Mode, Wires};
use dapl_emulation::table::Table;
use dapl_os::{Backoff, Lock, Ready, Watcher};
use dat_api::*;

use crate::channel::Channel;
use crate::fabric::{Fabric, Part, PerRail, Shape, Tag, each};
use crate::wire::tick_length;
use crate::wires::{Channels, RailQueue, Watched};

/// How long a device gets to send a connection's last news.
const PARTING: Duration = Duration::from_millis(100);

/// Only the event thread uses it.
struct ThreadState {
    /// These two are kept so that a turn allocates nothing.
    ready: Vec<Ready>,
    notices: Vec<Notice>,
    next_tick: Option<Instant>,
}

pub struct Adapter<T: Transport> {
    pub engine: Engine<Channels<T>>,
    thread: Lock<ThreadState>,
    serial: AtomicU32,
}

impl<T: Transport> Adapter<T> {
    pub fn new(fabric: Fabric<T>, queues: PerRail<RailQueue<T>>) -> Self {
        let watched = Watched::new(queues, fabric.home);
        let thread = ThreadState { ready: Vec::with_capacity(64), notices: Vec::with_capacity(64), next_tick: None };
        Self { engine: Engine::new(Channels::new(fabric), watched), thread: Lock::new(thread), serial: 1.into() }
    }

    pub fn fabric(&self) -> &Arc<Fabric<T>> {
        &self.engine.wires.fabric
    }

    pub fn channels(&self) -> &Table<Channel<T>> {
        &self.engine.wires.table
    }

    /// Numbers domains, channels and parts.
    pub fn next_serial(&self) -> u32 {
        self.serial.fetch_add(1, Relaxed)
    }

    pub fn make_part(&self, channel: &Channel<T>, rail: usize, shape: Shape, status: Status) -> Result<Part<T>> {
        let on = self.fabric().rail(rail);
        let domain = channel.domain.parts[rail].as_ref().filter(|_| !on.has_failed.load(Relaxed));
        let domain = domain.ok_or(Error::resources(DAT_RESOURCE_DEVICE))?;
        let tag = Tag::new(self.next_serial(), channel.place);
        let entries = shape.requests + shape.receives;
        self.reserve_completions(rail, on.reserved.load(Relaxed) + entries)?;
        let pair = Arc::new(on.transport.create_queue_pair(&QueuePairSpec {
            owner: tag.owner(),
            status: &status,
            service: shape.service,
            domain,
            request_completions: &on.queue,
            receive_completions: &on.queue,
            shared_receives: None,
            max_requests: shape.requests,
            max_receives: shape.receives,
            max_request_segments: shape.request_segments,
            max_receive_segments: shape.receive_segments,
            max_reads_in: shape.reads_in,
            max_reads_out: shape.reads_out,
            writes_may_wait: shape.writes_may_wait,
        })?);
        on.reserved.fetch_add(entries, Relaxed);
        Ok(Part { pair, rail, tag, shape, status, domain: channel.domain.clone(), fabric: self.fabric().clone() })
    }

    /// The queue grows to one less than a power of two, as devices round it.
    fn reserve_completions(&self, rail: usize, entries: u32) -> Result<()> {
        let transport = self.fabric().transport(rail);
        let wanted = (u32::MAX >> entries.leading_zeros()).min(transport.info().max_completions);
        self.engine.with_watched(|watched| {
            if let Some(queue) = watched.queues[rail].as_mut().filter(|queue| queue.entries < wanted) {
                transport.grow_completion_queue(&mut queue.consumer, wanted)?;
                queue.entries = wanted;
            }
            Ok(())
        })
    }

    /// Takes all that the rail has brought so far.
    pub fn catch_up(&self, rail: usize) {
        self.engine.with_watched(|watched| {
            let limit = watched.queues[rail].as_ref().map_or(0, |queue| queue.entries);
            self.engine.wires.take(watched, rail, limit, false);
        });
    }

    fn catch_up_all(&self) {
        for (rail, _) in each(&self.fabric().rails) {
            self.catch_up(rail);
        }
    }

    pub fn before_sleep(&self) {
        for (_, on) in each(&self.fabric().rails) {
            on.transport.before_sleep();
        }
        self.engine.before_sleep();
    }

    /// What the consumer posted last, and our last acknowledgement, must leave before the lanes stop. The time for that counts
    /// from when they were made, so the waits of many connections to silent hosts all end together.
    pub fn halt(&self, channel: &Channel<T>) {
        self.catch_up_all();
        if let Some(last_news) = channel.say_goodbye()
            && !each(&self.fabric().rails).all(|(_, on)| on.transport.info().sends_after_halt)
        {
            let give_up = last_news + PARTING;
            let mut backoff = Backoff::default();
            while !channel.has_parted() && Instant::now() < give_up {
                backoff.pause();
                self.catch_up_all();
            }
        }
        channel.halt();
    }

    pub fn start(&self, watcher: Watcher) -> Result<()> {
        for (rail, on) in each(&self.fabric().rails) {
            on.transport.start(watcher.part(rail))?;
        }
        self.fabric().notices.start(watcher);
        self.engine.with_watched(|watched| self.engine.wires.set_mode(watched, Mode::Armed));
        Ok(())
    }

    /// The event thread's turn. Returns how long it may sleep.
    pub fn service(&self, ready: &[Ready], notices: &mut Vec<Notice>) -> Option<Duration> {
        let thread = &mut *self.thread.lock();
        let mut pause = None;
        let mut come_within = |time: Option<Duration>| pause = pause.into_iter().chain(time).min();
        self.fabric().notices.expect();
        for (rail, on) in each(&self.fabric().rails) {
            thread.ready.clear();
            thread.ready.extend(Watcher::of_part(ready, rail));
            come_within(on.transport.service(&thread.ready, &mut thread.notices));
            for notice in thread.notices.drain(..) {
                notices.extend(self.handle_notice(rail, notice));
            }
        }
        come_within(self.engine.service());
        come_within(self.tick(&mut thread.next_tick));
        self.fabric().notices.collect(notices);
        pause
    }

    /// Gives what the core must hear of it.
    fn handle_notice(&self, rail: usize, notice: Notice) -> Option<Notice> {
        match notice {
            Notice::Completions(_) => self.engine.with_watched(|watched| {
                if let Some(queue) = &mut watched.queues[rail] {
                    queue.is_armed = false;
                }
            }),
            Notice::QueuePairFailed(Owner(id), _) | Notice::PeerClosed(Owner(id), _) => {
                let (tag, _) = Tag::of(id as u64);
                self.catch_up(rail);
                self.channels().get(tag.place())?.handle_end(rail, tag, matches!(notice, Notice::PeerClosed(..)));
            }
            Notice::PortDown => return (!self.leave_rail(rail)).then_some(notice),
            Notice::DeviceFailed | Notice::CompletionsOverflowed(_) => {
                self.fabric().rail(rail).has_failed.store(true, Relaxed);
                return (!self.leave_rail(rail)).then_some(Notice::DeviceFailed);
            }
            Notice::SharedQueueLow(_) | Notice::SharedQueueFailed(_) => {}
        }
        None
    }

    /// Returns whether every connection can do without the rail.
    fn leave_rail(&self, rail: usize) -> bool {
        self.catch_up(rail);
        let mut can_all = true;
        for channel in self.channels().iter() {
            can_all &= channel.leave_rail(rail);
        }
        can_all
    }

    /// A busy channel asks for the next tick at each one.
    fn tick(&self, next: &mut Option<Instant>) -> Option<Duration> {
        let fabric = self.fabric();
        let now = fabric.wants_ticks.load(SeqCst).then(Instant::now)?;
        if next.take_if(|due| *due <= now).is_some() {
            fabric.wants_ticks.store(false, SeqCst);
            for channel in self.channels().iter() {
                channel.tick();
            }
        }
        fabric.wants_ticks.load(SeqCst).then(|| *next.get_or_insert(now + tick_length(fabric.timeout)) - now)
    }
}
