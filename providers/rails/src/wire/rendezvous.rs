//! The long transfers of one wire. The side that made the request moves the data, with keys that its peer gives it for
//! just the memory that it named. So a peer learns no key that it did not have.
//!
//! - A **write** is offered in a frame. When the target comes to that frame it gives a *grant*, and waits until the requester
//!   has *pushed* the data, which it says only once all of that is in place. Both go in states, since the frames behind the offer wait for them.
//! - The offer of a **read's response** has the keys, and the requester pulls the data.
//!
//! Every request is fenced, so a requester has at most one transfer at a time.

use std::time::Instant;

use dapl_emulation::wire::{Fetch, Registered};
use dat_api::DAT_DTO_COMPLETION_STATUS;

use super::lanes::{Direction, Lanes};
use super::packet::{Grant, Place};
use super::speeds::Speeds;
use super::stripes::Stripes;

pub struct Transfer {
    pub stripes: Stripes,
    /// The number of the request that it serves.
    pub request: u32,
    /// A device has refused its memory. No other rail would take that.
    pub failure: Option<DAT_DTO_COMPLETION_STATUS>,
}

/// Our side as the requester.
pub struct Mover {
    pub transfer: Option<Transfer>,
    /// The peer's grants that we have taken, and for how many of them the data is written.
    pub grants: u32,
    pub pushes: u32,
    /// Where the processor is the limit, whichever lane goes first looks quicker, so they take turns.
    first_rail: usize,
}

impl Mover {
    pub fn starting_at(count: u32) -> Self {
        Self { transfer: None, grants: count, pushes: count, first_rail: 0 }
    }

    pub fn start(
        &mut self,
        direction: Direction,
        request: u32,
        local: Registered,
        remote: Place,
        lanes: &Lanes,
        now: Instant,
    ) {
        let mut rails = lanes.usable().iter();
        self.first_rail = rails.clone().find(|rail| *rail > self.first_rail).or(rails.next()).unwrap_or(0);
        let stripes = Stripes::new(direction, local, remote, self.first_rail, now);
        self.transfer = Some(Transfer { stripes, request, failure: None });
    }

    pub fn uses(&self, rail: usize) -> bool {
        self.transfer.as_ref().is_some_and(|transfer| transfer.stripes.uses(rail))
    }

    /// Ends the transfer if it goes this way and is done. Returns whether it did.
    pub fn finish(&mut self, direction: Direction, lanes: &Lanes, speeds: &mut Speeds) -> bool {
        let is_done = |it: &mut Transfer| it.stripes.direction == direction && it.stripes.is_done();
        let Some(Transfer { stripes, .. }) = self.transfer.take_if(is_done) else { return false };
        speeds.note_transfer(stripes.began, stripes.local.segment.segment_length, lanes.usable());
        true
    }

    /// A write whose markers are still on their way counts as one more.
    pub fn unpushed_bytes(&self) -> u64 {
        let push = self.transfer.as_ref().filter(|it| it.stripes.direction == Direction::Write);
        push.map_or(0, |it| u64::from(it.stripes.unfinished()) + 1)
    }
}

/// Our side as the target of writes.
pub struct Granter {
    /// How many grants we have given, and the latest.
    pub grants: u32,
    pub grant: Grant,
    /// For how many of them the peer has written the data.
    pub pushes: u32,
    is_waiting: bool,
}

impl Granter {
    pub fn starting_at(count: u32) -> Self {
        Self { grants: count, grant: Grant::default(), pushes: count, is_waiting: false }
    }

    /// The offer in this packet is to land in `sink`.
    pub fn fetch(&mut self, packet: u32, sink: Registered) -> Fetch {
        if !self.is_waiting {
            self.grants = self.grants.wrapping_add(1);
            self.grant = Grant { packet: packet.into(), target: sink.into() };
        }
        self.is_waiting = self.pushes != self.grants;
        if self.is_waiting { Fetch::Pending } else { Fetch::Done }
    }
}
