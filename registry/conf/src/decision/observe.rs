//! Finding out what situation this process is in.

use std::path::Path;

use dat_api::settings::DAT_STAND_IN;
use dat_api::settings::TERMS_VARIABLE;

use super::offers::propose;
use super::outcome::Decision;
use super::rules::decide;
use super::situation::{Client, Situation};
use super::terms::Terms;
use super::trial;
use crate::conf::Conf;
use crate::intel::{self, LEAST_LOCKED_BYTES};
use crate::node::Node;
use crate::variables::Variables;
use crate::{platform, rails, srun};

pub fn terms_from_preload() -> Option<Terms> {
    Terms::decode(&std::env::var(TERMS_VARIABLE).ok()?)
}

impl Situation {
    pub fn observe(client: Client, variables: Variables) -> Situation {
        let variables = if client == Client::Other { variables } else { srun::as_under_hydra(variables) };
        let node = Node::inspect();
        let wants_rails = variables.text(DAT_STAND_IN.name) == Some(rails::NAME);
        let is_absent = |library: &str| library.contains(std::path::is_separator) && !Path::new(library).exists();
        Situation {
            client,
            is_mpi_rank: client != Client::Other || dat_api::status::is_mpi_rank(),
            file: Conf::load(|| node.clone()),
            node,
            may_pin: dapl_os::lockable_bytes().is_none_or(|bytes| bytes >= LEAST_LOCKED_BYTES),
            pins_freely: dapl_os::lockable_bytes().is_none(),
            subnets: if wants_rails { rails::subnets() } else { Vec::new() },
            library_is_absent: variables.get(intel::LIBRARY).is_some_and(is_absent),
            is_self_contained: false,
            variables,
        }
    }
}

/// The decision of a process that has these terms, or that cannot ask its peers for theirs.
///
/// It is `None` where there is nothing to decide, and the process simply gets dat.conf.
pub fn for_this_process(client: Client, terms: Option<Terms>) -> Option<Decision> {
    let variables = Variables::current();
    let job = intel::Job::read(&variables);
    let has_wishes = variables.has(DAT_STAND_IN.name) || job.network.is_some() || job.ports.is_some();
    if client == Client::Other && !has_wishes && !platform::is_in_use(&variables) {
        return None;
    }
    let situation = Situation::observe(client, variables);
    let terms = terms.unwrap_or_else(|| propose(&situation, |entry, test| trial::passes(&situation, entry, test)));
    Some(decide(&situation, &terms))
}
