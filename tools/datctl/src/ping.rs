//! `ping`: the server echoes messages and lends a buffer; the client checks every byte and takes the times.
//!
//! The two first meet over TCP, because a ucm address cannot be worked out from a host's name.

use crate::output::show;
use anyhow::{Context, Result, bail, ensure};
use dat_api::*;
use dat_client::{Adapter, Address, Buffer, Evd, Event, Link, Zone};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

const LARGE: usize = 1 << 20;
const SMALL: usize = 8;
const CHECKED_SIZES: [usize; 7] = [1, SMALL, 63, 1000, 4097, 65_537, LARGE];
const WRITES_IN_FLIGHT: u64 = 8;
const PATIENCE: Duration = Duration::from_secs(15);
const MAX_HELLO_BYTES: u64 = 4096;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// The server's host
    #[arg(required_unless_present = "listen", conflicts_with = "listen")]
    host: Option<String>,
    /// Be the server, for one client
    #[arg(short, long)]
    listen: bool,
    /// The entry to use [default: the first that opens, and reaches other hosts if any does]
    #[arg(short, long)]
    entry: Option<String>,
    /// The TCP port where the two meet; 0 lets the server pick one
    #[arg(short, long, default_value_t = 45247)]
    port: u16,
    /// The server's address for that port [default: all of IPv4; loopback for an entry on loopback]
    #[arg(long, conflicts_with = "host", value_name = "ADDRESS")]
    bind: Option<IpAddr>,
    /// Milliseconds for each of the two measurements
    #[arg(short, long, default_value_t = 1000, value_name = "MS", value_parser = clap::value_parser!(u64).range(1..))]
    time: u64,
}

/// What each side tells the other.
#[derive(Serialize, Deserialize)]
struct Hello {
    entry: String,
    provider: String,
    address: [u8; Address::LEN],
    qualifier: DAT_CONN_QUAL,
    buffer_address: u64,
    buffer_key: u32,
}

/// One end: two message buffers and, after them, the one for RDMA.
struct End {
    zone: Zone,
    link: Link,
    memory: Buffer,
    hello: Hello,
}

fn on_loopback(adapter: &Adapter) -> bool {
    adapter.address().is_ok_and(|address| address.ip().is_some_and(|ip| ip.is_loopback()))
}

fn open(wanted: Option<&str>) -> Result<(String, Adapter)> {
    dat_client::load().context("`datctl doctor` gives the fix")?;
    if let Some(name) = wanted {
        return Ok((name.into(), Adapter::open(name).with_context(|| format!("cannot open {name}"))?));
    }
    let mut local = None;
    for entry in dat_client::entries()?.into_iter().filter(|entry| entry.major == 2) {
        match Adapter::open_entry(&entry) {
            Ok(adapter) if on_loopback(&adapter) => local = local.or(Some((entry.name, adapter))),
            Ok(adapter) => return Ok((entry.name, adapter)),
            Err(_) => {}
        }
    }
    local.context("no entry opens")
}

impl End {
    fn new(wanted: Option<&str>) -> Result<End> {
        let (entry, adapter) = open(wanted)?;
        let (attributes, zone) = (adapter.attributes()?, adapter.zone()?);
        let (link, memory) = (Link::new(&zone, None)?, zone.buffer(3 * LARGE)?);
        let target = memory.remote(2 * LARGE..3 * LARGE);
        let hello = Hello {
            entry,
            provider: attributes.named("DAT_IB_PROVIDER_NAME").unwrap_or("unknown").to_lowercase(),
            address: attributes.address.0,
            qualifier: 0,
            buffer_address: target.virtual_address,
            buffer_key: target.rmr_context,
        };
        Ok(End { zone, link, memory, hello })
    }

    fn meet(&self, mut stream: TcpStream) -> Result<Hello> {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all((serde_json::to_string(&self.hello)? + "\n").as_bytes())?;
        let mut line = String::new();
        BufReader::new(stream.take(MAX_HELLO_BYTES))
            .read_line(&mut line)
            .context("the peer did not introduce itself")?;
        let (own, peer) = (&self.hello, serde_json::from_str::<Hello>(&line).context("the peer is not `datctl ping`")?);
        ensure!(
            own.provider == peer.provider,
            "the two ends are on different providers: {} is {} here, and {} is {} there. Give both a like --entry",
            own.entry,
            own.provider,
            peer.entry,
            peer.provider
        );
        Ok(peer)
    }

    /// Polls for a completion. Spinning keeps the latency honest; the pauses let a peer on the same core run.
    fn completion(&self, evd: &Evd) -> Result<Event> {
        let mut since = None;
        loop {
            for _ in 0..500 {
                if let Some(event) = evd.poll()? {
                    return Ok(event);
                }
            }
            ensure!(since.get_or_insert_with(Instant::now).elapsed() < PATIENCE, "the peer has gone silent");
            std::thread::yield_now();
        }
    }

    fn finish_request(&self) -> Result<()> {
        Ok(self.completion(&self.link.requests)?.succeeded().map(drop)?)
    }

    /// Sends `size` bytes from the first buffer, and receives their echo in the second.
    fn round_trip(&self, size: usize) -> Result<usize> {
        self.link.endpoint.receive(&[self.memory.segment(LARGE..2 * LARGE)], 0)?;
        self.link.endpoint.send(&[self.memory.segment(0..size)], 0, 0)?;
        let echo = self.completion(&self.link.receives)?.succeeded()?;
        self.finish_request()?;
        Ok(echo.completion().transfered_length as usize)
    }
}

fn serve(options: &Options, json: bool) -> Result<()> {
    let mut end = End::new(options.entry.as_deref())?;
    let requests = end.zone.adapter.evd(8, DAT_EVD_CR_FLAG)?;
    let service_point = end.zone.adapter.listen(None, &requests)?;
    end.hello.qualifier = service_point.qualifier;
    let usual = if on_loopback(&end.zone.adapter) { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED };
    let listener = TcpListener::bind((options.bind.unwrap_or(usual.into()), options.port))
        .with_context(|| format!("cannot listen on TCP port {}", options.port))?;
    let (entry, port) = (&end.hello.entry, listener.local_addr()?.port());
    show(json, &json!({ "entry": entry, "port": port }), &format!("{entry}: waiting for a client on port {port}\n"))?;
    end.meet(listener.accept()?.0)?;

    let post = |slot: u64| {
        end.link.endpoint.receive(&[end.memory.segment(slot as usize * LARGE..(slot as usize + 1) * LARGE)], slot)
    };
    post(0).and(post(1))?;
    end.link.accept(
        requests.request(PATIENCE).context("the client's connection request did not come")?,
        &[],
        PATIENCE,
    )?;
    loop {
        let message = end.completion(&end.link.receives)?.succeeded().context("the client has gone")?;
        let (start, size) = (message.cookie() as usize * LARGE, message.completion().transfered_length as usize);
        if size == 0 {
            return Ok(end.link.connection.wait(PATIENCE).map(drop)?);
        }
        end.link.endpoint.send(&[end.memory.segment(start..start + size)], 0, 0)?;
        end.finish_request()?;
        post(message.cookie())?;
    }
}

fn pattern(size: usize, seed: usize) -> Vec<u8> {
    (0..size).map(|at| ((at + seed).wrapping_mul(0x9e37_79b1) >> 13) as u8).collect()
}

/// Repeats `batch` for the given time, and returns the seconds that one took.
fn timed(options: &Options, mut batch: impl FnMut() -> Result<()>) -> Result<f64> {
    let (began, mut count) = (Instant::now(), 0u32);
    while count == 0 || began.elapsed() < Duration::from_millis(options.time) {
        batch()?;
        count += 1;
    }
    Ok(began.elapsed().as_secs_f64() / f64::from(count))
}

fn reach(host: &str, port: u16) -> Result<TcpStream> {
    let mut failure = None;
    for address in (host, port).to_socket_addrs().with_context(|| format!("cannot find the host {host}"))? {
        match TcpStream::connect_timeout(&address, PATIENCE) {
            Ok(stream) => return Ok(stream),
            Err(error) => failure = Some(error),
        }
    }
    let cause = failure.map_or("it has no address".into(), |error| error.to_string());
    bail!("cannot reach TCP port {port} of {host}: {cause}. Is `datctl ping --listen` running there?")
}

fn measure(options: &Options, host: &str, json: bool) -> Result<()> {
    const TRIPS: u32 = 16;
    let end = End::new(options.entry.as_deref())?;
    let peer = end.meet(reach(host, options.port)?)?;
    let (address, endpoint, memory) = (Address(peer.address), &end.link.endpoint, &end.memory);
    (end.link.connect(&address, peer.qualifier, &[], PATIENCE)).with_context(|| {
        format!("TCP reaches {host}, but {} cannot connect to its adapter at {address}", end.hello.entry)
    })?;

    for size in CHECKED_SIZES {
        memory.write(0, &pattern(size, size));
        let intact = end.round_trip(size)? == size && memory.read(LARGE..LARGE + size) == pattern(size, size);
        ensure!(intact, "a message of {size} bytes came back changed");
    }
    let trips = timed(options, || (0..TRIPS).try_for_each(|_| end.round_trip(SMALL).map(drop)))?;

    let target = DAT_RMR_TRIPLET {
        virtual_address: peer.buffer_address,
        segment_length: LARGE as u32,
        rmr_context: peer.buffer_key,
    };
    let source = [memory.segment(2 * LARGE..3 * LARGE)];
    memory.write(2 * LARGE, &pattern(LARGE, 0));
    let writes = timed(options, || {
        (0..WRITES_IN_FLIGHT).try_for_each(|cookie| endpoint.write(&source, &target, cookie, 0))?;
        (0..WRITES_IN_FLIGHT).try_for_each(|_| end.finish_request())?;
        // The echo cannot overtake the writes, so they have landed; it also tells the server that we are alive.
        end.round_trip(SMALL).map(drop)
    })?;
    endpoint.read(&[memory.segment(LARGE..2 * LARGE)], &target, 0, 0)?;
    end.finish_request()?;
    ensure!(memory.read(LARGE..2 * LARGE) == pattern(LARGE, 0), "RDMA wrote or read changed data");
    endpoint.send(&[], 0, 0)?;
    end.finish_request()?;
    end.link.disconnect(PATIENCE)?;

    let (latency_us, rate) =
        (trips / f64::from(2 * TRIPS) * 1e6, (WRITES_IN_FLIGHT * LARGE as u64) as f64 / writes / 1e6);
    let Hello { entry, provider, .. } = &end.hello;
    let text = format!(
        "{entry} ({provider}) to {host}\n\
         data       checked: sends of 1 B to 1 MiB, RDMA write and RDMA read\n\
         latency    {latency_us:.2} us one way, {SMALL} B sends\n\
         bandwidth  {rate:.0} MB/s, 1 MiB RDMA writes\n"
    );
    let figures = json!({ "entry": entry, "provider": provider, "host": host, "latency_us": latency_us, "megabytes_per_second": rate });
    show(json, &figures, &text)
}

pub fn run(options: &Options, json: bool) -> Result<bool> {
    let outcome = match &options.host {
        Some(host) => measure(options, host, json),
        None => serve(options, json),
    };
    if let Err(error) = &outcome {
        eprintln!("datctl: {error:#}");
        show(json, &json!({ "error": format!("{error:#}") }), "")?;
    }
    Ok(outcome.is_ok())
}
