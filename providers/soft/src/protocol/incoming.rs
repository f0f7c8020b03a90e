//! Frames on their way in. Every key, bound and length is checked before a byte lands.

use std::sync::atomic::Ordering::SeqCst;

use dapl_core::transport::{Access, Received, Segment};
use dapl_emulation::keys::locate;
use dapl_os::Target;
use dat_api::*;

use super::connection::{Arriving, Connection, Intake, Response, Sink};
use super::head::lands_in_pieces;
use crate::frame::{ACK_WANTED, Header, MAX_MESSAGE, MAX_RESPONSES, NO_ACCESS, NOT_TAKEN, OPERANDS, kind};
use crate::pipe::{Fault, Outcome, Pipe, Turn};

/// Steps in one turn, after which other connections get theirs.
const FAIR_SHARE: u32 = 256;

#[inline(always)]
fn expect(condition: bool, violation: &'static str) -> Outcome {
    if !condition {
        std::hint::cold_path();
        return Err(Fault::Violation(violation));
    }
    Ok(())
}

#[derive(PartialEq)]
enum Step {
    Stuck,
    Moved,
    /// Of a rendezvous, whose sender is waiting to hear of it. Other connections are waiting too.
    Long,
}

impl Connection {
    /// Takes what has come and sends what can go. With `polled`, somebody will call again soon.
    #[inline(always)]
    pub fn turn<P: Pipe>(&mut self, pipe: &mut P, polled: bool) -> Outcome<Turn> {
        self.turn_of(FAIR_SHARE, pipe, polled)
    }

    /// The same, for a polled pipe. If that was idle a moment ago, one frame is most likely all that has come, and a
    /// look at the next slot would keep it waiting for another cache line.
    #[inline(always)]
    pub fn turn_after<P: Pipe>(&mut self, pipe: &mut P, was_idle: bool) -> Outcome<Turn> {
        self.turn_of(if was_idle { 1 } else { FAIR_SHARE }, pipe, true)
    }

    #[inline(always)]
    fn turn_of<P: Pipe>(&mut self, most: u32, pipe: &mut P, polled: bool) -> Outcome<Turn> {
        if let Some(polls) = &mut self.ack_owed {
            *polls = polls.saturating_sub(1);
        }
        let mut steps = 0;
        let step = loop {
            let step = if self.arriving.is_some() { self.resume_frame(pipe)? } else { self.take(pipe)? };
            steps += u32::from(step != Step::Stuck);
            if step != Step::Moved || steps == most {
                break step;
            }
        };
        steps += u32::from(pipe.help(&mut self.keys));
        if !polled || step == Step::Long {
            self.ack_owed = self.ack_owed.map(|_| 0);
        }
        if self.has_output() {
            steps += self.transmit(pipe)?;
        } else {
            pipe.flush();
        }
        Ok(Turn { steps, unfinished: step != Step::Stuck })
    }

    /// Most frames are a whole short write or send. Knowing that, the compiler drops most of `take_frame`.
    #[inline(always)]
    fn take<P: Pipe>(&mut self, pipe: &mut P) -> Outcome<Step> {
        let Some(header) = pipe.next()? else { return Ok(Step::Stuck) };
        let is_whole = header.total == header.length && !header.is_rendezvous() && self.message.is_none();
        let is_short = is_whole && header.length.wrapping_sub(1) < P::SHORT;
        let short = |kind| Header { kind, flags: header.flags & ACK_WANTED, total: header.length, ..header };
        Ok(match header.kind {
            kind::WRITE if is_short => self.take_frame(pipe, short(kind::WRITE))?,
            kind::SEND if is_short => self.take_frame(pipe, short(kind::SEND))?,
            _ => self.take_any_frame(pipe, header.to_words())?,
        })
    }

    #[inline(never)]
    fn take_any_frame<P: Pipe>(&mut self, pipe: &mut P, header: [u64; 4]) -> Outcome<Step> {
        self.take_frame(pipe, Header::from_words(header))
    }

    #[inline(always)]
    fn take_frame<P: Pipe>(&mut self, pipe: &mut P, header: Header) -> Outcome<Step> {
        let start = self.message.map_or(0, |(_, come)| come);
        match self.admit::<P>(&header, start)? {
            sink @ (Sink::Target | Sink::Receive) => self.take_piece(pipe, Arriving { header, sink, start, read: 0 }),
            sink => {
                self.arriving = Some(Arriving { header, sink, start, read: 0 });
                Ok(Step::Moved)
            }
        }
    }

    #[inline(never)]
    fn resume_frame<P: Pipe>(&mut self, pipe: &mut P) -> Outcome<Step> {
        self.arriving.take().map_or(Ok(Step::Stuck), |frame| self.take_piece(pipe, frame))
    }

    /// Moves one piece of the frame's payload, and acts on the frame if that was the last.
    #[inline(always)]
    fn take_piece<P: Pipe>(&mut self, pipe: &mut P, frame: Arriving) -> Outcome<Step> {
        let Arriving { header, sink, start, read } = frame;
        let left = header.length - read;
        let landed = match sink {
            _ if left == 0 => Some(Some(0)),
            Sink::Target if lands_in_pieces::<P>(&header) => {
                std::hint::cold_path();
                self.land_piece(pipe, Arriving { header, sink, start, read })?
            }

            Sink::Target => self.land(pipe, &frame, Some(header.target(start + read, left)), Access::REMOTE_WRITE)?,
            Sink::Receive => {
                self.land(pipe, &frame, self.receives.own.piece(start + read, left), Access::LOCAL_WRITE)?
            }
            _ => Some(Some(self.read_other_payload(pipe, frame)?)),
        };
        let moved = if header.is_rendezvous() { Step::Long } else { Step::Moved };
        let Some(Some(bytes)) = landed else {
            self.drop_message(sink, landed.is_some());
            self.arriving = Some(Arriving { sink: Sink::Nowhere, ..frame });
            return Ok(Step::Moved);
        };
        if bytes < left {
            std::hint::cold_path();
            self.arriving = Some(Arriving { read: read + bytes, ..frame });
            return Ok(if bytes == 0 && moved == Step::Moved { Step::Stuck } else { moved });
        }
        pipe.release(&header);
        self.finish_frame(pipe, frame).map(|()| moved)
    }

    /// Checks a header, and decides where its payload goes.
    #[inline(always)]
    fn admit<P: Pipe>(&mut self, header: &Header, start: u32) -> Outcome<Sink> {
        let (length, total) = (header.length, header.total);
        expect(length <= MAX_MESSAGE && total <= MAX_MESSAGE, "a length is beyond the limit")?;
        match header.kind {
            kind if kind::is_request(kind) && !matches!(self.intake, Intake::Open) => Ok(self.drop_request(kind)),
            kind::SEND..=kind::WRITE_IMMEDIATE => self.admit_data::<P>(header, start),
            kind::READ..=kind::COMPARE_SWAP => {
                let is_read = header.kind == kind::READ;
                expect(self.message.is_none(), "a request began inside another")?;
                expect(self.responses.len() < MAX_RESPONSES, "too many reads are outstanding")?;
                let shaped = if is_read { length == 0 } else { length as usize == OPERANDS && total == 8 };
                expect(shaped && !header.is_rendezvous(), "a read or an atomic has the wrong length")?;
                Ok(Sink::Operands)
            }
            kind::RESPONSE => {
                let number = header.value;
                expect(
                    number.wrapping_sub(self.requests.first) < self.requests.in_flight(),
                    "a response answers nothing",
                )?;
                let entry = self.requests.entry(number);
                let fits = kind::wants_response(entry.header.kind) && length <= entry.header.total - entry.answered;
                expect(fits, "a response is longer than its request")?;
                Ok(Sink::Response)
            }
            kind::ACK..=kind::FETCHED | kind::CREDIT_WANTED => {
                expect(length == 0, "a control frame has a payload").map(|()| Sink::Nowhere)
            }
            _ => Err(Fault::Violation("a frame is of an unknown kind")),
        }
    }

    #[inline(always)]
    fn admit_data<P: Pipe>(&mut self, header: &Header, start: u32) -> Outcome<Sink> {
        let (length, total, is_write) = (header.length, header.total, header.kind >= kind::WRITE);
        let sink = if is_write { Sink::Target } else { Sink::Receive };
        if let Some((earlier, _)) = &self.message {
            let identity = |it: &Header| (it.kind, it.total, it.address, it.key, it.value);
            expect(identity(earlier) == identity(header), "a request began inside another")?;
            return expect(length <= total - start, "a message is longer than it said").map(|()| sink);
        }
        expect(length <= total, "a message is longer than it said")?;
        // A message of one piece is checked as it lands.
        let checked_now = is_write && (length < total || lands_in_pieces::<P>(header) || header.kind != kind::WRITE);
        if checked_now && !self.keys.allows(header.target(0, total), Access::REMOTE_WRITE) {
            return Ok(self.refuse(NO_ACCESS, BAD_WRITE));
        }
        if header.kind != kind::WRITE && !self.receives.hold() {
            self.intake = Intake::Starved { told: false };
            return Ok(self.drop_request(header.kind));
        }
        let is_one_piece =
            || length == total && self.receives.own.piece(0, total).is_some_and(|it| it.segment_length == total);
        Ok(if is_write || is_one_piece() || self.check_receive(total) { sink } else { Sink::Nowhere })
    }

    #[cold]
    fn drop_request(&mut self, kind: u8) -> Sink {
        if kind::needs_receive(kind) {
            self.credits.note_drop();
        }
        Sink::Nowhere
    }

    /// Whether all of a message can land in the receive that it got. If not, both fail.
    #[inline(never)]
    fn check_receive(&mut self, total: u32) -> bool {
        let mut left = total;
        let allowed = self.receives.own.segments().all(|segment| {
            let segment_length = segment.segment_length.min(left);
            left -= segment_length;
            self.keys.allows(Segment { segment_length, ..segment }, Access::LOCAL_WRITE)
        });
        if !allowed {
            self.drop_message(Sink::Receive, false);
        } else if left > 0 {
            self.complete_receive(DAT_DTO_ERR_LOCAL_LENGTH, 0, Received::Plain);
            self.refuse(NOT_TAKEN, "a message is longer than the receive that it got");
        }
        allowed && left == 0
    }

    /// A message cannot land: it must come `again`, or its key does not allow it.
    #[cold]
    fn drop_message(&mut self, sink: Sink, again: bool) {
        if again {
            (self.intake, self.message) = (Intake::Restarting { told: false }, None);
        } else if sink == Sink::Target {
            self.refuse(NO_ACCESS, BAD_WRITE);
        } else {
            self.complete_receive(DAT_DTO_ERR_LOCAL_PROTECTION, 0, Received::Plain);
            self.refuse(NOT_TAKEN, "a receive's memory is not in a live, writable LMR of its zone");
        }
    }

    /// Gives what [`Pipe::fetch`] does, or `None` if the key does not allow it.
    #[inline(always)]
    pub(super) fn land<P: Pipe>(
        &mut self,
        pipe: &mut P,
        frame: &Arriving,
        piece: Option<Segment>,
        access: Access,
    ) -> Outcome<Option<Option<u32>>> {
        let (Some(piece), Arriving { header, read, .. }) = (piece, frame) else { return Ok(None) };
        if header.is_rendezvous() {
            self.keys.expose(piece.lmr_context);
            return self.keys.write(piece, access, |it| pipe.fetch(header, *read, it, piece.lmr_context)).transpose();
        }
        self.keys
            .write(
                piece,
                access,
                #[inline(always)]
                |it| pipe.read(header, *read, it).map(Some),
            )
            .transpose()
    }

    #[inline(never)]
    fn read_other_payload<P: Pipe>(&mut self, pipe: &mut P, frame: Arriving) -> Outcome<u32> {
        let (number, left) = (frame.header.value, frame.header.length - frame.read);
        match frame.sink {
            Sink::Operands => {
                pipe.read(&frame.header, frame.read, Target::from(&mut self.operands[frame.read as usize..]))
            }
            Sink::Response => {
                let piece =
                    locate(self.requests.segments(number).iter().copied(), self.requests.entry(number).answered, left);
                let landed =
                    if self.response_lost { Some(None) } else { self.land(pipe, &frame, piece, Access::LOCAL_WRITE)? };
                let landed = landed.ok_or_else(|| self.fail_request(number, DAT_DTO_ERR_LOCAL_PROTECTION))?;
                self.response_lost = landed.is_none();
                landed
                    .map_or_else(|| pipe.discard(left), Ok)
                    .inspect(|bytes| self.requests.entry_mut(number).answered += bytes)
            }
            _ => pipe.discard(left),
        }
    }

    #[inline(always)]
    fn finish_frame<P: Pipe>(&mut self, pipe: &mut P, Arriving { header, sink, start, .. }: Arriving) -> Outcome {
        if sink == Sink::Response {
            self.finish_response(&header);
        }
        (self.credits.limit, self.heard) = (header.credit, true);
        // Before a receive completes, since a reply comes after the send that it answers.
        self.acknowledge(header.done)?;
        let come = start + header.length;
        match sink {
            Sink::Target | Sink::Receive if come == header.total => self.finish_message(pipe, &header),
            Sink::Target | Sink::Receive => self.message = Some((header, come)),
            Sink::Operands => self.execute(&header),
            Sink::Nowhere if !kind::is_request(header.kind) => return self.obey(pipe, &header),
            _ => {}
        }
        Ok(())
    }

    /// Completes our requests up to the number that the peer says it has finished.
    #[inline(always)]
    pub fn acknowledge(&mut self, done: u32) -> Outcome {
        expect(
            done.wrapping_sub(self.requests.first) <= self.requests.in_flight(),
            "it finished a request that it never got",
        )?;
        // Only a request that is signalled or has a response needs a look of its own.
        if self.requests.signalled | self.requests.awaiting_response == 0 {
            self.requests.first = done;
        }
        while self.requests.first != done {
            let entry = self.requests.entry(self.requests.first);
            let (id, signalled) = (entry.id, entry.signalled());
            if kind::wants_response(entry.header.kind) {
                expect(entry.answered == entry.header.total, "it finished a read without answering it")?;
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
        let (total, value) = (header.total, header.value);
        self.message = None;
        match header.kind {
            kind::WRITE => {
                // An empty one is a marker or a bind.
                let [writes, bytes] = &self.status.written_by_peer;
                writes.add((total > 0).into());
                bytes.add(total.into());
            }
            kind::SEND => _ = self.complete_receive(DAT_DTO_SUCCESS, total, Received::Plain),
            kind::WRITE_IMMEDIATE => _ = self.complete_receive(DAT_DTO_SUCCESS, total, Received::Immediate(value)),
            _ if self.keys.invalidate(value) => {
                self.complete_receive(DAT_DTO_SUCCESS, total, Received::Invalidate(value));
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
        let entry = self.requests.entry_mut(header.value);
        entry.fetched |= header.is_rendezvous();
        if entry.fetched && entry.answered == entry.header.total {
            let again = std::mem::take(&mut self.response_lost);
            (entry.fetched, self.fetched) = (false, Some(again));
            if again {
                entry.answered = 0;
            }
        }
    }

    /// Carries out an atomic, or checks a read, and queues the response.
    #[inline(never)]
    fn execute(&mut self, request: &Header) {
        let target = request.target(0, request.total);
        let old_value = if request.kind == kind::READ {
            if !self.keys.allows(target, Access::REMOTE_READ) {
                self.refuse(NO_ACCESS, "a read named a key, range or privilege that it does not have");
                return;
            }
            self.status.read_by_peer[0].add(1);
            self.status.read_by_peer[1].add(request.total.into());
            None
        } else {
            let both = u128::from_le_bytes(self.operands);
            let (operand, compare) = (both as u64, (both >> 64) as u64);
            let outcome = self.keys.write(target, Access::REMOTE_ATOMIC, |span| {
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
            offered: false,
        });
        self.executed = self.executed.wrapping_add(1);
    }

    /// Acts on a control frame.
    #[inline(never)]
    fn obey<P: Pipe>(&mut self, pipe: &mut P, header: &Header) -> Outcome {
        let value = header.value;
        match header.kind {
            kind::ACK if header.flags & ACK_WANTED != 0 => self.ack_owed = Some(0),
            kind::REFUSED => {
                let status = if value == NO_ACCESS { DAT_DTO_ERR_REMOTE_ACCESS } else { DAT_DTO_ERR_REMOTE_RESPONDER };
                return Err(self.fail_request(self.requests.first, status));
            }
            // While requests are being dropped, the peer's count is ahead of ours. It asks again after that.
            kind::CREDIT_WANTED if self.intake == Intake::Open => {
                self.credits.wanted = true;
                self.retry_receive();
            }
            kind::PAUSE => self.paused = true,
            kind::RESEND => self.resend_from = Some(value),
            kind::RESTART => match self.intake {
                Intake::Restarting { told: true } => self.intake = Intake::Open,
                Intake::Refusing { .. } => {}
                _ => return Err(Fault::Violation("it started again unasked")),
            },
            kind::FETCHED => self.settle_offer(pipe, value != 0)?,
            _ => {}
        }
        Ok(())
    }

    /// The peer is through with an offered response. It counts only if the region was there all the while.
    fn settle_offer<P: Pipe>(&mut self, pipe: &mut P, again: bool) -> Outcome {
        let Some(response) = self.responses.front_mut().filter(|it| it.offered && it.sent == it.request.total) else {
            return expect(matches!(self.intake, Intake::Refusing { .. }), "it fetched what was not offered");
        };
        if again {
            (response.sent, response.offered) = (0, false);
        } else if self.keys.allows(response.request.target(0, response.sent), Access::REMOTE_READ) {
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
