//! What the ranks of a job must agree on. Intel MPI does not see to that: ranks that differ crash, or hang in silence.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::situation::Reach;
use super::tuning::Shape;
use crate::intel;
use crate::variables::Variables;

/// A job on DAPL fails or hangs if any of these differs between its ranks. Each row is a setting and its older names.
pub(super) const SHARED_SETTINGS: [&[&str]; 14] = [
    &["I_MPI_DAPL_BUFFER_SIZE", "I_MPI_RDMA_BUFFER_SIZE", "I_MPI_RDMA_VBUF_TOTAL_SIZE"],
    &["I_MPI_DAPL_BUFFER_NUM", "I_MPI_RDMA_BUFFER_NUM", "NUM_RDMA_BUFFER"],
    &["I_MPI_DAPL_BUFFER_ALIGNMENT"],
    &["I_MPI_DAPL_SR_THRESHOLD"],
    &["I_MPI_DAPL_UD_MAX_MSG_SIZE"],
    &["I_MPI_WAIT_MODE"],
    &["I_MPI_DAPL_EVD_POLLING", "I_MPI_RDMA_EVD_POLLING"],
    &["I_MPI_DAPL_RDMA_RNDV_WRITE", "I_MPI_RDMA_RNDV_WRITE", "I_MPI_USE_RENDEZVOUS_RDMA_WRITE"],
    &["I_MPI_DYNAMIC_CONNECTION", "I_MPI_USE_DYNAMIC_CONNECTIONS"],
    &["I_MPI_DAPL_FINALIZE_PMI_BARRIER"],
    &["I_MPI_DAPL_UD"],
    &["I_MPI_DAPL_UD_RDMA_MIXED"],
    &["DAPL_ADMIT"],
    &[KEY],
];
/// Only whether it is set is compared, since the terms cross the network in the clear.
const KEY: &str = "DAPL_SOFT_KEY";
/// These switches are off unless they are set.
const OFF_BY_DEFAULT: [&str; 5] = [
    "I_MPI_WAIT_MODE",
    "I_MPI_DAPL_EVD_POLLING",
    "I_MPI_DAPL_RDMA_RNDV_WRITE",
    "I_MPI_DAPL_UD",
    "I_MPI_DAPL_UD_RDMA_MIXED",
];
/// No valid value is longer, and Hydra keeps only 1,024 bytes for a rank.
const LONGEST_VALUE: usize = 12;

/// Why the ranks cannot simply run on DAPL together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Dissent {
    /// This rank runs without our preload, or on another registry.
    Unreached(u32),
    /// This rank has no entry to offer.
    NoEntry(u32),
    /// This rank has none of a kind that all those before it have.
    NoCommonEntry(u32),
    /// This rank has another value of this setting than the first.
    Setting(u32, String),
}

/// Why a job takes another entry than auto.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Detour {
    /// soft pins nothing, and can be tuned in full.
    ToSoft(String),
    /// ucm connects over RDMA itself.
    ToUcm(String),
}

/// What the job takes, and why.
impl fmt::Display for Detour {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::ToSoft(cause) => write!(out, "soft and no RDMA, because {cause}"),
            Self::ToUcm(cause) => write!(out, "ucm in place of auto, because {cause}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    /// The rank that proposes them. Once they are settled, the one that tells the user of a dissent.
    pub rank: u32,
    pub reach: Reach,
    /// The kinds of entry that would serve, best first.
    pub offers: Vec<String>,
    /// That of an entry which the job names, and whose hardware is there. It comes first if all ranks have its kind.
    pub named_offer: Option<String>,
    /// A rank would take auto for its own sake, as one with RDMA does.
    pub wants_auto: bool,
    /// It is the launcher's choice on all ranks, and not the user's or the site's.
    pub may_leave_auto: bool,
    /// On auto, some connections would take TCP.
    pub needs_tcp: bool,
    /// No rank that would pin memory on auto has a limit to it.
    pub pins_freely: bool,
    /// The job is in wait mode, and its ranks connect at their first message.
    pub waits_on_demand: bool,
    /// The most ranks that a node has for each of its processors, or 0 if no starter has told.
    pub crowding: u32,
    /// This rank stands for its node in a rehearsal. It means nothing once the terms are settled.
    pub rehearses: bool,
    pub detour: Option<Detour>,
    /// By row of [`SHARED_SETTINGS`].
    pub settings: BTreeMap<usize, String>,
    /// soft's first and last TCP port, as the user chose them, and else as the job would have them without us.
    pub chosen_ports: Option<(u16, u16)>,
    pub usual_ports: Option<(u16, u16)>,
    /// How many further names of the job's list have their hardware.
    pub further_names: usize,
    /// A bit for each of Intel MPI's settings that is ours to tune.
    pub tunable: u32,
    pub shape: Option<Shape>,
    pub dissent: Option<Dissent>,
}

pub(super) fn shared_settings(variables: &Variables) -> BTreeMap<usize, String> {
    let value = |names: &[&str]| {
        let value = names.iter().find_map(|name| variables.get(name))?;
        match intel::switch(value) {
            _ if names[0] == KEY => Some(String::from("set")).filter(|_| !value.trim().is_empty()),
            Some(false) if OFF_BY_DEFAULT.contains(&names[0]) => None,
            Some(is_on) => Some(u8::from(is_on).to_string()),
            None => Some(value.chars().filter(char::is_ascii_alphanumeric).take(LONGEST_VALUE).collect()),
        }
    };
    SHARED_SETTINGS.iter().enumerate().filter_map(|(row, names)| Some((row, value(names)?))).collect()
}

impl Terms {
    /// Joins what each of these ranks has proposed, if anything. Every rank comes to the same result.
    ///
    /// It is `None` if no rank has proposed anything.
    pub fn settle(proposals: &[(u32, Option<Terms>)]) -> Option<Terms> {
        let voters = || proposals.iter().filter_map(|(_, terms)| terms.as_ref());
        let mut settled = voters().next()?.clone();
        let mut without_common_entry = None;
        let mut differing = None;
        for terms in voters() {
            settled.offers.retain(|offer| terms.offers.contains(offer));
            if settled.offers.is_empty() {
                without_common_entry.get_or_insert(Dissent::NoCommonEntry(terms.rank));
            }
            let row = (0..SHARED_SETTINGS.len()).find(|row| terms.settings.get(row) != settled.settings.get(row));
            differing = differing.or(row.map(|row| Dissent::Setting(terms.rank, SHARED_SETTINGS[row][0].into())));
            if terms.reach != Reach::Whole {
                settled.reach = terms.reach;
            }
            if terms.further_names != settled.further_names {
                settled.further_names = 0;
            }
            settled.chosen_ports = settled.chosen_ports.or(terms.chosen_ports);
            settled.named_offer = settled.named_offer.or(terms.named_offer.clone());
            settled.wants_auto |= terms.wants_auto;
            settled.may_leave_auto &= terms.may_leave_auto;
            settled.needs_tcp |= terms.needs_tcp;
            settled.pins_freely &= terms.pins_freely;
            settled.waits_on_demand |= terms.waits_on_demand;
            settled.crowding = settled.crowding.max(terms.crowding);
            settled.tunable &= terms.tunable;
            settled.shape = settled.shape.zip(terms.shape).map(|(ours, theirs)| ours.join(theirs));
        }
        settled.offers.sort_by_key(|offer| settled.named_offer.as_ref() != Some(offer));
        let unreached = proposals.iter().find(|(_, terms)| terms.is_none()).map(|(rank, _)| Dissent::Unreached(*rank));
        let without_entry = voters().find(|terms| terms.offers.is_empty()).map(|terms| Dissent::NoEntry(terms.rank));
        settled.dissent = unreached.or(differing).or(without_entry).or(without_common_entry);
        if let Some(Dissent::NoEntry(rank)) = settled.dissent {
            // Only that rank knows why.
            settled.rank = rank;
        }
        Some(settled)
    }

    /// Whether the preload has whole hold of each rank that has voted, and none of them can meet another job.
    pub fn has_preload_everywhere(&self) -> bool {
        self.dissent.is_none() && self.reach == Reach::Whole && self.shape.is_some()
    }

    /// One word, as PMI needs it.
    pub fn encode(&self) -> String {
        crate::pmi::as_word(self)
    }

    pub fn decode(text: &str) -> Option<Terms> {
        serde_json::from_str(text).ok()
    }
}
