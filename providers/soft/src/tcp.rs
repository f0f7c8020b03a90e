//! The wire to a peer elsewhere. Headers and short payloads pass through two small buffers; long payloads go
//! straight between the socket and the consumer's memory.
//!
//! A post hands the socket all that it takes. Nothing is held back for a later post, since the process may end first.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dapl_os::net::{self, Probe, Stream};
use dapl_os::{Interest, PollSet, Source, Target};
use zerocopy::{FromBytes, IntoBytes};

use crate::liveness::Liveness;
use dapl_emulation::frame::{HEADER, Header};
use dapl_emulation::wire::{Fault, Outcome, Wire};

/// A frame that fits, as Intel MPI's writes of up to 8,384 bytes do, is delivered only when it is whole.
const READ_AHEAD: usize = 12 << 10;
/// A run of such frames is read further ahead, since a copy of each write costs less than a system call.
const INBOX: usize = 34 << 10;
const OUTBOX: usize = 4 << 10;
/// A read locks the socket against arriving packets. So a caller that polls starts its reads this far apart, while
/// more of a payload is missing than 100 Gbit/s would bring meanwhile.
const READ_INTERVAL: Duration = Duration::from_micros(20);
const LEAST_TO_PACE: usize = 256 << 10;

/// Bytes from `start` to `end` wait.
struct Buffer<const N: usize> {
    bytes: Box<[u8; N]>,
    start: usize,
    end: usize,
}

impl<const N: usize> Buffer<N> {
    fn new() -> Self {
        Self { bytes: Box::new([0; N]), start: 0, end: 0 }
    }

    fn waiting(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    fn consume(&mut self, length: usize) {
        self.start += length;
        if self.start == self.end {
            self.start = 0;
            self.end = 0;
        }
    }

    /// All the free space.
    fn room(&mut self) -> &mut [u8] {
        if self.start > 0 {
            self.bytes.copy_within(self.start..self.end, 0);
            self.end -= self.start;
            self.start = 0;
        }
        &mut self.bytes[self.end..]
    }

    fn append(&mut self, piece: Source) {
        Target::from(self.room()).part(0, piece.len()).copy_from(piece);
        self.end += piece.len();
    }
}

/// Whether the socket is in the adapter's set of sockets.
#[derive(Clone, Copy)]
enum Membership {
    /// Callers poll the socket themselves.
    Removed,
    /// The set reports input, and with `wants_room` also room to write.
    Registered { wants_room: bool },
}

pub struct TcpWire {
    outbox: Buffer<OUTBOX>,
    /// The socket took less than we had, since the turn began.
    full: bool,
    membership: Membership,
    /// Writing failed. Reading goes on, since the peer's last frames may still be there.
    write_error: Option<Fault>,
    inbox: Buffer<INBOX>,
    /// The last frame that was not short fitted the inbox.
    is_in_run: bool,
    /// The socket had no more, since the turn began.
    empty: bool,
    next_read: Option<Instant>,
    liveness: Liveness,
    channel: u16,
    set: Arc<PollSet>,
    socket: Stream,
}

fn fault(error: io::Error) -> Fault {
    match error.kind() {
        io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => Fault::Closed,
        // The kernel gives up with the last error that the network reported, if there was one.
        io::ErrorKind::TimedOut | io::ErrorKind::HostUnreachable | io::ErrorKind::NetworkUnreachable => Fault::Gone,
        _ => Fault::Os(error.raw_os_error().unwrap_or(0)),
    }
}

impl TcpWire {
    pub fn new(socket: Stream, set: Arc<PollSet>, channel: u16) -> io::Result<Self> {
        set.add(&socket, channel.into(), Interest::Read)?;
        Ok(Self {
            outbox: Buffer::new(),
            full: false,
            membership: Membership::Registered { wants_room: false },
            write_error: None,
            inbox: Buffer::new(),
            is_in_run: false,
            empty: false,
            next_read: None,
            liveness: Liveness::default(),
            channel,
            set,
            socket,
        })
    }

    /// The socket may have changed since we last found it empty or full. With `polled`, another turn comes soon.
    pub fn start_turn(&mut self, polled: bool) {
        self.next_read.take_if(|due| !polled || *due <= Instant::now());
        self.empty = self.next_read.is_some();
        self.full = false;
    }

    /// A socket that callers ask about themselves leaves the set, which would cost each packet a wake-up call.
    pub fn set_watched(&mut self, watched: bool) -> Outcome {
        self.membership = if watched { Membership::Removed } else { Membership::Registered { wants_room: self.full } };
        if watched {
            self.set.remove(&self.socket);
            return Ok(());
        }
        self.set.add(&self.socket, self.channel.into(), self.interest()).map_err(fault)
    }

    fn interest(&self) -> Interest {
        if self.full { Interest::ReadWrite } else { Interest::Read }
    }

    pub fn probe(&self) -> Probe {
        Probe::new(&self.socket, self.full)
    }

    pub fn is_gone(&mut self, outage: Duration) -> bool {
        net::tcp_state(&self.socket).is_some_and(|state| self.liveness.is_gone(state, outage, Instant::now()))
    }

    pub fn ends(&self) -> (u64, u64) {
        net::ends(&self.socket)
    }

    pub fn into_socket(self) -> Stream {
        self.set.remove(&self.socket);
        self.socket
    }

    /// Sends the outbox and then `piece`. Returns how much of the piece went.
    fn send(&mut self, piece: Source) -> Outcome<usize> {
        let waiting = self.outbox.waiting().len();
        if self.full || self.write_error.is_some() {
            return Ok(0);
        }
        let sent = match net::send(&self.socket, self.outbox.waiting(), piece) {
            Ok(sent) => sent,
            Err(error) if dapl_os::is_bad_address(&error) => return Err(fault(error)),
            Err(error) => {
                self.write_error = Some(fault(error));
                return Ok(0);
            }
        };
        self.full = sent < waiting + piece.len();
        self.outbox.consume(sent.min(waiting));
        Ok(sent.saturating_sub(waiting))
    }

    /// Receives into `piece` and then the inbox, while this much of a payload is `unread`. Returns what the piece got.
    fn receive(&mut self, piece: Target, unread: usize) -> Outcome<usize> {
        if self.empty {
            return Ok(0);
        }
        let ahead = (if self.is_in_run { INBOX } else { READ_AHEAD }).saturating_sub(self.inbox.waiting().len());
        let began = (unread >= LEAST_TO_PACE).then(Instant::now);
        let room = &mut self.inbox.room()[..ahead];
        let wanted = piece.len() + room.len();
        let received = match net::receive(&self.socket, piece, room).map_err(fault)? {
            Some(0) => return Err(self.write_error.unwrap_or(Fault::Closed)),
            received => received.unwrap_or(0),
        };
        self.empty = received < wanted;
        self.next_read = began.filter(|_| unread >= received + LEAST_TO_PACE).map(|began| began + READ_INTERVAL);
        self.inbox.end += received.saturating_sub(piece.len());
        Ok(received.min(piece.len()))
    }

    /// The next header, if it is here and so is a payload that fits beside it.
    fn whole_frame(&self) -> Option<Header> {
        let (header, rest) = Header::read_from_prefix(self.inbox.waiting()).ok()?;
        (header.length as usize <= rest.len() || header.length > Self::WHOLE).then_some(header)
    }
}

impl Wire for TcpWire {
    /// Longer payloads are not copied on their way out.
    const SHORT: u32 = 1 << 10;
    const WHOLE: u32 = (READ_AHEAD - HEADER) as u32;
    /// Acknowledgements and responses wait behind at most this much.
    const MAX_PAYLOAD: u32 = 4 << 20;
    const ACK_PATIENCE: u8 = 4;

    fn begin(&mut self, frame: &Header) -> Outcome<bool> {
        let needed = HEADER + if frame.length <= Self::SHORT { frame.length as usize } else { 0 };
        if self.outbox.room().len() < needed {
            self.send(Source::EMPTY)?;
        }
        let fits = self.outbox.room().len() >= needed;
        if fits {
            self.outbox.append(frame.as_bytes().into());
        }
        Ok(fits)
    }

    fn write(&mut self, frame: &Header, _: u32, piece: Source) -> Outcome<u32> {
        if frame.length > Self::SHORT {
            return self.send(piece).map(|sent| sent as u32);
        }
        self.outbox.append(piece);
        Ok(piece.len() as u32)
    }

    fn held(&mut self, _posted: u32) -> u64 {
        self.outbox.waiting().len() as u64
    }

    fn flush(&mut self) -> bool {
        if !self.outbox.waiting().is_empty() {
            let _ = self.send(Source::EMPTY);
        }
        if let Membership::Registered { wants_room } = self.membership
            && wants_room != self.full
            && self.set.change(&self.socket, self.channel.into(), self.interest()).is_ok()
        {
            self.membership = Membership::Registered { wants_room: self.full };
        }
        self.outbox.waiting().is_empty()
    }

    fn next(&mut self) -> Outcome<Option<Header>> {
        if self.whole_frame().is_none() {
            self.receive(Target::EMPTY, 0)?;
        }
        let Some(header) = self.whole_frame() else { return Ok(None) };
        if header.is_rendezvous() {
            return Err(Fault::Violation("it offered its memory over TCP"));
        }
        if header.length > Self::SHORT {
            self.is_in_run = header.length <= Self::WHOLE;
        }
        self.inbox.consume(HEADER);
        Ok(Some(header))
    }

    fn read(&mut self, frame: &Header, offset: u32, piece: Target) -> Outcome<u32> {
        let mut moved = 0;
        let unread = (frame.length - offset) as usize;
        if self.inbox.waiting().is_empty() {
            // The kernel copies in any order, so the frame's last word comes by way of the inbox.
            moved = self.receive(piece.part(0, piece.len().min(unread.saturating_sub(8))), unread)?;
        }
        let buffered = self.inbox.waiting().len().min(piece.len() - moved);
        piece.part(moved, buffered).land_from(self.inbox.waiting()[..buffered].into());
        self.inbox.consume(buffered);
        Ok((moved + buffered) as u32)
    }

    fn discard(&mut self, length: u32) -> Outcome<u32> {
        if self.inbox.waiting().is_empty() {
            self.receive(Target::EMPTY, length as usize)?;
        }
        let dropped = self.inbox.waiting().len().min(length as usize);
        self.inbox.consume(dropped);
        Ok(dropped as u32)
    }
}
