//! Saying what holds a process up, where its connections tell.

use super::report::{Connection, Report, process_name};
use super::table::duration;
use crate::output::{counted, some_of};
use std::collections::BTreeMap;

/// A shorter wait is part of running.
const LONG_SECONDS: f64 = 1.0;
/// One lost packet is no outage.
const MANY_RETRIES: u64 = 2;

/// The words before and after the peer's name.
fn judge(it: &Connection) -> Option<(&'static str, String)> {
    let is_long = it.idle_seconds >= LONG_SECONDS;
    let time = duration(it.idle_seconds);
    Some(match it.state {
        "broken" => ("has lost its connection to", format!(": {}", it.last_error.as_ref()?)),
        "connecting" | "accepting" if is_long => ("has had no answer to its handshake from", format!(" for {time}")),
        "connected" | "disconnecting" => match it.retries {
            Some(retries @ MANY_RETRIES..) => (
                "cannot reach",
                format!(", which has stopped answering: {retries} tries in a row. Check that host and the link"),
            ),
            _ if it.peer_is_stopped && (it.queued_requests > 0 || it.peer_takes_nothing) => {
                ("waits for", ", which is stopped".into())
            }
            _ if !is_long => return None,
            _ if it.awaits_receive => ("waits for a receive that", format!(" has not posted in {time}")),
            _ if it.peer_takes_nothing => (
                "waits for",
                format!(", whose host answers but which has taken no data for {time}. It is stopped or stuck"),
            ),
            _ => return None,
        },
        _ => return None,
    })
}

pub fn add(report: &mut Report) {
    for process in &mut report.processes {
        let name = process_name(process.pid, process.rank);
        process.verdicts.extend(process.stopped.then(|| format!("{name} is stopped")));
        let mut alike: BTreeMap<_, Vec<String>> = BTreeMap::new();
        for connection in process.connections.iter().chain(&process.attempts) {
            let lost = connection.rails.iter().filter(|rail| connection.state == "connected" && !rail.up);
            let lost = lost.map(|rail| ("has lost a rail to", format!(": {}. Check its link", rail.name)));
            for words in judge(connection).into_iter().chain(lost) {
                alike.entry(words).or_default().push(connection.peer_name());
            }
        }
        for ((before, after), mut peers) in alike {
            let count = peers.len() as u64;
            peers.sort();
            peers.dedup();
            let several = if count > 1 { format!(" ({})", counted(count, "connection")) } else { String::new() };
            process.verdicts.push(format!("{name} {before} {}{after}{several}", some_of(&peers, 3)));
        }
    }
}
