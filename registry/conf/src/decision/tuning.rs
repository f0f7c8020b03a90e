//! Intel MPI's settings for the software provider. Its own are for adapters, on which a write costs no system call and
//! a read no copy. docs/mpi.md gives the reason for each.

use dapl_os::place::{demands_tcp, names_rails};
use dat_api::settings::DAT_RUN_TUNE;
use serde::{Deserialize, Serialize};

use super::situation::ranks_per_processor;
use crate::entry::Entry;
use crate::intel::{Job, LEAST_RANKS_ON_DEMAND};
use crate::variables::Variables;

/// Settings that are tuned together, or not at all.
#[derive(Clone, Copy)]
enum Knob {
    Cache,
    Threshold,
    Rings,
    Immediate,
    SpinCount,
    Allreduce,
    Mode,
    Packets,
    DatagramThreshold,
    DatagramCache,
}

const RINGS: &[&str] = &[
    "I_MPI_DAPL_BUFFER_SIZE",
    "I_MPI_DAPL_BUFFER_NUM",
    "I_MPI_RDMA_BUFFER_SIZE",
    "I_MPI_RDMA_BUFFER_NUM",
    "I_MPI_RDMA_VBUF_TOTAL_SIZE",
    "NUM_RDMA_BUFFER",
    "I_MPI_DAPL_CREDIT_UPDATE_THRESHOLD",
];
const THRESHOLD: &[&str] = &[
    "I_MPI_DAPL_DIRECT_COPY_THRESHOLD",
    "I_MPI_RDMA_EAGER_THRESHOLD",
    "RDMA_IBA_EAGER_THRESHOLD",
    "I_MPI_EAGER_THRESHOLD",
];
const PACKETS: &[&str] = &["I_MPI_DAPL_UD_MAX_MSG_SIZE", "I_MPI_DAPL_UD_SEND_BUFFER_SIZE"];
/// Whoever has set one of these has connections in mind, or has chosen the mode.
const MODE: &[&str] = &[
    "I_MPI_DAPL_UD",
    "I_MPI_DAPL_UD_RDMA_MIXED",
    "I_MPI_DAPL_EVD_POLLING",
    "I_MPI_RDMA_EVD_POLLING",
    "I_MPI_DAPL_PROVIDER_LIST",
    "I_MPI_DEVICE",
];

/// With what a user may have set instead: the settings, their older names, and what must fit with them.
const KNOBS: [(Knob, &[&[&str]]); 10] = [
    (Knob::Cache, &[&["I_MPI_DAPL_TRANSLATION_CACHE", "I_MPI_RDMA_TRANSLATION_CACHE"]]),
    (Knob::Threshold, &[THRESHOLD]),
    (Knob::Rings, &[RINGS]),
    (Knob::Immediate, &[&["I_MPI_DAPL_RDMA_WRITE_IMM"]]),
    (Knob::SpinCount, &[&["I_MPI_SPIN_COUNT"]]),
    (Knob::Allreduce, &[&["I_MPI_ADJUST_ALLREDUCE"]]),
    (Knob::Mode, &[MODE, RINGS, PACKETS]),
    (Knob::Packets, &[PACKETS]),
    (Knob::DatagramThreshold, &[&["I_MPI_DAPL_UD_DIRECT_COPY_THRESHOLD", "I_MPI_EAGER_THRESHOLD"], PACKETS]),
    (Knob::DatagramCache, &[&["I_MPI_DAPL_UD_TRANSLATION_CACHE"]]),
];

/// A connection has a ring of buffers each way, and Intel MPI writes to all of both as it connects.
struct Ring {
    most_ranks: u32,
    /// A power of two, and room for a header.
    buffer: u32,
    buffers: u32,
    threshold: u32,
}

/// A rank that talks to all others has up to 34 MB of rings. Only the last row goes beyond that.
const RING_SIZES: [Ring; 6] = [
    Ring { most_ranks: 4, buffer: 132_000, buffers: 16, threshold: 270_000 },
    Ring { most_ranks: 16, buffer: 132_000, buffers: 8, threshold: 200_000 },
    Ring { most_ranks: 32, buffer: 66_000, buffers: 8, threshold: 200_000 },
    Ring { most_ranks: 64, buffer: 33_000, buffers: 8, threshold: 100_000 },
    Ring { most_ranks: 128, buffer: 16_640, buffers: 8, threshold: 50_000 },
    Ring { most_ranks: u32::MAX, buffer: 8_448, buffers: 8, threshold: 25_000 },
];
/// The rings of a job whose shape may not count.
const USUAL_RANKS: u32 = 64;
/// Intel MPI's own buffers have 8 KiB, and a rendezvous costs as much as five writes of those.
const THRESHOLD_FOR_OWN_RINGS: u32 = 40_000;

/// Datagrams are as long as lets a rank's pool of receive buffers stay within this.
const POOL_BYTES: u32 = 64 << 20;
/// From the longest that adapters have to the longest that soft has.
const PACKET_SIZES: (u32, u32) = (4096, 64_000);
/// The datagrams of a job whose shape may not count.
const USUAL_PACKET: u32 = 8192;

/// What tuning needs to know of a job. Ranks whose buffers differ hang, so a job has a shape only if all its ranks can
/// agree on it, and if they will never meet those of another job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    ranks: u32,
    /// No two ranks share a host.
    is_spread: bool,
    is_on_one_host: bool,
    /// The most that a rank has in datagram mode.
    receive_buffers: u32,
}

impl Shape {
    pub(super) fn read(variables: &Variables) -> Option<Self> {
        let ranks = variables.number("PMI_SIZE").filter(|_| !variables.has("PMI_SPAWNED"))?;
        // This is Intel MPI's documented default.
        let usual_buffers = ranks.saturating_mul(4).saturating_add(16);
        Some(Self {
            ranks,
            is_spread: variables.number("MPI_LOCALNRANKS") == Some(1),
            is_on_one_host: variables.number("MPI_LOCALNRANKS") == Some(ranks),
            receive_buffers: variables.number("I_MPI_DAPL_UD_RECV_BUFFER_NUM").unwrap_or(usual_buffers),
        })
    }

    pub(super) fn join(self, other: Self) -> Self {
        let receive_buffers = self.receive_buffers.max(other.receive_buffers);
        Self { is_spread: self.is_spread && other.is_spread, receive_buffers, ..self }
    }

    fn packet(self) -> u32 {
        const CACHE_LINE: u32 = 64;
        let bytes = (POOL_BYTES / self.receive_buffers.max(1)).clamp(PACKET_SIZES.0, PACKET_SIZES.1);
        bytes - bytes % CACHE_LINE
    }
}

/// A bit for each knob that the user has left alone.
pub(super) fn tunable(variables: &Variables) -> u32 {
    if variables.text(DAT_RUN_TUNE.name).is_some_and(|text| DAT_RUN_TUNE.check(text) == Ok(Some(0))) {
        return 0;
    }
    let is_free = |rivals: &[&[&str]]| !rivals.iter().copied().flatten().any(|name| variables.has(name));
    KNOBS.iter().map(|(knob, rivals)| u32::from(is_free(rivals)) << *knob as u32).sum()
}

/// The names and values that Intel MPI is to get.
pub(super) struct Tuning {
    tunable: u32,
    pub answers: Vec<(&'static str, String)>,
}

impl Tuning {
    /// For a job that takes this soft entry.
    pub fn new(entry: &Entry, job: &Job, variables: &Variables, tunable: u32, shape: Option<Shape>) -> Self {
        let mut tuning = Self { tunable, answers: Vec::new() };
        let stays_on_host = shape.is_some_and(|shape| shape.is_on_one_host) && !demands_tcp(&entry.params);
        if entry.is_shared_memory_only() || (stays_on_host && !job.datagrams) {
            tuning.for_shared_memory(job, variables);
            return tuning;
        }
        // Datagrams need DAT 2.0, have no wait mode, and keep to one rail.
        let may_change_mode =
            tuning.is_free(Knob::Mode) && entry.key.major == 2 && !job.waits && !names_rails(&entry.params);
        if job.datagrams {
            tuning.for_datagrams(shape);
        } else if may_change_mode && shape.is_some_and(|shape| shape.ranks >= LEAST_RANKS_ON_DEMAND) {
            tuning.set(Knob::Mode, "I_MPI_DAPL_UD", 1);
            tuning.set(Knob::Mode, "I_MPI_DAPL_UD_RDMA_MIXED", 1);
            tuning.set(Knob::Mode, "I_MPI_DAPL_UD_PROVIDER", job.names.first().unwrap_or(&entry.key.name));
            tuning.for_datagrams(shape);
        } else {
            tuning.for_connections(shape);
        }
        tuning.for_tcp(job, variables, shape);
        tuning
    }

    /// For a job on auto that has TCP among its paths, and goes at the pace of that.
    pub fn beside_rdma(
        job: &Job,
        variables: &Variables,
        tunable: u32,
        shape: Option<Shape>,
        pins_freely: bool,
    ) -> Self {
        let mut tuning = Self { tunable, answers: Vec::new() };
        // With a device, a cached registration can outlive its pages.
        tuning.leave_alone(Knob::Cache);
        // Rings are pinned, and must be those of any other job that this one meets.
        if !pins_freely || shape.is_none() {
            if tuning.is_free(Knob::Rings) && !job.datagrams {
                tuning.set(Knob::Threshold, "I_MPI_DAPL_DIRECT_COPY_THRESHOLD", THRESHOLD_FOR_OWN_RINGS);
                tuning.leave_alone(Knob::Threshold);
            }
            tuning.leave_alone(Knob::Rings);
            tuning.leave_alone(Knob::Immediate);
        }
        if !job.datagrams {
            tuning.for_connections(shape);
            tuning.for_tcp(job, variables, shape);
        }
        tuning
    }

    fn for_tcp(&mut self, job: &Job, variables: &Variables, shape: Option<Shape>) {
        if job.waits {
            self.set(Knob::Immediate, "I_MPI_DAPL_RDMA_WRITE_IMM", 1);
            self.spin_before_sleep(100, variables);
        }
        if shape.is_some_and(|shape| shape.is_spread) {
            // Recursive doubling, for communicators of two ranks.
            self.set(Knob::Allreduce, "I_MPI_ADJUST_ALLREDUCE", "1:0-2097152@0-2");
        }
    }

    fn leave_alone(&mut self, knob: Knob) {
        self.tunable &= !(1 << knob as u32);
    }

    fn is_free(&self, knob: Knob) -> bool {
        self.tunable >> knob as u32 & 1 != 0
    }

    fn set(&mut self, knob: Knob, name: &'static str, value: impl ToString) {
        if self.is_free(knob) {
            self.answers.push((name, value.to_string()));
        }
    }

    fn for_shared_memory(&mut self, job: &Job, variables: &Variables) {
        if !job.datagrams {
            self.set(Knob::Cache, "I_MPI_DAPL_TRANSLATION_CACHE", 1);
            self.set(Knob::Threshold, "I_MPI_DAPL_DIRECT_COPY_THRESHOLD", 32_000);
        }
        if job.waits {
            self.spin_before_sleep(2000, variables);
        }
    }

    fn for_connections(&mut self, shape: Option<Shape>) {
        // The threshold for long buffers would send too many writes through a user's short ones.
        let ranks = shape.filter(|_| self.is_free(Knob::Rings)).map_or(USUAL_RANKS, |shape| shape.ranks);
        let Some(ring) = RING_SIZES.iter().find(|ring| ranks <= ring.most_ranks) else { return };
        self.set(Knob::Cache, "I_MPI_DAPL_TRANSLATION_CACHE", 1);
        self.set(Knob::Threshold, "I_MPI_DAPL_DIRECT_COPY_THRESHOLD", ring.threshold);
        self.set(Knob::Rings, "I_MPI_DAPL_BUFFER_SIZE", ring.buffer);
        self.set(Knob::Rings, "I_MPI_DAPL_BUFFER_NUM", ring.buffers);
    }

    fn for_datagrams(&mut self, shape: Option<Shape>) {
        /// A rendezvous costs about as much as this many datagrams.
        const MOST_EAGER_PACKETS: u32 = 3;
        let packet = shape.map_or(USUAL_PACKET, Shape::packet);
        self.set(Knob::DatagramCache, "I_MPI_DAPL_UD_TRANSLATION_CACHE", 1);
        self.set(Knob::DatagramThreshold, "I_MPI_DAPL_UD_DIRECT_COPY_THRESHOLD", MOST_EAGER_PACKETS * packet);
        self.set(Knob::Packets, "I_MPI_DAPL_UD_MAX_MSG_SIZE", packet);
        self.set(Knob::Packets, "I_MPI_DAPL_UD_SEND_BUFFER_SIZE", packet);
    }

    fn spin_before_sleep(&mut self, polls: u32, variables: &Variables) {
        // With more ranks than processors, Intel MPI's own choice is not to spin.
        if ranks_per_processor(variables) == Some(1) {
            self.set(Knob::SpinCount, "I_MPI_SPIN_COUNT", polls);
        }
    }
}
