//! What rails add to an adapter's address.

use std::net::Ipv4Addr;

use dapl_cm::rails::MAX_RAILS;
use dapl_core::Address;
use dapl_core::token::SHARED_TAG;
use dat_api::DAT_AF_INET;

use crate::fabric::PerRail;

/// It holds a tag with the numbers of the home rail and of another, room for a token, and that other rail's address.
const SIN_ZERO: usize = 8;
/// In an IB address, the service level. Peers take their own, so it can hold the home rail.
const IB_HOME: usize = 26;
const IB_TYPE: (usize, u8) = (27, 4);

fn is_ipv4(address: &Address) -> bool {
    address.family() == DAT_AF_INET
}

fn is_ib(address: &Address) -> bool {
    !is_ipv4(address) && address.0[IB_TYPE.0] == IB_TYPE.1
}

/// The adapter's address: its home rail's, with as much of another way to it as fits.
pub fn mark(addresses: &PerRail<Address>, home: usize) -> Address {
    let mut marked = addresses[home].unwrap_or_default();
    let other = crate::fabric::each(addresses).find(|(_, address)| **address != marked);
    if let Some((rail, other)) = other.filter(|_| is_ipv4(&marked)) {
        marked.0[SIN_ZERO] = SHARED_TAG | (home as u8) << 2 | rail as u8;
        marked.0[SIN_ZERO + 4..][..4].copy_from_slice(&other.0[4..8]);
    } else if is_ib(&marked) {
        marked.0[IB_HOME] = home as u8;
    }
    marked
}

/// The addresses to call a peer at, in order, each with its rail if that is known.
pub fn ways_to(peer: &Address) -> Vec<(Option<usize>, Address)> {
    let rail = |byte: u8| Some(byte.into()).filter(|rail| *rail < MAX_RAILS);
    match peer.0[SIN_ZERO..][..8] {
        [tag, 0, 0, 0, a, b, c, d] if is_ipv4(peer) && tag & 0xf0 == SHARED_TAG => {
            vec![(rail(tag >> 2 & 3), *peer), (rail(tag & 3), std::net::IpAddr::from(Ipv4Addr::new(a, b, c, d)).into())]
        }
        _ => vec![(rail(peer.0[IB_HOME]).filter(|rail| *rail > 0 && is_ib(peer)), *peer)],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ip(text: &str) -> Address {
        text.parse::<std::net::IpAddr>().unwrap().into()
    }

    #[test]
    fn an_ipv4_address_leads_to_two_rails_and_is_still_the_home_rails() {
        let [first, second] = [ip("10.0.0.7"), ip("10.0.1.7")];
        let marked = mark(&[Some(first), None, Some(second), None], 2);
        assert_eq!(marked.0[..16], [2, 0, 0, 0, 10, 0, 1, 7, 0xc8, 0, 0, 0, 10, 0, 0, 7]);
        assert_eq!(ways_to(&marked), [(Some(2), marked), (Some(0), first)]);
        assert_eq!(ways_to(&first), [(None, first)]);
        assert_eq!(mark(&[Some(first), Some(first), None, None], 0), first);
    }
}
