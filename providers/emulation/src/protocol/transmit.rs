//! What goes out next: the frame in progress, control frames, responses, our own requests, and last an acknowledgement.
//!
//! Every frame carries an acknowledgement and credit, so one of its own goes out only when nothing else does.

use dapl_os::Source;

use super::connection::{Connection, Intake};
use crate::frame::{Header, kind};
use crate::wire::{Fault, Outcome, Wire};

impl Connection {
    #[inline(always)]
    pub(super) fn has_output(&self) -> bool {
        self.has_backlog() || self.ack_owed == Some(0)
    }

    /// Whether a turn has nothing to do but take what comes.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        !self.has_backlog() && !self.owes_ack()
    }

    /// Whether anything but an acknowledgement is yet to be sent or settled.
    #[inline(always)]
    pub(super) fn has_backlog(&self) -> bool {
        let has_backlog = self.requester.queue.has_unsent()
            || !matches!(self.responder.intake, Intake::Open)
            || self.requester_owes_control()
            || !self.responder.responses.is_empty();
        if has_backlog {
            std::hint::cold_path();
        }
        has_backlog
    }

    #[inline(always)]
    fn requester_owes_control(&self) -> bool {
        self.requester.resend_from.is_some() || self.requester.fetched.is_some()
    }

    /// Sends all that the wire takes. Returns the number of steps.
    #[inline(never)]
    pub fn transmit<W: Wire>(&mut self, wire: &mut W) -> Outcome<u32> {
        let mut steps = 0;
        let outcome = loop {
            match self.send_next(wire) {
                Ok(true) => steps += 1,
                other => break other,
            }
        };
        self.queues.status.awaits_receive.set(self.awaits_receive().into());
        let is_flushed = wire.flush();
        match self.responder.intake {
            Intake::Refusing { cause, told: true, .. } if is_flushed => Err(Fault::Refused(cause)),
            _ => outcome.map(|_| steps),
        }
    }

    /// Returns whether anything moved.
    #[inline(always)]
    fn send_next<W: Wire>(&mut self, wire: &mut W) -> Outcome<bool> {
        if let Some(frame) = &self.departing {
            let is_response = frame.header.kind == kind::RESPONSE;
            return if is_response { self.send_response(wire) } else { self.send_request(wire) };
        }
        // A NAK is the last frame.
        if matches!(self.responder.intake, Intake::Refusing { told: true, .. }) {
            return Ok(false);
        }
        if self.requester_owes_control() {
            return self.send_requester_control(wire);
        }
        if let Some((header, intake)) = self.responder_control() {
            let is_sent = self.send_control(wire, header)?;
            if is_sent {
                self.responder.intake = intake;
            }
            return Ok(is_sent);
        }
        if self.has_response() {
            return self.send_response(wire);
        }
        if self.requester.queue.has_unsent() && self.start_request(wire)? {
            return Ok(true);
        }
        if self.ack_owed == Some(0) && self.departing.is_none() {
            return self.send_control(wire, Header::ACK);
        }
        Ok(false)
    }

    /// Returns whether there was room for it.
    pub(super) fn send_control<W: Wire>(&mut self, wire: &mut W, header: Header) -> Outcome<bool> {
        let frame = self.stamp(header, self.responder.done());
        if !wire.begin(&frame)? {
            return Ok(false);
        }
        wire.write(&frame, 0, Source::EMPTY)?;
        self.note_started(&frame);
        Ok(true)
    }

    /// Tells the peer what we have finished before we hang up, if that can be done at once.
    pub fn say_goodbye<W: Wire>(&mut self, wire: &mut W) {
        if self.departing.is_none() {
            let _ = self.send_control(wire, Header::ACK);
        }
        wire.flush();
    }

    /// Asks the peer for a sign of life. Returns whether it has given one since the last time.
    pub fn ping<W: Wire>(&mut self, wire: &mut W) -> bool {
        let is_sent = self.has_heard && self.departing.is_none() && self.send_control(wire, Header::PING) == Ok(true);
        if is_sent {
            self.has_heard = false;
        }
        wire.flush();
        is_sent
    }
}
