//! The registry's entries: from dat.conf, or from what the node has when there is no such file.

mod discover;
mod file;
pub mod node;
mod parse;

pub use discover::discover;
pub use file::{MAX_FILE_SIZE, STANDARD_PATHS};
pub use parse::{BadLine, parse};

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
}

impl Conf {
    /// The entries that this process gets.
    pub fn load() -> Conf {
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
        Conf { path: Some(path.to_owned()), unreadable, entries, bad_lines }
    }

    /// What programs see: the first entry for each key, in order.
    pub fn listed(&self) -> Vec<&Entry> {
        let mut seen = std::collections::HashSet::new();
        self.entries.iter().filter(|entry| entry.is_listed() && seen.insert(&entry.key)).collect()
    }

    /// The entries that answer to `key`, in the order in which to try their libraries.
    pub fn matching<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = &'a Entry> {
        // Discovered entries are all ours, and ours are thread safe whichever is asked for.
        let thread_safe = key.thread_safe && self.path.is_some();
        let wanted = Key { thread_safe, ..key.clone() };
        self.entries.iter().filter(move |entry| entry.is_listed() && entry.key == wanted)
    }

    /// `path:line`, or a phrase for a discovered entry.
    pub fn place(&self, line: usize) -> String {
        self.path.as_ref().map_or("found on this node".into(), |path| format!("{}:{line}", path.display()))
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
