//! The consumer's request, until the peer has shown whether it has rails.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dapl_core::connector::*;
use dapl_core::token::Token;
use dapl_core::transport::Transport;
use dapl_core::{Address, Result, Status};
use dat_api::trace;

use super::hub::{Hub, local_end};
use super::message::{Directory, ways_to};
use crate::channel::Channel;
use crate::fabric::{Part, PerRail};

/// After this long with no answer, the peer's other address is called too.
const HEAD_START: Duration = Duration::from_millis(250);

pub struct Call<T: Transport> {
    id: LinkId,
    pub peer: Address,
    pub peer_token: Option<Token>,
    qualifier: u64,
    private_data: Vec<u8>,
    reads: [u32; 2],
    /// The next is last.
    untried: Vec<(usize, Address)>,
    /// With several ways, only the failure of all is news.
    has_choice: bool,
    pub due: Option<Instant>,
    tries: PerRail<(LinkId, Part<T>)>,
    pub channel: Arc<Channel<T>>,
}

pub enum Outcome {
    Pending,
    /// With the home rail's link, and the reply's private data.
    Plain(LinkId, Vec<u8>),
    Rails(Directory),
    Ended(Ending, Vec<u8>),
}

impl<T: Transport> Call<T> {
    pub fn start(
        id: LinkId,
        (channel, reads): (Arc<Channel<T>>, [u32; 2]),
        (peer, peer_token, qualifier): (Address, Option<Token>, u64),
        private_data: &[u8],
        hub: &mut Hub<T>,
    ) -> Result<Self> {
        let (home, own) = (hub.fabric().home, hub.addresses());
        let by_rail = |(rail, address): (Option<usize>, _)| (rail.filter(|it| hub.has(*it)).unwrap_or(home), address);
        let mut untried: Vec<_> = ways_to(&peer).into_iter().map(by_rail).collect();
        // No link lies between two adapters of one host, and there a second call could pass for a second request.
        if own[home]
            .is_some_and(|own| own.socket_address().map(|it| it.ip()) == peer.socket_address().map(|it| it.ip()))
        {
            untried.truncate(1);
        }
        untried.reverse();
        let (has_choice, private_data, tries) = (untried.len() > 1, private_data.into(), PerRail::default());
        let mut call = Self {
            id,
            peer,
            peer_token,
            qualifier,
            private_data,
            reads,
            untried,
            has_choice,
            due: None,
            tries,
            channel,
        };
        call.try_next(hub).map(|()| call)
    }

    /// It fails only if no way is left to try.
    fn try_next(&mut self, hub: &mut Hub<T>) -> Result<()> {
        self.due = None;
        let Some((rail, address)) = self.untried.pop() else { return Ok(()) };
        if let Some((link, _part)) = self.tries[rail].take() {
            hub.release(rail, link);
        }
        let status = if rail == hub.fabric().home { self.channel.status.clone() } else { Status::default() };
        let tried = hub.engine.make_part(&self.channel, rail, self.channel.shape, status).and_then(|part| {
            let local = LocalEnd {
                offers_rails: true,
                is_spare: self.has_choice,
                peer_token: self.peer_token,
                ..local_end(&part.pair, self.reads)
            };
            let link = hub.connect((self.id, rail), local, (&address, self.qualifier), &self.private_data)?;
            self.tries[rail] = Some((link, part));
            Ok(())
        });
        if self.untried.is_empty() {
            return tried;
        }
        self.due = Some(Instant::now() + HEAD_START);
        tried.or_else(|_| self.try_next(hub))
    }

    pub fn expire(&mut self, hub: &mut Hub<T>) -> Outcome {
        self.go_on(Ending::Unreachable, hub)
    }

    fn go_on(&mut self, ending: Ending, hub: &mut Hub<T>) -> Outcome {
        let _ = self.try_next(hub);
        if self.tries.iter().any(Option::is_some) { Outcome::Pending } else { self.fail(ending) }
    }

    fn fail(&self, ending: Ending) -> Outcome {
        let (peer, qualifier) = (self.peer, self.qualifier);
        match ending {
            _ if !self.has_choice => {}
            Ending::NonPeerRejected => trace!(
                trace::WARN,
                "{peer} refused qualifier {qualifier}: nothing listens there with this provider, it does not admit us, or \
                 its backlog is full; DAPL_DBG_TYPE=0x10003 says which"
            ),
            _ => trace!(trace::WARN, "cannot reach {peer} on any rail; check that it runs and that a link is up"),
        }
        Outcome::Ended(ending, Vec::new())
    }

    pub fn hear(&mut self, rail: usize, report: Report<T>, hub: &mut Hub<T>) -> Outcome {
        match report {
            Report::Established { link, private_data } => {
                let part = self.tries[rail].take().map(|it| it.1).filter(|_| rail == hub.fabric().home);
                if part.is_some_and(|part| self.channel.become_plain(part).is_ok()) {
                    return Outcome::Plain(link, private_data);
                }
                hub.release(rail, link);
                self.go_on(Ending::Broken, hub)
            }
            Report::Ended { ending, private_data, .. } => {
                self.tries[rail] = None;
                match ending {
                    Ending::PeerRejected => match Directory::decode(&private_data, &self.peer) {
                        Some(directory) => Outcome::Rails(directory),
                        None => Outcome::Ended(ending, private_data),
                    },
                    Ending::NonPeerRejected => self.fail(ending),
                    _ => self.go_on(ending, hub),
                }
            }
            _ => Outcome::Pending,
        }
    }

    pub fn release(&mut self, hub: &mut Hub<T>) {
        for (rail, attempt) in self.tries.iter_mut().enumerate() {
            attempt.take().inspect(|(link, _)| hub.release(rail, *link));
        }
    }
}
