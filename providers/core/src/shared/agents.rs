//! Calling the agents of an adapter's CNOs. An agent may block, so it never runs on the event thread.

use std::collections::VecDeque;
use std::sync::Arc;

use dapl_os::{Lock, Signal, Thread};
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

#[derive(Default)]
struct State {
    /// Each with the EVD that triggered.
    calls: VecDeque<(Agent, Handle)>,
    /// From the adapter's first agent on.
    thread: Option<Thread>,
    stopped: bool,
}

#[derive(Default)]
pub(crate) struct Agents {
    state: Lock<State>,
    changed: Signal,
}

impl Agents {
    /// An agent is about to be installed.
    pub fn start(self: &Arc<Self>) -> Result<()> {
        let mut state = self.state.lock();
        let this = self.clone();
        if state.thread.is_none() && !state.stopped {
            state.thread = Some(Thread::spawn(c"dapl-agents", move || this.run()).map_err(|error| {
                trace!(trace::ERROR, "cannot start a thread for a CNO's agent: {error}");
                Error::NO_MEMORY
            })?);
        }
        Ok(())
    }

    fn run(&self) {
        while let Some(mut state) = Some(self.state.lock()).filter(|state| !state.stopped) {
            let next = state.calls.pop_front().ok_or_else(|| self.changed.sleep(None));
            drop(state);
            match next {
                // SAFETY: the consumer gave us this function to be called with this data.
                Ok((agent, evd)) => unsafe { (agent.function)(agent.data as DAT_PVOID, evd.raw()) },
                Err(sleep) => sleep.run(),
            }
        }
    }

    pub fn call_soon(&self, agent: Agent, evd: Handle) {
        self.state.lock().calls.push_back((agent, evd));
        self.changed.wake_all();
    }

    /// Drops the calls that have not begun, and waits for one that has. An agent may do this itself.
    pub fn stop(&self) {
        let mut state = self.state.lock();
        state.stopped = true;
        let thread = state.thread.take();
        drop(state);
        self.changed.wake_all();
        if let Some(thread) = thread {
            thread.join();
        }
    }
}
