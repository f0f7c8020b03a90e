//! All that a decision depends on.

use dat_api::settings::{DAT_RUN, DAT_STAND_IN};

use crate::conf::Conf;
use crate::intel::{Fabric, Job};
use crate::node::Node;
use crate::platform;
use crate::variables::Variables;

/// The value of `DAT_STAND_IN` for the best entry that works.
pub const AUTOMATIC: &str = "auto";

/// How much of Intel MPI the preload has hold of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Reach {
    Whole,
    /// The MPI is linked in statically, or is the one for Windows, so its one-sided calls cannot be cured.
    Settings,
    /// The preload is not loaded.
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Intel(Reach),
    /// Any other has no fabric of its own to fall back on, as far as we can tell.
    Other,
}

impl Client {
    /// Only the preload can hold a rehearsal, and only in Intel MPI.
    pub(super) fn can_rehearse(self) -> bool {
        matches!(self, Self::Intel(Reach::Whole | Reach::Settings))
    }
}

pub struct Situation {
    pub client: Client,
    pub is_mpi_rank: bool,
    pub variables: Variables,
    /// As it was read or discovered.
    pub file: Conf,
    pub node: Node,
    /// The locked-memory limit is one that Intel MPI accepts.
    pub may_pin: bool,
    /// There is no such limit.
    pub pins_freely: bool,
    /// The networks that could be rails, if rails are wanted.
    pub subnets: Vec<String>,
    /// `I_MPI_DAT_LIBRARY` is a path at which there is no file.
    pub library_is_absent: bool,
    /// The ranks can ask each other, and this one is known to connect to no other job.
    pub is_self_contained: bool,
}

impl Situation {
    /// Other MPIs know few of Intel MPI's settings, and Platform MPI has one of its own for the entry.
    pub fn job(&self) -> Job {
        let mut job = Job::read(&self.variables);
        if self.client == Client::Other {
            job.fabric = Fabric::Dapl;
            job.demands_dapl = true;
            job.library = None;
            if let Some(name) = platform::entry_name(&self.variables) {
                job.names = vec![name.into()];
            }
        }
        job
    }

    pub fn is_launched(&self) -> bool {
        self.variables.text(DAT_RUN.name).is_some()
    }

    /// `DAT_STAND_IN`, unless dat.conf is there and cannot be read: what it holds may matter.
    pub fn wanted_stand_in(&self) -> Option<&str> {
        self.variables.text(DAT_STAND_IN.name).filter(|_| self.file.unreadable.is_none() || self.file.is_absent)
    }

    /// The version of DAT whose registry of ours is loaded in place of `I_MPI_DAT_LIBRARY`, if that is absent or has the
    /// name of OFED's. Ours loads any maker's providers.
    pub fn replaced_library(&self) -> Option<u32> {
        let job = self.job();
        let can_replace = self.is_launched() && self.wanted_stand_in().is_some() && job.library.is_some();
        job.library_major().or(self.library_is_absent.then_some(2)).filter(|_| can_replace)
    }

    pub fn rank(&self) -> u32 {
        self.variables.number("PMI_RANK").unwrap_or(0)
    }

    /// That rank tries its node's entries. The others only pass on what they see.
    pub fn is_first_on_node(&self) -> bool {
        is_first_on_node(&self.variables)
    }

    /// Whether the job has ranks on other hosts, which reach this one by a name that is not loopback's.
    pub fn spans_hosts(&self) -> bool {
        let is_loopback = |name: &str| name == "localhost" || name.starts_with("127.");
        has_other_hosts(&self.variables)
            && !self.variables.text("MPIR_CVAR_CH3_INTERFACE_HOSTNAME").is_some_and(is_loopback)
    }
}

pub(super) fn has_other_hosts(variables: &Variables) -> bool {
    variables.number("MPI_LOCALNRANKS").zip(variables.number("PMI_SIZE")).is_some_and(|(here, all)| here < all)
}

/// How many of the job's ranks this node has for each of its processors, rounded up.
pub(super) fn ranks_per_processor(variables: &Variables) -> Option<u32> {
    let processors = variables.number("I_MPI_INFO_LCPU").filter(|count| *count > 0)?;
    Some(variables.number("MPI_LOCALNRANKS")?.div_ceil(processors))
}

pub fn is_first_on_node(variables: &Variables) -> bool {
    variables.number("MPI_LOCALRANKID").is_none_or(|rank| rank == 0)
}
