//! The protocol of a route: datagrams both ways over any [`Wire`], until both ends have freed the route.

use std::collections::VecDeque;
use std::sync::Arc;

use dapl_os::{Source, memory};

use super::queue::{Directory, MTU};
use dapl_emulation::frame::{HEADER, Header, kind};
use dapl_emulation::wire::{Fault, Outcome, Turn, Wire};

/// What may wait for a peer that does not read. Further datagrams are lost, as on a congested fabric.
const MAX_BACKLOG: usize = 4 << 20;
/// Datagrams in one turn, after which other channels get theirs.
const FAIR_SHARE: u32 = 256;

pub struct Carrier {
    headers: VecDeque<Header>,
    payloads: VecDeque<u8>,
    /// How much of the first frame's payload is out, once the wire has its header.
    departing: Option<u32>,
    /// A frame, and how much of its payload has come.
    arriving: Option<(Header, usize)>,
    payload: Box<[u8; MTU]>,
    pub freed_here: bool,
    freed_there: bool,
    directory: Arc<Directory>,
}

impl Carrier {
    pub fn new(directory: Arc<Directory>) -> Self {
        Self {
            headers: VecDeque::new(),
            payloads: VecDeque::new(),
            departing: None,
            arriving: None,
            payload: Box::new([0; _]),
            freed_here: false,
            freed_there: false,
            directory,
        }
    }

    pub fn queue(&mut self, queue_number: u32, payload: &[u8]) {
        let fits = self.headers.len() * HEADER + self.payloads.len() < MAX_BACKLOG && !memory::is_short();
        if fits && self.headers.try_reserve(1).and(self.payloads.try_reserve(payload.len())).is_ok() {
            let length = payload.len() as u32;
            self.headers.push_back(Header { length, total: length, ..Header::control(kind::DATAGRAM, queue_number) });
            self.payloads.extend(payload);
        }
    }

    /// The peer may go on sending until it frees its own route.
    pub fn free(&mut self) {
        self.freed_here = true;
        self.headers.push_back(Header::control(kind::ROUTE_FREED, 0));
    }

    pub fn turn<W: Wire>(&mut self, wire: &mut W) -> Outcome<Turn> {
        let mut taken = 0;
        while taken < FAIR_SHARE && self.take(wire)? {
            taken += 1;
        }
        Ok(Turn { steps: taken + self.transmit(wire)?, unfinished: taken == FAIR_SHARE })
    }

    /// Returns whether a whole frame came.
    fn take<W: Wire>(&mut self, wire: &mut W) -> Outcome<bool> {
        if self.arriving.is_none() {
            self.arriving = wire.next()?.map(|header| (header, 0));
        }
        let Some((header, mut got)) = self.arriving.take() else { return Ok(false) };
        let length = header.length as usize;
        if !matches!(header.kind, kind::DATAGRAM | kind::ROUTE_FREED) || header.flags != 0 || length > MTU {
            return Err(Fault::Violation("a frame on a route is no datagram"));
        }
        while got < length {
            let bytes @ 1.. = wire.read(&header, got as u32, (&mut self.payload[got..length]).into())? else {
                self.arriving = Some((header, got));
                return Ok(false);
            };
            got += bytes as usize;
        }
        wire.release(&header);
        if header.kind == kind::ROUTE_FREED {
            self.freed_there = true;
        } else if let Some(queue) = self.directory.find(header.value) {
            queue.deliver(&self.payload[..length]);
        }
        Ok(true)
    }

    /// Sends all that the wire takes. Returns the number of frames.
    pub fn transmit<W: Wire>(&mut self, wire: &mut W) -> Outcome<u32> {
        let mut sent = 0;
        while self.send_first(wire)? {
            sent += 1;
        }
        let is_idle = wire.flush() && self.headers.is_empty();
        if is_idle && self.freed_here && self.freed_there { Err(Fault::Closed) } else { Ok(sent) }
    }

    fn send_first<W: Wire>(&mut self, wire: &mut W) -> Outcome<bool> {
        let Some(header) = self.headers.front() else { return Ok(false) };
        if self.departing.is_none() && !wire.begin(header)? {
            return Ok(false);
        }
        loop {
            let offset = self.departing.take().unwrap_or(0);
            let piece = self.payloads.as_slices().0;
            let left = header.length - offset;
            let written = wire.write(header, offset, Source::from(&piece[..piece.len().min(left as usize)]))?;
            self.payloads.drain(..written as usize);
            if written == left {
                return Ok(self.headers.pop_front().is_some());
            }
            self.departing = Some(offset + written);
            if written == 0 {
                return Ok(false);
            }
        }
    }
}
