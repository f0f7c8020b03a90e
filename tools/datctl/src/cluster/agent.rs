//! The part that runs on each node. It takes a line of JSON and answers with one, until its input ends.
//! Whatever loads a provider runs in a child, with a time limit.

use super::system;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// Starts each answer, since a login may print lines of its own.
const MARK: &str = "datctl-check-2 ";

#[derive(Serialize, Deserialize)]
pub enum Task {
    /// The doctor's report, on one entry or on all.
    Doctor(Option<String>),
    /// The report of `status` on that node.
    Status,
    /// One of `check`'s steps. Its child answers with [`say`], and may live on until the next order.
    Step(Value),
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub task: Task,
    /// What a launcher would have passed on.
    pub environment: BTreeMap<String, String>,
    pub seconds: u32,
}

pub type Answer = Result<Value, String>;

/// It is killed when the next order comes, and not waited for if it is stuck in a driver.
struct Worker(Child);

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let has_ended = |child: &mut Child| !matches!(child.try_wait(), Ok(None));
        for _ in (0..100).take_while(|_| !has_ended(&mut self.0)) {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

fn start(order: &Order, remarks: &std::fs::File) -> Result<Worker> {
    let mut command = Command::new(std::env::current_exe()?);
    let seconds = order.seconds;
    match &order.task {
        Task::Doctor(entry) => {
            command.args(["--json", "doctor", "--timeout", &seconds.div_ceil(3).to_string(), "--"]).args(entry)
        }
        Task::Status => command.args(["--json", "status", "--local"]),
        Task::Step(_) => command.arg("check-step"),
    };
    // A node's own settings are part of what is checked.
    let is_passed = |name: &str| name.starts_with("LD_") || std::env::var_os(name).is_none();
    command.envs(order.environment.iter().filter(|(name, _)| is_passed(name)));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(remarks.try_clone()?);
    let mut worker = Worker(system::spawn_for(seconds, &mut command)?);
    let input = worker.0.stdin.take().context("no pipe")?;
    if let Task::Step(step) = &order.task {
        let _missed_as_an_answer = serde_json::to_writer(input, step);
    }
    Ok(worker)
}

fn carry_out(order: &Order, current: &mut Option<Worker>) -> Result<Answer> {
    *current = None;
    let remarks = crate::probe::scratch_file()?;
    let Worker(child) = current.insert(start(order, &remarks)?);
    let output = BufReader::new(child.stdout.take().context("no pipe")?);
    let answer: Option<Answer> = match order.task {
        Task::Step(_) => output.lines().map_while(Result::ok).find_map(|line| answer_in(&line)),
        _ => serde_json::from_reader(output).ok().map(Ok),
    };
    let cause = match answer {
        Some(Ok(value)) => return Ok(Ok(value)),
        Some(Err(cause)) => cause,
        None => match child.wait()? {
            status if system::has_run_out(status) => format!("it hung for {} s", order.seconds),
            status => format!("it ended ({status})"),
        },
    };
    // The provider's own line has the cause behind a status code.
    let remarks = crate::probe::read_remarks(&remarks)?;
    let remark = remarks.lines().next().map(|line| line.split_once("): ").map_or(line, |(_, text)| text));
    Ok(Err(remark.map_or(cause.clone(), |remark| format!("{cause} ({remark})"))))
}

pub fn answer_in(line: &str) -> Option<Answer> {
    serde_json::from_str(line.split_once(MARK)?.1).ok()
}

pub fn say(mut output: impl Write, answer: &Answer) -> Result<()> {
    output.write_all(format!("{MARK}{}\n", serde_json::to_string(answer)?).as_bytes())?;
    Ok(output.flush()?)
}

pub fn serve(input: impl BufRead, mut output: impl Write) -> Result<()> {
    let mut worker = None;
    for line in input.lines().map_while(Result::ok) {
        let order =
            serde_json::from_str(&line).context("the order is not understood; is datctl the same on each node?");
        let answer = order.and_then(|order| carry_out(&order, &mut worker));
        say(&mut output, &answer.unwrap_or_else(|error| Err(format!("{error:#}"))))?;
    }
    Ok(())
}
