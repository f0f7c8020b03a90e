//! A node's agent, as the one who gives the orders sees it. No wait is without a limit.

use super::agent::{Answer, MARK, Order, Task};
use super::results::{Examination, Outcome};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

/// An agent's child gets less time than the agent, so that a hang of its own is told apart.
const CHILD_SHARE: f64 = 0.75;

pub struct Node {
    examination: Examination,
    orders: Box<dyn Write + Send>,
    lines: Receiver<String>,
    launcher: Option<Child>,
    pub environment: BTreeMap<String, String>,
    patience: Duration,
}

#[derive(Deserialize)]
struct DoctorsReport {
    works: bool,
    mpi_entry: Option<String>,
    sections: Vec<Value>,
    facts: BTreeMap<String, String>,
}

impl Node {
    pub fn new(
        name: String,
        answers: impl Read + Send + 'static,
        orders: impl Write + Send + 'static,
        patience: Duration,
    ) -> Self {
        let (sender, lines) = channel();
        let lines_of = BufReader::new(answers).split(b'\n').map_while(Result::ok);
        std::thread::spawn(move || {
            lines_of.map(|line| String::from_utf8_lossy(&line).into()).try_for_each(|it| sender.send(it))
        });
        let examination = Examination { name, ..Default::default() };
        Self { examination, orders: Box::new(orders), lines, launcher: None, environment: BTreeMap::new(), patience }
    }

    /// One that gave no sign.
    pub fn absent(name: String, cause: &str) -> Self {
        let mut node = Self::new(name, std::io::empty(), std::io::sink(), Duration::ZERO);
        node.examination.lost = Some(format!("unreachable: {cause}"));
        node
    }

    pub fn launch(name: String, mut command: Command, patience: Duration) -> std::io::Result<Self> {
        let (answers, output) = std::io::pipe()?;
        let (input, orders) = std::io::pipe()?;
        let launcher = command.stdin(Stdio::from(input)).stdout(output.try_clone()?).stderr(output).spawn()?;
        Ok(Self { launcher: Some(launcher), ..Self::new(name, answers, orders, patience) })
    }

    /// `None` if the node is lost.
    fn ask<T: DeserializeOwned>(&mut self, task: Task, time: Duration) -> Option<Result<T, String>> {
        let Examination { lost: lost @ None, entry, facts, .. } = &mut self.examination else { return None };
        let seconds = (self.patience.mul_f64(CHILD_SHARE) + 2 * time).as_secs().max(1) as u32;
        let order = Order { task, entry: entry.clone(), environment: self.environment.clone(), seconds };
        let _heard_of_below = self.orders.write_all((serde_json::to_string(&order).ok()? + "\n").as_bytes());
        let deadline = Instant::now() + self.patience + 2 * time;
        let mut last_words = None;
        let cause = loop {
            match self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(line) => {
                    match line.split_once(MARK).and_then(|(_, answer)| serde_json::from_str::<Answer>(answer).ok()) {
                        Some(answer) => {
                            return Some(answer.and_then(|it| serde_json::from_value(it).map_err(|it| it.to_string())));
                        }
                        None if Instant::now() < deadline => {
                            last_words = Some(line.trim().to_owned()).filter(|it| !it.is_empty()).or(last_words)
                        }
                        None => break "it prints, but does not answer".into(),
                    }
                }
                Err(RecvTimeoutError::Timeout) => break format!("no answer in {} s", self.patience.as_secs()),
                Err(RecvTimeoutError::Disconnected) => break last_words.unwrap_or("its connection ended".into()),
            }
        };
        *lost = Some(format!("{}: {cause}", if facts.is_empty() { "unreachable" } else { "lost during the check" }));
        None
    }

    /// Returns whether it has an entry to measure.
    pub fn examine(&mut self, entry: Option<String>) -> bool {
        self.examination.entry = entry;
        let Some(answer) = self.ask::<DoctorsReport>(Task::Examine, Duration::ZERO) else { return false };
        let Examination { fault, entry, facts, .. } = &mut self.examination;
        let Ok(report) = answer.inspect_err(|cause| *fault = Some(format!("the doctor gave no report: {cause}")))
        else {
            return false;
        };
        let findings = report.sections.iter().filter_map(|section| section["findings"].as_array()).flatten();
        let first = findings.filter(|it| it["level"] == "fault").find_map(|it| it["text"].as_str()?.lines().next());
        *fault = (!report.works).then(|| format!("the doctor fails: {}", first.unwrap_or("no entry works")));
        *entry = entry.take().or(report.mpi_entry);
        *facts = report.facts;
        report.works
    }

    /// `None` if either is lost, which is no fault of the link.
    pub fn send_to(&mut self, server: &mut Self, time: Duration) -> Option<Outcome> {
        self.examination.lost.is_none().then_some(())?;
        match server.ask(Task::Serve, time)? {
            Ok(peer) => self.ask(Task::Measure { peer, time }, time),
            Err(cause) => Some(Err(cause)),
        }
    }

    /// The end of its input ends the agent, and with it the launcher.
    pub fn dismiss(self) -> Examination {
        if let Some(mut launcher) = self.launcher.filter(|_| self.examination.lost.is_some()) {
            let _ = launcher.kill();
        }
        self.examination
    }
}
