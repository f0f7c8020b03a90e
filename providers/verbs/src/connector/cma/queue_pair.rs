//! Taking a link's queue pair to where it can send, as the request and the reply go out.

use std::io;
use std::sync::Arc;

use dat_api::*;

use super::Ids;
use super::id::Id;
use super::link::{Call, Link, State};
use crate::port::{self, Reads};
use crate::sys::*;
use crate::transport::QueuePair;

impl Ids {
    /// An adapter's memory and queues are on one device, and cannot follow its address to another.
    pub(super) fn check_device(&self, id: &Id) -> io::Result<()> {
        // SAFETY: the id keeps its device live.
        if id.device().is_none_or(|(listed, _)| unsafe { self.device.is(listed) }) {
            return Ok(());
        }
        self.device.note_change();
        Err(io::Error::other("our address has moved to another device, which takes a new dat_ia_open"))
    }

    /// What to ask of the peer or grant it.
    fn capped(&self, asked: Reads) -> Reads {
        let attributes = &self.device.attributes;
        // Soft-iWARP answers no read while one of its own waits for credit, so two peers could wait for each other.
        let asked = if self.device.is_soft_iwarp() { Reads { incoming: u8::MAX, outgoing: u8::MAX } } else { asked };
        let capped = |asked: u8, most: i32| most.clamp(0, asked.into()) as u8;
        Reads {
            incoming: capped(asked.incoming, attributes.max_qp_rd_atom),
            outgoing: capped(asked.outgoing, attributes.max_qp_init_rd_atom),
        }
    }

    pub(super) fn request(&self, link: &Link, call: &Call) -> io::Result<()> {
        let number = link.queue_pair.as_ref().map_or(0, |queue_pair| queue_pair.number());
        let reads = self.capped(call.reads);
        let retries = self.device.port().max_retries;
        self.attach_queue_pair(link);
        link.id.connect(number, reads, retries, &link.with_trailer(&call.private_data))
    }

    /// Lets an old librdmacm ready the queue pair. On iWARP the kernel does that. Returns whether it was attached.
    fn attach_queue_pair(&self, link: &Link) -> bool {
        let is_old = link.id.must_ready_queue_pair() && !self.device.iwarp;
        if is_old {
            // SAFETY: a link drops its id first, and gives up its queue pair only after `detach_queue_pair`.
            unsafe { link.id.show(link.queue_pair.as_deref()) };
        }
        is_old
    }

    pub(super) fn detach_queue_pair(&self, link: &Link) -> io::Result<()> {
        // SAFETY: nothing is shown.
        unsafe { link.id.show(None) };
        let attributes = ibv_qp_attr { min_rnr_timer: self.device.port().tuning.rnr_timer, ..port::state(IBV_QPS_RTS) };
        let change = (attributes, IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER);
        link.queue_pair.as_ref().map_or(Ok(()), |queue_pair| queue_pair.modify(change))
    }

    /// Takes the queue pair to where it can send. The passive side gives the reads that it is about to grant.
    pub(super) fn ready(&self, link: &Link, granted: Option<Reads>) -> io::Result<()> {
        let (Some(queue_pair), port) = (&link.queue_pair, self.device.port()) else { return Ok(()) };
        if !port.ethernet || link.id.device().is_some_and(|(_, number)| number != port.number) {
            // The interface decides the partition, and a bond the port.
            let (attributes, _) = link.id.transition(IBV_QPS_INIT)?;
            queue_pair.modify((attributes, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT))?;
        }
        let mut receive = link.id.transition(IBV_QPS_RTR)?;
        // The kernel's own pause for a receiver that is not ready is 655 ms.
        receive.0.min_rnr_timer = port.tuning.rnr_timer;
        receive.0.max_dest_rd_atomic = granted.map_or(receive.0.max_dest_rd_atomic, |reads| reads.incoming);
        queue_pair.modify(receive)?;
        let mut send = link.id.transition(IBV_QPS_RTS)?;
        // With 0 a read would wait for ever. If the peer really serves none, it answers with an error.
        send.0.max_rd_atomic = granted.map_or(send.0.max_rd_atomic, |reads| reads.outgoing).max(1);
        send.0.timeout = send.0.timeout.max(settings::ACK_TIMER.given().unwrap_or(0) as u8);
        send.0.retry_cnt = send.0.retry_cnt.min(port.max_retries);
        queue_pair.modify(send)
    }

    pub(super) fn reply(&self, link: &mut Link, queue_pair: Arc<QueuePair>, private_data: &[u8]) -> io::Result<()> {
        let State::Deciding(reads) = link.state else { return Err(io::ErrorKind::InvalidInput.into()) };
        self.check_device(&link.id)?;
        let number = queue_pair.number();
        let granted = self.capped(reads);
        link.state = State::Replied;
        link.queue_pair = Some(queue_pair);
        let data = if link.credit.is_some() { link.with_trailer(private_data) } else { private_data.to_vec() };
        self.counters.count(DCNT_IA_CM_REP_TX);
        if self.attach_queue_pair(link) {
            return link.id.accept(number, granted, &data).and_then(|()| self.detach_queue_pair(link));
        }
        if !self.device.iwarp {
            self.ready(link, Some(granted))?;
        }
        link.id.accept(number, granted, &data)
    }
}
