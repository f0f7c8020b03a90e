//! Runs cases, each in a process group of its own with a time limit.

use crate::cases::Case;
use crate::fixtures::{Group, LEFT_OUT, NOTE};
use crate::options;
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
    group: Group,
    began: Instant,
}

impl<'a> Running<'a> {
    fn start(case: &'a Case) -> Self {
        Self { case, group: Group::start(case.body), began: Instant::now() }
    }

    /// None while it runs.
    fn verdict(&self) -> Option<Verdict> {
        let ended = self.group.leader.try_wait();
        if ended.is_none() && self.began.elapsed().as_secs() < options().seconds {
            return None;
        }
        self.group.kill();
        let Some(status) = ended else {
            self.group.leader.wait();
            return Some(Verdict::Failed("it hung".into()));
        };
        Some(match self.group.output() {
            _ if status.code() == Some(LEFT_OUT) => Verdict::LeftOut,
            _ if !status.success() => Verdict::Failed(status.to_string()),
            output if output.is_empty() => Verdict::Passed,
            output => Verdict::Failed(format!("the library wrote to standard output: {output}")),
        })
    }

    fn report(&self, verdict: &Verdict, of: usize) {
        let entry = &options().entry;
        let name = &self.case.name;
        let seconds = self.began.elapsed().as_secs_f64();
        let errors = self.group.errors();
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
        for line in lines[hidden..].iter() {
            println!("    {line}");
        }
    }
}

pub fn run(cases: &[Case]) -> Tally {
    let mut waiting = cases.iter();
    let mut running = Vec::new();
    let mut tally = Tally::default();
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
