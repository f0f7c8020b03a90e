//! `check`: the doctor on each node, and then each pair on each network that a job would use.

mod examination;
mod failure;
mod finding;
mod heat_map;
mod networks;
mod odd_links;
mod odd_nodes;
pub mod path;
mod results;
mod rounds;
pub mod step;
mod survey;
#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use crate::cluster::launch;
use crate::cluster::node::Node;
use crate::output::{GOOD, counted, plain, show};
use crate::probe;
use crate::threads::at_once;
use anyhow::{Context, Result};
use examination::{Examination, take_step};
use failure::Failure;
use finding::Finding;
use networks::Network;
use results::{Limits, Pair};
use rounds::{all_rounds, some_rounds};
use serde_json::json;
use std::io::{IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use step::{Action, Measurement};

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
    /// A link is slow below this rate too, which finds a cluster that is slow all over
    #[arg(long, value_name = "MB/S", value_parser = rate)]
    min_rate: Option<f64>,
    /// Fail if a job would take TCP, even where no node has an RDMA device
    #[arg(long)]
    rdma: bool,
    /// Seconds after which a node that does not answer counts as hung
    #[arg(long, default_value_t = 60, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=86_400))]
    timeout: u64,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|rate: &f64| rate.is_finite() && *rate >= 0.0)
        .ok_or("it must be a number, and not negative")
}

/// On a terminal each takes the place of the last.
fn progress(text: &str) {
    let _ = match std::io::stderr().is_terminal() {
        true => write!(std::io::stderr(), "\r\x1b[K{text}"),
        false if text.is_empty() => Ok(()),
        false => writeln!(std::io::stderr(), "{text}"),
    };
}

/// The nodes' agents, of which each serves one pair at a time.
struct Cluster {
    nodes: Vec<Mutex<Node>>,
    /// For each timing.
    time: Duration,
}

impl Cluster {
    fn node(&self, index: usize) -> MutexGuard<'_, Node> {
        self.nodes[index].lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if either node is lost, which is no fault of the link.
    fn measure_link(&self, network: &Network, (from, to): Pair) -> Option<Result<Measurement, Failure>> {
        if self.node(from).lost.is_some() {
            return None;
        }
        let time = self.time;
        let answer = match take_step(&mut self.node(to), network.line(to), Action::Serve, time)? {
            Ok(offer) => take_step(&mut self.node(from), network.line(from), Action::Measure { offer, time }, time)?,
            Err(cause) => Err(cause),
        };
        Some(answer.unwrap_or_else(|cause| Err(Failure::of_transfer(cause))))
    }

    fn measure_rounds(&self, network: &mut Network, stage: &str, rounds: &[Vec<Pair>]) {
        for (number, round) in (1..).zip(rounds) {
            progress(&format!("{}{stage}: round {number} of {}", plain(&network.prefix()), rounds.len()));
            let both_ways = |&(one, other): &Pair| {
                [(one, other), (other, one)].map(|link| Some((link, self.measure_link(network, link)?)))
            };
            for (link, outcome) in at_once(round, both_ways).into_iter().flatten().flatten() {
                network.links.add(link, outcome);
            }
        }
    }

    fn measure(&self, network: &mut Network) {
        let count = self.nodes.len();
        self.measure_rounds(network, "measuring", &all_rounds(&network.members()));
        network.links.settle_usual();
        // Pairs of one round may share a switch or a processor, so the odd ones are tried again with less company.
        let again = some_rounds(&network.links.doubtful(), count);
        self.measure_rounds(network, "trying the odd pairs again", &again);
        let alone: Vec<_> = network.links.doubtful().into_iter().take(count).map(|pair| vec![pair]).collect();
        self.measure_rounds(network, "and one at a time", &alone);
    }
}

/// Where the loader finds no registry, a job can only be one under the launcher.
fn needs_launcher(patience: Duration) -> bool {
    std::env::var_os(dat_api::settings::DAT_RUN.name).is_none()
        && matches!(probe::library(dat_api::registry_file(2), patience), probe::Library::Unloadable { .. })
}

pub fn run(options: &Options, json: bool) -> Result<bool> {
    let patience = Duration::from_secs(options.timeout);
    if needs_launcher(patience) {
        if launch::is_first() {
            remark!("datctl: the loader finds no libdat2, so this checks a job under `datctl run`");
        }
        return crate::run::restart_under_launcher();
    }
    let Some(nodes) = launch::start(&options.hosts, patience)? else { return Ok(true) };
    let create = |path| std::fs::File::create(path).with_context(|| format!("cannot write {path:?}"));
    let svg = options.svg.as_ref().map(create).transpose()?;
    let places: Vec<usize> = (0..nodes.len()).collect();
    let cluster =
        Cluster { nodes: nodes.into_iter().map(Mutex::new).collect(), time: Duration::from_millis(options.time) };
    progress(&format!("examining {}", counted(places.len() as u64, "node")));
    let mut nodes = at_once(&places, |index| Examination::of(&mut cluster.node(*index), options.entry.as_deref()));
    for survey in nodes.iter_mut().flat_map(|node| &mut node.survey) {
        survey.is_soft_by_choice |= options.entry.is_some();
    }

    let limits = Limits { percent_of_usual: options.slow, megabytes_per_second: options.min_rate.unwrap_or(0.0) };
    let mut networks = vec![networks::whole(&nodes, limits)];
    networks.extend(networks::rails(&nodes, options.slow));
    for network in &mut networks {
        cluster.measure(network);
    }
    progress("");
    for (index, node) in nodes.iter_mut().enumerate() {
        node.lost = cluster.node(index).lost.take();
    }
    drop(cluster);

    let names: Vec<&str> = nodes.iter().map(|node| &*node.name).collect();
    if let Some(mut file) = svg {
        file.write_all(heat_map::svg(&names, &networks[0].links).as_bytes()).context("cannot write the heat map")?;
    }
    report(&nodes, &names, &networks, options.rdma, json)
}

/// The first network is the whole entry, and the others are its rails.
fn report(nodes: &[Examination], names: &[&str], networks: &[Network], wants_rdma: bool, json: bool) -> Result<bool> {
    let (whole, rails) = (&networks[0], &networks[1..]);
    let mut findings = odd_nodes::of(nodes, networks, wants_rdma);
    findings.extend(rails.iter().flat_map(|rail| odd_links::of(names, rail)));
    // A bad rail also shows in all rails together.
    if findings.iter().all(|finding| finding.rail.is_none()) {
        findings.extend(odd_links::of(names, whole));
    }
    let notes = Vec::from_iter(odd_links::note_on_load(names, networks));

    let mut text: String = networks.iter().map(|it| heat_map::terminal(names, &it.links, it.rail.as_deref())).collect();
    text.extend(notes.iter().map(|note| format!("note  {}.\n", plain(note))));
    text.extend(findings.iter().map(Finding::render));
    if findings.is_empty() {
        text += &format!("{GOOD}ok{GOOD:#}  {}: nothing is odd.\n", counted(nodes.len() as u64, "node"));
    }
    let describe =
        |rail: &Network| json!({ "name": rail.rail, "usual": rail.links.usual, "links": rail.links.listed(names) });
    let report = json!({
        "works": findings.is_empty(),
        "findings": findings,
        "notes": notes,
        "nodes": nodes,
        "usual": whole.links.usual,
        "links": whole.links.listed(names),
        "rails": Vec::from_iter(rails.iter().map(describe)),
    });
    show(json, &report, &text).map(|()| findings.is_empty())
}
