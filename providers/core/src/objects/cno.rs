//! Consumer notification objects: one place to wait for events on several EVDs.

use std::collections::VecDeque;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Instant;

use dat_api::*;

use super::evd::Evd;
use super::wait::Deadline;
use super::{Kind, unused};
use crate::adapter::{Adapter, Ia};
use crate::agents::Agent;
use crate::arena::{Handle, Locked};
use crate::error::require;
use crate::os::{self, PrivateFd, Sleep};
use crate::transport::Transport;
use crate::{Error, Result};

/// What an attached EVD holds.
pub(crate) struct CnoLink {
    pub handle: Handle,
}

pub(crate) struct Cno<T: Transport> {
    link: Arc<CnoLink>,
    /// Each EVD at most once, oldest first.
    triggered: VecDeque<Handle>,
    agent: Option<Agent>,
    /// Readable exactly while `triggered` has something.
    descriptor: Option<PrivateFd>,
    sleepers: u32,
    adapter: Arc<Adapter<T>>,
}

impl<T: Transport> Cno<T> {
    pub fn create(ia: Handle, agent: Option<Agent>, descriptor: Option<PrivateFd>) -> Result<Handle> {
        let adapter = Ia::<T>::adapter(ia)?;
        agent.map_or(Ok(()), |_| adapter.agents.start())?;
        T::arena().insert(&adapter, |handle| {
            let (link, triggered) = (Arc::new(CnoLink { handle }), VecDeque::with_capacity(16));
            Ok(Self { link, triggered, agent, descriptor, sleepers: 0, adapter: adapter.clone() })
        })
    }

    pub fn create_with_descriptor(ia: Handle) -> Result<(DAT_FD, Handle)> {
        // SAFETY: the call returns a new descriptor.
        let made = unsafe { PrivateFd::from_result(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK)) };
        let descriptor = made.map_err(|error| {
            trace!(trace::ERROR, "cannot make a CNO's descriptor: {}", os::explain(&error));
            Error::resources(DAT_RESOURCE_DEVICE)
        })?;
        Ok((descriptor.as_raw_fd(), Self::create(ia, None, Some(descriptor))?))
    }

    pub fn link(adapter: &Arc<Adapter<T>>, handle: Handle) -> Result<Arc<CnoLink>> {
        let cno = Self::lock(handle)?;
        require(Arc::ptr_eq(&cno.adapter, adapter), Error::handle(DAT_INVALID_HANDLE_CNO))?;
        Ok(cno.link.clone())
    }

    pub fn set_agent(&mut self, agent: Option<Agent>) -> Result<()> {
        agent.map_or(Ok(()), |_| self.adapter.agents.start())?;
        self.agent = agent;
        Ok(())
    }

    pub fn trigger(link: &CnoLink, evd: Handle) {
        let Ok(mut cno) = Self::lock(link.handle) else { return };
        if !cno.triggered.contains(&evd) {
            cno.triggered.push_back(evd);
        }
        if let Some(descriptor) = &cno.descriptor {
            os::signal_eventfd(descriptor);
        }
        if let Some(agent) = cno.agent.take() {
            cno.adapter.agents.call_soon(agent, evd);
        }
        if cno.sleepers > 0 {
            cno.wake_sleepers();
        }
    }

    fn pop(&mut self) -> Option<Handle> {
        let evd = self.triggered.pop_front()?;
        if let Some(descriptor) = self.descriptor.as_ref().filter(|_| self.triggered.is_empty()) {
            os::clear_eventfd(descriptor);
        }
        Some(evd)
    }

    /// The EVD that triggered, without waiting.
    pub fn triggering_evd(&mut self) -> Result<Handle> {
        self.adapter.transport.progress(None);
        self.pop().ok_or(Error::new(DAT_QUEUE_EMPTY, DAT_NO_SUBTYPE))
    }

    /// Gives a sleep if no EVD has events. [`Self::end_sleep`] follows that, and then another call.
    pub fn wait(mut cno: Locked<T, Self>, deadline: Deadline, found: &mut DAT_EVD_HANDLE) -> Result<Option<Sleep>> {
        cno.adapter.transport.progress(None);
        while let Some(evd) = cno.pop() {
            // The consumer may have emptied it since.
            let mut has_events = false;
            cno = cno.unlocked(|| has_events = Evd::<T>::has_events(evd))?;
            if has_events {
                *found = evd.raw();
                return Ok(None);
            }
        }
        let now = Instant::now();
        // OFED's value for a timeout, which its programs test for.
        require(!deadline.passed(now), Error(DAT_QUEUE_EMPTY))?;
        cno.adapter.transport.before_sleep();
        cno.sleepers += 1;
        Ok(Some(cno.sleep(deadline.left(now))))
    }

    pub fn end_sleep(handle: Handle) -> Result<Locked<T, Self>> {
        let mut cno = Self::lock_again(handle)?;
        cno.sleepers -= 1;
        Ok(cno)
    }

    pub fn query(&self) -> DAT_CNO_PARAM {
        let mut param = DAT_CNO_PARAM { ia_handle: self.adapter.handle().raw(), ..Default::default() };
        if let Some(descriptor) = &self.descriptor {
            param.proxy_type = DAT_PROXY_TYPE_FD;
            param.proxy.fd = descriptor.as_raw_fd();
        } else if let Some(Agent { function, data }) = self.agent {
            param.proxy_type = DAT_PROXY_TYPE_AGENT;
            param.proxy.agent = DAT_OS_WAIT_PROXY_AGENT { instance_data: data as _, proxy_agent_func: Some(function) };
        }
        param
    }

    pub fn free(cno: Locked<T, Self>) -> Result<()> {
        unused(&cno.link, DAT_INVALID_STATE_CNO_IN_USE)?;
        Self::destroy(cno);
        Ok(())
    }

    pub fn destroy(cno: Locked<T, Self>) {
        if cno.sleepers > 0 {
            cno.wake_sleepers();
        }
        drop(cno.remove());
    }
}
