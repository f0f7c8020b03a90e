//! A job's connection storm on ucm, in simulation: `cargo bench -p dapl-cm`.

#[path = "../tests/common/mod.rs"]
mod common;

use std::time::Instant;

const RUNS: u64 = 11;

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() {
    println!("ucm connection storm: 5% loss, a listener that holds 500 messages; medians of {RUNS} seeds");
    println!("peers  failed  simulated s  messages  per peer  overflowed  CPU us per message");
    for peers in [200, 2000] {
        let mut failed = 0;
        let mut columns = [const { Vec::new() }; 4];
        for seed in 0..RUNS {
            let began = Instant::now();
            let (network, time) = common::storm(peers, seed);
            let messages = network.sent.values().sum::<usize>() as f64;
            let cpu = began.elapsed().as_secs_f64() * 1e6 / messages;
            failed += network.attempts.iter().filter(|one| !(one.active.is_live() && one.passive.is_live())).count();
            let row = [time.as_secs_f64(), messages, network.overflowed as f64, cpu];
            for (column, value) in columns.iter_mut().zip(row) {
                column.push(value);
            }
        }
        let [time, messages, overflowed, cpu] = columns.map(median);
        let each = messages / peers as f64;
        println!("{peers:5}  {failed:6}  {time:11.1}  {messages:8}  {each:8.2}  {overflowed:10}  {cpu:18.2}");
    }
}
