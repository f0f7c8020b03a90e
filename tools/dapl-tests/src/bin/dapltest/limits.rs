//! Makes objects of one kind until the provider refuses.

use crate::options::Options;
use crate::session::reserve;
use dapl_tests::*;
use dat_api::*;
use dat_client::{Adapter, Buffer, Endpoint, Evd, Zone, endpoint_attributes};
use std::any::Any;

/// What the objects are made from.
struct Set {
    entry: String,
    /// Comes before the buffer, so that its receives are gone first.
    receiver: Endpoint,
    buffer: Buffer,
    zone: Zone,
    transfers: Evd,
    events: Evd,
}

impl Set {
    fn new(entry: &str, receives: usize) -> Result<Self> {
        let zone = open(entry)?.zone()?;
        let receives = receives.min(zone.adapter.attributes()?.adapter.max_dto_per_ep as usize);
        let transfers = zone.adapter.evd(receives, DAT_EVD_DTO_FLAG)?;
        let events = zone.adapter.evd(8, DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG)?;
        let evds = [Some(&transfers), Some(&transfers), Some(&events)];
        let receiver = zone.endpoint(evds, Some(&endpoint_attributes(receives, 1)), None)?;
        Ok(Self { entry: entry.into(), receiver, buffer: zone.buffer(4096)?, zone, transfers, events })
    }

    fn endpoint(&self) -> dat_client::Result<Endpoint> {
        self.zone.endpoint([Some(&self.transfers), Some(&self.transfers), Some(&self.events)], None, None)
    }
}

type Made = dat_client::Result<Box<dyn Any>>;

fn keep(made: dat_client::Result<impl Any>) -> Made {
    Ok(Box::new(made?))
}

/// A test's name, what it counts, and how it makes one.
type Counted = (&'static str, &'static str, fn(&Set) -> Made);

const COUNTED: [Counted; 9] = [
    ("limit_ia", "IAs opened", |set| keep(Adapter::open(&set.entry))),
    ("limit_pz", "PZs created", |set| keep(set.zone.adapter.zone())),
    ("limit_cno", "CNOs created", |set| keep(set.zone.adapter.cno())),
    ("limit_evd", "EVDs created", |set| keep(set.zone.adapter.evd(8, DAT_EVD_DTO_FLAG))),
    ("limit_ep", "EPs created", |set| keep(set.endpoint())),
    ("limit_rsp", "RSPs created", |set| keep(reserve(&set.zone.adapter, &set.endpoint()?, &set.events))),
    ("limit_psp", "PSPs created", |set| keep(set.zone.adapter.listen(None, &set.events))),
    ("limit_lmr", "LMRs created", |set| keep(set.zone.buffer(4096))),
    ("limit_rpost", "recv buffers posted per EP", |set| keep(set.receiver.receive(&[set.buffer.all()], 0))),
];
const SIZE_TEST: &str = "limit_size_lmr";

/// How many of `attempts` succeed before the first that does not. A limit of none is a failure.
fn count_successes(attempts: impl Iterator<Item = Made>) -> Result<usize> {
    let mut made = Vec::new();
    for attempt in attempts {
        match attempt {
            Ok(object) => made.push(object),
            Err(refusal) if made.is_empty() => return Err(refusal.into()),
            Err(refusal) => {
                println!("Stopped by {refusal}");
                break;
            }
        }
    }
    Ok(made.len())
}

pub fn run(entry: &str, options: &Options) -> Result {
    let most = options.mode.as_deref().unwrap_or("1000").parse().ok().filter(|&most: &usize| most > 0);
    let most = most.ok_or("-m takes a count of at least 1")?;
    let names: Vec<_> = COUNTED.iter().map(|test| test.0).chain([SIZE_TEST]).collect();
    if let Some(unknown) = options.words.iter().find(|word| !names.contains(&word.as_str())) {
        return Err(format!("there is no {unknown}; the tests are {}", names.join(", ")).into());
    }
    let wanted = |name: &str| options.words.is_empty() || options.words.iter().any(|word| word == name);
    let sets = (0..options.width).map(|_| Set::new(entry, most)).collect::<Result<Vec<_>>>()?;

    for (name, counted, make) in COUNTED.into_iter().filter(|test| wanted(test.0)) {
        println!("Limitation Test {name}");
        let mut progress = Progress::new(counted, most);
        let attempts = (0..most).map(|index| {
            progress.show(index);
            make(&sets[index % sets.len()])
        });
        println!("LimitTest: {counted}: {}", count_successes(attempts)?);
    }
    if wanted(SIZE_TEST) {
        println!("Limitation Test {SIZE_TEST}");
        let sizes = (12..=MAX_BYTES.ilog2()).map(|power| keep(sets[0].zone.buffer(1 << power).map(drop)));
        println!("LimitTest: Largest LMR was {:#x} bytes", 1_usize << (11 + count_successes(sizes)?));
    }
    Ok(())
}
