//! One end of a measurement. The server echoes messages and lends a buffer; the client checks every byte and takes the
//! times.

use anyhow::{Context, Result, ensure};
use dat_api::*;
use dat_client::{Adapter, Address, Buffer, Evd, Event, Link, Zone};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

const LARGE: usize = 1 << 20;
pub const SMALL: usize = 8;
const CHECKED_SIZES: [usize; 7] = [1, SMALL, 63, 1000, 4097, 65_537, LARGE];
const WRITES_IN_FLIGHT: u64 = 8;
pub const PATIENCE: Duration = Duration::from_secs(15);

/// What each side tells the other.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub entry: String,
    pub provider: String,
    address: [u8; Address::LEN],
    qualifier: DAT_CONN_QUAL,
    buffer_address: u64,
    buffer_key: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Figures {
    pub latency_us: f64,
    pub megabytes_per_second: f64,
}

/// Two message buffers and, after them, the one for RDMA.
pub struct End {
    zone: Zone,
    link: Link,
    memory: Buffer,
    pub hello: Hello,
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
    pub fn new(wanted: Option<&str>) -> Result<End> {
        let (entry, adapter) = open(wanted)?;
        let attributes = adapter.attributes()?;
        let zone = adapter.zone()?;
        let link = Link::new(&zone, None)?;
        let memory = zone.buffer(3 * LARGE)?;
        let target = memory.remote(2 * LARGE..3 * LARGE);
        let hello = Hello {
            entry,
            provider: attributes.named("DAT_IB_PROVIDER_NAME").unwrap_or("unknown").to_lowercase(),
            address: attributes.address.to_wire(),
            qualifier: 0,
            buffer_address: target.virtual_address,
            buffer_key: target.rmr_context,
        };
        Ok(End { zone, link, memory, hello })
    }

    pub fn is_on_loopback(&self) -> bool {
        on_loopback(&self.zone.adapter)
    }

    pub fn check_provider(&self, peer: &Hello) -> Result<()> {
        let own = &self.hello;
        ensure!(
            own.provider == peer.provider,
            "the two ends are on different providers: {} is {} here, and {} is {} there. Give both a like --entry",
            own.entry,
            own.provider,
            peer.entry,
            peer.provider
        );
        Ok(())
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

    /// Serves one client, once `introduce` has told that where we listen.
    pub fn serve(&mut self, introduce: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let requests = self.zone.adapter.evd(8, DAT_EVD_CR_FLAG)?;
        let service_point = self.zone.adapter.listen(None, &requests)?;
        self.hello.qualifier = service_point.qualifier;
        introduce(self)?;

        let post = |slot: u64| {
            self.link.endpoint.receive(&[self.memory.segment(slot as usize * LARGE..(slot as usize + 1) * LARGE)], slot)
        };
        post(0).and(post(1))?;
        self.link.accept(
            requests.request(PATIENCE).context("the client's connection request did not come")?,
            &[],
            PATIENCE,
        )?;
        loop {
            let message = self.completion(&self.link.receives)?.succeeded().context("the client has gone")?;
            let start = message.cookie() as usize * LARGE;
            let size = message.completion().transfered_length as usize;
            if size == 0 {
                return Ok(self.link.connection.wait(PATIENCE).map(drop)?);
            }
            self.link.endpoint.send(&[self.memory.segment(start..start + size)], 0, 0)?;
            self.finish_request()?;
            post(message.cookie())?;
        }
    }

    /// Each of the two measurements takes `time`.
    pub fn measure(&self, peer: &Hello, time: Duration) -> Result<Figures> {
        const TRIPS: u32 = 16;
        let address = Address::from_wire(peer.address);
        let endpoint = &self.link.endpoint;
        let memory = &self.memory;
        (self.link.connect(&address, peer.qualifier, &[], PATIENCE))
            .with_context(|| format!("{} cannot connect to its adapter at {address}", self.hello.entry))?;

        for size in CHECKED_SIZES {
            memory.write(0, &pattern(size, size));
            let intact = self.round_trip(size)? == size && memory.read(LARGE..LARGE + size) == pattern(size, size);
            ensure!(intact, "a message of {size} bytes came back changed");
        }
        let trips = timed(time, || (0..TRIPS).try_for_each(|_| self.round_trip(SMALL).map(drop)))?;

        let target = DAT_RMR_TRIPLET {
            virtual_address: peer.buffer_address,
            segment_length: LARGE as u32,
            rmr_context: peer.buffer_key,
        };
        let source = [memory.segment(2 * LARGE..3 * LARGE)];
        memory.write(2 * LARGE, &pattern(LARGE, 0));
        let writes = timed(time, || {
            (0..WRITES_IN_FLIGHT).try_for_each(|cookie| endpoint.write(&source, &target, cookie, 0))?;
            (0..WRITES_IN_FLIGHT).try_for_each(|_| self.finish_request())?;
            // The echo cannot overtake the writes, so they have landed; it also tells the server that we are alive.
            self.round_trip(SMALL).map(drop)
        })?;
        endpoint.read(&[memory.segment(LARGE..2 * LARGE)], &target, 0, 0)?;
        self.finish_request()?;
        ensure!(memory.read(LARGE..2 * LARGE) == pattern(LARGE, 0), "RDMA wrote or read changed data");
        endpoint.send(&[], 0, 0)?;
        self.finish_request()?;
        self.link.disconnect(PATIENCE)?;

        Ok(Figures {
            latency_us: trips / f64::from(2 * TRIPS) * 1e6,
            megabytes_per_second: (WRITES_IN_FLIGHT * LARGE as u64) as f64 / writes / 1e6,
        })
    }
}

fn pattern(size: usize, seed: usize) -> Vec<u8> {
    (0..size).map(|at| ((at + seed).wrapping_mul(0x9e37_79b1) >> 13) as u8).collect()
}

/// Repeats `batch` for the given time, and returns the seconds that one took.
fn timed(time: Duration, mut batch: impl FnMut() -> Result<()>) -> Result<f64> {
    let began = Instant::now();
    let mut count = 0u32;
    while count == 0 || began.elapsed() < time {
        batch()?;
        count += 1;
    }
    Ok(began.elapsed().as_secs_f64() / f64::from(count))
}
