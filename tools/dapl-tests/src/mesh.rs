//! Many connections between a pair of programs, reliable or by datagram.

use crate::{PATIENCE, Pair, Progress, Result, Waiter};
use dat_api::*;
use dat_client::{Endpoint, Evd, Event, Segment, SharedQueue, endpoint_attributes};

/// What a datagram's receive holds before the data.
const ROUTING_HEADER: usize = 40;

/// Numbered connections whose endpoints share their EVDs.
pub struct Mesh {
    pub endpoints: Vec<Endpoint>,
    pub receives: Evd,
    pub requests: Evd,
    events: Evd,
    datagram: bool,
    /// For each connection; it means something only for datagrams.
    peers: Vec<DAT_IB_ADDR_HANDLE>,
}

impl Mesh {
    /// A datagram server may have fewer endpoints than connections. `depth` is for each queue of each endpoint.
    pub fn new(
        pair: &Pair,
        (connections, endpoints, depth): (usize, usize, usize),
        datagram: bool,
        shared: Option<&SharedQueue>,
    ) -> Result<Self> {
        let adapter = &pair.zone.adapter;
        let mut attributes = endpoint_attributes(depth, depth);
        if datagram {
            if !adapter.attributes()?.has("DAT_IB_UD") {
                return Err("this provider has no datagram endpoints; scm and ucm have".into());
            }
            attributes.service_type = DAT_IB_SERVICE_TYPE_UD;
            attributes.max_message_size = Self::largest_datagram(pair)? as u32;
        }
        let receives = adapter.evd(endpoints * depth, DAT_EVD_DTO_FLAG)?;
        let requests = adapter.evd(endpoints * depth, DAT_EVD_DTO_FLAG)?;
        let events = adapter.evd(2 * connections, DAT_EVD_CONNECTION_FLAG)?;
        let evds = [Some(&receives), Some(&requests), Some(&events)];
        let endpoints = (0..endpoints).map(|_| pair.zone.endpoint(evds, Some(&attributes), shared));
        let endpoints = endpoints.collect::<dat_client::Result<_>>()?;
        Ok(Self { endpoints, receives, requests, events, datagram, peers: vec![Default::default(); connections] })
    }

    pub fn largest_datagram(pair: &Pair) -> Result<usize> {
        Ok(pair.zone.adapter.attributes()?.named("DAT_IB_TRANSPORT_MTU").map_or(Ok(256), str::parse)?)
    }

    pub fn header_length(&self) -> usize {
        if self.datagram { ROUTING_HEADER } else { 0 }
    }

    pub fn endpoint(&self, connection: usize) -> &Endpoint {
        &self.endpoints[connection % self.endpoints.len()]
    }

    /// Makes every connection, `burst` at a time, to each of `qualifiers` in turn.
    pub fn join(&mut self, pair: &mut Pair, waiter: &Waiter, burst: usize, qualifiers: &[DAT_CONN_QUAL]) -> Result {
        let count = self.peers.len();
        let mut progress = Progress::new("connections", count);
        for first in (0..count).step_by(burst) {
            let batch = first..count.min(first + burst);
            for index in batch.clone() {
                if pair.is_server() {
                    let request = waiter.next(&pair.requests)?.into_request()?;
                    let number = self.number_in(&request.private_data)?;
                    request.accept(self.endpoint(number), &(number as u32).to_be_bytes())?;
                } else {
                    let qualifier = qualifiers[index % qualifiers.len()];
                    let number = (index as u32).to_be_bytes();
                    self.endpoint(index).connect(&pair.peer, qualifier, &number, PATIENCE)?;
                }
            }
            for index in batch {
                self.established(waiter.next(&self.events)?)?;
                progress.show(index);
            }
        }
        pair.channel.meet()
    }

    fn established(&mut self, event: Event) -> Result {
        if self.datagram {
            let event = event.expect(DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED)?;
            let number = self.number_in(&event.private_data)?;
            self.peers[number] = event.datagram_peer();
        } else {
            event.expect(DAT_CONNECTION_EVENT_ESTABLISHED)?;
        }
        Ok(())
    }

    fn number_in(&self, private_data: &[u8]) -> Result<usize> {
        let number = private_data.first_chunk().map(|bytes| u32::from_be_bytes(*bytes) as usize);
        Ok(number.filter(|&number| number < self.peers.len()).ok_or("a connection came from another program")?)
    }

    pub fn send(&self, connection: usize, from: Segment) -> Result {
        let endpoint = self.endpoint(connection);
        if self.datagram {
            Ok(endpoint.send_datagram(&[from], &self.peers[connection], 0)?)
        } else {
            Ok(endpoint.send(&[from], 0, 0)?)
        }
    }

    /// Waits until both ends have finished, then ends every connection.
    pub fn part(&self, pair: &mut Pair, waiter: &Waiter) -> Result {
        pair.channel.meet()?;
        for endpoint in self.endpoints.iter().filter(|_| !self.datagram) {
            if !pair.is_server() {
                endpoint.disconnect(DAT_CLOSE_GRACEFUL_FLAG)?;
            }
            waiter.next(&self.events)?.expect(DAT_CONNECTION_EVENT_DISCONNECTED)?;
        }
        pair.channel.meet()
    }
}
