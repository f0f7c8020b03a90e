//! What a job takes: its entry, network, ports and tuning, and the reasons. The registry, the preload and the doctor all
//! ask here, and nothing else has a rule for it.
//!
//! A rank decides as its MPI starts, from the [`Situation`] that it is then in:
//!
//! 1. [`propose`] gives the [`Terms`] on which this rank can run on DAPL.
//! 2. [`Terms::settle`] joins those of all ranks. A process that cannot ask the others keeps its own.
//! 3. [`decide`] gives the [`Decision`] on those terms.
//!
//! All three are pure. Only `observe`, `trial` and `vote` look at the machine.

mod causes;
mod observe;
mod offers;
mod outcome;
mod rules;
mod serve;
mod situation;
mod terms;
#[cfg(test)]
mod tests;
pub mod trial;
mod tuning;
#[cfg(unix)]
pub mod vote;

pub use observe::{for_this_process, terms_from_preload};
pub use offers::{Test, propose};
pub use outcome::{Decision, Refusal};
pub use rules::decide;
pub use situation::{AUTOMATIC, Client, Reach, Situation};
pub use terms::{Dissent, Terms};
