//! Level-triggered readiness, on a completion port.
//!
//! One port cannot watch another. So a set that is a member of another lends that its sockets, and whoever waits there
//! puts aside those that are ready.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::windows::io::{AsRawHandle, AsRawSocket, OwnedHandle, RawSocket};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use windows_sys::Win32::System::Threading::{CreateEventW, ResetEvent, SetEvent};

use super::mapping::owned;
use super::net::Stream;
use super::port::{Answer, Port, Question};
use crate::lock::Lock;
use crate::terms::{Interest, Ready};

/// The most that one wait on an inner set gives.
const BATCH: usize = 64;

pub enum Source<'a> {
    Socket(RawSocket),
    Set(&'a PollSet),
}

pub trait Watchable {
    fn source(&self) -> Source<'_>;
}

impl Watchable for Stream {
    fn source(&self) -> Source<'_> {
        Source::Socket(self.as_raw_socket())
    }
}

impl Watchable for std::net::TcpListener {
    fn source(&self) -> Source<'_> {
        Source::Socket(self.as_raw_socket())
    }
}

impl Watchable for PollSet {
    fn source(&self) -> Source<'_> {
        Source::Set(self)
    }
}

struct Member {
    token: u64,
    interest: Interest,
    inner: Option<usize>,
    question: Option<Question>,
}

impl Member {
    fn withdraw(&mut self, port: &Port, socket: RawSocket) {
        if let Some(question) = self.question.take() {
            port.withdraw(question, socket);
        }
    }

    /// Unless a question is open already.
    fn ask(&mut self, port: &Port, socket: RawSocket) -> io::Result<()> {
        if self.question.is_none() && self.interest != Interest::Paused {
            let writes = matches!(self.interest, Interest::Write | Interest::ReadWrite);
            self.question = Some(port.ask(socket, self.interest != Interest::Write, writes)?);
        }
        Ok(())
    }
}

struct Inner {
    /// `None` while it is paused.
    token: Option<u64>,
    ready: VecDeque<Answer>,
}

#[derive(Default)]
struct Table {
    members: BTreeMap<RawSocket, Member>,
    inner: Vec<Inner>,
    /// What the last wait reported. It has had its turn by the next, which asks about it again.
    reported: Vec<RawSocket>,
}

impl Table {
    fn ready_sets(&self) -> impl Iterator<Item = Ready> {
        let tokens = self.inner.iter().filter(|it| !it.ready.is_empty()).filter_map(|it| it.token);
        tokens.map(|token| Ready { token, readable: true, writable: false })
    }

    fn member(&mut self, socket: RawSocket, inner: Option<usize>) -> Option<&mut Member> {
        self.members.get_mut(&socket).filter(|it| it.inner == inner)
    }

    /// What to report of it now.
    fn note(&mut self, answer @ Answer { socket, readable, writable, .. }: Answer) -> Option<Ready> {
        let member = self.members.get_mut(&socket)?;
        member.question.take_if(|it| *it == answer.question).filter(|_| readable || writable)?;
        if member.interest == Interest::ReadOnce {
            member.interest = Interest::Paused;
        }
        match member.inner {
            Some(index) => self.inner[index].ready.push_back(answer),
            None => self.reported.push(socket),
        }
        member.inner.is_none().then_some(Ready { token: member.token, readable, writable })
    }
}

/// What a set and those inside it share.
struct Home {
    port: Port,
    table: Lock<Table>,
    is_woken: AtomicBool,
}

impl Home {
    fn wake(&self) {
        if !self.is_woken.swap(true, SeqCst) {
            self.port.wake();
        }
    }

    fn wait(&self, timeout: Option<Duration>, mut each: impl FnMut(Ready)) {
        let mut table = self.table.lock();
        let deadline = timeout.and_then(|time| Instant::now().checked_add(time));
        while let Some(socket) = table.reported.pop() {
            table.member(socket, None).map(|member| member.ask(&self.port, socket));
        }
        let mut is_over = table.ready_sets().next().is_some();
        drop(table);
        loop {
            let left = if is_over {
                Some(Duration::ZERO)
            } else {
                deadline.map(|it| it.saturating_duration_since(Instant::now()))
            };
            let has_any = self.port.wait(left, |answer| match answer {
                None => is_over |= self.is_woken.swap(false, SeqCst),
                Some(answer) => is_over |= self.table.lock().note(answer).map(&mut each).is_some(),
            });
            is_over |= self.table.lock().ready_sets().map(&mut each).count() > 0;
            if is_over || !has_any || left == Some(Duration::ZERO) {
                return;
            }
        }
    }

    fn take(&self, index: usize, mut each: impl FnMut(Ready)) {
        for _ in 0..BATCH {
            let mut table = self.table.lock();
            let Some(Answer { socket, readable, writable, .. }) = table.inner[index].ready.pop_front() else { return };
            let Some(&mut Member { token, .. }) = table.member(socket, Some(index)) else { continue };
            drop(table);
            each(Ready { token, readable, writable });
            self.table.lock().member(socket, Some(index)).map(|member| member.ask(&self.port, socket));
        }
    }
}

/// It is readable itself while one of its members is ready. Add it to another before it has any; a wait on it then
/// takes no time. A socket may be a member only of one set and those inside that, and of one at a time.
pub struct PollSet(OnceLock<(Arc<Home>, Option<usize>)>);

impl PollSet {
    pub fn new() -> io::Result<Self> {
        Ok(Self(OnceLock::new()))
    }

    fn place(&self) -> io::Result<&(Arc<Home>, Option<usize>)> {
        if let Some(place) = self.0.get() {
            return Ok(place);
        }
        let home = Home { port: Port::new()?, table: Lock::default(), is_woken: false.into() };
        Ok(self.0.get_or_init(|| (Arc::new(home), None)))
    }

    pub fn add(&self, source: &impl Watchable, token: u64, interest: Interest) -> io::Result<()> {
        let &(ref home, inner) = self.place()?;
        let mut table = home.table.lock();
        match source.source() {
            Source::Socket(socket) => {
                let mut member = Member { token, interest, inner, question: None };
                home.port.adopt(socket);
                member.ask(&home.port, socket)?;
                table.members.insert(socket, member);
            }
            Source::Set(set) => {
                set.0.set((home.clone(), Some(table.inner.len()))).map_err(|_| io::ErrorKind::InvalidInput)?;
                let token = (interest != Interest::Paused).then_some(token);
                table.inner.push(Inner { token, ready: VecDeque::with_capacity(BATCH) });
            }
        }
        Ok(())
    }

    pub fn change(&self, source: &impl Watchable, token: u64, interest: Interest) -> io::Result<()> {
        let &(ref home, inner) = self.place()?;
        let mut table = home.table.lock();
        match source.source() {
            Source::Socket(socket) => {
                let member = table.member(socket, inner).ok_or(io::ErrorKind::NotFound)?;
                member.withdraw(&home.port, socket);
                member.token = token;
                member.interest = interest;
                member.ask(&home.port, socket)
            }
            Source::Set(set) => {
                let index = set.0.get().and_then(|it| it.1).ok_or(io::ErrorKind::NotFound)?;
                table.inner[index].token = (interest != Interest::Paused).then_some(token);
                for _ in table.ready_sets().take(1) {
                    home.wake();
                }
                Ok(())
            }
        }
    }

    /// Call it before closing.
    pub fn remove(&self, source: &impl Watchable) {
        if self.change(source, 0, Interest::Paused).is_ok()
            && let (Some((home, _)), Source::Socket(socket)) = (self.0.get(), source.source())
        {
            home.table.lock().members.remove(&socket);
        }
    }

    /// Gives `each` some of those that are ready. The others come next time.
    pub fn wait(&self, timeout: Option<Duration>, each: impl FnMut(Ready)) {
        match self.0.get() {
            Some((home, None)) => home.wait(timeout, each),
            Some((home, Some(index))) => home.take(*index, each),
            None => {}
        }
    }
}

/// Ends a set's wait, or its next one.
pub struct Waker(Arc<Home>);

impl Waker {
    pub fn new(set: &PollSet) -> io::Result<Self> {
        Ok(Self(set.place()?.0.clone()))
    }

    pub fn wake(&self) {
        self.0.wake();
    }
}

/// An event that is signalled from `set` until `clear`.
pub struct EventFd(OwnedHandle);

impl EventFd {
    pub fn new() -> io::Result<Self> {
        // SAFETY: it has no attributes and no name, and the handle is new.
        unsafe { owned(CreateEventW(std::ptr::null(), 1, 0, std::ptr::null())) }.map(Self)
    }

    pub fn set(&self) {
        // SAFETY: the handle is open.
        unsafe { SetEvent(self.0.as_raw_handle()) };
    }

    pub fn clear(&self) {
        // SAFETY: the handle is open.
        unsafe { ResetEvent(self.0.as_raw_handle()) };
    }

    /// Every handle fits 32 bits.
    pub fn number(&self) -> i32 {
        self.0.as_raw_handle() as i32
    }
}
