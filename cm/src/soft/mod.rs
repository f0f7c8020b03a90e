//! soft's handshake, as `docs/soft.md` describes it: proofs of the key if there is one, and then request, reply and
//! confirmation. One [`Session`] serves one connection.
//!
//! No answer has a deadline here, since its sender may be stopped. The stream fails if the peer is gone.

mod key;
mod message;

use std::io;
use std::time::{Duration, Instant};

use zerocopy::FromBytes;

use self::key::Prover;
pub use self::key::{Key, Nonce};
use self::message::*;
pub use self::message::{MAX_MESSAGE_LENGTH, MAX_PRIVATE_DATA, Terms, VERSION, confirmation, rejection};

/// Programs give out their address a moment before they listen, and OFED is slow enough to hide that. So a refused
/// call is made again, after pauses that double from 1 ms: a quarter of a second in all.
const REDIALS: u32 = 8;
/// Before a call that the listener has asked for again.
const PAUSE: Duration = Duration::from_millis(10);

/// Above the privileged ports, and below those that Linux hands to outgoing connections.
pub fn tcp_port(qualifier: u64) -> u16 {
    1024 + (qualifier % 31744) as u16
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyFault {
    OnlyHere,
    OnlyThere,
    Differs,
}

#[derive(Debug)]
pub enum Trouble {
    Closed,
    /// Not our protocol.
    Stranger,
    Version(u16),
    /// The request is for another qualifier of the same port.
    Misdirected,
    Key(KeyFault),
    /// The listener waits no longer for the request.
    Overdue,
    Os(io::Error),
}

impl Trouble {
    /// What a listener tells its caller, if that is one of ours.
    pub fn last_words(&self) -> Option<Vec<u8>> {
        Some(refusal(match self {
            Self::Version(_) | Self::Misdirected => 0,
            Self::Key(KeyFault::OnlyHere) => KEY_NEEDED,
            Self::Key(KeyFault::OnlyThere) => NO_KEY_HERE,
            Self::Key(KeyFault::Differs) => WRONG_KEY,
            Self::Overdue => CALL_AGAIN,
            Self::Closed | Self::Stranger | Self::Os(_) => return None,
        }))
    }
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
    Send(Vec<u8>),
    /// Send this, and call [`Session::requested`] once it has gone.
    Request(Vec<u8>),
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
    Pausing {
        until: Instant,
    },
    /// Our nonce is out, and then our proof.
    Hailing,
    Proving,
    Requested,
    /// The caller's nonce is due, and then its proof.
    Locked,
    Challenging,
    Greeting,
    Deciding,
    Replied,
    Closed,
}

pub struct Session {
    state: State,
    qualifier: u64,
    /// Ours, on the active side.
    terms: Terms,
    key: Option<Key>,
    /// The caller's and the listener's.
    nonces: [Nonce; 2],
    refusals: u32,
    inbox: Vec<u8>,
}

impl Session {
    /// For a stream that is being connected.
    pub fn dial(qualifier: u64, terms: Terms, key: Option<Key>) -> Self {
        Self { state: State::Dialing, qualifier, terms, key, nonces: [[0; _]; 2], refusals: 0, inbox: Vec::new() }
    }

    /// For a stream that this qualifier's listener has just accepted.
    pub fn answer(qualifier: u64, key: Option<Key>, nonce: Nonce) -> Self {
        let state = if key.is_some() { State::Locked } else { State::Greeting };
        Self { state, nonces: [[0; _], nonce], ..Self::dial(qualifier, Terms::default(), key) }
    }

    pub fn qualifier(&self) -> u64 {
        self.qualifier
    }

    pub fn is_dialing(&self) -> bool {
        self.state == State::Dialing
    }

    /// Whether a listener has yet to get the request.
    pub fn is_half_open(&self) -> bool {
        matches!(self.state, State::Locked | State::Challenging | State::Greeting)
    }

    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    pub fn close(&mut self) {
        self.state = State::Closed;
    }

    /// When to call [`Session::expire`].
    pub fn deadline(&self) -> Option<Instant> {
        if let State::Pausing { until } = self.state { Some(until) } else { None }
    }

    /// The stream that was being connected is there.
    pub fn connected(&mut self, nonce: Nonce) -> Action {
        if self.key.is_none() {
            return self.request();
        }
        (self.state, self.nonces[0]) = (State::Hailing, nonce);
        Action::Send(carrying(NONCE, self.qualifier, &nonce))
    }

    fn request(&self) -> Action {
        let kind = if self.terms.datagram_queue.is_some() { ROUTE_REQUEST } else { REQUEST };
        Action::Request(encode(kind, self.qualifier, &self.terms))
    }

    pub fn requested(&mut self) {
        self.state = State::Requested;
    }

    /// Gives the reply to send.
    pub fn accept(&mut self, terms: &Terms) -> Option<Vec<u8>> {
        (self.state == State::Deciding).then(|| {
            self.state = State::Replied;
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
        let terms = head.terms(head.kind == ROUTE_REQUEST || self.terms.datagram_queue.is_some(), data);
        self.inbox.clear();
        let (next, action) = self.transition(&head, terms)?;
        self.state = next;
        Ok(Some(action))
    }

    fn transition(&mut self, head: &Head, terms: Terms) -> Result<(State, Action), Trouble> {
        use State::*;
        let nonce = || Nonce::try_from(&terms.private_data[..]).map_err(|_| Trouble::Stranger);
        Ok(match (self.state, head.kind.get()) {
            (Locked | Greeting, NONCE | REQUEST | ROUTE_REQUEST) if head.qualifier != self.qualifier => {
                return Err(Trouble::Misdirected);
            }
            (Locked, REQUEST | ROUTE_REQUEST) => return Err(Trouble::Key(KeyFault::OnlyHere)),
            (Greeting, NONCE) if self.key.is_none() => return Err(Trouble::Key(KeyFault::OnlyThere)),
            (Locked, NONCE) => {
                self.nonces[0] = nonce()?;
                (Challenging, Action::Send(carrying(NONCE, 0, &self.nonces[1])))
            }
            // The caller goes first, so that a stranger gets nothing to try guesses on.
            (Hailing, NONCE) => {
                self.nonces[1] = nonce()?;
                (Proving, self.prove(Prover::Caller))
            }
            (Challenging, PROOF) => {
                self.check(Prover::Caller, &terms).map(|()| (Greeting, self.prove(Prover::Listener)))?
            }
            (Proving, PROOF) => self.check(Prover::Listener, &terms).map(|()| (Proving, self.request()))?,
            (Greeting, REQUEST | ROUTE_REQUEST) => (Deciding, Action::Requested(terms)),
            (Requested, REPLY) => (Requested, Action::Replied(terms)),
            (Requested, REJECT) => (Closed, Action::Rejected(terms.private_data)),
            (Hailing | Proving | Requested, REFUSE) => match head.channel.get() {
                CALL_AGAIN => return Err(Trouble::Overdue),
                KEY_NEEDED => return Err(Trouble::Key(KeyFault::OnlyThere)),
                NO_KEY_HERE => return Err(Trouble::Key(KeyFault::OnlyHere)),
                WRONG_KEY => return Err(Trouble::Key(KeyFault::Differs)),
                _ => (Closed, Action::Refused),
            },
            (Replied, CONFIRM) => (Closed, Action::Confirmed),
            _ => return Err(Trouble::Stranger),
        })
    }

    fn prove(&self, prover: Prover) -> Action {
        let proof = self.key.as_ref().map(|key| key.prove(prover, self.qualifier, &self.nonces));
        Action::Send(carrying(PROOF, 0, &proof.unwrap_or_default()))
    }

    fn check(&self, prover: Prover, proof: &Terms) -> Result<(), Trouble> {
        let key =
            self.key.as_ref().filter(|key| key.accepts(&proof.private_data, prover, self.qualifier, &self.nonces));
        key.map(drop).ok_or(Trouble::Key(KeyFault::Differs))
    }

    pub fn fail(&mut self, mut trouble: Trouble, now: Instant) -> Option<Action> {
        use State::*;
        let refused = matches!(&trouble, Trouble::Os(error) if error.kind() == io::ErrorKind::ConnectionRefused);
        // Until its request is out, a call can be made again and no consumer sees two.
        let is_unheard =
            matches!(self.state, Dialing | Hailing | Proving) && (refused || matches!(trouble, Trouble::Closed));
        if is_unheard && self.refusals < REDIALS {
            self.refusals += 1;
            return self.pause(now + Duration::from_millis(1 << (self.refusals - 1)));
        }
        let phase = match self.state {
            Hailing | Proving | Requested if matches!(trouble, Trouble::Overdue) => return self.pause(now + PAUSE),
            // A release that knows no keys hangs up on a nonce.
            Hailing if is_unheard => {
                trouble = Trouble::Key(KeyFault::OnlyHere);
                Phase::Calling
            }
            Dialing | Pausing { .. } | Hailing | Proving | Requested => Phase::Calling,
            Locked | Challenging | Greeting | Deciding => Phase::Called,
            Replied => Phase::Accepted,
            Closed => return None,
        };
        self.close();
        Some(Action::Failed(phase, trouble))
    }

    fn pause(&mut self, until: Instant) -> Option<Action> {
        self.state = State::Pausing { until };
        self.inbox.clear();
        Some(Action::Pause)
    }

    pub fn expire(&mut self, now: Instant) -> Option<Action> {
        self.deadline().filter(|until| *until <= now).map(|_| {
            self.state = State::Dialing;
            Action::Dial
        })
    }

    /// The listener waits no longer for a request.
    pub fn evict(&mut self, now: Instant) -> Option<Action> {
        if self.is_half_open() { self.fail(Trouble::Overdue, now) } else { None }
    }
}
