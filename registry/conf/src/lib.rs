//! The registry's entries: from dat.conf, or from what the node has when there is no such file.

mod discover;
mod file;
mod hardware;
pub mod intel;
pub mod node;
mod parse;
mod stand_in;

pub use discover::discover;
pub use file::{MAX_FILE_SIZE, STANDARD_PATHS};
pub use parse::{BadLine, parse};
pub use stand_in::StandIn;

use std::fmt;
use std::path::{Path, PathBuf};

/// What a program must ask for, exactly, to get an entry.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub name: String,
    pub major: u32,
    pub minor: u32,
    pub thread_safe: bool,
}

impl Key {
    /// What programs ask for, in this major version of DAT.
    pub fn usual(name: &str, major: u32) -> Key {
        Key { name: name.into(), major, minor: if major == 1 { 2 } else { 0 }, thread_safe: false }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: Key,
    /// A `k` entry, for a kernel's registry.
    pub kernel: bool,
    pub default: bool,
    pub library: String,
    pub params: String,
    /// Where it starts in the file; 0 if it was discovered.
    pub line: usize,
}

/// The providers that this project has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Provider {
    Ucm,
    Scm,
    Cma,
    Soft,
}

impl Provider {
    pub const ALL: [Provider; 4] = [Provider::Ucm, Provider::Scm, Provider::Cma, Provider::Soft];

    pub fn name(self) -> &'static str {
        ["ucm", "scm", "cma", "soft"][self as usize]
    }

    pub fn has_datagrams(self) -> bool {
        self != Provider::Cma
    }

    /// Its library for this major version of DAT. DAT 1.2 has no ucm.
    pub fn library(self, major: u32) -> Option<&'static str> {
        match (self, major) {
            (Provider::Ucm, 2) => Some("libdaploucm.so.2"),
            (Provider::Scm, 2) => Some("libdaploscm.so.2"),
            (Provider::Cma, 2) => Some("libdaplofa.so.2"),
            (Provider::Soft, 2) => Some("libdaplsoft.so.2"),
            (Provider::Scm, 1) => Some("libdaplscm.so.1"),
            (Provider::Cma, 1) => Some("libdaplcma.so.1"),
            (Provider::Soft, 1) => Some("libdaplsoft.so.1"),
            _ => None,
        }
    }
}

impl Entry {
    /// Whether programs can see it.
    pub fn is_listed(&self) -> bool {
        self.default && !self.kernel
    }

    /// The provider that the library's name stands for, in any version and folder.
    pub fn provider(&self) -> Option<Provider> {
        const STEMS: [(&str, Provider); 6] = [
            ("libdaploucm.so", Provider::Ucm),
            ("libdaploscm.so", Provider::Scm),
            ("libdaplscm.so", Provider::Scm),
            ("libdaplofa.so", Provider::Cma),
            ("libdaplcma.so", Provider::Cma),
            ("libdaplsoft.so", Provider::Soft),
        ];
        let file = self.library.as_bytes().rsplit(|byte| *byte == b'/').next()?;
        STEMS.iter().find(|(stem, _)| file.starts_with(stem.as_bytes())).map(|(_, provider)| *provider)
    }

    /// The library to load. Stock files give some DAT 1.2 entries a 2.0 library, which could not serve them.
    pub fn library_to_load(&self) -> &str {
        let misnamed = self.key.major == 1 && self.library.ends_with(".so.2") && !self.library.contains('/');
        self.provider().filter(|_| misnamed).and_then(|provider| provider.library(1)).unwrap_or(&self.library)
    }

    /// Another maker's provider gets the benefit of the doubt.
    pub fn has_datagrams(&self) -> bool {
        self.key.major == 2 && self.provider().is_none_or(Provider::has_datagrams)
    }

    /// Whether it is for Xeon Phi cards, as a third of OFED's stock file is.
    pub fn is_for_xeon_phi(&self) -> bool {
        self.library.contains("libdaplomcm.so")
    }
}

/// The entry as a line of dat.conf, with single spaces: cloud agents rewrite lines by exact match.
impl fmt::Display for Entry {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Key { name, major, minor, thread_safe } = &self.key;
        let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
        let field = |text: &str| if text.contains([' ', '"', '\'', '#']) { quoted(text) } else { text.to_owned() };
        write!(
            out,
            "{} {}{major}.{minor} {}threadsafe {}default {} dapl.{major}.{minor} {} \"\"",
            field(name),
            if self.kernel { 'k' } else { 'u' },
            if *thread_safe { "" } else { "non" },
            if self.default { "" } else { "non" },
            field(&self.library),
            quoted(&self.params),
        )
    }
}

#[derive(Debug, Default)]
pub struct Conf {
    /// The file in use. `None` means that the entries were discovered.
    pub path: Option<PathBuf>,
    /// Why that file could not be read. There are then no entries.
    pub unreadable: Option<String>,
    pub entries: Vec<Entry>,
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
            conf.admit_stand_in(wanted, &node::Node::inspect(), &intel::Job::from_environment());
        }
        conf
    }

    /// The same with no stand-in.
    pub fn load_plainly() -> Conf {
        match file::locate() {
            Some(path) => Conf::read(&path),
            None => Conf { entries: discover(&node::Node::inspect()), ..Conf::default() },
        }
    }

    pub fn read(path: &Path) -> Conf {
        let ((entries, bad_lines), unreadable) = match file::read(path) {
            Ok(bytes) => (parse(&bytes), None),
            Err(error) => (Default::default(), Some(error.to_string())),
        };
        Conf { path: Some(path.to_owned()), unreadable, entries, bad_lines, stand_in: None }
    }

    /// What programs see: the first entry for each key, in order.
    pub fn listed(&self) -> Vec<&Entry> {
        let mut seen = std::collections::HashSet::new();
        let shown = self.stand_in.as_ref().map_or(&self.entries, |stand_in| &stand_in.shown);
        shown.iter().filter(|entry| entry.is_listed() && seen.insert(&entry.key)).collect()
    }

    /// Each entry of the file that has the key of an earlier one, with that one.
    pub fn hidden(&self) -> Vec<(&Entry, &Entry)> {
        let mut first = std::collections::HashMap::new();
        let own = self.entries.iter().filter(|entry| entry.is_listed() && entry.line > 0);
        own.map(|entry| (entry, *first.entry(&entry.key).or_insert(entry)))
            .filter(|(it, first)| it.line != first.line)
            .collect()
    }

    pub fn stand_in_name(&self) -> Option<&str> {
        Some(&self.stand_in.as_ref()?.entry.as_ref()?.key.name)
    }

    /// An entry that an Intel MPI job may take, and that may pin memory.
    pub fn pinning_entry(&self, job: &intel::Job, node: &node::Node) -> Option<&Entry> {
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
