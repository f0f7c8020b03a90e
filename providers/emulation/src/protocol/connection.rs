//! The state of one reliable connection. The other files of this folder each give it the methods of one part.
//!
//! Requests are numbered from the start in each direction, and all counts wrap. A request is *executed* when the responder
//! has carried it out, and *done* when it has also been answered, if it needs an answer. Every frame says how many are done.

use std::collections::VecDeque;

use dapl_core::transport::Received;
use dat_api::*;

use super::credits::Credits;
use super::send_queue::SendQueue;
use crate::frame::{Header, MAX_RESPONSES, OPERANDS, kind};
use crate::queues::Queues;

/// What the peer is to hear of a response that it offered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fetched {
    All = 0,
    /// The response must come again.
    Lost = 1,
}

pub(super) struct Requester {
    pub queue: SendQueue,
    /// The peer drops our requests for now.
    pub is_paused: bool,
    /// The request to start again from, once the frame in progress is out.
    pub resend_from: Option<u32>,
    pub fetched: Option<Fetched>,
    /// Part of the response in progress could not be fetched.
    pub response_lost: bool,
    /// We have asked for an acknowledgement that no request of ours would bring.
    pub has_probed: bool,
}

/// A read or an atomic of the peer's that we have yet to answer.
#[derive(Clone, Copy)]
pub(super) struct Response {
    pub number: u32,
    pub request: Header,
    /// An atomic's result.
    pub old_value: Option<u64>,
    pub sent: u32,
    /// The response goes by rendezvous, so it is finished only when the peer has fetched it.
    pub offered: bool,
}

/// Whether we carry out the peer's requests. `told` says that the peer has been sent word of the state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Intake {
    Open,
    /// Requests are dropped for want of a receive, as after an RNR NAK.
    NotReady {
        told: bool,
    },
    /// Requests are dropped until the peer starts again.
    Restarting {
        told: bool,
    },
    /// A request failed. The peer gets this NAK once the earlier ones are answered, and our user this cause.
    Refusing {
        nak: u32,
        cause: &'static str,
        told: bool,
    },
}

/// As much of a write's first word as has come and is held back.
#[derive(Default)]
pub(super) struct FirstWord {
    pub bytes: [u8; 8],
    pub length: u32,
}

pub(super) struct Responder {
    pub intake: Intake,
    pub executed: u32,
    /// A header of a message that has more to come, and how much has come.
    pub message: Option<(Header, u32)>,
    pub first_word: FirstWord,
    pub operands: [u8; OPERANDS],
    pub responses: VecDeque<Response>,
}

impl Responder {
    #[inline]
    pub fn done(&self) -> u32 {
        self.responses.front().map_or(self.executed, |response| response.number)
    }
}

/// Where an arriving frame's payload goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sink {
    Nowhere,
    Target,
    Receive,
    Operands,
    Response,
}

#[derive(Clone, Copy)]
pub(super) struct Arriving {
    pub header: Header,
    pub sink: Sink,
    /// Where in its message the frame starts.
    pub start: u32,
    /// How much of the frame has come.
    pub read: u32,
}

/// A frame that is partly written.
#[derive(Clone, Copy)]
pub(super) struct Departing {
    pub header: Header,
    pub written: u32,
}

pub struct Connection {
    pub(super) requester: Requester,
    pub(super) responder: Responder,
    pub(super) credits: Credits,
    pub(super) departing: Option<Departing>,
    pub(super) arriving: Option<Arriving>,
    /// Polls for which an acknowledgement that is owed may still wait.
    pub(super) ack_owed: Option<u8>,
    /// A frame has come since the last ping.
    pub(super) has_heard: bool,
    /// The peer took nothing while a post waited, and has not caught up since.
    pub(super) is_stalled: bool,
    pub queues: Queues,
}

impl Connection {
    pub fn new(queue: SendQueue, queues: Queues) -> Self {
        let requester = Requester {
            queue,
            is_paused: false,
            resend_from: None,
            fetched: None,
            response_lost: false,
            has_probed: false,
        };
        let responder = Responder {
            intake: Intake::Open,
            executed: 0,
            message: None,
            first_word: FirstWord::default(),
            operands: [0; _],
            responses: VecDeque::with_capacity(MAX_RESPONSES),
        };
        Self {
            requester,
            responder,
            credits: Credits::default(),
            departing: None,
            arriving: None,
            ack_owed: None,
            has_heard: true,
            is_stalled: false,
            queues,
        }
    }

    /// For a connection that was made with no room for requests. None has been posted.
    pub fn set_send_queue(&mut self, queue: SendQueue) {
        self.requester.queue = queue;
    }

    /// The peer is to hear of the receives that were posted before the connection was made.
    pub fn announce_receives(&mut self) {
        self.ack_owed = self.credits.are_low(&self.queues.receives).then_some(0);
    }

    #[inline(always)]
    pub fn owes_ack(&self) -> bool {
        self.ack_owed.is_some()
    }

    /// Puts what every frame tells the peer into one that is about to start.
    #[inline(always)]
    pub(super) fn stamp(&self, header: Header, done: u32) -> Header {
        // Credit that the peer needs is owed, so a write, which is in a hurry, can otherwise repeat the last count.
        if header.kind == kind::WRITE && !self.owes_ack() {
            return Header { done, credit: self.credits.given, ..header };
        }
        Header { done, credit: self.credits.grant(&self.queues.receives), ..header }
    }

    /// A stamped frame has started.
    #[inline(always)]
    pub(super) fn note_started(&mut self, frame: &Header) {
        self.ack_owed = None;
        self.credits.given = frame.credit;
    }

    #[inline(always)]
    pub(super) fn complete_receive(&mut self, status: DAT_DTO_COMPLETION_STATUS, length: u32, received: Received) {
        if self.queues.complete_receive(status, length, received) {
            self.credits.take();
        }
    }

    /// Completes all that is posted as flushed.
    pub fn flush(&mut self) {
        while let Some(request) = self.requester.queue.pop() {
            self.queues.complete_request(request.id, DAT_DTO_ERR_FLUSHED);
        }
        self.queues.flush_receives();
    }
}

#[cfg(any(test, feature = "harness"))]
impl Connection {
    /// Makes every count start from this value. The peer must do the same.
    pub fn start_counts_at(&mut self, count: u32) {
        self.requester.queue.start_counts_at(count);
        self.responder.executed = count;
        self.credits.start_counts_at(count as u16);
    }

    /// Takes credit that the peer has not given, as when others get a shared queue's last receives first.
    pub fn overdraw(&mut self) {
        self.credits.limit = self.requester.queue.messages.wrapping_add(100);
    }

    pub fn is_paused(&self) -> bool {
        self.requester.is_paused
    }
}
