//! Quick checks that each kind of object can be made, queried and freed, and that misuse is refused.

use crate::options::Options;
use crate::session::Session;
use clap::ValueEnum;
use dapl_tests::*;
use dat_api::*;
use dat_client::{Adapter, Link};

#[derive(Clone, Copy, PartialEq, Debug, ValueEnum)]
pub enum Feature {
    Hwconn,
    Endpoint,
    Pz,
    Mem,
    Connmgt,
    Queryinfo,
}

/// What a case shows, and its body, which takes the entry's name.
type Case = (&'static str, fn(&str) -> Result);

fn holds(condition: bool) -> Result {
    if condition { Ok(()) } else { Err("the provider answered otherwise".into()) }
}

fn refused<T>(outcome: dat_client::Result<T>, kind: DAT_RETURN_TYPE) -> Result {
    match outcome {
        Err(error) if error.is(kind) => Ok(()),
        Err(error) => Err(error.into()),
        Ok(_) => Err(format!("the call succeeded, where {} was due", describe(kind)).into()),
    }
}

fn link(entry: &str) -> Result<Link> {
    Ok(Link::new(&open(entry)?.zone()?, None)?)
}

const ADAPTER: &[Case] = &[
    ("an adapter opens and closes", |entry| Ok(open(entry)?.close(DAT_CLOSE_GRACEFUL_FLAG)?)),
    ("two opens give two adapters", |entry| holds(open(entry)?.handle() != open(entry)?.handle())),
    ("an adapter in use closes only abruptly", |entry| {
        let zone = open(entry)?.zone()?;
        refused(zone.adapter.close(DAT_CLOSE_GRACEFUL_FLAG), DAT_INVALID_STATE)?;
        Ok(zone.adapter.close(DAT_CLOSE_ABRUPT_FLAG)?)
    }),
    ("an unknown name is refused", |_| refused(Adapter::open("no such entry"), DAT_PROVIDER_NOT_FOUND)),
];

const ENDPOINT: &[Case] = &[
    ("an endpoint is made and freed", |entry| Ok(link(entry)?.endpoint.free()?)),
    ("a new endpoint is idle", |entry| {
        holds(link(entry)?.endpoint.status()? == (DAT_EP_STATE_UNCONNECTED, true, true))
    }),
    ("a send needs a connection", |entry| refused(link(entry)?.endpoint.send(&[], 0, 0), DAT_INVALID_STATE)),
    ("an EVD in use is not freed", |entry| refused(link(entry)?.receives.free(), DAT_INVALID_STATE)),
];

const ZONE: &[Case] = &[
    ("a zone is made and freed", |entry| Ok(open(entry)?.zone()?.free()?)),
    ("a zone in use is not freed", |entry| {
        let zone = open(entry)?.zone()?;
        let _link = Link::new(&zone, None)?;
        refused(zone.free(), DAT_INVALID_STATE)
    }),
];

const MEMORY: &[Case] = &[
    ("regions from 1 byte to 1 MiB are registered and freed", |entry| {
        let zone = open(entry)?.zone()?;
        (0..=20).try_for_each(|power| Ok(zone.buffer(1 << power)?.free()?))
    }),
    ("two regions have two keys", |entry| {
        let zone = open(entry)?.zone()?;
        let first = zone.buffer(8)?;
        let second = zone.buffer(8)?;
        holds(first.remote(0..8).rmr_context != second.remote(0..8).rmr_context)
    }),
];

const QUERIES: &[Case] = &[
    ("an adapter tells its name and limits", |entry| {
        let attributes = open(entry)?.attributes()?;
        holds(attributes.provider_name() == entry && attributes.adapter.max_eps > 0)
    }),
    ("an EVD tells its length", |entry| holds(open(entry)?.evd(100, DAT_EVD_DTO_FLAG)?.query()?.evd_qlen >= 100)),
    ("an endpoint tells its EVDs", |entry| {
        let link = link(entry)?;
        let told = link.endpoint.query()?;
        holds((told.recv_evd_handle, told.request_evd_handle) == (link.receives.handle(), link.requests.handle()))
    }),
];

/// The numbers of the cases that the command line names, or of all `count`.
fn chosen(options: &Options, count: usize) -> Result<Vec<usize>> {
    if options.words.is_empty() {
        return Ok((0..count).collect());
    }
    let number = |word: &String| {
        let number = word.strip_prefix("case").and_then(|number| number.parse().ok()).filter(|&number| number < count);
        Ok(number.ok_or(format!("there is no {word}; this feature has case0 to case{}", count - 1))?)
    };
    options.words.iter().map(number).collect()
}

fn judge(number: usize, description: &str, outcome: Result) -> Result {
    outcome.map_err(|cause| format!("case{number}, {description}: {cause}"))?;
    println!("case{number}: {description}: PASSED");
    Ok(())
}

/// Each case runs on every thread at once.
pub fn run(entry: &str, options: &Options) -> Result {
    let cases = match options.feature {
        Some(Feature::Hwconn) => ADAPTER,
        Some(Feature::Endpoint) => ENDPOINT,
        Some(Feature::Pz) => ZONE,
        Some(Feature::Mem) => MEMORY,
        _ => QUERIES,
    };
    for number in chosen(options, cases.len())? {
        let (description, body) = cases[number];
        judge(number, description, in_threads((0..options.threads).map(|_| || body(entry))))?;
    }
    Ok(())
}

pub fn connections(session: &mut Session, options: &Options) -> Result {
    let cases =
        [("a connection is made and ended", 1), ("so are as many as -i, one after another", options.iterations)];
    for number in chosen(options, cases.len())? {
        let (description, count) = cases[number];
        let mut progress = Progress::new("connections", count);
        let outcome = (0..count).try_for_each(|done| session.connect_and_part().map(|()| progress.show(done)));
        judge(number, description, outcome)?;
    }
    Ok(())
}
