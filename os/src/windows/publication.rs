//! What a process shows to its user's tools: shared memory that is named after it, and goes with it.

use std::io;
use std::sync::OnceLock;

use super::mapping::Mapping;
use super::net::Stream;
use crate::terms::Shared;

/// Of one name in one process. Further ones work, unseen.
const MAX_PUBLICATIONS: usize = 64;

/// Memory that grows by parts. A process that cannot have one still works, unseen.
#[derive(Default)]
pub struct Publication {
    name: Option<String>,
    /// The lowest that was free for the first part.
    number: OnceLock<usize>,
}

fn part_name(session: &str, name: &str, process: u32, number: usize, index: usize) -> String {
    format!(r"{session}\{name}-{process}-{number}-{index}")
}

impl Publication {
    pub fn new(name: &str) -> Self {
        Self { name: Some(name.into()), number: OnceLock::new() }
    }

    /// A new part, zeroed.
    pub fn part<V: Shared>(&self, index: usize) -> io::Result<Mapping<V>> {
        let make = |number| {
            Mapping::new(Some(&part_name("Local", self.name.as_ref()?, std::process::id(), number, index))).ok()
        };
        let first = || (0..MAX_PUBLICATIONS).find_map(|number| make(number).inspect(|_| _ = self.number.set(number)));
        let named = if index == 0 { first() } else { self.number.get().copied().and_then(make) };
        named.map_or_else(Mapping::private, Ok)
    }

    /// The parts of each of a process's publications, if it is in our session or in that of the services.
    pub fn of<V: Shared>(process: u32, name: &str) -> Vec<Vec<Mapping<V>>> {
        let parts = |session, number| -> Vec<_> {
            (0..).map_while(|index| Mapping::find(&part_name(session, name, process, number, index)).ok()).collect()
        };
        let all =
            |session| (0..MAX_PUBLICATIONS).map(|number| parts(session, number)).filter(|it| !it.is_empty()).collect();
        ["Local", "Global"].into_iter().map(all).find(|found: &Vec<_>| !found.is_empty()).unwrap_or_default()
    }
}

/// Tools only read here, so there is never one.
pub struct Inbox(pub Stream, std::convert::Infallible);

impl Inbox {
    pub fn new() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn place(&self) -> (u64, u64) {
        match self.1 {}
    }

    pub fn take(&self) -> Option<u32> {
        match self.1 {}
    }
}

/// A count that all processes share and that rises steadily.
#[inline(always)]
pub fn ticks() -> u64 {
    // SAFETY: it only reads the processor's counter.
    unsafe { std::arch::x86_64::_rdtsc() }
}
