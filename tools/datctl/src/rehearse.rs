//! `rehearse`: a host's part in the rehearsal of a job, which `dat_conf::decision::rehearsal` describes.

use crate::check::path::{self, Listeners, Sample};
use crate::probe::{entry_for_dat2, make_only_entry, read_remarks, scratch_file};
use anyhow::{Context, Result};
use dapl_os::Library;
use dat_api::settings::DBG_TYPE;
use dat_api::{DAT_CONN_QUAL, DAT_EP_ATTR, DAT_EVD_CR_FLAG, DAT_IB_SERVICE_TYPE_UD, registry_file, status};
use dat_client::{Adapter, Address, FOREVER, Link, Zone, endpoint_attributes};
use dat_conf::Variables;
use dat_conf::decision::{self, rehearsal::TIME_TO_CONNECT};
use dat_conf::intel::Job;
use dat_conf::pmi::as_word;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, Write};
use std::mem::ManuallyDrop;

/// The launcher's store keeps 1,024 bytes for a link, and a space takes six.
const LONGEST_CAUSE: usize = 320;

#[derive(Serialize, Deserialize)]
struct Card {
    host: String,
    address: [u8; Address::LEN],
    qualifier: DAT_CONN_QUAL,
    sample: Option<Sample>,
}

/// The provider's first line, without its prefix.
fn first_remark(remarks: &File) -> Option<String> {
    Some(read_remarks(remarks).ok()?.lines().next()?.split_once("): ")?.1.into())
}

/// auto gives a datagram endpoint its path as it is made.
fn has_datagrams_by_rdma(zone: &Zone) -> Result<bool> {
    let attributes = DAT_EP_ATTR { service_type: DAT_IB_SERVICE_TYPE_UD, ..endpoint_attributes(1, 1) };
    is_on_rdma(&Link::new(zone, Some(&attributes))?)
}

fn is_on_rdma(link: &Link) -> Result<bool> {
    Ok(crate::status::path_of(link.endpoint.handle() as u64).context("no status")? == status::path::RDMA)
}

fn call(zone: &Zone, job: &Job, card: &Card, remarks: &File) -> Result<decision::Link> {
    let clause = |text: String| format!("on {} {text}", dapl_os::host_name()).chars().take(LONGEST_CAUSE).collect();
    let peer = &card.host;
    if let Some(port) = card.sample.as_ref().map(path::first_blocked).transpose()?.flatten() {
        let text = format!("a call to TCP port {port} of {peer} does not get through; `datctl check` says why");
        return Ok(decision::Link::Broken(clause(text)));
    }
    let link = Link::new(zone, None)?;
    if let Err(error) = link.connect(&Address::from_wire(card.address), card.qualifier, &[], TIME_TO_CONNECT) {
        return Ok(decision::Link::Broken(clause(format!("a connection to {peer} ends with {error}"))));
    }
    // Its end would hold the answer up.
    let link = ManuallyDrop::new(link);
    if !is_on_rdma(&link)? {
        let text = first_remark(remarks).unwrap_or_else(|| format!("the connections with {peer} take TCP"));
        return Ok(decision::Link::Tcp(clause(text)));
    }
    if job.datagrams && !has_datagrams_by_rdma(zone)? {
        return Ok(decision::Link::Tcp(clause("the adapter has no datagrams, which I_MPI_DAPL_UD asks for".into())));
    }
    Ok(decision::Link::Rdma)
}

pub fn run(line: &str) -> Result<()> {
    let entry = entry_for_dat2(line)?;
    // Intel MPI's settings are removed below.
    let job = Job::read(&Variables::current());
    let remarks = scratch_file()?;
    rustix::stdio::dup2_stderr(&remarks)?;
    // SAFETY: no other thread has started, and the registry was installed with this program.
    let _file = unsafe {
        // The provider is to say nothing but why it takes TCP.
        std::env::remove_var(DBG_TYPE.name);
        let file = make_only_entry(&entry)?;
        Library::load_globally(&crate::run::library_folder()?.join(registry_file(2))).map_err(anyhow::Error::msg)?;
        file
    };
    let adapter = Adapter::open(&entry.key.name)?;
    let zone = adapter.zone()?;
    let requests = adapter.evd(8, DAT_EVD_CR_FLAG)?;
    let service_point = adapter.listen(None, &requests)?;
    let address = adapter.address()?;
    let listeners = Listeners::at_ends(&entry, address.ip());
    let served = Link::new(&zone, None)?;
    std::thread::spawn(move || {
        let _reported_by_the_caller = requests.request(FOREVER).and_then(|it| it.accept(&served.endpoint, &[]));
        std::mem::forget(served);
    });

    let sample = listeners.as_ref().map(|it| it.sample.clone());
    let card =
        Card { host: dapl_os::host_name(), address: address.to_wire(), qualifier: service_point.qualifier, sample };
    writeln!(io::stdout(), "{}", as_word(&card))?;
    for line in io::stdin().lines() {
        writeln!(io::stdout(), "{}", as_word(&call(&zone, &job, &serde_json::from_str(&line?)?, &remarks)?))?;
    }
    // The kernel frees all of it sooner than a graceful close would.
    std::process::exit(0)
}
