//! The report for a person: the verdicts, and then a table for each process.

use super::report::{Connection, Process, Report, process_name};
use crate::output::{BAD, HEADING, counted, plain, table};
use std::collections::HashMap;
use std::time::Duration;

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

fn bytes(count: f64) -> String {
    let power = (1..=5).take_while(|power| count >= 1000f64.powi(*power)).count();
    format!("{:.*} {}", power.min(1), count / 1000f64.powi(power as i32), ["B", "kB", "MB", "GB", "TB", "PB"][power])
}

fn queued(it: &Connection) -> String {
    let requests = (it.queued_requests > 0).then(|| counted(it.queued_requests, "request"));
    let parts: Vec<_> =
        requests.into_iter().chain(it.queued_bytes.filter(|it| *it > 0).map(|it| bytes(it as f64))).collect();
    if parts.is_empty() { "-".into() } else { parts.join(", ") }
}

/// A line for each rail, over all connections that use it.
fn rails(process: &Process) -> String {
    let all = || process.connections.iter().flat_map(|it| it.rails.iter().map(move |rail| (it, rail)));
    let total = all().map(|(_, rail)| rail.bytes as f64).sum::<f64>().max(1.0);
    let mut names = Vec::new();
    for (_, rail) in all() {
        names.extend(Some(&rail.name).filter(|name| !names.contains(name)));
    }
    let line = |name: &String| {
        let its = || all().filter(|(_, rail)| rail.name == *name);
        let carried: f64 = its().map(|(_, rail)| rail.bytes as f64).sum();
        let lost = its().filter(|(it, rail)| it.state == "connected" && !rail.up).count() as u64;
        let state = if lost == 0 { "up".into() } else { format!("lost on {}", counted(lost, "connection")) };
        format!("  rail {}: {state}, {}, {:.0}% of the traffic\n", plain(name), bytes(carried), 100.0 * carried / total)
    };
    names.into_iter().map(line).collect()
}

fn section(process: &Process, earlier: Option<(&Process, f64)>, has_rates: bool) -> String {
    let before: HashMap<_, _> = earlier.iter().flat_map(|it| &it.0.connections).map(|it| (&it.endpoint, it)).collect();
    let rates = |it: &Connection| match before.get(&it.endpoint).zip(earlier) {
        Some((old, (_, seconds))) => [(it.bytes_sent, old.bytes_sent), (it.bytes_received, old.bytes_received)]
            .map(|(new, old)| bytes(new.saturating_sub(old) as f64 / seconds) + "/s"),
        None => ["-".into(), "-".into()],
    };
    let row = |mut cells: Vec<String>, rates: [String; 2]| {
        cells.splice(4..4, rates.into_iter().filter(|_| has_rates));
        cells
    };
    let titles =
        ["", "PEER", "PATH", "STATE", "SENT", "MSGS", "RECEIVED", "MSGS", "QUEUED", "IDLE", "RETRIES", "LAST ERROR"];
    let mut rows = vec![row(titles.map(String::from).into(), ["OUT".into(), "IN".into()])];
    for it in process.connections.iter().chain(&process.attempts) {
        let more = if it.counts_peers_rdma { "" } else { "+" };
        let cells = vec![
            String::new(),
            it.peer_name(),
            it.path.unwrap_or("-").into(),
            it.state.into(),
            bytes(it.bytes_sent as f64) + more,
            it.messages_sent.to_string(),
            bytes(it.bytes_received as f64) + more,
            it.messages_received.to_string(),
            queued(it),
            duration(it.idle_seconds),
            it.retries.map_or("-".into(), |retries| retries.to_string()),
            it.last_error.clone().unwrap_or("-".into()),
        ];
        rows.push(row(cells, rates(it)));
    }
    let name = process_name(process.pid, process.rank);
    let regions = counted(process.registered_regions, "region");
    let command = plain(&process.command);
    let entry = plain(&process.entry);
    let registered = bytes(process.registered_bytes as f64);
    let heading = format!("{HEADING}{name}{HEADING:#}: {command} on {entry}, {registered} registered in {regions}\n");
    heading + &if rows.len() > 1 { table(&rows) + &rails(process) } else { "  no connections\n".into() }
}

/// With an earlier report and the time since, it has rates.
pub fn render(report: &Report, earlier: Option<(&Report, Duration)>) -> String {
    if report.processes.is_empty() {
        return "No process that you can see has an adapter open.\n".into();
    }
    let verdicts = report.processes.iter().flat_map(|process| &process.verdicts);
    let verdicts: String = verdicts.map(|verdict| format!("{BAD}{}.{BAD:#}\n", plain(verdict))).collect();
    let section = |process: &Process| {
        let same = |(old, time): (_, Duration)| {
            let Report { processes, .. }: &Report = old;
            Some((processes.iter().find(|it| it.pid == process.pid)?, time.as_secs_f64()))
        };
        section(process, earlier.and_then(same), earlier.is_some())
    };
    let parts = Some(verdicts).filter(|it| !it.is_empty()).into_iter().chain(report.processes.iter().map(section));
    parts.collect::<Vec<_>>().join("\n")
}
