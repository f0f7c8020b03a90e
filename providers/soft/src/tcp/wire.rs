//! Frames on TCP. Headers and short payloads pass through two small buffers; long payloads go straight between a socket
//! and the consumer's memory. That socket is the main one, or for a *striped* payload each of the further streams in turn.
//!
//! A post hands the sockets all that they take. Nothing is held back for a later post, since the process may end first.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dapl_cm::soft::Join;
use dapl_emulation::frame::{ACK_WANTED, HEADER, Header, STRIPED, WORD, kind};
use dapl_emulation::wire::{Fault, Outcome, Wire, expect};
use dapl_os::net::{self, Probe, Stream};
use dapl_os::{Interest, Lock, PollSet, Source, Target};
use zerocopy::{FromBytes, IntoBytes};

use super::buffer::Buffer;
use super::member::{Member, fault};
use super::streams::{LEAST_TO_STRIPE, Streams};

/// A frame that fits, as Intel MPI's writes of up to 8,384 bytes do, is delivered only when it is whole.
const READ_AHEAD: usize = 12 << 10;
/// A run of such frames is read further ahead, since a copy of each write costs less than a system call.
const INBOX: usize = 34 << 10;
const OUTBOX: usize = 4 << 10;
/// A read locks the socket against arriving packets. So a caller that polls starts its reads this far apart, while
/// more of a payload is missing than 100 Gbit/s would bring meanwhile.
const READ_INTERVAL: Duration = Duration::from_micros(20);
const LEAST_TO_PACE: usize = 256 << 10;

/// The inbox that an adapter's wires use in their turns. A wire keeps it only if a turn leaves bytes in it, and gives its
/// own in exchange. So the pages that are touched follow the traffic, and not the count of peers.
pub struct CommonInbox(Lock<Buffer>);

impl Default for CommonInbox {
    fn default() -> Self {
        Self(Lock::new(Buffer::new(INBOX)))
    }
}

pub struct TcpWire {
    outbox: Buffer,
    /// The main socket took less than we had, since the turn began.
    full: bool,
    /// What the frame in progress has yet to put on the main stream.
    unwritten: u32,
    /// The same for the further streams.
    unstriped: u32,
    /// Writing failed. Reading goes on, since the peer's last frames may still be there.
    write_error: Option<Fault>,
    inbox: Buffer,
    common_inbox: Arc<CommonInbox>,
    /// The last frame that was not short fitted the inbox.
    is_in_run: bool,
    /// The main socket had no more, since the turn began.
    empty: bool,
    /// The payload that is arriving is striped, so the main socket can wait.
    reads_stripe: bool,
    next_read: Option<Instant>,
    /// Callers poll the sockets themselves.
    is_watched: bool,
    /// The set may report one of the further streams.
    awaits_stripe: bool,
    /// It is `None` if either end keeps to one stream.
    pub streams: Option<Box<Streams>>,
    main: Member,
}

impl TcpWire {
    pub fn new(
        socket: Stream,
        set: Arc<PollSet>,
        common_inbox: Arc<CommonInbox>,
        channel: u16,
        streams: Option<Box<Streams>>,
    ) -> io::Result<Self> {
        Ok(Self {
            outbox: Buffer::new(OUTBOX),
            full: false,
            unwritten: 0,
            unstriped: 0,
            write_error: None,
            inbox: Buffer::new(INBOX),
            common_inbox,
            is_in_run: false,
            empty: false,
            reads_stripe: false,
            next_read: None,
            is_watched: false,
            awaits_stripe: false,
            streams,
            main: Member::new(socket, set, channel, Interest::Read)?,
        })
    }

    pub fn join(&mut self, join: Join, socket: Stream) -> io::Result<()> {
        let streams = self.streams.as_mut().ok_or(io::ErrorKind::NotFound)?;
        streams.join(join, || self.main.sibling(socket))
    }

    /// The sockets may have changed since we last found them empty or full. With `polled`, another turn comes soon.
    pub fn start_turn(&mut self, polled: bool) {
        self.next_read.take_if(|due| !polled || *due <= Instant::now());
        self.empty = self.next_read.is_some();
        self.full = false;
        if let Some(streams) = &mut self.streams {
            streams.inbound.stripe.is_blocked = false;
            streams.outbound.stripe.is_blocked = false;
        }
    }

    /// Runs a turn on the common inbox, if ours is empty.
    #[inline(always)]
    pub fn with_common_inbox<R>(&mut self, turn: impl FnOnce(&mut Self) -> R) -> R {
        let has_borrowed = self.exchange_inbox();
        let outcome = turn(self);
        if has_borrowed {
            self.exchange_inbox();
        }
        outcome
    }

    /// Either inbox will do, so it waits for no lock.
    fn exchange_inbox(&mut self) -> bool {
        let common = self.inbox.waiting().is_empty().then(|| self.common_inbox.0.try_lock()).flatten();
        common.map(|mut common| std::mem::swap(&mut *common, &mut self.inbox)).is_some()
    }

    /// A socket that callers ask about themselves leaves the set, which would cost each packet a wake-up call.
    pub fn set_watched(&mut self, watched: bool) -> Outcome {
        self.is_watched = watched;
        if watched {
            self.main.leave();
            return Ok(());
        }
        self.main.enter(self.main_interest()).map_err(fault)
    }

    fn main_interest(&self) -> Interest {
        match (self.reads_stripe, self.full) {
            (false, false) => Interest::Read,
            (false, true) => Interest::ReadWrite,
            (true, false) => Interest::Paused,
            (true, true) => Interest::Write,
        }
    }

    fn is_striping(&self) -> bool {
        self.reads_stripe || self.unstriped > 0
    }

    /// Has the set report just what the next turn waits for.
    fn update_interests(&mut self) {
        self.main.ask_for(self.main_interest());
        let awaits_stripe = self.is_striping() && !self.is_watched;
        if !std::mem::replace(&mut self.awaits_stripe, awaits_stripe) && !awaits_stripe {
            return;
        }
        let only_if = |is_due: bool, interest| if is_due && awaits_stripe { interest } else { Interest::Paused };
        if let Some(streams) = &mut self.streams {
            streams.inbound.stripe.ask_for(only_if(self.reads_stripe, Interest::Read));
            streams.outbound.stripe.ask_for(only_if(self.unstriped > 0 && self.write_error.is_none(), Interest::Write));
        }
    }

    pub fn probe(&self) -> Probe {
        if self.is_striping() { Probe::READY } else { Probe::new(&self.main.socket, self.full) }
    }

    pub fn is_gone(&mut self, outage: Duration) -> bool {
        self.main.is_gone(outage) || self.streams.as_mut().is_some_and(|streams| streams.is_gone(outage))
    }

    pub fn ends(&self) -> (u64, u64) {
        net::ends(&self.main.socket)
    }

    /// Closes all sockets but the main one.
    pub fn into_socket(mut self) -> Stream {
        self.main.leave();
        self.main.socket
    }

    /// A bad address is our own request's fault. Any other error leaves the end of the connection to the reading side.
    fn note_sent(&mut self, sent: io::Result<usize>) -> Outcome<Option<usize>> {
        match sent {
            Ok(sent) => Ok(Some(sent)),
            Err(error) if dapl_os::is_bad_address(&error) => Err(fault(error)),
            Err(error) => {
                self.write_error = Some(fault(error));
                Ok(None)
            }
        }
    }

    /// Sends the outbox and then `piece`. Returns how much of the piece went.
    fn send(&mut self, piece: Source) -> Outcome<usize> {
        let waiting = self.outbox.waiting().len();
        if self.full || self.write_error.is_some() {
            return Ok(0);
        }
        let sent = net::send(&self.main.socket, self.outbox.waiting(), piece);
        let Some(sent) = self.note_sent(sent)? else { return Ok(0) };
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
        let room = self.inbox.room().part(0, ahead);
        let wanted = piece.len() + room.len();
        let received = match net::receive(&self.main.socket, piece, room).map_err(fault)? {
            Some(0) => return Err(self.write_error.unwrap_or(Fault::Closed)),
            received => received.unwrap_or(0),
        };
        self.empty = received < wanted;
        self.next_read = began.filter(|_| unread >= received + LEAST_TO_PACE).map(|began| began + READ_INTERVAL);
        // SAFETY: what did not fit the piece has been written to the room.
        unsafe { self.inbox.extend(received.saturating_sub(piece.len())) };
        Ok(received.min(piece.len()))
    }

    /// The next header, if it is here and so is a payload that fits beside it.
    fn whole_frame(&self) -> Option<Header> {
        let (header, rest) = Header::read_from_prefix(self.inbox.waiting()).ok()?;
        (header.length as usize <= rest.len() || header.length > Self::WHOLE).then_some(header)
    }

    /// Puts our state of the further streams into the outbox, if that is news and no frame is in its way.
    #[inline]
    fn announce_streams(&mut self) {
        if let Some(streams) = self.streams.as_mut().filter(|streams| streams.has_news)
            && self.unwritten == 0
            && self.outbox.room().len() >= HEADER
        {
            self.outbox.append(streams.take_news().as_bytes().into());
        }
    }

    #[inline(never)]
    fn write_striped(&mut self, piece: Source) -> Outcome<usize> {
        // The peer reads no stream before it has the header.
        self.send_outbox()?;
        let Some(streams) = self.streams.as_mut().filter(|_| self.write_error.is_none()) else { return Ok(0) };
        let sent = streams.outbound.stripe.send(piece);
        let sent = self.note_sent(sent)?.unwrap_or(0);
        self.unstriped -= sent as u32;
        Ok(sent)
    }

    fn send_outbox(&mut self) -> Outcome {
        if !self.outbox.waiting().is_empty() {
            self.send(Source::EMPTY)?;
        }
        Ok(())
    }

    /// This much of the payload is `unread`.
    #[inline(never)]
    fn read_striped(&mut self, piece: Target, unread: usize) -> Outcome<usize> {
        let Some(streams) = self.streams.as_mut().filter(|_| !piece.is_empty()) else { return Ok(0) };
        let body = unread.saturating_sub(WORD as usize);
        if body > 0 {
            return streams.inbound.stripe.receive(piece.part(0, piece.len().min(body)));
        }
        let mut word = [0; WORD as usize];
        let received = streams.inbound.stripe.receive((&mut word[..piece.len()]).into())?;
        piece.part(0, received).land_from(word[..received].into());
        Ok(received)
    }

    /// A header that is out of the ordinary has been taken from the inbox. Gives what the protocol is to see of it.
    #[inline(never)]
    fn admit(&mut self, header: Header) -> Outcome<Option<Header>> {
        expect(!header.is_rendezvous(), "it offered its memory over TCP")?;
        let Some(streams) = &mut self.streams else {
            expect(header.flags & STRIPED == 0, "it striped a payload with no further streams")?;
            return Ok(Some(header));
        };
        if header.kind == kind::STREAMS {
            return streams.receive_news(&header).map(|()| None);
        }
        self.reads_stripe = header.flags & STRIPED != 0;
        let may_stripe = header.length >= LEAST_TO_STRIPE && streams.inbound.stripe.is_complete();
        expect(may_stripe || !self.reads_stripe, "it striped a payload unasked")?;
        streams.begin_payload();
        Ok(Some(Header { flags: header.flags & !STRIPED, ..header }))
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
        self.announce_streams();
        let needed = HEADER + frame.length.min(Self::SHORT) as usize;
        if self.outbox.room().len() < needed {
            self.send_outbox()?;
        }
        if self.outbox.room().len() < needed {
            return Ok(false);
        }
        if frame.length >= LEAST_TO_STRIPE && self.streams.as_ref().is_some_and(|streams| streams.stripes()) {
            self.outbox.append(Header { flags: frame.flags | STRIPED, ..*frame }.as_bytes().into());
            self.unstriped = frame.length;
        } else {
            self.outbox.append(frame.as_bytes().into());
            self.unwritten = frame.length;
        }
        Ok(true)
    }

    /// The short pieces at a payload's start, such as a consumer's own header, go out with the long one after them.
    fn write(&mut self, _: &Header, offset: u32, piece: Source) -> Outcome<u32> {
        if self.unstriped > 0 {
            return self.write_striped(piece).map(|sent| sent as u32);
        }
        let mut written = piece.len();
        if offset as usize + piece.len() <= Self::SHORT as usize {
            self.outbox.append(piece);
        } else {
            written = self.send(piece)?;
        }
        self.unwritten -= written as u32;
        Ok(written as u32)
    }

    fn held(&mut self, _posted: u32) -> u64 {
        self.outbox.waiting().len() as u64
    }

    fn flush(&mut self) -> bool {
        self.announce_streams();
        let _ = self.send_outbox();
        self.update_interests();
        self.outbox.waiting().is_empty()
    }

    fn next(&mut self) -> Outcome<Option<Header>> {
        loop {
            if self.whole_frame().is_none() {
                self.receive(Target::EMPTY, 0)?;
            }
            let Some(header) = self.whole_frame() else { return Ok(None) };
            self.inbox.consume(HEADER);
            if header.length > Self::SHORT {
                self.is_in_run = header.length <= Self::WHOLE;
            }
            if header.length < LEAST_TO_STRIPE && header.flags & !ACK_WANTED == 0 && header.kind != kind::STREAMS {
                return Ok(Some(header));
            }
            if let Some(header) = self.admit(header)? {
                return Ok(Some(header));
            }
        }
    }

    fn read(&mut self, frame: &Header, offset: u32, piece: Target) -> Outcome<u32> {
        let mut moved = 0;
        let unread = (frame.length - offset) as usize;
        if self.reads_stripe {
            return self.read_striped(piece, unread).map(|received| received as u32);
        }
        if self.inbox.waiting().is_empty() {
            // The kernel copies in any order, so the frame's last word comes by way of the inbox.
            moved = self.receive(piece.part(0, piece.len().min(unread.saturating_sub(WORD as usize))), unread)?;
        }
        let buffered = self.inbox.waiting().len().min(piece.len() - moved);
        piece.part(moved, buffered).land_from(self.inbox.waiting()[..buffered].into());
        self.inbox.consume(buffered);
        Ok((moved + buffered) as u32)
    }

    fn discard(&mut self, length: u32) -> Outcome<u32> {
        if self.reads_stripe {
            let mut scratch = [0; OUTBOX];
            let piece = &mut scratch[..OUTBOX.min(length as usize)];
            return self.read_striped(piece.into(), length as usize).map(|dropped| dropped as u32);
        }
        if self.inbox.waiting().is_empty() {
            self.receive(Target::EMPTY, length as usize)?;
        }
        let dropped = self.inbox.waiting().len().min(length as usize);
        self.inbox.consume(dropped);
        Ok(dropped as u32)
    }

    #[inline]
    fn release(&mut self, frame: &Header) {
        if frame.length >= LEAST_TO_STRIPE
            && let Some(streams) = &mut self.streams
        {
            streams.end_payload(std::mem::take(&mut self.reads_stripe), frame.length);
        }
    }
}

#[test]
fn wires_share_one_inbox_and_keep_it_only_for_a_part_of_a_frame() {
    let common = Arc::<CommonInbox>::default();
    let [(mut first, to_first), (mut second, to_second)] = [(); 2].map(|()| {
        let [socket, peer] = dapl_os::local::pair().unwrap();
        (TcpWire::new(socket, Arc::new(PollSet::new().unwrap()), common.clone(), 0, None).unwrap(), peer)
    });
    // Gives the inbox that a turn has used, and the value of the frame that it has found.
    let turn = |wire: &mut TcpWire, peer: &Stream, bytes: &[u8]| {
        assert_eq!(net::send(peer, bytes, Source::EMPTY).unwrap(), bytes.len());
        wire.start_turn(false);
        wire.with_common_inbox(|wire| (wire.inbox.waiting().as_ptr(), wire.next().unwrap().map(|frame| frame.value)))
    };
    let [one, two] = [1, 2].map(|value| Header::control(kind::DATAGRAM, value));
    let (shared, found) = turn(&mut first, &to_first, one.as_bytes());
    assert_eq!((found, turn(&mut second, &to_second, two.as_bytes())), (Some(1), (shared, Some(2))));

    let (start, rest) = one.as_bytes().split_at(HEADER / 2);
    assert_eq!(turn(&mut first, &to_first, start), (shared, None));
    let (other, found) = turn(&mut second, &to_second, two.as_bytes());
    assert!(other != shared && found == Some(2));
    assert_eq!(turn(&mut first, &to_first, rest), (shared, Some(1)));
}
