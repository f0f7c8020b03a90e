//! What a job takes: its entry, network, ports and tuning, and the reasons. The registry, the preload and the doctor all
//! ask here, and nothing else has a rule for it.
//!
//! A rank decides as its MPI starts, from the [`Situation`] that it is then in:
//!
//! 1. [`propose`] gives the [`Terms`] on which this rank can run on DAPL.
//! 2. [`Terms::settle`] joins those of all ranks. A process that cannot ask the others keeps its own.
//! 3. If they agree on auto, a rehearsal shows what joins their hosts, and the terms may take a [`Detour`].
//! 4. A spawned job puts its parent's terms in their place.
//! 5. [`decide`] gives the [`Decision`] on those terms.
//!
//! The rules are pure. Only `observe`, `trial`, `vote`, `rehearsal` and `spawn` look at the machine.

mod causes;
#[cfg_attr(windows, allow(dead_code))]
mod detour;
mod observe;
mod offers;
mod outcome;
#[cfg(unix)]
pub mod rehearsal;
mod rules;
mod serve;
mod situation;
#[cfg(unix)]
pub mod spawn;
mod terms;
#[cfg(test)]
mod tests;
pub mod trial;
mod tuning;
#[cfg(unix)]
pub mod vote;

pub use detour::Link;
pub use observe::{for_this_process, terms_from_preload};
pub use offers::{Test, propose};
pub use outcome::{Decision, Refusal};
pub use rules::decide;
pub use situation::{AUTOMATIC, Client, Reach, Situation, is_first_on_node};
pub use terms::{Detour, Dissent, Terms};
