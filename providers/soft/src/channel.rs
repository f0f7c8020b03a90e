//! A channel joins one protocol, a connection or a route, to one wire, under one lock.
//!
//! Posts come from the consumer's threads, and turns from whoever has the engine. A fault stops the channel for good: the
//! wire is closed, so that the peer can reach no memory of ours, and only then is the work flushed.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use Protocol::{Datagrams, Reliable};
use dapl_cm::soft::Join;
use dapl_core::connector::failure_bits;
use dapl_core::transport::{Notice, Owner, Segment, Segments};
use dapl_core::{Address, Status};
use dapl_emulation::drain::drain;
use dapl_emulation::protocol::{Connection, NewRequest, SendQueue};
use dapl_emulation::receives::{ReceiveQueue, Starved};
use dapl_emulation::wire::{Fault, Outcome, Turn, Wire};
use dapl_os::net::{self, Probe, Stream};
use dapl_os::{Guard, Lock};
use dat_api::status::path;
use dat_api::{settings, trace};

use crate::datagram::Carrier;
use crate::reactor::Reactor;
use crate::shm::SharedWire;
use crate::tcp::{Callback, TcpWire};

/// More turns than it takes to empty a ring that nobody fills.
const MOST_LAST_TURNS: u32 = 1024;

/// The tag is a plain byte, which is quicker to test than one folded into a wire.
#[repr(u8)]
pub enum Link {
    /// Requests wait for the wire.
    Unconnected,
    Shared(SharedWire),
    Tcp(TcpWire),
    /// Work is flushed as it is posted.
    Stopped,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Path {
    Shared,
    Tcp,
}

/// Evaluates `$work` with `$wire` bound to the link's wire, of whichever type that is. With no wire it gives `$otherwise`.
macro_rules! on_wire {
    ($link:expr, |$wire:ident| $work:expr, $otherwise:expr) => {
        match $link {
            Link::Shared($wire) => $work,
            Link::Tcp($wire) => $work,
            Link::Unconnected | Link::Stopped => $otherwise,
        }
    };
}

#[repr(u8)]
#[expect(clippy::large_enum_variant, reason = "a box would lengthen the path of every message")]
pub enum Protocol {
    Reliable(Connection),
    Datagrams(Carrier),
}

impl Protocol {
    #[inline(always)]
    fn turn(&mut self, wire: &mut impl Wire, polled: bool) -> Outcome<Turn> {
        match self {
            Reliable(connection) => connection.turn(wire, polled),
            Datagrams(carrier) => carrier.turn(wire),
        }
    }
}

struct State {
    link: Link,
    protocol: Protocol,
    peer: Address,
    /// The last poll found nothing to do.
    was_idle: bool,
    /// Another link can take this one's place, so its failure is no news for the user.
    is_spare: bool,
    /// An RDMA device has the connection's data, and its record.
    is_control: bool,
}

pub struct Channel {
    state: Lock<State>,
    /// Its place in the table and on the doorbell, which a later channel may get.
    pub index: u16,
    pub number: u32,
    owner: Owner,
    status: Status,
    reactor: Arc<Reactor>,
}

impl Channel {
    pub fn new(protocol: Protocol, index: usize, owner: Owner, status: Status, reactor: Arc<Reactor>) -> Self {
        let number = if let Reliable(connection) = &protocol { connection.queues.number() } else { 0 };
        let state = State {
            link: Link::Unconnected,
            protocol,
            peer: Address::default(),
            was_idle: false,
            is_spare: false,
            is_control: false,
        };
        Self { state: Lock::new(state), index: index as u16, number, owner, status, reactor }
    }

    pub fn set_spare(&self, is_spare: bool) {
        self.state.lock().is_spare = is_spare;
    }

    pub fn set_send_queue(&self, queue: SendQueue) {
        if let Reliable(connection) = &mut self.state.lock().protocol {
            connection.set_send_queue(queue);
        }
    }

    /// It comes before the wire. Gives the receives that have been posted.
    pub fn keep_for_control(&self) -> ReceiveQueue {
        let mut state = self.state.lock();
        state.is_control = true;
        let Reliable(connection) = &mut state.protocol else { return ReceiveQueue::default() };
        std::mem::take(&mut connection.queues.receives.own)
    }

    pub fn is_control(&self) -> bool {
        self.state.lock().is_control
    }

    pub fn attach(&self, link: Link, peer: Address) -> io::Result<()> {
        let mut state = self.state.lock();
        if let Reliable(connection) = &mut state.protocol {
            if let Link::Shared(wire) = &link
                && let Err(error) = connection.queues.keys.add_exposure(wire.rendezvous.clone())
            {
                self.reactor.sockets.remove(&wire.socket);
                return Err(error.into());
            }
            connection.announce_receives();
        }
        if !state.is_control {
            self.publish(&link, matches!(state.protocol, Datagrams(_)));
        }
        state.link = link;
        state.peer = peer;
        if let Link::Tcp(TcpWire { streams: Some(streams), .. }) = &mut state.link {
            streams.follow_trial();
        }
        Ok(())
    }

    pub fn join(&self, join: Join, socket: Stream) -> io::Result<()> {
        let Link::Tcp(wire) = &mut self.state.lock().link else { return Err(io::ErrorKind::NotFound.into()) };
        wire.join(join, socket)
    }

    /// The first call for a stripe of further streams, if the channel wants one.
    pub fn take_call(&self) -> Option<(Callback, Join)> {
        let Link::Tcp(wire) = &mut self.state.lock().link else { return None };
        wire.streams.as_mut()?.take_call()
    }

    /// A datagram endpoint's routes share its record, which says TCP if any of them takes that.
    fn publish(&self, link: &Link, is_route: bool) {
        let end = |process: u32, channel: u16| u64::from(process) << 16 | u64::from(channel);
        let (way, (local, remote)) = match link {
            Link::Shared(wire) => {
                let peer = wire.peer();
                (path::SHM, (end(std::process::id(), self.index), end(peer.process.0 as u32, peer.channel)))
            }
            Link::Tcp(wire) => (path::TCP, wire.ends()),
            Link::Unconnected | Link::Stopped => return,
        };
        self.status.path.set(if is_route { way.max(self.status.path.get()) } else { way });
        if !is_route {
            self.status.local_end.set(local);
            self.status.remote_end.set(remote);
        }
    }

    /// A short message through shared memory costs as much in instructions as on its way, so its post is in line.
    /// The request is made where it is used, and then stays in registers.
    ///
    /// Returns whether some of the request is still in this process.
    #[inline(always)]
    pub fn post<'a>(&self, length: u32, request: impl Fn() -> NewRequest<'a>) -> bool {
        let mut state = self.state.lock();
        if let State { link: Link::Shared(wire), protocol: Reliable(connection), .. } = &mut *state
            && length.wrapping_sub(1) < SharedWire::SHORT
            && connection.is_inline(length)
        {
            let is_behind = connection.post(wire, request()).map(|()| connection.is_behind(wire));
            return self.unless_failed(&mut state, is_behind);
        }
        self.post_any(state, request())
    }

    #[inline(never)]
    fn post_any(&self, mut state: Guard<State>, request: NewRequest) -> bool {
        let State { link, protocol: Reliable(connection), .. } = &mut *state else { return false };
        let is_behind = on_wire!(link, |wire| connection.post(wire, request).map(|()| connection.is_behind(wire)), {
            connection.enqueue(request);
            self.transmit(state);
            return false;
        });
        self.unless_failed(&mut state, is_behind)
    }

    /// Runs `progress` until what was posted has left the process.
    #[cold]
    #[inline(never)]
    pub fn drain(&self, progress: impl Fn()) {
        let push = || {
            progress();
            self.turn(false);
            let State { link, protocol: Reliable(connection), .. } = &mut *self.state.lock() else { return 0 };
            on_wire!(link, |wire| connection.unsent(wire), 0)
        };
        if !drain(push)
            && let Reliable(connection) = &mut self.state.lock().protocol
        {
            connection.note_stall();
        }
    }

    pub fn held(&self) -> u64 {
        let State { link, protocol: Reliable(connection), .. } = &mut *self.state.lock() else { return 0 };
        on_wire!(link, |wire| connection.held(wire), 0)
    }

    #[inline(always)]
    pub fn post_receive(&self, id: u64, segments: &[Segment]) {
        let mut state = self.state.lock();
        let State { link, protocol: Reliable(connection), .. } = &mut *state else { return };
        connection.queues.receives.own.push(id, segments);
        if matches!(link, Link::Stopped) || connection.retry_receive() {
            self.transmit(state);
        }
    }

    /// A datagram to a peer that is gone is lost.
    pub fn send_datagram(&self, queue_number: u32, segments: Segments, length: u32) {
        let mut state = self.state.lock();
        let State { link, protocol: Datagrams(carrier), .. } = &mut *state else { return };
        let outcome = on_wire!(link, |wire| carrier.post(wire, queue_number, segments, length), return);
        self.unless_failed(&mut state, outcome);
    }

    /// Returns whether the channel is finished. If not, it retires itself when it is.
    pub fn free_route(&self) -> bool {
        let mut state = self.state.lock();
        let State { link: Link::Shared(_) | Link::Tcp(_), protocol: Datagrams(carrier), .. } = &mut *state else {
            return true;
        };
        carrier.free();
        self.transmit(state);
        false
    }

    #[inline(never)]
    fn transmit(&self, mut state: Guard<State>) {
        let State { link, protocol, .. } = &mut *state;
        let outcome = match protocol {
            Reliable(connection) if matches!(link, Link::Stopped) => return connection.flush(),
            Reliable(connection) => on_wire!(link, |wire| connection.transmit(wire), return),
            Datagrams(carrier) => on_wire!(link, |wire| carrier.transmit(wire), return),
        };
        self.unless_failed(&mut state, outcome);
    }

    /// Moves the channel's traffic. With `polled`, the engine promises another turn soon.
    #[inline(never)]
    pub fn turn(&self, polled: bool) -> Turn {
        let mut state = self.state.lock();
        let turn = state.turn(polled);
        self.unless_failed(&mut state, turn)
    }

    /// A turn of a ring that is polled again and again, if there is anything to do. Returns its steps.
    #[inline(always)]
    pub fn poll(&self) -> u32 {
        let mut state = self.state.lock();
        let is_idle = state.is_idle();
        let steps = if is_idle { 0 } else { self.poll_busy(&mut state) };
        state.was_idle = is_idle;
        steps
    }

    #[inline(never)]
    fn poll_busy(&self, state: &mut State) -> u32 {
        let turn = match &mut *state {
            State { link: Link::Shared(wire), protocol: Reliable(connection), was_idle, .. } => {
                connection.turn_after(wire, *was_idle)
            }
            other => other.turn(true),
        };
        self.unless_failed(state, turn).steps
    }

    /// Gives a turn to a channel whose requests are under way, with no wait for its lock. Returns a measure of what is
    /// left of them.
    #[cfg(unix)]
    pub fn push_requests(&self) -> u64 {
        let Some(mut state) = self.state.try_lock() else { return 1 };
        let State { link, protocol: Reliable(connection), .. } = &mut *state else { return 0 };
        let left = on_wire!(link, |wire| connection.unacknowledged(wire), 0);
        if left > 0 {
            let turn = state.turn(false);
            self.unless_failed(&mut state, turn);
        }
        left
    }

    pub fn check_liveness(&self, outage: Duration) {
        let mut state = self.state.lock();
        if let Link::Tcp(wire) = &mut state.link
            && wire.is_gone(outage)
        {
            self.fail(&mut state, Fault::Gone);
        }
    }

    pub fn peer_may_run(&self) -> bool {
        let State { link, protocol: Reliable(connection), .. } = &mut *self.state.lock() else { return true };
        on_wire!(link, |wire| connection.ping(wire), true)
    }

    pub fn path(&self) -> Option<Path> {
        match self.state.lock().link {
            Link::Shared(_) => Some(Path::Shared),
            Link::Tcp(_) => Some(Path::Tcp),
            Link::Unconnected | Link::Stopped => None,
        }
    }

    /// What must be ready before a turn has anything to do.
    pub fn probe(&self) -> Probe {
        match &*self.state.lock() {
            State { protocol: Reliable(connection), .. } if connection.owes_ack() => Probe::READY,
            State { link: Link::Tcp(wire), .. } => wire.probe(),
            _ => Probe::READY,
        }
    }

    pub fn set_watched(&self, watched: bool) {
        let mut state = self.state.lock();
        match &mut state.link {
            Link::Shared(wire) => wire.set_watched(watched),
            Link::Tcp(wire) => {
                let outcome = wire.set_watched(watched);
                self.unless_failed(&mut state, outcome);
            }
            Link::Unconnected | Link::Stopped => {}
        }
    }

    /// The socket beside a ring is readable: that is a wake-up, or the peer's end.
    pub fn drain_socket(&self) {
        let mut state = self.state.lock();
        let Link::Shared(wire) = &state.link else { return };
        if net::drain(&wire.socket) {
            return;
        }
        // What the peer wrote before it went still lands.
        let fault = state.empty_ring().err().unwrap_or(Fault::Closed);
        self.fail(&mut state, fault);
    }

    /// Stops at the core's wish.
    pub fn halt(&self) {
        let mut state = self.state.lock();
        // The turn takes in the acknowledgements that have already come.
        let fault = state.turn(false).err();
        self.stop(&mut state, fault);
    }

    /// Gives the outcome's value, or stops the channel at its fault and gives the default.
    #[inline(always)]
    fn unless_failed<V: Default>(&self, state: &mut State, outcome: Outcome<V>) -> V {
        outcome.unwrap_or_else(|fault| {
            self.fail(state, fault);
            V::default()
        })
    }

    #[cold]
    #[inline(never)]
    fn fail(&self, state: &mut State, fault: Fault) {
        self.stop(state, Some(fault));
        let notice = if fault == Fault::Closed { Notice::PeerClosed } else { Notice::QueuePairFailed };
        match &state.protocol {
            Reliable(_) => self.reactor.notices.push(notice(self.owner, self.number)),
            Datagrams(carrier) if carrier.freed_here => self.reactor.retire(self.index),
            Datagrams(_) => {}
        }
    }

    fn stop(&self, state: &mut State, fault: Option<Fault>) {
        if let Some(fault) = fault {
            self.explain(fault, state);
        }
        let mut connection = if let Reliable(connection) = &mut state.protocol { Some(connection) } else { None };
        match std::mem::replace(&mut state.link, Link::Stopped) {
            Link::Shared(wire) => {
                let done = wire.close();
                if let Some(connection) = &mut connection {
                    connection.queues.keys.remove_exposure();
                    // The count is the peer's, and if it is wrong those requests are flushed instead.
                    let _ = connection.acknowledge(done);
                }
                self.reactor.sockets.remove(&wire.socket);
            }
            Link::Tcp(mut wire) => {
                let peer_listens = matches!(fault, None | Some(Fault::RequestFailed | Fault::Refused(_)));
                if peer_listens && let Some(connection) = &mut connection {
                    connection.say_goodbye(&mut wire);
                }
                self.reactor.close_tcp(wire.into_socket(), peer_listens);
            }
            Link::Unconnected | Link::Stopped => {}
        }
        if let Some(connection) = connection {
            connection.flush();
        }
    }

    fn explain(&self, fault: Fault, State { peer, is_spare, .. }: &State) {
        let broken = |cause: std::fmt::Arguments| {
            trace!(failure_bits(*is_spare, trace::ERROR), "the connection to {peer} is broken: {cause}");
            self.status.last_error.set(cause);
        };
        match fault {
            Fault::Closed => trace!(trace::CM, "{peer} hung up"),
            // The core says why when it meets the completion.
            Fault::RequestFailed => {}
            Fault::Gone => broken(format_args!(
                "its host has not answered for {} ms (DAPL_SOFT_TIMEOUT_MS); check that the host and the link are up",
                settings::SOFT_TIMEOUT_MS.value()
            )),
            Fault::Refused(_) | Fault::Violation(_) | Fault::Os(_) => broken(format_args!("{fault}")),
        }
    }
}

impl Starved for Channel {
    fn retry_receive(&self) {
        let mut state = self.state.lock();
        let State { link, protocol: Reliable(connection), .. } = &mut *state else { return };
        connection.queues.receives.is_waiting = false;
        if !matches!(link, Link::Stopped) && connection.retry_receive() {
            self.transmit(state);
        }
    }
}

impl State {
    #[inline(always)]
    fn is_idle(&self) -> bool {
        matches!(self, Self { link: Link::Shared(wire), protocol: Reliable(it), .. } if !wire.has_input() && it.is_idle())
    }

    #[inline(never)]
    fn turn(&mut self, polled: bool) -> Outcome<Turn> {
        match &mut self.link {
            Link::Shared(wire) => self.protocol.turn(wire, polled),
            Link::Tcp(wire) => {
                wire.start_turn(polled);
                wire.with_common_inbox(|wire| self.protocol.turn(wire, polled))
            }
            Link::Unconnected | Link::Stopped => Ok(Turn::default()),
        }
    }

    fn empty_ring(&mut self) -> Outcome {
        for _ in 0..MOST_LAST_TURNS {
            if !self.turn(false)?.unfinished {
                break;
            }
        }
        Ok(())
    }
}
