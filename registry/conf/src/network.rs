//! The address that Intel MPI's own TCP would take on a node, for the user's `-iface` or netmask.

use std::net::{IpAddr, Ipv4Addr};

use dapl_os::place::Place;

use crate::node::{Interface, Node};

/// `10.1.0.0` stands for `10.1.0.0/16`.
fn with_implied_mask(address: Ipv4Addr) -> String {
    format!("{address}/{}", 32 - address.to_bits().trailing_zeros() / 8 * 8)
}

fn covers(word: &str, interface: &Interface, address: IpAddr) -> bool {
    let covers_place = |word: &str| Place::parse(word).is_ok_and(|place| place.covers(&interface.name, Some(address)));
    match word {
        "ib" | "eth" => {
            interface.name.strip_prefix(word).is_some_and(|rest| rest.starts_with(|it: char| it.is_numeric()))
        }
        _ => word.parse().map_or_else(|_| covers_place(word), |network| covers_place(&with_implied_mask(network))),
    }
}

/// `setting` lists interfaces, kinds of interface and subnets. If the node has none of them, its TCP takes no notice.
pub(crate) fn address_for(setting: &str, node: &Node) -> Option<IpAddr> {
    let usable = || node.interfaces.iter().filter(|interface| interface.is_usable());
    let addresses =
        || usable().flat_map(|interface| interface.addresses.iter().map(move |address| (interface, *address)));
    let first_covered =
        |word: &str| addresses().find(|(interface, address)| address.is_ipv4() && covers(word, interface, *address));
    // An alias, as eth0:1, has a colon in its name.
    [setting].into_iter().chain(setting.split(':')).find_map(first_covered).map(|(_, address)| address)
}

#[test]
fn each_form_of_the_setting_gives_its_address() {
    let interface = |(name, address): (&str, &str)| Interface {
        name: name.into(),
        up: name != "ib0",
        loopback: false,
        addresses: vec![address.parse().unwrap()],
    };
    let interfaces =
        [("eth0", "10.1.0.5"), ("eth0:1", "10.3.0.5"), ("ib0", "10.9.0.5"), ("ib1", "10.2.1.5")].map(interface);
    let node = Node { interfaces: interfaces.into(), ..Node::default() };
    for (setting, address) in [
        ("ib", "10.2.1.5"),
        ("eth", "10.1.0.5"),
        ("eth0:1", "10.3.0.5"),
        ("eth7:ib1:eth0", "10.2.1.5"),
        ("10.2.0.0", "10.2.1.5"),
        ("10.2.1.0/24", "10.2.1.5"),
        ("10.9.0.0/16:10.3.0.0/255.255.0.0", "10.3.0.5"),
    ] {
        assert_eq!(address_for(setting, &node), address.parse().ok(), "{setting}");
    }
    assert_eq!(["ib0", "10.2.2.0", "eth0,ib1", "10.1.0.0/99"].map(|it| address_for(it, &node)), [None; 4]);
}
