//! Listening sockets, for the connectors that take requests on streams, and the limits on callers that say nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{Shutdown, SocketAddr};
use std::time::{Duration, Instant};

use dapl_os::net::{self, Stream};
use dapl_os::{EventFd, Interest, Ready, Watcher};
use dat_api::trace;

use super::connector::LinkId;

/// Callers that have not brought a whole request: how many we keep, and for how long. Others wait in the kernel.
const MAX_HALF_OPEN: usize = 256;
const REQUEST_TIME: Duration = Duration::from_secs(10);
/// After this long a caller must make room for others. Its time in the kernel counts, so a crowd of any size that says
/// nothing holds an honest caller back for no longer.
pub const GRACE: Duration = Duration::from_secs(2);
/// Callers taken from one listener before others get their turn.
const BATCH: usize = 32;
/// How long a listener rests when we cannot accept. Its callers wait in the kernel meanwhile.
const REST: Duration = Duration::from_millis(10);
/// After this long with no descriptor for them, callers are refused. They would otherwise wait for ever.
const SHORTAGE_PATIENCE: Duration = Duration::from_secs(5);

pub enum Arrival {
    /// The socket is watched for reading, with the link as its token. A local socket has no address.
    Caller { link: LinkId, socket: Stream, address: Option<SocketAddr>, qualifier: u64 },
    /// Take one more look at this half-open link, and drop it unless its request is there.
    Overdue(LinkId),
}

pub struct Acceptor {
    /// Each socket and its qualifier, by token.
    listeners: BTreeMap<u64, (Stream, u64)>,
    tokens: BTreeMap<u64, Vec<u64>>,
    /// Listeners that are ready, and how many more callers each may give now.
    ready: Vec<(u64, usize)>,
    paused: Vec<u64>,
    resume_at: Option<Instant>,
    /// Every accept has failed since then.
    failing_since: Option<Instant>,
    /// A descriptor that we give up in order to refuse a caller, when the process has no other.
    reserve: Option<EventFd>,
    /// When each connected, and the same in that order.
    half_open: BTreeMap<LinkId, Instant>,
    by_age: BTreeSet<(Instant, LinkId)>,
    last_token: u64,
    watcher: Watcher,
}

impl Acceptor {
    pub fn new(watcher: Watcher) -> Self {
        Self {
            listeners: BTreeMap::new(),
            tokens: BTreeMap::new(),
            ready: Vec::new(),
            paused: Vec::new(),
            resume_at: None,
            failing_since: None,
            reserve: None,
            half_open: BTreeMap::new(),
            by_age: BTreeSet::new(),
            last_token: 0,
            watcher,
        }
    }

    /// Links and listeners share the watcher's tokens.
    pub fn new_link(&mut self) -> LinkId {
        self.last_token += 1;
        LinkId(self.last_token)
    }

    /// A qualifier may have several sockets. If one cannot be watched, it keeps none.
    pub fn listen(&mut self, qualifier: u64, socket: Stream) -> io::Result<()> {
        let LinkId(token) = self.new_link();
        if self.reserve.is_none() {
            self.reserve = Some(EventFd::new().inspect_err(|_| self.unlisten(qualifier))?);
        }
        self.watcher.add(&socket, token, Interest::Read).inspect_err(|_| self.unlisten(qualifier))?;
        self.listeners.insert(token, (socket, qualifier));
        self.tokens.entry(qualifier).or_default().push(token);
        Ok(())
    }

    pub fn unlisten(&mut self, qualifier: u64) {
        let tokens = self.tokens.remove(&qualifier).unwrap_or_default();
        for (socket, _) in tokens.iter().filter_map(|token| self.listeners.remove(token)) {
            self.watcher.remove(&socket);
            // A close alone leaves the port taken while a child that is just starting has a copy.
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// The link has brought its request, or is gone.
    pub fn forget(&mut self, link: LinkId) {
        if let Some(since) = self.half_open.remove(&link) {
            _ = self.by_age.remove(&(since, link));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.by_age.first().map(|(since, _)| *since + REQUEST_TIME).into_iter().chain(self.resume_at).min()
    }

    /// Notes which listeners are ready. Call [`Acceptor::admit`] until it gives nothing, acting on each answer in between.
    pub fn begin_turn(&mut self, ready: &[Ready], now: Instant) {
        self.ready.extend(ready.iter().filter(|it| self.listeners.contains_key(&it.token)).map(|it| (it.token, BATCH)));
        if self.resume_at.take_if(|time| *time <= now).is_some() {
            for token in std::mem::take(&mut self.paused) {
                self.watch(token, Interest::Read);
            }
        }
    }

    fn watch(&self, token: u64, interest: Interest) {
        if let Some((socket, _)) = self.listeners.get(&token) {
            _ = self.watcher.change(socket, token, interest);
        }
    }

    fn older_than(&mut self, age: Duration, now: Instant) -> Option<Arrival> {
        let &(_, link) = self.by_age.first().filter(|(since, _)| *since + age <= now)?;
        self.forget(link);
        Some(Arrival::Overdue(link))
    }

    fn refuse_waiting_callers(&mut self, token: u64) {
        let Some((listener, _)) = self.listeners.get(&token) else { return };
        self.reserve = None;
        for _ in 0..BATCH {
            if net::accept(listener).is_err() {
                break;
            }
        }
        self.reserve = EventFd::new().ok();
    }

    pub fn admit(&mut self, now: Instant) -> Option<Arrival> {
        if let Some(overdue) = self.older_than(REQUEST_TIME, now) {
            return Some(overdue);
        }
        loop {
            let (token, left) = self.ready.pop()?;
            let Some(&(ref listener, qualifier)) = self.listeners.get(&token).filter(|_| left > 0) else { continue };
            let shortage = match (self.half_open.len() < MAX_HALF_OPEN).then(|| net::accept(listener)) {
                Some(Ok((socket, address))) => {
                    let link = self.new_link();
                    self.ready.push((token, left - 1));
                    self.failing_since = None;
                    if self.watcher.add(&socket, link.0, Interest::Read).is_err() {
                        continue;
                    }
                    let waited = net::age(&socket).and_then(|age| now.checked_sub(age.min(GRACE)));
                    self.half_open.insert(link, waited.unwrap_or(now));
                    self.by_age.insert((waited.unwrap_or(now), link));
                    return Some(Arrival::Caller { link, socket, address, qualifier });
                }
                Some(Err(error)) if !dapl_os::is_shortage(&error) => continue,
                other => other.and_then(Result::err),
            };
            if let Some(overdue) = self.older_than(GRACE, now) {
                self.ready.push((token, left));
                return Some(overdue);
            }
            if let Some(error) = shortage {
                match self.failing_since {
                    None => {
                        let cause = dapl_os::explain(&error);
                        trace!(
                            trace::ERROR,
                            "requests for qualifier {qualifier} must wait, and may be refused: {cause}"
                        );
                        self.failing_since = Some(now);
                    }
                    Some(since) if now >= since + SHORTAGE_PATIENCE => self.refuse_waiting_callers(token),
                    Some(_) => {}
                }
            }
            self.watch(token, Interest::Paused);
            self.paused.push(token);
            self.resume_at.get_or_insert(now + REST);
        }
    }
}
