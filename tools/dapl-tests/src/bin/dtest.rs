//! Sends, RDMA writes and RDMA reads on one connection, checked and timed.

use clap::{ArgAction, Parser};
use dapl_tests::*;
use dat_api::*;
use dat_client::{Buffer, Link, endpoint_attributes};
use std::process::ExitCode;
use std::time::{Duration, Instant};

const QUALIFIER: DAT_CONN_QUAL = 45248;
const DEPTH: usize = 128;

/// Checks and times sends, RDMA writes and RDMA reads on one connection. The server follows the client's options.
#[derive(Parser)]
#[command(name = "dtest", disable_help_flag = true, args_override_self = true)]
struct Options {
    #[command(flatten)]
    common: CommonOptions,
    /// Bytes in a transfer; with -a, in the largest
    #[arg(short = 'b', default_value_t = 64, value_parser = up_to(MAX_BYTES))]
    bytes: usize,
    /// Transfers in each measurement
    #[arg(short = 'B', default_value_t = 100, value_parser = up_to(u32::MAX.into()))]
    count: usize,
    /// Only stream RDMA writes
    #[arg(short = 'w')]
    writes_only: bool,
    /// Only bounce an RDMA write back and forth
    #[arg(short = 'W')]
    bounce: bool,
    /// As -W, checking every byte of every write
    #[arg(short = 'D')]
    checked: bool,
    /// As -W, at sizes that double up to -b
    #[arg(short = 'a')]
    all_sizes: bool,
    /// As -a, at sizes that grow by this much
    #[arg(short = 'i', value_parser = up_to(MAX_BYTES))]
    increment: Option<usize>,
    /// Stream from the client only
    #[arg(short = 'u')]
    one_way: bool,
    /// Ask for the completion of one streamed write in this many
    #[arg(short = 'S', default_value_t = 10, value_parser = up_to(u32::MAX.into()))]
    signal_every: usize,
    /// Poll for events (this end only)
    #[arg(short = 'p')]
    poll: bool,
    /// Wait for events on a CNO (this end only)
    #[arg(short = 'c')]
    cno: bool,
    /// Wait this long before accepting (server only)
    #[arg(short = 'd', value_name = "SECONDS", default_value_t = 0, value_parser = clap::value_parser!(u64).range(..50))]
    delay: u64,
    /// Print how long set-up and teardown took (this end only)
    #[arg(short = 't')]
    timings: bool,
    /// Print this help
    #[arg(short = 'U', action = ArgAction::Help)]
    usage: Option<bool>,
}

struct Test<'a> {
    pair: &'a mut Pair,
    plan: &'a Options,
    waiter: Waiter,
    link: Link,
    outbox: Buffer,
    inbox: Buffer,
    peer_outbox: DAT_RMR_TRIPLET,
    peer_inbox: DAT_RMR_TRIPLET,
}

impl Test<'_> {
    /// The seeds of our pattern and of the peer's in a round.
    fn seeds(&self, round: usize) -> (usize, usize) {
        let side = usize::from(self.pair.is_server());
        (2 * round + side, 2 * round + 1 - side)
    }

    /// Fills the outbox, clears the inbox, and waits for the peer to do the same.
    fn prepare(&mut self) -> Result {
        self.outbox.write(0, &pattern(self.seeds(0).0, self.plan.bytes));
        self.inbox.fill(0..self.plan.bytes, 0);
        self.pair.channel.meet()
    }

    fn check_inbox(&self, what: &str) -> Result {
        check_pattern(what, &self.inbox.read(0..self.plan.bytes), self.seeds(0).1)
    }

    fn request_done(&self) -> Result {
        self.waiter.completion(&self.link.requests).map(drop)
    }

    fn read(&mut self) -> Result {
        self.prepare()?;
        self.link.endpoint.read(&[self.inbox.all()], &self.peer_outbox, 0, 0)?;
        self.request_done()?;
        self.check_inbox("an RDMA read")?;
        println!("{}: RDMA read of {} bytes checked", std::process::id(), self.plan.bytes);
        self.pair.channel.meet()
    }

    fn bounce_messages(&mut self) -> Result {
        self.link.endpoint.receive(&[self.inbox.all()], 0)?;
        self.prepare()?;
        let (endpoint, count) = (&self.link.endpoint, self.plan.count);
        let time = self.take_turns(
            |_| endpoint.send(&[self.outbox.all()], 0, 0).map_err(Failure::from).and_then(|()| self.request_done()),
            |round| {
                self.waiter.completion(&self.link.receives)?;
                if round + 1 < count { Ok(endpoint.receive(&[self.inbox.all()], 0)?) } else { Ok(()) }
            },
        )?;
        self.report_bounces("Message", self.plan.bytes, time);
        self.check_inbox("a message")
    }

    /// Each end spins on the last byte of its inbox, as MPI does.
    fn bounce_writes(&mut self, bytes: usize) -> Result {
        self.prepare()?;
        let (last, checked) = (bytes - 1, self.plan.checked);
        let last_byte = pattern(0, bytes)[last] as usize - 1;
        let mark = |seed: usize| ((last_byte + seed) % 251) as u8 + 1;
        let time = self.take_turns(
            |round| {
                let seed = self.seeds(round).0;
                if checked {
                    self.outbox.write(0, &pattern(seed, bytes));
                }
                self.outbox.write(last, &[mark(seed)]);
                self.link.endpoint.write(&[self.outbox.segment(0..bytes)], &self.peer_inbox, 0, 0)?;
                Waiter::Poll.completion(&self.link.requests).map(drop)
            },
            |round| {
                let seed = self.seeds(round).1;
                Waiter::spin(|| match self.link.connection.poll()? {
                    Some(event) => Err(event.into_ending().into()),
                    None => Ok((self.inbox.byte(last) == mark(seed)).then_some(())),
                })?;
                if checked { check_pattern("an RDMA write", &self.inbox.read(0..bytes), seed) } else { Ok(()) }
            },
        )?;
        self.report_bounces("RDMA write", bytes, time);
        Ok(())
    }

    fn take_turns(&self, give: impl Fn(usize) -> Result, take: impl Fn(usize) -> Result) -> Result<Duration> {
        let mut progress = Progress::new("round trips", self.plan.count);
        let began = Instant::now();
        for round in 0..self.plan.count {
            if self.pair.is_server() {
                take(round).and_then(|()| give(round))?;
            } else {
                give(round).and_then(|()| take(round))?;
            }
            progress.show(round);
        }
        Ok(began.elapsed())
    }

    fn report_bounces(&self, kind: &str, bytes: usize, time: Duration) {
        let pid = std::process::id();
        let count = self.plan.count;
        let total = microseconds(time);
        let latency = total / (2 * count) as f64;
        let rate = bytes as f64 / latency;
        println!(
            "{pid}: {kind} PingPong: ({count} x {bytes}) Total {total:.2} us: latency {latency:.2} us, BW {rate:.2} MB/s"
        );
    }

    /// A closing message each way, which cannot overtake the writes, says that they have landed.
    fn stream_writes(&mut self) -> Result {
        let Options { bytes, count, one_way, signal_every, .. } = *self.plan;
        self.link.endpoint.receive(&[], 0)?;
        self.prepare()?;
        let endpoint = &self.link.endpoint;
        let began = Instant::now();
        if !(one_way && self.pair.is_server()) {
            let write = |cookie, flags| endpoint.write(&[self.outbox.all()], &self.peer_inbox, cookie, flags);
            stream(&self.waiter, &self.link.requests, (count, DEPTH, signal_every), write)?;
        }
        endpoint.send(&[], 0, 0)?;
        self.request_done()?;
        // The peer's stream may outlast our patience for one event.
        self.pair.channel.meet()?;
        self.waiter.completion(&self.link.receives)?;
        let pid = std::process::id();
        let total = microseconds(began.elapsed());
        let (direction, writes) = if one_way { ("uni", count) } else { ("bi", 2 * count) };
        let each = total / writes as f64;
        println!(
            "{pid}: RDMA write ({direction}-direction): Total={total:.2} usec, itime={each:.2} us, poll={}, \
             {writes} x {bytes}, {:.2} MB/sec",
            u8::from(matches!(self.waiter, Waiter::Poll)),
            bytes as f64 / each
        );
        if one_way && !self.pair.is_server() { Ok(()) } else { self.check_inbox("an RDMA write") }
    }

    fn run(&mut self) -> Result {
        let Options { bytes, increment, .. } = *self.plan;
        if self.plan.all_sizes || increment.is_some() {
            let sizes =
                std::iter::successors(Some(increment.unwrap_or(1)), |size| Some(size + increment.unwrap_or(*size)));
            sizes.take_while(|&size| size < bytes).chain([bytes]).try_for_each(|size| self.bounce_writes(size))
        } else if self.plan.bounce || self.plan.checked {
            self.bounce_writes(bytes)
        } else if self.plan.writes_only {
            self.stream_writes()
        } else {
            self.read()?;
            self.bounce_messages()?;
            self.stream_writes()
        }
    }
}

fn run(own: Options) -> Result {
    let (mut pair, plan) = Pair::meet::<Options>("dtest", &own.common, QUALIFIER)?;
    let mut timings = vec![("open", pair.open_time)];
    let mut began = Instant::now();
    let mut lap = |name| timings.push((name, std::mem::replace(&mut began, Instant::now()).elapsed()));

    let waiter = if own.cno { Waiter::Notify(pair.zone.adapter.cno()?) } else { Waiter::polling(own.poll) };
    let link = Link::with_cno(&pair.zone, Some(&endpoint_attributes(4, DEPTH)), waiter.cno())?;
    lap("EP create");
    let outbox = pair.zone.buffer(plan.bytes)?;
    let inbox = pair.zone.buffer(plan.bytes)?;
    lap("LMR create");
    pair.join(&link, Duration::from_secs(own.delay))?;
    lap("connect");
    println!("{} CONNECTED!", std::process::id());
    let peer_outbox = pair.channel.trade_regions(outbox.remote(0..plan.bytes))?;
    let peer_inbox = pair.channel.trade_regions(inbox.remote(0..plan.bytes))?;
    let mut test = Test { pair: &mut pair, plan: &plan, waiter, link, outbox, inbox, peer_outbox, peer_inbox };
    test.run()?;
    lap("transfers");
    test.pair.part(&test.link)?;
    lap("disconnect");
    drop(test);
    pair.close()?;
    lap("close");

    for (name, time) in timings.iter().filter(|_| own.timings) {
        println!("{}: {:<12}{:12.2} usec", std::process::id(), format!("{name}:"), microseconds(*time));
    }
    println!("{}: DAPL Test Complete. PASSED", std::process::id());
    Ok(())
}

fn main() -> ExitCode {
    // SAFETY: no other thread has started.
    unsafe { dat_client::admit_by_host_name() };
    exit_status("dtest", run(Options::parse()))
}
