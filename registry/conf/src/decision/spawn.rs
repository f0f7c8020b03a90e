//! Spawned ranks run on their parent's terms, since on another fabric or entry they could not connect to it.
//!
//! Each of the two jobs has a key-value store of its own, so the terms go through `mpiexec`'s table of published names.

use std::fs::File;

use super::terms::Terms;
use super::vote::is_under_hydra;
use crate::pmi::Pmi;
use crate::variables::Variables;

const SERVICE: &str = "udapl-terms";

/// A name server's table is shared with other jobs, and outlives this one.
fn has_name_server(variables: &Variables) -> bool {
    variables.has("I_MPI_HYDRA_NAMESERVER") || variables.get("I_MPI_CMD").is_some_and(|it| it.contains("-nameserver"))
}

fn name_table(variables: &Variables) -> Option<Pmi<File>> {
    if !is_under_hydra(variables) || has_name_server(variables) {
        return None;
    }
    Pmi::resume(variables).ok()?
}

/// Gives the terms that count, from those that this rank's own job has settled on. For the moment when Intel MPI comes
/// to DAPL.
pub fn pass_on(variables: &Variables, own: Terms) -> Terms {
    if variables.has("PMI_SPAWNED") {
        let published = name_table(variables).and_then(|mut table| table.look_up(SERVICE).ok()?);
        return match published.as_deref().and_then(Terms::decode) {
            Some(parents) => Terms { rank: own.rank, dissent: parents.dissent.or(own.dissent), ..parents },
            None => own,
        };
    }
    // Any job may spawn, since its program can load the code for that later.
    if variables.number("PMI_RANK") == Some(own.rank)
        && let Some(mut table) = name_table(variables)
    {
        // If the starter does not answer, Intel MPI finds that out next, and says so.
        let _ = table.publish(SERVICE, &own.encode());
    }
    own
}
