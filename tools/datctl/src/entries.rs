//! The entries that a DAT program started in our place would get.

use dat_conf::Conf;
use dat_conf::decision::{Client, for_this_process};
use dat_conf::node::Node;

pub fn load() -> Conf {
    for_this_process(Client::Other, None).map_or_else(|| Conf::load(Node::inspect), |decision| decision.conf)
}
