//! Short cuts for what most messages are: one piece, one frame, through shared memory, with nothing in the way.
//!
//! Each does exactly what the general path would, or nothing at all. They exist because here the instructions between
//! a post and its landing cost as much as the trip from one core to the other.

use dapl_core::transport::{Access, Completion, Received};
use dat_api::DAT_DTO_SUCCESS;

use super::frame::{ACK_WANTED, Header, kind};
use super::pipe::{Outcome, Pipe};
use super::{Connection, NewRequest, Turn};
use crate::memory::Span;
use crate::receives::Receives;
use crate::shm::{SLOT_PAYLOAD, SharedPipe};

impl Connection {
    /// Sends a request before it does the bookkeeping. Returns whether it did. With `IN_SLOT` it takes only what is
    /// inline and fits a slot, and is far less code.
    #[inline(always)]
    pub fn post_express<const IN_SLOT: bool>(&mut self, pipe: &mut SharedPipe, request: &NewRequest) -> bool {
        let [segment] = request.segments else { return false };
        let (length, most) =
            (segment.segment_length, if IN_SLOT { SLOT_PAYLOAD as u32 } else { SharedPipe::MAX_PAYLOAD });
        let plain = matches!(request.header.kind, kind::SEND | kind::WRITE) && !request.fenced;
        let inline = self.requests.is_inline(length);
        if !plain || length.wrapping_sub(1) >= most || !self.clear || (IN_SLOT && !inline) {
            return false;
        }
        let header = Header { length: length.into(), done: self.executed.into(), ..request.header };
        let sent = if inline {
            // SAFETY: the consumer vouches for the memory of an inline request during its post, as on a device.
            pipe.put(header, unsafe { Span::new(segment.virtual_address as *mut u8, length as usize) })
        } else {
            let (key, address) = (segment.lmr_context, segment.virtual_address);
            self.keys.with(key, address, length, Access::empty(), |payload| pipe.put(header, payload)) == Some(true)
        };
        if sent {
            self.ack_owed = None;
            self.requests.push_sent(request);
            pipe.flush();
        }
        sent
    }

    /// Notes whether the short cuts may be taken. Whatever else changes the connection ends with this.
    pub(super) fn review(&mut self) {
        self.clear = !self.has_backlog() && !self.paused && self.message.is_none() && self.arriving.is_none();
    }

    /// Whether a turn has nothing to do but take what has come.
    #[inline(always)]
    pub fn only_listens(&self) -> bool {
        self.clear && self.ack_owed.is_none()
    }

    /// What is left of a turn: more messages by the short cut, then all else.
    pub fn turn_shared(&mut self, pipe: &mut SharedPipe, patient: bool) -> Outcome<Turn> {
        const BURST: u32 = 64;
        let mut steps = u32::from(pipe.help());
        while self.clear && steps < BURST && pipe.has_frame() && self.take_express::<false>(pipe)? {
            steps += 1;
        }
        self.turn(pipe, patient).map(|turn| Turn { steps: turn.steps + steps, ..turn })
    }

    /// Returns whether it took the frame that is there. With `IN_SLOT` it takes only a message that fits its slot.
    #[inline(always)]
    pub fn take_express<const IN_SLOT: bool>(&mut self, pipe: &mut SharedPipe) -> Outcome<bool> {
        let Some((header, payload)) = pipe.peek_message::<IN_SLOT>() else { return Ok(false) };
        let length = header.length.get();

        let receive = match (header.kind, &mut self.receives) {
            (kind::WRITE, _) => {
                let landed = self.keys.with(
                    header.key.get(),
                    header.address.get(),
                    length,
                    Access::REMOTE_WRITE,
                    #[inline(always)]
                    |target| target.land_from(payload),
                );
                let Some(()) = landed else { return Ok(false) };
                None
            }
            (kind::SEND, Receives::Own(queue)) if self.receive.is_none() => {
                let Some(sole) = queue.sole_segment().filter(|it| it.segment_length >= length) else {
                    return Ok(false);
                };
                let (key, address) = (sole.lmr_context, sole.virtual_address);
                let landed = self.keys.with(
                    key,
                    address,
                    length,
                    Access::LOCAL_WRITE,
                    #[inline(always)]
                    |it| it.copy_short_from(payload),
                );
                let Some(()) = landed else { return Ok(false) };
                queue.pop_sole()
            }
            _ => return Ok(false),
        };
        pipe.pass(length);
        self.executed = self.executed.wrapping_add(1);
        pipe.note_done(self.executed);
        if header.flags & ACK_WANTED != 0 && self.ack_owed.is_none() {
            self.ack_owed = Some(SharedPipe::ACK_PATIENCE);
        }
        let done = header.done.get();
        let acknowledged = if self.requests.finish_quietly(done) { Ok(()) } else { self.acknowledge(done) };
        if let Some(id) = receive {
            let (status, queue_number) = (DAT_DTO_SUCCESS, self.queue_number);
            self.receive_completions.push(Completion { id, status, length, queue_number, received: Received::Plain });
        }
        acknowledged.map(|()| true)
    }
}
