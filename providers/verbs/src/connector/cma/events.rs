//! What each of librdmacm's events does to a link in each state.

use std::io;
use std::time::Instant;

use dapl_cm::End;
use dapl_core::connector::*;
use dat_api::*;

use super::id::Event;
use super::link::{Call, Link, State};
use super::{Ids, trailer};
use crate::Verbs;
use crate::sys::*;
use crate::transport::pause_after;

/// What OFED puts before a consumer's rejection data, and skips unread.
pub(super) const CONSUMER_MARK: [u8; 4] = [2, 0, 2, 0];
/// The same as the kernel sends for a process that died with the request unanswered.
pub(super) const PROVIDER_MARK: [u8; 4] = [0; 4];
/// InfiniBand's reason for any rejection that came from a process.
const REJECTED_BY_PROCESS: i32 = 28;
/// Its reason when nothing listens.
const NO_LISTENER: i32 = 8;

impl Ids {
    /// Gives the link's end, if this is it.
    pub(super) fn advance(
        &mut self,
        link: &mut Link,
        mut event: Event,
        reports: &mut Reports<Verbs>,
    ) -> io::Result<Option<End>> {
        let token = event.token;
        let timed_out = event.status == -libc::ETIMEDOUT;
        let has_heard = link.has_heard();
        let established = |private_data| Report::Established { link: LinkId(token), private_data };
        match (&mut link.state, event.kind) {
            (State::Pausing(_), _) => {}
            (State::Resolving { tries, .. }, RDMA_CM_EVENT_ADDR_RESOLVED) => {
                *tries = 1;
                self.check_device(&link.id)?;
                link.id.resolve_route(self.for_route.milliseconds)?;
            }
            (State::Resolving { tries, .. }, RDMA_CM_EVENT_ADDR_ERROR)
                if timed_out && *tries < self.for_address.tries =>
            {
                *tries += 1;
                link.id.resolve_address(self.address, link.peer, self.for_address.milliseconds)?;
            }
            (State::Resolving { tries, .. }, RDMA_CM_EVENT_ROUTE_ERROR)
                if timed_out && *tries < self.for_route.tries =>
            {
                *tries += 1;
                link.id.resolve_route(self.for_route.milliseconds)?;
            }
            (State::Resolving { call, .. }, RDMA_CM_EVENT_ROUTE_RESOLVED) => {
                let call = call.clone();
                self.counters.count(DCNT_IA_CM_REQ_TX);
                match self.request(link, &call) {
                    // Soft-iWARP makes its TCP connection during the call.
                    Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                        return Ok(self.nothing_listens(token, link, call));
                    }
                    result => result.map(|()| link.state = State::Requested(call))?,
                }
            }
            (State::Resolving { .. }, _) => return Err(io::Error::from_raw_os_error(event.status.wrapping_abs())),
            // Where the kernel or librdmacm readies the queue pair, only the establishment is reported.
            (State::Requested(_), RDMA_CM_EVENT_CONNECT_RESPONSE | RDMA_CM_EVENT_ESTABLISHED) => {
                self.counters.count(DCNT_IA_CM_REP_RX);
                if event.kind == RDMA_CM_EVENT_CONNECT_RESPONSE {
                    self.ready(link, None)?;
                    link.id.establish()?;
                } else if !self.device.iwarp {
                    self.detach_queue_pair(link)?;
                } else if let Some(filter) = link.filter() {
                    filter.set_open(true);
                    filter.start(trailer::take(&mut event.private_data), true);
                }
                self.counters.count(DCNT_IA_CM_RTU_TX);
                link.state = State::Established;
                reports.push(established(event.private_data));
            }
            (State::Requested(call), RDMA_CM_EVENT_REJECTED) if event.status == NO_LISTENER => {
                let call = call.clone();
                return Ok(self.nothing_listens(token, link, call));
            }
            (State::Requested(_), RDMA_CM_EVENT_REJECTED) => {
                let end = rejection(event.status, &event.private_data);
                self.counters.count(if end == End::Refused { DCNT_IA_CM_ERR_REJ_RX } else { DCNT_IA_CM_USER_REJ_RX });
                return Ok(Some(end));
            }
            // The stream ended before a reply, or with something else.
            (State::Requested(_), RDMA_CM_EVENT_CONNECT_ERROR)
                if self.device.iwarp && event.status != -libc::EHOSTUNREACH =>
            {
                return Ok(Some(End::Refused));
            }
            (State::Requested(_), _) => return Ok(Some(End::Unanswered)),
            (State::Replied, RDMA_CM_EVENT_ESTABLISHED) => {
                link.state = State::Listening(Instant::now());
                link.set_streams(true);
                self.listen_for_peer(token, link, reports);
            }
            (State::Replied | State::Listening(_), _) if !has_heard => return Ok(Some(End::Abandoned)),
            (State::Replied | State::Listening(_) | State::Established, RDMA_CM_EVENT_DISCONNECTED) => {
                // A peer disconnects only what it has confirmed, though that message may be lost.
                if !matches!(link.state, State::Established) {
                    reports.push(established(Vec::new()));
                }
                self.counters.count(DCNT_IA_CM_DREQ_RX);
                let _ = link.id.disconnect();
                return Ok(Some(End::Disconnected));
            }
            (State::Deciding(_) | State::Replied | State::Listening(_), _) => return Ok(Some(End::Abandoned)),
            (State::Established | State::Closing, _) => return Ok(Some(End::Lost)),
        }
        Ok(None)
    }

    /// The passive side is connected once it may send: at once, unless it waits for a peer's first message. That peer may be
    /// stopped; if it dies, the stream ends.
    pub(super) fn listen_for_peer(&mut self, token: u64, link: &mut Link, reports: &mut Reports<Verbs>) {
        if let State::Listening(since) = link.state
            && !link.has_heard()
        {
            self.timers.insert((Instant::now() + pause_after(since.elapsed()), token));
            return;
        }
        self.counters.count(DCNT_IA_CM_RTU_RX);
        link.state = State::Established;
        reports.push(Report::Established { link: LinkId(token), private_data: Vec::new() });
        if let Some(filter) = link.filter() {
            filter.start(link.credit, false);
        }
    }

    fn nothing_listens(&mut self, token: u64, link: &mut Link, mut call: Call) -> Option<End> {
        // An old librdmacm has stopped the queue pair that it was shown.
        let is_spent = link.id.must_ready_queue_pair() && !self.device.iwarp;
        let Some(when) = call.redials.next().filter(|_| !is_spent) else {
            self.counters.count(DCNT_IA_CM_ERR_REJ_RX);
            return Some(End::Refused);
        };
        link.state = State::Pausing(call);
        self.timers.insert((when, token));
        None
    }
}

fn rejection(status: i32, data: &[u8]) -> End {
    match data.split_first_chunk() {
        // iWARP has no reasons, and its drivers differ in the error number that they give.
        Some((mark, rest)) if *mark != PROVIDER_MARK && (status == REJECTED_BY_PROCESS || status < 0) => {
            End::Rejected(rest.to_vec())
        }
        _ => End::Refused,
    }
}

#[test]
fn only_a_marked_rejection_is_the_consumers() {
    assert_eq!(rejection(28, &[2, 0, 2, 0, 7]), End::Rejected(vec![7]));
    for status in [-libc::ECONNREFUSED, -libc::ECONNRESET] {
        assert_eq!(rejection(status, &[2, 0, 2, 0]), End::Rejected(vec![]));
        assert_eq!(rejection(status, &[]), End::Refused);
    }
    assert_eq!([rejection(28, &[0; 148]), rejection(8, &[2; 148]), rejection(28, &[])], [const { End::Refused }; 3]);
}
