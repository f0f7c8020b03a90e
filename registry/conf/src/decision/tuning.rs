//! Intel MPI's settings for the software provider. Its own are for adapters, on which a write costs no system call and
//! a read no copy. docs/mpi.md gives the reason for each.

use dat_api::settings::DAT_RUN_TUNE;

use crate::entry::Entry;
use crate::variables::Variables;

struct Knob {
    name: &'static str,
    /// What a user may have set instead: the setting's older names, and what must fit with it.
    rivals: &'static [&'static str],
    for_shared_memory: Option<&'static str>,
    for_tcp: &'static str,
}

const BUFFERS: &[&str] = &[
    "I_MPI_DAPL_BUFFER_SIZE",
    "I_MPI_DAPL_BUFFER_NUM",
    "I_MPI_RDMA_BUFFER_SIZE",
    "I_MPI_RDMA_BUFFER_NUM",
    "I_MPI_RDMA_VBUF_TOTAL_SIZE",
    "NUM_RDMA_BUFFER",
    "I_MPI_DAPL_CREDIT_UPDATE_THRESHOLD",
];

const KNOBS: [Knob; 4] = [
    Knob {
        name: "I_MPI_DAPL_TRANSLATION_CACHE",
        rivals: &["I_MPI_RDMA_TRANSLATION_CACHE"],
        for_shared_memory: Some("1"),
        for_tcp: "1",
    },
    Knob {
        name: "I_MPI_DAPL_DIRECT_COPY_THRESHOLD",
        rivals: &["I_MPI_RDMA_EAGER_THRESHOLD", "RDMA_IBA_EAGER_THRESHOLD", "I_MPI_EAGER_THRESHOLD"],
        for_shared_memory: Some("32000"),
        for_tcp: "100000",
    },
    Knob { name: "I_MPI_DAPL_BUFFER_SIZE", rivals: BUFFERS, for_shared_memory: None, for_tcp: "33000" },
    Knob { name: "I_MPI_DAPL_BUFFER_NUM", rivals: BUFFERS, for_shared_memory: None, for_tcp: "8" },
];

/// A bit for each setting that the user has left alone.
pub(super) fn tunable(variables: &Variables) -> u32 {
    let is_off = variables.text(DAT_RUN_TUNE.name).is_some_and(|text| DAT_RUN_TUNE.check(text) == Ok(Some(0)));
    let is_free = |knob: &Knob| !is_off && !variables.has(knob.name) && !knob.rivals.iter().any(|it| variables.has(it));
    KNOBS.iter().enumerate().map(|(index, knob)| u32::from(is_free(knob)) << index).sum()
}

/// Names and values for a job with connections on this soft entry.
pub(super) fn settings(entry: &Entry, tunable: u32) -> impl Iterator<Item = (&'static str, &'static str)> {
    let is_local = entry.is_shared_memory_only();
    let free = KNOBS.iter().enumerate().filter(move |(index, _)| tunable >> index & 1 != 0);
    free.filter_map(move |(_, knob)| Some((knob.name, if is_local { knob.for_shared_memory? } else { knob.for_tcp })))
}
