//! What `check` has a node do. Each step is a process of its own, which the node's agent starts.

use super::failure::Failure;
use super::path::{self, Listeners};
use super::{survey, system};
use crate::cluster::agent::say;
use crate::ping::end::{End, Figures, Hello, Waiting, run_queue_wait};
use anyhow::Result;
use dat_api::settings::AUTO_TCP;
use dat_conf::Entry;
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

#[derive(Serialize, Deserialize)]
pub struct Step {
    /// The entry, as a line of dat.conf.
    pub line: String,
    pub action: Action,
}

#[derive(Serialize, Deserialize)]
pub enum Action {
    /// It is answered with a [`survey::Survey`].
    Survey,
    /// It is answered with an [`Offer`], and then serves one client.
    Serve,
    /// It is answered with a [`Measurement`] or a [`Failure`].
    Measure { offer: Box<Offer>, time: Duration },
}

#[derive(Serialize, Deserialize)]
pub struct Offer {
    hello: Hello,
    host: String,
    sample: Option<path::Sample>,
}

/// What went on at the two ends during one timing.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Conditions {
    /// The share of the time for which the client, and the server, waited for a processor.
    pub starved: [f64; 2],
    /// The share of the client's TCP segments that were sent again.
    pub resent: f64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Measurement {
    pub figures: Figures,
    pub during_messages: Conditions,
    pub during_writes: Conditions,
}

fn open_alone(entry: &Entry) -> Result<End> {
    // SAFETY: no other thread has started.
    let _file = unsafe {
        // A link on which auto would take TCP is a finding.
        std::env::set_var(AUTO_TCP.name, "0");
        crate::probe::make_only_entry(entry)?
    };
    End::new(Some(&entry.key.name), Waiting::Sleep)
}

fn observe(end: &End, timing: impl FnOnce() -> Result<f64>) -> Result<(f64, Conditions)> {
    let began = Instant::now();
    let waits_before = [run_queue_wait(), end.peers_run_queue_wait()?];
    let segments_before = system::segments_of_process();
    let figure = timing()?;
    let segments = system::segments_of_process().since(segments_before);
    let resent = segments.resent as f64 / segments.sent.max(segments.resent).max(1) as f64;
    let servers_wait = end.peers_run_queue_wait()?;
    let waits = [run_queue_wait(), servers_wait];
    let starved = [0, 1].map(|side| waits[side].saturating_sub(waits_before[side]).div_duration_f64(began.elapsed()));
    Ok((figure, Conditions { starved, resent }))
}

fn measure(end: &End, offer: &Offer, time: Duration) -> Result<Result<Measurement, Failure>> {
    let peer = &offer.hello;
    end.check_provider(peer)?;
    if let Some(sample) = offer.sample.as_ref().filter(|_| offer.host != dapl_os::host_name())
        && let Some(failure) = path::find_obstacle(sample)?
    {
        return Ok(Err(failure));
    }
    end.connect(peer)?;
    let (latency_us, during_messages) = observe(end, || end.time_messages(time))?;
    let (megabytes_per_second, during_writes) = observe(end, || end.time_writes(peer, time))?;
    end.finish(peer)?;
    Ok(Ok(Measurement { figures: Figures { latency_us, megabytes_per_second }, during_messages, during_writes }))
}

fn answer(value: &impl Serialize) -> Result<()> {
    say(std::io::stdout(), &Ok(serde_json::to_value(value)?))
}

fn carry_out(Step { line, action }: Step) -> Result<()> {
    let entry = crate::probe::entry_for_dat2(&line)?;
    match action {
        Action::Survey => answer(&survey::of(&entry)),
        Action::Measure { offer, time } => {
            let end = open_alone(&entry)?;
            answer(&measure(&end, &offer, time)?)
        }
        Action::Serve => {
            let mut end = open_alone(&entry)?;
            let mut listeners = None;
            end.serve(|end| {
                listeners = Listeners::open(&entry, end.hello.address().ip());
                let sample = listeners.as_ref().map(|it| it.sample.clone());
                answer(&Offer { hello: end.hello.clone(), host: dapl_os::host_name(), sample })
            })
        }
    }
}

/// Takes the step that is on standard input.
pub fn take() -> Result<()> {
    let step = serde_json::from_reader(std::io::stdin())?;
    carry_out(step).or_else(|error| say(std::io::stdout(), &Err(format!("{error:#}"))))
}
