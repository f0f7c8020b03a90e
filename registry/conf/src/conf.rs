//! The entries that a process gets.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::discover::discover;
use crate::entry::{Entry, Key};
use crate::file;
use crate::node::Node;
use crate::parse::{BadLine, parse};
use crate::stand_in::StandIn;

#[derive(Clone, Debug, Default)]
pub struct Conf {
    /// The file in use. `None` means that the entries were discovered.
    pub path: Option<PathBuf>,
    /// Why that file could not be read. There are then no entries.
    pub unreadable: Option<String>,
    /// That was because there is no such file.
    pub is_absent: bool,
    /// That was for want of memory or descriptors, so another try may work.
    pub is_provisional: bool,
    pub entries: Vec<Entry>,
    pub bad_lines: Vec<BadLine>,
    pub stand_in: Option<StandIn>,
    /// What programs are shown, in order, if that is not every entry. Some open all that they see.
    pub shown: Option<Vec<Entry>>,
}

impl Conf {
    /// The entries of dat.conf, or else of the node, before anything is decided for a job.
    pub fn load(node: impl FnOnce() -> Node) -> Conf {
        match file::locate() {
            Some(path) => Conf::read(&path),
            None => Conf::discovered(&node()),
        }
    }

    pub fn discovered(node: &Node) -> Conf {
        Conf { entries: discover(node), ..Conf::default() }
    }

    pub fn read(path: &Path) -> Conf {
        let conf = Conf { path: Some(path.to_owned()), ..Conf::default() };
        match file::read(path) {
            Ok(bytes) => {
                let (entries, bad_lines) = parse(&bytes);
                Conf { entries, bad_lines, ..conf }
            }
            Err(error) => Conf {
                unreadable: Some(error.to_string()),
                is_absent: matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
                is_provisional: dapl_os::is_shortage(&error),
                ..conf
            },
        }
    }

    /// What programs see: the first entry for each key, in order.
    pub fn listed(&self) -> Vec<&Entry> {
        let mut seen = std::collections::BTreeSet::new();
        let shown = self.shown.as_ref().unwrap_or(&self.entries);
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
