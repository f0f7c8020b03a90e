//! What a device reports outside any call.

use std::io;

use dapl_core::os::{Interest, Watcher};
use dapl_core::transport::{Notice, Owner};
use dat_api::*;

use super::Verbs;
use crate::device::Device;
use crate::sys::*;

const COMPLETIONS: u64 = 0;
const DEVICE_EVENTS: u64 = 1;

impl Verbs {
    /// The owner of queues that are a connector's, of which the core knows nothing.
    pub(crate) const NO_OWNER: Owner = Owner(usize::MAX);

    pub(super) fn watch(&self, watcher: Watcher) -> io::Result<()> {
        let watcher = self.stalls.watcher.get_or_init(|| watcher);
        watcher.add(&self.channel.fd, COMPLETIONS, Interest::Read)?;
        watcher.add(&self.device.events, DEVICE_EVENTS, Interest::Read)
    }

    /// Reads one event. The descriptor stays ready while there are more.
    pub(super) fn read_events(&self, token: u64, notices: &mut Vec<Notice>) {
        let (fd, notice) = match token {
            COMPLETIONS => (&self.channel.fd, self.channel.next().map(|owner| Some(Notice::Completions(owner)))),
            _ => (&self.device.events, next_event(&self.device)),
        };
        match notice {
            Ok(notice) => notices.extend(notice),
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
            // The device was removed, and its descriptors would be ready for ever.
            Err(_) => {
                if let Some(watcher) = self.stalls.watcher.get() {
                    watcher.remove(fd);
                }
            }
        }
    }
}

fn next_event(device: &Device) -> io::Result<Option<Notice>> {
    let verbs = device.verbs;
    let mut event = ibv_async_event::default();
    // SAFETY: the context is live, and `event` is a valid place.
    status(unsafe { (verbs.ibv_get_async_event)(device.context(), &mut event) })?;
    let (element, kind) = (event.element, event.event_type);
    // SAFETY: the kind says which member is set. Destroying that object waits until the event is acknowledged.
    let (owner, number, name) = unsafe {
        let (owner, number) = match kind {
            IBV_EVENT_CQ_ERR => ((*element.cq).cq_context, 0),
            IBV_EVENT_QP_FATAL | IBV_EVENT_QP_REQ_ERR | IBV_EVENT_QP_ACCESS_ERR => {
                ((*element.qp).qp_context, (*element.qp).qp_num)
            }
            IBV_EVENT_SRQ_ERR | IBV_EVENT_SRQ_LIMIT_REACHED => ((*element.srq).srq_context, 0),
            _ => (std::ptr::null_mut(), element.port_num as u32),
        };
        (verbs.ibv_ack_async_event)(&mut event);
        (Owner(owner as usize), number, text((verbs.ibv_event_type_str)(kind)))
    };
    trace!(trace::DEVICE, "{device}: {name} ({number:#x})");
    let our_port = number == device.port().number.into();
    let of_port =
        [IBV_EVENT_PORT_ERR, IBV_EVENT_PORT_ACTIVE, IBV_EVENT_LID_CHANGE, IBV_EVENT_GID_CHANGE, IBV_EVENT_PKEY_CHANGE];
    if kind == IBV_EVENT_DEVICE_FATAL || our_port && of_port.contains(&kind) {
        device.note_change();
    }
    Ok(match kind {
        _ if owner == Verbs::NO_OWNER => {
            trace!(trace::ERROR, "{device}: {name} on ucm's own queue; no more connections can be made");
            None
        }
        // It says this of a request that met the peer's orderly close too. The stream's end always follows.
        IBV_EVENT_QP_FATAL if device.is_soft_iwarp() => None,
        IBV_EVENT_CQ_ERR => Some(Notice::CompletionsOverflowed(owner)),
        IBV_EVENT_QP_FATAL | IBV_EVENT_QP_REQ_ERR | IBV_EVENT_QP_ACCESS_ERR => {
            Some(Notice::QueuePairFailed(owner, number))
        }
        IBV_EVENT_SRQ_ERR => Some(Notice::SharedQueueFailed(owner)),
        IBV_EVENT_SRQ_LIMIT_REACHED => Some(Notice::SharedQueueLow(owner)),
        IBV_EVENT_DEVICE_FATAL => Some(Notice::DeviceFailed),
        IBV_EVENT_PORT_ERR if our_port => Some(Notice::PortDown),
        IBV_EVENT_PORT_ACTIVE | IBV_EVENT_LID_CHANGE | IBV_EVENT_GID_CHANGE | IBV_EVENT_PKEY_CHANGE if our_port => {
            device.refresh_port();
            None
        }
        _ => None,
    })
}

/// A counter that the kernel keeps for the port, or that Mellanox's drivers keep for the device.
pub(super) fn device_counter(device: &Device, counter: DAT_IA_COUNTERS) -> Option<u64> {
    let of_port = |name: &str| format!("ports/{}/counters/{name}", device.port().number);
    let of_device = |name: &str| format!("diag_counters/{name}");
    let file = match counter {
        DCNT_IA_LNK_ERR_RCV => of_port("port_rcv_errors"),
        DCNT_IA_LNK_ERR_RCV_REM_PHYS => of_port("port_rcv_remote_physical_errors"),
        DCNT_IA_LNK_ERR_RCV_CONSTRAINT => of_port("port_rcv_constraint_errors"),
        DCNT_IA_LNK_ERR_XMT_DISCARDS => of_port("port_xmit_discards"),
        DCNT_IA_LNK_ERR_XMT_CONTRAINT => of_port("port_xmit_constraint_errors"),
        DCNT_IA_LNK_ERR_INTEGRITY => of_port("local_link_integrity_errors"),
        DCNT_IA_LNK_ERR_EXC_BUF_OVERRUN => of_port("excessive_buffer_overrun_errors"),
        DCNT_IA_LNK_WARN_RCV_SW_RELAY => of_port("port_rcv_switch_relay_errors"),
        DCNT_IA_LNK_WARN_XMT_WAIT => of_port("port_xmit_wait"),
        DCNT_IA_DIAG_ERR_RQ_RAE => of_device("rq_num_rae"),
        DCNT_IA_DIAG_ERR_RQ_OOS => of_device("rq_num_oos"),
        DCNT_IA_DIAG_ERR_RQ_RIRE => of_device("rq_num_rire"),
        DCNT_IA_DIAG_ERR_RQ_UDSDPRD => of_device("rq_num_udsdprd"),
        DCNT_IA_DIAG_ERR_SQ_RAE => of_device("sq_num_rae"),
        DCNT_IA_DIAG_ERR_SQ_OOS => of_device("sq_num_oos"),
        DCNT_IA_DIAG_ERR_SQ_RIRE => of_device("sq_num_rire"),
        DCNT_IA_DIAG_ERR_SQ_RREE => of_device("sq_num_rree"),
        DCNT_IA_DIAG_ERR_SQ_TREE => of_device("sq_num_tree"),
        _ => return None,
    };
    std::fs::read_to_string(device.sysfs().join(file)).ok()?.trim().parse().ok()
}
