//! All of an adapter's channels, as the progress engine sees them.
//!
//! While the adapter is armed, a peer marks its channel on the doorbell and sends a byte on the socket beside its ring. Our
//! thread, or a caller that has borrowed the wires, sleeps on those sockets and the TCP ones. While it is polling, the few busy channels are *watched*: callers look at their rings and sockets
//! directly, and their peers make no system call. The others are still found by the doorbell and the set of sockets.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use dapl_cm::soft::Join;
use dapl_core::Address;
use dapl_emulation::engine::{self, IDLE_TICKS, Mode, Wires};
use dapl_emulation::notices::Notices;
use dapl_emulation::table::Table;
use dapl_os::net::{self, Probe, Stream};
use dapl_os::{Descriptor, Interest, Lock, Mapping, Ready, SetSleeper, Watcher};
use dat_api::settings;

use crate::channel::{Channel, Link, Path};
use crate::datagram::Directory;
use crate::reactor::{Reactor, SOCKET_SET};
use crate::shm::{Doorbell, MAX_CHANNELS, SharedWire};
use crate::tcp::{CommonInbox, Streams, TcpWire, liveness};

/// The most channels of each kind that are watched. A poll costs a little for each.
const MAX_WATCHED: usize = 16;
/// While some channels are busy, one poll in this many pays for a look at the other sockets.
const SOCKET_STRIDE: u32 = 32;

/// In the set of sockets a token is a channel's index, with this bit if the socket only brings wake-ups.
const WAKE_UPS: u64 = MAX_CHANNELS as u64;

pub type Engine = engine::Engine<Channels>;

struct Busy {
    channel: Arc<Channel>,
    idle_ticks: u8,
}

impl Busy {
    #[inline(always)]
    fn note(&mut self, steps: u32) {
        if steps > 0 {
            self.idle_ticks = 0;
        }
    }
}

pub struct Watched {
    rings: Vec<Busy>,
    sockets: Vec<Busy>,
    polls: u32,
}

impl Watched {
    fn is_empty(&self) -> bool {
        self.rings.is_empty() && self.sockets.is_empty()
    }

    /// Returns whether there was room for the channel.
    fn add(&mut self, channel: &Arc<Channel>) -> bool {
        let list = match channel.path() {
            Some(Path::Shared) => &mut self.rings,
            Some(Path::Tcp) => &mut self.sockets,
            // A mark that was meant for an earlier channel at this index can find one that has yet to get its wire.
            None => return false,
        };
        if let Some(busy) = list.iter_mut().find(|busy| Arc::ptr_eq(&busy.channel, channel)) {
            busy.idle_ticks = 0;
            return true;
        }
        if list.len() == MAX_WATCHED {
            return false;
        }
        channel.set_watched(true);
        list.push(Busy { channel: channel.clone(), idle_ticks: 0 });
        true
    }
}

/// Who gives the channels their turns.
#[derive(Clone, Copy)]
struct Pass {
    mode: Mode,
    /// Nothing may be left for a later turn.
    is_thorough: bool,
}

pub struct Channels {
    pub table: Table<Channel>,
    pub(crate) doorbell: Mapping<Doorbell>,
    pub doorbell_fd: Descriptor,
    pub reactor: Arc<Reactor>,
    pub sleeper: Option<Arc<SetSleeper>>,
    pub datagram_queues: Arc<Directory>,
    common_inbox: Arc<CommonInbox>,
    /// The longest that a TCP connection survives.
    pub outage: Duration,
    next_check: Lock<Option<Instant>>,
}

impl Channels {
    pub fn with_engine() -> io::Result<Engine> {
        let (doorbell, doorbell_fd) = Mapping::<Doorbell>::create()?;
        doorbell.set_armed(true);
        let reactor = Arc::new(Reactor::new()?);
        let channels = Self {
            table: Table::new(MAX_CHANNELS),
            doorbell,
            doorbell_fd,
            sleeper: SetSleeper::new(reactor.sockets.clone())?,
            reactor,
            datagram_queues: Arc::default(),
            common_inbox: Arc::default(),
            outage: Duration::from_millis(settings::SOFT_TIMEOUT_MS.value()),
            next_check: Lock::default(),
        };
        let watched =
            Watched { rings: Vec::with_capacity(MAX_WATCHED), sockets: Vec::with_capacity(MAX_WATCHED), polls: 0 };
        Ok(Engine::new(channels, watched))
    }

    pub fn start(&self, watcher: Watcher) -> io::Result<()> {
        watcher.add(&*self.reactor.sockets, SOCKET_SET, Interest::Read)?;
        self.reactor.notices.start(watcher);
        Ok(())
    }

    /// Like `attach_tcp`, it runs on the event thread, which then gives the channel its first turn.
    pub fn attach_shared(&self, channel: &Channel, wire: SharedWire, peer: Address) -> io::Result<()> {
        self.reactor.sockets.add(&wire.socket, WAKE_UPS | u64::from(channel.index), Interest::Read)?;
        channel.attach(Link::Shared(wire), peer)?;
        self.doorbell.ring(channel.index);
        Ok(())
    }

    pub fn attach_tcp(
        &self,
        channel: &Channel,
        socket: Stream,
        peer: Address,
        streams: Option<Box<Streams>>,
    ) -> io::Result<()> {
        net::limit_silence(&socket, None)?;
        let wire =
            TcpWire::new(socket, self.reactor.sockets.clone(), self.common_inbox.clone(), channel.index, streams)?;
        self.reactor.tcp_channels.fetch_add(1, Relaxed);
        channel.attach(Link::Tcp(wire), peer)?;
        self.doorbell.ring(channel.index);
        Ok(())
    }

    /// Gives the channel at this index a further stream, if that is one of its own.
    pub fn attach_stream(&self, index: u16, join: Join, socket: Stream) -> io::Result<()> {
        net::limit_silence(&socket, None)?;
        self.table.get(index.into()).ok_or(io::ErrorKind::NotFound)?.join(join, socket)?;
        self.doorbell.ring(index);
        Ok(())
    }

    #[inline(always)]
    fn has_tcp(&self) -> bool {
        self.reactor.tcp_channels.load(Relaxed) > 0
    }

    /// Gives turns to all but the watched rings.
    #[inline(never)]
    fn visit_others(&self, watched: &mut Watched, has_delivered: bool, pass: Pass) -> u32 {
        let mut steps = if self.doorbell.is_rung() { self.answer_doorbell(watched, pass) } else { 0 };
        if !self.has_tcp() && !pass.is_thorough {
            return steps;
        }
        watched.polls = watched.polls.wrapping_add(1);
        let is_due = pass.is_thorough || watched.polls.is_multiple_of(SOCKET_STRIDE);
        let is_idle = watched.is_empty();
        if is_due || !(has_delivered || steps > 0) {
            steps += self.poll_watched_sockets(watched, pass);
        }
        if is_due || is_idle {
            steps += self.poll_sockets(watched, pass);
        }
        steps
    }

    fn poll_watched_sockets(&self, watched: &mut Watched, pass: Pass) -> u32 {
        let mut answers = [Probe::READY; MAX_WATCHED];
        let answers = &mut answers[..watched.sockets.len()];
        // Reading one socket at once is quicker than asking first.
        if answers.len() > 1 {
            for (answer, busy) in answers.iter_mut().zip(&watched.sockets) {
                *answer = busy.channel.probe();
            }
            Probe::ask(answers);
        }
        let mut steps = 0;
        for (busy, _) in watched.sockets.iter_mut().zip(answers).filter(|(_, answer)| answer.is_ready()) {
            let turn = busy.channel.turn(!pass.is_thorough);
            busy.note(turn.steps);
            steps += turn.steps;
            if turn.unfinished {
                self.doorbell.ring(busy.channel.index);
            }
        }
        steps
    }

    #[inline(never)]
    fn answer_doorbell(&self, watched: &mut Watched, pass: Pass) -> u32 {
        self.doorbell.answer().map(|index| self.visit(watched, index, pass)).sum()
    }

    #[inline(never)]
    fn poll_sockets(&self, watched: &mut Watched, pass: Pass) -> u32 {
        let mut steps = 0;
        self.reactor.sockets.wait(Some(Duration::ZERO), |Ready { token, .. }| {
            if token & WAKE_UPS == 0 {
                steps += self.visit(watched, token as u16, pass);
            } else if let Some(channel) = self.table.get((token as u16).into()) {
                channel.drain_socket();
                // No further wake-up comes for a mark that is still there.
                steps += self.answer_doorbell(watched, pass);
            }
        });
        steps
    }

    /// The turn of a channel that has asked for one.
    fn visit(&self, watched: &mut Watched, index: u16, pass: Pass) -> u32 {
        let Some(channel) = self.table.get(index.into()) else { return 0 };
        let is_watched = pass.mode == Mode::Polling && watched.add(&channel);
        let turn = channel.turn(is_watched && !pass.is_thorough);
        if turn.unfinished && self.doorbell.ring(index) {
            self.reactor.notices.wake_thread();
        }
        turn.steps
    }

    /// Stops watching the channels that `is_over` picks, after one more look at each.
    fn unwatch(&self, watched: &mut Watched, mut is_over: impl FnMut(&mut Busy) -> bool) {
        for list in [&mut watched.rings, &mut watched.sockets] {
            for Busy { channel, .. } in list.extract_if(.., &mut is_over) {
                channel.set_watched(false);
                if channel.turn(false).unfinished {
                    self.doorbell.ring(channel.index);
                }
            }
        }
    }

    /// The event thread has found these sockets readable.
    pub fn drain_closing(&self, ready: &[Ready]) {
        for Ready { token, .. } in ready.iter().filter(|it| it.token != SOCKET_SET) {
            self.reactor.drain_closing(*token);
        }
    }

    /// The event thread's chores. Returns how soon to come again.
    pub fn tidy(&self) -> Option<Duration> {
        let next_check = self.check_liveness();
        let retired = std::mem::take(&mut *self.reactor.retired.lock());
        for index in retired {
            self.table.remove(index.into());
        }
        next_check.into_iter().chain(self.reactor.expire_closing()).min()
    }

    fn check_liveness(&self) -> Option<Duration> {
        let now = self.has_tcp().then(Instant::now)?;
        if self.next_check.lock().take_if(|due| *due <= now).is_some() {
            for channel in self.table.iter() {
                channel.check_liveness(self.outage);
            }
        }
        Some(*self.next_check.lock().get_or_insert(now + liveness::interval(self.outage)) - now)
    }
}

impl Wires for Channels {
    type Watched = Watched;

    fn notices(&self) -> &Notices {
        &self.reactor.notices
    }

    #[inline(always)]
    fn may_have_input(&self) -> bool {
        self.doorbell.is_rung() || self.has_tcp()
    }

    #[inline(always)]
    fn poll(&self, watched: &mut Watched, mode: Mode) -> u32 {
        let mut steps = 0;
        for busy in &mut watched.rings {
            let own = busy.channel.poll();
            busy.note(own);
            steps += own;
        }
        if self.may_have_input() {
            steps += self.visit_others(watched, steps > 0, Pass { mode, is_thorough: false });
        }
        steps
    }

    fn sweep(&self, watched: &mut Watched, mode: Mode) -> u32 {
        let on_rings: u32 = watched.rings.iter().map(|busy| busy.channel.turn(false).steps).sum();
        on_rings + self.visit_others(watched, false, Pass { mode, is_thorough: true })
    }

    fn set_mode(&self, watched: &mut Watched, mode: Mode) {
        self.doorbell.set_armed(mode == Mode::Armed);
        if mode == Mode::Armed {
            self.unwatch(watched, |_| true);
            self.answer_doorbell(watched, Pass { mode, is_thorough: true });
        }
    }

    fn set_listening(&self, listens: bool) {
        if let Some(watcher) = self.reactor.notices.watcher() {
            let interest = if listens { Interest::Read } else { Interest::Paused };
            let _ = watcher.change(&*self.reactor.sockets, SOCKET_SET, interest);
        }
    }

    fn age(&self, watched: &mut Watched) -> bool {
        for busy in watched.rings.iter_mut().chain(&mut watched.sockets) {
            busy.idle_ticks += 1;
        }
        self.unwatch(watched, |busy| busy.idle_ticks > IDLE_TICKS);
        !watched.is_empty()
    }

    fn is_pending(&self) -> bool {
        self.doorbell.is_rung()
    }
}
