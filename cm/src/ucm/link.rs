//! One ucm connection or attempt.

use std::time::Instant;

use super::Station;
use super::keepalive::Peer;
use crate::{MAX_PRIVATE_DATA, Message, Op, QueueType};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Active,
    Passive,
}

/// What a message is matched by. The role is part of it because two adapters may each pick the other's qualifier
/// as their own port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub peer: Station,
    pub role: Role,
    pub local_port: u16,
    pub remote_port: u16,
}

impl Key {
    pub fn of(message: &Message, role: Role) -> Self {
        Self {
            peer: Station::sender_of(message),
            role,
            local_port: message.destination_port as u16,
            remote_port: message.source_port as u16,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// The request waits for room in the window.
    Queued,
    Requested,
    /// The reply is with our caller.
    Confirming,
    /// The request is with the consumer.
    Deciding,
    Replied,
    Established,
    /// Our disconnect is unanswered.
    Closing,
    /// Time-wait, repeating our rejection.
    Rejected,
    /// Time-wait after an attempt or a connection that was given up.
    Failed,
    /// Time-wait after a disconnect, or after a datagram peer was resolved.
    Finished,
}

pub(super) struct Link {
    pub key: Key,
    pub state: State,
    /// What we last sent, or are about to.
    pub message: Message,
    /// The peer's if it is one of ours, else 0.
    pub incarnation: u16,
    /// Sends since the peer last showed that it knows of the link.
    pub unanswered: u32,
    pub due: Option<Instant>,
}

impl Link {
    pub fn new(key: Key, state: State, message: Message) -> Self {
        Self { key, state, message, incarnation: 0, unanswered: 0, due: None }
    }

    pub fn peer(&self) -> Peer {
        (self.key.peer, self.incarnation)
    }

    pub fn is_ours(&self) -> bool {
        self.incarnation != 0
    }

    pub fn is_datagram(&self) -> bool {
        self.message.terms.queue.queue_type == QueueType::Datagram
    }

    pub fn is_lingering(&self) -> bool {
        matches!(self.state, State::Rejected | State::Failed | State::Finished)
    }

    /// Makes this the message to send.
    pub fn say(&mut self, op: Op, private_data: &[u8]) {
        self.message.op = op;
        self.message.resends = 0;
        self.message.private_data = private_data[..private_data.len().min(MAX_PRIVATE_DATA)].to_vec();
    }
}
