//! The requester: it sends our requests in the order of their posts, takes their responses, and completes them.
//!
//! A request completes only when the peer says that it is done, and never before an earlier one. One that fails ends the
//! connection, after those before it have had their say.

use dapl_core::transport::Access;
use dat_api::*;

use super::connection::{Arriving, Connection, Fetched, Sink};
use super::payload::{Payload, Placed, Sent, place};
use super::send_queue::NewRequest;
use crate::frame::{Header, MAX_RESPONSES, kind, nak};
use crate::keys::locate;
use crate::wire::{Fault, Outcome, Wire, expect};

impl Connection {
    /// Whether a send or a write of this length is copied at its post.
    #[inline(always)]
    pub fn is_inline(&self, length: u32) -> bool {
        self.requester.queue.is_inline(length)
    }

    /// Takes a request while there is no wire. It waits for one, or for the flush.
    pub fn enqueue(&mut self, request: NewRequest) {
        self.requester.queue.push(&request);
    }

    /// A message of one piece that nothing waits before starts at once, and is recorded while it is on its way.
    #[inline(always)]
    pub fn post<W: Wire>(&mut self, wire: &mut W, request: NewRequest) -> Outcome {
        if self.is_stalled {
            std::hint::cold_path();
            self.is_stalled = self.is_behind(wire);
        }
        let NewRequest { header, fenced, segments, .. } = request;
        let length = header.total;
        let mut sent = Ok(Sent::Nothing);
        let is_inline = self.is_inline(length);
        if segments.list().len() == 1
            && let Some(source) = segments.sources().next()
            && !kind::wants_response(header.kind)
            && !self.has_backlog()
            && self.may_start(header.kind, fenced)
        {
            let payload = match is_inline {
                true => Payload::Bytes(source),
                false => Payload::Registered(segments.list(), Access::empty()),
            };
            let header = self.stamp(Header { length, ..header }, self.responder.executed);
            let mut departing = None;
            sent = payload.send(wire, &mut self.queues.keys, &mut departing, header, 0);
            if matches!(sent, Ok(Sent::Bytes(_) | Sent::Offered(_))) {
                self.note_started(&header);
            }
            if matches!(sent, Ok(Sent::Bytes(all)) if all == length) {
                self.record(&request, length);
                wire.flush();
                return Ok(());
            }
            self.departing = departing;
        }
        std::hint::cold_path();
        match sent {
            Ok(Sent::Bytes(bytes) | Sent::Offered(bytes)) => self.record(&request, bytes),
            _ => self.requester.queue.push(&request),
        }
        sent?;
        self.transmit(wire).map(drop)
    }

    /// A new request has started, by this much.
    #[inline(always)]
    fn record(&mut self, request: &NewRequest, bytes: u32) {
        self.requester.queue.push(request);
        self.requester.queue.advance(bytes, request.header.kind, request.header.total);
    }

    #[inline(always)]
    fn may_start(&self, kind: u8, fenced: bool) -> bool {
        let awaited = self.requester.queue.awaiting_response as usize;
        let reads_allow = (!fenced || awaited == 0) && (!kind::wants_response(kind) || awaited < MAX_RESPONSES);
        !self.requester.is_paused && reads_allow && !self.lacks_credit(kind)
    }

    #[inline(always)]
    fn lacks_credit(&self, kind: u8) -> bool {
        kind::needs_receive(kind) && !self.credits.allow(self.requester.queue.messages)
    }

    pub(super) fn awaits_receive(&self) -> bool {
        self.requester.queue.has_asked || self.requester.is_paused
    }

    /// Starts the next request, or asks for the credit that it lacks. Returns whether anything moved.
    pub(super) fn start_request<W: Wire>(&mut self, wire: &mut W) -> Outcome<bool> {
        let queue = &self.requester.queue;
        let entry = queue.entry(queue.sending);
        if self.may_start(entry.header.kind, entry.fenced) {
            return self.send_request(wire);
        }
        if !self.lacks_credit(entry.header.kind) || self.awaits_receive() {
            return Ok(false);
        }
        // A bad request does not wait for a receive to fail.
        if !queue.segments(queue.sending).iter().all(|it| self.queues.keys.allows(*it, Access::empty())) {
            return self.fail_when_oldest(wire);
        }
        let is_sent = self.send_control(wire, Header::control(kind::CREDIT_WANTED, 0))?;
        self.requester.queue.has_asked = is_sent;
        Ok(is_sent)
    }

    /// Sends the next piece of the request in progress. Returns whether anything moved.
    #[inline(never)]
    pub(super) fn send_request<W: Wire>(&mut self, wire: &mut W) -> Outcome<bool> {
        let queue = &self.requester.queue;
        let number = queue.sending;
        let entry = *queue.entry(number);
        let segments = queue.segments(number);
        let has_begun = self.departing.is_some();
        let header = self.stamp(Header { length: entry.payload() - queue.sent, ..entry.header }, self.responder.done());
        let wants_response = kind::wants_response(header.kind);
        let keys = &mut self.queues.keys;
        let sent = if wants_response && !segments.iter().all(|it| keys.allows(*it, Access::LOCAL_WRITE)) {
            Sent::Denied
        } else {
            let payload = match entry.copied || wants_response {
                true => Payload::Bytes(queue.copy(number).into()),
                false => Payload::Registered(segments, Access::empty()),
            };
            payload.send(wire, keys, &mut self.departing, header, queue.sent)?
        };
        let bytes = match sent {
            Sent::Nothing => return Ok(false),
            Sent::Denied if has_begun => return Err(self.fail_request(number, DAT_DTO_ERR_LOCAL_PROTECTION)),
            Sent::Denied => return self.fail_when_oldest(wire),
            Sent::Bytes(bytes) | Sent::Offered(bytes) => bytes,
        };
        self.requester.queue.advance(bytes, header.kind, entry.payload());
        if !has_begun {
            self.note_started(&header);
        }
        Ok(true)
    }

    /// A request with bad local memory fails in its turn, so the peer is asked to acknowledge those before it.
    #[cold]
    fn fail_when_oldest<W: Wire>(&mut self, wire: &mut W) -> Outcome<bool> {
        if self.requester.queue.in_flight() == 0 {
            return Err(self.fail_request(self.requester.queue.sending, DAT_DTO_ERR_LOCAL_PROTECTION));
        }
        if self.requester.has_probed {
            return Ok(false);
        }
        self.requester.has_probed = self.send_control(wire, Header::PING)?;
        Ok(self.requester.has_probed)
    }

    /// Flushes the requests before this one, and fails it.
    #[cold]
    pub(super) fn fail_request(&mut self, number: u32, status: DAT_DTO_COMPLETION_STATUS) -> Fault {
        loop {
            let is_failing = self.requester.queue.first == number;
            let Some(entry) = self.requester.queue.pop() else { break };
            self.queues.complete_request(entry.id, if is_failing { status } else { DAT_DTO_ERR_FLUSHED });
            if is_failing {
                break;
            }
        }
        Fault::RequestFailed
    }

    /// The peer has refused our oldest request.
    pub(super) fn handle_nak(&mut self, reason: u32) -> Fault {
        let status = if reason == nak::ACCESS_ERROR { DAT_DTO_ERR_REMOTE_ACCESS } else { DAT_DTO_ERR_REMOTE_RESPONDER };
        self.fail_request(self.requester.queue.first, status)
    }

    /// Completes our requests up to the number that the peer says it has finished.
    #[inline(always)]
    pub fn acknowledge(&mut self, done: u32) -> Outcome {
        let queue = &mut self.requester.queue;
        expect(done.wrapping_sub(queue.first) <= queue.in_flight(), "it finished a request that it never got")?;
        // Only a request that is signalled or has a response needs a look of its own.
        if queue.signalled | queue.awaiting_response == 0 {
            queue.first = done;
        }
        while queue.first != done {
            let entry = queue.entry(queue.first);
            let id = entry.id;
            let is_signalled = entry.signalled();
            if kind::wants_response(entry.header.kind) {
                expect(entry.answered == entry.header.total, "it finished a read without answering it")?;
                queue.awaiting_response -= 1;
            }
            queue.first = queue.first.wrapping_add(1);
            if is_signalled {
                queue.signalled -= 1;
                self.queues.complete_request(id, DAT_DTO_SUCCESS);
            }
        }
        Ok(())
    }

    pub(super) fn admit_response(&self, header: &Header) -> Outcome<Sink> {
        let queue = &self.requester.queue;
        expect(header.value.wrapping_sub(queue.first) < queue.in_flight(), "a response answers nothing")?;
        let entry = queue.entry(header.value);
        let fits = kind::wants_response(entry.header.kind) && header.length <= entry.header.total - entry.answered;
        expect(fits, "a response is longer than its request")?;
        Ok(Sink::Response)
    }

    /// Lands the next piece of a response. What follows a lost piece is dropped, since all of it comes again.
    pub(super) fn place_response<W: Wire>(&mut self, wire: &mut W, frame: Arriving) -> Outcome<Placed> {
        let number = frame.header.value;
        let left = frame.header.length - frame.read;
        let queue = &self.requester.queue;
        let piece = locate(queue.segments(number).iter().copied(), queue.entry(number).answered, left);
        let placed = match self.requester.response_lost {
            true => Placed::Lost,
            false => place(wire, &mut self.queues.keys, &frame, piece, Access::LOCAL_WRITE)?,
        };
        let bytes = match placed {
            Placed::Bytes(bytes) => bytes,
            Placed::Pending => return Ok(Placed::Pending),
            Placed::Denied => return Err(self.fail_request(number, DAT_DTO_ERR_LOCAL_PROTECTION)),
            Placed::Lost => {
                self.requester.response_lost = true;
                wire.discard(left)?
            }
        };
        self.requester.queue.entry_mut(number).answered += bytes;
        Ok(Placed::Bytes(bytes))
    }

    /// A frame of a response has all come.
    #[inline(never)]
    pub(super) fn finish_response(&mut self, header: &Header) {
        let requester = &mut self.requester;
        let entry = requester.queue.entry_mut(header.value);
        entry.fetched |= header.is_rendezvous();
        if !entry.fetched || entry.answered != entry.header.total {
            return;
        }
        entry.fetched = false;
        requester.fetched = Some(if requester.response_lost { Fetched::Lost } else { Fetched::All });
        if requester.response_lost {
            requester.response_lost = false;
            entry.answered = 0;
        }
    }

    /// The control frame that the requester owes, if any. Returns whether there was room for it.
    pub(super) fn send_requester_control<W: Wire>(&mut self, wire: &mut W) -> Outcome<bool> {
        if let Some(fetched) = self.requester.fetched {
            let is_sent = self.send_control(wire, Header::control(kind::FETCHED, fetched as u32))?;
            if is_sent {
                self.requester.fetched = None;
            }
            return Ok(is_sent);
        }
        let Some(number) = self.requester.resend_from else { return Ok(false) };
        expect(self.requester.queue.rewind(number), "it asked again for a request that it never got")?;
        let is_sent = self.send_control(wire, Header::control(kind::RESTART, 0))?;
        if is_sent {
            self.requester.resend_from = None;
            self.requester.is_paused = false;
            self.requester.has_probed = false;
        }
        Ok(is_sent)
    }

    /// Whether some request would be lost if the process ended now.
    #[inline(always)]
    pub fn is_behind<W: Wire>(&self, wire: &mut W) -> bool {
        self.requester.queue.has_unsent() || wire.held(self.requester.queue.end) > 0
    }

    /// A measure of what would be lost.
    pub fn held<W: Wire>(&self, wire: &mut W) -> u64 {
        let queue = &self.requester.queue;
        u64::from(queue.has_unsent()) + queue.unsent_bytes() + wire.held(queue.end)
    }

    /// The same, if it is worth waiting for. A message that waits for a receive may wait for ever.
    pub fn unsent<W: Wire>(&self, wire: &mut W) -> u64 {
        if self.is_stalled || self.awaits_receive() { 0 } else { self.held(wire) }
    }

    /// A wait for [`Self::unsent`] has run out. The peer is not waited for again before it has caught up.
    pub fn note_stall(&mut self) {
        self.is_stalled = true;
    }

    /// Like [`Self::unsent`], but a request counts until it is acknowledged, which the peer is asked to do.
    pub fn unacknowledged<W: Wire>(&mut self, wire: &mut W) -> u64 {
        let count = self.requester.queue.end.wrapping_sub(self.requester.queue.first);
        if count == 0 || self.awaits_receive() {
            return 0;
        }
        self.ping(wire);
        u64::from(count) + self.requester.queue.unsent_bytes()
    }
}
