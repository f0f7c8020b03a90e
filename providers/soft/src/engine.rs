//! Who moves the traffic, and when.
//!
//! At first an adapter's doorbell is *armed*: a peer wakes our event thread for each message, and nothing runs in
//! between. When callers keep getting there first, it changes to *polling*: they look at the busy rings directly, peers
//! make no system call, and the thread only looks in once a tick, in case the callers have stopped.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use dapl_core::Address;
use dapl_core::transport::Notice;
use dapl_os::net::{self, Probe, Stream};
use dapl_os::{Descriptor, Interest, Lock, Mapping, Ready, Watcher};
use dat_api::{DAT_RESOURCE_TEP, settings, trace};

use crate::channel::{Channel, Link};
use crate::datagram::Directory;
use crate::liveness;
use crate::reactor::{Reactor, SOCKET_SET};
use crate::shm::{Doorbell, MAX_CHANNELS, SharedPipe};
use crate::tcp::TcpPipe;

/// The longest that a message waits in a process that has just stopped calling DAT.
const TICK: Duration = Duration::from_millis(2);
/// Steps that callers must make in a row to be trusted with the traffic.
const TRUST: u64 = 8;
/// The most races that callers must lose to the thread in a row, while they poll, to be trusted all the same.
const MOST_RACES: u64 = 256;
/// Ticks without traffic after which a channel is no longer polled directly.
const IDLE_TICKS: u8 = 5;
const MAX_WATCHED: usize = 16;
/// While some channels are busy, one poll in this many pays for a look at the other sockets.
const SOCKET_STRIDE: u32 = 32;

struct Watched {
    channel: Arc<Channel>,
    idle_ticks: u8,
}

impl Watched {
    #[inline(always)]
    fn note(&mut self, steps: u32) -> u32 {
        if steps > 0 {
            self.idle_ticks = 0;
        }
        steps
    }
}

#[derive(Default)]
struct Activity {
    /// The busy channels of each kind.
    rings: Vec<Watched>,
    sockets: Vec<Watched>,
    /// All that callers have made, and that count at the thread's last turn and when it last had to step in.
    steps: u64,
    steps_at_last_turn: u64,
    steps_when_armed: u64,
    polls: u32,
    /// Races lost in a row, and how many more than [`TRUST`] it takes, since callers were trusted and then stopped.
    races: u64,
    distrust: u64,
}

#[derive(Default)]
struct Table {
    channels: Vec<Option<Arc<Channel>>>,
    vacant: Vec<u16>,
}

pub struct Engine {
    /// Whoever holds it moves the traffic. Nobody waits for it but a caller that is about to sleep.
    activity: Lock<Activity>,
    /// It changes under that lock. While it is false no channel is watched, so an idle turn needs no lock.
    polling: AtomicBool,
    thread_at_work: AtomicBool,
    /// A caller has polled the armed adapter since the thread last moved anything, and has not gone to sleep.
    was_polled: AtomicBool,
    table: Lock<Table>,
    doorbell: Mapping<Doorbell>,
    pub doorbell_fd: Descriptor,
    pub reactor: Arc<Reactor>,
    pub datagram_queues: Arc<Directory>,
    /// The longest that a TCP connection survives.
    pub outage: Duration,
    next_check: Lock<Option<Instant>>,
}

impl Engine {
    pub fn new() -> io::Result<Self> {
        let (doorbell, doorbell_fd) = Mapping::<Doorbell>::create()?;
        doorbell.set_armed(true);
        let [rings, sockets] = [(); 2].map(|()| Vec::with_capacity(MAX_WATCHED));
        let activity = Lock::new(Activity { rings, sockets, ..Activity::default() });
        let reactor = Arc::new(Reactor::new()?);
        Ok(Self {
            activity,
            polling: AtomicBool::new(false),
            thread_at_work: AtomicBool::new(false),
            was_polled: AtomicBool::new(false),
            table: Lock::default(),
            doorbell,
            doorbell_fd,
            reactor,
            datagram_queues: Arc::default(),
            outage: Duration::from_millis(settings::SOFT_TIMEOUT_MS.value()),
            next_check: Lock::default(),
        })
    }

    pub fn start(&self, watcher: Watcher) -> io::Result<()> {
        watcher.add(&*self.reactor.sockets, SOCKET_SET, Interest::Read)?;
        self.reactor.notices.start(watcher);
        Ok(())
    }

    pub fn add_channel(&self, make: impl FnOnce(u16) -> Arc<Channel>) -> dapl_core::Result<Arc<Channel>> {
        let mut table = self.table.lock();
        if table.vacant.is_empty() && table.channels.len() < MAX_CHANNELS {
            let index = table.channels.len() as u16;
            table.channels.push(None);
            table.vacant.push(index);
        }
        let Some(index) = table.vacant.pop() else {
            trace!(
                trace::ERROR,
                "one more endpoint or route was asked for, and the limit for an adapter is {MAX_CHANNELS}"
            );
            return Err(dapl_core::Error::resources(DAT_RESOURCE_TEP));
        };
        Ok(table.channels[usize::from(index)].insert(make(index)).clone())
    }

    pub fn remove_channel(&self, index: u16) {
        let mut table = self.table.lock();
        table.channels[usize::from(index)] = None;
        table.vacant.push(index);
    }

    fn channel(&self, index: u16) -> Option<Arc<Channel>> {
        self.table.lock().channels.get(usize::from(index))?.clone()
    }

    /// Like `attach_tcp`, it runs on the event thread, which then gives the channel its first turn.
    pub fn attach_shared(&self, channel: &Channel, pipe: SharedPipe, peer: Address) -> io::Result<()> {
        let watcher = self.reactor.notices.watcher().ok_or(io::ErrorKind::NotConnected)?;
        watcher.add(&pipe.socket, channel.index.into(), Interest::Read)?;
        channel.attach(Link::Shared(pipe), peer)?;
        self.doorbell.ring(channel.index);
        Ok(())
    }

    pub fn attach_tcp(&self, channel: &Channel, socket: Stream, peer: Address) -> io::Result<()> {
        net::limit_silence(&socket, None)?;
        let pipe = TcpPipe::new(socket, self.reactor.sockets.clone(), channel.index)?;
        self.reactor.tcp_channels.fetch_add(1, Relaxed);
        channel.attach(Link::Tcp(pipe), peer)?;
        self.doorbell.ring(channel.index);
        Ok(())
    }

    /// A caller's turn.
    #[inline(always)]
    pub fn progress(&self) {
        if !self.is_polling() {
            // Threads that poll share the line for as long as none of them writes it.
            if !self.was_polled.load(Relaxed) {
                self.was_polled.store(true, Relaxed);
            }
            if !self.has_others() {
                return;
            }
        }
        let Some(mut activity) = self.activity.try_lock() else {
            // The thread may share our core, and have been put aside for us.
            if self.thread_at_work.load(Relaxed) {
                std::thread::yield_now();
            }
            return;
        };
        let mut steps = 0;
        for watched in &mut activity.rings {
            steps += watched.note(watched.channel.poll());
        }
        if self.has_others() {
            steps += self.sweep_others(&mut activity, steps > 0, false);
        }
        if steps > 0 {
            activity.steps += u64::from(steps);
            if !self.is_polling() {
                self.consider_polling(&mut activity);
            }
        }
    }

    #[inline(always)]
    fn has_others(&self) -> bool {
        self.doorbell.is_rung() || self.reactor.tcp_channels.load(Relaxed) > 0
    }

    /// All but the watched rings. With `thorough`, nothing is left for a later turn.
    #[inline(never)]
    fn sweep_others(&self, activity: &mut Activity, has_delivered: bool, thorough: bool) -> u32 {
        let mut steps = if self.doorbell.is_rung() { self.answer_doorbell(activity, thorough) } else { 0 };
        if self.reactor.tcp_channels.load(Relaxed) == 0 {
            return steps;
        }
        activity.polls = activity.polls.wrapping_add(1);
        let is_due = thorough || activity.polls.is_multiple_of(SOCKET_STRIDE);
        let is_busy = !activity.rings.is_empty() || !activity.sockets.is_empty();
        if is_due || !(has_delivered || steps > 0) {
            steps += self.poll_watched_sockets(activity, thorough);
        }
        if is_due || !is_busy {
            steps += self.poll_sockets(activity, thorough);
        }
        steps
    }

    fn poll_watched_sockets(&self, activity: &mut Activity, thorough: bool) -> u32 {
        let mut answers = [Probe::READY; MAX_WATCHED];
        let answers = &mut answers[..activity.sockets.len()];
        // Reading one socket at once is quicker than asking first.
        if answers.len() > 1 {
            for (answer, watched) in answers.iter_mut().zip(&activity.sockets) {
                *answer = watched.channel.probe();
            }
            Probe::ask(answers);
        }
        let mut steps = 0;
        for (watched, _) in activity.sockets.iter_mut().zip(answers).filter(|(_, it)| it.is_ready()) {
            let turn = watched.channel.turn(!thorough);
            steps += watched.note(turn.steps);
            if turn.unfinished {
                self.doorbell.ring(watched.channel.index);
            }
        }
        steps
    }

    #[inline(never)]
    fn answer_doorbell(&self, activity: &mut Activity, thorough: bool) -> u32 {
        self.doorbell.answer().map(|index| self.visit(activity, index, thorough)).sum()
    }

    #[inline(never)]
    fn poll_sockets(&self, activity: &mut Activity, thorough: bool) -> u32 {
        let mut steps = 0;
        self.reactor.sockets.wait(Some(Duration::ZERO), |it| steps += self.visit(activity, it.token as u16, thorough));
        steps
    }

    /// The turn of a channel that has asked for one.
    fn visit(&self, activity: &mut Activity, index: u16, thorough: bool) -> u32 {
        let Some(channel) = self.channel(index) else { return 0 };
        let watched = self.is_polling() && Self::watch(activity, &channel);
        let turn = channel.turn(watched && !thorough);
        if turn.unfinished && self.doorbell.ring(index) {
            self.reactor.notices.wake_thread();
        }
        turn.steps
    }

    /// Returns whether there was room for it.
    fn watch(activity: &mut Activity, channel: &Arc<Channel>) -> bool {
        // A call that was meant for an earlier channel in this place can find one that has yet to get its pipe.
        let Some(is_tcp) = channel.is_tcp() else { return false };
        let list = if is_tcp { &mut activity.sockets } else { &mut activity.rings };
        if let Some(watched) = list.iter_mut().find(|watched| Arc::ptr_eq(&watched.channel, channel)) {
            watched.idle_ticks = 0;
            return true;
        }
        let room = list.len() < MAX_WATCHED;
        if room {
            channel.set_watched(true);
            list.push(Watched { channel: channel.clone(), idle_ticks: 0 });
        }
        room
    }

    /// Stops polling the channels that `is_over` picks, after one more look at each.
    fn unwatch(&self, activity: &mut Activity, mut is_over: impl FnMut(&mut Watched) -> bool) {
        for list in [&mut activity.rings, &mut activity.sockets] {
            for Watched { channel, .. } in list.extract_if(.., &mut is_over) {
                channel.set_watched(false);
                if channel.turn(false).unfinished {
                    self.doorbell.ring(channel.index);
                }
            }
        }
    }

    #[inline(always)]
    fn is_polling(&self) -> bool {
        self.polling.load(Relaxed)
    }

    fn set_polling(&self, polling: bool) {
        self.polling.store(polling, Relaxed);
        self.doorbell.set_armed(!polling);
        if let Some(watcher) = self.reactor.notices.watcher() {
            let interest = if polling { Interest::Paused } else { Interest::Read };
            let _ = watcher.change(&*self.reactor.sockets, SOCKET_SET, interest);
        }
    }

    #[cold]
    fn consider_polling(&self, activity: &mut Activity) {
        if activity.steps - activity.steps_when_armed >= TRUST {
            self.set_polling(true);
            // It has to start its ticks.
            self.reactor.notices.wake_thread();
        }
    }

    /// From now on every message wakes the thread. Whatever came before is moved, or marked on the doorbell.
    fn arm(&self, activity: &mut Activity) {
        if self.is_polling() {
            self.set_polling(false);
            self.unwatch(activity, |_| true);
            self.answer_doorbell(activity, true);
        }
        activity.steps_when_armed = activity.steps;
    }

    /// Moves what it can without waiting for a lock. Returns a measure of what has yet to land, which is 0 at the end.
    #[cfg(unix)]
    pub fn push_writes(&self) -> u64 {
        let Some(table) = self.table.try_lock() else { return 1 };
        table.channels.iter().flatten().map(|channel| channel.push_writes()).sum()
    }

    pub fn before_sleep(&self) {
        self.arm(&mut self.activity.lock());
        self.was_polled.store(false, Relaxed);
        if self.doorbell.is_rung() {
            self.reactor.notices.wake_thread();
        }
    }

    /// The event thread's turn. Returns how long it may sleep.
    pub fn service(&self, ready: &[Ready], notices: &mut Vec<Notice>) -> Option<Duration> {
        self.reactor.notices.expect();
        for Ready { token, .. } in ready {
            match u16::try_from(*token) {
                Ok(index) => self.channel(index).inspect(|channel| channel.hear_socket()).map_or((), drop),
                Err(_) => self.reactor.hear_closing(*token),
            }
        }
        let pause = match self.activity.try_lock() {
            Some(mut activity) => {
                self.thread_at_work.store(true, Relaxed);
                let pause = self.step_in(&mut activity);
                self.thread_at_work.store(false, Relaxed);
                pause
            }
            // A caller is at it. If it shares our core, it needs that to finish.
            None => {
                std::thread::yield_now();
                Some(TICK)
            }
        };
        let next_check = self.check_liveness();
        let retired = std::mem::take(&mut *self.reactor.retired.lock());
        retired.into_iter().for_each(|index| self.remove_channel(index));
        self.reactor.notices.collect(notices);
        [pause, next_check, self.reactor.expire_closing()].into_iter().flatten().min()
    }

    /// Returns how soon to come again.
    fn check_liveness(&self) -> Option<Duration> {
        let now = (self.reactor.tcp_channels.load(Relaxed) > 0).then(Instant::now)?;
        if self.next_check.lock().take_if(|due| *due <= now).is_some() {
            let count = self.table.lock().channels.len();
            (0..count).filter_map(|index| self.channel(index as u16)).for_each(|it| it.check_liveness(self.outage));
        }
        Some(*self.next_check.lock().get_or_insert(now + liveness::interval(self.outage)) - now)
    }

    /// The thread has had to move traffic. If it shares a core with a caller, each wake-up puts that aside, so that
    /// the caller never gets there first however it polls.
    fn callers_only_lose_races(&self, activity: &mut Activity) -> bool {
        if self.is_polling() {
            let has_paid = activity.steps - activity.steps_when_armed >= MOST_RACES;
            activity.distrust = if has_paid { 0 } else { (2 * activity.distrust + TRUST).min(MOST_RACES - TRUST) };
        }
        let has_lost = self.was_polled.swap(false, Relaxed) && !self.is_polling();
        activity.races = if has_lost { activity.races + 1 } else { 0 };
        activity.races >= TRUST + activity.distrust
    }

    fn step_in(&self, activity: &mut Activity) -> Option<Duration> {
        let by_callers = activity.steps - std::mem::replace(&mut activity.steps_at_last_turn, activity.steps);
        let on_rings: u32 = activity.rings.iter().map(|watched| watched.channel.turn(false).steps).sum();
        // While callers are busy, what we find would have been theirs in a moment.
        if on_rings + self.sweep_others(activity, false, true) > 0 && (by_callers < TRUST || !self.is_polling()) {
            if self.callers_only_lose_races(activity) {
                self.set_polling(true);
                return Some(TICK);
            }
            self.arm(activity);
        }
        if self.is_polling() {
            self.unwatch(activity, |watched| {
                watched.idle_ticks += 1;
                watched.idle_ticks > IDLE_TICKS
            });
            if by_callers > 0 || !activity.rings.is_empty() || !activity.sockets.is_empty() {
                return Some(TICK);
            }
            self.arm(activity);
        }
        self.doorbell.is_rung().then_some(Duration::ZERO)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::Route;

    #[test]
    fn a_stale_ring_before_the_pipe_comes_does_not_break_the_connection() {
        let engine = Arc::new(Engine::new().unwrap());
        let route = Route::new(&engine, Default::default()).unwrap();
        engine.set_polling(true);
        engine.doorbell.ring(route.channel.index);
        engine.progress();

        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = net::tcp(listener.local_addr().unwrap(), engine.outage).unwrap();
        net::dial(&socket, listener.local_addr().unwrap()).unwrap();
        let _peer = listener.accept().unwrap();
        engine.attach_tcp(&route.channel, socket, Address::default()).unwrap();
        engine.before_sleep();
        assert_eq!(route.channel.is_tcp(), Some(true));
    }
}
