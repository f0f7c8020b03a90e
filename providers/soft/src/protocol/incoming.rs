//! Frames on their way in. Every key, bound and length is checked before a byte lands.

use std::sync::atomic::Ordering::SeqCst;

use dapl_core::transport::{Access, Received, Segment};
use dat_api::*;

use super::frame::{ACK_WANTED, Header, MAX_MESSAGE, MAX_RESPONSES, NO_ACCESS, NOT_TAKEN, OPERANDS, kind};
use super::pipe::{Arrival, Fault, Outcome, Pipe};
use super::{Arriving, Connection, Intake, Response, Sink, Turn, locate};
use crate::memory::Span;

/// Steps in one turn, after which other connections get theirs.
const FAIR_SHARE: u32 = 256;

fn expect(condition: bool, violation: &'static str) -> Outcome {
    if condition { Ok(()) } else { Err(Fault::Violation(violation)) }
}

impl Connection {
    #[inline(always)]
    pub(super) fn take_in<P: Pipe>(&mut self, pipe: &mut P) -> Outcome<Turn> {
        let mut steps = 0;
        while steps < FAIR_SHARE {
            let mut frame = match self.arriving.take() {
                Some(frame) => frame,
                None => match pipe.next()? {
                    Some(header) => Arriving { sink: self.admit(&header)?, header, left: header.length.get() },
                    None => return Ok(Turn { steps, unfinished: false }),
                },
            };
            while frame.left > 0 {
                let left = frame.left;
                self.read_payload(pipe, &mut frame)?;
                if frame.left == left {
                    self.arriving = Some(frame);
                    return Ok(Turn { steps, unfinished: false });
                }
                steps += u32::from(frame.left > 0);
            }
            pipe.release();
            self.finish_frame(pipe, &frame)?;
            steps += 1;
            // The sender of a long frame is waiting to hear of it, and other connections are waiting too.
            if frame.header.is_lent() {
                self.hurry_ack();
                break;
            }
        }
        Ok(Turn { steps, unfinished: true })
    }

    /// Checks a header, and decides where its payload goes.
    #[inline(always)]
    fn admit(&mut self, header: &Header) -> Outcome<Sink> {
        let (length, total) = (header.length.get(), header.total.get());
        expect(length <= MAX_MESSAGE && total <= MAX_MESSAGE, "a length is beyond the limit")?;
        match header.kind {
            kind if kind::is_request(kind) && self.intake != Intake::Open => Ok(Sink::Nowhere),
            kind::SEND..=kind::WRITE_IMMEDIATE => self.admit_data(header),
            kind::READ..=kind::COMPARE_SWAP => {
                let is_read = header.kind == kind::READ;
                expect(self.message.is_none(), "a request began inside another")?;
                expect(self.responses.len() < MAX_RESPONSES, "too many reads are outstanding")?;
                let shaped = if is_read { length == 0 } else { length as usize == OPERANDS && total == 8 };
                expect(shaped && !header.is_lent(), "a read or an atomic has the wrong length")?;
                Ok(Sink::Operands)
            }
            kind::RESPONSE => {
                let number = header.value.get();
                expect(
                    number.wrapping_sub(self.requests.first) < self.requests.in_flight(),
                    "a response answers nothing",
                )?;
                let entry = self.requests.entry(number);
                let fits =
                    kind::wants_response(entry.header.kind) && length <= entry.header.total.get() - entry.answered;
                expect(fits, "a response is longer than its request")?;
                Ok(Sink::Response)
            }
            kind::ACK..=kind::FETCHED => expect(length == 0, "a control frame has a payload").map(|()| Sink::Nowhere),
            _ => Err(Fault::Violation("a frame is of an unknown kind")),
        }
    }

    #[inline(always)]
    fn admit_data(&mut self, header: &Header) -> Outcome<Sink> {
        let total = header.total.get();
        let is_write = header.kind >= kind::WRITE;
        let sink = if is_write { Sink::Target } else { Sink::Receive };
        if let Some(first) = &self.message {
            let identity = |it: &Header| (it.kind, it.total, it.address, it.key, it.value);
            expect(identity(first) == identity(header), "a request began inside another")?;
            expect(header.length.get() <= total - self.message_offset, "a message is longer than it said")?;
            return Ok(sink);
        }
        expect(header.length.get() <= total, "a message is longer than it said")?;
        // A write in one frame is checked as it lands.
        let checked_now = is_write && (header.length.get() < total || header.kind != kind::WRITE);
        if checked_now && !self.keys.allows(header.key.get(), header.address.get(), total, Access::REMOTE_WRITE) {
            return Ok(self.refuse(NO_ACCESS, BAD_WRITE));
        }
        if header.kind != kind::WRITE && !self.hold_receive() {
            self.intake = Intake::Starved { told: false };
            return Ok(Sink::Nowhere);
        }
        if !is_write && let Err((status, cause)) = self.check_receive(total) {
            self.complete_receive(status, 0, Received::Plain);
            return Ok(self.refuse(NOT_TAKEN, cause));
        }
        self.message_offset = 0;
        if header.length.get() < total {
            self.message = Some(*header);
        }
        Ok(sink)
    }

    /// Whether all of a message can land in the receive that it got.
    #[inline(always)]
    fn check_receive(&mut self, total: u32) -> Result<(), (DAT_DTO_COMPLETION_STATUS, &'static str)> {
        let mut left = total;
        for segment in &self.receive_segments {
            let used = segment.segment_length.min(left);
            if !self.keys.allows(segment.lmr_context, segment.virtual_address, used, Access::LOCAL_WRITE) {
                return Err((DAT_DTO_ERR_LOCAL_PROTECTION, BAD_RECEIVE));
            }
            left -= used;
        }
        if left == 0 {
            Ok(())
        } else {
            Err((DAT_DTO_ERR_LOCAL_LENGTH, "a message is longer than the receive that it got"))
        }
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

    /// Moves one piece of the frame's payload, if any has come.
    #[inline(always)]
    fn read_payload<P: Pipe>(&mut self, pipe: &mut P, frame: &mut Arriving) -> Outcome {
        let (header, left) = (&frame.header, frame.left);
        let (piece, access) = match frame.sink {
            Sink::Target => {
                let virtual_address = header.address.get().wrapping_add(self.message_offset.into());
                (
                    Some(Segment { virtual_address, segment_length: left, lmr_context: header.key.get() }),
                    Access::REMOTE_WRITE,
                )
            }
            Sink::Receive => (locate(&self.receive_segments, self.message_offset), Access::LOCAL_WRITE),
            _ => return self.read_other_payload(pipe, frame),
        };
        match self.land(pipe, piece, left, access).transpose()? {
            Some(Arrival::Bytes(bytes)) => {
                self.message_offset += bytes as u32;
                frame.left -= bytes as u32;
                return Ok(());
            }
            Some(Arrival::Unfetchable) => (self.intake, self.message) = (Intake::Restarting { told: false }, None),
            None if frame.sink == Sink::Target => _ = self.refuse(NO_ACCESS, BAD_WRITE),
            None => {
                self.complete_receive(DAT_DTO_ERR_LOCAL_PROTECTION, 0, Received::Plain);
                self.refuse(NOT_TAKEN, BAD_RECEIVE);
            }
        }
        frame.sink = Sink::Nowhere;
        self.read_other_payload(pipe, frame)
    }

    /// `None` if the key does not allow it.
    #[inline(always)]
    fn land<P: Pipe>(
        &mut self,
        pipe: &mut P,
        piece: Option<Segment>,
        most: u32,
        access: Access,
    ) -> Option<Outcome<Arrival>> {
        let Segment { virtual_address, segment_length, lmr_context } = piece?;
        self.keys.with(lmr_context, virtual_address, segment_length.min(most), access, |it| pipe.read(it))
    }

    #[inline(never)]
    fn read_other_payload<P: Pipe>(&mut self, pipe: &mut P, frame: &mut Arriving) -> Outcome {
        let number = frame.header.value.get();
        let arrival = match frame.sink {
            Sink::Operands => pipe.read(Span::destination(&mut self.operands[OPERANDS - frame.left as usize..]))?,
            Sink::Response if !self.response_lost => {
                let piece = locate(self.requests.segments(number), self.requests.entry(number).answered);
                let landed = self.land(pipe, piece, frame.left, Access::LOCAL_WRITE);
                landed.ok_or_else(|| self.fail_request(number, DAT_DTO_ERR_LOCAL_PROTECTION))??
            }
            _ => Arrival::Bytes(pipe.discard(frame.left)? as usize),
        };
        let bytes = match arrival {
            Arrival::Bytes(bytes) => bytes as u32,
            Arrival::Unfetchable => {
                self.response_lost = true;
                pipe.discard(frame.left)?
            }
        };
        if frame.sink == Sink::Response {
            self.requests.entry_mut(number).answered += bytes;
        }
        frame.left -= bytes;
        Ok(())
    }

    #[inline(always)]
    fn finish_frame<P: Pipe>(&mut self, pipe: &mut P, frame: &Arriving) -> Outcome {
        let header = &frame.header;
        if frame.sink == Sink::Response {
            self.finish_response(header);
        }
        // Before a receive completes, since a reply comes after the send that it answers.
        self.acknowledge(header.done.get())?;
        match frame.sink {
            Sink::Target | Sink::Receive if self.message_offset == header.total.get() => {
                self.finish_message(pipe, header)
            }
            Sink::Operands => self.execute(header),
            Sink::Nowhere if !kind::is_request(header.kind) => return self.obey(pipe, header),
            _ => {}
        }
        Ok(())
    }

    /// Completes our requests up to the number that the peer says it has finished.
    #[inline(always)]
    pub fn acknowledge(&mut self, done: u32) -> Outcome {
        if done == self.requests.first {
            return Ok(());
        }
        expect(
            done.wrapping_sub(self.requests.first) <= self.requests.in_flight(),
            "it finished a request that it never got",
        )?;
        while self.requests.first != done {
            let entry = self.requests.entry(self.requests.first);
            let (id, signalled) = (entry.id, entry.signalled());
            if kind::wants_response(entry.header.kind) {
                expect(entry.answered == entry.header.total.get(), "it finished a read without answering it")?;
                self.requests.awaiting_response -= 1;
            }
            self.requests.first = self.requests.first.wrapping_add(1);
            if signalled {
                self.requests.signalled -= 1;
                self.complete_request(id, DAT_DTO_SUCCESS);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn finish_message<P: Pipe>(&mut self, pipe: &mut P, header: &Header) {
        let (total, value) = (header.total.get(), header.value.get());
        self.message = None;
        match header.kind {
            kind::WRITE => {}
            kind::SEND => self.complete_receive(DAT_DTO_SUCCESS, total, Received::Plain),
            kind::WRITE_IMMEDIATE => self.complete_receive(DAT_DTO_SUCCESS, total, Received::Immediate(value)),
            _ if self.keys.invalidate(value) => {
                self.complete_receive(DAT_DTO_SUCCESS, total, Received::Invalidate(value))
            }
            _ => {
                self.complete_receive(DAT_DTO_ERR_LOCAL_PROTECTION, 0, Received::Plain);
                self.refuse(NO_ACCESS, "a send asked to invalidate a key that is no bound RMR of this zone");
                return;
            }
        }
        self.executed = self.executed.wrapping_add(1);
        pipe.note_done(self.done());
        if header.flags & ACK_WANTED != 0 && self.ack_owed.is_none() {
            self.ack_owed = Some(P::ACK_PATIENCE);
        }
    }

    #[inline(never)]
    fn finish_response(&mut self, header: &Header) {
        let entry = self.requests.entry_mut(header.value.get());
        entry.borrowed |= header.is_lent();
        if entry.borrowed && entry.answered == entry.header.total.get() {
            let again = std::mem::take(&mut self.response_lost);
            (entry.borrowed, self.fetched) = (false, Some(again));
            if again {
                entry.answered = 0;
            }
        }
    }

    /// Carries out an atomic, or checks a read, and queues the response.
    #[inline(never)]
    fn execute(&mut self, request: &Header) {
        let (key, address, total) = (request.key.get(), request.address.get(), request.total.get());
        let old_value = if request.kind == kind::READ {
            if !self.keys.allows(key, address, total, Access::REMOTE_READ) {
                self.refuse(NO_ACCESS, "a read named a key, range or privilege that it does not have");
                return;
            }
            None
        } else {
            let both = u128::from_le_bytes(self.operands);
            let (operand, compare) = (both as u64, (both >> 64) as u64);
            let outcome = self.keys.with(key, address, total, Access::REMOTE_ATOMIC, |span| {
                span.word().map(|word| match request.kind {
                    kind::FETCH_ADD => word.fetch_add(operand, SeqCst),
                    _ => word.compare_exchange(compare, operand, SeqCst, SeqCst).unwrap_or_else(|found| found),
                })
            });
            if outcome.flatten().is_none() {
                match outcome {
                    Some(_) => self.refuse(NOT_TAKEN, "an atomic's target is not a multiple of 8"),
                    None => self.refuse(NO_ACCESS, "an atomic named a key, range or privilege that it does not have"),
                };
                return;
            }
            outcome.flatten()
        };
        self.responses.push_back(Response {
            number: self.executed,
            request: *request,
            old_value,
            sent: 0,
            lent: false,
        });
        self.executed = self.executed.wrapping_add(1);
    }

    /// Acts on a control frame.
    #[inline(never)]
    fn obey<P: Pipe>(&mut self, pipe: &mut P, header: &Header) -> Outcome {
        let value = header.value.get();
        match header.kind {
            kind::ACK if header.flags & ACK_WANTED != 0 => self.ack_owed = Some(0),
            kind::REFUSED => {
                let status = if value == NO_ACCESS { DAT_DTO_ERR_REMOTE_ACCESS } else { DAT_DTO_ERR_REMOTE_RESPONDER };
                return Err(self.fail_request(self.requests.first, status));
            }
            kind::PAUSE => self.paused = true,
            kind::RESEND => self.resend_from = Some(value),
            kind::RESTART => match self.intake {
                Intake::Restarting { told: true } => self.intake = Intake::Open,
                Intake::Refusing { .. } => {}
                _ => return Err(Fault::Violation("it started again unasked")),
            },
            kind::FETCHED => self.settle_loan(pipe, value != 0)?,
            _ => {}
        }
        Ok(())
    }

    /// The peer is through with a lent response. It counts only if the region was there all the while.
    fn settle_loan<P: Pipe>(&mut self, pipe: &mut P, again: bool) -> Outcome {
        let Some(response) = self.responses.front_mut().filter(|it| it.lent && it.sent == it.request.total.get())
        else {
            return expect(matches!(self.intake, Intake::Refusing { .. }), "it fetched what was not lent");
        };
        let Header { key, address, total, .. } = response.request;
        if again {
            (response.sent, response.lent) = (0, false);
        } else if self.keys.allows(key.get(), address.get(), total.get(), Access::REMOTE_READ) {
            self.responses.pop_front();
            pipe.note_done(self.done());
            self.ack_owed = Some(0);
        } else {
            self.refuse_response();
        }
        Ok(())
    }
}

const BAD_WRITE: &str = "a write named a key, range or privilege that it does not have";
const BAD_RECEIVE: &str = "a receive's memory is not in a live, writable LMR of its zone";
