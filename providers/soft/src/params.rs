//! An entry's parameters: `[INTERFACE|ADDRESS|SUBNET|auto] [tcp] [ports=FIRST:LAST]`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use dapl_core::connector::OpenFailure;
use dapl_os::Interface;
use dapl_os::place::{AUTO, Place, demands_tcp, outward, ports_option, without_options};
use dapl_os::ports::{PORTS_WORD, Ports};
use dat_api::*;

#[derive(Clone, Debug, PartialEq)]
pub struct Params {
    /// The port is 0.
    pub address: SocketAddr,
    pub up: bool,
    pub shared_memory: bool,
    pub ports: Ports,
}

fn failure(kind: DAT_RETURN_TYPE, absent: bool, cause: String) -> OpenFailure {
    OpenFailure { status: error(kind, DAT_NO_SUBTYPE), absent, cause }
}

fn ports(word: &str) -> Result<Ports, OpenFailure> {
    let cause = || format!("{PORTS_WORD}{word} is not a range of TCP ports, such as {PORTS_WORD}50000:50100");
    Ports::parse(word).ok_or_else(|| failure(DAT_INVALID_PARAMETER, false, cause()))
}

impl Params {
    /// For one of the rails that `entry` names, or all of it. Its options count for each rail, wherever they stand.
    pub fn parse(rail: &str, entry: &str) -> Result<Self, OpenFailure> {
        Self::parse_with(rail, entry, dapl_os::interfaces)
    }

    fn parse_with(
        text: &str,
        entry: &str,
        list: impl FnOnce() -> std::io::Result<Vec<Interface>>,
    ) -> Result<Self, OpenFailure> {
        let shared_memory = !demands_tcp(entry);
        let ports = ports_option(entry).map_or(Ok(Ports::USUAL), ports)?;
        let words: Vec<_> = without_options(text).collect();
        let place = match words[..] {
            [] => "127.0.0.1",
            [place] => place,
            // Entries are often copied from cma's, whose second word is an unused number.
            [place, number] if number.parse::<u32>().is_ok() => place,
            _ => {
                let cause = format!(
                    "the parameters \"{text}\" are not \"[INTERFACE|ADDRESS|SUBNET|auto] [tcp] [ports=FIRST:LAST]\""
                );
                return Err(failure(DAT_INVALID_PARAMETER, false, cause));
            }
        };
        let place = Place::parse(place).map_err(|cause| failure(DAT_INVALID_PARAMETER, false, cause))?;
        let loopback = |ip: Ipv4Addr| Ok(Self { address: (ip, 0).into(), up: true, shared_memory, ports });
        if let Place::Address(IpAddr::V4(ip)) = place
            && ip.is_loopback()
        {
            return loopback(ip);
        }
        let interfaces = list().map_err(|error| {
            failure(
                DAT_INSUFFICIENT_RESOURCES,
                false,
                format!("cannot list the interfaces: {}", dapl_os::explain(&error)),
            )
        })?;
        let automatic = place == Place::Name(AUTO);
        match place.find(&interfaces).first().copied().or_else(|| automatic.then(|| outward(&interfaces))?) {
            Some(&Interface { address: Some(address), up, .. }) => Ok(Self { address, up, shared_memory, ports }),
            Some(Interface { name, .. }) => {
                Err(failure(DAT_INVALID_ADDRESS, false, format!("{name} has no IP address; give it one")))
            }
            None if automatic => loopback(Ipv4Addr::LOCALHOST),
            None => Err(failure(DAT_INVALID_ADDRESS, true, place.explain_miss())),
        }
    }

    /// The address in the form of a GID.
    pub fn gid(&self) -> [u8; 16] {
        match self.address.ip() {
            IpAddr::V4(ip) => Ipv4Addr::to_ipv6_mapped(&ip).octets(),
            IpAddr::V6(ip) => ip.octets(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<(String, bool), (bool, String)> {
        let interface = |name: &str, address: &str| Interface {
            name: name.into(),
            address: address.parse().ok(),
            netmask: None,
            up: true,
            running: true,
            loopback: false,
        };
        let list = vec![
            interface("a", "[fe80::1]:0"),
            interface("a", "192.0.2.7:0"),
            interface("b", "[fe80::2]:0"),
            interface("b", "[2001:db8::2]:0"),
            interface("bare", ""),
        ];
        let parsed = Params::parse_with(text, text, || Ok(list));
        parsed.map(|it| (it.address.ip().to_string(), it.shared_memory)).map_err(|it| (it.absent, it.cause))
    }

    #[test]
    fn every_form_gives_its_address() {
        for (text, address, shared_memory) in [
            ("", "127.0.0.1", true),
            ("tcp", "127.0.0.1", false),
            (" a  TCP ", "192.0.2.7", false),
            ("a 0", "192.0.2.7", true),
            ("a ports=5:6 tcp", "192.0.2.7", false),
            ("192.0.2.0/24 tcp", "192.0.2.7", false),
            ("b", "2001:db8::2", true),
            ("2001:db8::2 tcp", "2001:db8::2", false),
        ] {
            assert_eq!(parse(text), Ok((address.into(), shared_memory)), "{text}");
        }
    }

    #[test]
    fn only_what_the_node_lacks_is_absent() {
        assert_eq!(parse("c"), Err((true, "this node has no interface c".into())));
        assert_eq!(parse("192.0.2.8"), Err((true, "192.0.2.8 is not an address of this node".into())));
        assert_eq!(parse("bare"), Err((false, "bare has no IP address; give it one".into())));
        assert_eq!(parse("10.0.0.0/8"), Err((true, "this node has no address in 10.0.0.0/8".into())));
        assert!(matches!(parse("10.0.0.0/80"), Err((false, _))));
        assert!(matches!(parse("a udp"), Err((false, _))));
        assert!(matches!(parse("a ports=6:5"), Err((false, _))));
    }
}
