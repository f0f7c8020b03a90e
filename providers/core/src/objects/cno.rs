//! Consumer notification objects: one place to wait for events on several EVDs.

use std::collections::VecDeque;
use std::sync::Arc;

use dapl_os::EventFd;
use dat_api::*;

use crate::handles::{Handle, Kind, Locked, kind, unused};
use crate::seams::transport::Transport;
use crate::seams::{Error, Result, require};
use crate::shared::adapter::Adapter;
use crate::shared::agents::Agent;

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
    descriptor: Option<EventFd>,
    pub adapter: Arc<Adapter<T>>,
}
kind!(Cno, DAT_HANDLE_TYPE_CNO, DAT_INVALID_HANDLE_CNO);

impl<T: Transport> Cno<T> {
    pub fn create(adapter: Arc<Adapter<T>>, agent: Option<Agent>, descriptor: Option<EventFd>) -> Result<Handle> {
        agent.map_or(Ok(()), |_| adapter.agents.start())?;
        Self::insert(&adapter.group, |handle| {
            let link = Arc::new(CnoLink { handle });
            let triggered = VecDeque::with_capacity(16);
            Ok(Self { link, triggered, agent, descriptor, adapter: adapter.clone() })
        })
    }

    pub fn create_with_descriptor(adapter: Arc<Adapter<T>>) -> Result<(DAT_FD, Handle)> {
        let descriptor = EventFd::new().map_err(|error| {
            trace!(trace::ERROR, "cannot make a CNO's descriptor: {}", dapl_os::explain(&error));
            Error::resources(DAT_RESOURCE_DEVICE)
        })?;
        Ok((descriptor.number(), Self::create(adapter, None, Some(descriptor))?))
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
            descriptor.set();
        }
        if let Some(agent) = cno.agent.take() {
            cno.adapter.agents.call_soon(agent, evd);
        }
        cno.wake_sleepers();
    }

    pub fn pop(&mut self) -> Option<Handle> {
        let evd = self.triggered.pop_front()?;
        if let Some(descriptor) = self.descriptor.as_ref().filter(|_| self.triggered.is_empty()) {
            descriptor.clear();
        }
        Some(evd)
    }

    /// The EVD that triggered, without waiting.
    pub fn triggering_evd(&mut self) -> Result<Handle> {
        self.adapter.transport().progress(None);
        self.pop().ok_or(Error::new(DAT_QUEUE_EMPTY, DAT_NO_SUBTYPE))
    }

    pub fn query(&self) -> DAT_CNO_PARAM {
        let mut param = DAT_CNO_PARAM { ia_handle: self.adapter.handle().raw(), ..Default::default() };
        if let Some(descriptor) = &self.descriptor {
            param.proxy_type = DAT_PROXY_TYPE_FD;
            param.proxy.fd = descriptor.number();
        } else if let Some(Agent { function, data }) = self.agent {
            param.proxy_type = DAT_PROXY_TYPE_AGENT;
            param.proxy.agent = DAT_OS_WAIT_PROXY_AGENT { instance_data: data as _, proxy_agent_func: Some(function) };
        }
        param
    }

    pub fn free(cno: Locked<Self>) -> Result<()> {
        unused(&cno.link, DAT_INVALID_STATE_CNO_IN_USE).map(|()| drop(cno.remove()))
    }
}
