//! Under `datctl run`, one entry serves under every name whose hardware is gone.
//!
//! The launcher chooses it, so that all ranks agree, and names it in `DAT_STAND_IN`.

use crate::intel::Job;
use crate::node::Node;
use crate::{Conf, Entry, Key, Provider, discover};

#[derive(Debug)]
pub struct StandIn {
    /// The setting: names of entries or of providers, of which the first that the node has counts.
    pub wanted: String,
    pub entry: Option<Entry>,
    /// What programs are shown, in order. Some open all that they see, so it has only what is meant to be used.
    pub(crate) shown: Vec<Entry>,
}

impl Conf {
    /// What could stand in, best first: the file's entries before those that were only found.
    pub fn stand_in_candidates(&self, node: &Node, datagrams: bool) -> Vec<Entry> {
        let mut all: Vec<Entry> = self.entries.iter().cloned().chain(discover(node)).collect();
        all.retain(|entry| {
            let usable = entry.provider().is_some_and(|provider| provider.has_datagrams() || !datagrams);
            let active = entry.hardware(node).1.is_none_or(|port| port.is_active());
            usable && active && entry.is_listed() && entry.key.major == 2 && !entry.is_absent(node)
        });
        all.sort_by_key(|entry| (entry.line == 0, entry.provider(), entry.is_loopback()));
        all
    }

    /// Puts what the node has in the place of the entries whose hardware it lacks.
    pub fn admit_stand_in(&mut self, wanted: String, node: &Node, job: &Job) {
        let candidates = self.stand_in_candidates(node, job.datagrams);
        let answers_to =
            |word: &str, it: &Entry| it.key.name == word || it.provider().is_some_and(|it| it.name() == word);
        // A script may ask for datagrams after the launcher has chosen cma. Every rank then goes on to soft.
        let words =
            wanted.split(',').map(str::trim).map(|word| if job.datagrams && word == "cma" { "soft" } else { word });
        let entry = words.filter_map(|word| candidates.iter().find(|it| answers_to(word, it))).next().cloned();

        self.entries.retain(|entry| !entry.is_absent(node));
        self.entries.extend(discover(node).into_iter().filter(|_| self.path.is_some()));
        let mut stand_in = StandIn { wanted, entry, shown: Vec::new() };
        let mut shown = Vec::new();
        if let Some(entry) = &stand_in.entry {
            let as_dat12 = |it: &&Entry| it.key.major == 1 && it.params == entry.params;
            shown.extend([entry].into_iter().chain(self.entries.iter().find(as_dat12)).cloned());
        }
        // MPI would prefer a better provider, which the launcher did not find working.
        let floor = stand_in.entry.as_ref().and_then(Entry::provider);
        let is_meant = |it: &&Entry| {
            job.names.contains(&it.key.name) || (it.line > 0 && it.provider().is_none_or(|it| Some(it) >= floor))
        };
        shown.extend(self.entries.iter().filter(is_meant).cloned());
        for major in [2, 1] {
            shown.extend(job.names.first().and_then(|name| stand_in.serve(&Key::usual(name, major), &self.entries)));
        }
        stand_in.shown = shown;
        self.stand_in = Some(stand_in);
    }

    /// The entry to open for `key`, if it is a stand-in.
    pub fn stand_in_for(&self, key: &Key) -> Option<Entry> {
        self.stand_in.as_ref()?.serve(key, &self.entries)
    }
}

impl StandIn {
    fn serve(&self, key: &Key, present: &[Entry]) -> Option<Entry> {
        let entry = self.entry.as_ref().filter(|_| present.iter().all(|it| it.key.name != key.name))?;
        // DAT 1.2 has no ucm, whose parameters are scm's too.
        let library = entry.provider()?.library(key.major).or(Provider::Scm.library(key.major))?;
        Some(Entry { key: key.clone(), library: library.into(), ..entry.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::intel::job;
    use crate::node::{Fabric, Interface, Port};

    /// A file from an older cluster, on a node with one RoCE port.
    fn conf(wanted: &str, settings: &str) -> Conf {
        let file = "gone u2.0 nonthreadsafe default libdaploucm.so.2 dapl.2.0 \"mlx4_0 1\" \"\"\n\
                    kept u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 \"192.0.2.0/24\" \"\"";
        let interfaces = vec!["eth0".to_owned()];
        let node = Node {
            ports: vec![Port {
                device: "mlx5_2".into(),
                number: 1,
                fabric: Fabric::Roce,
                state: "ACTIVE".into(),
                interfaces,
            }],
            interfaces: vec![Interface {
                name: "eth0".into(),
                up: true,
                loopback: false,
                addresses: vec![[192, 0, 2, 1].into()],
            }],
        };
        let mut conf = Conf { path: Some("f".into()), entries: crate::parse(file.as_bytes()).0, ..Conf::default() };
        conf.admit_stand_in(wanted.into(), &node, &job(settings));
        conf
    }

    fn serving(conf: &Conf, name: &str, major: u32) -> Option<String> {
        conf.stand_in_for(&Key::usual(name, major)).map(|entry| format!("{} {}", entry.library, entry.params))
    }

    #[test]
    fn only_a_name_without_hardware_gets_the_stand_in() {
        let conf = conf("ofa-v2-mlx5_0-1u,ucm", "");
        assert_eq!(serving(&conf, "gone", 2).unwrap(), "libdaploucm.so.2 mlx5_2 1");
        assert_eq!(serving(&conf, "OpenIB-never-listed", 1).unwrap(), "libdaplscm.so.1 mlx5_2 1");
        assert_eq!([serving(&conf, "kept", 2), serving(&conf, "ofa-v2-soft", 2)], [None, None]);
    }

    #[test]
    fn the_setting_decides_the_provider_or_there_is_none() {
        let gone = |wanted, settings| serving(&conf(wanted, settings), "gone", 2);
        assert_eq!(gone("cma", "").unwrap(), "libdaplofa.so.2 192.0.2.0/24");
        assert_eq!(gone("kept,cma", "DAPL_UD=1").unwrap(), "libdaplsoft.so.2 auto");
        assert_eq!(gone("sfot", ""), None);
    }

    #[test]
    fn programs_see_the_named_entry_and_no_better_provider_than_the_launcher_found() {
        let names = |settings| {
            conf("soft", settings).listed().iter().map(|entry| entry.key.name.clone()).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(names(""), "ofa-v2-soft-auto OpenIB-soft-auto");
        assert_eq!(names("DAPL_PROVIDER_LIST=gone,kept,also-gone"), "ofa-v2-soft-auto OpenIB-soft-auto kept gone gone");
    }
}
