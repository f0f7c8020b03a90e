//! `status`: what DAT programs publish about themselves. It only reads, and takes no lock of theirs.

mod gather;
mod processes;
mod prometheus;
mod report;
mod roots;
mod sockets;
#[cfg_attr(unix, path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;
mod table;
#[cfg(unix)]
pub mod trace;
mod verdicts;

use crate::output::show;
use anyhow::Result;
use report::{Report, Verdict};
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Only these processes [default: all that you may see]
    #[arg(value_name = "PID")]
    #[arg(conflicts_with_all = ["hosts", "hostfile"])]
    pids: Vec<u32>,
    #[command(flatten)]
    hosts: crate::cluster::launch::Hosts,
    /// Only this node, even inside a Slurm job
    #[arg(long, conflicts_with_all = ["hosts", "hostfile"])]
    local: bool,
    /// Seconds after which another node that does not answer counts as hung
    #[arg(long, default_value_t = 20, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=86_400))]
    timeout: u64,
    /// Keep the table up to date, with rates
    #[arg(short, long, conflicts_with = "prometheus")]
    watch: bool,
    /// Seconds between updates
    #[arg(short = 'n', long, default_value_t = 1, value_name = "SECONDS", requires = "watch", value_parser = clap::value_parser!(u64).range(1..))]
    interval: u64,
    /// Print Prometheus's text format, for node_exporter's textfile collector
    #[arg(long, conflicts_with = "json")]
    #[arg(conflicts_with_all = ["hosts", "hostfile"])]
    prometheus: bool,
}

enum Scope<'a> {
    /// With these processes alone, unless there are none.
    ThisNode(&'a [u32]),
    Nodes(gather::Nodes),
}

impl Scope<'_> {
    fn of(options: &Options) -> Result<Scope<'_>> {
        if !options.local
            && !options.prometheus
            && options.pids.is_empty()
            && let Some(nodes) = gather::Nodes::start(&options.hosts, Duration::from_secs(options.timeout))?
        {
            return Ok(Scope::Nodes(nodes));
        }
        Ok(Scope::ThisNode(&options.pids))
    }

    /// Also returns whether all nodes have answered.
    fn look(&self) -> (Report, bool) {
        // All of a node's processes are read, since a connection's other end may be in any.
        let (mut report, pids) = match self {
            Self::ThisNode(pids) => (Report::of(processes::all()), *pids),
            Self::Nodes(nodes) => (nodes.gather(), &[][..]),
        };
        let is_whole = report.verdicts.is_empty();
        verdicts::add(&mut report);
        if pids.is_empty() {
            report.verdicts.extend(roots::of(&report));
        } else {
            report.processes.retain(|process| pids.contains(&process.pid));
            let own = report.processes.iter().flat_map(|it| it.verdicts.iter().map(|text| Verdict::on(it, text)));
            report.verdicts = own.collect();
        }
        (report, is_whole)
    }
}

pub fn run(options: &Options, json: bool) -> Result<bool> {
    let scope = Scope::of(options)?;
    if options.watch {
        return watch(&scope, options, json);
    }
    let (report, is_whole) = scope.look();
    let text = match (json, options.prometheus) {
        (true, _) => String::new(),
        (_, true) => prometheus::render(&report),
        _ => table::render(&report, None),
    };
    show(json, &report, &text)?;
    let unseen: Vec<_> = options.pids.iter().filter(|pid| report.processes.iter().all(|it| it.pid != **pid)).collect();
    for pid in &unseen {
        remark!("datctl: {}", processes::why_unseen(**pid));
    }
    Ok(is_whole && unseen.is_empty())
}

fn watch(scope: &Scope, options: &Options, json: bool) -> Result<bool> {
    const HOME_AND_CLEAR: &str = "\x1b[H\x1b[J";
    let mut earlier: Option<(Report, Instant)> = None;
    loop {
        let (report, _) = scope.look();
        let now = Instant::now();
        let text = table::render(&report, earlier.as_ref().map(|(report, then)| (report, now - *then)));
        let screen = terminal_size::terminal_size().filter(|_| std::io::stdout().is_terminal());
        let frame = match screen {
            _ if json => serde_json::to_string(&report)? + "\n",
            Some((_, height)) => text.split_inclusive('\n').take(usize::from(height.0).saturating_sub(1)).collect(),
            None => text + "\n",
        };
        let mut out = std::io::stdout().lock();
        let written = match screen {
            _ if json => out.write_all(frame.as_bytes()),
            Some(_) => write!(out, "{HOME_AND_CLEAR}").and_then(|()| anstream::stdout().write_all(frame.as_bytes())),
            None => anstream::stdout().write_all(frame.as_bytes()),
        };
        if written.is_err() {
            return Ok(true);
        }
        earlier = Some((report, now));
        std::thread::sleep(Duration::from_secs(options.interval));
    }
}

/// The path of this process's endpoint with that handle.
#[cfg(unix)]
pub fn path_of(endpoint: u64) -> Option<u64> {
    let own = system::find(std::process::id())?;
    let record = own.boards.iter().flat_map(processes::Board::records).find(|record| record.id.get() == endpoint)?;
    Some(record.path.get())
}
