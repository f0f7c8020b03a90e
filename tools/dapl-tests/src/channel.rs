//! The TCP connection on which two programs meet. It carries what DAT cannot: ucm's address, which changes with
//! each open, and the client's command line, which the server follows.

use crate::{Failure, Result};
use dat_api::DAT_RMR_TRIPLET;
use dat_client::{Adapter, Address, Evd};
use std::fmt::Display;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::str::FromStr;
use std::time::Duration;

const PROTOCOL: &str = "udapl-tests/1";
const LONGEST_LINE: u64 = 4096;
const MOST_ARGUMENTS: usize = 1024;
const GREETING_TIME: Duration = Duration::from_secs(5);
const FOREIGN: &str = "OFED's test programs use a protocol of their own, so run this package's at both ends";

/// Lines of text.
pub struct Channel(BufReader<TcpStream>);

/// Where a server waits for clients.
pub struct Door(TcpListener);

impl Door {
    pub fn open(port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))
            .or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)));
        Ok(Self(listener.map_err(|cause| format!("cannot listen on TCP port {port}: {cause}"))?))
    }

    /// The next client, and its command line. Some of OFED's clients skip TCP and arrive on `requests` instead.
    pub fn admit(&self, program: &str, adapter: &Adapter, requests: &Evd) -> Result<(Channel, Vec<String>)> {
        let mut door = libc::pollfd { fd: self.0.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: `door` is one valid entry.
        while unsafe { libc::poll(&mut door, 1, 200) } <= 0 {
            if let Some(event) = requests.poll()? {
                event.into_request()?.reject(&[])?;
                return Err(format!("refused a client that is not this {program}: {FOREIGN}").into());
            }
        }
        let mut channel = Channel::greet(self.0.accept()?.0, program, adapter)?;
        let count = channel.receive::<usize>()?.min(MOST_ARGUMENTS);
        let arguments = (0..count).map(|_| channel.receive()).collect::<Result<_>>()?;
        Ok((channel, arguments))
    }
}

impl Channel {
    pub fn dial(host: &str, port: u16, program: &str, adapter: &Adapter, arguments: &[String]) -> Result<Self> {
        let stream = TcpStream::connect((host, port)).map_err(|cause| {
            format!("no {program} server answers on TCP port {port} of {host}: {cause}. If one runs there: {FOREIGN}")
        })?;
        let mut channel = Self::greet(stream, program, adapter)?;
        channel.send(arguments.len())?;
        arguments.iter().try_for_each(|argument| channel.send(argument))?;
        Ok(channel)
    }

    fn greet(stream: TcpStream, program: &str, adapter: &Adapter) -> Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(GREETING_TIME))?;
        let mut channel = Self(BufReader::new(stream));
        let attributes = adapter.attributes()?;
        let ours =
            format!("{program} on {}", attributes.named("DAT_IB_PROVIDER_NAME").unwrap_or("an unnamed provider"));
        let greeting = channel.send(format_args!("{PROTOCOL} {ours}")).and_then(|()| channel.receive::<String>());
        match greeting.unwrap_or_default().split_once(' ') {
            Some((PROTOCOL, theirs)) if theirs == ours => {}
            Some((PROTOCOL, theirs)) => return Err(format!("this is {ours}, but the peer is {theirs}").into()),
            _ => return Err(format!("the peer is not this {program}: {FOREIGN}").into()),
        }
        // From here on the peer may be busy with a long test.
        channel.0.get_ref().set_read_timeout(None)?;
        Ok(channel)
    }

    pub fn send(&mut self, line: impl Display) -> Result {
        self.0.get_mut().write_all(format!("{line}\n").as_bytes()).map_err(peer_gone)
    }

    pub fn receive<T: FromStr>(&mut self) -> Result<T> {
        let mut line = String::new();
        self.0.by_ref().take(LONGEST_LINE).read_line(&mut line).map_err(peer_gone)?;
        let line = line.strip_suffix('\n').ok_or_else(|| peer_gone("it closed the connection"))?;
        Ok(line.parse().map_err(|_| format!("the peer sent {line:?}, which makes no sense here"))?)
    }

    /// Returns once the peer has got this far too.
    pub fn meet(&mut self) -> Result {
        self.trade(0).map(drop)
    }

    fn trade<T: Display + FromStr>(&mut self, ours: T) -> Result<T> {
        self.send(ours)?;
        self.receive()
    }

    pub fn trade_addresses(&mut self, mut address: Address) -> Result<Address> {
        address.0.iter().try_for_each(|byte| self.send(byte))?;
        for byte in &mut address.0 {
            *byte = self.receive()?;
        }
        Ok(address)
    }

    pub fn trade_regions(&mut self, ours: DAT_RMR_TRIPLET) -> Result<DAT_RMR_TRIPLET> {
        Ok(DAT_RMR_TRIPLET {
            virtual_address: self.trade(ours.virtual_address)?,
            segment_length: self.trade(ours.segment_length)?,
            rmr_context: self.trade(ours.rmr_context)?,
        })
    }
}

fn peer_gone(cause: impl Display) -> Failure {
    format!("the peer stopped early, and its output says why ({cause})").into()
}
