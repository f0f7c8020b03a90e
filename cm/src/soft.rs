//! soft's handshake, as `docs/soft.md` describes it: request, reply, confirmation. One [`Session`] serves one stream.

use std::io;
use std::time::{Duration, Instant};

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Refusal;

const MAGIC: [u8; 8] = *b"DAPLSOFT";
/// Covers the handshake, the frames and the layout of shared memory.
pub const VERSION: u16 = 1;
pub const MAX_PRIVATE_DATA: usize = 256;
pub const MAX_MESSAGE_LENGTH: usize = HEAD + MAX_PRIVATE_DATA;

/// Programs give out their address a moment before they listen, and OFED is slow enough to hide that. So a refused
/// call is made again, after pauses that double from 1 ms: a quarter of a second in all.
const REDIALS: u32 = 8;

const REQUEST: u16 = 1;
const REPLY: u16 = 2;
const CONFIRM: u16 = 3;
const REJECT: u16 = 4;
const REFUSE: u16 = 5;
const ROUTE_REQUEST: u16 = 6;

/// Above the privileged ports, and below those that Linux hands to outgoing connections.
pub fn tcp_port(qualifier: u64) -> u16 {
    1024 + (qualifier % 31744) as u16
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Head {
    magic: [u8; 8],
    version: U16,
    kind: U16,
    length: U16,
    channel: U16,
    qualifier: U64,
    address: [u8; 28],
    queue_number: U32,
}

const HEAD: usize = size_of::<Head>();

/// What a request or a reply says of its sender.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    /// Its place on its doorbell.
    pub channel: u16,
    /// Its IA address. Only a local socket needs it.
    pub address: [u8; 28],
    /// Its datagram queue, if the stream is to be a route.
    pub datagram_queue: Option<u32>,
    pub private_data: Vec<u8>,
}

fn encode(kind: u16, qualifier: u64, terms: &Terms) -> Vec<u8> {
    let head = Head {
        magic: MAGIC,
        version: VERSION.into(),
        kind: kind.into(),
        length: (terms.private_data.len() as u16).into(),
        channel: terms.channel.into(),
        qualifier: qualifier.into(),
        address: terms.address,
        queue_number: terms.datagram_queue.unwrap_or(0).into(),
    };
    [head.as_bytes(), &terms.private_data].concat()
}

/// The answer to a request that is turned down.
pub fn rejection(refusal: Refusal) -> Vec<u8> {
    match refusal {
        Refusal::Consumer(data) => encode(REJECT, 0, &Terms { private_data: data.into(), ..Terms::default() }),
        Refusal::Provider => encode(REFUSE, 0, &Terms::default()),
    }
}

pub fn confirmation() -> Vec<u8> {
    encode(CONFIRM, 0, &Terms::default())
}

#[derive(Debug)]
pub enum Trouble {
    Closed,
    /// Not our protocol.
    Stranger,
    Version(u16),
    /// The request is for another qualifier of the same port.
    Misdirected,
    Os(io::Error),
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => Self::Closed,
            _ => Self::Os(error),
        }
    }
}

/// How far a session had come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Calling,
    Called,
    Accepted,
}

/// What the owner of the stream does next. From `Confirmed` on, the session is over.
#[derive(Debug)]
pub enum Action {
    /// Close the stream. The session's deadline brings a `Dial`.
    Pause,
    Dial,
    /// Answer with [`Session::accept`], or send a [`rejection`] and close.
    Requested(Terms),
    /// Send the [`confirmation`] and close. Frames follow it on the stream.
    Replied(Terms),
    Confirmed,
    Rejected(Vec<u8>),
    Refused,
    Failed(Phase, Trouble),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Dialing,
    Pausing { until: Instant },
    Requested,
    Greeting,
    Deciding,
    Replied { until: Instant },
    Closed,
}

pub struct Session {
    state: State,
    qualifier: u64,
    /// Ours, on the active side.
    terms: Terms,
    refusals: u32,
    inbox: Vec<u8>,
}

impl Session {
    /// For a stream that is being connected.
    pub fn dial(qualifier: u64, terms: Terms) -> Self {
        Self { state: State::Dialing, qualifier, terms, refusals: 0, inbox: Vec::new() }
    }

    /// For a stream that this qualifier's listener has just accepted.
    pub fn answer(qualifier: u64) -> Self {
        Self { state: State::Greeting, ..Self::dial(qualifier, Terms::default()) }
    }

    pub fn qualifier(&self) -> u64 {
        self.qualifier
    }

    pub fn is_dialing(&self) -> bool {
        self.state == State::Dialing
    }

    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    pub fn close(&mut self) {
        self.state = State::Closed;
    }

    /// When to call [`Session::expire`].
    pub fn deadline(&self) -> Option<Instant> {
        if let State::Pausing { until } | State::Replied { until } = self.state { Some(until) } else { None }
    }

    /// What to send on a stream that has connected. Call [`Session::requested`] once it has gone.
    pub fn request(&self) -> Vec<u8> {
        encode(if self.terms.datagram_queue.is_some() { ROUTE_REQUEST } else { REQUEST }, self.qualifier, &self.terms)
    }

    pub fn requested(&mut self) {
        self.state = State::Requested;
    }

    /// Gives the reply to send. The requester must confirm it by that time.
    pub fn accept(&mut self, terms: &Terms, until: Instant) -> Option<Vec<u8>> {
        (self.state == State::Deciding).then(|| {
            self.state = State::Replied { until };
            encode(REPLY, 0, terms)
        })
    }

    /// The most to read now. It is never past a message's end, where frames may follow.
    pub fn wanted(&self) -> usize {
        HEAD + Head::ref_from_prefix(&self.inbox).map_or(0, |(head, _)| usize::from(head.length.get()))
            - self.inbox.len()
    }

    /// Takes no more than [`Session::wanted`]. Trouble goes to [`Session::fail`].
    pub fn receive(&mut self, bytes: &[u8]) -> Result<Option<Action>, Trouble> {
        self.inbox.extend(bytes);
        if !self.inbox.iter().zip(MAGIC).all(|(got, wanted)| *got == wanted) {
            return Err(Trouble::Stranger);
        }
        let Ok((head, data)) = Head::read_from_prefix(&self.inbox) else { return Ok(None) };
        match usize::from(head.length.get()) {
            _ if head.version != VERSION => return Err(Trouble::Version(head.version.get())),
            length if length > MAX_PRIVATE_DATA => return Err(Trouble::Stranger),
            length if length > data.len() => return Ok(None),
            _ => {}
        }
        let is_route = head.kind == ROUTE_REQUEST || self.terms.datagram_queue.is_some();
        let datagram_queue = is_route.then_some(head.queue_number.get());
        let terms =
            Terms { channel: head.channel.get(), address: head.address, datagram_queue, private_data: data.into() };
        self.inbox.clear();
        let (next, action) = match (self.state, head.kind.get()) {
            (State::Greeting, REQUEST | ROUTE_REQUEST) if head.qualifier != self.qualifier => {
                return Err(Trouble::Misdirected);
            }
            (State::Greeting, REQUEST | ROUTE_REQUEST) => (State::Deciding, Action::Requested(terms)),
            (State::Requested, REPLY) => (State::Requested, Action::Replied(terms)),
            (State::Requested, REJECT) => (State::Closed, Action::Rejected(terms.private_data)),
            (State::Requested, REFUSE) => (State::Closed, Action::Refused),
            (State::Replied { .. }, CONFIRM) => (State::Closed, Action::Confirmed),
            _ => return Err(Trouble::Stranger),
        };
        self.state = next;
        Ok(Some(action))
    }

    pub fn fail(&mut self, trouble: Trouble, now: Instant) -> Option<Action> {
        let refused = matches!(&trouble, Trouble::Os(error) if error.kind() == io::ErrorKind::ConnectionRefused);
        let phase = match self.state {
            State::Dialing if refused && self.refusals < REDIALS => {
                self.state = State::Pausing { until: now + Duration::from_millis(1 << self.refusals) };
                self.refusals += 1;
                return Some(Action::Pause);
            }
            State::Dialing | State::Pausing { .. } | State::Requested => Phase::Calling,
            State::Greeting | State::Deciding => Phase::Called,
            State::Replied { .. } => Phase::Accepted,
            State::Closed => return None,
        };
        self.close();
        Some(Action::Failed(phase, trouble))
    }

    pub fn expire(&mut self, now: Instant) -> Option<Action> {
        match self.state {
            State::Pausing { until } if until <= now => {
                self.state = State::Dialing;
                Some(Action::Dial)
            }
            State::Replied { until } if until <= now => self.time_out(now),
            _ => None,
        }
    }

    /// The listener waits no longer for a request.
    pub fn evict(&mut self, now: Instant) -> Option<Action> {
        if self.state == State::Greeting { self.time_out(now) } else { None }
    }

    fn time_out(&mut self, now: Instant) -> Option<Action> {
        self.fail(Trouble::Os(io::ErrorKind::TimedOut.into()), now)
    }
}
