//! The TCP connection on which two programs meet. It carries what DAT cannot: ucm's address, which changes with
//! each open, and the client's command line, which the server follows.

use crate::{Failure, Result};
use dapl_os::{Interest, PollSet};
use dat_api::DAT_RMR_TRIPLET;
use dat_client::{Adapter, Address, Evd};
use std::fmt::Display;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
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
pub struct Door {
    /// Each is in the set, which goes first.
    set: PollSet,
    listeners: Vec<TcpListener>,
}

impl Door {
    pub fn open(port: u16) -> Result<Self> {
        // On Linux the first usually takes IPv4 too, and on Windows it does not.
        let [six, four] =
            [IpAddr::from(Ipv6Addr::UNSPECIFIED), Ipv4Addr::UNSPECIFIED.into()].map(|ip| TcpListener::bind((ip, port)));
        let listeners = match (six, four) {
            (Err(_), Err(cause)) => return Err(format!("cannot listen on TCP port {port}: {cause}").into()),
            (six, four) => six.into_iter().chain(four).collect::<Vec<_>>(),
        };
        let set = PollSet::new()?;
        listeners.iter().zip(0..).try_for_each(|(listener, index)| set.add(listener, index, Interest::Read))?;
        Ok(Self { set, listeners })
    }

    /// The next client, and its command line. Some of OFED's clients skip TCP and arrive on `requests` instead.
    pub fn admit(&self, program: &str, adapter: &Adapter, requests: &Evd) -> Result<(Channel, Vec<String>)> {
        let listener = loop {
            let mut called = None;
            self.set.wait(Some(Duration::from_millis(200)), |ready| called = Some(ready.token as usize));
            if let Some(index) = called {
                break &self.listeners[index];
            }
            if let Some(event) = requests.poll()? {
                event.into_request()?.reject(&[])?;
                return Err(format!("refused a client that is not this {program}: {FOREIGN}").into());
            }
        };
        let mut channel = Channel::greet(listener.accept()?.0, program, adapter)?;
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

    pub fn trade_addresses(&mut self, address: Address) -> Result<Address> {
        let mut bytes = address.to_wire();
        bytes.iter().try_for_each(|byte| self.send(byte))?;
        for byte in &mut bytes {
            *byte = self.receive()?;
        }
        Ok(Address::from_wire(bytes))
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
