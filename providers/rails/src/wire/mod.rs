//! A wire made of wires: the protocol's frames over one *lane* on each rail, for as long as any lane works.
//!
//! Each frame travels in a numbered packet, which the peer takes in order and once, so a lost lane's packets can go again
//! on another. The middle of a long transfer goes by RDMA instead, in stripes. Nothing here does I/O or reads a clock of its
//! own. docs/rails.md has the wire format.

#[cfg(any(test, feature = "harness"))]
pub mod harness;
mod health;
mod inbox;
mod lanes;
mod outbox;
mod packet;
mod rail_wire;
mod record;
mod rendezvous;
#[cfg(test)]
mod sick_links;
#[cfg(test)]
mod simulation;
mod speeds;
mod stripes;
#[cfg(test)]
mod tests;
mod watch;

pub use health::tick_length;
pub use lanes::{DEPTH, Direction, Post, QueuePairs};
pub use outbox::Packets;
pub use packet::{PACKET, State, WINDOW};
pub use rail_wire::{RailWire, Terms};
