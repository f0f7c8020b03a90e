//! Frames on their way out: news for the peer first, then responses, then our own requests.

use dapl_core::transport::Access;
use dat_api::*;

use super::frame::{ACK_WANTED, Header, LENT, MAX_RESPONSES, NO_ACCESS, kind};
use super::pipe::{Fault, Outcome, Pipe};
use super::{Connection, Intake, Source, locate};
use crate::memory::Span;

const READ_REVOKED: &str = "a read's region was freed before the read was answered";

impl Connection {
    #[inline(always)]
    pub(super) fn has_output(&self) -> bool {
        self.has_backlog() || self.ack_owed == Some(0)
    }

    /// Whether anything but an acknowledgement is yet to be sent or settled.
    #[inline(always)]
    pub(super) fn has_backlog(&self) -> bool {
        self.requests.sending != self.requests.end || self.has_news() || !self.responses.is_empty()
    }

    #[inline(always)]
    fn has_news(&self) -> bool {
        !matches!(self.intake, Intake::Open) || self.resend_from.is_some() || self.fetched.is_some()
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
        let flushed = pipe.flush();
        self.review();
        match self.intake {
            Intake::Refusing { cause, told: true, .. } if flushed => Err(Fault::Refused(cause)),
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

    /// Returns whether anything moved.
    #[inline(always)]
    fn step<P: Pipe>(&mut self, pipe: &mut P) -> Outcome<bool> {
        if self.departing.is_some() {
            return self.continue_frame(pipe);
        }
        if self.has_news()
            && let Some(sent) = self.send_news(pipe)?
        {
            return Ok(sent);
        }
        if self.responses.front().is_some_and(|response| !response.lent || response.sent < response.request.total.get())
        {
            return self.start_response(pipe);
        }
        if self.may_send_request() {
            return self.start_request(pipe);
        }
        if self.ack_owed == Some(0) { self.send_control(pipe, Header::control(kind::ACK, 0)) } else { Ok(false) }
    }

    /// Every frame carries our acknowledgement.
    #[inline(always)]
    fn begin<P: Pipe>(&mut self, pipe: &mut P, mut header: Header, done: u32) -> Outcome<bool> {
        header.done = done.into();
        let begun = pipe.begin(&header)?;
        if begun {
            self.ack_owed = None;
        }
        Ok(begun)
    }

    fn send_control<P: Pipe>(&mut self, pipe: &mut P, header: Header) -> Outcome<bool> {
        let begun = self.begin(pipe, header, self.done())?;
        if begun {
            pipe.commit();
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
    fn may_send_request(&self) -> bool {
        let requests = &self.requests;
        if requests.sending == requests.end || self.paused {
            return false;
        }
        let entry = requests.entry(requests.sending);
        let limit = match entry.header.kind {
            _ if entry.fenced => 1,
            kind if kind::wants_response(kind) => MAX_RESPONSES as u32,
            _ => u32::MAX,
        };
        requests.awaiting_response < limit
    }

    #[inline(always)]
    fn start_request<P: Pipe>(&mut self, pipe: &mut P) -> Outcome<bool> {
        let (number, sent) = (self.requests.sending, self.requests.sent);
        let entry = self.requests.entry(number);
        let (mut header, left, copied) = (entry.header, entry.payload() - sent, entry.copied);
        let segments = self.requests.segments(number);
        let access = if kind::wants_response(header.kind) { Access::LOCAL_WRITE } else { Access::empty() };
        // All of it is checked first, so that a bad request changes nothing at the peer.
        if !segments.iter().all(|it| self.keys.allows(it.lmr_context, it.virtual_address, it.segment_length, access)) {
            return self.fail_when_oldest(pipe);
        }
        if let Some(piece) = locate(segments, sent).filter(|_| !copied && left > 0)
            && let length @ 1.. = pipe.lendable(piece.segment_length)
        {
            (header.flags, header.length, header.done) = (header.flags | LENT, length.into(), self.done().into());
            let lent =
                self.keys.with(piece.lmr_context, piece.virtual_address, length, access, |it| pipe.lend(&header, it));
            if lent == Some(true) {
                self.ack_owed = None;
                self.request_advanced(length);
            }
            return Ok(lent != Some(false));
        }
        let length = left.min(P::MAX_PAYLOAD);
        header.length = length.into();
        if !self.begin(pipe, header, self.done())? {
            return Ok(false);
        }
        self.departing = Some((Source::Request, length));
        self.continue_frame(pipe).map(|_| true)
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

    #[inline(always)]
    fn request_advanced(&mut self, bytes: u32) {
        self.requests.sent += bytes;
        if self.requests.sent == self.requests.entry(self.requests.sending).payload() {
            self.requests.advance();
        }
    }

    #[inline(never)]
    fn start_response<P: Pipe>(&mut self, pipe: &mut P) -> Outcome<bool> {
        let response = self.responses[0];
        let (key, total) = (response.request.key.get(), response.request.total.get());
        let (address, left) =
            (response.request.address.get().wrapping_add(response.sent.into()), total - response.sent);
        let mut header = Header { total: total.into(), ..Header::control(kind::RESPONSE, response.number) };
        if response.old_value.is_none() && !self.keys.allows(key, address, left, Access::REMOTE_READ) {
            self.refuse_response();
            return Ok(true);
        }
        if let length @ 1.. = pipe.lendable(left) {
            (header.flags, header.length, header.done) = (LENT, length.into(), response.number.into());
            let lent = self.keys.with(key, address, length, Access::REMOTE_READ, |it| pipe.lend(&header, it));
            if lent == Some(true) {
                self.responses[0].lent = true;
                self.responses[0].sent += length;
            }
            return Ok(lent != Some(false));
        }
        let length = left.min(P::MAX_PAYLOAD);
        header.length = length.into();
        // The peer reads a frame's acknowledgement at its end, so the last one can cover its own response.
        let finishes = length == left && !response.lent;
        let done =
            if finishes { self.responses.get(1).map_or(self.executed, |next| next.number) } else { response.number };
        if !self.begin(pipe, header, done)? {
            return Ok(false);
        }
        self.departing = Some((Source::Response, length));
        self.continue_frame(pipe).map(|_| true)
    }

    /// The oldest response can no longer be given, so the connection fails from its request on.
    pub(super) fn refuse_response(&mut self) {
        self.executed = self.done();
        self.responses.clear();
        self.refuse(NO_ACCESS, READ_REVOKED);
    }

    /// Writes more of the frame in progress. Returns whether anything moved.
    #[inline(always)]
    fn continue_frame<P: Pipe>(&mut self, pipe: &mut P) -> Outcome<bool> {
        let Some((source, length)) = self.departing else { return Ok(false) };
        let mut left = length;
        while left > 0 {
            let written = match source {
                Source::Request => self.write_request(pipe, length - left, left)?,
                Source::Response => self.write_response(pipe, length - left, left)?,
            };
            if written == 0 {
                break;
            }
            left -= written;
        }
        self.departing = (left > 0).then_some((source, left));
        if left == 0 {
            pipe.commit();
        }
        match source {
            Source::Request => self.request_advanced(length - left),
            Source::Response => self.response_advanced(pipe, length - left),
        }
        Ok(left < length || left == 0)
    }

    #[inline(always)]
    fn write_request<P: Pipe>(&mut self, pipe: &mut P, ahead: u32, most: u32) -> Outcome<u32> {
        let (number, offset) = (self.requests.sending, self.requests.sent + ahead);
        let written = if self.requests.entry(number).copied {
            Some(pipe.write(Span::source(&self.requests.copy(number)[offset as usize..][..most as usize])))
        } else {
            locate(self.requests.segments(number), offset).and_then(|piece| {
                let length = piece.segment_length.min(most);
                self.keys.with(piece.lmr_context, piece.virtual_address, length, Access::empty(), |it| pipe.write(it))
            })
        };
        written.ok_or_else(|| self.fail_request(number, DAT_DTO_ERR_LOCAL_PROTECTION))?.map(|bytes| bytes as u32)
    }

    fn write_response<P: Pipe>(&mut self, pipe: &mut P, ahead: u32, most: u32) -> Outcome<u32> {
        let response = self.responses[0];
        let offset = response.sent + ahead;
        let written = match response.old_value {
            Some(value) => Some(pipe.write(Span::source(&value.to_le_bytes()[offset as usize..]))),
            None => {
                let (key, address) = (response.request.key.get(), response.request.address.get() + u64::from(offset));
                self.keys.with(key, address, most, Access::REMOTE_READ, |it| pipe.write(it))
            }
        };
        written.ok_or(Fault::Refused(READ_REVOKED))?.map(|bytes| bytes as u32)
    }

    fn response_advanced<P: Pipe>(&mut self, pipe: &mut P, bytes: u32) {
        let response = &mut self.responses[0];
        response.sent += bytes;
        if response.sent == response.request.total.get() && !response.lent {
            self.responses.pop_front();
            pipe.note_done(self.done());
        }
    }
}
