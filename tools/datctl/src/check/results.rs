//! What is known of each node, and of each direction of each pair.

use crate::ping::end::Figures;
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

/// Switches in the way make a few times the usual latency ordinary.
const LATE: f64 = 10.0;

#[derive(Default, Serialize)]
pub struct Examination {
    pub name: String,
    /// Why it could not be reached, or was lost on the way.
    pub lost: Option<String>,
    /// The doctor's first, if MPI would not run on DAPL there.
    pub fault: Option<String>,
    pub entry: Option<String>,
    pub facts: BTreeMap<String, String>,
}

/// Two nodes, by their places in the list.
pub type Pair = (usize, usize);
pub type Outcome = Result<Figures, String>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    Usual,
    Late,
    Slow,
    Failed,
}

/// By sender and receiver.
#[derive(Default)]
pub struct Links {
    pub outcomes: BTreeMap<Pair, Outcome>,
    pub usual: Option<Figures>,
    slow_percent: u8,
}

impl Links {
    /// Of several tries the best figures count, but no failure is forgotten.
    pub fn add(&mut self, link: Pair, new: Outcome) {
        let outcome = match (self.outcomes.remove(&link), new) {
            (Some(Ok(old)), Ok(new)) => Ok(Figures {
                latency_us: old.latency_us.min(new.latency_us),
                megabytes_per_second: old.megabytes_per_second.max(new.megabytes_per_second),
            }),
            (Some(Err(old)), _) => Err(old),
            (_, new) => new,
        };
        self.outcomes.insert(link, outcome);
    }

    /// The usual rate is the upper quartile, since one bad node of three spoils most links.
    pub fn settle_usual(&mut self, slow_percent: u8) {
        let quartile = |figure: fn(&Figures) -> f64, which: usize| {
            let mut values: Vec<_> = self.outcomes.values().flatten().map(figure).collect();
            values.sort_by(f64::total_cmp);
            values.get(values.len() * which / 4).copied()
        };
        let both = quartile(|it| it.latency_us, 2).zip(quartile(|it| it.megabytes_per_second, 3));
        self.usual = both.map(|(latency_us, megabytes_per_second)| Figures { latency_us, megabytes_per_second });
        self.slow_percent = slow_percent;
    }

    pub fn grade(&self, outcome: &Outcome) -> Grade {
        let (Ok(it), Some(usual)) = (outcome, self.usual) else { return Grade::Failed };
        if 100.0 * it.megabytes_per_second < f64::from(self.slow_percent) * usual.megabytes_per_second {
            Grade::Slow
        } else if it.latency_us > LATE * usual.latency_us {
            Grade::Late
        } else {
            Grade::Usual
        }
    }

    /// Pairs that work, but worse than is usual.
    pub fn doubtful(&self) -> Vec<Pair> {
        let odd = self.outcomes.iter().filter(|(_, outcome)| matches!(self.grade(outcome), Grade::Late | Grade::Slow));
        odd.map(|(&(from, to), _)| (from.min(to), from.max(to))).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn listed(&self, names: &[&str]) -> Vec<Value> {
        let describe = |(&(from, to), outcome): (_, &Outcome)| {
            let figures = outcome.as_ref().ok();
            let error = outcome.as_ref().err();
            let (latency_us, rate) = figures.map(|it| (it.latency_us, it.megabytes_per_second)).unzip();
            let (from, to): (&str, &str) = (names[from], names[to]);
            json!({ "from": from, "to": to, "latency_us": latency_us, "megabytes_per_second": rate, "error": error })
        };
        self.outcomes.iter().map(describe).collect()
    }
}
