//! `check`: the doctor on each node, and then each pair, in rounds in which no node is in two pairs.

pub mod agent;
mod findings;
mod heat_map;
mod launch;
mod node;
mod pmi;
mod results;

use crate::output::{BAD, GOOD, counted, plain, show};
use anyhow::{Context, Result};
use node::Node;
use results::{Examination, Links, Pair};
use serde_json::json;
use std::io::{IsTerminal, Write};
use std::sync::Mutex;
use std::time::Duration;

#[derive(clap::Args)]
#[command(after_help = "With no hosts, it checks the nodes of the mpiexec, srun or Slurm job that it runs under.")]
pub struct Options {
    #[command(flatten)]
    hosts: launch::Hosts,
    /// The entry to use [default: the one that MPI takes on each node]
    #[arg(short, long)]
    entry: Option<String>,
    /// Write the heat map to this file too
    #[arg(long, value_name = "FILE")]
    svg: Option<std::path::PathBuf>,
    /// Milliseconds for each measurement; a pair takes four
    #[arg(short, long, default_value_t = 100, value_name = "MS", value_parser = clap::value_parser!(u64).range(1..=60_000))]
    time: u64,
    /// A link is slow below this share of the usual rate
    #[arg(long, default_value_t = 50, value_name = "PERCENT", value_parser = clap::value_parser!(u8).range(..=100))]
    slow: u8,
    /// Seconds after which a node that does not answer counts as hung
    #[arg(long, default_value_t = 60, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=86_400))]
    timeout: u64,
}

/// Every pair once, by the circle method.
fn all_rounds(members: &[usize]) -> Vec<Vec<Pair>> {
    let turning = members.len().next_multiple_of(2).saturating_sub(1);
    let round = |round| {
        let across = (1..=turning / 2).map(move |step| ((round + step) % turning, (round + turning - step) % turning));
        across
            .chain([(round, turning)])
            .filter_map(|(one, other)| Some((*members.get(one)?, *members.get(other)?)))
            .collect()
    };
    (0..turning).map(round).filter(|round: &Vec<_>| !round.is_empty()).collect()
}

/// Each in the first round that has room for it.
fn some_rounds(pairs: &[Pair], nodes: usize) -> Vec<Vec<Pair>> {
    let mut rounds: Vec<(Vec<Pair>, Vec<bool>)> = Vec::new();
    for &(one, other) in pairs {
        let free = rounds.iter().position(|(_, busy)| !busy[one] && !busy[other]).unwrap_or(rounds.len());
        rounds.resize_with(rounds.len().max(free + 1), || (Vec::new(), vec![false; nodes]));
        let (pairs, busy) = &mut rounds[free];
        pairs.push((one, other));
        busy[one] = true;
        busy[other] = true;
    }
    rounds.into_iter().map(|(pairs, _)| pairs).collect()
}

fn at_once<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    })
}

/// On a terminal each takes the place of the last.
fn progress(text: &str) {
    let _ = match std::io::stderr().is_terminal() {
        true => write!(std::io::stderr(), "\r\x1b[K{text}"),
        false if text.is_empty() => Ok(()),
        false => writeln!(std::io::stderr(), "{text}"),
    };
}

fn measure(nodes: &[Mutex<Node>], links: &mut Links, stage: &str, rounds: &[Vec<Pair>], time: Duration) {
    for (number, round) in (1..).zip(rounds) {
        progress(&format!("{stage}: round {number} of {}", rounds.len()));
        let outcomes = at_once(round, |&(one, other)| {
            let [Ok(mut first), Ok(mut second)] = [one, other].map(|index| nodes[index].lock()) else {
                return [None, None];
            };
            [first.send_to(&mut second, time), second.send_to(&mut first, time)]
        });
        for (&(one, other), [there, back]) in round.iter().zip(outcomes) {
            if let Some(outcome) = there {
                links.add((one, other), outcome);
            }
            if let Some(outcome) = back {
                links.add((other, one), outcome);
            }
        }
    }
}

pub fn run(options: &Options, json: bool) -> Result<bool> {
    let time = Duration::from_millis(options.time);
    let patience = Duration::from_secs(options.timeout);
    let Some(nodes) = launch::start(&options.hosts, patience)? else { return Ok(true) };
    let create = |path| std::fs::File::create(path).with_context(|| format!("cannot write {path:?}"));
    let svg = options.svg.as_ref().map(create).transpose()?;
    let nodes: Vec<_> = nodes.into_iter().map(Mutex::new).collect();
    progress(&format!("examining {}", counted(nodes.len() as u64, "node")));
    let ready = at_once(&nodes, |node| node.lock().is_ok_and(|mut node| node.examine(options.entry.clone())));
    let members: Vec<_> = (0..nodes.len()).filter(|index| ready[*index]).collect();

    let mut links = Links::default();
    measure(&nodes, &mut links, "measuring", &all_rounds(&members), time);
    links.settle_usual(options.slow);
    // Pairs of one round may share a switch or a processor, so the odd ones are tried again with less company.
    let again = some_rounds(&links.doubtful(), nodes.len());
    measure(&nodes, &mut links, "trying the odd pairs again", &again, time);
    let is_alone = |pair: &Pair| again.iter().any(|round| round[..] == [*pair]);
    let alone: Vec<_> =
        links.doubtful().into_iter().filter(|it| !is_alone(it)).take(nodes.len()).map(|it| vec![it]).collect();
    measure(&nodes, &mut links, "and one at a time", &alone, time);
    progress("");

    let nodes: Vec<Examination> =
        nodes.into_iter().filter_map(|node| Some(node.into_inner().ok()?.dismiss())).collect();
    let (names, findings): (Vec<_>, _) = (nodes.iter().map(|node| &*node.name).collect(), findings::of(&nodes, &links));
    if let Some(mut file) = svg {
        file.write_all(heat_map::svg(&names, &links).as_bytes()).context("cannot write the heat map")?;
    }
    let mut text = heat_map::terminal(&names, &links);
    text.extend(findings.iter().map(|it| format!("{BAD}FAIL{BAD:#}  {}.\n", plain(&it.text))));
    if findings.is_empty() {
        text += &format!("{GOOD}ok{GOOD:#}  {}: nothing is odd.\n", counted(nodes.len() as u64, "node"));
    }
    let report = json!({
        "works": findings.is_empty(), "findings": findings, "nodes": nodes, "usual": links.usual, "links": links.listed(&names),
    });
    show(json, &report, &text).map(|()| findings.is_empty())
}

#[test]
fn each_pair_meets_once_and_no_node_is_twice_in_a_round() {
    for count in 0..12usize {
        let members: Vec<_> = (0..count).map(|index| 2 * index).collect();
        let rounds = all_rounds(&members);
        assert!(rounds.len() <= count);
        for rounds in [some_rounds(&rounds.concat(), 2 * count), rounds] {
            let met: std::collections::BTreeSet<_> =
                rounds.concat().iter().map(|&(a, b)| (a.min(b), a.max(b))).collect();
            assert!(met.len() == count * count.saturating_sub(1) / 2 && met.len() == rounds.concat().len());
            for round in rounds {
                let busy: std::collections::BTreeSet<_> = round.iter().flat_map(|&(a, b)| [a, b]).collect();
                assert!(busy.len() == 2 * round.len() && busy.iter().all(|it| members.contains(it)));
            }
        }
    }
}
