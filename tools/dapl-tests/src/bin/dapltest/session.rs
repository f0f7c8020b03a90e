use crate::options::Step;
use dapl_tests::*;
use dat_api::*;
use dat_client::{Adapter, Address, Buffer, Endpoint, Evd, Link, Listener, Segment, Zone, endpoint_attributes};

/// Where the search for a reserved service point's qualifier starts.
const FIRST_RESERVED: DAT_CONN_QUAL = 20000;

/// One client's dealings with the server, from either end.
pub struct Session {
    pub channel: Channel,
    pub zone: Zone,
    pub peer: Address,
    pub is_server: bool,
    requests: Evd,
}

impl Session {
    pub fn new(mut channel: Channel, adapter: &Adapter, is_server: bool) -> Result<Self> {
        let peer = channel.trade_addresses(adapter.address()?)?;
        Ok(Self { channel, zone: adapter.zone()?, peer, is_server, requests: adapter.evd(8, DAT_EVD_CR_FLAG)? })
    }

    /// Connects `link` to the peer's, through a service point made for the purpose.
    pub fn join(&mut self, link: &Link, reserved: bool, qos: DAT_QOS) -> Result {
        if self.is_server {
            let adapter = &self.zone.adapter;
            let listener = if reserved {
                reserve(adapter, &link.endpoint, &self.requests)
            } else {
                adapter.listen(None, &self.requests)
            }?;
            self.channel.send(listener.qualifier)?;
            link.accept(self.requests.request(PATIENCE)?, &[], PATIENCE)?;
        } else {
            link.endpoint.connect_with(&self.peer, self.channel.receive()?, &[], PATIENCE, qos)?;
            link.connection.expect(DAT_CONNECTION_EVENT_ESTABLISHED, 2 * PATIENCE)?;
        }
        Ok(())
    }

    pub fn part(&mut self, link: &Link) -> Result {
        self.channel.part(link, self.is_server)
    }

    pub fn connect_and_part(&mut self) -> Result {
        let link = Link::new(&self.zone, None)?;
        self.join(&link, false, DAT_QOS_BEST_EFFORT)?;
        self.part(&link)
    }
}

/// A reserved service point on the first qualifier that is free.
pub fn reserve(adapter: &Adapter, endpoint: &Endpoint, requests: &Evd) -> dat_client::Result<Listener> {
    let mut qualifier = FIRST_RESERVED;
    loop {
        match adapter.reserve(qualifier, endpoint, requests) {
            Err(error) if error.is(DAT_CONN_QUAL_IN_USE) && qualifier < u16::MAX.into() => qualifier += 1,
            outcome => return outcome,
        }
    }
}

/// For an endpoint that can post each of `steps`.
pub fn attributes_for(steps: &[Step], depth: usize) -> DAT_EP_ATTR {
    let segments = steps.iter().map(|step| step.segments).max().unwrap_or(1).try_into().unwrap_or(DAT_COUNT::MAX);
    DAT_EP_ATTR {
        max_recv_iov: segments,
        max_request_iov: segments,
        max_rdma_read_iov: segments,
        max_rdma_write_iov: segments,
        ..endpoint_attributes(depth, depth)
    }
}

pub fn segments<'a>(step: &Step, buffer: &'a Buffer) -> Vec<Segment<'a>> {
    (0..step.segments)
        .map(|index| buffer.segment(index * step.segment_bytes..(index + 1) * step.segment_bytes))
        .collect()
}
