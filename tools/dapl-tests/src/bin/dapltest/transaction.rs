//! Repeats a list of transfers on every endpoint of every thread.
//!
//! A receive is posted again as soon as it completes. Since each end sends at least once in a round, the peer
//! cannot come back to that step before then.

use crate::options::{Options, Step, Transfer};
use crate::session::{Session, attributes_for, segments};
use dapl_tests::*;
use dat_api::DAT_RMR_TRIPLET;
use dat_client::{Buffer, Link};
use std::time::{Duration, Instant};

/// One endpoint, with a buffer at each end for each step.
struct Lane {
    link: Link,
    buffers: Vec<(Buffer, DAT_RMR_TRIPLET)>,
    unreaped: usize,
}

struct Worker<'a> {
    lanes: Vec<Lane>,
    waiter: Waiter,
    steps: &'a [Step],
    options: &'a Options,
    is_server: bool,
}

impl Lane {
    fn reap(&mut self, waiter: &Waiter) -> Result {
        (0..std::mem::take(&mut self.unreaped)).try_for_each(|_| waiter.completion(&self.link.requests).map(drop))
    }
}

impl<'a> Worker<'a> {
    fn new(session: &mut Session, options: &'a Options, steps: &'a [Step]) -> Result<Self> {
        let waiter =
            if options.cno { Waiter::Notify(session.zone.adapter.cno()?) } else { Waiter::polling(options.poll) };
        let mut lanes = Vec::new();
        for _ in 0..options.width {
            let link = Link::with_cno(&session.zone, Some(&attributes_for(steps, steps.len())), waiter.cno())?;
            let mut buffers = Vec::new();
            for (index, step) in steps.iter().enumerate() {
                let buffer = session.zone.buffer(step.bytes())?;
                buffer.write(0, &pattern(index, step.bytes()));
                if step.transfer == Transfer::Send && step.by_server != session.is_server {
                    link.endpoint.receive(&segments(step, &buffer), 0)?;
                }
                let remote = session.channel.trade_regions(buffer.remote(0..step.bytes()))?;
                buffers.push((buffer, remote));
            }
            session.join(&link, options.reserved, options.qos())?;
            lanes.push(Lane { link, buffers, unreaped: 0 });
        }
        Ok(Self { lanes, waiter, steps, options, is_server: session.is_server })
    }

    fn run(&mut self, shows_progress: bool) -> Result {
        let mut progress = Progress::new("iterations", self.options.iterations);
        for round in 1..=self.options.iterations {
            for (index, step) in self.steps.iter().enumerate() {
                // Between the two exchanges that -V adds, every write has landed and none is under way.
                if self.options.validate && index + 2 == self.steps.len() {
                    self.check_writes(round)?;
                }
                if step.by_server == self.is_server {
                    self.initiate(index, round)?;
                } else if step.transfer == Transfer::Send {
                    self.receive(index, round)?;
                }
            }
            if shows_progress {
                progress.show(round);
            }
        }
        self.lanes.iter_mut().try_for_each(|lane| lane.reap(&self.waiter))
    }

    fn initiate(&mut self, index: usize, round: usize) -> Result {
        let (step, validate) = (&self.steps[index], self.options.validate);
        for lane in &mut self.lanes {
            let (buffer, remote) = &lane.buffers[index];
            let endpoint = &lane.link.endpoint;
            if validate {
                // A read must replace this with the peer's pattern, which stays that of round 0.
                buffer
                    .write(0, &pattern(index + if step.transfer == Transfer::Read { 1 } else { round }, step.bytes()));
            }
            match step.transfer {
                Transfer::Send => endpoint.send(&segments(step, buffer), 0, 0),
                Transfer::Write => endpoint.write(&segments(step, buffer), remote, 0, 0),
                Transfer::Read => endpoint.read(&segments(step, buffer), remote, 0, 0),
            }?;
            lane.unreaped += 1;
        }
        for lane in self.lanes.iter_mut().filter(|_| !step.reaped_late) {
            lane.reap(&self.waiter)?;
            if validate && step.transfer == Transfer::Read {
                check_pattern("an RDMA read", &lane.buffers[index].0.read(0..step.bytes()), index)?;
            }
        }
        Ok(())
    }

    fn receive(&mut self, index: usize, round: usize) -> Result {
        let step = &self.steps[index];
        for lane in &mut self.lanes {
            let length = self.waiter.completion(&lane.link.receives)?.completion().transfered_length as usize;
            if length != step.bytes() {
                return Err(format!("a message has {length} bytes, not {}", step.bytes()).into());
            }
            let buffer = &lane.buffers[index].0;
            if self.options.validate {
                check_pattern("a message", &buffer.read(0..length), index + round)?;
            }
            lane.link.endpoint.receive(&segments(step, buffer), 0)?;
            lane.reap(&self.waiter)?;
        }
        Ok(())
    }

    fn check_writes(&self, round: usize) -> Result {
        for (index, step) in self.steps.iter().enumerate() {
            for lane in
                self.lanes.iter().filter(|_| step.transfer == Transfer::Write && step.by_server != self.is_server)
            {
                check_pattern("an RDMA write", &lane.buffers[index].0.read(0..step.bytes()), index + round)?;
            }
        }
        Ok(())
    }
}

pub fn run(session: &mut Session, options: &Options) -> Result {
    let mut steps = options.steps.clone();
    if options.validate {
        let signal =
            |by_server| Step { by_server, transfer: Transfer::Send, segment_bytes: 4, segments: 1, reaped_late: false };
        steps.extend([true, false, true, false].map(signal));
    }
    for step in steps.iter().filter(|_| options.debug > 0) {
        println!("{step:?}");
    }
    let workers = (0..options.threads).map(|_| Worker::new(session, options, &steps));
    let mut workers = workers.collect::<Result<Vec<_>>>()?;
    session.channel.meet()?;

    let began = Instant::now();
    let is_client = !session.is_server;
    in_threads(workers.iter_mut().enumerate().map(|(index, worker)| move || worker.run(is_client && index == 0)))?;
    let time = began.elapsed();
    workers.iter().flat_map(|worker| &worker.lanes).try_for_each(|lane| session.part(&lane.link))?;
    if is_client {
        report(options, &steps, time);
    }
    Ok(())
}

/// Counts the client's own work: its requests and its receives.
fn report(options: &Options, steps: &[Step], time: Duration) {
    let rounds = (options.iterations * options.threads * options.width) as f64;
    let seconds = time.as_secs_f64();
    let posts = steps.iter().filter(|step| !step.by_server || step.transfer == Transfer::Send).count();
    println!("----- Stats ---- : {} threads, {} EPs", options.threads, options.width);
    println!("Total WQE        : {:10.2} WQE/Sec", posts as f64 * rounds / seconds);
    println!("Total Time       : {seconds:10.2} sec");
    for (name, by_server, transfer) in [
        ("Send", false, Transfer::Send),
        ("Recv", true, Transfer::Send),
        ("RDMA Read", false, Transfer::Read),
        ("RDMA Write", false, Transfer::Write),
    ] {
        let matching = steps.iter().filter(|step| step.by_server == by_server && step.transfer == transfer);
        let megabytes = matching.map(Step::bytes).sum::<usize>() as f64 * rounds / 1e6;
        println!("Total {name:<11}: {megabytes:10.2} MB - {:10.2} MB/Sec", megabytes / seconds);
    }
}
