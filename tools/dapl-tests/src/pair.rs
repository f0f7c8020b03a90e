//! How a server and a client of the dtest family start.

use crate::{Channel, Door, PATIENCE, Result, choose_entry, open};
use clap::{ArgAction, Args, Parser};
use dat_api::*;
use dat_client::{Address, Evd, Link, Listener, Zone};
use std::time::{Duration, Instant};

const SIDE_CHANNEL_PORT: u16 = 15828;
const WAITING_REQUESTS: usize = 1024;

#[derive(Args, Clone)]
pub struct CommonOptions {
    /// The entry of dat.conf [default: the first that opens]
    #[arg(short = 'P', value_name = "ENTRY")]
    pub entry: Option<String>,
    /// Run as the client of this server
    #[arg(short = 'h', value_name = "HOST")]
    pub host: Option<String>,
    /// Run as the server, as without -h
    #[arg(short = 's')]
    pub server: bool,
    /// Say more
    #[arg(short = 'v')]
    pub verbose: bool,
    /// Print this help
    #[arg(long, action = ArgAction::Help)]
    help: Option<bool>,
}

/// Two programs that have met, before they connect through DAT.
pub struct Pair {
    pub channel: Channel,
    pub zone: Zone,
    /// The peer's adapter.
    pub peer: Address,
    /// The server's.
    pub qualifier: DAT_CONN_QUAL,
    pub requests: Evd,
    pub open_time: Duration,
    /// Only on the server.
    listener: Option<Listener>,
}

impl Pair {
    /// Also returns the client's options, which both ends follow.
    pub fn meet<O: Parser>(program: &str, options: &CommonOptions, qualifier: DAT_CONN_QUAL) -> Result<(Self, O)> {
        let entry = choose_entry(options.entry.as_deref())?;
        let began = Instant::now();
        let adapter = open(&entry)?;
        let open_time = began.elapsed();
        let role = if options.host.is_some() { "client" } else { "server" };
        println!("Running as {role} on {entry}, local address {}", adapter.address()?);

        let requests = adapter.evd(WAITING_REQUESTS, DAT_EVD_CR_FLAG)?;
        let (listener, (mut channel, arguments)) = match &options.host {
            Some(host) => {
                let arguments: Vec<_> = std::env::args().collect();
                (None, (Channel::dial(host, SIDE_CHANNEL_PORT, program, &adapter, &arguments)?, arguments))
            }
            None => {
                let listener = adapter.listen(Some(qualifier), &requests)?;
                let door = Door::open(SIDE_CHANNEL_PORT)?;
                println!("Accepting a client on TCP port {SIDE_CHANNEL_PORT} and qualifier {qualifier}");
                (Some(listener), door.admit(program, &adapter, &requests)?)
            }
        };
        let peer = channel.trade_addresses(adapter.address()?)?;
        let qualifier =
            if listener.is_some() { channel.send(qualifier).map(|()| qualifier) } else { channel.receive() }?;
        if options.verbose {
            println!("The peer is at {peer}; the client's command is: {}", arguments.join(" "));
        }
        let pair = Self { channel, zone: adapter.zone()?, peer, qualifier, requests, open_time, listener };
        Ok((pair, O::try_parse_from(arguments)?))
    }

    pub fn is_server(&self) -> bool {
        self.listener.is_some()
    }

    /// Connects `link` to the peer's. The server lets `delay` pass before it accepts.
    pub fn join(&self, link: &Link, delay: Duration) -> Result {
        if self.is_server() {
            let request = self.requests.request(PATIENCE)?;
            std::thread::sleep(delay);
            link.accept(request, &[], PATIENCE)?;
        } else {
            link.connect(&self.peer, self.qualifier, &[], PATIENCE)?;
        }
        Ok(())
    }

    /// Waits until both ends have finished with `link`, and disconnects it.
    pub fn part(&mut self, link: &Link) -> Result {
        self.channel.part(link, self.listener.is_some())
    }

    /// Closes the adapter gracefully, which fails if the program still holds anything made from it.
    pub fn close(self) -> Result {
        self.listener.map_or(Ok(()), |listener| listener.free())?;
        self.requests.free()?;
        self.zone.free()?;
        Ok(self.zone.adapter.close(DAT_CLOSE_GRACEFUL_FLAG)?)
    }
}

impl Channel {
    /// Waits until both ends have finished with `link`. Then the client disconnects, and the server sees it.
    pub fn part(&mut self, link: &Link, is_server: bool) -> Result {
        self.meet()?;
        if is_server {
            link.connection.expect(DAT_CONNECTION_EVENT_DISCONNECTED, PATIENCE)?;
        } else {
            link.disconnect(PATIENCE)?;
        }
        self.meet()
    }
}
