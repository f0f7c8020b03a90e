//! scm: one TCP connection for each DAT connection, and one [`Session`] for each of those.
//!
//! No answer has a deadline here, since its sender may be stopped. The socket fails if the peer is gone.

use crate::message::{LAST_LEGACY_VERSION, LEGACY_HEADER_LENGTH, OLDEST_VERSION, version_and_op};
use crate::{DecodeError, End, HEADER_LENGTH, Message, Op, QueueType, Refusal, Terms, VERSION};

const GOODBYE: [u8; 4] = [0, 0, 0xde, 0xad];
const CONFIRMATION_LENGTH: usize = 4;

/// The TCP port that a qualifier listens on.
pub fn tcp_port(qualifier: u64) -> u16 {
    qualifier.wrapping_add(1000) as u16
}

/// What the owner of the socket does next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Write these bytes in one call: OFED drops a connection on a short read.
    Send(Vec<u8>),
    /// Close the socket and dial again.
    Redial,
    /// Answer with [`Session::accept`], [`Session::reject`] or [`Session::release`].
    Requested(Message),
    /// Ready the queue pair, then call [`Session::confirm`] or [`Session::release`].
    Replied(Message),
    /// On the passive side. A datagram session is over with this.
    Confirmed,
    /// The session is over.
    Ended(End),
    /// The session is over, and never brought a request.
    Stranger(DecodeError),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Dialing,
    Requested,
    Confirming,
    Greeting,
    Deciding,
    Replied,
    Established,
    Closed,
}

#[derive(Debug)]
pub struct Session {
    state: State,
    /// The request, whoever made it, until the connection is made.
    request: Option<Box<Message>>,
    late: bool,
    inbox: Vec<u8>,
}

fn header_length(version: u16) -> usize {
    if version <= LAST_LEGACY_VERSION { LEGACY_HEADER_LENGTH } else { HEADER_LENGTH }
}

fn frame(message: &Message) -> Action {
    Action::Send(message.encode_with_header(header_length(message.version)))
}

/// Reads the message that starts a stream, and returns how many bytes it took. The answer to a legacy request has
/// the legacy header, whichever version it names.
fn unframe(bytes: &[u8], asked_in: u16) -> Result<(Message, usize), DecodeError> {
    let (mut message, length) = Message::decode_header(bytes)?;
    if length > message.max_private_data() {
        return Err(DecodeError::DataLength(length));
    }
    let mut start = header_length(message.version.min(asked_in));
    // OFED's second attempt has the legacy header too, though it says version 9.
    if message.op == Op::Request && message.extension.is_none() && bytes.len() == LEGACY_HEADER_LENGTH + length {
        start = LEGACY_HEADER_LENGTH;
    }
    message.private_data = bytes.get(start..start + length).ok_or(DecodeError::Short)?.to_vec();
    if asked_in <= LAST_LEGACY_VERSION {
        message.terms.mtu = None; // the peer read none from us, so both ends assume one
    }
    Ok((message, start + length))
}

impl Session {
    /// For a socket that is being connected.
    pub fn dial(terms: Terms, private_data: &[u8]) -> Self {
        let request = Message::new(Op::Request, terms, private_data);
        Self { state: State::Dialing, request: Some(request.into()), late: false, inbox: Vec::new() }
    }

    /// For a socket that was just accepted.
    pub fn answer() -> Self {
        Self { state: State::Greeting, request: None, late: false, inbox: Vec::new() }
    }

    pub fn is_dialing(&self) -> bool {
        self.state == State::Dialing
    }

    pub fn is_established(&self) -> bool {
        self.state == State::Established
    }

    pub fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    /// The peer's request, while it awaits an answer.
    pub fn pending_request(&self) -> Option<&Message> {
        self.request.as_deref().filter(|_| self.state == State::Deciding)
    }

    /// The socket is connected from this `sockaddr_in`, which OFED reports as our address.
    pub fn connected(&mut self, endpoint: [u8; 28]) -> Option<Action> {
        let request = self.request.as_mut().filter(|_| self.state == State::Dialing)?;
        request.second_address = endpoint;
        self.state = State::Requested;
        Some(frame(request))
    }

    /// The request went so late that the listener may have dropped us. Then a close says nothing of its version.
    pub fn was_late(&mut self) {
        self.late = true;
    }

    /// Takes bytes from the socket. Call [`Session::poll`] until it gives nothing, acting on each step in between.
    pub fn receive(&mut self, bytes: &[u8]) {
        self.inbox.extend_from_slice(bytes);
    }

    pub fn poll(&mut self) -> Option<Action> {
        if self.inbox.is_empty() {
            return None;
        }
        match self.state {
            State::Dialing | State::Confirming | State::Closed => None,
            State::Greeting => self.read_request(),
            State::Requested => self.read_answer(),
            State::Replied => self.read_confirmation(),
            State::Deciding => self.end(End::Abandoned),
            State::Established => self.end(End::Disconnected),
        }
    }

    fn read_request(&mut self) -> Option<Action> {
        let request = version_and_op(&self.inbox).and_then(|(_, op)| match op {
            Op::Request => unframe(&self.inbox, VERSION),
            other => Err(DecodeError::Op(other as u16)),
        });
        match request {
            Ok((request, length)) => {
                self.inbox.drain(..length);
                self.state = State::Deciding;
                self.request = Some(request.clone().into());
                Some(Action::Requested(request))
            }
            Err(DecodeError::Short) => None,
            Err(error) => self.close(Action::Stranger(error)),
        }
    }

    fn read_answer(&mut self) -> Option<Action> {
        let request = self.request.as_ref()?;
        let (answer, length) = match unframe(&self.inbox, request.version) {
            Err(DecodeError::Short) => return None,
            Err(_) => return self.end(End::Garbled),
            Ok(read) => read,
        };
        match answer.op {
            Op::Reply => {
                self.inbox.drain(..length);
                self.state = State::Confirming;
                Some(Action::Replied(answer))
            }
            Op::Reject => self.end(End::Rejected(answer.private_data)),
            Op::Refuse => self.end(End::Refused),
            _ => self.end(End::Garbled),
        }
    }

    fn read_confirmation(&mut self) -> Option<Action> {
        match version_and_op(&self.inbox) {
            Err(DecodeError::Short) => None,
            Ok((_, Op::Confirm)) => {
                self.inbox.drain(..CONFIRMATION_LENGTH);
                self.establish();
                Some(Action::Confirmed)
            }
            _ => self.end(End::Abandoned),
        }
    }

    fn establish(&mut self) {
        let datagram = self.request.take().is_some_and(|request| request.terms.queue.queue_type == QueueType::Datagram);
        self.state = if datagram { State::Closed } else { State::Established };
        self.inbox.shrink_to_fit();
    }

    /// The peer closed the socket, or it failed.
    pub fn hung_up(&mut self) -> Option<Action> {
        match self.state {
            State::Closed => None,
            State::Dialing => self.end(End::Refused),
            State::Requested if self.late && self.inbox.is_empty() => {
                self.state = State::Dialing;
                self.late = false;
                Some(Action::Redial)
            }
            State::Requested => self.try_older_version(),
            State::Greeting => self.close(Action::Stranger(DecodeError::Short)),
            State::Deciding | State::Replied => self.end(End::Abandoned),
            State::Confirming | State::Established => self.end(End::Disconnected),
        }
    }

    /// A legacy listener closes on a request of another length or version, without a word.
    fn try_older_version(&mut self) -> Option<Action> {
        let request = self.request.as_mut()?;
        if request.version == OLDEST_VERSION || !self.inbox.is_empty() {
            return self.end(End::Garbled);
        }
        request.version = LAST_LEGACY_VERSION.min(request.version - 1);
        self.state = State::Dialing;
        Some(Action::Redial)
    }

    /// The listener waits no longer for a request.
    pub fn evict(&mut self) -> Option<Action> {
        if self.state == State::Greeting { self.hung_up() } else { None }
    }

    /// `endpoint` is as for [`Session::connected`].
    pub fn accept(&mut self, terms: Terms, endpoint: [u8; 28], private_data: &[u8]) -> Option<Action> {
        let version = self.pending_request()?.answer_version();
        self.state = State::Replied;
        Some(frame(&Message { version, second_address: endpoint, ..Message::new(Op::Reply, terms, private_data) }))
    }

    /// Ends the session. A bare close would make OFED try again.
    pub fn reject(&mut self, refusal: Refusal) -> Option<Action> {
        let request = self.pending_request()?;
        let (op, private_data) = refusal.op_and_data();
        let echo = Message {
            version: request.answer_version(),
            second_address: request.second_address,
            ..Message::new(op, request.terms, private_data)
        };
        self.close(frame(&echo))
    }

    /// The active side's queue pair is ready. A datagram session is over with this.
    pub fn confirm(&mut self) -> Option<Action> {
        let version = self.request.as_ref().filter(|_| self.state == State::Confirming)?.version;
        self.establish();
        Some(Action::Send([version.to_be_bytes(), (Op::Confirm as u16).to_be_bytes()].concat()))
    }

    /// Ends the session in any state, and gives the last words to send, if any.
    pub fn release(&mut self) -> Option<Action> {
        let last_words = match self.state {
            State::Deciding => self.reject(Refusal::Provider),
            State::Replied | State::Established => Some(Action::Send(GOODBYE.to_vec())),
            _ => None,
        };
        self.state = State::Closed;
        last_words
    }

    fn end(&mut self, end: End) -> Option<Action> {
        self.close(Action::Ended(end))
    }

    fn close(&mut self, last: Action) -> Option<Action> {
        self.state = State::Closed;
        Some(last)
    }
}
