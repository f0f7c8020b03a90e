//! The local address that a cma entry names.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

use dapl_core::connector::OpenFailure;
use dapl_core::os::place::{Place, may_be_own_host_name};
use dapl_core::os::{self, Ipv4Table};
use dat_api::*;

use crate::device::{absent, failed, fault};

pub struct LocalAddress {
    pub address: SocketAddr,
    /// If the address came from there.
    table: Option<Ipv4Table>,
}

impl LocalAddress {
    /// `params` is an interface, an address, a subnet or a name of this host, and perhaps a number that means nothing.
    /// There is at least one result. Only a subnet gives more, best first, since not all need have an RDMA device.
    pub fn find(params: &str) -> Result<Vec<Self>, OpenFailure> {
        let invalid = |cause| fault(DAT_CLASS_ERROR | DAT_INVALID_PARAMETER, cause);
        let Some(word) = params.split_whitespace().next() else {
            return Err(invalid(
                "the entry has no parameters; give an interface or an address, as in \"ib0 0\"".into(),
            ));
        };
        let place = Place::parse(word).map_err(invalid)?;
        if !matches!(place, Place::Subnet(_))
            && let Ok(table) = Ipv4Table::read()
            && let Some((_, ip)) = table.addresses.iter().find(|(name, ip)| place.covers(name, Some((*ip).into())))
        {
            return Ok(vec![Self { address: (*ip, 0).into(), table: Some(table) }]);
        }
        Ok(search(place)?.into_iter().map(|address| Self { address, table: None }).collect())
    }

    pub fn is_current(&self) -> bool {
        self.table.as_ref().is_some_and(Ipv4Table::is_current)
    }
}

fn search(place: Place) -> Result<Vec<SocketAddr>, OpenFailure> {
    let missing = |cause| absent(DAT_INVALID_ADDRESS, cause);
    let interfaces = os::interfaces().map_err(|error| failed("list the network interfaces", &error))?;
    match (&place.find(&interfaces)[..], place) {
        ([], Place::Name(name)) if may_be_own_host_name(name) => {
            let found =
                (name, 0).to_socket_addrs().map_err(|error| missing(format!("cannot look up {name}: {error}")))?;
            let wanted: Vec<IpAddr> = found.map(|address| address.ip()).collect();
            let local = interfaces.iter().filter_map(|it| it.address).filter(|one| wanted.contains(&one.ip()));
            let best = local.min_by_key(|one| (one.ip().is_loopback(), one.is_ipv6()));
            Ok(vec![best.ok_or_else(|| missing(format!("{name} is not an address of this node")))?])
        }
        ([], Place::Name(name)) => Err(missing(format!("there is no network interface {name} on this node"))),
        ([], _) => Err(missing(place.explain_miss())),
        (all, Place::Subnet(_)) => Ok(all.iter().filter_map(|it| it.address).collect()),
        ([best, ..], _) => {
            let none = || missing(format!("the interface {} has no IP address; give it one", best.name));
            Ok(vec![best.address.ok_or_else(none)?])
        }
    }
}
