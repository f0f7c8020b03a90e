//! The local address that a cma entry names.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

use dapl_core::connector::OpenFailure;
use dapl_core::os::{self, Ipv4Table};
use dat_api::*;

use crate::device::{absent, failed, fault};

pub struct LocalAddress {
    pub address: SocketAddr,
    /// If the address came from there.
    table: Option<Ipv4Table>,
}

impl LocalAddress {
    /// `params` is an interface, an address or a name of this host, and perhaps a number that means nothing.
    pub fn find(params: &str) -> Result<Self, OpenFailure> {
        let Some(name) = params.split_whitespace().next() else {
            let cause = "the entry has no parameters; give an interface or an address, as in \"ib0 0\"";
            return Err(fault(DAT_CLASS_ERROR | DAT_INVALID_PARAMETER, cause.into()));
        };
        let in_table = Ipv4Table::read().ok().and_then(|table| {
            let by_interface = table.addresses.iter().find(|(interface, _)| interface == name);
            let (_, ip) = by_interface.or_else(|| table.addresses.iter().find(|(_, ip)| name.parse() == Ok(*ip)))?;
            Some(Self { address: (*ip, 0).into(), table: Some(table) })
        });
        in_table.map_or_else(|| Ok(Self { address: search(name)?, table: None }), Ok)
    }

    pub fn is_current(&self) -> bool {
        self.table.as_ref().is_some_and(Ipv4Table::is_current)
    }
}

fn search(name: &str) -> Result<SocketAddr, OpenFailure> {
    let missing = |cause| absent(DAT_INVALID_ADDRESS, cause);
    let interfaces = os::interfaces().map_err(|error| failed("list the network interfaces", &error))?;
    let named = || interfaces.iter().filter(|interface| interface.name == name);
    if named().next().is_some() {
        let link_local = |address: &SocketAddr| matches!(address.ip(), IpAddr::V6(ip) if ip.is_unicast_link_local());
        let best = named().filter_map(|interface| interface.address).min_by_key(|one| (one.is_ipv6(), link_local(one)));
        return best.ok_or_else(|| missing(format!("the interface {name} has no IP address; give it one")));
    }
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let wanted: Vec<IpAddr> = match name.parse() {
        Ok(address) => vec![address],
        Err(_) if is_host_name(name, &read("/proc/sys/kernel/hostname"), &read("/etc/hosts")) => {
            let found =
                (name, 0).to_socket_addrs().map_err(|error| missing(format!("cannot look up {name}: {error}")))?;
            found.map(|address| address.ip()).collect()
        }
        Err(_) => return Err(missing(format!("there is no network interface {name} on this node"))),
    };
    let local = interfaces.iter().filter_map(|interface| interface.address).filter(|one| wanted.contains(&one.ip()));
    let best = local.min_by_key(|one| (one.ip().is_loopback(), one.is_ipv6()));
    best.ok_or_else(|| missing(format!("{name} is not an address of this node")))
}

/// Whether a word is worth a lookup, which can take seconds on every rank. `ib0`, `eth2.100` and `ib0.800a` are not.
fn is_host_name(word: &str, this_host: &str, hosts_file: &str) -> bool {
    let short_name = this_host.trim().split('.').next().unwrap_or_default();
    let has_domain =
        word.rsplit_once('.').is_some_and(|(_, last)| last.starts_with(|first: char| first.is_alphabetic()));
    let mut listed = hosts_file.lines().flat_map(|line| line.split('#').next().unwrap_or_default().split_whitespace());
    let ours = word
        .strip_prefix(short_name)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(['-', '.', '_']) || rest.starts_with("ib"));
    has_domain || ours || listed.any(|name| name.eq_ignore_ascii_case(word))
}

#[test]
fn only_what_may_be_this_hosts_name_is_looked_up() {
    let looked_up = |word| is_host_name(word, "n7.example.org\n", "192.0.2.7 fabric7 # ib1\n");
    assert_eq!(["n7", "n7-ib0", "n7ib", "fabric7", "other.example.org"].map(looked_up), [true; 5]);
    assert_eq!(["ib0", "ib1", "eth2.100", "ib0.800a", "mic0:ib", "n70"].map(looked_up), [false; 6]);
}
