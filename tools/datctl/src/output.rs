//! Standard output, with colour on a terminal only.

use anyhow::Result;
use clap::builder::styling::{AnsiColor, Style};
use serde::Serialize;
use std::io::{ErrorKind, Write};
use tabwriter::TabWriter;

pub const HEADING: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

/// Prints `value` if `json`, else `text`. A reader that has gone, such as `head`, is no error.
pub fn show(json: bool, value: &impl Serialize, text: &str) -> Result<()> {
    let written = match json {
        true => std::io::stdout().write_all((serde_json::to_string_pretty(value)? + "\n").as_bytes()),
        false => anstream::stdout().write_all(text.as_bytes()),
    };
    match written {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Somebody's text, with whatever a terminal would act on written as an escape.
pub fn plain(text: &str) -> String {
    text.split_inclusive(['\'', '"', '\\'])
        .map(|piece| {
            let body = piece.trim_end_matches(['\'', '"', '\\']);
            body.escape_debug().to_string() + &piece[body.len()..]
        })
        .collect()
}

/// As in "1 node" and "2 nodes".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Rows as lines, with each column as wide as its longest cell.
pub fn table(rows: &[Vec<String>]) -> String {
    let mut columns = TabWriter::new(Vec::new()).minwidth(0).padding(2);
    for row in rows {
        let cells: Vec<String> = row.iter().map(|cell| plain(cell)).collect();
        writeln!(columns, "{}", cells.join("\t")).expect("a vector takes any write");
    }
    let text = columns.into_inner().expect("a vector takes any write");
    String::from_utf8_lossy(&text).lines().map(|line| line.trim_end().to_owned() + "\n").collect()
}

/// The first few of `items`, and how many more there are.
pub fn some_of<T: AsRef<str>>(items: &[T], few: usize) -> String {
    let shown = items.iter().take(few).map(T::as_ref).collect::<Vec<_>>().join(", ");
    if items.len() > few { format!("{shown} and {} more", items.len() - few) } else { shown }
}

#[test]
fn only_what_a_terminal_acts_on_is_escaped() {
    assert_eq!(plain("né\"u'\\<b>\x1b[2J\n\u{9b}\u{202e}"), r#"né"u'\<b>\u{1b}[2J\n\u{9b}\u{202e}"#);
}

#[test]
fn columns_line_up_on_a_terminal() {
    let rows = [["", "节点", "up"], ["", "a\tb", ""], ["", "node1", "down"]].map(|row| row.map(String::from).to_vec());
    assert_eq!(table(&rows), "  节点   up\n  a\\tb\n  node1  down\n");
}
