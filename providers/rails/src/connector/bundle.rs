//! The lanes of one connection: making them, and making them again. Only the side that called dials.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dapl_core::connector::*;
use dapl_core::token::Token;
use dapl_core::transport::{MAX_RAILS, Transport};
use dapl_core::{Address, Error, Result, Status};
use dapl_emulation::keys::MOST_INLINE;
use dat_api::{settings, trace};
use zerocopy::IntoBytes;

use super::hub::{Hub, local_end};
use super::message::{Directory, Join, REFUSAL};
use crate::channel::Channel;
use crate::fabric::{PerRail, each};
use crate::lane::{self, Frames, Lane, Stage};
use crate::protocol::End;

/// How long the first lane waits for the others before the consumer hears of the connection.
const GATHERING: Duration = Duration::from_millis(250);
/// The most that any provider inlines unless it is told to.
const USUAL_INLINE: u64 = 200;

#[derive(Clone, Copy, Default)]
struct Link {
    id: Option<LinkId>,
    generation: u32,
    is_up: bool,
    /// When it counts as missed if it is not up, and is dialled anew.
    due: Option<Instant>,
    is_missed: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Connecting,
    /// A lane is up, and the others have until then.
    Gathering(Instant),
    Established,
    /// The core has been told, and is about to release it.
    Over,
}

pub struct Bundle<T: Transport> {
    pub ticket: u64,
    id: LinkId,
    peer: Address,
    peer_token: Option<Token>,
    /// Only the side that called has them.
    places: Option<PerRail<(Address, u16)>>,
    /// Bits by rail, as in [`Join`].
    shared: u8,
    awaited: u8,
    links: [Link; MAX_RAILS],
    phase: Phase,
    /// The accepting consumer's private data, which each lane's reply has.
    reply: Vec<u8>,
    /// Of the latest lane to end: its rail, how, and what its transport said.
    last_loss: (usize, Ending, String),
    /// Nothing until the consumer accepts.
    attached: Option<(Arc<Channel<T>>, Frames)>,
}

pub enum Outcome {
    Established(Vec<u8>),
    /// The bundle is to be dropped.
    Ended(Ending, Vec<u8>),
}

fn rails(bits: u8) -> impl Iterator<Item = usize> {
    (0..MAX_RAILS).filter(move |rail| bits >> rail & 1 != 0)
}

impl<T: Transport> Bundle<T> {
    fn new(id: LinkId, ticket: u64, peer: Address, [shared, awaited]: [u8; 2]) -> Self {
        let (phase, last_loss) = (Phase::Connecting, (0, Ending::Unreachable, String::new()));
        let (places, links, reply, attached) = Default::default();
        Self { ticket, id, peer, peer_token: None, places, shared, awaited, links, phase, reply, last_loss, attached }
    }

    pub fn dial(
        id: LinkId,
        (peer, peer_token): (Address, Option<Token>),
        directory: Directory,
        channel: Arc<Channel<T>>,
        hub: &mut Hub<T>,
    ) -> Result<Self> {
        let bits =
            |is_in: &dyn Fn(usize) -> bool| each(&directory.places).filter(|it| is_in(it.0)).map(|it| 1 << it.0).sum();
        let shared: u8 = bits(&|rail| hub.has(rail));
        let (awake, healthy) = (shared & bits(&|rail| !hub.rests(rail)), shared & bits(&|rail| !hub.is_missed(rail)));
        let mut bundle = Self::new(id, directory.ticket, peer, [shared, healthy & awake]);
        bundle.places = Some(directory.places);
        bundle.peer_token = peer_token;
        bundle.attach(channel)?;
        rails(if awake == 0 { shared } else { awake }).for_each(|rail| bundle.dial_lane(rail, hub));
        Ok(bundle)
    }

    pub fn answer(id: LinkId, peer: Address, join: &Join, hub: &Hub<T>) -> Self {
        let ours: u8 = each(&hub.addresses()).map(|(rail, _)| 1 << rail).sum();
        Self::new(id, join.ticket.get(), peer, [join.shared & ours, join.awaited & ours])
    }

    pub fn takes_lanes(&self) -> bool {
        self.places.is_none()
    }

    pub fn channel(&self) -> Option<&Arc<Channel<T>>> {
        self.attached.as_ref().map(|it| &it.0)
    }

    fn attach(&mut self, channel: Arc<Channel<T>>) -> Result<()> {
        let inline = settings::MAX_INLINE.given().unwrap_or(USUAL_INLINE).min(MOST_INLINE as u64);
        let frames = channel.become_striped(inline as u32)?;
        // By these `datctl status` finds the other end, if that is on this node.
        let [ours, theirs] =
            [self.places.is_some(), self.places.is_none()].map(|it| self.ticket << 33 >> 1 | u64::from(it));
        channel.status.shared_rails.set(self.shared.into());
        channel.status.local_end.set(ours);
        channel.status.remote_end.set(theirs);
        self.attached = Some((channel, frames));
        Ok(())
    }

    fn make_lane(&self, rail: usize, hub: &Hub<T>) -> Result<LocalEnd<T>> {
        let (channel, frames) = self.attached.as_ref().ok_or(Error::NOT_SUPPORTED)?;
        let shape = lane::shape(hub.fabric().transport(rail).info());
        let part = hub.engine.make_part(channel, rail, shape, Status::default())?;
        let local =
            LocalEnd { peer_token: self.peer_token, ..local_end(&part.pair, [shape.reads_in, shape.reads_out]) };
        let lane = Lane::new(part, self.links[rail].generation, frames.clone())?;
        channel.add_lane(lane).then_some(local).ok_or(Error::NOT_SUPPORTED)
    }

    fn dial_lane(&mut self, rail: usize, hub: &mut Hub<T>) {
        let Some((address, qualifier)) = self.places.and_then(|places| places[rail]) else { return };
        self.links[rail].generation += 1;
        let join = Join::new(self.ticket, self.links[rail].generation, rail, [self.shared, self.awaited]);
        let dial = |local, hub: &mut Hub<T>| {
            hub.connect((self.id, rail), local, (&address, qualifier.into()), join.as_bytes())
        };
        match self.make_lane(rail, hub).and_then(|local| dial(local, hub)) {
            Ok(link) => self.links[rail].id = Some(link),
            Err(_) => self.drop_lane(rail, Some(Ending::Unreachable), hub),
        }
    }

    /// A lane's request has come.
    pub fn admit(&mut self, rail: usize, link: LinkId, join: &Join, hub: &mut Hub<T>) {
        let is_new = join.generation.get() > self.links[rail].generation && self.shared >> rail & 1 != 0;
        if !is_new || self.phase == Phase::Over || self.phase == Phase::Established && hub.rests(rail) {
            return hub.reject(rail, link, Rejection::Provider, &[]);
        }
        if self.links[rail].id.is_some() {
            self.drop_lane(rail, Some(Ending::Broken), hub);
        }
        hub.adopt(self.id, rail, link);
        (self.links[rail].id, self.links[rail].generation) = (Some(link), join.generation.get());
        if self.phase == Phase::Established {
            self.miss(rail, hub);
            self.links[rail].due = Some(Instant::now() + hub.fabric().timeout);
        }
        if self.attached.is_some() {
            self.accept_lane(rail, hub);
        }
    }

    fn accept_lane(&mut self, rail: usize, hub: &mut Hub<T>) {
        let Some(link) = self.links[rail].id else { return };
        match self.make_lane(rail, hub) {
            Ok(local) => hub.accept(rail, link, local, &self.reply),
            Err(_) => {
                hub.reject(rail, link, Rejection::Provider, &[]);
                self.drop_lane(rail, Some(Ending::AcceptFailed), hub);
            }
        }
    }

    pub fn accept(&mut self, channel: Arc<Channel<T>>, private_data: &[u8], hub: &mut Hub<T>) -> Result<()> {
        self.reply = private_data.into();
        self.attach(channel).map(|()| (0..MAX_RAILS).for_each(|rail| self.accept_lane(rail, hub)))
    }

    pub fn reject(&mut self, by: Rejection, private_data: &[u8], hub: &mut Hub<T>) {
        let private_data = if by == Rejection::Consumer { private_data } else { REFUSAL };
        for (rail, link) in self.links.iter_mut().enumerate() {
            link.id.take().inspect(|id| hub.reject(rail, *id, Rejection::Consumer, private_data));
        }
    }

    /// With no ending given, the lane knows it.
    fn drop_lane(&mut self, rail: usize, ending: Option<Ending>, hub: &mut Hub<T>) {
        // What it has brought still counts.
        hub.engine.catch_up(rail);
        let (lane, link) = (self.channel().and_then(|it| it.remove_lane(rail)), &mut self.links[rail]);
        link.id.take().inspect(|id| hub.release(rail, *id));
        self.awaited &= !(1 << rail);
        let was_up = std::mem::take(&mut link.is_up);
        if was_up {
            // The connection may be ending, lane by lane, and then no rail is to blame.
            link.due = Some(Instant::now() + hub.fabric().tick());
        }
        if was_up || self.phase == Phase::Connecting {
            let own = if lane.as_ref().is_some_and(|it| it.was_closed) { Ending::Disconnected } else { Ending::Broken };
            self.last_loss =
                (rail, ending.unwrap_or(own), lane.map(|it| it.part.status.last_error.get()).unwrap_or_default());
        }
    }

    fn miss(&mut self, rail: usize, hub: &mut Hub<T>) {
        if !std::mem::replace(&mut self.links[rail].is_missed, true) {
            hub.miss(rail, &self.peer);
        }
    }

    fn note_up(&mut self, rail: usize, hub: &mut Hub<T>) {
        let link = &mut self.links[rail];
        (link.is_up, link.due) = (true, None);
        self.awaited &= !(1 << rail);
        if std::mem::take(&mut link.is_missed) {
            hub.stop_missing(rail, true);
        }
        if self.phase == Phase::Connecting {
            self.phase = Phase::Gathering(Instant::now() + GATHERING);
        }
    }

    pub fn hear(&mut self, rail: usize, report: Report<T>, hub: &mut Hub<T>) -> Option<Outcome> {
        match report {
            Report::Established { private_data, .. } => {
                if self.places.is_some() {
                    self.reply = private_data;
                }
                self.channel()?.raise_lane(rail);
                self.note_up(rail, hub);
            }
            Report::Silent { .. } => self.channel()?.probe(rail),
            Report::Ended { ending: Ending::PeerRejected, private_data, .. } if self.phase == Phase::Connecting => {
                if private_data != REFUSAL {
                    return Some(Outcome::Ended(Ending::PeerRejected, private_data));
                }
                trace!(trace::WARN, "{} refused the request: it no longer listens, or its backlog is full", self.peer);
                return Some(Outcome::Ended(Ending::NonPeerRejected, Vec::new()));
            }
            Report::Ended { ending, .. } => self.drop_lane(rail, Some(ending), hub),
            _ => {}
        }
        None
    }

    /// Follows every input, and the time.
    pub fn review(&mut self, hub: &mut Hub<T>) -> Option<Outcome> {
        let (now, (stages, end)) = (Instant::now(), self.channel().map(|it| it.survey()).unwrap_or_default());
        for (rail, stage) in each(&stages).filter(|_| self.phase != Phase::Over).collect::<Vec<_>>() {
            match stage {
                Stage::Cut => self.drop_lane(rail, None, hub),
                Stage::Up if self.places.is_none() => self.note_up(rail, hub),
                _ => {}
            }
        }
        let is_any_up = self.links.iter().any(|link| link.is_up);
        let is_any_linked = self.links.iter().any(|link| link.id.is_some());
        match self.phase {
            Phase::Connecting if !is_any_linked => Some(self.fail()),
            Phase::Gathering(until) if self.awaited == 0 || until <= now || !is_any_up || end.is_some() => {
                self.phase = Phase::Established;
                for rail in rails(self.shared) {
                    let link = &mut self.links[rail];
                    let has_failed = link.id.is_none() && link.generation > 0;
                    let patience = if has_failed { hub.fabric().tick() } else { hub.fabric().timeout };
                    link.due = (!link.is_up).then(|| now + patience);
                }
                Some(Outcome::Established(if self.places.is_some() { self.reply.clone() } else { Vec::new() }))
            }
            // The peer may already count on a lane that we have accepted.
            Phase::Established if end.is_some() || !(is_any_up || self.places.is_none() && is_any_linked) => {
                self.conclude(hub);
                None
            }
            Phase::Established => {
                let due: Vec<_> =
                    rails(self.shared).filter(|it| self.links[*it].due.is_some_and(|due| due <= now)).collect();
                due.iter().for_each(|rail| self.renew(*rail, hub));
                if due.is_empty() { None } else { self.review(hub) }
            }
            _ => None,
        }
    }

    fn renew(&mut self, rail: usize, hub: &mut Hub<T>) {
        self.miss(rail, hub);
        self.drop_lane(rail, None, hub);
        if !hub.rests(rail) {
            self.dial_lane(rail, hub);
        }
        self.links[rail].due = self.places.map(|_| Instant::now() + hub.fabric().timeout);
    }

    fn fail(&self) -> Outcome {
        let (peer, is_caller) = (self.peer, self.places.is_some());
        match self.last_loss.1 {
            _ if !is_caller && self.attached.is_none() => {}
            _ if !is_caller => {
                trace!(trace::WARN, "{peer} did not confirm the connection that we accepted, on any rail")
            }
            Ending::NonPeerRejected => trace!(
                trace::WARN,
                "{peer} took the request, but no lane of it: it has ended or is short of resources, or a firewall is in the way"
            ),
            _ => trace!(
                trace::WARN,
                "{peer} answers, but on none of the rails that we share; name the same networks in the same order on both \
                 sides. DAPL_DBG_TYPE=0x10003 gives each rail's cause"
            ),
        }
        let as_caller =
            if self.last_loss.1 == Ending::NonPeerRejected { self.last_loss.1 } else { Ending::Unreachable };
        Outcome::Ended(if is_caller { as_caller } else { Ending::AcceptFailed }, Vec::new())
    }

    fn conclude(&mut self, hub: &Hub<T>) {
        const LOST: End = End::Broken("its last rail has failed");
        self.phase = Phase::Over;
        let (Some(channel), (rail, ending, detail)) = (self.channel(), &self.last_loss) else { return };
        let cause = match channel.conclude(if *ending == Ending::Disconnected { End::Closed } else { LOST }) {
            End::Closed | End::Broken("") => return,
            LOST if detail.is_empty() => {
                format!("its last rail, {}, has failed; check the peer and the links", hub.fabric().names[*rail])
            }
            LOST => format!("its last rail, {}, has failed: {detail}", hub.fabric().names[*rail]),
            End::Broken(cause) => cause.into(),
        };
        trace!(trace::ERROR, "the connection to {} is broken: {cause}", self.peer);
        channel.status.last_error.set(cause);
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Gathering(until) => Some(until),
            Phase::Established => self.links.iter().filter_map(|link| link.due).min(),
            Phase::Connecting | Phase::Over => None,
        }
    }

    pub fn release(&mut self, hub: &mut Hub<T>) {
        for rail in 0..MAX_RAILS {
            let _lane = self.channel().and_then(|it| it.remove_lane(rail));
            self.links[rail].id.take().inspect(|id| hub.release(rail, *id));
            if std::mem::take(&mut self.links[rail].is_missed) {
                hub.stop_missing(rail, false);
            }
        }
    }
}
