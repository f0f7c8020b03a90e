//! Calling the agents of an adapter's CNOs. An agent may block, so it never runs on the event thread.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use dapl_os::{Lock, Thread};
use dat_api::*;

use crate::handles::Handle;
use crate::seams::{Error, Result};

/// A function of the consumer's to call at the next trigger.
#[derive(Clone, Copy)]
pub(crate) struct Agent {
    pub function: unsafe extern "C" fn(DAT_PVOID, DAT_EVD_HANDLE),
    pub data: usize,
}

impl Agent {
    pub fn from_c(agent: DAT_OS_WAIT_PROXY_AGENT) -> Option<Self> {
        agent.proxy_agent_func.map(|function| Self { function, data: agent.instance_data as usize })
    }
}

/// With the EVD that triggered.
type Call = (Agent, Handle);

#[derive(Default)]
pub(crate) struct Agents {
    /// From the adapter's first agent on.
    caller: Lock<Option<(mpsc::Sender<Call>, Thread)>>,
    stopped: Arc<AtomicBool>,
}

impl Agents {
    /// An agent is about to be installed.
    pub fn start(&self) -> Result<()> {
        let mut caller = self.caller.lock();
        if caller.is_some() || self.stopped.load(SeqCst) {
            return Ok(());
        }
        let ((sender, calls), stopped) = (mpsc::channel::<Call>(), self.stopped.clone());
        let thread = Thread::spawn("dapl-agents", move || {
            for (agent, evd) in calls.iter().take_while(|_| !stopped.load(SeqCst)) {
                // SAFETY: the consumer gave us this function to be called with this data.
                unsafe { (agent.function)(agent.data as DAT_PVOID, evd.raw()) }
            }
        });
        let thread = thread.map_err(|error| {
            trace!(trace::ERROR, "cannot start a thread for a CNO's agent: {error}");
            Error::resources(DAT_RESOURCE_MEMORY)
        })?;
        *caller = Some((sender, thread));
        Ok(())
    }

    pub fn call_soon(&self, agent: Agent, evd: Handle) {
        if let Some((sender, _)) = &*self.caller.lock() {
            let _ = sender.send((agent, evd));
        }
    }

    /// Drops the calls that have not begun, and waits for one that has. An agent may do this itself.
    pub fn stop(&self) {
        self.stopped.store(true, SeqCst);
        let caller = self.caller.lock().take();
        if let Some((sender, thread)) = caller {
            drop(sender);
            thread.join();
        }
    }
}
