//! An adapter's control lock. The other files of this layer add what can be done under it.

use std::sync::Arc;
use std::time::Instant;

use dapl_os::Guard;
use dat_api::*;

use crate::objects::endpoint::Endpoint;
use crate::seams::connector::{Connector, LinkId};
use crate::seams::transport::Transport;
use crate::seams::{Error, Result, within};
use crate::shared::adapter::{Adapter, Connections, Link};

pub(crate) struct Control<'a, T: Transport> {
    pub(super) adapter: &'a Arc<Adapter<T>>,
    pub(super) state: Guard<'a, Connections<T>>,
}

impl<T: Transport> Drop for Control<'_, T> {
    fn drop(&mut self) {
        if let Some(deadline) = self.deadline()
            && self.state.next_turn.is_none_or(|turn| deadline < turn)
        {
            self.state.next_turn = Some(deadline);
            self.adapter.context.poller.wake();
        }
    }
}

impl<'a, T: Transport> Control<'a, T> {
    pub fn of(adapter: &'a Arc<Adapter<T>>) -> Self {
        Self { adapter, state: adapter.control.lock() }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let connector = self.state.connector.as_ref().and_then(|connector| connector.deadline());
        connector.into_iter().chain(self.state.timers.first().map(|timer| timer.0)).min()
    }

    pub(super) fn connector(&mut self) -> Result<&mut (dyn Connector<T> + 'static)> {
        self.state.connector.as_deref_mut().ok_or(Error::handle(DAT_INVALID_HANDLE_IA))
    }

    pub fn close(mut self) {
        self.state.connector = None;
    }

    pub(super) fn set_deadline(&mut self, endpoint: &mut Endpoint<T>, deadline: Option<Instant>) {
        if let Some(old) = std::mem::replace(&mut endpoint.deadline, deadline) {
            self.state.timers.remove(&(old, endpoint.handle));
        }
        self.state.timers.extend(deadline.map(|deadline| (deadline, endpoint.handle)));
    }

    pub(super) fn attach(&mut self, link: LinkId, endpoint: &mut Endpoint<T>, request_data: Option<Vec<u8>>) {
        endpoint.links.insert(link);
        self.state.links.insert(link, Link { endpoint: endpoint.handle, request_data });
    }
}

/// Refuses private data that is too long, and says by how much.
pub(super) fn check_private_data(data: &[u8], limit: usize, position: u32) -> Result<()> {
    within("bytes of private data", data.len() as i32, 0, limit as u32, Error::argument(position)).map(drop)
}
