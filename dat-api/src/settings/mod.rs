//! Environment variables. Each is read afresh when asked for, so ask while opening, not on a fast path.

mod table;
pub use table::*;

use crate::trace;
use dapl_os::each_variable;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// In a rank of Intel MPI the preload answers a `getenv` of this name with the terms that the ranks have settled
/// on. It is in no environment.
pub const TERMS_VARIABLE: &str = "DAT_SETTLED_TERMS";

pub struct Setting {
    /// The variable's full name.
    pub name: &'static str,
    /// Who reads it.
    pub scope: &'static str,
    pub meaning: &'static str,
    pub values: Values,
    warned: AtomicBool,
}

pub enum Values {
    Text,
    /// Text that must never be shown.
    Secret,
    /// One of these, in any case.
    Word {
        words: &'static [&'static str],
        unset: &'static str,
    },
    Number {
        range: RangeInclusive<u64>,
        default: u64,
        /// Says what happens when the variable is unset, where `default` alone does not.
        unset: Option<&'static str>,
    },
    /// Accepted, so that old job scripts run, but without effect.
    Ignored,
}

impl Setting {
    /// The variable's text, unless it is unset or blank.
    pub fn text(&self) -> Option<String> {
        self.text_even_if_blank().filter(|text| !text.is_empty())
    }

    pub fn text_even_if_blank(&self) -> Option<String> {
        let mut found = None;
        each_variable(self.name, |variable| {
            let value = variable[self.name.len()..].strip_prefix(b"=").filter(|_| found.is_none());
            if let Some(value) = value {
                found = Some(String::from_utf8_lossy(value).trim().to_owned());
            }
        });
        found
    }

    /// The number that the user gave. One that is not valid is ignored, with one warning.
    pub fn given(&self) -> Option<u64> {
        let text = self.text()?;
        self.check_or_warn(&text)
    }

    /// The word that `text` is. Any other text that is not blank is ignored, with one warning.
    pub fn word(&self, text: &str) -> Option<&'static str> {
        let (Values::Word { words, .. }, text) = (&self.values, text.trim()) else { return None };
        if text.is_empty() {
            return None;
        }
        self.check_or_warn(text).map(|index| words[index as usize])
    }

    fn check_or_warn(&self, text: &str) -> Option<u64> {
        self.check(text).unwrap_or_else(|fault| {
            if trace::enabled(trace::ERROR | trace::WARN) && !self.warned.swap(true, Relaxed) {
                trace::print(format_args!("{}={text} is ignored: {fault}", self.name));
            }
            None
        })
    }

    /// The number given, or else the default.
    pub fn value(&self) -> u64 {
        match self.values {
            Values::Number { default, .. } => self.given().unwrap_or(default),
            Values::Text | Values::Secret | Values::Word { .. } | Values::Ignored => 0,
        }
    }

    /// The number that `text` sets, or the index of its word, or why it is not valid.
    pub fn check(&self, text: &str) -> Result<Option<u64>, String> {
        match &self.values {
            Values::Number { range, .. } => match parse_c_number(text) {
                Some(number) if range.contains(&number) => Ok(Some(number)),
                _ => Err(format!("it must be a number from {} to {}", range.start(), range.end())),
            },
            Values::Word { words, .. } => match words.iter().position(|word| word.eq_ignore_ascii_case(text)) {
                Some(index) => Ok(Some(index as u64)),
                None => Err(format!("it must be {}", words.join(" or "))),
            },
            Values::Text | Values::Secret | Values::Ignored => Ok(None),
        }
    }
}

/// The providers' variables at one moment, to tell in one pass whether any has changed.
#[derive(PartialEq, Eq)]
pub struct Snapshot(Vec<u8>);

impl Snapshot {
    pub fn take() -> Self {
        let mut bytes = Vec::new();
        each_variable("DAPL_", |variable| bytes.extend(variable.iter().chain(&[0])));
        Self(bytes)
    }
}

/// Decimal, hexadecimal after `0x`, or octal after `0`.
fn parse_c_number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => u64::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

#[test]
fn numbers_are_c_literals_within_the_range() {
    for (text, number) in [("0", 0), ("20", 20), ("0x1F", 31), ("010", 8)] {
        assert_eq!(ACK_TIMER.check(text), Ok(Some(number)));
    }
    for text in ["32", "-1", "ten", "08", "0x", "1 2", "1.5", "99999999999999999999"] {
        assert_eq!(ACK_TIMER.check(text), Err("it must be a number from 0 to 31".into()), "{text}");
    }
}
