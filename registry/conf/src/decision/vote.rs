//! How the ranks of a job learn each other's terms: through Hydra's key-value store.
//!
//! A rank puts its terms there just before Intel MPI's own first barrier, and reads the others' when Intel MPI comes to
//! DAPL. So a rank that runs without us holds nobody up: it has simply put nothing. Only the rehearsal has barriers of its
//! own, and it is held only if all ranks have voted.

use std::io;

use super::rehearsal;
use super::rules::decide;
use super::situation::{Situation, has_other_hosts};
use super::terms::Terms;
use crate::intel::{Fabric, Job};
use crate::pmi::Pmi;
use crate::variables::Variables;

/// In a larger job only the first rank of each node is asked, since every rank reads every answer.
const MOST_RANKS_ASKED: u32 = 256;

pub struct Vote(Pmi<std::fs::File>);

fn key(rank: u32) -> String {
    format!("udapl-terms-{rank}")
}

impl Vote {
    /// It is `None` where the ranks cannot be asked, or share a host and will not come to DAPL.
    pub fn open(variables: &Variables) -> io::Result<Option<Vote>> {
        // Hydra sets this up to the 2018 series. With either of the others, Intel MPI does not speak to it as we do.
        let is_hydra = variables.get("I_MPI_PM") == Some("hydra") && !variables.has("I_MPI_PMI_LIBRARY");
        let may_use_dapl = has_other_hosts(variables) || Job::read(variables).fabric == Fabric::Dapl;
        if !is_hydra || !may_use_dapl {
            return Ok(None);
        }
        Ok(Self::join(variables)?.filter(|vote| !vote.0.caches_all()))
    }

    /// The same under any starter that speaks PMI.
    pub fn join(variables: &Variables) -> io::Result<Option<Vote>> {
        Ok(Pmi::connect(variables)?.map(Vote))
    }

    /// A rank that runs on another registry has no terms.
    pub fn cast(&mut self, terms: Option<&Terms>) -> io::Result<()> {
        self.0.put(&key(self.0.rank), &terms.map_or("none".into(), Terms::encode))
    }

    /// A barrier must have passed since [`Vote::cast`].
    pub fn count(&mut self, situation: &Situation) -> io::Result<Option<Terms>> {
        let size = self.0.size;
        let mapping = if size > MOST_RANKS_ASKED { self.0.get("PMI_process_mapping")? } else { None };
        let asked = mapping.and_then(|mapping| first_ranks(&mapping, size)).unwrap_or_else(|| (0..size).collect());
        let mut proposals = Vec::new();
        for rank in asked {
            proposals.push((rank, self.0.get(&key(rank))?.as_deref().and_then(Terms::decode)));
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
            let entry = callers.contains(&self.0.rank).then(|| decide(situation, terms).entry.ok()).flatten();
            rehearsal::hold(&mut self.0, situation, entry.as_ref(), &callers, round)
        };
        terms.after(situation.job().datagrams, rehearse).map(Some)
    }

    /// For a program that has no MPI to pass the barrier and take its leave.
    pub fn hold(mut self, situation: &Situation, terms: Option<&Terms>) -> io::Result<Option<Terms>> {
        let mut settled = None;
        if !self.0.caches_all() {
            self.cast(terms)?;
            self.0.barrier()?;
            settled = self.count(situation)?;
        }
        // Hydra ends the job as soon as one rank exits with an error.
        self.0.barrier()?;
        self.0.finalize().map(|()| settled)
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
