//! The state of one reliable connection.

use std::collections::VecDeque;
use std::sync::Arc;

use dapl_core::Status;
use dapl_core::transport::Received;
use dapl_emulation::completions::CompletionQueue;
use dapl_emulation::keys::KeyCache;
use dapl_emulation::receives::Receives;
use dat_api::*;

use super::credits::Credits;
use super::requests::Requests;
use crate::frame::{Header, MAX_RESPONSES, NO_ACCESS, OPERANDS, kind};
use crate::pipe::Fault;

pub(super) const READ_REVOKED: &str = "a read's region was freed before the read was answered";

/// Polls for which new credit waits, in the hope that a message will carry it.
const CREDIT_PATIENCE: u8 = 2;

/// A read or an atomic of the peer's that we have yet to answer.
#[derive(Clone, Copy)]
pub(super) struct Response {
    pub(super) number: u32,
    pub(super) request: Header,
    /// An atomic's result.
    pub(super) old_value: Option<u64>,
    pub(super) sent: u32,
    /// It goes by rendezvous, so it is finished only when the peer has fetched it.
    pub(super) offered: bool,
}

/// Whether we carry out the peer's requests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Intake {
    Open,
    /// Dropping them for want of a receive.
    Starved {
        told: bool,
    },
    /// Dropping them until the peer starts again.
    Restarting {
        told: bool,
    },
    /// One failed. That is said, with this reason and this cause, once the earlier ones are answered.
    Refusing {
        reason: u32,
        cause: &'static str,
        told: bool,
    },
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
    pub(super) header: Header,
    pub(super) sink: Sink,
    /// Where in its message the frame starts, and how much of the frame has come.
    pub(super) start: u32,
    pub(super) read: u32,
}

/// As much of a write's first word as has come and is held back.
#[derive(Default)]
pub(super) struct Head {
    pub(super) bytes: [u8; 8],
    pub(super) length: u32,
}

pub struct Connection {
    pub requests: Requests,
    /// A frame that is partly written, and how much of it is.
    pub(super) departing: Option<(Header, u32)>,
    /// The peer drops our requests for now.
    pub(super) paused: bool,
    /// Where to start again, once the frame in progress is out.
    pub(super) resend_from: Option<u32>,
    /// What to tell the peer about an offered response: whether it must come again.
    pub(super) fetched: Option<bool>,
    /// Part of the response in progress could not be fetched.
    pub(super) response_lost: bool,
    /// We have asked for an acknowledgement that no request of ours would bring.
    pub(super) probed: bool,
    /// A frame has come since the last ping.
    pub(super) heard: bool,
    /// The peer took nothing while a post waited, and has taken nothing since.
    pub is_stalled: bool,
    pub(super) credits: Credits,

    pub(super) arriving: Option<Arriving>,
    pub(super) intake: Intake,
    /// The peer's requests that we have carried out.
    pub(super) executed: u32,
    /// A header of a message that has more to come, and how much has come.
    pub(super) message: Option<(Header, u32)>,
    pub(super) head: Head,
    pub(super) operands: [u8; OPERANDS],
    pub(super) responses: VecDeque<Response>,
    /// Polls for which an acknowledgement that is owed may still wait.
    pub(super) ack_owed: Option<u8>,

    pub receives: Receives,
    pub keys: KeyCache,
    pub(super) status: Status,
    queue_number: u32,
    request_completions: Arc<CompletionQueue>,
    receive_completions: Arc<CompletionQueue>,
}

impl Connection {
    pub fn new(
        requests: Requests,
        receives: Receives,
        keys: KeyCache,
        status: Status,
        queue_number: u32,
        [request_completions, receive_completions]: [Arc<CompletionQueue>; 2],
    ) -> Self {
        Self {
            requests,
            departing: None,
            paused: false,
            resend_from: None,
            fetched: None,
            response_lost: false,
            probed: false,
            heard: true,
            is_stalled: false,
            credits: Credits::default(),
            arriving: None,
            intake: Intake::Open,
            executed: 0,
            message: None,
            head: Head::default(),
            operands: [0; _],
            responses: VecDeque::with_capacity(MAX_RESPONSES),
            ack_owed: None,
            receives,
            keys,
            status,
            queue_number,
            request_completions,
            receive_completions,
        }
    }

    /// The peer is to hear of the receives that were posted before the connection was made.
    pub fn offer_credits(&mut self) {
        self.ack_owed = self.credits.are_low(&self.receives).then_some(0);
    }

    /// Puts what every frame tells the peer into one that is about to start.
    #[inline(always)]
    pub(super) fn stamp(&self, header: Header, done: u32) -> Header {
        // Credit that the peer needs is owed, so a write, which is in a hurry, can otherwise repeat the last word.
        if header.kind == kind::WRITE && !self.owes_ack() {
            return Header { done, credit: self.credits.given, ..header };
        }
        Header { done, credit: self.credits.grant(&self.receives), ..header }
    }

    /// That frame has started.
    #[inline(always)]
    pub(super) fn told(&mut self, credit: u16) {
        (self.ack_owed, self.credits.given) = (None, credit);
    }

    #[inline(always)]
    pub fn owes_ack(&self) -> bool {
        self.ack_owed.is_some()
    }

    /// The peer's requests that are finished: carried out, and answered if they need an answer.
    #[inline]
    pub(super) fn done(&self) -> u32 {
        self.responses.front().map_or(self.executed, |response| response.number)
    }

    /// A receive may have been posted. Returns whether a waiting message got it, so that there is news to send.
    #[inline]
    pub fn retry_receive(&mut self) -> bool {
        let is_starved = matches!(self.intake, Intake::Starved { .. });
        let fed = (is_starved || self.credits.wanted) && self.receives.hold();
        if fed && is_starved {
            self.intake = Intake::Restarting { told: false };
        } else if fed {
            (self.ack_owed, self.credits.wanted) = (Some(0), false);
        } else if self.ack_owed.is_none() && self.credits.are_low(&self.receives) {
            self.ack_owed = Some(CREDIT_PATIENCE);
        }
        fed
    }

    #[inline(always)]
    pub(super) fn complete_receive(
        &mut self,
        status: DAT_DTO_COMPLETION_STATUS,
        length: u32,
        received: Received,
    ) -> bool {
        let Some(id) = self.receives.own.pop() else { return false };
        self.credits.take();
        self.receive_completions.push(id, status, length, self.queue_number, received);
        true
    }

    #[inline(always)]
    pub(super) fn complete_request(&mut self, id: u64, status: DAT_DTO_COMPLETION_STATUS) {
        let queue_number = self.queue_number;
        self.request_completions.push(id, status, 0, queue_number, Received::Nothing);
    }

    #[cold]
    pub(super) fn refuse(&mut self, reason: u32, cause: &'static str) -> Sink {
        self.intake = Intake::Refusing { reason, cause, told: false };
        // A frame that is still arriving belongs to a later request.
        if let Some(frame) = self.arriving.as_mut().filter(|frame| frame.sink != Sink::Response) {
            frame.sink = Sink::Nowhere;
        }
        Sink::Nowhere
    }

    /// The oldest response can no longer be given, so the connection fails from its request on.
    pub(super) fn refuse_response(&mut self) {
        self.executed = self.done();
        self.responses.clear();
        self.refuse(NO_ACCESS, READ_REVOKED);
    }

    /// Flushes the requests before this one, and fails it.
    #[cold]
    pub(super) fn fail_request(&mut self, number: u32, status: DAT_DTO_COMPLETION_STATUS) -> Fault {
        loop {
            let failing = self.requests.first == number;
            let Some(entry) = self.requests.pop() else { return Fault::RequestFailed };
            self.complete_request(entry.id, if failing { status } else { DAT_DTO_ERR_FLUSHED });
            if failing {
                return Fault::RequestFailed;
            }
        }
    }

    /// Completes all that is posted as flushed. A shared queue keeps what we have not taken from it.
    pub fn flush(&mut self) {
        while let Some(request) = self.requests.pop() {
            self.complete_request(request.id, DAT_DTO_ERR_FLUSHED);
        }
        while self.complete_receive(DAT_DTO_ERR_FLUSHED, 0, Received::Plain) {}
    }
}
