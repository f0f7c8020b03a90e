//! A queue pair: a connection's protocol state, its pipe once it has one, and how it ends.

use std::io;
use std::sync::Arc;

use Protocol::{Datagrams, Reliable};
use dapl_core::Address;
use dapl_core::os::{Guard, Lock};
use dapl_core::transport::{Notice, Owner, Segment};
use dat_api::{settings, trace};

use crate::datagram::Carrier;
use crate::engine::Outside;
use crate::protocol::pipe::{Fault, Outcome, Pipe};
use crate::protocol::{Connection, NewRequest, Turn};
use crate::receives::Receives;
use crate::shm::SharedPipe;
use crate::sockets;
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
}

pub struct Channel {
    state: Lock<State>,
    /// Its place at the engine and on the bell, which a later channel may get.
    pub index: u16,
    pub number: u32,
    owner: Owner,
    outside: Arc<Outside>,
}

impl Channel {
    pub fn new(protocol: Protocol, index: u16, number: u32, owner: Owner, outside: Arc<Outside>) -> Self {
        let state = Lock::new(State { link: Link::Unconnected, protocol, peer: Address::default() });
        Self { state, index, number, owner, outside }
    }

    pub fn attach(&self, link: Link, peer: Address) {
        let mut state = self.state.lock();
        (state.link, state.peer) = (link, peer);
    }

    #[inline(always)]
    pub fn post(&self, request: NewRequest) {
        let mut state = self.state.lock();
        if let State { link: Link::Shared(pipe), protocol: Reliable(connection), .. } = &mut *state
            && connection.post_express::<true>(pipe, &request)
        {
            return;
        }
        self.post_in_general(state, request);
    }

    #[inline(never)]
    fn post_in_general(&self, mut state: Guard<State>, request: NewRequest) {
        if let State { link: Link::Shared(pipe), protocol: Reliable(connection), .. } = &mut *state
            && connection.post_express::<false>(pipe, &request)
        {
            return;
        }
        if let Reliable(connection) = &mut state.protocol {
            connection.queue_request(&request);
        }
        self.transmit(state);
    }

    #[inline(always)]
    pub fn post_receive(&self, id: u64, segments: &[Segment]) {
        let mut state = self.state.lock();
        let State { link, protocol: Reliable(connection), .. } = &mut *state else { return };
        if let Receives::Own(queue) = &mut connection.receives {
            queue.push(id, segments);
        }
        if matches!(link, Link::Stopped) || connection.retry_receive() {
            self.transmit(state);
        }
    }

    /// A shared queue has a receive. Returns whether this channel took it.
    pub fn retry_receive(&self) -> bool {
        let mut state = self.state.lock();
        let State { link, protocol: Reliable(connection), .. } = &mut *state else { return false };
        let took = !matches!(link, Link::Stopped) && connection.retry_receive();
        if took {
            self.transmit(state);
        }
        took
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
        if let Err(fault) = outcome {
            self.fail(&mut state, fault);
        }
    }

    /// Moves the channel's traffic. With `patient`, the engine promises another turn soon.
    pub fn turn(&self, patient: bool) -> Turn {
        self.finish_turn(self.state.lock(), patient)
    }

    /// A patient turn, for a shared pipe that is polled again and again. Returns the number of steps.
    #[inline(always)]
    pub fn poll(&self) -> u32 {
        let mut state = self.state.lock();
        let State { link: Link::Shared(pipe), protocol: Reliable(connection), .. } = &mut *state else {
            return self.finish_turn(state, true).steps;
        };
        if !connection.only_listens() {
            self.finish_turn(state, true).steps
        } else if pipe.has_frame() {
            self.take::<true>(state)
        } else if pipe.has_offer() {
            self.finish_turn(state, true).steps
        } else {
            0
        }
    }

    /// Takes the frame that is there by a short cut if it can, and finishes the turn if that is not all.
    #[inline(never)]
    fn take<const IN_SLOT: bool>(&self, mut state: Guard<State>) -> u32 {
        let State { link: Link::Shared(pipe), protocol: Reliable(connection), .. } = &mut *state else { return 0 };
        match connection.take_express::<IN_SLOT>(pipe) {
            Ok(true) => {
                pipe.flush();
                1 + if pipe.has_frame() { self.finish_turn(state, true).steps } else { 0 }
            }
            Ok(false) if IN_SLOT => self.take::<false>(state),
            Ok(false) => self.finish_turn(state, true).steps,
            Err(fault) => {
                self.fail(&mut state, fault);
                0
            }
        }
    }

    #[inline(never)]
    fn finish_turn(&self, mut state: Guard<State>, patient: bool) -> Turn {
        state.turn(patient).unwrap_or_else(|fault| {
            self.fail(&mut state, fault);
            Turn::default()
        })
    }

    pub fn is_tcp(&self) -> bool {
        matches!(self.state.lock().link, Link::Tcp(_))
    }

    /// What `poll` must find before a turn has anything to do, unless it has already.
    pub fn awaited(&self) -> Option<libc::pollfd> {
        match &*self.state.lock() {
            State { protocol: Reliable(connection), .. } if connection.owes_ack() => None,
            State { link: Link::Tcp(pipe), .. } => Some(pipe.interest()),
            _ => None,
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
        if sockets::drain(&pipe.socket) {
            return;
        }
        // What the peer wrote before it went still lands. A ring holds only so many frames.
        let mut turns = (0..1024).map(|_| state.turn(false));
        let fault =
            turns.find_map(|turn| turn.map(|turn| (!turn.unfinished).then_some(Fault::Closed)).unwrap_or_else(Some));
        self.fail(&mut state, fault.unwrap_or(Fault::Closed));
    }

    /// Stops at the core's wish.
    pub fn halt(&self) {
        let mut state = self.state.lock();
        // Takes in the acknowledgements that have already come.
        let fault = state.turn(false).err();
        self.stop(&mut state, fault);
    }

    #[cold]
    fn fail(&self, state: &mut State, fault: Fault) {
        self.stop(state, Some(fault));
        let notice = if fault == Fault::Closed { Notice::PeerClosed } else { Notice::QueuePairFailed };
        match &state.protocol {
            Reliable(_) => self.outside.notices.push(notice(self.owner, self.number)),
            Datagrams(carrier) if carrier.freed_here => self.outside.retire(self.index),
            Datagrams(_) => {}
        }
    }

    fn stop(&self, state: &mut State, fault: Option<Fault>) {
        let State { link, protocol, peer } = state;
        let mut connection = if let Reliable(connection) = protocol { Some(connection) } else { None };
        fault.inspect(|fault| explain(*fault, peer));
        match std::mem::replace(link, Link::Stopped) {
            Link::Shared(pipe) => {
                pipe.close();
                // It is not to be trusted, and if it is wrong those requests are flushed instead.
                connection.iter_mut().for_each(|connection| _ = connection.acknowledge(pipe.last_done()));
                self.outside.forget(&pipe.socket);
            }
            Link::Tcp(mut pipe) => {
                let peer_listens = !matches!(fault, Some(Fault::Closed | Fault::Os(_) | Fault::Violation(_)));
                if peer_listens && let Some(connection) = &mut connection {
                    connection.say_goodbye(&mut pipe);
                }
                self.outside.close_tcp(pipe.into_socket(), peer_listens);
            }
            Link::Unconnected | Link::Stopped => {}
        }
        connection.into_iter().for_each(Connection::flush);
    }
}

impl State {
    fn turn(&mut self, patient: bool) -> Outcome<Turn> {
        if let Link::Tcp(pipe) = &mut self.link {
            pipe.start_turn(patient);
        }
        match (&mut self.link, &mut self.protocol) {
            (Link::Shared(pipe), Reliable(connection)) => connection.turn_shared(pipe, patient),
            (Link::Tcp(pipe), Reliable(connection)) => connection.turn(pipe, patient),
            (Link::Shared(pipe), Datagrams(carrier)) => carrier.turn(pipe),
            (Link::Tcp(pipe), Datagrams(carrier)) => carrier.turn(pipe),
            (Link::Unconnected | Link::Stopped, _) => Ok(Turn::default()),
        }
    }
}

fn explain(fault: Fault, peer: &Address) {
    match fault {
        Fault::Closed => trace!(trace::CM, "{peer} hung up"),
        // The core says why when it meets the completion.
        Fault::RequestFailed => {}
        Fault::Refused(cause) => trace!(trace::ERROR, "the connection to {peer} is broken: {cause}"),
        Fault::Violation(what) => trace!(
            trace::ERROR,
            "the connection to {peer} is broken, since the peer does not keep to the protocol: {what}"
        ),
        Fault::Os(libc::ETIMEDOUT) => trace!(
            trace::ERROR,
            "the connection to {peer} is broken: it took nothing for {} ms (DAPL_SOFT_TIMEOUT_MS); \
             check that the peer runs and that the link is up",
            settings::SOFT_TIMEOUT_MS.value()
        ),
        Fault::Os(errno) => {
            trace!(trace::ERROR, "the connection to {peer} is broken: {}", io::Error::from_raw_os_error(errno))
        }
    }
}
