//! Intel MPI's settings for the software provider. Its own are for adapters, on which a write costs no system call and
//! a read no copy. docs/mpi.md gives the reason for each.

use dat_conf::node::Node;
use dat_conf::{Conf, Entry, intel};

/// What a user may have set instead: the setting itself, its older names, and what must fit with it.
const BUFFERS: &[&str] = &[
    "I_MPI_DAPL_BUFFER_SIZE",
    "I_MPI_DAPL_BUFFER_NUM",
    "I_MPI_RDMA_BUFFER_SIZE",
    "I_MPI_RDMA_BUFFER_NUM",
    "I_MPI_RDMA_VBUF_TOTAL_SIZE",
    "I_MPI_DAPL_CREDIT_UPDATE_THRESHOLD",
];
const THRESHOLD: &[&str] = &[
    "I_MPI_DAPL_DIRECT_COPY_THRESHOLD",
    "I_MPI_RDMA_EAGER_THRESHOLD",
    "RDMA_IBA_EAGER_THRESHOLD",
    "I_MPI_EAGER_THRESHOLD",
];
const CACHE: &[&str] = &["I_MPI_DAPL_TRANSLATION_CACHE", "I_MPI_RDMA_TRANSLATION_CACHE"];

type Choice = (&'static str, &'static str, &'static [&'static str]);

const FOR_SHARED_MEMORY: &[Choice] = &[(CACHE[0], "1", CACHE), (THRESHOLD[0], "32000", THRESHOLD)];
const FOR_TCP: &[Choice] = &[
    (CACHE[0], "1", CACHE),
    (THRESHOLD[0], "100000", THRESHOLD),
    (BUFFERS[0], "33000", BUFFERS),
    (BUFFERS[1], "8", BUFFERS),
];

/// Names and values for the job that this environment describes.
pub fn settings(stand_in: Option<&str>, rails: Option<&str>) -> Vec<(&'static str, &'static str)> {
    let (mut conf, job, node) = (Conf::load_plainly(), intel::Job::from_environment(), Node::inspect());
    if let Some(wanted) = stand_in.filter(|it| !it.is_empty()) {
        conf.take_rails(wanted, rails);
        conf.admit_stand_in(wanted.into(), &node, &job);
    }
    let is_taken =
        |entry: &&Entry| job.names.first().is_none_or(|name| *name == entry.key.name) && !entry.is_absent(&node);
    let is_soft = conf.pinning_entry(&job, &node).is_none() && !matches!(job.fabric, intel::Fabric::Other(_));
    let entry = conf.listed().into_iter().find(is_taken).filter(|_| is_soft && !job.datagrams);
    entry.map(|entry| choose(entry, |name| std::env::var_os(name).is_some())).unwrap_or_default()
}

fn choose(entry: &Entry, is_set: impl Fn(&str) -> bool) -> Vec<(&'static str, &'static str)> {
    let is_local = entry.is_loopback() && !entry.params.split([' ', ',']).any(|word| word.eq_ignore_ascii_case("tcp"));
    let choices = if is_local { FOR_SHARED_MEMORY } else { FOR_TCP };
    choices.iter().filter(|(.., rivals)| !rivals.iter().any(|name| is_set(name))).map(|it| (it.0, it.1)).collect()
}
