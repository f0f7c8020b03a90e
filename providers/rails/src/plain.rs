//! A queue pair of the home rail that serves the consumer as it is: for a peer with one rail, or for datagrams.

use std::collections::VecDeque;

use dapl_core::transport::*;
use dapl_core::{Error, Result};
use dapl_emulation::queues::Queues;
use dat_api::DAT_DTO_ERR_LOCAL_EP;

use crate::fabric::{Part, Posted, Tag};
use crate::memory::Registered;

pub struct Plain<T: Transport> {
    /// The core's ids. Requests are found by their number, and receives complete in order.
    requests: Vec<u64>,
    posted: u16,
    receives: VecDeque<u64>,
    pub part: Part<T>,
}

impl<T: Transport> Plain<T> {
    pub fn new(part: Part<T>) -> Result<Self> {
        let requests = dapl_os::memory::filled(0, part.shape.requests.next_power_of_two() as usize)?;
        let mut receives = VecDeque::new();
        receives.try_reserve_exact(part.shape.receives as usize)?;
        Ok(Self { requests, posted: 0, receives, part })
    }

    pub fn post<Outer>(&mut self, request: &Request<Outer>) -> Result<()>
    where
        Outer: Transport<Window = Registered<T::Window>, Route = T::Route>,
    {
        let operation = match request.operation {
            Operation::Send => Operation::Send,
            Operation::SendWithInvalidate(key) => Operation::SendWithInvalidate(key),
            Operation::Write(target) => Operation::Write(target),
            Operation::WriteWithImmediate(target, value) => Operation::WriteWithImmediate(target, value),
            Operation::Read(source) => Operation::Read(source),
            Operation::FetchAndAdd(target, addend) => Operation::FetchAndAdd(target, addend),
            Operation::CompareAndSwap { target, compare, swap } => Operation::CompareAndSwap { target, compare, swap },
            Operation::Bind(window) => {
                Operation::Bind(window.parts[self.part.rail].as_ref().ok_or(Error::NOT_SUPPORTED)?)
            }
            Operation::SendDatagram(route, number) => Operation::SendDatagram(route, number),
        };
        let Request { id, segments, length, signalled, solicited, fenced, follows_read, .. } = *request;
        let place = usize::from(self.posted) % self.requests.len();
        self.requests[place] = id;
        let id = self.part.tag.request(self.posted);
        let request = Request { id, operation, segments, length, signalled, solicited, fenced, follows_read };
        self.part.transport().post(&self.part.pair, &request)?;
        self.posted = self.posted.wrapping_add(1);
        Ok(())
    }

    /// Passes the consumer's receives on. Of a shared queue it holds one, since the device cannot wait for us.
    pub fn feed(&mut self, queues: &mut Queues) {
        while self.receives.len() < self.part.shape.receives as usize && queues.receives.hold() {
            let mut segments = [Segment::default(); MAX_SEGMENTS];
            let mut count = 0;
            for segment in queues.receives.own.segments() {
                segments[count] = segment;
                count += 1;
            }
            match self.part.transport().post_receive(&self.part.pair, self.part.tag.receive(0), &segments[..count]) {
                Ok(()) => self.receives.extend(queues.receives.own.pop()),
                Err(_) => _ = queues.complete_receive(DAT_DTO_ERR_LOCAL_EP, 0, Received::Plain),
            }
        }
    }

    /// One of another queue pair, which a call tried and gave up, is ignored.
    pub fn complete(&mut self, completion: Completion, queues: &Queues) {
        let Completion { id, status, length, received, .. } = completion;
        match Tag::of(id) {
            (tag, _) if tag != self.part.tag => {}
            (_, Posted::Request(number)) => {
                queues.complete_request(self.requests[usize::from(number) % self.requests.len()], status);
            }
            (_, Posted::Receive(_)) => {
                if let Some(id) = self.receives.pop_front() {
                    queues.receive_completions.push(id, status, length, queues.number(), received);
                }
            }
        }
    }
}
