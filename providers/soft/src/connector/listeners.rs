//! Listening sockets.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use dapl_core::os::{self, Interest, PrivateFd, Watcher};
use dat_api::trace;
use socket2::Socket;

use super::dial;
use crate::params::Params;

/// How long a listener rests when we cannot accept. Its callers wait in the kernel meanwhile.
const PAUSE: Duration = Duration::from_millis(100);

pub struct Caller {
    pub socket: PrivateFd<Socket>,
    /// None on a local socket.
    pub address: Option<SocketAddr>,
    pub qualifier: u64,
}

pub struct Listeners {
    /// Each socket and its qualifier, by token.
    sockets: HashMap<u64, (PrivateFd<Socket>, u64)>,
    tokens: HashMap<u64, [u64; 2]>,
    paused: Vec<u64>,
    resume_at: Option<Instant>,
    /// The last accept failed, and that has been said.
    failing: bool,
    watcher: Watcher,
}

impl Listeners {
    pub fn new(watcher: Watcher) -> Self {
        let (sockets, tokens, paused) = Default::default();
        Self { sockets, tokens, paused, resume_at: None, failing: false, watcher }
    }

    pub fn open(&mut self, params: &Params, qualifier: u64, tokens: [u64; 2]) -> io::Result<()> {
        // First, so that a caller who finds the port can count on finding this too.
        let local = params.shared_memory.then(|| dial::listen_local(params.address, qualifier)).transpose()?;
        let tcp = dial::listen_tcp(params.address, qualifier)?;
        self.tokens.insert(qualifier, tokens);
        for (socket, token) in std::iter::once(tcp).chain(local).zip(tokens) {
            self.watcher.add(&socket, token, Interest::Read).inspect_err(|_| self.close(qualifier))?;
            self.sockets.insert(token, (socket, qualifier));
        }
        Ok(())
    }

    pub fn close(&mut self, qualifier: u64) {
        for token in self.tokens.remove(&qualifier).into_iter().flatten() {
            self.sockets.remove(&token).inspect(|(socket, _)| self.watcher.remove(socket));
        }
    }

    /// The next caller, if the token is a listener's.
    pub fn accept(&mut self, token: u64, now: Instant) -> Option<Caller> {
        let (listener, qualifier) = self.sockets.get(&token)?;
        let error = match dial::accept(listener) {
            Ok((socket, address)) => {
                self.failing = false;
                return Some(Caller { socket, address, qualifier: *qualifier });
            }
            Err(error) => error,
        };
        if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOBUFS)) {
            if !std::mem::replace(&mut self.failing, true) {
                trace!(trace::ERROR, "cannot take a connection on qualifier {qualifier}: {}", os::explain(&error));
            }
            let _ = self.watcher.change(listener, token, Interest::Paused);
            self.paused.push(token);
            self.resume_at.get_or_insert(now + PAUSE);
        }
        None
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.resume_at
    }

    pub fn resume(&mut self, now: Instant) {
        if self.resume_at.take_if(|time| *time <= now).is_some() {
            for token in self.paused.drain(..) {
                self.sockets.get(&token).inspect(|(socket, _)| _ = self.watcher.change(socket, token, Interest::Read));
            }
        }
    }
}
