//! Waiting on an EVD: poll for a moment, then sleep until the event thread has news.

use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use dat_api::*;

use super::evd::Evd;
use crate::arena::Locked;
use crate::error::require;
use crate::event::Event;
use crate::transport::Transport;
use crate::{Error, Result};

/// Polls between two looks at the clock, which costs as much as one of them.
const POLLS_PER_ROUND: u32 = 16;
const UNWAITABLE: Error = Error::state(DAT_INVALID_STATE_EVD_UNWAITABLE);

pub(crate) struct Waiter {
    pub threshold: u32,
    pub asleep: bool,
    /// The EVD became unwaitable, even if only for a moment.
    dismissed: bool,
}

/// When a wait ends.
#[derive(Clone, Copy)]
pub(crate) struct Deadline(pub Option<Instant>);

impl Deadline {
    pub fn after(now: Instant, microseconds: DAT_TIMEOUT) -> Self {
        Self((microseconds != DAT_TIMEOUT_INFINITE).then(|| now + Duration::from_micros(microseconds.into())))
    }

    pub fn passed(self, now: Instant) -> bool {
        self.0.is_some_and(|deadline| now >= deadline)
    }

    pub fn left(self, now: Instant) -> Option<Duration> {
        self.0.map(|deadline| deadline.saturating_duration_since(now))
    }
}

impl<T: Transport> Locked<T, Evd<T>> {
    fn reached(&mut self, threshold: u32) -> bool {
        if self.queued() < threshold {
            self.transport().progress(None);
        }
        let length = self.length;
        self.absorb(length);
        self.queued() >= threshold
    }

    /// `more` gets the number of events that are left, also on a timeout.
    pub fn wait(
        mut self,
        timeout: DAT_TIMEOUT,
        threshold: DAT_COUNT,
        out: &mut MaybeUninit<Event>,
        more: &mut DAT_COUNT,
    ) -> Result<()> {
        let threshold = u32::try_from(threshold).ok().filter(|count| (1..=self.length).contains(count));
        let threshold = threshold.ok_or(Error::argument(3))?;
        require(self.waitable, UNWAITABLE)?;
        require(self.waiter.is_none(), Error::state(DAT_INVALID_STATE_EVD_WAITER))?;
        self.counters.count(DCNT_EVD_WAIT);
        if !self.reached(threshold) && timeout != 0 {
            self.waiter = Some(Waiter { threshold, asleep: false, dismissed: false });
            self = self.block(timeout, threshold)?;
            let waiter = self.waiter.take();
            require(waiter.is_some_and(|waiter| !waiter.dismissed), UNWAITABLE)?;
        }
        let found = self.queued() >= threshold && self.take(out);
        *more = self.queued() as DAT_COUNT;
        require(found, self.nothing(DAT_TIMEOUT_EXPIRED))
    }

    fn block(mut self, timeout: DAT_TIMEOUT, threshold: u32) -> Result<Self> {
        let start = Instant::now();
        let deadline = Deadline::after(start, timeout);
        let over = |evd: &mut Self| evd.waiter.as_ref().is_none_or(|waiter| waiter.dismissed) || evd.reached(threshold);
        let mut now = start;
        while self.outlet.completions.is_some() && now - start < T::SPIN && !deadline.passed(now) {
            for _ in 0..POLLS_PER_ROUND {
                self = self.unlocked(std::hint::spin_loop)?;
                if over(&mut self) {
                    return Ok(self);
                }
            }
            now = Instant::now();
            // The peer may need this very core to answer.
            if now - start > T::SPIN / 8 {
                self = self.unlocked(std::thread::yield_now)?;
            }
        }
        while !deadline.passed(now) {
            self.arm();
            if over(&mut self) {
                break;
            }
            self.transport().before_sleep();
            self.counters.count(DCNT_EVD_WAIT_BLOCKED);
            self.set_asleep(true);
            self = self.sleep(deadline.left(now))?;
            self.set_asleep(false);
            if over(&mut self) {
                self.counters.count(DCNT_EVD_WAIT_NOTIFY);
                break;
            }
            now = Instant::now();
        }
        Ok(self)
    }

    fn set_asleep(&mut self, asleep: bool) {
        if let Some(waiter) = &mut self.waiter {
            waiter.asleep = asleep;
        }
    }

    pub fn set_waitable(&mut self, waitable: bool) {
        self.waitable = waitable;
        if !waitable && let Some(waiter) = &mut self.waiter {
            waiter.dismissed = true;
            self.wake_sleepers();
        }
    }
}
