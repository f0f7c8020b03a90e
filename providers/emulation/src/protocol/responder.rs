//! The responder: it carries out the peer's requests, in their order and each once, and answers reads and atomics.
//!
//! Every key, bound and length is checked before a byte lands. After a request that fails, none takes effect.

use std::sync::atomic::Ordering::SeqCst;

use dapl_core::transport::{Access, Received, Segment};
use dat_api::*;

use super::connection::{Connection, Intake, Response, Sink};
use super::first_word::lands_in_pieces;
use super::payload::{Payload, Sent};
use crate::frame::{ACK_WANTED, Header, MAX_RESPONSES, OPERANDS, kind, nak};
use crate::wire::{Fault, Outcome, Wire, expect};

const BAD_WRITE: &str = "a write named a key, range or privilege that it does not have";
const READ_REVOKED: &str = "a read's region was freed before the read was answered";

/// Polls for which new credit waits, in the hope that a message will carry it.
const CREDIT_PATIENCE: u8 = 2;

impl Connection {
    /// A receive may have been posted. Returns whether a waiting message got it, so that there is something to send.
    #[inline]
    pub fn retry_receive(&mut self) -> bool {
        let is_dropping = matches!(self.responder.intake, Intake::NotReady { .. });
        let is_fed = (is_dropping || self.credits.wanted) && self.queues.receives.hold();
        if is_fed && is_dropping {
            self.responder.intake = Intake::Restarting { told: false };
        } else if is_fed {
            self.ack_owed = Some(0);
            self.credits.wanted = false;
        } else if self.ack_owed.is_none() && self.credits.are_low(&self.queues.receives) {
            self.ack_owed = Some(CREDIT_PATIENCE);
        }
        is_fed
    }

    /// Checks a frame of a send or a write, which is at `start` in its message.
    #[inline(always)]
    pub(super) fn admit_data<W: Wire>(&mut self, header: &Header, start: u32) -> Outcome<Sink> {
        let Header { length, total, .. } = *header;
        let is_write = header.kind >= kind::WRITE;
        let sink = if is_write { Sink::Target } else { Sink::Receive };
        if let Some((earlier, _)) = &self.responder.message {
            let identity = |it: &Header| (it.kind, it.total, it.address, it.key, it.value);
            expect(identity(earlier) == identity(header), "a request began inside another")?;
            expect(length <= total - start, "a message is longer than it said")?;
            return Ok(sink);
        }
        expect(length <= total, "a message is longer than it said")?;
        // A plain write of one piece is checked as it lands.
        let checked_now = is_write && (length < total || lands_in_pieces::<W>(header) || header.kind != kind::WRITE);
        if checked_now && !self.queues.keys.allows(header.target(0, total), Access::REMOTE_WRITE) {
            self.refuse(nak::ACCESS_ERROR, BAD_WRITE);
            return Ok(Sink::Nowhere);
        }
        if header.kind != kind::WRITE && !self.queues.receives.hold() {
            self.responder.intake = Intake::NotReady { told: false };
            return Ok(self.drop_request(header.kind));
        }
        let receives = &self.queues.receives.own;
        let is_one_piece = || length == total && receives.piece(0, total).is_some_and(|it| it.segment_length == total);
        Ok(if is_write || is_one_piece() || self.check_receive(total) { sink } else { Sink::Nowhere })
    }

    /// Checks a read or an atomic.
    pub(super) fn admit_query(&self, header: &Header) -> Outcome<Sink> {
        expect(self.responder.message.is_none(), "a request began inside another")?;
        expect(self.responder.responses.len() < MAX_RESPONSES, "too many reads are outstanding")?;
        let has_length = match header.kind {
            kind::READ => header.length == 0,
            _ => header.length as usize == OPERANDS && header.total == 8,
        };
        expect(has_length && !header.is_rendezvous(), "a read or an atomic has the wrong length")?;
        Ok(Sink::Operands)
    }

    #[cold]
    pub(super) fn drop_request(&mut self, kind: u8) -> Sink {
        if kind::needs_receive(kind) {
            self.credits.note_drop();
        }
        Sink::Nowhere
    }

    /// Whether all of a message can land in the receive that it got. If not, both fail.
    #[inline(never)]
    fn check_receive(&mut self, total: u32) -> bool {
        let mut left = total;
        let is_allowed = self.queues.receives.own.segments().all(|segment| {
            let segment_length = segment.segment_length.min(left);
            left -= segment_length;
            self.queues.keys.allows(Segment { segment_length, ..segment }, Access::LOCAL_WRITE)
        });
        if !is_allowed {
            self.deny_message(Sink::Receive);
        } else if left > 0 {
            self.complete_receive(DAT_DTO_ERR_LOCAL_LENGTH, 0, Received::Plain);
            self.refuse(nak::OPERATION_ERROR, "a message is longer than the receive that it got");
        }
        is_allowed && left == 0
    }

    /// The message in progress could not be fetched, and is to come again.
    #[cold]
    pub(super) fn restart_message(&mut self) {
        self.responder.intake = Intake::Restarting { told: false };
        self.responder.message = None;
    }

    /// A key does not let the message in progress land.
    #[cold]
    pub(super) fn deny_message(&mut self, sink: Sink) {
        if sink == Sink::Target {
            self.refuse(nak::ACCESS_ERROR, BAD_WRITE);
        } else {
            self.complete_receive(DAT_DTO_ERR_LOCAL_PROTECTION, 0, Received::Plain);
            self.refuse(nak::OPERATION_ERROR, "a receive's memory is not in a live, writable LMR of its zone");
        }
    }

    #[cold]
    fn refuse(&mut self, nak: u32, cause: &'static str) {
        self.responder.intake = Intake::Refusing { nak, cause, told: false };
        // A frame that is still arriving belongs to a later request.
        if let Some(frame) = &mut self.arriving
            && frame.sink != Sink::Response
        {
            frame.sink = Sink::Nowhere;
        }
    }

    /// The oldest response can no longer be given, so the connection fails from its request on.
    fn refuse_response(&mut self) {
        self.responder.executed = self.responder.done();
        self.responder.responses.clear();
        self.refuse(nak::ACCESS_ERROR, READ_REVOKED);
    }

    /// All of a send or a write has landed.
    #[inline(always)]
    pub(super) fn finish_message<W: Wire>(&mut self, wire: &mut W, header: &Header) {
        let Header { total, value, .. } = *header;
        self.responder.message = None;
        match header.kind {
            kind::WRITE => {
                // An empty write is a marker or a bind, and is not counted.
                let [writes, bytes] = &self.queues.status.written_by_peer;
                writes.add((total > 0).into());
                bytes.add(total.into());
            }
            kind::SEND => self.complete_receive(DAT_DTO_SUCCESS, total, Received::Plain),
            kind::WRITE_IMMEDIATE => self.complete_receive(DAT_DTO_SUCCESS, total, Received::Immediate(value)),
            _ => {
                if !self.queues.keys.invalidate(value) {
                    self.complete_receive(DAT_DTO_ERR_LOCAL_PROTECTION, 0, Received::Plain);
                    self.refuse(
                        nak::ACCESS_ERROR,
                        "a send asked to invalidate a key that is no bound RMR of this zone",
                    );
                    return;
                }
                self.complete_receive(DAT_DTO_SUCCESS, total, Received::Invalidate(value));
            }
        }
        self.responder.executed = self.responder.executed.wrapping_add(1);
        wire.note_done(self.responder.done());
        if header.flags & ACK_WANTED != 0 && self.ack_owed.is_none() {
            self.ack_owed = Some(W::ACK_PATIENCE);
        }
    }

    /// Checks a read or carries out an atomic, and queues the response.
    #[inline(never)]
    pub(super) fn execute_query(&mut self, request: &Header) {
        let outcome = match request.kind {
            kind::READ => self.check_read(request).map(|()| None),
            _ => self.execute_atomic(request).map(Some),
        };
        match outcome {
            Ok(old_value) => {
                let number = self.responder.executed;
                let response = Response { number, request: *request, old_value, sent: 0, offered: false };
                self.responder.responses.push_back(response);
                self.responder.executed = number.wrapping_add(1);
            }
            Err((nak, cause)) => self.refuse(nak, cause),
        }
    }

    fn check_read(&mut self, request: &Header) -> Result<(), (u32, &'static str)> {
        if !self.queues.keys.allows(request.target(0, request.total), Access::REMOTE_READ) {
            return Err((nak::ACCESS_ERROR, "a read named a key, range or privilege that it does not have"));
        }
        let [reads, bytes] = &self.queues.status.read_by_peer;
        reads.add(1);
        bytes.add(request.total.into());
        Ok(())
    }

    /// Gives the old value.
    fn execute_atomic(&mut self, request: &Header) -> Result<u64, (u32, &'static str)> {
        let operands = u128::from_le_bytes(self.responder.operands);
        let operand = operands as u64;
        let compare = (operands >> 64) as u64;
        let outcome = self.queues.keys.write(request.target(0, request.total), Access::REMOTE_ATOMIC, |target| {
            let word = target.word().ok_or((nak::OPERATION_ERROR, "an atomic's target is not a multiple of 8"))?;
            Ok(match request.kind {
                kind::FETCH_ADD => word.fetch_add(operand, SeqCst),
                _ => word.compare_exchange(compare, operand, SeqCst, SeqCst).unwrap_or_else(|found| found),
            })
        });
        outcome.unwrap_or(Err((nak::ACCESS_ERROR, "an atomic named a key, range or privilege that it does not have")))
    }

    /// Whether the oldest response has more to send.
    #[inline(always)]
    pub(super) fn has_response(&self) -> bool {
        self.responder.responses.front().is_some_and(|it| !it.offered || it.sent < it.request.total)
    }

    /// Sends the next piece of the oldest response. Returns whether anything moved.
    #[inline(never)]
    pub(super) fn send_response<W: Wire>(&mut self, wire: &mut W) -> Outcome<bool> {
        let response = self.responder.responses[0];
        let has_begun = self.departing.is_some();
        let total = response.request.total;
        let left = total - response.sent;
        let header = Header { length: left, total, ..Header::control(kind::RESPONSE, response.number) };
        // The peer reads a frame's acknowledgement at its end, so the last one can cover its own response.
        let is_last = left <= W::MAX_PAYLOAD && wire.offerable(&header, response.sent, left) == 0 && !response.offered;
        let next = self.responder.responses.get(1).map_or(self.responder.executed, |next| next.number);
        let header = self.stamp(header, if is_last { next } else { response.number });
        let old_value = response.old_value.map(u64::to_le_bytes);
        let memory = [response.request.target(0, total)];
        let payload = match &old_value {
            Some(bytes) => Payload::Bytes(bytes[..].into()),
            None => Payload::Registered(&memory, Access::REMOTE_READ),
        };
        match payload.send(wire, &mut self.queues.keys, &mut self.departing, header, response.sent)? {
            Sent::Nothing => return Ok(false),
            Sent::Denied if has_begun => return Err(Fault::Refused(READ_REVOKED)),
            Sent::Denied => self.refuse_response(),
            Sent::Offered(bytes) => {
                self.responder.responses[0].sent += bytes;
                self.responder.responses[0].offered = true;
            }
            Sent::Bytes(bytes) => {
                if !has_begun {
                    self.note_started(&header);
                }
                self.responder.responses[0].sent += bytes;
                if bytes == left && !response.offered {
                    self.retire_response(wire);
                }
            }
        }
        Ok(true)
    }

    fn retire_response<W: Wire>(&mut self, wire: &mut W) {
        self.responder.responses.pop_front();
        wire.note_done(self.responder.done());
    }

    /// The peer is through with an offered response. That counts only if the region was there all the while.
    pub(super) fn settle_offer<W: Wire>(&mut self, wire: &mut W, is_lost: bool) -> Outcome {
        let oldest = self.responder.responses.front_mut();
        let Some(response) = oldest.filter(|it| it.offered && it.sent == it.request.total) else {
            return expect(matches!(self.responder.intake, Intake::Refusing { .. }), "it fetched what was not offered");
        };
        if is_lost {
            response.sent = 0;
            response.offered = false;
        } else if self.queues.keys.allows(response.request.target(0, response.sent), Access::REMOTE_READ) {
            self.retire_response(wire);
            self.ack_owed = Some(0);
        } else {
            self.refuse_response();
        }
        Ok(())
    }

    /// The control frame that the responder owes, and its state once that is sent.
    pub(super) fn responder_control(&self) -> Option<(Header, Intake)> {
        match self.responder.intake {
            Intake::NotReady { told: false } => {
                Some((Header::control(kind::PAUSE, 0), Intake::NotReady { told: true }))
            }
            Intake::Restarting { told: false } => {
                Some((Header::control(kind::RESEND, self.responder.executed), Intake::Restarting { told: true }))
            }
            Intake::Refusing { nak, cause, told: false } if self.responder.responses.is_empty() => {
                Some((Header::control(kind::NAK, nak), Intake::Refusing { nak, cause, told: true }))
            }
            _ => None,
        }
    }
}
