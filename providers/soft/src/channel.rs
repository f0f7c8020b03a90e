//! A queue pair: a connection's protocol state, its pipe once it has one, and how it ends.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use Protocol::{Datagrams, Reliable};
use dapl_core::connector::failure_bits;
use dapl_core::transport::{Notice, Owner, Segment};
use dapl_core::{Address, Status};
use dapl_emulation::drain::drain;
use dapl_emulation::receives::Starved;
use dapl_os::net::{self, Probe};
use dapl_os::{Guard, Lock};
use dat_api::status::path;
use dat_api::{settings, trace};

use crate::datagram::Carrier;
use crate::pipe::{Fault, Outcome, Pipe, Turn};
use crate::protocol::{Connection, NewRequest};
use crate::reactor::Reactor;
use crate::shm::SharedPipe;
use crate::tcp::TcpPipe;

/// The tag is a plain byte, which is quicker to test than one folded into a pipe.
#[repr(u8)]
pub enum Link {
    /// Requests wait for the pipe.
    Unconnected,
    Shared(SharedPipe),
    Tcp(TcpPipe),
    /// Work is flushed as it is posted.
    Stopped,
}

#[repr(u8)]
#[expect(clippy::large_enum_variant, reason = "a box would lengthen the path of every message")]
pub enum Protocol {
    Reliable(Connection),
    Datagrams(Carrier),
}

struct State {
    link: Link,
    protocol: Protocol,
    peer: Address,
    /// At the last poll.
    was_idle: bool,
    is_spare: bool,
}

pub struct Channel {
    state: Lock<State>,
    /// Its place at the engine and on the doorbell, which a later channel may get.
    pub index: u16,
    pub number: u32,
    owner: Owner,
    status: Status,
    reactor: Arc<Reactor>,
}

impl Channel {
    pub fn new(
        protocol: Protocol,
        index: u16,
        number: u32,
        owner: Owner,
        status: Status,
        reactor: Arc<Reactor>,
    ) -> Self {
        let (link, peer) = (Link::Unconnected, Address::default());
        let state = Lock::new(State { link, protocol, peer, was_idle: false, is_spare: false });
        Self { state, index, number, owner, status, reactor }
    }

    /// Before it is attached.
    pub fn offer_credits(&self) {
        if let Reliable(connection) = &mut self.state.lock().protocol {
            connection.offer_credits();
        }
    }

    pub fn set_spare(&self, is_spare: bool) {
        self.state.lock().is_spare = is_spare;
    }

    pub fn attach(&self, link: Link, peer: Address) -> io::Result<()> {
        let mut state = self.state.lock();
        if let (Link::Shared(pipe), Reliable(connection)) = (&link, &state.protocol) {
            connection.keys.add_exposure(pipe.rendezvous.clone()).inspect_err(|_| self.reactor.forget(&pipe.socket))?;
        }
        self.publish(&link, matches!(state.protocol, Datagrams(_)));
        (state.link, state.peer) = (link, peer);
        Ok(())
    }

    /// A datagram endpoint's routes share its record, which says TCP if any of them takes that.
    fn publish(&self, link: &Link, is_route: bool) {
        let end = |process: u32, channel: u16| u64::from(process) << 16 | u64::from(channel);
        let (way, (local, remote)) = match link {
            Link::Shared(pipe) => {
                let peer = pipe.peer();
                (path::SHM, (end(std::process::id(), self.index), end(peer.process.0 as u32, peer.channel)))
            }
            Link::Tcp(pipe) => (path::TCP, pipe.ends()),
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
    /// Returns whether some of it is still in this process.
    #[inline(always)]
    pub fn post<'a>(&self, length: u32, request: impl Fn() -> NewRequest<'a>) -> bool {
        let mut state = self.state.lock();
        if let State { link: Link::Shared(pipe), protocol: Reliable(connection), .. } = &mut *state
            && length.wrapping_sub(1) < SharedPipe::SHORT
            && connection.requests.is_inline(length)
        {
            let is_behind = connection.post(pipe, request()).map(|()| connection.is_behind(pipe));
            return is_behind.unwrap_or_else(|fault| self.fail(&mut state, fault));
        }
        self.post_any(state, request())
    }

    #[inline(never)]
    fn post_any(&self, mut state: Guard<State>, request: NewRequest) -> bool {
        let State { link, protocol: Reliable(connection), .. } = &mut *state else { return false };
        match link {
            Link::Shared(pipe) => connection.post(pipe, request).map(|()| connection.is_behind(pipe)),
            Link::Tcp(pipe) => connection.post(pipe, request).map(|()| connection.is_behind(pipe)),
            Link::Unconnected | Link::Stopped => {
                connection.requests.push(&request);
                self.transmit(state);
                return false;
            }
        }
        .unwrap_or_else(|fault| self.fail(&mut state, fault))
    }

    /// Runs `progress` until what was posted has left the process. A peer that made one such wait run out is not
    /// waited for again before it has taken something.
    #[cold]
    #[inline(never)]
    pub fn drain(&self, progress: impl Fn()) {
        let push = || {
            progress();
            self.turn(false);
            match &mut *self.state.lock() {
                State { protocol: Reliable(connection), .. } if connection.is_stalled => 0,
                State { link: Link::Shared(pipe), protocol: Reliable(connection), .. } => connection.unsent(pipe),
                State { link: Link::Tcp(pipe), protocol: Reliable(connection), .. } => connection.unsent(pipe),
                _ => 0,
            }
        };
        if !drain(push)
            && let Reliable(connection) = &mut self.state.lock().protocol
        {
            connection.is_stalled = true;
        }
    }

    #[inline(always)]
    pub fn post_receive(&self, id: u64, segments: &[Segment]) {
        let mut state = self.state.lock();
        let State { link, protocol: Reliable(connection), .. } = &mut *state else { return };
        connection.receives.own.push(id, segments);
        if matches!(link, Link::Stopped) || connection.retry_receive() {
            self.transmit(state);
        }
    }

    /// A datagram to a peer that is gone is lost.
    pub fn send_datagram(&self, queue_number: u32, payload: &[u8]) {
        let mut state = self.state.lock();
        if let State { link: Link::Shared(_) | Link::Tcp(_), protocol: Datagrams(carrier), .. } = &mut *state {
            carrier.queue(queue_number, payload);
            self.transmit(state);
        }
    }

    /// Returns whether the channel is finished. If not, it tells the engine when it is.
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
        let outcome = match (link, protocol) {
            (Link::Shared(pipe), Reliable(connection)) => connection.transmit(pipe),
            (Link::Tcp(pipe), Reliable(connection)) => connection.transmit(pipe),
            (Link::Shared(pipe), Datagrams(carrier)) => carrier.transmit(pipe),
            (Link::Tcp(pipe), Datagrams(carrier)) => carrier.transmit(pipe),
            (Link::Stopped, Reliable(connection)) => return connection.flush(),
            (Link::Unconnected | Link::Stopped, _) => return,
        };
        outcome.unwrap_or_else(|fault| self.fail(&mut state, fault));
    }

    /// Moves the channel's traffic. With `polled`, the engine promises another turn soon.
    #[inline(never)]
    pub fn turn(&self, polled: bool) -> Turn {
        let mut state = self.state.lock();
        state.turn(polled).unwrap_or_else(|fault| self.fail(&mut state, fault))
    }

    /// A turn of a shared pipe that is polled again and again, if there is anything to do. Returns its steps.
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
            State { link: Link::Shared(pipe), protocol: Reliable(connection), was_idle, .. } => {
                connection.turn_after(pipe, *was_idle)
            }
            other => other.turn(true),
        };
        turn.unwrap_or_else(|fault| self.fail(state, fault)).steps
    }

    /// Gives a turn to a channel whose requests are under way. Returns a measure of what is left of them.
    #[cfg(unix)]
    pub fn push_writes(&self) -> u64 {
        let Some(mut state) = self.state.try_lock() else { return 1 };
        let left = match &mut *state {
            State { link: Link::Shared(pipe), protocol: Reliable(connection), .. } => connection.unacknowledged(pipe),
            State { link: Link::Tcp(pipe), protocol: Reliable(connection), .. } => connection.unacknowledged(pipe),
            _ => 0,
        };
        if left > 0 {
            state.turn(false).unwrap_or_else(|fault| self.fail(&mut state, fault));
        }
        left
    }

    pub fn check_liveness(&self, outage: Duration) {
        let mut state = self.state.lock();
        if let Link::Tcp(pipe) = &mut state.link
            && pipe.is_gone(outage)
        {
            self.fail::<()>(&mut state, Fault::Gone);
        }
    }

    pub fn peer_may_run(&self) -> bool {
        match &mut *self.state.lock() {
            State { link: Link::Shared(pipe), protocol: Reliable(connection), .. } => connection.ping(pipe),
            State { link: Link::Tcp(pipe), protocol: Reliable(connection), .. } => connection.ping(pipe),
            _ => true,
        }
    }

    /// `None` if it has no pipe.
    pub fn is_tcp(&self) -> Option<bool> {
        match self.state.lock().link {
            Link::Shared(_) => Some(false),
            Link::Tcp(_) => Some(true),
            Link::Unconnected | Link::Stopped => None,
        }
    }

    /// What must be ready before a turn has anything to do.
    pub fn probe(&self) -> Probe {
        match &*self.state.lock() {
            State { protocol: Reliable(connection), .. } if connection.owes_ack() => Probe::READY,
            State { link: Link::Tcp(pipe), .. } => pipe.probe(),
            _ => Probe::READY,
        }
    }

    pub fn set_watched(&self, watched: bool) {
        let mut state = self.state.lock();
        match &mut state.link {
            Link::Shared(pipe) => pipe.set_watched(watched),
            Link::Tcp(pipe) => pipe.set_watched(watched).unwrap_or_else(|fault| self.fail(&mut state, fault)),
            Link::Unconnected | Link::Stopped => {}
        }
    }

    /// The socket of a shared pipe is readable: a wake-up, or the peer's end.
    pub fn hear_socket(&self) {
        let mut state = self.state.lock();
        let Link::Shared(pipe) = &state.link else { return };
        if net::drain(&pipe.socket) {
            return;
        }
        // What the peer wrote before it went still lands. A ring holds only so many frames.
        let mut turns = (0..1024).map(|_| state.turn(false));
        let fault =
            turns.find_map(|turn| turn.map(|turn| (!turn.unfinished).then_some(Fault::Closed)).unwrap_or_else(Some));
        self.fail::<()>(&mut state, fault.unwrap_or(Fault::Closed));
    }

    /// Stops at the core's wish.
    pub fn halt(&self) {
        let mut state = self.state.lock();
        // Takes in the acknowledgements that have already come.
        let fault = state.turn(false).err();
        self.stop(&mut state, fault);
    }

    #[cold]
    fn fail<Nothing: Default>(&self, state: &mut State, fault: Fault) -> Nothing {
        self.stop(state, Some(fault));
        let notice = if fault == Fault::Closed { Notice::PeerClosed } else { Notice::QueuePairFailed };
        match &state.protocol {
            Reliable(_) => self.reactor.notices.push(notice(self.owner, self.number)),
            Datagrams(carrier) if carrier.freed_here => self.reactor.retire(self.index),
            Datagrams(_) => {}
        }
        Nothing::default()
    }

    fn stop(&self, state: &mut State, fault: Option<Fault>) {
        let State { link, protocol, peer, is_spare, .. } = state;
        let mut connection = if let Reliable(connection) = protocol { Some(connection) } else { None };
        fault.inspect(|fault| explain(*fault, peer, *is_spare, &self.status));
        match std::mem::replace(link, Link::Stopped) {
            Link::Shared(pipe) => {
                let done = pipe.close();
                if let Some(connection) = &mut connection {
                    connection.keys.remove_exposure();
                    // It is not to be trusted, and if it is wrong those requests are flushed instead.
                    let _ = connection.acknowledge(done);
                }
                self.reactor.forget(&pipe.socket);
            }
            Link::Tcp(mut pipe) => {
                let peer_listens =
                    !matches!(fault, Some(Fault::Closed | Fault::Gone | Fault::Os(_) | Fault::Violation(_)));
                if peer_listens && let Some(connection) = &mut connection {
                    connection.say_goodbye(&mut pipe);
                }
                self.reactor.close_tcp(pipe.into_socket(), peer_listens);
            }
            Link::Unconnected | Link::Stopped => {}
        }
        connection.into_iter().for_each(Connection::flush);
    }
}

impl Starved for Channel {
    fn retry_receive(&self) {
        let mut state = self.state.lock();
        let State { link, protocol: Reliable(connection), .. } = &mut *state else { return };
        connection.receives.is_waiting = false;
        if !matches!(link, Link::Stopped) && connection.retry_receive() {
            self.transmit(state);
        }
    }
}

impl State {
    #[inline(always)]
    fn is_idle(&self) -> bool {
        matches!(self, Self { link: Link::Shared(pipe), protocol: Reliable(it), .. } if !pipe.has_input() && it.is_idle())
    }

    #[inline(never)]
    fn turn(&mut self, polled: bool) -> Outcome<Turn> {
        if let Link::Tcp(pipe) = &mut self.link {
            pipe.start_turn(polled);
        }
        match (&mut self.link, &mut self.protocol) {
            (Link::Shared(pipe), Reliable(connection)) => connection.turn(pipe, polled),
            (Link::Tcp(pipe), Reliable(connection)) => connection.turn(pipe, polled),
            (Link::Shared(pipe), Datagrams(carrier)) => carrier.turn(pipe),
            (Link::Tcp(pipe), Datagrams(carrier)) => carrier.turn(pipe),
            (Link::Unconnected | Link::Stopped, _) => Ok(Turn::default()),
        }
    }
}

fn explain(fault: Fault, peer: &Address, is_spare: bool, status: &Status) {
    let broken = |link: &str, cause: std::fmt::Arguments| {
        trace!(failure_bits(is_spare, trace::ERROR), "the connection to {peer} is broken{link} {cause}");
        status.last_error.set(cause);
    };
    match fault {
        Fault::Closed => trace!(trace::CM, "{peer} hung up"),
        // The core says why when it meets the completion.
        Fault::RequestFailed => {}
        Fault::Refused(cause) => broken(":", format_args!("{cause}")),
        Fault::Violation(what) => broken(", since", format_args!("the peer does not keep to the protocol: {what}")),
        Fault::Gone => broken(
            ":",
            format_args!(
                "its host has not answered for {} ms (DAPL_SOFT_TIMEOUT_MS); check that the host and the link are up",
                settings::SOFT_TIMEOUT_MS.value()
            ),
        ),
        Fault::Os(errno) => broken(":", format_args!("{}", io::Error::from_raw_os_error(errno))),
    }
}
