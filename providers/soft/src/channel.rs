//! A queue pair: a connection's protocol state, its pipe once it has one, and how it ends.

use std::io;
use std::sync::Arc;

use dapl_core::Address;
use dapl_core::os::{Guard, Lock};
use dapl_core::transport::{Notice, Owner, Segment};
use dat_api::{settings, trace};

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

struct State {
    link: Link,
    connection: Connection,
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
    pub fn new(connection: Connection, index: u16, number: u32, owner: Owner, outside: Arc<Outside>) -> Self {
        let state = Lock::new(State { link: Link::Unconnected, connection, peer: Address::default() });
        Self { state, index, number, owner, outside }
    }

    pub fn attach(&self, link: Link, peer: Address) {
        let mut state = self.state.lock();
        (state.link, state.peer) = (link, peer);
    }

    #[inline(always)]
    pub fn post(&self, request: NewRequest) {
        let mut state = self.state.lock();
        if let State { link: Link::Shared(pipe), connection, .. } = &mut *state
            && connection.post_express::<true>(pipe, &request)
        {
            return;
        }
        self.post_in_general(state, request);
    }

    #[inline(never)]
    fn post_in_general(&self, mut state: Guard<State>, request: NewRequest) {
        if let State { link: Link::Shared(pipe), connection, .. } = &mut *state
            && connection.post_express::<false>(pipe, &request)
        {
            return;
        }
        state.connection.queue_request(&request);
        self.transmit(state);
    }

    #[inline(always)]
    pub fn post_receive(&self, id: u64, segments: &[Segment]) {
        let mut state = self.state.lock();
        if let Receives::Own(queue) = &mut state.connection.receives {
            queue.push(id, segments);
        }
        if matches!(state.link, Link::Stopped) || state.connection.retry_receive() {
            self.transmit(state);
        }
    }

    /// A shared queue has a receive. Returns whether this channel took it.
    pub fn retry_receive(&self) -> bool {
        let mut state = self.state.lock();
        let took = !matches!(state.link, Link::Stopped) && state.connection.retry_receive();
        if took {
            self.transmit(state);
        }
        took
    }

    #[inline(never)]
    fn transmit(&self, mut state: Guard<State>) {
        let State { link, connection, .. } = &mut *state;
        let outcome = match link {
            Link::Shared(pipe) => connection.transmit(pipe),
            Link::Tcp(pipe) => connection.transmit(pipe),
            Link::Unconnected => return,
            Link::Stopped => return connection.flush(),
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
        let State { link: Link::Shared(pipe), connection, .. } = &mut *state else { return 0 };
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
        let State { link: Link::Shared(pipe), connection, .. } = &mut *state else { return 0 };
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
            State { link: Link::Tcp(pipe), connection, .. } if !connection.owes_ack() => Some(pipe.interest()),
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
        self.outside.notices.push(notice(self.owner, self.number));
    }

    fn stop(&self, state: &mut State, fault: Option<Fault>) {
        let State { link, connection, peer } = state;
        fault.inspect(|fault| explain(*fault, peer));
        match std::mem::replace(link, Link::Stopped) {
            Link::Shared(pipe) => {
                pipe.close();
                // It is not to be trusted, and if it is wrong those requests are flushed instead.
                let _ = connection.acknowledge(pipe.last_done());
                self.outside.forget(&pipe.socket);
            }
            Link::Tcp(mut pipe) => {
                let peer_listens = !matches!(fault, Some(Fault::Closed | Fault::Os(_) | Fault::Violation(_)));
                if peer_listens {
                    connection.say_goodbye(&mut pipe);
                }
                self.outside.close_tcp(pipe.into_socket(), peer_listens);
            }
            Link::Unconnected | Link::Stopped => {}
        }
        connection.flush();
    }
}

impl State {
    fn turn(&mut self, patient: bool) -> Outcome<Turn> {
        match &mut self.link {
            Link::Shared(pipe) => self.connection.turn_shared(pipe, patient),
            Link::Tcp(pipe) => {
                pipe.start_turn(patient);
                self.connection.turn(pipe, patient)
            }
            Link::Unconnected | Link::Stopped => Ok(Turn::default()),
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
