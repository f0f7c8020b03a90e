//! What one rail has shown on one connection, through all its lanes, and whether it may carry traffic.
//!
//! It is a circuit breaker. A new lane must first echo a probe of full size. A rail that has failed then rests, for twice
//! as long after each failure, and must echo a run of probes in time before it serves again.

use std::time::{Duration, Instant};

use dapl_cm::rails::{Ailment, Condition};

use super::speeds::Verdict;

/// Probes in a trial. At an MTU of 1,500 they make 450 packets, so even a loss of 1% most likely meets one.
const TRIAL: u32 = 32;
/// A busy host can make a sound lane look late once or twice. After so many failures in a row, the user is told.
const FAILURES_TO_TELL: u32 = 3;
/// The longest rest, in timeouts. A rail that serves for as long has its failures forgotten.
const LONGEST_REST: u32 = 4;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Standing {
    #[default]
    NoLane,
    /// The lane came at this time, and has had no echo.
    Unproven(Instant),
    Resting,
    /// So many echoes are still to come.
    OnTrial(u32),
    /// Since this time.
    Serving(Instant),
}

/// Failures with no long service between them.
#[derive(Clone, Copy)]
struct Failures {
    count: u32,
    /// These are of the latest.
    cause: Ailment,
    rest_ends: Instant,
}

#[derive(Clone, Copy, Default)]
pub struct Record {
    standing: Standing,
    failures: Option<Failures>,
    /// What the user is to be told of, until the rail has recovered.
    ailment: Option<Ailment>,
}

impl Record {
    /// For a rail that other connections are without. It must pass a trial, but need not rest.
    pub fn doubtful(now: Instant) -> Self {
        Self { failures: Some(Failures { count: 1, cause: Ailment::Late, rest_ends: now }), ..Self::default() }
    }

    pub fn is_serving(&self) -> bool {
        matches!(self.standing, Standing::Serving(_))
    }

    pub fn is_on_trial(&self) -> bool {
        matches!(self.standing, Standing::OnTrial(_))
    }

    pub fn is_unproven(&self) -> bool {
        matches!(self.standing, Standing::Unproven(_))
    }

    pub fn failures(&self) -> u32 {
        self.failures.map_or(0, |failures| failures.count)
    }

    pub fn condition(&self) -> Condition {
        match self.ailment {
            Some(ailment) => Condition::Ill(ailment),
            None if self.is_serving() => Condition::Well,
            None => Condition::Unknown,
        }
    }

    /// Whether time alone can change it.
    pub fn needs_ticks(&self) -> bool {
        match self.standing {
            Standing::NoLane => false,
            Standing::Serving(_) => self.ailment.is_some() && !self.was_slow(),
            Standing::Unproven(_) | Standing::Resting | Standing::OnTrial(_) => true,
        }
    }

    fn was_slow(&self) -> bool {
        self.failures.is_some_and(|failures| failures.cause == Ailment::Slow)
    }

    pub fn join(&mut self, now: Instant) {
        self.standing = Standing::Unproven(now);
    }

    /// The lane's probe is back.
    pub fn note_echo(&mut self, now: Instant) {
        self.standing = match self.standing {
            Standing::Unproven(_) if self.failures.is_some() => Standing::Resting,
            Standing::Unproven(_) | Standing::OnTrial(1) => Standing::Serving(now),
            Standing::OnTrial(echoes) => Standing::OnTrial(echoes - 1),
            other => other,
        };
        // Only an echo tells a rail that keeps failing from one that is dead.
        match self.failures.filter(|failures| failures.count >= FAILURES_TO_TELL) {
            Some(failures) => self.ailment = Some(failures.cause),
            None if self.is_serving() => self.ailment = None,
            None => {}
        }
    }

    /// The lane carries nothing for a while.
    pub fn fail(&mut self, cause: Ailment, timeout: Duration, now: Instant) {
        let longest_rest = LONGEST_REST * timeout;
        let is_forgotten = matches!(self.standing, Standing::Serving(since) if now - since >= longest_rest);
        let earlier = if is_forgotten { 0 } else { self.failures() };
        let rest = (timeout / 2).saturating_mul(2_u32.saturating_pow(earlier)).min(longest_rest);
        self.failures = Some(Failures { count: earlier.saturating_add(1), cause, rest_ends: now + rest });
        self.standing = Standing::Resting;
    }

    /// The lane is gone. With `was_heard`, short messages had crossed it both ways.
    pub fn lose(&mut self, was_heard: bool, timeout: Duration, now: Instant) {
        if matches!(self.standing, Standing::Unproven(since) if now - since >= timeout / 4) {
            self.ailment = Some(if was_heard { Ailment::DropsLongPackets } else { Ailment::Silent });
        }
        if self.standing != Standing::Resting {
            self.fail(Ailment::Late, timeout, now);
        }
        self.standing = Standing::NoLane;
    }

    pub fn tick(&mut self, is_probing: bool, verdict: Verdict, timeout: Duration, now: Instant) {
        // Only long transfers can show that a slow rail has recovered.
        let is_fit = verdict == Verdict::Helps || verdict == Verdict::Open && !self.was_slow();
        match self.standing {
            Standing::Resting if !is_probing && self.failures.is_none_or(|failures| failures.rest_ends <= now) => {
                self.standing = Standing::OnTrial(TRIAL);
            }
            Standing::Serving(since) if now - since >= timeout && is_fit => self.ailment = None,
            _ => {}
        }
    }
}
