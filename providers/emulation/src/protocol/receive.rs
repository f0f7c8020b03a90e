//! A connection's turn: each frame that has come is checked, its payload is placed, and then it takes effect.
//!
//! A frame's acknowledgement and credit count only at its end. A frame whose payload has not all come waits in
//! `Connection::arriving`, and no later one is looked at.

use dapl_core::transport::Access;
use dapl_os::Target;

use super::connection::{Arriving, Connection, Fetched, Intake, Sink};
use super::first_word::lands_in_pieces;
use super::payload::{Placed, place};
use crate::frame::{ACK_WANTED, Header, MAX_MESSAGE, kind};
use crate::wire::{Advance, Fault, Outcome, Turn, Wire, expect};

/// Steps in one turn, after which other connections get theirs.
const FAIR_SHARE: u32 = 256;

#[derive(PartialEq)]
enum Step {
    Stuck,
    Moved,
    /// A rendezvous has moved. Its sender waits to hear of that, and other connections have waited meanwhile.
    Long,
}

impl Connection {
    /// Takes what has come and sends what can go. With `polled`, somebody will call again soon.
    #[inline(always)]
    pub fn turn<W: Wire>(&mut self, wire: &mut W, polled: bool) -> Outcome<Turn> {
        self.turn_of(FAIR_SHARE, wire, polled)
    }

    /// The same, for a polled wire. If that was idle a moment ago, one frame is most likely all that has come, and a
    /// look for the next would keep it waiting for another cache line.
    #[inline(always)]
    pub fn turn_after<W: Wire>(&mut self, wire: &mut W, was_idle: bool) -> Outcome<Turn> {
        self.turn_of(if was_idle { 1 } else { FAIR_SHARE }, wire, true)
    }

    #[inline(always)]
    fn turn_of<W: Wire>(&mut self, most: u32, wire: &mut W, polled: bool) -> Outcome<Turn> {
        if let Some(polls) = &mut self.ack_owed {
            *polls = polls.saturating_sub(1);
        }
        let mut steps = 0;
        let step = loop {
            let step = if self.arriving.is_some() { self.resume_frame(wire)? } else { self.receive(wire)? };
            steps += u32::from(step != Step::Stuck);
            if step != Step::Moved || steps == most {
                break step;
            }
        };
        match wire.advance(&mut self.queues.keys)? {
            Advance::Idle => {}
            Advance::Moved => steps += 1,
            Advance::Failed { request, status } => {
                self.acknowledge(request)?;
                return Err(self.fail_request(request, status));
            }
        }
        if (!polled || step == Step::Long) && self.owes_ack() {
            self.ack_owed = Some(0);
        }
        if self.has_output() {
            steps += self.transmit(wire)?;
        } else {
            wire.flush();
        }
        Ok(Turn { steps, unfinished: step != Step::Stuck })
    }

    /// Most frames are a whole short write or send. Knowing that, the compiler drops most of `receive_frame`.
    #[inline(always)]
    fn receive<W: Wire>(&mut self, wire: &mut W) -> Outcome<Step> {
        let Some(header) = wire.next()? else { return Ok(Step::Stuck) };
        let is_whole = header.total == header.length && !header.is_rendezvous() && self.responder.message.is_none();
        let is_short = is_whole && header.length.wrapping_sub(1) < W::SHORT;
        let short = |kind| Header { kind, flags: header.flags & ACK_WANTED, total: header.length, ..header };
        Ok(match header.kind {
            kind::WRITE if is_short => self.receive_frame(wire, short(kind::WRITE))?,
            kind::SEND if is_short => self.receive_frame(wire, short(kind::SEND))?,
            _ => self.receive_any_frame(wire, header.to_words())?,
        })
    }

    #[inline(never)]
    fn receive_any_frame<W: Wire>(&mut self, wire: &mut W, header: [u64; 4]) -> Outcome<Step> {
        self.receive_frame(wire, Header::from_words(header))
    }

    #[inline(always)]
    fn receive_frame<W: Wire>(&mut self, wire: &mut W, header: Header) -> Outcome<Step> {
        let start = self.responder.message.map_or(0, |(_, come)| come);
        let sink = self.admit::<W>(&header, start)?;
        let frame = Arriving { header, sink, start, read: 0 };
        if matches!(sink, Sink::Target | Sink::Receive) {
            return self.receive_piece(wire, frame);
        }
        self.arriving = Some(frame);
        Ok(Step::Moved)
    }

    #[inline(never)]
    fn resume_frame<W: Wire>(&mut self, wire: &mut W) -> Outcome<Step> {
        let Some(frame) = self.arriving.take() else { return Ok(Step::Stuck) };
        self.receive_piece(wire, frame)
    }

    /// Checks a header, and decides where its payload goes.
    #[inline(always)]
    fn admit<W: Wire>(&mut self, header: &Header, start: u32) -> Outcome<Sink> {
        expect(header.length <= MAX_MESSAGE && header.total <= MAX_MESSAGE, "a length is beyond the limit")?;
        let is_open = matches!(self.responder.intake, Intake::Open);
        match header.kind {
            kind if kind::is_request(kind) && !is_open => Ok(self.drop_request(kind)),
            kind::SEND..=kind::WRITE_IMMEDIATE => self.admit_data::<W>(header, start),
            kind::READ..=kind::COMPARE_SWAP => self.admit_query(header),
            kind::RESPONSE => self.admit_response(header),
            kind::ACK..=kind::FETCHED | kind::CREDIT_WANTED => {
                expect(header.length == 0, "a control frame has a payload")?;
                Ok(Sink::Nowhere)
            }
            _ => Err(Fault::Violation("a frame is of an unknown kind")),
        }
    }

    /// Moves one piece of the frame's payload, and acts on the frame if that was the last.
    #[inline(always)]
    fn receive_piece<W: Wire>(&mut self, wire: &mut W, frame: Arriving) -> Outcome<Step> {
        let Arriving { header, sink, start, read } = frame;
        let left = header.length - read;
        let placed = match sink {
            _ if left == 0 => Placed::Bytes(0),
            Sink::Target if lands_in_pieces::<W>(&header) => {
                std::hint::cold_path();
                self.place_piece(wire, Arriving { header, sink, start, read })?
            }
            Sink::Target => {
                let piece = header.target(start + read, left);
                place(wire, &mut self.queues.keys, &frame, Some(piece), Access::REMOTE_WRITE)?
            }
            Sink::Receive => {
                let piece = self.queues.receives.own.piece(start + read, left);
                place(wire, &mut self.queues.keys, &frame, piece, Access::LOCAL_WRITE)?
            }
            _ => self.place_other_payload(wire, frame)?,
        };
        let Placed::Bytes(bytes) = placed else {
            return Ok(self.set_aside(Arriving { header, sink, start, read }, placed));
        };
        let moved = if header.is_rendezvous() { Step::Long } else { Step::Moved };
        if bytes < left {
            std::hint::cold_path();
            self.arriving = Some(Arriving { read: read + bytes, ..frame });
            return Ok(if bytes == 0 && moved == Step::Moved { Step::Stuck } else { moved });
        }
        wire.release(&header);
        self.finish_frame(wire, frame)?;
        Ok(moved)
    }

    /// None of the frame's piece has landed. It waits for the wire, or else the rest of it is dropped.
    #[cold]
    #[inline(never)]
    fn set_aside(&mut self, frame: Arriving, placed: Placed) -> Step {
        match placed {
            Placed::Lost => self.restart_message(),
            Placed::Denied => self.deny_message(frame.sink),
            Placed::Pending | Placed::Bytes(_) => {
                self.arriving = Some(frame);
                return Step::Stuck;
            }
        }
        self.arriving = Some(Arriving { sink: Sink::Nowhere, ..frame });
        Step::Moved
    }

    #[inline(never)]
    fn place_other_payload<W: Wire>(&mut self, wire: &mut W, frame: Arriving) -> Outcome<Placed> {
        match frame.sink {
            Sink::Response => self.place_response(wire, frame),
            Sink::Operands => {
                let room = Target::from(&mut self.responder.operands[frame.read as usize..]);
                wire.read(&frame.header, frame.read, room).map(Placed::Bytes)
            }
            _ => wire.discard(frame.header.length - frame.read).map(Placed::Bytes),
        }
    }

    #[inline(always)]
    fn finish_frame<W: Wire>(&mut self, wire: &mut W, Arriving { header, sink, start, .. }: Arriving) -> Outcome {
        if sink == Sink::Response {
            self.finish_response(&header);
        }
        self.credits.limit = header.credit;
        self.has_heard = true;
        // This comes before a receive completes, since a reply comes after the send that it answers.
        self.acknowledge(header.done)?;
        let come = start + header.length;
        match sink {
            Sink::Target | Sink::Receive if come == header.total => self.finish_message(wire, &header),
            Sink::Target | Sink::Receive => self.responder.message = Some((header, come)),
            Sink::Operands => self.execute_query(&header),
            Sink::Nowhere if !kind::is_request(header.kind) => return self.handle_control(wire, &header),
            _ => {}
        }
        Ok(())
    }

    #[inline(never)]
    fn handle_control<W: Wire>(&mut self, wire: &mut W, header: &Header) -> Outcome {
        match header.kind {
            kind::ACK if header.flags & ACK_WANTED != 0 => self.ack_owed = Some(0),
            kind::NAK => return Err(self.handle_nak(header.value)),
            // While requests are being dropped, the peer's count is ahead of ours. It asks again after that.
            kind::CREDIT_WANTED if self.responder.intake == Intake::Open => {
                self.credits.wanted = true;
                self.retry_receive();
            }
            kind::PAUSE => self.requester.is_paused = true,
            kind::RESEND => self.requester.resend_from = Some(header.value),
            kind::RESTART => match self.responder.intake {
                Intake::Restarting { told: true } => self.responder.intake = Intake::Open,
                Intake::Refusing { .. } => {}
                _ => return Err(Fault::Violation("it started again unasked")),
            },
            kind::FETCHED => self.settle_offer(wire, header.value != Fetched::All as u32)?,
            _ => {}
        }
        Ok(())
    }
}
