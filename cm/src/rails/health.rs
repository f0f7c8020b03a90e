//! What the traffic on a connection's lanes has shown.

/// What is wrong with a rail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ailment {
    /// Nothing gets through, in at least one direction.
    Silent,
    DropsLongPackets,
    /// It has stalled again and again.
    Late,
    /// Long transfers are no quicker with it.
    Slow,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Condition {
    /// It has no lane, or one that has yet to prove itself.
    #[default]
    Unknown,
    /// Its lane has been heard, both ways and at full size, and carries traffic.
    Well,
    Ill(Ailment),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Peer {
    /// It has answered since we last lost a lane.
    #[default]
    Alive,
    Unheard,
    /// It has said goodbye, and its last packets may still be on their way.
    Leaving,
}

/// The state of the protocol that runs over the lanes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Protocol {
    pub has_ended: bool,
    pub peer: Peer,
    /// One of the present lanes has brought a message.
    pub was_heard: bool,
}
