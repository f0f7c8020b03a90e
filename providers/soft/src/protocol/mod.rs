//! Reliable connections in software, over any [`Pipe`].
//!
//! The receiving side never stops reading, so two peers that both send cannot block each other. A message that finds
//! no receive is dropped, with all behind it, and asked for again once there is one.

mod express;
pub mod frame;
mod incoming;
mod outgoing;
pub mod pipe;
mod requests;
#[cfg(test)]
pub mod tests;

use std::collections::VecDeque;
use std::sync::Arc;

use dapl_core::transport::{Completion, MAX_SEGMENTS, Received, Segment};
use dat_api::*;
use frame::{Header, MAX_RESPONSES, OPERANDS};
use pipe::{Outcome, Pipe};
pub use requests::{NewRequest, Requests};

use crate::completions::CompletionQueue;
use crate::memory::KeyCache;
use crate::receives::Receives;

/// A read or an atomic of the peer's that we have yet to answer.
#[derive(Clone, Copy)]
struct Response {
    number: u32,
    request: Header,
    /// An atomic's result.
    old_value: Option<u64>,
    sent: u32,
    /// It was lent, so it is finished only when the peer has fetched it.
    lent: bool,
}

/// Whether we carry out the peer's requests.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Intake {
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
enum Sink {
    Nowhere,
    Target,
    Receive,
    Operands,
    Response,
}

#[derive(Clone, Copy)]
struct Arriving {
    header: Header,
    sink: Sink,
    left: u32,
}

/// Where a departing frame's payload comes from.
#[derive(Clone, Copy)]
enum Source {
    Request,
    Response,
}

pub struct Connection {
    /// Nothing is half done or waiting, as of the last `review`.
    clear: bool,
    requests: Requests,
    /// A frame that is partly written, and how much is left of it.
    departing: Option<(Source, u32)>,
    /// The peer drops our requests for now.
    paused: bool,
    /// Where to start again, once the frame in progress is out.
    resend_from: Option<u32>,
    /// What to tell the peer about a lent response: whether it must come again.
    fetched: Option<bool>,
    /// Part of the response in progress could not be fetched.
    response_lost: bool,
    /// We have asked for an acknowledgement that no request of ours would bring.
    probed: bool,

    arriving: Option<Arriving>,
    intake: Intake,
    /// The peer's requests that we have carried out.
    executed: u32,
    /// The first header of a message that has more to come, and how much has come.
    message: Option<Header>,
    message_offset: u32,
    operands: [u8; OPERANDS],
    responses: VecDeque<Response>,
    /// Polls for which an acknowledgement that is owed may still wait.
    ack_owed: Option<u8>,

    pub receives: Receives,
    /// The receive that the next or current message gets.
    receive: Option<u64>,
    receive_segments: Vec<Segment>,

    keys: KeyCache,
    queue_number: u32,
    request_completions: Arc<CompletionQueue>,
    receive_completions: Arc<CompletionQueue>,
}

/// What one turn did.
#[derive(Clone, Copy, Default)]
pub struct Turn {
    /// Frames, or pieces of them, that moved.
    pub steps: u32,
    /// It stopped only to be fair to others.
    pub unfinished: bool,
}

impl Connection {
    pub fn new(
        requests: Requests,
        receives: Receives,
        keys: KeyCache,
        queue_number: u32,
        [request_completions, receive_completions]: [Arc<CompletionQueue>; 2],
    ) -> Self {
        Self {
            clear: true,
            requests,
            departing: None,
            paused: false,
            resend_from: None,
            fetched: None,
            response_lost: false,
            probed: false,
            arriving: None,
            intake: Intake::Open,
            executed: 0,
            message: None,
            message_offset: 0,
            operands: [0; _],
            responses: VecDeque::with_capacity(MAX_RESPONSES),
            ack_owed: None,
            receives,
            receive: None,
            receive_segments: Vec::with_capacity(MAX_SEGMENTS),
            keys,
            queue_number,
            request_completions,
            receive_completions,
        }
    }

    #[inline]
    pub fn queue_request(&mut self, request: &NewRequest) {
        self.requests.push(request);
        self.clear = false;
    }

    /// Takes what has come and sends what can go. With `patient`, somebody will call again soon.
    #[inline(never)]
    pub fn turn<P: Pipe>(&mut self, pipe: &mut P, patient: bool) -> Outcome<Turn> {
        if let Some(polls) = &mut self.ack_owed {
            *polls = polls.saturating_sub(1);
        }
        let mut turn = self.take_in(pipe)?;
        if !patient {
            self.hurry_ack();
        }
        if self.has_output() {
            turn.steps += self.transmit(pipe)?;
        } else {
            pipe.flush();
            self.review();
        }
        Ok(turn)
    }

    pub fn owes_ack(&self) -> bool {
        self.ack_owed.is_some()
    }

    fn hurry_ack(&mut self) {
        self.ack_owed = self.ack_owed.map(|_| 0);
    }

    /// The peer's requests that are finished: carried out, and answered if they need an answer.
    #[inline]
    fn done(&self) -> u32 {
        self.responses.front().map_or(self.executed, |response| response.number)
    }

    /// A receive may have been posted. Returns whether a waiting message got it, so that there is news to send.
    #[inline]
    pub fn retry_receive(&mut self) -> bool {
        let fed = matches!(self.intake, Intake::Starved { .. }) && self.hold_receive();
        if fed {
            self.intake = Intake::Restarting { told: false };
        }
        fed
    }

    #[inline]
    fn hold_receive(&mut self) -> bool {
        if self.receive.is_none() {
            self.receive = self.receives.pop(&mut self.receive_segments);
        }
        self.receive.is_some()
    }

    #[inline]
    fn complete_receive(&mut self, status: DAT_DTO_COMPLETION_STATUS, length: u32, received: Received) {
        if let Some(id) = self.receive.take() {
            self.receive_completions.push(Completion { id, status, length, queue_number: self.queue_number, received });
        }
    }

    #[inline]
    fn complete_request(&mut self, id: u64, status: DAT_DTO_COMPLETION_STATUS) {
        let queue_number = self.queue_number;
        self.request_completions.push(Completion { id, status, length: 0, queue_number, received: Received::Nothing });
    }

    /// Completes all that is posted as flushed. A shared queue keeps what we have not taken from it.
    pub fn flush(&mut self) {
        while let Some(request) = self.requests.pop() {
            self.complete_request(request.id, DAT_DTO_ERR_FLUSHED);
        }
        while self.receive.is_some() || (matches!(self.receives, Receives::Own(_)) && self.hold_receive()) {
            self.complete_receive(DAT_DTO_ERR_FLUSHED, 0, Received::Plain);
        }
    }
}

/// The part of a list that starts `offset` bytes into it, as far as it is in one piece.
#[inline(always)]
pub fn locate(segments: &[Segment], mut offset: u32) -> Option<Segment> {
    for segment in segments {
        if offset < segment.segment_length {
            let virtual_address = segment.virtual_address.wrapping_add(offset.into());
            return Some(Segment { virtual_address, segment_length: segment.segment_length - offset, ..*segment });
        }
        offset -= segment.segment_length;
    }
    None
}
