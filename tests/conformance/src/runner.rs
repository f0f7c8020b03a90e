//! Runs cases, each in a process group of its own with a time limit.

use crate::cases::Case;
use crate::fixtures::{NOTE, fork, written_to};
use crate::options;
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

const LINES_SHOWN: usize = 25;

struct Running<'a> {
    case: &'a Case,
    pid: libc::pid_t,
    began: Instant,
    output: File,
    errors: File,
}

fn capture() -> File {
    let descriptor = system!(memfd_create(c"output".as_ptr(), libc::MFD_CLOEXEC));
    assert!(descriptor >= 0, "memfd_create: {}", std::io::Error::last_os_error());
    system!(fcntl(descriptor, libc::F_SETFL, libc::O_APPEND));
    // SAFETY: the descriptor is new, and nothing else owns it.
    unsafe { File::from_raw_fd(descriptor) }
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
    fn verdict(&self) -> Option<Result<(), String>> {
        let mut status = 0;
        let ended = system!(waitpid(self.pid, &mut status, libc::WNOHANG)) == self.pid;
        if !ended && self.began.elapsed().as_secs() < options().seconds {
            return None;
        }
        system!(kill(-self.pid, libc::SIGKILL));
        Some(if !ended {
            system!(waitpid(self.pid, &mut status, 0));
            Err("it hung".into())
        } else if status != 0 {
            Err(ExitStatus::from_raw(status).to_string())
        } else {
            let output = written_to(self.output.as_raw_fd());
            if output.is_empty() { Ok(()) } else { Err(format!("the library wrote to standard output: {output}")) }
        })
    }

    fn report(&self, verdict: &Result<(), String>) {
        let (entry, name, seconds) = (&options().entry, &self.case.name, self.began.elapsed().as_secs_f64());
        let errors = written_to(self.errors.as_raw_fd());
        let lines: Vec<_> = errors.lines().collect();
        match verdict {
            Err(cause) => println!("FAILED {entry} {name} ({seconds:.1} s): {cause}"),
            Ok(()) if options().verbose => println!("ok {entry} {name} ({seconds:.1} s)"),
            Ok(()) => {
                let notes = lines.iter().filter_map(|line| line.strip_prefix(NOTE));
                return notes.for_each(|note| println!("{entry} {name}: {note}"));
            }
        }
        let hidden = if options().verbose { 0 } else { lines.len().saturating_sub(LINES_SHOWN) };
        lines[hidden..].iter().for_each(|line| println!("    {line}"));
    }
}

/// Returns how many failed.
pub fn run(cases: &[Case]) -> usize {
    let (mut waiting, mut running, mut failed) = (cases.iter(), Vec::new(), 0);
    loop {
        running.extend(waiting.by_ref().take(usize::from(options().jobs) - running.len()).map(Running::start));
        if running.is_empty() {
            return failed;
        }
        std::thread::sleep(Duration::from_millis(5));
        running.retain(|case| {
            let Some(verdict) = case.verdict() else { return true };
            case.report(&verdict);
            failed += usize::from(verdict.is_err());
            false
        });
    }
}
