//! datctl: what this node offers to DAT programs, and why not more.

// These macros panic when the reader has gone.
#![deny(clippy::print_stdout, clippy::print_stderr)]

#[macro_use]
mod output;

mod check;
mod cluster;
mod diff;
mod doctor;
mod entries;
mod info;
mod key;
mod list;
mod ping;
mod probe;
#[cfg(unix)]
mod rehearse;
mod run;
mod selftest;
mod status;
mod threads;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// Start DAT (uDAPL) programs, see inside them, and check a node or a cluster
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 all is well; 1 the check failed, or the reports differ; 2 bad usage or input."
)]
struct Cli {
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a DAPL program on these libraries, with no dat.conf and no other set-up
    Run(run::Options),
    /// Check the whole set-up, move data through each entry, and name each fault and its fix
    Doctor(doctor::Options),
    /// Show running DAT programs and their connections, on this node or on many, and say what holds them up
    Status(status::Options),
    /// Turn tracing on or off in running programs
    #[cfg(unix)]
    Trace(status::trace::Options),
    /// Examine a set of nodes, measure each pair, and name the odd node or link
    Check(check::Options),
    /// Show what an entry can do: its device, address, limits and features
    Info {
        /// A DAT 2.0 entry [default: each that opens]
        entry: Option<String>,
    },
    /// Show what differs between reports saved with `datctl doctor --json`
    Diff {
        /// One report for each node
        #[arg(required = true, num_args = 2..)]
        reports: Vec<PathBuf>,
    },
    /// List the entries that programs see
    List,
    /// Print a dat.conf for what is active on this node
    Conf,
    /// Print the user's key for the software provider, and make it if there is none
    Key,
    /// Check the path between two processes, with latency and bandwidth
    Ping(ping::Options),
    /// Run the conformance suite on an entry, and leave a report of the device and the results
    Selftest(selftest::Options),
    #[command(hide = true, subcommand)]
    Probe(probe::Request),
    /// For a rank that is deciding: try the entry on this line of dat.conf
    #[command(hide = true, name = dat_conf::decision::trial::COMMAND)]
    TryEntry { line: String },
    /// For the same rank: connect to the job's next host on that entry
    #[cfg(unix)]
    #[command(hide = true, name = dat_conf::decision::rehearsal::COMMAND)]
    Rehearse { line: String },
    #[command(hide = true)]
    CheckAgent,
    #[command(hide = true)]
    CheckStep,
    /// Write the manual pages and shell completions under a share folder
    #[command(hide = true)]
    Generate { share: PathBuf },
}

fn generate(share: &Path) -> Result<()> {
    let folder = |name| std::fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    clap_mangen::generate_to(Cli::command(), folder("man/man1")?)?;
    for (shell, place, file) in [
        (Shell::Bash, "bash-completion/completions", "datctl"),
        (Shell::Zsh, "zsh/site-functions", "_datctl"),
        (Shell::Fish, "fish/vendor_completions.d", "datctl.fish"),
    ] {
        // The generator panics if a write fails, so it gets no file.
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::command(), "datctl", &mut script);
        std::fs::write(folder(place)?.join(file), script)?;
    }
    Ok(())
}

/// A process that inherits `SIGCHLD` as ignored cannot learn how its children end.
#[cfg(unix)]
fn keep_childrens_statuses() {
    // SAFETY: no handler is installed, and no other thread has started.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}

fn main() -> ExitCode {
    let Cli { json, command } = Cli::parse();
    // The launcher's command gets the signals' actions as they are.
    #[cfg(unix)]
    if !matches!(command, Command::Run(_)) {
        keep_childrens_statuses();
    }
    let all_is_well = match command {
        Command::Run(options) => run::run(&options, json),
        Command::Doctor(options) => doctor::run(&options, json),
        Command::Diff { reports } => diff::run(&reports, json),
        Command::Status(options) => status::run(&options, json),
        #[cfg(unix)]
        Command::Trace(options) => status::trace::run(&options, json),
        Command::Check(options) => check::run(&options, json),
        Command::CheckAgent => cluster::agent::serve(std::io::stdin().lock(), std::io::stdout()).map(|()| true),
        Command::CheckStep => check::step::take().map(|()| true),
        Command::Info { entry } => info::run(entry.as_deref(), json),
        Command::List => list::entries(json),
        Command::Conf => list::conf(json),
        Command::Key => key::print(),
        Command::Ping(options) => ping::run(&options, json),
        Command::Selftest(options) => selftest::run(&options, json),
        Command::Probe(request) => probe::answer(&request).map(|()| true),
        Command::TryEntry { line } => probe::try_for_rank(&line),
        #[cfg(unix)]
        Command::Rehearse { line } => rehearse::run(&line).map(|()| true),
        Command::Generate { share } => generate(&share).map(|()| true),
    };
    match all_is_well {
        Ok(well) => ExitCode::from(u8::from(!well)),
        Err(error) => {
            remark!("datctl: {error:#}");
            ExitCode::from(2)
        }
    }
}
