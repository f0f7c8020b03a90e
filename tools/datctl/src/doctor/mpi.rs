//! What an MPI job would do under these settings. The decision is the one that its ranks make.

use super::entries::{Outcome, Verdict, miss};
use super::{Finding, Level, system};
use anyhow::Result;
use dat_conf::decision::{Client, Decision, Refusal, Situation, Terms, Test, decide, propose};
use dat_conf::{Conf, Entry, Key};

pub struct Setting<'a> {
    pub situation: &'a Situation,
    /// The versions of DAT whose registries it would try, in order.
    pub majors: Vec<u32>,
    /// Tries an entry, unless that has been done.
    pub verdict_of: &'a dyn Fn(&Entry) -> Verdict,
}

/// Gives the terms that all ranks settle on, for ours.
pub type Peers = fn(&Situation, &Terms) -> Result<Option<Terms>>;

impl Setting<'_> {
    pub fn decide(&self, peers: Option<Peers>) -> Result<Decision> {
        let passes = |entry: &Entry, test| match test {
            Test::Opens => (self.verdict_of)(entry).opens,
            Test::MovesData => (self.verdict_of)(entry).works(),
        };
        let own = propose(self.situation, passes);
        let settled = peers.map(|ask| ask(self.situation, &own)).transpose()?.flatten();
        Ok(decide(self.situation, &settled.unwrap_or(own)))
    }

    fn with_launcher_as_fix(&self, finding: Finding) -> Finding {
        let has_stand_in = self.situation.wanted_stand_in().is_some();
        let more = if has_stand_in { "" } else { "; `datctl run` serves any name with an entry that works" };
        Finding { fix: finding.fix.map(|fix| fix + more), ..finding }
    }

    fn judge_entry(&self, entry: &Entry) -> Finding {
        let verdict = (self.verdict_of)(entry);
        let job = self.situation.job();
        let text = format!("MPI will take {}", verdict.name);
        let variable = match self.situation.client {
            Client::Other => dat_conf::platform::ENTRY,
            Client::Intel(_) if job.datagrams => "I_MPI_DAPL_UD_PROVIDER",
            Client::Intel(_) => "I_MPI_DAPL_PROVIDER",
        };
        let fails = Finding::fault(format!("{text}, which fails"), format!("mend it, or name another in {variable}"));
        match verdict.outcome {
            Outcome::Absent => self.with_launcher_as_fix(fails),
            Outcome::Fails => fails,
            Outcome::Works if job.datagrams && !entry.has_datagrams() => Finding::fault(
                format!("{text}, which has no datagram endpoints"),
                format!("name a DAT 2.0 entry of ucm, scm or soft in {variable}, or unset I_MPI_DAPL_UD"),
            ),
            Outcome::Works => Finding::ok(text),
        }
    }

    /// The entry of this name that the registry would open.
    fn listed<'d>(&self, conf: &'d Conf, name: &str) -> Option<&'d Entry> {
        let in_version = |major: &u32| conf.listed().into_iter().find(|it| it.key == Key::usual(name, *major));
        self.majors.iter().find_map(in_version)
    }

    /// The entry of dat.conf that the job names.
    fn named(&self) -> Option<&Entry> {
        self.listed(&self.situation.file, self.situation.job().names.first()?)
    }

    fn judge_refusal(&self, refusal: &Refusal) -> Vec<Finding> {
        let file = &self.situation.file;
        let job = self.situation.job();
        let (text, cause) = match refusal {
            Refusal::NotWanted(setting) => {
                return vec![Finding::fault(
                    format!("{setting} keeps MPI off DAPL"),
                    "unset it, or set I_MPI_FABRICS=shm:dapl",
                )];
            }
            Refusal::FallsBack(cause) => ("MPI will run on its own fabric, and not on DAPL", cause),
            Refusal::Fails(cause) => ("MPI will fail", cause),
        };
        let is_for_other_hardware =
            file.path.is_some() && file.entries.iter().all(|it| it.is_absent(&self.situation.node));
        let mut findings =
            Vec::from_iter(self.named().map(|it| self.judge_entry(it)).filter(|it| it.level == Level::Fault));
        let fix = match job.names.first() {
            Some(_) => "mend that, or use a name from `datctl list`",
            None if is_for_other_hardware => "add the lines that `datctl conf` prints to dat.conf, or remove the file",
            None => "mend that, or a fault above",
        };
        findings.push(self.with_launcher_as_fix(Finding::fault(format!("{text}, since {cause}"), fix)));
        findings
    }

    fn judge_further_names(&self, decision: &Decision, major: u32) -> Vec<Finding> {
        let names = decision.names(&self.situation.job());
        let fix = "take it out of I_MPI_DAPL_PROVIDER_LIST";
        let judge = |name: &String| match self.listed(&decision.conf, name) {
            Some(further) if (self.verdict_of)(further).works() => None,
            Some(_) => Some(Finding::fault(format!("MPI will also take {name}, which fails"), fix)),
            None if names.len() > 2 => {
                let text = format!("MPI crashes unless all of three names open, and {name} is in no entry");
                Some(self.with_launcher_as_fix(Finding::fault(text, fix)))
            }
            None => Some(Finding { level: Level::Warning, ..miss(&decision.conf, name, major) }),
        };
        names.iter().skip(1).filter_map(judge).collect()
    }

    /// The entry that the job will take, and the findings, of which any fault keeps the job off DAPL.
    pub fn judge(&self, decision: &Decision, obstacles: Vec<Finding>) -> (Option<String>, Vec<Finding>) {
        let job = self.situation.job();
        let is_intel = self.situation.client != Client::Other;
        let mut findings = match is_intel {
            true => vec![Finding::note(
                "if Intel MPI 2017.0 delivers wrong data, set I_MPI_DAPL_TRANSLATION_CACHE=0: its own cache is at fault",
            )],
            false => system::platform_mpi(self.situation, decision),
        };
        findings.extend(obstacles);
        if self.majors.is_empty() {
            let text = format!("MPI cannot use I_MPI_DAT_LIBRARY={}", job.library.as_deref().unwrap_or_default());
            findings.push(Finding::fault(text, "unset it, or correct it as under Libraries above"));
            return (None, findings);
        }
        let mut queried = decision.conf.listed().into_iter().filter(|_| is_intel && job.names.is_empty());
        if let Some(fatal) = queried.find(|entry| (self.verdict_of)(entry).is_fatal_to_query) {
            let trouble = if job.asks_for_dapl() { Finding::fault } else { Finding::warning };
            let text = format!("with no name MPI asks every entry, and will not get past {}", fatal.key.name);
            findings.push(trouble(text, "remove that entry, or name another in I_MPI_DAPL_PROVIDER"));
        }
        let entry = match &decision.entry {
            Ok(entry) => entry,
            Err(refusal) => {
                findings.extend(self.judge_refusal(refusal));
                return (self.named().map(|entry| entry.key.name.clone()), findings);
            }
        };
        findings.extend(self.judge_further_names(decision, entry.key.major));
        if let Some(stand_in) = decision.conf.stand_in_for(&entry.key).and(decision.conf.stand_in_name()) {
            findings.push(Finding::note(format!("{stand_in} serves under the name {}", entry.key.name)));
        }
        if let Some(why) = &decision.without_rdma {
            findings.push(Finding::note(format!("the job goes without RDMA, because {why}")));
        }
        findings.extend(decision.detour.iter().map(|detour| Finding::note(format!("the job takes {detour}"))));
        if entry.is_loopback() {
            let text = "this entry reaches one host only; between hosts, name a soft entry that is on a network";
            findings.push(Finding::note(text));
        } else if entry.is_soft() {
            findings.push(Finding::note(format!("soft runs with the parameters \"{}\"", entry.params)));
        }
        findings.extend(
            decision.doubt.iter().map(|doubt| Finding::fault(format!("the job may fail, since {doubt}"), "mend that")),
        );
        findings.push(self.judge_entry(entry));
        (Some(entry.key.name.clone()), findings)
    }
}
