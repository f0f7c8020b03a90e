//! dat.conf's bytes to entries.

use std::borrow::Cow;

use crate::entry::{Entry, Key};

const MAX_NAME_BYTES: usize = 255;

/// A line that was skipped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadLine {
    pub line: usize,
    pub cause: String,
    /// Probably the name that the entry was meant to have.
    pub first_word: String,
}

pub fn parse(bytes: &[u8]) -> (Vec<Entry>, Vec<BadLine>) {
    let text = plain_text(bytes);
    let mut entries = Vec::new();
    let mut bad_lines = Vec::new();
    let mut lines = (1..).zip(text.lines());
    while let Some((line, start)) = lines.next() {
        let mut fields = Fields::default();
        let mut outcome = fields.scan(start);
        while outcome == Ok(Scan::Continues) {
            outcome = fields.scan(lines.next().map_or("", |(_, more)| more));
        }
        match outcome.and_then(|_| entry(&fields.done, line)) {
            Ok(entry) => entries.extend(entry),
            Err(cause) => {
                let first_word = start.split_whitespace().next().unwrap_or_default().to_owned();
                bad_lines.push(BadLine { line, cause, first_word });
            }
        }
    }
    (entries, bad_lines)
}

/// Windows-1252 has no byte order mark. A statistical guess takes it for other code pages in files this short.
fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let unmarked = if str::from_utf8(bytes).is_ok() { encoding_rs::UTF_8 } else { encoding_rs::WINDOWS_1252 };
    unmarked.decode(bytes).0
}

/// Decodes the file, and undoes what editors, word processors and web pages do to plain text.
pub fn plain_text(bytes: &[u8]) -> String {
    let text = decode(bytes);
    let plain = text.chars().filter_map(|character| match character {
        '\0' | '\x1a' | '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => None,
        '“' | '”' | '„' | '‟' | '″' | '«' | '»' | '＂' => Some('"'),
        '‘' | '’' | '‚' => Some('\''),
        '\u{2010}'..='\u{2014}' | '\u{2212}' => Some('-'),
        '\u{85}' | '\u{2028}' | '\u{2029}' => Some('\n'),
        other => Some(other),
    });
    [("\r\r\n", "\n"), ("\r\n", "\n"), ("\r", "\n"), ("&quot;", "\""), ("&nbsp;", " ")]
        .iter()
        .fold(plain.collect(), |text: String, (from, to)| text.replace(from, to))
}

struct Field {
    text: String,
    quoted: bool,
}

#[derive(PartialEq)]
enum Scan {
    Complete,
    /// The line ended with a backslash.
    Continues,
}

/// The fields of one entry, which may span lines.
#[derive(Default)]
struct Fields {
    done: Vec<Field>,
    /// The quote that is open, and the text after it so far.
    open: Option<(char, String)>,
}

impl Fields {
    fn scan(&mut self, line: &str) -> Result<Scan, String> {
        let (mut rest, scan) = match line.trim_end().strip_suffix('\\') {
            Some(rest) => (rest, Scan::Continues),
            None => (line, Scan::Complete),
        };
        loop {
            if let Some((quote, mut text)) = self.open.take() {
                let Some(after) = read_quoted(rest, quote, &mut text) else {
                    self.open = Some((quote, text));
                    return if scan == Scan::Continues { Ok(scan) } else { Err("a quote is not closed".into()) };
                };
                if after.starts_with(|next: char| !next.is_whitespace() && next != '#') {
                    return Err(match self.done.len() {
                        7 => format!("a line break is missing before {}", shown(after)),
                        _ => format!("a quote is not closed, or a space is missing, after {}", shown(&text)),
                    });
                }
                self.done.push(Field { text, quoted: true });
                rest = after;
            }
            rest = rest.trim_start();
            match rest.chars().next() {
                None => return Ok(scan),
                Some('#') => return Ok(Scan::Complete),
                Some(quote @ ('"' | '\'')) => (self.open, rest) = (Some((quote, String::new())), &rest[1..]),
                Some(_) => {
                    let (word, after) = rest.split_at(rest.find(char::is_whitespace).unwrap_or(rest.len()));
                    if word.contains('"') {
                        return Err(format!("a stray quote in {}", shown(word)));
                    }
                    self.done.push(Field { text: word.into(), quoted: false });
                    rest = after;
                }
            }
        }
    }
}

/// Adds what precedes the closing quote to `text`, and returns what follows it. A backslash escapes only a quote or
/// another backslash, so that Windows paths survive.
fn read_quoted<'a>(rest: &'a str, quote: char, text: &mut String) -> Option<&'a str> {
    let mut characters = rest.chars();
    loop {
        match characters.next()? {
            '\\' if characters.as_str().starts_with([quote, '\\']) => text.extend(characters.next()),
            character if character == quote => return Some(characters.as_str()),
            character => text.push(character),
        }
    }
}

fn entry(fields: &[Field], line: usize) -> Result<Option<Entry>, String> {
    let [name, api, threads, default, library, version, params, platform @ ..] = fields else {
        return match fields.len() {
            0 => Ok(None),
            6 => Err("the quoted parameters, such as \"mlx5_0 1\", are missing after the provider version".into()),
            count => Err(format!("this is not an entry: it has {count} of the 8 fields")),
        };
    };
    let api_text = api.text.to_ascii_lowercase();
    let (major, minor) = (api_text.strip_prefix(['u', 'k']).and_then(version_pair))
        .ok_or_else(|| format!("the API version is {}; it must be like u2.0", shown(&api.text)))?;
    let thread_safe = keyword(threads, "threadsafe")?;
    let default = keyword(default, "default")?;
    if version.text.rsplitn(3, '.').enumerate().filter(|(at, part)| *at == 2 || part.parse::<u32>().is_ok()).count()
        != 3
    {
        let rest = &fields[5..];
        if library.text.contains('\\') && rest.iter().any(|it| it.text.to_ascii_lowercase().ends_with(".dll")) {
            return Err(format!("the path that starts with {} has spaces, and needs quotes", shown(&library.text)));
        }
        return Err(format!("the provider version is {}; it must be like dapl.2.0", shown(&version.text)));
    }
    if !params.quoted && platform.first().is_some_and(|next| !next.quoted) {
        return Err(format!("the parameters that start with {} need quotes around them", shown(&params.text)));
    }
    if let [_, extra, ..] = platform {
        return Err(format!("text follows the 8 fields: {}; a comment starts with #", shown(&extra.text)));
    }
    if !(1..=MAX_NAME_BYTES).contains(&name.text.len()) {
        return Err(format!("the name has {} bytes; it must have 1 to {MAX_NAME_BYTES}", name.text.len()));
    }
    if library.text.is_empty() {
        return Err("the library's name is empty".into());
    }
    Ok(Some(Entry {
        key: Key { name: name.text.clone(), major, minor, thread_safe },
        kernel: api_text.starts_with('k'),
        default,
        library: library.text.clone(),
        params: params.text.split_whitespace().collect::<Vec<_>>().join(" "),
        line,
    }))
}

fn version_pair(text: &str) -> Option<(u32, u32)> {
    let (major, minor) = text.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// True for `word`, and false for it with `non` in front.
fn keyword(field: &Field, word: &str) -> Result<bool, String> {
    match field.text.to_ascii_lowercase().strip_suffix(word) {
        Some("") => Ok(true),
        Some("non") => Ok(false),
        _ => Err(format!("{} must be {word} or non{word}", shown(&field.text))),
    }
}

/// Text from the file, short and harmless enough for a terminal.
fn shown(text: &str) -> String {
    let printable = text.chars().take(60).map(|character| if character.is_control() { '?' } else { character });
    format!("`{}`", printable.collect::<String>())
}
