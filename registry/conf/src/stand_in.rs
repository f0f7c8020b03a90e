//! Under `datctl run`, one entry serves under every name whose hardware is gone.
//!
//! The launcher chooses it, so that all ranks agree, and names it in `DAT_STAND_IN`.

use crate::entry::{Entry, Key, Provider};

#[derive(Debug)]
pub struct StandIn {
    /// The setting: names of entries or of providers, of which the first that the node has counts.
    pub wanted: String,
    pub entry: Option<Entry>,
    /// What programs are shown, in order. Some open all that they see, so it has only what is meant to be used.
    pub(crate) shown: Vec<Entry>,
}

impl StandIn {
    pub(crate) fn serve(&self, key: &Key, present: &[Entry]) -> Option<Entry> {
        let entry = self.entry.as_ref().filter(|_| present.iter().all(|it| it.key.name != key.name))?;
        // DAT 1.2 has no ucm, whose parameters are scm's too.
        let library = entry.provider()?.library(key.major).or(Provider::Scm.library(key.major))?;
        Some(Entry { key: key.clone(), library: library.into(), ..entry.clone() })
    }
}
