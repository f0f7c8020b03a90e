//! Waiting on an EVD: poll for a moment, then sleep until the event thread has news.

use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

use dat_api::*;

use super::evd::Evd;
use crate::arena::Locked;
use crate::error::require;
use crate::event::Event;
use crate::os::Sleep;
use crate::transport::Transport;
use crate::{Error, Result};

/// Polls between two looks at the clock, which costs as much as one of them.
const POLLS_PER_ROUND: u32 = 16;
const UNWAITABLE: Error = Error::state(DAT_INVALID_STATE_EVD_UNWAITABLE);

pub(crate) struct Waiter {
    pub threshold: u32,
    deadline: Deadline,
    pub asleep: bool,
    /// The EVD became unwaitable, even if only for a moment.
    dismissed: bool,
}

/// Where a wait's results go.
pub(crate) struct Awaited<'a> {
    pub event: &'a mut MaybeUninit<Event>,
    /// The number of events that are left, also on a timeout.
    pub more: &'a mut DAT_COUNT,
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

    /// Starts a wait. Gives a sleep if it is not over; [`Self::resume_wait`] follows that.
    pub fn wait(mut self, timeout: DAT_TIMEOUT, threshold: DAT_COUNT, out: Awaited) -> Result<Option<Sleep>> {
        let threshold = u32::try_from(threshold).ok().filter(|count| (1..=self.length).contains(count));
        let threshold = threshold.ok_or(Error::argument(3))?;
        require(self.waitable, UNWAITABLE)?;
        require(self.waiter.is_none(), Error::state(DAT_INVALID_STATE_EVD_WAITER))?;
        self.counters.count(DCNT_EVD_WAIT);
        if self.reached(threshold) || timeout == 0 {
            return self.end_wait(threshold, out);
        }
        let start = Instant::now();
        let deadline = Deadline::after(start, timeout);
        self.waiter = Some(Waiter { threshold, deadline, asleep: false, dismissed: false });
        let mut now = start;
        while self.outlet.completions.is_some() && now - start < T::SPIN && !deadline.passed(now) {
            for _ in 0..POLLS_PER_ROUND {
                self = self.unlocked(std::hint::spin_loop)?;
                if self.is_over(threshold) {
                    return self.end_wait(threshold, out);
                }
            }
            now = Instant::now();
            // The peer may need this very core to answer.
            if now - start > T::SPIN / 8 {
                self = self.unlocked(std::thread::yield_now)?;
            }
        }
        self.resume_wait(out)
    }

    pub fn resume_wait(mut self, out: Awaited) -> Result<Option<Sleep>> {
        let waiter = self.waiter.as_mut().ok_or(UNWAITABLE)?;
        let (threshold, deadline, slept) = (waiter.threshold, waiter.deadline, std::mem::take(&mut waiter.asleep));
        if slept && self.is_over(threshold) {
            self.counters.count(DCNT_EVD_WAIT_NOTIFY);
            return self.end_wait(threshold, out);
        }
        self.arm();
        let now = Instant::now();
        if self.is_over(threshold) || deadline.passed(now) {
            return self.end_wait(threshold, out);
        }
        self.transport().before_sleep();
        self.counters.count(DCNT_EVD_WAIT_BLOCKED);
        self.waiter.iter_mut().for_each(|waiter| waiter.asleep = true);
        Ok(Some(self.sleep(deadline.left(now))))
    }

    fn is_over(&mut self, threshold: u32) -> bool {
        self.waiter.as_ref().is_none_or(|waiter| waiter.dismissed) || self.reached(threshold)
    }

    fn end_wait(mut self, threshold: u32, Awaited { event, more }: Awaited) -> Result<Option<Sleep>> {
        require(self.waiter.take().is_none_or(|waiter| !waiter.dismissed), UNWAITABLE)?;
        let found = self.queued() >= threshold && self.take(event);
        *more = self.queued() as DAT_COUNT;
        require(found, self.nothing(DAT_TIMEOUT_EXPIRED)).map(|()| None)
    }

    /// The waiter was cancelled in its sleep. What came for it is now the CNO's to announce.
    pub fn abandon_wait(mut self) {
        self.waiter = None;
        let handle = self.handle();
        drop(self);
        Evd::<T>::refresh(handle);
    }

    pub fn set_waitable(&mut self, waitable: bool) {
        self.waitable = waitable;
        if !waitable && let Some(waiter) = &mut self.waiter {
            waiter.dismissed = true;
            self.wake_sleepers();
        }
    }
}
