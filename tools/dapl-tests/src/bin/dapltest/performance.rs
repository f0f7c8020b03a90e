//! Times a stream of RDMA reads or writes from the client.

use crate::options::{Options, Transfer};
use crate::session::{Session, attributes_for, segments};
use dapl_os::processor_time;
use dapl_tests::*;
use dat_client::Link;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

const DEFAULT_PIPELINE: usize = 128;

#[derive(Default)]
struct Samples {
    count: u32,
    total: Duration,
    least: Option<Duration>,
    most: Duration,
}

impl Samples {
    fn add(&mut self, time: Duration) {
        self.count += 1;
        self.total += time;
        self.least = Some(self.least.map_or(time, |least| least.min(time)));
        self.most = self.most.max(time);
    }

    fn mean(&self) -> f64 {
        microseconds(self.total) / f64::from(self.count)
    }

    fn print(&self, title: &str) {
        println!("\n{title}");
        println!("    Arithmetic mean      : {:.2} us", self.mean());
        println!("    maximum              : {:.2} us", microseconds(self.most));
        println!("    minimum              : {:.2} us", microseconds(self.least.unwrap_or_default()));
    }
}

#[derive(Default)]
struct Measurements {
    /// From a post to its completion.
    latency: Samples,
    post: Samples,
    reap: Samples,
    time: Duration,
    processor_time: Duration,
}

fn measure(count: usize, depth: usize, post: impl Fn() -> Result, reap: impl Fn() -> Result) -> Result<Measurements> {
    let mut measured = Measurements::default();
    let mut under_way = VecDeque::with_capacity(depth);
    let mut progress = Progress::new("transfers", count);
    let began = Instant::now();
    let used = processor_time();
    for done in 0..count {
        while under_way.len() < depth.min(count - done) {
            let posted = Instant::now();
            post()?;
            measured.post.add(posted.elapsed());
            under_way.push_back(posted);
        }
        let asked = Instant::now();
        reap()?;
        let now = Instant::now();
        measured.reap.add(now - asked);
        measured.latency.add(now - under_way.pop_front().unwrap_or(now));
        progress.show(done);
    }
    Ok(Measurements { time: began.elapsed(), processor_time: processor_time() - used, ..measured })
}

pub fn run(session: &mut Session, options: &Options) -> Result {
    let step = &options.steps[0];
    let most = session.zone.adapter.attributes()?.adapter.max_dto_per_ep as usize;
    let depth = if options.pipeline == 0 { DEFAULT_PIPELINE } else { options.pipeline }.min(most);
    let link = Link::new(&session.zone, Some(&attributes_for(&options.steps, depth)))?;
    let buffer = session.zone.buffer(step.bytes())?;
    let is_source = session.is_server == (step.transfer == Transfer::Read);
    if is_source {
        buffer.write(0, &pattern(0, step.bytes()));
    }
    let remote = session.channel.trade_regions(buffer.remote(0..step.bytes()))?;
    session.join(&link, false, options.qos())?;

    if !session.is_server {
        let local = segments(step, &buffer);
        let waiter = Waiter::polling(options.mode.as_deref() == Some("p"));
        let post = || match step.transfer {
            Transfer::Read => Ok(link.endpoint.read(&local, &remote, 0, 0)?),
            _ => Ok(link.endpoint.write(&local, &remote, 0, 0)?),
        };
        report(
            options,
            depth,
            &measure(options.iterations, depth, post, || waiter.completion(&link.requests).map(drop))?,
        );
    }
    session.part(&link)?;
    check_pattern("the last transfer", &buffer.read(0..step.bytes()), 0)?;
    session.channel.meet()
}

fn report(options: &Options, depth: usize, measured: &Measurements) {
    let step = &options.steps[0];
    let count = options.iterations;
    let seconds = measured.time.as_secs_f64();
    let operation = if step.transfer == Transfer::Read { "RR" } else { "RW" };
    let mebibytes = (count * step.bytes()) as f64 / f64::from(1 << 20);
    let load = 100.0 * measured.processor_time.as_secs_f64() / seconds;
    let (rate, bandwidth) = (count as f64 / seconds, mebibytes / seconds);
    println!("------------------------- Statistics -------------------------");
    println!(
        "    Mode                 : {}",
        if options.mode.as_deref() == Some("p") { "polling" } else { "blocking" }
    );
    println!("    Operation Type       : {operation}");
    println!("    Number of Operations : {count}");
    println!("    Segment Size         : {}", step.segment_bytes);
    println!("    Number of Segments   : {}", step.segments);
    println!("    Pipeline Length      : {depth}\n");
    println!("    Total Time           : {seconds:.3} sec");
    println!("    Total Data Exchanged : {mebibytes:.2} MB");
    println!("    CPU Utilization      : {load:.2}");
    println!("    Operation Throughput : {rate:.2} ops/sec");
    println!("    Bandwidth            : {bandwidth:.2} MB/sec");
    measured.latency.print("Latency");
    measured.post.print("Time Per Post");
    measured.reap.print("Time Per Reap");
    println!("\nNOTE: 1 MB = 1048576 B");
    let means = [&measured.latency, &measured.post, &measured.reap].map(|samples| format!("{:.2}", samples.mean()));
    println!(
        "raw: {operation}, {count}, {}, {}, {depth}, {load:.2}, {rate:.2}, {bandwidth:.2}, {}",
        step.segment_bytes,
        step.segments,
        means.join(", ")
    );
}
