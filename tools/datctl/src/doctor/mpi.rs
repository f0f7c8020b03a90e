//! What an Intel MPI job would do under these settings.

use super::entries::{Outcome, Verdict, miss};
use super::{Finding, Level};
use dat_conf::intel::{Fabric, Job};
use dat_conf::{Conf, Provider};

pub struct Setting<'a> {
    pub job: &'a Job,
    pub conf: &'a Conf,
    /// The versions of DAT whose registries it would try, in order.
    pub majors: Vec<u32>,
}

impl Setting<'_> {
    fn visible<'v>(&self, verdicts: &'v [Verdict], major: u32) -> impl Iterator<Item = &'v Verdict> {
        verdicts.iter().filter(move |it| it.entry.key.major == major && !it.entry.key.thread_safe)
    }

    fn can_serve(&self, verdict: &Verdict) -> bool {
        !self.job.datagrams || verdict.entry.has_datagrams()
    }

    /// It takes the entry that it is given. Otherwise it asks every entry, and takes the first ucm that opens, else
    /// scm, else cma, else the first of any kind.
    fn choose<'v>(&self, verdicts: &'v [Verdict]) -> Result<&'v Verdict, Finding> {
        if let Some(name) = self.job.names.first() {
            let namesakes = self.majors.iter().flat_map(|major| self.visible(verdicts, *major));
            let named = namesakes.filter(|verdict| verdict.name == *name).min_by_key(|verdict| !verdict.opens);
            return named.ok_or_else(|| self.with_launcher_as_fix(miss(self.conf, name, self.majors[0])));
        }
        let best = |major: &u32| {
            let open = self.visible(verdicts, *major).filter(|verdict| verdict.opens && self.can_serve(verdict));
            open.min_by_key(|verdict| verdict.entry.provider().unwrap_or(Provider::Soft))
        };
        self.majors.iter().find_map(best).ok_or_else(|| {
            let wanted = if self.job.datagrams { "opens and has datagram endpoints" } else { "opens" };
            let text = format!("MPI will find no DAT {} entry that {wanted}", self.majors[0]);
            match self.conf.path.is_some() && verdicts.iter().all(|verdict| verdict.outcome == Outcome::Absent) {
                true => self.with_launcher_as_fix(Finding::fault(
                    text,
                    "add the lines that `datctl conf` prints to dat.conf, or remove the file",
                )),
                false => Finding::fault(text, "mend a fault above"),
            }
        })
    }

    fn with_launcher_as_fix(&self, finding: Finding) -> Finding {
        let more =
            if self.conf.stand_in.is_none() { "; `datctl run` serves any name with an entry that works" } else { "" };
        Finding { fix: finding.fix.map(|fix| fix + more), ..finding }
    }

    fn judge_choice(&self, verdict: &Verdict) -> Finding {
        let text = format!("MPI will take {}", verdict.name);
        let variable = if self.job.datagrams { "I_MPI_DAPL_UD_PROVIDER" } else { "I_MPI_DAPL_PROVIDER" };
        let fault =
            |why| Finding::fault(format!("{text}, which {why}"), format!("mend it, or name another in {variable}"));
        match verdict.outcome {
            Outcome::Absent => self.with_launcher_as_fix(fault("fails")),
            Outcome::Fails => fault("fails"),
            Outcome::Works if !self.can_serve(verdict) => Finding::fault(
                format!("{text}, which has no datagram endpoints"),
                format!("name a DAT 2.0 entry of ucm, scm or soft in {variable}, or unset I_MPI_DAPL_UD"),
            ),
            Outcome::Works => Finding::ok(text),
        }
    }

    /// The entry that the job will take, and the findings, of which any fault stops the job.
    pub fn judge(&self, verdicts: &[Verdict], obstacles: Vec<Finding>) -> (Option<String>, Vec<Finding>) {
        let mut findings = vec![Finding::note(
            "if Intel MPI 2017.0 delivers wrong data, set I_MPI_DAPL_TRANSLATION_CACHE=0: its own cache is at fault",
        )];
        if let Fabric::Other(setting) = &self.job.fabric {
            findings.push(Finding::fault(
                format!("{setting} keeps MPI off DAPL"),
                "unset it, or set I_MPI_FABRICS=shm:dapl",
            ));
        }
        findings.extend(obstacles);
        if self.majors.is_empty() {
            let text = format!("MPI cannot use I_MPI_DAT_LIBRARY={}", self.job.library.as_deref().unwrap_or_default());
            findings.push(Finding::fault(text, "unset it, or correct it as under Libraries above"));
            return (None, findings);
        }
        if let Some(fatal) = verdicts.iter().find(|verdict| verdict.is_fatal_to_query && self.job.names.is_empty()) {
            let trouble = if self.job.asks_for_dapl() { Finding::fault } else { Finding::warning };
            let text = format!("with no name MPI asks every entry, and will not get past {}", fatal.name);
            findings.push(trouble(text, "remove that entry, or name another in I_MPI_DAPL_PROVIDER"));
        }
        let verdict = match self.choose(verdicts) {
            Ok(verdict) => verdict,
            Err(finding) => return (None, [findings, vec![finding]].concat()),
        };
        for name in self.job.names.iter().skip(1) {
            findings.extend(match self.visible(verdicts, verdict.entry.key.major).find(|it| it.name == *name) {
                Some(further) if further.works() => None,
                Some(_) => Some(Finding::fault(
                    format!("MPI will also take {name}, which fails"),
                    "take it out of I_MPI_DAPL_PROVIDER_LIST",
                )),
                None => Some(Finding { level: Level::Warning, ..miss(self.conf, name, verdict.entry.key.major) }),
            });
        }
        if let Some(stand_in) = self.conf.stand_in_for(&verdict.entry.key).and(self.conf.stand_in_name()) {
            findings.push(Finding::note(format!("{stand_in} serves under the name {}", verdict.name)));
        }
        if verdict.entry.is_loopback() {
            let text = "this entry reaches one host only; between hosts, name a soft entry that is on a network";
            findings.push(Finding::note(text));
        }
        findings.push(self.judge_choice(verdict));
        (Some(verdict.name.clone()), findings)
    }
}
