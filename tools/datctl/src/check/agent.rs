//! The part of `check` that runs on each node. It takes a line of JSON and answers with one, until its input ends.
//! Whatever loads a provider runs in a child, with a time limit.

use crate::ping::end::{End, Hello};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// Starts each answer, since a login may print lines of its own.
pub const MARK: &str = "datctl-check-1 ";

#[derive(Serialize, Deserialize)]
pub enum Task {
    Examine,
    Serve,
    Measure { peer: Hello, time: Duration },
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub task: Task,
    pub entry: Option<String>,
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
    match order.task {
        Task::Examine => {
            command.args(["--json", "doctor", "--timeout", &seconds.div_ceil(3).to_string(), "--"]).args(&order.entry)
        }
        // The ends get each other's addresses from us, as ranks do from their MPI, so they need no shared key file.
        _ => command.arg("check-end").env(dat_api::settings::ADMIT.name, "job"),
    };
    // A node's own settings are part of what is checked.
    command
        .envs(order.environment.iter().filter(|(name, _)| name.starts_with("LD_") || std::env::var_os(name).is_none()));
    // SAFETY: `alarm` may be called between `fork` and `exec`.
    unsafe {
        command.pre_exec(move || {
            libc::alarm(seconds);
            Ok(())
        })
    };
    let mut worker = Worker(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(remarks.try_clone()?).spawn()?);
    let _doctor_reads_nothing = serde_json::to_writer(worker.0.stdin.take().context("no pipe")?, order);
    Ok(worker)
}

fn carry_out(order: &Order, current: &mut Option<Worker>) -> Result<Answer> {
    *current = None;
    let mut remarks = std::fs::File::from(dapl_os::memory_file("datctl")?);
    let Worker(child) = current.insert(start(order, &remarks)?);
    let output = BufReader::new(child.stdout.take().context("no pipe")?);
    let answer: Option<Answer> = match order.task {
        Task::Examine => serde_json::from_reader(output).ok().map(Ok),
        _ => output.lines().map_while(Result::ok).find_map(|line| serde_json::from_str(line.split_once(MARK)?.1).ok()),
    };
    let cause = match answer {
        Some(Ok(value)) => return Ok(Ok(value)),
        Some(Err(cause)) => cause,
        None => match child.wait()? {
            status if status.signal() == Some(libc::SIGALRM) => format!("it hung for {} s", order.seconds),
            status => format!("it ended ({status})"),
        },
    };
    // The provider's own line has the cause behind a status code.
    let mut bytes = Vec::new();
    remarks.rewind().and_then(|()| remarks.take(4096).read_to_end(&mut bytes))?;
    let remarks = String::from_utf8_lossy(&bytes);
    let remark = remarks.lines().next().map(|line| line.split_once("): ").map_or(line, |(_, text)| text));
    Ok(Err(remark.map_or(cause.clone(), |remark| format!("{cause} ({remark})"))))
}

fn say(mut output: impl Write, answer: &Answer) -> Result<()> {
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

/// The child that is one end of a pair.
pub fn be_an_end() -> Result<()> {
    let Order { task, entry, .. } = serde_json::from_reader(std::io::stdin())?;
    let tell = |value: serde_json::Result<Value>| say(std::io::stdout(), &Ok(value?));
    let outcome = End::new(entry.as_deref()).and_then(|mut end| match task {
        Task::Measure { peer, time } => {
            end.check_provider(&peer)?;
            tell(serde_json::to_value(end.measure(&peer, time)?))
        }
        _ => end.serve(|end| tell(serde_json::to_value(&end.hello))),
    });
    outcome.or_else(|error| say(std::io::stdout(), &Err(format!("{error:#}"))))
}
