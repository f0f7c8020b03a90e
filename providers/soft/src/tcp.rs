//! The pipe to a peer elsewhere. Headers and short payloads pass through two small buffers; long payloads go
//! straight between the socket and the consumer's memory.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dapl_core::os::PrivateFd;
use socket2::Socket;
use zerocopy::{FromBytes, IntoBytes};

use crate::memory::Span;
use crate::protocol::frame::{HEADER, Header};
use crate::protocol::pipe::{Arrival, Fault, Outcome, Pipe};
use crate::sockets::{self, SocketSet};

/// A frame that fits is delivered only when it is whole: Intel MPI makes no DAT call between the first and the last
/// byte of a write of up to 8,384.
const INBOX: usize = 12 << 10;
const OUTBOX: usize = 4 << 10;
/// Longer payloads are not copied on their way out.
const SHORT: usize = 1 << 10;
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
            (self.start, self.end) = (0, 0);
        }
    }

    /// All the free space.
    fn room(&mut self) -> Span<'_> {
        if self.start > 0 {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        Span::destination(&mut self.bytes[self.end..])
    }

    fn append(&mut self, piece: Span) {
        self.room().part(0, piece.len()).copy_from(piece);
        self.end += piece.len();
    }
}

pub struct TcpPipe {
    outbox: Buffer<OUTBOX>,
    /// The frame being written is copied into the outbox.
    copying: bool,
    /// The socket took less than we had, since the turn began.
    full: bool,
    /// What the set knows of `full`; `None` while the socket is not in it.
    wants_room: Option<bool>,
    /// Writing failed. Reading goes on, since the peer's last frames may still be there.
    write_error: Option<i32>,
    inbox: Buffer<INBOX>,
    /// What is left of the payload being read.
    unread: usize,
    /// The socket had no more, since the turn began.
    empty: bool,
    next_read: Option<Instant>,
    channel: u16,
    set: Arc<SocketSet>,
    socket: PrivateFd<Socket>,
}

fn fault(errno: i32) -> Fault {
    match errno {
        libc::ECONNRESET | libc::EPIPE => Fault::Closed,
        _ => Fault::Os(errno),
    }
}

fn errno(error: &io::Error) -> i32 {
    error.raw_os_error().unwrap_or(libc::EIO)
}

impl TcpPipe {
    pub fn new(socket: PrivateFd<Socket>, set: Arc<SocketSet>, channel: u16) -> io::Result<Self> {
        set.control(libc::EPOLL_CTL_ADD, &socket, channel, false)?;
        Ok(Self {
            outbox: Buffer::new(),
            copying: false,
            full: false,
            wants_room: Some(false),
            write_error: None,
            inbox: Buffer::new(),
            unread: 0,
            empty: false,
            next_read: None,
            channel,
            set,
            socket,
        })
    }

    /// The socket may have changed since we last found it empty or full. With `patient`, another turn comes soon.
    pub fn start_turn(&mut self, patient: bool) {
        self.next_read.take_if(|due| !patient || *due <= Instant::now());
        (self.empty, self.full) = (self.next_read.is_some(), false);
    }

    /// A socket that callers ask about themselves leaves the set, which would cost each packet a wake-up call.
    pub fn set_watched(&mut self, watched: bool) -> Outcome {
        let operation = if watched { libc::EPOLL_CTL_DEL } else { libc::EPOLL_CTL_ADD };
        self.set.control(operation, &self.socket, self.channel, self.full).map_err(|error| Fault::Os(errno(&error)))?;
        self.wants_room = (!watched).then_some(self.full);
        Ok(())
    }

    /// What to ask `poll` about it.
    pub fn interest(&self) -> libc::pollfd {
        libc::pollfd {
            fd: self.socket.as_raw_fd(),
            events: libc::POLLIN | if self.full { libc::POLLOUT } else { 0 },
            revents: 0,
        }
    }

    pub fn into_socket(self) -> PrivateFd<Socket> {
        let _ = self.set.control(libc::EPOLL_CTL_DEL, &self.socket, self.channel, false);
        self.socket
    }

    /// Sends the outbox and then `piece`. Returns how much of the piece went.
    fn send(&mut self, piece: Span) -> Outcome<usize> {
        let waiting = self.outbox.waiting().len();
        if self.full || self.write_error.is_some() {
            return Ok(0);
        }
        let pieces = [Span::source(self.outbox.waiting()).iovec(), piece.iovec()];
        let pieces = &pieces[usize::from(waiting == 0)..2 - usize::from(piece.len() == 0)];
        let sent = match sockets::send(&self.socket, pieces).map_err(|error| errno(&error)) {
            Ok(sent) => sent.unwrap_or(0),
            Err(libc::EFAULT) => return Err(Fault::Os(libc::EFAULT)),
            Err(errno) => {
                self.write_error = Some(errno);
                return Ok(0);
            }
        };
        self.full = sent < waiting + piece.len();
        self.outbox.consume(sent.min(waiting));
        Ok(sent.saturating_sub(waiting))
    }

    /// Receives into `piece` and then the inbox. Returns how much the piece got.
    fn receive(&mut self, piece: Span) -> Outcome<usize> {
        if self.empty {
            return Ok(0);
        }
        let began = (self.unread >= LEAST_TO_PACE).then(Instant::now);
        let room = self.inbox.room();
        let (pieces, wanted) = ([piece.iovec(), room.iovec()], piece.len() + room.len());
        // SAFETY: both are spans that may be written.
        let received = unsafe { sockets::receive(&self.socket, &pieces[usize::from(piece.len() == 0)..]) };
        let received = match received.map_err(|error| fault(errno(&error)))? {
            Some(0) => return Err(self.write_error.map_or(Fault::Closed, fault)),
            received => received.unwrap_or(0),
        };
        self.empty = received < wanted;
        self.next_read = began.filter(|_| self.unread >= received + LEAST_TO_PACE).map(|began| began + READ_INTERVAL);
        self.inbox.end += received.saturating_sub(piece.len());
        Ok(received.min(piece.len()))
    }

    fn fill_inbox(&mut self) -> Outcome {
        self.receive(Span::destination(&mut [])).map(drop)
    }

    /// The next header, if it is here and so is a payload that fits beside it.
    fn whole_frame(&self) -> Option<Header> {
        let (header, rest) = Header::read_from_prefix(self.inbox.waiting()).ok()?;
        let length = header.length.get() as usize;
        (length <= rest.len() || length > INBOX - HEADER).then_some(header)
    }
}

impl Pipe for TcpPipe {
    /// Acknowledgements and responses wait behind at most this much.
    const MAX_PAYLOAD: u32 = 4 << 20;
    const ACK_PATIENCE: u8 = 4;

    fn begin(&mut self, header: &Header) -> Outcome<bool> {
        let length = header.length.get() as usize;
        self.copying = length <= SHORT;
        let needed = HEADER + if self.copying { length } else { 0 };
        if self.outbox.room().len() < needed {
            self.send(Span::source(&[]))?;
        }
        let fits = self.outbox.room().len() >= needed;
        if fits {
            self.outbox.append(Span::source(header.as_bytes()));
        }
        Ok(fits)
    }

    fn write(&mut self, piece: Span) -> Outcome<usize> {
        if !self.copying {
            return self.send(piece);
        }
        self.outbox.append(piece);
        Ok(piece.len())
    }

    fn commit(&mut self) {}

    fn flush(&mut self) -> bool {
        if !self.outbox.waiting().is_empty() {
            let _ = self.send(Span::source(&[]));
        }
        if self.wants_room == Some(!self.full)
            && self.set.control(libc::EPOLL_CTL_MOD, &self.socket, self.channel, self.full).is_ok()
        {
            self.wants_room = Some(self.full);
        }
        self.outbox.waiting().is_empty()
    }

    fn next(&mut self) -> Outcome<Option<Header>> {
        if self.whole_frame().is_none() {
            self.fill_inbox()?;
        }
        let Some(header) = self.whole_frame() else { return Ok(None) };
        if header.is_lent() {
            return Err(Fault::Violation("it lent memory over TCP"));
        }
        self.inbox.consume(HEADER);
        self.unread = header.length.get() as usize;
        Ok(Some(header))
    }

    fn read(&mut self, piece: Span) -> Outcome<Arrival> {
        let mut moved = 0;
        if self.inbox.waiting().is_empty() {
            // The kernel copies in any order, so the frame's last word comes by way of the inbox.
            moved = self.receive(piece.part(0, piece.len().min(self.unread.saturating_sub(8))))?;
        }
        let waiting = self.inbox.waiting();
        let buffered = waiting.len().min(piece.len() - moved);
        piece.part(moved, buffered).land_from(Span::source(&waiting[..buffered]));
        self.inbox.consume(buffered);
        self.unread -= moved + buffered;
        Ok(Arrival::Bytes(moved + buffered))
    }

    fn discard(&mut self, length: u32) -> Outcome<u32> {
        if self.inbox.waiting().is_empty() {
            self.fill_inbox()?;
        }
        let dropped = self.inbox.waiting().len().min(length as usize);
        self.inbox.consume(dropped);
        self.unread -= dropped;
        Ok(dropped as u32)
    }

    fn release(&mut self) {}
}
