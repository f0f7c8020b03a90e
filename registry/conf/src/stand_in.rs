//! Under `datctl run`, one entry serves under every name whose hardware is gone.

use crate::entry::{Entry, Key, Provider};

#[derive(Clone, Debug)]
pub struct StandIn {
    /// `DAT_STAND_IN`.
    pub wanted: String,
    pub entry: Option<Entry>,
    /// Why it serves, up to the name that it serves under.
    pub reason: &'static str,
}

impl StandIn {
    pub(crate) fn serve(&self, key: &Key, present: &[Entry]) -> Option<Entry> {
        let entry = self.entry.as_ref().filter(|_| present.iter().all(|it| it.key.name != key.name))?;
        // DAT 1.2 has no ucm, whose parameters are scm's too.
        let library = entry.provider()?.library(key.major).or(Provider::Scm.library(key.major))?;
        Some(Entry { key: key.clone(), library: library.into(), ..entry.clone() })
    }
}
