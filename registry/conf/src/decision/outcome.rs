//! What a rank does, once all is decided.

use crate::conf::Conf;
use crate::entry::Entry;
use crate::intel::{self, Job};

/// Why a job does not run on DAPL.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    /// This setting of the user's keeps it on another fabric.
    NotWanted(String),
    /// It runs on its MPI's own fabric.
    FallsBack(String),
    /// It demands DAPL.
    Fails(String),
}

#[derive(Debug)]
pub struct Decision {
    /// What the registry lists and opens.
    pub conf: Conf,
    /// What the job takes, under the name by which it asks for it.
    pub entry: Result<Entry, Refusal>,
    /// Values for settings that Intel MPI and our providers read through the preload.
    pub answers: Vec<(&'static str, String)>,
    /// Intel MPI is to be told that locked memory is unlimited, since its job pins none.
    pub waives_limit: bool,
    /// What this process prints before its MPI goes on.
    pub notices: Vec<String>,
    /// Why a job that names no entry takes soft on a node that has RDMA.
    pub without_rdma: Option<String>,
    /// What it takes after its rehearsal, and why.
    pub detour: Option<String>,
    /// Why a job that demands DAPL is likely to fail, though this rank has an entry.
    pub doubt: Option<String>,
}

impl Decision {
    /// It is false if the job leaves DAPL alone, or is tuned into datagram mode.
    pub fn may_connect(&self) -> bool {
        let leaves_dapl = matches!(self.entry, Err(Refusal::FallsBack(_) | Refusal::NotWanted(_)));
        !leaves_dapl && self.answers.iter().all(|(name, _)| *name != "I_MPI_DAPL_UD")
    }

    /// The names that the job asks for, once it has heard the answers.
    pub fn names(&self, job: &Job) -> Vec<String> {
        let list = self.answers.iter().find(|(name, _)| *name == intel::PROVIDER_LIST);
        list.map_or_else(|| job.names.clone(), |(_, list)| list.split(',').map(String::from).collect())
    }

    /// Whether the registry is to keep quiet about failed opens, since a notice has the cause.
    pub fn is_explained(&self) -> bool {
        self.conf.shown.as_ref().is_some_and(Vec::is_empty) && self.entry.is_err()
    }
}
