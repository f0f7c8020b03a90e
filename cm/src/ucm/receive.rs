//! What each message does in each state.

use std::time::Instant;

use super::link::{Key, Link, Role, State};
use super::{LinkId, Manager, Output, Station};
use crate::{End, IbAddress, Message, Op, Terms};

/// How a request stands to the link that has its key.
enum Kinship {
    Duplicate,
    /// From an earlier link on the same ports.
    Stale,
    /// The peer has forgotten the link, and reuses its ports.
    Successor,
}

fn kinship(link: &Link, request: &Message) -> Kinship {
    let incarnation = request.extension.unwrap_or_default().incarnation;
    let age = link.message.destination_id.wrapping_sub(request.source_id) as i32;
    if incarnation != link.incarnation {
        return Kinship::Successor;
    }
    if link.is_ours() {
        return match age {
            0 => Kinship::Duplicate,
            1.. => Kinship::Stale,
            _ => Kinship::Successor,
        };
    }
    // OFED reuses ids and ports, and version 6 has no ids. Once a link is over, a first send is a new request.
    let same_id = age == 0 || request.version == 6;
    let same_queue = IbAddress::decode(link.message.second_address) == request.terms.queue;
    let fresh = link.is_lingering() && request.resends == 0 && !request.is_legacy();
    if same_id && same_queue && !fresh { Kinship::Duplicate } else { Kinship::Successor }
}

impl Manager {
    pub fn receive(&mut self, message: Message, now: Instant) {
        if message.destination_queue != self.address.queue_number {
            return;
        }
        if let Some(extension) = message.extension {
            for alias in Station::sender_of(&message).aliases() {
                self.keepalive.heard((alias, extension.incarnation), now);
            }
        }
        match message.op {
            Op::Request => self.on_request(message, now),
            Op::Probe if IbAddress::decode(message.second_address).incarnation == self.address.incarnation => {
                self.answer(&message, Op::ProbeReply);
            }
            Op::Probe | Op::ProbeReply => {}
            _ => match self.find(&message) {
                Some(id) => self.on_link_message(id, message, now),
                None => self.on_orphan(&message),
            },
        }
        self.fill_window(now);
    }

    fn find(&self, message: &Message) -> Option<LinkId> {
        let roles: &[Role] = match message.op {
            Op::Reply | Op::Reject | Op::Deciding => &[Role::Active],
            Op::Confirm => &[Role::Passive],
            _ => &[Role::Active, Role::Passive],
        };
        // Only our own peers' ids are sure to tell a link from an earlier one on the same ports.
        let is_meant = |id: &LinkId| match message.destination_id {
            _ if message.extension.is_none() => true,
            0 => self.links[id].message.destination_id == message.source_id,
            named => named == id.wire(),
        };
        let keys = roles.iter().map(|role| Key::of(message, *role));
        let keys = keys.flat_map(|key| key.peer.aliases().map(move |peer| Key { peer, ..key }));
        keys.filter_map(|key| self.keys.get(&key).copied()).find(is_meant)
    }

    fn on_request(&mut self, request: Message, now: Instant) {
        let key = Key::of(&request, Role::Passive);
        if let Some(&id) = self.keys.get(&key) {
            match kinship(&self.links[&id], &request) {
                Kinship::Duplicate => return self.on_duplicate_request(id, &request, now),
                Kinship::Stale => return,
                Kinship::Successor => {
                    self.lose(id, now);
                    self.remove(id);
                }
            }
        }
        if !self.listeners.contains(&key.local_port) || !self.has_room() {
            return self.answer(&request, Op::Refuse);
        }
        let id = self.next_link();
        let message = Message { source_id: id.wire(), ..self.answer_to(&request, Op::Deciding) };
        self.insert(id, Link::new(key, State::Deciding, message));
        self.identify(id, request.extension.unwrap_or_default().incarnation, now);
        // Saying that we are still deciding also finds out a requester whose withdrawal was lost.
        if self.links[&id].is_ours() {
            self.wait(id, now);
        }
        self.outputs.push_back(Output::Requested(id, request));
    }

    fn on_duplicate_request(&mut self, id: LinkId, request: &Message, now: Instant) {
        self.outputs.push_back(Output::Duplicate(Op::Request));
        let link = &self.links[&id];
        let state = link.state;
        match state {
            State::Deciding if link.is_ours() => self.send(id),
            State::Replied | State::Closing | State::Rejected => self.send(id),
            State::Failed | State::Finished if link.is_ours() && !link.is_datagram() => {
                self.answer(request, Op::Refuse)
            }
            State::Failed => self.answer(request, Op::Refuse),
            _ => {}
        }
        self.keep_lingering(id, now);
    }

    fn on_link_message(&mut self, id: LinkId, message: Message, now: Instant) {
        use State::*;
        let link = self.link(id);
        match (link.state, message.op) {
            (Requested, Op::Deciding) => {
                link.unanswered = 0;
                self.window.remove(&id);
                self.identify(id, message.extension.unwrap_or_default().incarnation, now);
            }
            (Requested, Op::Reply) => {
                link.message.destination_id = message.source_id;
                link.message.second_address = message.terms.queue.encode();
                self.identify(id, message.extension.unwrap_or_default().incarnation, now);
                self.enter(id, Confirming, now);
                self.outputs.push_back(Output::Replied(id, message));
            }
            (Requested, Op::Reject) => self.fail(id, End::Rejected(message.private_data), now),
            (Requested, Op::Refuse) => self.fail(id, End::Refused, now),
            (Requested, Op::Disconnect) => {
                self.acknowledge(id, &message, Op::DisconnectReply);
                self.fail(id, End::Refused, now);
            }
            (Deciding | Replied, Op::Refuse) => self.fail(id, End::Abandoned, now),
            (Replied, Op::Confirm) => {
                let next = if link.is_datagram() { Finished } else { Established };
                self.outputs.push_back(Output::Confirmed(id));
                self.enter(id, next, now);
            }
            (Replied | Established, Op::Disconnect) if !link.is_datagram() => {
                // A peer disconnects only what it has confirmed, though that message may be lost.
                if link.state == Replied {
                    self.outputs.push_back(Output::Confirmed(id));
                }
                self.outputs.push_back(Output::Ended(id, End::Disconnected));
                self.acknowledge(id, &message, Op::DisconnectReply);
                self.enter(id, Finished, now);
            }
            // The passive side gave up before our confirmation reached it.
            (Established, Op::Refuse) if link.is_ours() && message.source_id == link.message.destination_id => {
                self.fail(id, End::Lost, now);
            }
            (Failed, Op::Confirm) if link.is_ours() => self.acknowledge(id, &message, Op::Refuse),
            (Finished, Op::Confirm) if link.is_ours() && !link.is_datagram() => {
                self.acknowledge(id, &message, Op::Refuse)
            }
            (Established | Closing | Finished, Op::Reply) => {
                self.outputs.push_back(Output::Duplicate(Op::Reply));
                self.acknowledge(id, &message, Op::Confirm);
                self.keep_lingering(id, now);
            }
            (Closing, Op::DisconnectReply) => self.enter(id, Finished, now),
            (Closing, Op::Disconnect) => {
                self.acknowledge(id, &message, Op::DisconnectReply);
                self.enter(id, Finished, now);
            }
            (Finished, Op::Disconnect) => {
                self.outputs.push_back(Output::Duplicate(Op::Disconnect));
                self.acknowledge(id, &message, Op::DisconnectReply);
            }
            (Failed, _) => self.on_orphan(&message),
            (Established | Finished, op @ (Op::Confirm | Op::DisconnectReply)) => {
                self.outputs.push_back(Output::Duplicate(op));
            }
            _ => {}
        }
    }

    /// A message for a link that we gave up or never had.
    fn on_orphan(&mut self, message: &Message) {
        match message.op {
            Op::Disconnect => self.answer(message, Op::DisconnectReply),
            Op::Reply | Op::Deciding if message.extension.is_some() => {
                let refusal = Message { source_id: message.destination_id, ..self.answer_to(message, Op::Refuse) };
                self.outputs.push_back(Output::Send(Station::sender_of(message), refusal));
            }
            _ => {}
        }
    }

    /// A peer that still resends must still find the link in time-wait.
    fn keep_lingering(&mut self, id: LinkId, now: Instant) {
        let link = &self.links[&id];
        if link.is_lingering() {
            self.enter(id, link.state, now);
        }
    }

    /// Sends `op` once on a link, and leaves alone the message that the link may be resending.
    fn acknowledge(&mut self, id: LinkId, received: &Message, op: Op) {
        let link = &self.links[&id];
        let destination_id = received.source_id;
        let message = Message { op, destination_id, resends: 0, private_data: Vec::new(), ..link.message.clone() };
        self.outputs.push_back(Output::Send(link.key.peer, message));
    }

    /// Sends `op` back with no link.
    fn answer(&mut self, received: &Message, op: Op) {
        self.outputs.push_back(Output::Send(Station::sender_of(received), self.answer_to(received, op)));
    }

    /// We go by the address that the peer used, since it matches answers by that. The queue type is the peer's own:
    /// OFED picks the kind of event by it.
    fn answer_to(&self, received: &Message, op: Op) -> Message {
        let queue_type = received.terms.queue.queue_type;
        let queue = IbAddress { queue_type, incarnation: 0, ..IbAddress::decode(received.second_address) };
        Message {
            version: received.answer_version(),
            source_port: received.destination_port,
            destination_port: received.source_port,
            source_queue: self.address.queue_number,
            destination_queue: received.source_queue,
            destination_id: received.source_id,
            second_address: received.terms.queue.encode(),
            extension: Some(self.extension()),
            ..Message::new(op, Terms { queue, reads_in: 0, mtu: None, offer: None, rails: false }, &[])
        }
    }
}
