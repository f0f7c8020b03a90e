//! The entry of `datctl run --rails`. The launcher chooses its rails, so that all nodes have them in one order.

use crate::entry::{Entry, Key, Provider};
use crate::node::{Fabric, Node};

pub const NAME: &str = "ofa-v2-rails";
/// Holds a provider's name and then the parameters.
pub const SETTING: &str = "DAT_RUN_RAILS";
const MOST: usize = 4;

/// The setting for a node whose best provider is this one, if that has several ports. `subnets` are soft's.
pub fn choose(best: Provider, node: &Node, subnets: Vec<String>) -> Option<String> {
    let ports = || node.ports.iter().filter(|port| port.is_active() && port.fabric != Fabric::Iwarp);
    let of_one_fabric = ports().filter(|port| ports().next().is_some_and(|first| first.fabric == port.fabric));
    let (provider, mut rails) = match best {
        Provider::Soft => (best, subnets),
        // Unlike ucm, it connects whichever rail is down.
        _ => (Provider::Scm, of_one_fabric.map(|port| format!("{} {}", port.device, port.number)).collect()),
    };
    rails.truncate(MOST);
    (rails.len() > 1).then(|| format!("{} {}", provider.name(), rails.join(", ")))
}

/// For each version of DAT.
pub(crate) fn entries(setting: &str) -> Option<Vec<Entry>> {
    let (provider, params) = setting.split_once(' ')?;
    let provider = Provider::named(provider)?;
    let entry = |major| {
        let (key, library) = (Key::usual(NAME, major), provider.library(major)?.into());
        Some(Entry { key, kernel: false, default: true, library, params: params.into(), line: 0 })
    };
    Some([2, 1].into_iter().filter_map(entry).collect())
}

#[test]
fn the_rails_are_the_active_ports_of_the_first_fabric() {
    let port = |(device, fabric, state): (&str, _, &str)| crate::node::Port {
        device: device.into(),
        number: 1,
        fabric,
        state: state.into(),
        interfaces: vec![],
    };
    let (ib, roce) = (Fabric::InfiniBand, Fabric::Roce);
    let ports = [("a", ib, "ACTIVE"), ("b", ib, "DOWN"), ("c", roce, "ACTIVE"), ("d", ib, "ACTIVE")].map(port);
    let node = |count| Node { ports: ports[..count].into(), interfaces: vec![] };
    assert_eq!(choose(Provider::Ucm, &node(4), vec![]).unwrap(), "scm a 1, d 1");
    assert_eq!(choose(Provider::Ucm, &node(3), vec!["x".into(), "y".into()]), None);
    assert_eq!(choose(Provider::Soft, &node(4), vec!["x".into(), "y".into()]).unwrap(), "soft x, y");
    assert_eq!(entries("scm a 1, d 1").unwrap()[1].library, "libdaplscm.so.1");
}
