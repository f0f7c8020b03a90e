//! The entries that a process gets.

use std::path::{Path, PathBuf};

use crate::discover::discover;
use crate::entry::{Entry, Key, Provider};
use crate::file;
use crate::intel::Job;
use crate::node::Node;
use crate::parse::{BadLine, parse};
use crate::rails;
use crate::stand_in::StandIn;

#[derive(Debug, Default)]
pub struct Conf {
    /// The file in use. `None` means that the entries were discovered.
    pub path: Option<PathBuf>,
    /// Why that file could not be read. There are then no entries.
    pub unreadable: Option<String>,
    pub entries: Vec<Entry>,
    /// That was for want of memory or descriptors, so another try may work.
    pub is_provisional: bool,
    pub bad_lines: Vec<BadLine>,
    pub stand_in: Option<StandIn>,
}

impl Conf {
    /// The entries that this process gets.
    pub fn load() -> Conf {
        let mut conf = Conf::load_plainly();
        if let Some(wanted) =
            std::env::var("DAT_STAND_IN").ok().filter(|it| !it.is_empty() && conf.unreadable.is_none())
        {
            conf.take_rails(&wanted, std::env::var(rails::SETTING).ok().as_deref());
            conf.admit_stand_in(wanted, &Node::inspect(), &Job::from_environment());
        }
        conf
    }

    /// If the stand-in is the entry of rails, that is all there is, so that it serves under every name.
    pub fn take_rails(&mut self, stand_in: &str, setting: Option<&str>) {
        if let Some(entries) = setting.filter(|_| stand_in == rails::NAME).and_then(rails::entries) {
            *self = Conf { entries, ..Conf::default() };
        }
    }

    /// The same with no stand-in.
    pub fn load_plainly() -> Conf {
        match file::locate() {
            Some(path) => Conf::read(&path),
            None => Conf { entries: discover(&Node::inspect()), ..Conf::default() },
        }
    }

    pub fn read(path: &Path) -> Conf {
        let bytes = file::read(path);
        let is_provisional = bytes.as_ref().is_err_and(dapl_os::is_shortage);
        let ((entries, bad_lines), unreadable) = match bytes {
            Ok(bytes) => (parse(&bytes), None),
            Err(error) => (Default::default(), Some(error.to_string())),
        };
        Conf { path: Some(path.to_owned()), unreadable, is_provisional, entries, bad_lines, stand_in: None }
    }

    /// What programs see: the first entry for each key, in order.
    pub fn listed(&self) -> Vec<&Entry> {
        let mut seen = std::collections::BTreeSet::new();
        let shown = self.stand_in.as_ref().map_or(&self.entries, |stand_in| &stand_in.shown);
        shown.iter().filter(|entry| entry.is_listed() && seen.insert(&entry.key)).collect()
    }

    /// Each entry of the file that has the key of an earlier one, with that one.
    pub fn hidden(&self) -> Vec<(&Entry, &Entry)> {
        let mut first = std::collections::BTreeMap::new();
        let own = self.entries.iter().filter(|entry| entry.is_listed() && entry.line > 0);
        own.map(|entry| (entry, *first.entry(&entry.key).or_insert(entry)))
            .filter(|(it, first)| it.line != first.line)
            .collect()
    }

    pub fn stand_in_name(&self) -> Option<&str> {
        Some(&self.stand_in.as_ref()?.entry.as_ref()?.key.name)
    }

    /// An entry that an Intel MPI job may take, and that may pin memory.
    pub fn pinning_entry(&self, job: &Job, node: &Node) -> Option<&Entry> {
        let may_be_taken = |entry: &&Entry| match job.names.is_empty() {
            true => {
                entry.hardware(node).1.is_none_or(|port| port.is_active()) && (!job.datagrams || entry.has_datagrams())
            }
            false => job.names.contains(&entry.key.name),
        };
        let pins = |entry: &&Entry| entry.provider() != Some(Provider::Soft) && !entry.is_absent(node);
        self.listed().into_iter().filter(may_be_taken).find(pins)
    }

    /// The entries that answer to `key`, in the order in which to try their libraries.
    pub fn matching<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = &'a Entry> {
        // Discovered entries are all ours, and ours are thread safe whichever is asked for.
        let if_discovered = Key { thread_safe: false, ..key.clone() };
        let answers = move |entry: &Entry| entry.key == *if entry.line == 0 { &if_discovered } else { key };
        self.entries.iter().filter(move |entry| entry.is_listed() && answers(entry))
    }

    /// `path:line`, or a phrase for a discovered entry.
    pub fn place(&self, line: usize) -> String {
        self.path
            .as_ref()
            .filter(|_| line > 0)
            .map_or("found on this node".into(), |path| format!("{}:{line}", path.display()))
    }

    /// Why no entry answers to `key`.
    pub fn explain_miss(&self, key: &Key) -> String {
        let file = self.path.as_ref().map(|path| path.display());
        if let (Some(file), Some(error)) = (&file, &self.unreadable) {
            return format!("cannot read {file}: {error}");
        }
        let namesakes = self.entries.iter().filter(|entry| entry.key.name == key.name);
        if let Some(entry) = namesakes.max_by_key(|entry| (entry.key.major == key.major, entry.is_listed())) {
            return format!("{} ({})", mismatch(entry, key), self.place(entry.line));
        }
        if let Some(bad) = self.bad_lines.iter().find(|bad| bad.first_word == key.name) {
            return format!("its line was skipped ({}): {}", self.place(bad.line), bad.cause);
        }
        if let Some(StandIn { wanted, entry: None, .. }) = &self.stand_in {
            return format!(
                "this node has neither that entry's hardware nor its stand-in (DAT_STAND_IN={wanted}); \
                 DAT_STAND_IN=soft works on every node"
            );
        }
        let listed = self.listed();
        let hint = nearest(&key.name, listed.iter().map(|entry| entry.key.name.as_str()))
            .map_or(String::new(), |name| format!("; the nearest name is {name}"));
        match file {
            Some(file) if listed.is_empty() => format!("{file} has no entries"),
            Some(file) => format!("{file} has no entry of this name{hint}"),
            None => format!("there is no dat.conf, and nothing active on this node has this name{hint}"),
        }
    }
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

fn mismatch(entry: &Entry, wanted: &Key) -> String {
    let Key { major, minor, thread_safe, .. } = entry.key;
    if entry.kernel {
        "the entry is for the kernel: its version starts with k, not u".into()
    } else if !entry.default {
        "the entry is marked nondefault, which hides it".into()
    } else if (major, minor) != (wanted.major, wanted.minor) {
        format!("the name exists only for DAT {major}.{minor}, not for DAT {}.{}", wanted.major, wanted.minor)
    } else if thread_safe {
        "the entry is marked threadsafe, and the program asks for nonthreadsafe".into()
    } else {
        "the entry is marked nonthreadsafe, and the program asks for threadsafe".into()
    }
}

/// The candidate that `word` is most likely a misspelling of, if any is close.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored = candidates.into_iter().map(|name| (strsim::osa_distance(&word, &name.to_lowercase()), name));
    scored.min_by_key(|(distance, _)| *distance).filter(|(distance, _)| *distance <= 1 + word.len() / 4).map(|it| it.1)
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
        let mut conf = Conf { path: Some("f".into()), entries: parse(file.as_bytes()).0, ..Conf::default() };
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
