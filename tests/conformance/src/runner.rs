//! Runs cases, each in a process group of its own with a time limit.

use crate::cases::Case;
use crate::fixtures::{LEFT_OUT, NOTE, fork, written_to};
use crate::options;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

const LINES_SHOWN: usize = 25;

enum Verdict {
    Passed,
    /// The attributes decline what it tests.
    LeftOut,
    Failed(String),
}

#[derive(Default)]
pub struct Tally {
    pub passed: usize,
    pub failed: usize,
    pub left_out: usize,
}

struct Running<'a> {
    case: &'a Case,
    pid: libc::pid_t,
    began: Instant,
    output: File,
    errors: File,
}

fn capture() -> File {
    // Not a memfd, which RHEL 7 may lack.
    let path = std::env::temp_dir().join(format!("conformance-{:x}", fastrand::u64(..)));
    let file = File::options().read(true).append(true).create_new(true).mode(0o600).open(&path);
    let file = file.and_then(|file| std::fs::remove_file(&path).map(|()| file));
    file.unwrap_or_else(|error| panic!("cannot make {}: {error}", path.display()))
}

impl<'a> Running<'a> {
    fn start(case: &'a Case) -> Self {
        let (output, errors) = (capture(), capture());
        let pid = fork(|| {
            system!(setpgid(0, 0));
            system!(dup2(output.as_raw_fd(), libc::STDOUT_FILENO));
            system!(dup2(errors.as_raw_fd(), libc::STDERR_FILENO));
            // Rust ignores this signal, and a C program does not.
            system!(signal(libc::SIGPIPE, libc::SIG_DFL));
            (case.body)()
        });
        Self { case, pid, began: Instant::now(), output, errors }
    }

    /// None while it runs.
    fn verdict(&self) -> Option<Verdict> {
        let mut status = 0;
        let ended = system!(waitpid(self.pid, &mut status, libc::WNOHANG)) == self.pid;
        if !ended && self.began.elapsed().as_secs() < options().seconds {
            return None;
        }
        system!(kill(-self.pid, libc::SIGKILL));
        Some(if !ended {
            system!(waitpid(self.pid, &mut status, 0));
            Verdict::Failed("it hung".into())
        } else if ExitStatus::from_raw(status).code() == Some(LEFT_OUT) {
            Verdict::LeftOut
        } else if status != 0 {
            Verdict::Failed(ExitStatus::from_raw(status).to_string())
        } else {
            match written_to(self.output.as_raw_fd()) {
                output if output.is_empty() => Verdict::Passed,
                output => Verdict::Failed(format!("the library wrote to standard output: {output}")),
            }
        })
    }

    fn report(&self, verdict: &Verdict, of: usize) {
        let (entry, name, seconds) = (&options().entry, &self.case.name, self.began.elapsed().as_secs_f64());
        let errors = written_to(self.errors.as_raw_fd());
        let lines: Vec<_> = errors.lines().collect();
        if options().json {
            let last = &lines[lines.len().saturating_sub(LINES_SHOWN)..];
            let (outcome, output) = match verdict {
                Verdict::Passed => ("passed", vec![]),
                Verdict::LeftOut => ("left out", last.to_vec()),
                Verdict::Failed(cause) => ("failed", [last, &[cause]].concat()),
            };
            let seconds = (seconds * 1000.0).round() / 1000.0;
            let line =
                serde_json::json!({ "name": name, "outcome": outcome, "seconds": seconds, "output": output, "of": of });
            return println!("{line}");
        }
        match verdict {
            Verdict::LeftOut => return println!("left out {entry} {name}: {}", lines.last().unwrap_or(&"")),
            Verdict::Failed(cause) => println!("FAILED {entry} {name} ({seconds:.1} s): {cause}"),
            Verdict::Passed if options().verbose => println!("ok {entry} {name} ({seconds:.1} s)"),
            Verdict::Passed => {
                let notes = lines.iter().filter_map(|line| line.strip_prefix(NOTE));
                return notes.for_each(|note| println!("{entry} {name}: {note}"));
            }
        }
        let hidden = if options().verbose { 0 } else { lines.len().saturating_sub(LINES_SHOWN) };
        lines[hidden..].iter().for_each(|line| println!("    {line}"));
    }
}

pub fn run(cases: &[Case]) -> Tally {
    let (mut waiting, mut running, mut tally) = (cases.iter(), Vec::new(), Tally::default());
    loop {
        running.extend(waiting.by_ref().take(usize::from(options().jobs) - running.len()).map(Running::start));
        if running.is_empty() {
            return tally;
        }
        std::thread::sleep(Duration::from_millis(5));
        running.retain(|case| {
            let Some(verdict) = case.verdict() else { return true };
            case.report(&verdict, cases.len());
            *match verdict {
                Verdict::Passed => &mut tally.passed,
                Verdict::LeftOut => &mut tally.left_out,
                Verdict::Failed(_) => &mut tally.failed,
            } += 1;
            false
        });
    }
}
