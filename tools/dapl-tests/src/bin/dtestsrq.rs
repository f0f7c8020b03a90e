//! Bursts of messages on several connections, into one shared receive queue.

use clap::Parser;
use dapl_tests::*;
use dat_client::{Buffer, SharedQueue};
use std::process::ExitCode;

/// Each message starts with its connection's number and its own.
const LABEL: usize = 2;

/// Checks bursts of messages on connections that share a receive queue. The server follows the client's options.
#[derive(Parser)]
#[command(name = "dtestsrq", disable_help_flag = true, args_override_self = true)]
struct Options {
    #[command(flatten)]
    common: CommonOptions,
    /// Connections to make
    #[arg(short = 'c', default_value_t = 1, value_parser = up_to(100))]
    connections: usize,
    /// Messages in a burst, on each connection
    #[arg(short = 'B', default_value_t = 1, value_parser = up_to(100))]
    burst: usize,
    /// Bursts
    #[arg(short = 't', default_value_t = 3, value_parser = up_to(u32::MAX.into()))]
    bursts: usize,
    /// Bytes in a message, at least 2
    #[arg(short = 'b', default_value_t = 64, value_parser = up_to(1 << 20))]
    bytes: usize,
    /// 0 gives each endpoint a receive queue of its own
    #[arg(short = 'S', value_name = "0|1", default_value_t = 1, value_parser = clap::value_parser!(u8).range(..=1))]
    shared: u8,
    /// Use datagram endpoints
    #[arg(short = 'u')]
    datagram: bool,
    /// The qualifier to listen on (server only)
    #[arg(short = 'p', default_value_t = 45248)]
    qualifier: u32,
    /// Not needed: the server sends its LID
    #[arg(short = 'l')]
    lid: Option<String>,
    /// Not needed: the server sends its QPN
    #[arg(short = 'q')]
    qpn: Option<String>,
}

/// Both buffers have a slot for each message of a burst on every connection.
struct Test {
    mesh: Mesh,
    shared: Option<SharedQueue>,
    outbox: Buffer,
    inbox: Buffer,
    burst: usize,
    slots: usize,
    bytes: usize,
}

impl Test {
    fn place(&self, slot: usize) -> std::ops::Range<usize> {
        let size = self.mesh.header_length() + self.bytes;
        slot * size..(slot + 1) * size
    }

    fn post_receive(&self, slot: usize) -> Result {
        let into = [self.inbox.segment(self.place(slot))];
        match &self.shared {
            Some(shared) => Ok(shared.receive(&into, slot as u64)?),
            None => Ok(self.mesh.endpoint(slot / self.burst).receive(&into, slot as u64)?),
        }
    }

    fn send_burst(&self, round: usize) -> Result {
        for slot in 0..self.slots {
            let connection = slot / self.burst;
            let start = slot * self.bytes;
            self.outbox.write(start, &[connection as u8, (slot % self.burst) as u8]);
            self.outbox.write(start + LABEL, &pattern(round + slot, self.bytes - LABEL));
            self.mesh.send(connection, self.outbox.segment(start..start + self.bytes))?;
        }
        (0..self.slots).try_for_each(|_| Waiter::Block.completion(&self.mesh.requests).map(drop))
    }

    fn receive_burst(&self, round: usize) -> Result {
        let mut due = vec![0; self.mesh.endpoints.len()];
        for _ in 0..self.slots {
            let event = Waiter::Block.completion(&self.mesh.receives)?;
            let slot = event.cookie() as usize;
            let completion = event.completion();
            let message = self.inbox.read(self.place(slot)).split_off(self.mesh.header_length());
            let connection = usize::from(message[0]);
            let number = usize::from(message[1]);
            if completion.transfered_length as usize != self.place(slot).len() || due.get(connection) != Some(&number) {
                return Err(format!("message {number} of connection {connection} is out of order or cut short").into());
            }
            if completion.ep_handle != self.mesh.endpoint(connection).handle() {
                return Err(format!("a completion on connection {connection} names another endpoint").into());
            }
            check_pattern("a message", &message[LABEL..], round + connection * self.burst + number)?;
            due[connection] += 1;
            self.post_receive(slot)?;
        }
        Ok(())
    }
}

fn run(own: Options) -> Result {
    let (mut pair, plan) = Pair::meet::<Options>("dtestsrq", &own.common, own.qualifier.into())?;
    let Options { connections, burst, bursts, datagram, .. } = plan;
    let slots = connections * burst;
    let bytes = plan.bytes.max(LABEL);
    if datagram && bytes > Mesh::largest_datagram(&pair)? {
        return Err(format!("a datagram holds at most {} bytes here", Mesh::largest_datagram(&pair)?).into());
    }
    let shared = (plan.shared == 1).then(|| pair.zone.shared_queue(slots)).transpose()?;
    let mesh = Mesh::new(&pair, (connections, connections, burst), datagram, shared.as_ref())?;
    let outbox = pair.zone.buffer(slots * bytes)?;
    let inbox = pair.zone.buffer(slots * (mesh.header_length() + bytes))?;
    let mut test = Test { mesh, shared, outbox, inbox, burst, slots, bytes };
    (0..slots).try_for_each(|slot| test.post_receive(slot))?;
    let qualifier = pair.qualifier;
    test.mesh.join(&mut pair, &Waiter::Block, connections, &[qualifier])?;
    println!(" ALL {connections} CONNECTED on {}!", if pair.is_server() { "server" } else { "client" });

    let mut progress = Progress::new("bursts", bursts);
    for round in 0..bursts {
        if pair.is_server() {
            test.receive_burst(round).and_then(|()| test.send_burst(round))?;
        } else {
            test.send_burst(round).and_then(|()| test.receive_burst(round))?;
        }
        progress.show(round);
    }
    test.mesh.part(&mut pair, &Waiter::Block)?;
    drop(test);
    pair.close()?;
    println!(" DAPL {} SRQ Test Complete.", if datagram { "UD" } else { "RC" });
    Ok(())
}

fn main() -> ExitCode {
    // SAFETY: no other thread has started.
    unsafe { dat_client::admit_by_host_name() };
    exit_status("dtestsrq", run(Options::parse()))
}
