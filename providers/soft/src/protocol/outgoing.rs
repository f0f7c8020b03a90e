//! Frames on their way out: news for the peer first, then responses, then our own requests.

use dapl_core::transport::Access;
use dapl_emulation::keys::inline_source;
use dapl_os::Source;
use dat_api::*;

use super::connection::{Connection, Intake, READ_REVOKED};
use super::payload::{Payload, Sent};
use super::requests::NewRequest;
use crate::frame::{ACK_WANTED, Header, MAX_RESPONSES, kind};
use crate::pipe::{Fault, Outcome, Pipe};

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
    fn has_backlog(&self) -> bool {
        let has_backlog = self.requests.sending != self.requests.end || self.has_news() || !self.responses.is_empty();
        if has_backlog {
            std::hint::cold_path();
        }
        has_backlog
    }

    #[inline(always)]
    fn has_news(&self) -> bool {
        !matches!(self.intake, Intake::Open) || self.resend_from.is_some() || self.fetched.is_some()
    }

    /// A message of one piece that nothing waits before starts at once, and is recorded while it is on its way.
    #[inline(always)]
    pub fn post<P: Pipe>(&mut self, pipe: &mut P, request: NewRequest) -> Outcome {
        let NewRequest { header, fenced, segments, .. } = request;
        let (length, mut sent) = (header.total, Ok(Sent::Nothing));
        let is_inline = self.requests.is_inline(length);
        if let [segment] = segments
            && !kind::wants_response(header.kind)
            && !self.has_backlog()
            && self.may_start(header.kind, fenced)
        {
            let payload = match is_inline {
                // SAFETY: a new request is that of a post in progress.
                true => Payload::Bytes(unsafe { inline_source(segment) }),
                false => Payload::Registered(segments, Access::empty()),
            };
            let (header, mut departing) = (self.stamp(Header { length: header.total, ..header }, self.executed), None);
            sent = payload.send((&mut self.keys, pipe), &mut departing, header, 0);
            if matches!(sent, Ok(Sent::Bytes(_) | Sent::Offered(_))) {
                self.told(header.credit);
            }
            if matches!(sent, Ok(Sent::Bytes(all)) if all == length) {
                self.record(&request, length);
                pipe.flush();
                return Ok(());
            }
            self.departing = departing;
        }
        std::hint::cold_path();
        match sent {
            Ok(Sent::Bytes(bytes) | Sent::Offered(bytes)) => self.record(&request, bytes),
            _ => self.requests.push(&request),
        }
        sent.and_then(|_| self.transmit(pipe).map(drop))
    }

    /// A new request has started, by this much.
    #[inline(always)]
    fn record(&mut self, request: &NewRequest, bytes: u32) {
        self.requests.push(request);
        self.requests.advance(bytes, request.header.kind, request.header.total);
    }

    /// Sends all that the pipe takes. Returns the number of steps.
    #[inline(never)]
    pub fn transmit<P: Pipe>(&mut self, pipe: &mut P) -> Outcome<u32> {
        let mut steps = 0;
        let outcome = loop {
            match self.step(pipe) {
                Ok(true) => steps += 1,
                other => break other,
            }
        };
        self.is_stalled &= steps == 0;
        self.status.awaits_receive.set(self.awaits_receive().into());
        match (pipe.flush(), self.intake) {
            (true, Intake::Refusing { cause, told: true, .. }) => Err(Fault::Refused(cause)),
            _ => outcome.map(|_| steps),
        }
    }

    /// Tells the peer what we have finished before we hang up, if that can be done at once.
    pub fn say_goodbye<P: Pipe>(&mut self, pipe: &mut P) {
        if self.departing.is_none() {
            let _ = self.send_control(pipe, Header::control(kind::ACK, 0));
        }
        pipe.flush();
    }

    /// Asks the peer for a sign of life. Returns whether it has given one since the last time.
    pub fn ping<P: Pipe>(&mut self, pipe: &mut P) -> bool {
        let ping = Header { flags: ACK_WANTED, ..Header::control(kind::ACK, 0) };
        let is_sent = self.heard && self.departing.is_none() && self.send_control(pipe, ping) == Ok(true);
        self.heard &= !is_sent;
        pipe.flush();
        is_sent
    }

    /// Whether some request would be lost if the process ended now.
    #[inline(always)]
    pub fn is_behind<P: Pipe>(&self, pipe: &mut P) -> bool {
        self.requests.sending != self.requests.end || pipe.held() > 0 || pipe.awaits_fetch(self.requests.end)
    }

    /// A measure of what is still in this process. A message that waits for a receive may wait for ever, so it and
    /// all behind it count for nothing.
    pub fn unsent<P: Pipe>(&self, pipe: &mut P) -> u64 {
        if !self.is_behind(pipe) || self.awaits_receive() {
            return 0;
        }
        1 + self.requests.unsent_bytes() + pipe.held() as u64
    }

    /// Like [`Self::unsent`], but a request counts until it is acknowledged, which the peer is asked to do.
    #[cfg(unix)]
    pub fn unacknowledged<P: Pipe>(&mut self, pipe: &mut P) -> u64 {
        let count = self.requests.end.wrapping_sub(self.requests.first);
        if count == 0 || self.awaits_receive() {
            return 0;
        }
        self.ping(pipe);
        u64::from(count) + self.requests.unsent_bytes()
    }

    fn awaits_receive(&self) -> bool {
        self.requests.has_asked || self.paused
    }

    /// Returns whether anything moved.
    #[inline(always)]
    fn step<P: Pipe>(&mut self, pipe: &mut P) -> Outcome<bool> {
        if let Some((frame, _)) = self.departing {
            return if frame.kind == kind::RESPONSE { self.send_response(pipe) } else { self.send_request(pipe) };
        }
        if self.has_news()
            && let Some(sent) = self.send_news(pipe)?
        {
            return Ok(sent);
        }
        if self.responses.front().is_some_and(|it| !it.offered || it.sent < it.request.total) {
            return self.send_response(pipe);
        }
        let next = (self.requests.sending != self.requests.end).then(|| self.requests.entry(self.requests.sending));
        if next.is_some_and(|entry| self.may_start(entry.header.kind, entry.fenced)) {
            return self.send_request(pipe);
        }
        if next.is_some_and(|entry| self.lacks_credit(entry.header.kind))
            && !self.paused
            && self.ask_for_credit(pipe)?
        {
            return Ok(true);
        }
        if self.ack_owed == Some(0) { self.send_control(pipe, Header::control(kind::ACK, 0)) } else { Ok(false) }
    }

    /// Like every frame, it carries our acknowledgement.
    fn send_control<P: Pipe>(&mut self, pipe: &mut P, header: Header) -> Outcome<bool> {
        let frame = self.stamp(header, self.done());
        let begun = pipe.begin(&frame)?;
        if begun {
            pipe.write(&frame, 0, Source::EMPTY)?;
            self.told(frame.credit);
        }
        Ok(begun)
    }

    /// `None` if there is nothing to tell, and otherwise whether there was room.
    #[inline(never)]
    fn send_news<P: Pipe>(&mut self, pipe: &mut P) -> Outcome<Option<bool>> {
        if matches!(self.intake, Intake::Refusing { told: true, .. }) {
            return Ok(Some(false));
        }
        if let Some(again) = self.fetched {
            let sent = self.send_control(pipe, Header::control(kind::FETCHED, again.into()))?;
            self.fetched.take_if(|_| sent);
            return Ok(Some(sent));
        }
        if let Some(number) = self.resend_from {
            if !self.requests.rewind(number) {
                return Err(Fault::Violation("it asked again for a request that it never got"));
            }
            let sent = self.send_control(pipe, Header::control(kind::RESTART, 0))?;
            if sent {
                (self.resend_from, self.paused, self.probed) = (None, false, false);
            }
            return Ok(Some(sent));
        }
        let (header, told) = match self.intake {
            Intake::Starved { told: false } => (Header::control(kind::PAUSE, 0), Intake::Starved { told: true }),
            Intake::Restarting { told: false } => {
                (Header::control(kind::RESEND, self.executed), Intake::Restarting { told: true })
            }
            Intake::Refusing { reason, cause, .. } if self.responses.is_empty() => {
                (Header::control(kind::REFUSED, reason), Intake::Refusing { reason, cause, told: true })
            }
            _ => return Ok(None),
        };
        let sent = self.send_control(pipe, header)?;
        if sent {
            self.intake = told;
        }
        Ok(Some(sent))
    }

    #[inline(always)]
    fn may_start(&self, kind: u8, fenced: bool) -> bool {
        let awaited = self.requests.awaiting_response as usize;
        let reads_allow = (!fenced || awaited == 0) && (!kind::wants_response(kind) || awaited < MAX_RESPONSES);
        !self.paused && reads_allow && !self.lacks_credit(kind)
    }

    #[inline(always)]
    fn lacks_credit(&self, kind: u8) -> bool {
        kind::needs_receive(kind) && !self.credits.allow(self.requests.messages)
    }

    /// Once for each message that waits. Returns whether anything moved.
    #[inline(never)]
    fn ask_for_credit<P: Pipe>(&mut self, pipe: &mut P) -> Outcome<bool> {
        if self.requests.has_asked {
            return Ok(false);
        }
        // A bad request does not wait for a receive to fail.
        if !self.requests.segments(self.requests.sending).iter().all(|it| self.keys.allows(*it, Access::empty())) {
            return self.fail_when_oldest(pipe);
        }
        self.send_control(pipe, Header::control(kind::CREDIT_WANTED, 0)).inspect(|sent| self.requests.has_asked = *sent)
    }

    #[inline(never)]
    fn send_request<P: Pipe>(&mut self, pipe: &mut P) -> Outcome<bool> {
        let (number, offset, begun) = (self.requests.sending, self.requests.sent, self.departing.is_some());
        let (entry, segments) = (*self.requests.entry(number), self.requests.segments(number));
        let header = self.stamp(Header { length: entry.payload() - offset, ..entry.header }, self.done());
        let awaits = kind::wants_response(header.kind);
        let sent = if awaits && !segments.iter().all(|it| self.keys.allows(*it, Access::LOCAL_WRITE)) {
            Sent::Denied
        } else {
            let copy = (entry.copied || awaits).then(|| Payload::Bytes(self.requests.copy(number).into()));
            let payload = copy.unwrap_or(Payload::Registered(segments, Access::empty()));
            payload.send((&mut self.keys, pipe), &mut self.departing, header, offset)?
        };
        match sent {
            Sent::Nothing => return Ok(false),
            Sent::Denied if begun => return Err(self.fail_request(number, DAT_DTO_ERR_LOCAL_PROTECTION)),
            Sent::Denied => return self.fail_when_oldest(pipe),
            Sent::Bytes(bytes) | Sent::Offered(bytes) => self.requests.advance(bytes, header.kind, entry.payload()),
        }
        if !begun {
            self.told(header.credit);
        }
        Ok(true)
    }

    /// A request with bad local memory fails in its turn, after those before it have had their say.
    #[cold]
    fn fail_when_oldest<P: Pipe>(&mut self, pipe: &mut P) -> Outcome<bool> {
        if self.requests.in_flight() == 0 {
            return Err(self.fail_request(self.requests.sending, DAT_DTO_ERR_LOCAL_PROTECTION));
        }
        if self.probed && self.ack_owed != Some(0) {
            return Ok(false);
        }
        let flags = if self.probed { 0 } else { ACK_WANTED };
        let sent = self.send_control(pipe, Header { flags, ..Header::control(kind::ACK, 0) })?;
        self.probed |= sent;
        Ok(sent)
    }

    #[inline(never)]
    fn send_response<P: Pipe>(&mut self, pipe: &mut P) -> Outcome<bool> {
        let (response, begun) = (self.responses[0], self.departing.is_some());
        let (total, left) = (response.request.total, response.request.total - response.sent);
        // The peer reads a frame's acknowledgement at its end, so the last one can cover its own response.
        let finishes = left <= P::MAX_PAYLOAD && pipe.offerable(left) == 0 && !response.offered;
        let done =
            if finishes { self.responses.get(1).map_or(self.executed, |next| next.number) } else { response.number };
        let header =
            self.stamp(Header { length: left, total, ..Header::control(kind::RESPONSE, response.number) }, done);
        let (value, memory) = (response.old_value.map(u64::to_le_bytes), [response.request.target(0, total)]);
        let payload = value
            .as_ref()
            .map_or(Payload::Registered(&memory, Access::REMOTE_READ), |it| Payload::Bytes(it[..].into()));
        match payload.send((&mut self.keys, pipe), &mut self.departing, header, response.sent)? {
            Sent::Nothing => return Ok(false),
            Sent::Denied if begun => return Err(Fault::Refused(READ_REVOKED)),
            Sent::Denied => self.refuse_response(),
            Sent::Offered(bytes) => (self.responses[0].sent, self.responses[0].offered) = (response.sent + bytes, true),
            Sent::Bytes(bytes) => {
                if !begun {
                    self.told(header.credit);
                }
                self.responses[0].sent += bytes;
                if bytes == left && !response.offered {
                    self.responses.pop_front();
                    pipe.note_done(self.done());
                }
            }
        }
        Ok(true)
    }
}
