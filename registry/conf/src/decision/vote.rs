//! How the ranks of a job learn each other's terms: through their starter's key-value store.
//!
//! A rank puts its terms there just before one of Intel MPI's own barriers, and reads the others' when Intel MPI comes to
//! DAPL. So a rank that runs without us holds nobody up: it has simply put nothing. The rehearsal has barriers of its own,
//! and is held only if all ranks have voted.
//!
//! Where no barrier of Intel MPI's can serve, the vote is *late*, and has its own. A rank comes to that only if it would
//! otherwise take an entry that no rank without us can reach, so that the job loses nothing by it.

use std::fs::File;
use std::io;

use super::rehearsal;
use super::rules::decide;
use super::situation::{Situation, has_other_hosts};
use super::terms::Terms;
use crate::intel::{self, Fabric, Job};
use crate::pmi::{Pmi, Pmi2, PmiLibrary, Store};
use crate::srun::{self, PMI_LIBRARY, Task};
use crate::variables::Variables;

/// In a larger job only the first rank of each node is asked, since every rank reads every answer.
const MOST_RANKS_ASKED: u32 = 256;

pub struct Vote<S: ?Sized = dyn Store> {
    rank: u32,
    size: u32,
    is_late: bool,
    /// Those to ask, where that is known from the start.
    voters: Option<Vec<u32>>,
    store: Box<S>,
}

fn key(rank: u32) -> String {
    format!("udapl-terms-{rank}")
}

/// Ranks that share one host do not come to DAPL, unless they are told to.
fn may_use_dapl(variables: &Variables) -> bool {
    has_other_hosts(variables) || Job::read(variables).fabric == Fabric::Dapl
}

/// Whether the rank speaks to Intel's `mpiexec`, which sets `I_MPI_PM` up to the 2018 series.
pub(super) fn is_under_hydra(variables: &Variables) -> bool {
    variables.get("I_MPI_PM") == Some("hydra") && variables.has("MPI_LOCALNRANKS") && !variables.has(PMI_LIBRARY)
}

impl Vote {
    /// For the moment before Intel MPI greets its starter. It is `None` unless that is Hydra, and DAPL may be used.
    pub fn under_hydra(variables: &Variables) -> io::Result<Option<Vote>> {
        if !is_under_hydra(variables) || !may_use_dapl(variables) {
            return Ok(None);
        }
        let Some(Vote { rank, size, is_late, voters, store }) = Vote::join(variables)? else { return Ok(None) };
        Ok(Some(Vote { rank, size, is_late, voters, store }))
    }

    /// The same for `srun`, and for the moment after that greeting.
    pub fn under_srun(variables: &Variables) -> io::Result<Option<Vote>> {
        let task = Task::read(variables).filter(|_| may_use_dapl(&srun::as_under_hydra(variables.clone())));
        let Some(Task { rank, size, .. }) = task else { return Ok(None) };
        let is_pmi2 = variables.get("I_MPI_PMI2").and_then(intel::switch) == Some(true);
        let store: Option<Box<dyn Store>> = if is_pmi2 {
            variables.number("PMI_FD").map(Pmi2::resume).transpose()?.map(|it| Box::new(it) as _)
        } else if let Some(name) = variables.get(PMI_LIBRARY) {
            PmiLibrary::resume(name).map(|it| Box::new(it) as _)
        } else {
            Pmi::resume(variables)?.map(|it| Box::new(it) as _)
        };
        let first_ranks = srun::first_ranks(variables).filter(|_| size > MOST_RANKS_ASKED);
        let voters = Some(first_ranks.unwrap_or_else(|| (0..size).collect()));
        // On PMI 2, Intel MPI has no barrier before it has chosen its fabric.
        Ok(store.map(|store| Vote { rank, size, is_late: is_pmi2, voters, store }))
    }
}

impl Vote<Pmi<File>> {
    /// For a process that has no MPI, under any starter that speaks PMI 1.
    pub fn join(variables: &Variables) -> io::Result<Option<Self>> {
        let Some(pmi) = Pmi::connect(variables)? else { return Ok(None) };
        Ok(Some(Self { rank: pmi.rank, size: pmi.size, is_late: pmi.caches_all(), voters: None, store: Box::new(pmi) }))
    }

    /// It also passes the barrier and takes its leave, as an MPI would.
    pub fn hold(mut self, situation: &Situation, own: &Terms) -> io::Result<Option<Terms>> {
        self.cast(Some(own))?;
        self.store.barrier()?;
        let settled = self.count(situation, own)?;
        // Hydra ends the job as soon as one rank exits with an error.
        self.store.barrier()?;
        self.store.finalize().map(|()| settled)
    }
}

impl<S: Store + ?Sized> Vote<S> {
    /// Whether all ranks will read the terms, whatever those are.
    pub fn is_certain(&self) -> bool {
        !self.is_late
    }

    pub fn asks_all(&self) -> bool {
        self.size <= MOST_RANKS_ASKED
    }

    /// A rank that runs on another registry has no terms.
    pub fn cast(&mut self, terms: Option<&Terms>) -> io::Result<()> {
        if self.is_late { Ok(()) } else { self.put(terms) }
    }

    fn put(&mut self, terms: Option<&Terms>) -> io::Result<()> {
        // Slurm sends every rank all that is put.
        if self.voters.as_ref().is_some_and(|voters| !voters.contains(&self.rank)) {
            return Ok(());
        }
        self.store.put(&key(self.rank), &terms.map_or("none".into(), Terms::encode))
    }

    fn voters(&mut self) -> io::Result<Vec<u32>> {
        if let Some(voters) = &self.voters {
            return Ok(voters.clone());
        }
        let mapping = if self.size > MOST_RANKS_ASKED { self.store.get("PMI_process_mapping")? } else { None };
        Ok(mapping.and_then(|mapping| first_ranks(&mapping, self.size)).unwrap_or_else(|| (0..self.size).collect()))
    }

    /// For the moment when Intel MPI comes to DAPL. It is `None` if this rank is to keep its own terms.
    pub fn count(&mut self, situation: &Situation, own: &Terms) -> io::Result<Option<Terms>> {
        if self.is_late {
            if !decide(situation, own).entry.is_ok_and(|entry| entry.connects_as_soft()) {
                return Ok(None);
            }
            self.put(Some(own))?;
            self.store.barrier()?;
        }
        let mut proposals = Vec::new();
        for rank in self.voters()? {
            proposals.push((rank, self.store.get(&key(rank))?.as_deref().and_then(Terms::decode)));
        }
        let Some(terms) = Terms::settle(&proposals) else { return Ok(None) };
        let rehearses = |(_, terms): &&(u32, Option<Terms>)| terms.as_ref().is_some_and(|terms| terms.rehearses);
        let callers: Vec<u32> = proposals.iter().filter(rehearses).map(|(rank, _)| *rank).collect();
        if !terms.agrees_on_auto() || callers.len() < 2 {
            return Ok(Some(terms));
        }
        let mut round = 0;
        let rehearse = |terms: &Terms| {
            round += 1;
            let entry = callers.contains(&self.rank).then(|| decide(situation, terms).entry.ok()).flatten();
            rehearsal::hold(&mut *self.store, situation, entry.as_ref(), &callers, round)
        };
        terms.after(situation.job().datagrams, rehearse).map(Some)
    }
}

/// The first rank of each node. The mapping lists blocks of a first node, a count of nodes and the ranks on each of
/// them, as in `(vector,(0,2,64))`, and repeats until every rank has its place.
fn first_ranks(mapping: &str, size: u32) -> Option<Vec<u32>> {
    let numbers = mapping.strip_prefix("(vector,")?.split(['(', ')', ',']).filter(|word| !word.is_empty());
    let numbers: Vec<u32> = numbers.map(|word| word.parse().ok()).collect::<Option<_>>()?;
    let mut first_of_node = std::collections::BTreeMap::new();
    let mut rank = 0;
    for &[first_node, nodes, ranks_each] in numbers.as_chunks().0 {
        for node in (first_node..).take(nodes as usize) {
            if rank < size {
                first_of_node.entry(node).or_insert(rank);
            }
            rank = rank.saturating_add(ranks_each);
        }
    }
    let mut ranks: Vec<u32> = first_of_node.into_values().collect();
    ranks.sort();
    (!ranks.is_empty()).then_some(ranks)
}

#[test]
fn a_mapping_gives_the_first_rank_of_each_node() {
    assert_eq!(first_ranks("(vector,(0,3,100))", 300).unwrap(), [0, 100, 200]);
    assert_eq!(first_ranks("(vector,(0,3,1))", 300).unwrap(), [0, 1, 2]);
    assert_eq!(first_ranks("(vector,(0,1,2),(1,2,200),(0,1,5),(3,1,9))", 300).unwrap(), [0, 2, 202]);
    assert_eq!(["", "(vector,)", "(vector,(0,x,1))"].map(|it| first_ranks(it, 300)), [None, None, None]);
}
