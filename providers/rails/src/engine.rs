//! Who takes the rails' completions to their channels, and when.
//!
//! Callers do while they poll, and the event thread then only looks in. Otherwise the rails' queues are armed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};
use std::time::{Duration, Instant};

use dapl_core::transport::*;
use dapl_core::{Error, Result, Status};
use dapl_os::{Backoff, Lock, Ready, Watcher};
use dat_api::*;

use crate::channel::Channel;
use crate::fabric::{Fabric, Part, PerRail, Shape, Tag, each};

/// The longest that a message waits in a process that has just stopped calling DAT.
const LOOK_IN: Duration = Duration::from_millis(2);
const IDLE_LOOKS: u8 = 5;
/// A caller polls the rail that last had something each time, and the others once in so many.
const STRIDE: u32 = 8;
/// The most that one turn takes from a rail.
const BATCH: u32 = 64;
/// How long a halt waits for a device to have sent the goodbye.
const PARTING: Duration = Duration::from_millis(100);
pub const FIRST_ENTRIES: u32 = 4095;

pub struct Source<T: Transport> {
    consumer: T::Consumer,
    entries: u32,
    is_armed: bool,
}

impl<T: Transport> Source<T> {
    pub fn new(consumer: T::Consumer) -> Self {
        Self { consumer, entries: FIRST_ENTRIES, is_armed: false }
    }
}

struct Pump<T: Transport> {
    sources: PerRail<Source<T>>,
    busiest: usize,
    polls: u32,
    idle_looks: u8,
}

struct Table<T: Transport> {
    channels: Vec<Option<Arc<Channel<T>>>>,
    vacant: Vec<usize>,
}

/// Only the event thread uses it.
struct Desk {
    ready: Vec<Ready>,
    heard: Vec<Notice>,
    next_tick: Option<Instant>,
}

pub struct Engine<T: Transport> {
    table: Lock<Table<T>>,
    pump: Lock<Pump<T>>,
    desk: Lock<Desk>,
    /// By a caller, since the thread's last turn.
    was_polled: AtomicBool,
    thread_at_work: AtomicBool,
    serial: AtomicU32,
    pub fabric: Arc<Fabric<T>>,
}

impl<T: Transport> Engine<T> {
    pub fn new(fabric: Fabric<T>, sources: PerRail<Source<T>>) -> Self {
        Self {
            table: Lock::new(Table { channels: Vec::new(), vacant: Vec::new() }),
            pump: Lock::new(Pump { sources, busiest: fabric.home, polls: 0, idle_looks: IDLE_LOOKS }),
            desk: Lock::new(Desk { ready: Vec::with_capacity(64), heard: Vec::with_capacity(64), next_tick: None }),
            was_polled: false.into(),
            thread_at_work: false.into(),
            serial: 1.into(),
            fabric: Arc::new(fabric),
        }
    }

    /// For domains, channels and parts.
    pub fn next_serial(&self) -> u32 {
        self.serial.fetch_add(1, Relaxed)
    }

    pub fn add_channel(&self, make: impl FnOnce(usize) -> Arc<Channel<T>>) -> Result<Arc<Channel<T>>> {
        let Table { channels, vacant } = &mut *self.table.lock();
        if vacant.is_empty() && channels.len() < Tag::PLACES {
            channels.try_reserve(1).and(vacant.try_reserve(channels.len() + 1))?;
            vacant.push(channels.len());
            channels.push(None);
        }
        let place = vacant.pop().ok_or(Error::resources(DAT_RESOURCE_TEP))?;
        Ok(channels[place].insert(make(place)).clone())
    }

    pub fn remove_channel(&self, place: usize) {
        let Table { channels, vacant } = &mut *self.table.lock();
        channels[place] = None;
        vacant.push(place);
    }

    fn channel(&self, place: usize) -> Option<Arc<Channel<T>>> {
        self.table.lock().channels.get(place)?.clone()
    }

    fn channels(&self) -> impl Iterator<Item = Arc<Channel<T>>> {
        let count = self.table.lock().channels.len();
        (0..count).filter_map(|place| self.channel(place))
    }

    pub fn make_part(&self, channel: &Channel<T>, rail: usize, shape: Shape, status: Status) -> Result<Part<T>> {
        let (on, entries) = (self.fabric.rail(rail), shape.requests + shape.receives);
        let domain = channel.domain.parts[rail].as_ref().filter(|_| !on.has_failed.load(Relaxed));
        let (domain, tag) =
            (domain.ok_or(Error::resources(DAT_RESOURCE_DEVICE))?, Tag::new(self.next_serial(), channel.place));
        let wanted = u32::MAX >> (on.reserved.load(Relaxed) + entries).leading_zeros();
        let wanted = wanted.min(on.transport.info().max_completions);
        if let Some(source) = self.pump.lock().sources[rail].as_mut().filter(|source| source.entries < wanted) {
            on.transport.grow_completion_queue(&mut source.consumer, wanted)?;
            source.entries = wanted;
        }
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
        Ok(Part { pair, rail, tag, shape, status, domain: channel.domain.clone(), fabric: self.fabric.clone() })
    }

    /// Returns whether it stopped only at the limit.
    fn take(&self, pump: &mut Pump<T>, rail: usize, limit: u32) -> bool {
        let (Some(source), transport) = (&mut pump.sources[rail], self.fabric.transport(rail)) else { return false };
        let (mut taken, place) = (0, |completion: &Completion| Tag::of(completion.id).0.place());
        let poll = || (taken < limit).then(|| transport.poll(&mut source.consumer, |it| it))?.inspect(|_| taken += 1);
        let mut completions = std::iter::from_fn(poll).peekable();
        while let Some(first) = completions.next() {
            (pump.busiest, pump.idle_looks) = (rail, 0);
            let more = std::iter::from_fn(|| completions.next_if(|it| place(it) == place(&first)));
            if let Some(channel) = self.channel(place(&first)) {
                channel.complete(rail, first, more);
                // If its endpoint has just been freed, that destroys a queue pair, which has cancellation points.
                dapl_os::cancel::hold(|| drop(channel));
            }
        }
        taken == limit
    }

    /// Takes all that the rail has brought so far.
    pub fn catch_up(&self, rail: usize) {
        let mut pump = self.pump.lock();
        let limit = pump.sources[rail].as_ref().map_or(0, |source| source.entries);
        self.take(&mut pump, rail, limit);
    }

    /// A caller's turn.
    pub fn progress(&self) {
        if !self.was_polled.load(Relaxed) {
            self.was_polled.store(true, Relaxed);
        }
        let Some(mut pump) = self.pump.try_lock() else {
            // The thread may share our core, and have been put aside for us.
            return if self.thread_at_work.load(Relaxed) {
                std::thread::yield_now()
            };
        };
        pump.polls = pump.polls.wrapping_add(1);
        for (rail, on) in each(&self.fabric.rails) {
            if rail == pump.busiest || pump.polls.is_multiple_of(STRIDE) {
                on.transport.progress(pump.sources[rail].as_ref().map(|source| &source.consumer));
                self.take(&mut pump, rail, BATCH);
            }
        }
    }

    /// From now on every completion wakes the thread. Returns whether some are left that will not.
    fn arm(&self, pump: &mut Pump<T>) -> bool {
        each(&self.fabric.rails).fold(false, |has_more, (rail, on)| {
            if pump.sources[rail].as_mut().is_some_and(|source| !std::mem::replace(&mut source.is_armed, true)) {
                on.transport.arm(&on.queue);
            }
            self.take(pump, rail, BATCH) || has_more
        })
    }

    pub fn before_sleep(&self) {
        each(&self.fabric.rails).for_each(|(_, on)| on.transport.before_sleep());
        self.was_polled.store(false, Relaxed);
        if self.arm(&mut self.pump.lock()) {
            self.fabric.notices.wake_thread();
        }
    }

    /// What the consumer posted last, and our last acknowledgement, must leave before the lanes stop.
    pub fn halt(&self, channel: &Channel<T>) {
        let rails = || each(&self.fabric.rails);
        rails().for_each(|(rail, _)| self.catch_up(rail));
        channel.say_goodbye();
        if !rails().all(|(_, on)| on.transport.info().sends_after_halt) {
            let (give_up, mut backoff) = (Instant::now() + PARTING, Backoff::default());
            while !channel.has_parted() && Instant::now() < give_up {
                backoff.pause();
                rails().for_each(|(rail, _)| self.catch_up(rail));
            }
        }
        channel.halt();
    }

    pub fn start(&self, watcher: Watcher) -> Result<()> {
        each(&self.fabric.rails).try_for_each(|(rail, on)| on.transport.start(watcher.part(rail)))?;
        self.fabric.notices.start(watcher);
        self.arm(&mut self.pump.lock());
        Ok(())
    }

    /// The event thread's turn. Returns how long it may sleep.
    pub fn service(&self, ready: &[Ready], notices: &mut Vec<Notice>) -> Option<Duration> {
        let (Desk { ready: own, heard, next_tick }, mut pause) = (&mut *self.desk.lock(), None);
        let mut come_within = |time: Option<Duration>| pause = pause.into_iter().chain(time).min();
        self.fabric.notices.expect();
        self.thread_at_work.store(true, Relaxed);
        for (rail, on) in each(&self.fabric.rails) {
            own.clear();
            own.extend(Watcher::of_part(ready, rail));
            come_within(on.transport.service(own, heard));
            heard.drain(..).for_each(|notice| self.hear(rail, notice, notices));
        }
        come_within(self.step_in());
        come_within(self.tick(next_tick));
        self.thread_at_work.store(false, Relaxed);
        self.fabric.notices.collect(notices);
        pause
    }

    fn hear(&self, rail: usize, notice: Notice, notices: &mut Vec<Notice>) {
        let on = self.fabric.rail(rail);
        match notice {
            Notice::Completions(_) => self.pump.lock().sources[rail].iter_mut().for_each(|it| it.is_armed = false),
            Notice::QueuePairFailed(Owner(tag), _) | Notice::PeerClosed(Owner(tag), _) => {
                let ((tag, ..), was_closed) = (Tag::of(tag as u64), matches!(notice, Notice::PeerClosed(..)));
                self.catch_up(rail);
                self.channel(tag.place()).inspect(|channel| channel.hear_of_end(rail, tag, was_closed));
            }
            Notice::PortDown | Notice::DeviceFailed | Notice::CompletionsOverflowed(_) => {
                on.has_failed.fetch_or(notice != Notice::PortDown, Relaxed);
                self.catch_up(rail);
                if self.channels().filter(|channel| !channel.leave_rail(rail)).count() > 0 {
                    notices.push(if notice == Notice::PortDown { notice } else { Notice::DeviceFailed });
                }
            }
            Notice::SharedQueueLow(_) | Notice::SharedQueueFailed(_) => {}
        }
    }

    fn step_in(&self) -> Option<Duration> {
        let Some(mut pump) = self.pump.try_lock() else {
            // A caller is at it. If it shares our core, it needs that to finish.
            std::thread::yield_now();
            return Some(LOOK_IN);
        };
        pump.idle_looks = pump.idle_looks.saturating_add(1);
        let has_more = each(&self.fabric.rails).filter(|(rail, _)| self.take(&mut pump, *rail, BATCH)).count() > 0;
        if self.was_polled.swap(false, Relaxed) && pump.idle_looks <= IDLE_LOOKS && !has_more {
            return Some(LOOK_IN);
        }
        self.arm(&mut pump).then_some(Duration::ZERO)
    }

    /// A busy channel asks again each time.
    fn tick(&self, next: &mut Option<Instant>) -> Option<Duration> {
        let now = self.fabric.wants_ticks.load(SeqCst).then(Instant::now)?;
        if next.take_if(|due| *due <= now).is_some() {
            self.fabric.wants_ticks.store(false, SeqCst);
            self.channels().for_each(|channel| channel.tick());
        }
        self.fabric.wants_ticks.load(SeqCst).then(|| *next.get_or_insert(now + self.fabric.tick()) - now)
    }
}
