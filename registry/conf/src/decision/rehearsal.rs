//! Each host with a port connects to the next before the job does. A child of its first rank does that, as for a trial.
//!
//! The child prints a card, which says where it listens. It then reads the next host's card, prints the [`Link`] that it
//! has found, and serves its own caller until it is ended. A card and a link are each one line with one word.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::time::Duration;

use dapl_os::local::{self, Dialogue};

use super::detour::Link;
use super::situation::Situation;
use super::trial;
use crate::entry::Entry;
use crate::pmi::Store;

/// The hidden command of `datctl`.
pub const COMMAND: &str = "rehearse";
/// For a connection, whose probe of RDMA can take eight seconds.
pub const TIME_TO_CONNECT: Duration = Duration::from_secs(12);
/// For each of the child's lines.
const PATIENCE: Duration = Duration::from_secs(30);
/// Stands for a line that a child has not given.
const NOTHING: &str = "none";

struct Rehearser {
    child: Child,
    socket: BufReader<Dialogue>,
}

impl Rehearser {
    fn start(situation: &Situation, entry: &Entry) -> Option<Self> {
        let mut command = trial::datctl(situation, COMMAND, entry)?;
        let socket = local::dialogue_with(&mut command).ok()?;
        socket.set_read_timeout(Some(PATIENCE)).ok()?;
        Some(Self { child: command.stderr(Stdio::null()).spawn().ok()?, socket: BufReader::new(socket) })
    }

    fn next_line(&mut self) -> Option<String> {
        (&mut self.socket).lines().next()?.ok()
    }

    fn call(&mut self, card: &str) -> Option<String> {
        self.socket.get_mut().write_all(format!("{card}\n").as_bytes()).ok()?;
        self.next_line()
    }
}

impl Drop for Rehearser {
    /// The job may need the child's port, so this waits until that is free.
    fn drop(&mut self) {
        let _ = self.socket.get_ref().shutdown(std::net::Shutdown::Write);
        if io::copy(&mut self.socket, &mut io::sink()).is_ok() {
            let _reaped_by_the_program = self.child.wait();
        } else {
            // A process that is stuck in a driver may never die.
            let _ = self.child.kill();
        }
    }
}

/// Every rank of the job must come here, since it has two barriers. `entry` is this rank's, and `round` a new number
/// each time.
pub(super) fn hold(
    store: &mut (impl Store + ?Sized),
    situation: &Situation,
    entry: Option<&Entry>,
    callers: &[u32],
    round: u32,
) -> io::Result<Vec<Option<Link>>> {
    let own_rank = situation.rank();
    let key = |subject: &str, rank: u32| format!("udapl-{subject}-{round}-{rank}");
    let next = callers.iter().position(|rank| *rank == own_rank).map(|place| callers[(place + 1) % callers.len()]);
    let mut rehearser = entry.filter(|_| next.is_some()).and_then(|entry| Rehearser::start(situation, entry));
    if next.is_some() {
        let card = rehearser.as_mut().and_then(Rehearser::next_line);
        store.put(&key("card", own_rank), card.as_deref().unwrap_or(NOTHING))?;
    }
    store.barrier()?;
    if let Some(next) = next {
        let card = store.get(&key("card", next))?.filter(|card| card != NOTHING);
        let link = rehearser.as_mut().zip(card).and_then(|(rehearser, card)| rehearser.call(&card));
        store.put(&key("link", own_rank), link.as_deref().unwrap_or(NOTHING))?;
    }
    store.barrier()?;
    let link_of = |rank: &u32| Ok(store.get(&key("link", *rank))?.and_then(|word| serde_json::from_str(&word).ok()));
    callers.iter().map(link_of).collect()
}
