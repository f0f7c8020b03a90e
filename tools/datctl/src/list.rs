//! `list` and `conf`. Neither loads a library or opens a device.

use crate::output::{show, table};
use anyhow::Result;
use dat_conf::node::Node;
use dat_conf::{Conf, Entry};
use serde_json::{Value, json};

pub fn api(entry: &Entry) -> String {
    format!("{}.{}", entry.key.major, entry.key.minor)
}

fn described(entry: &Entry) -> Value {
    json!({
        "name": entry.key.name, "api": api(entry), "thread_safe": entry.key.thread_safe,
        "library": entry.library, "params": entry.params,
    })
}

pub fn entries(json: bool) -> Result<bool> {
    let conf = Conf::load();
    if let (Some(path), Some(error)) = (&conf.path, &conf.unreadable) {
        eprintln!("datctl: cannot read {}: {error}", path.display());
    }
    for bad in &conf.bad_lines {
        eprintln!("{}: {}; the line is skipped", conf.place(bad.line), bad.cause);
    }
    let listed = conf.listed();
    let mut rows = vec![["NAME", "API", "LIBRARY", "PARAMETERS"].map(String::from).to_vec()];
    rows.extend(listed.iter().map(|it| vec![it.key.name.clone(), api(it), it.library.clone(), it.params.clone()]));
    show(json, &listed.iter().copied().map(described).collect::<Value>(), &table(&rows))?;
    Ok(!listed.is_empty())
}

pub fn conf(json: bool) -> Result<bool> {
    let entries = dat_conf::discover(&Node::inspect());
    let lines: String = entries.iter().map(|entry| format!("{entry}\n")).collect();
    let text = format!("# Written by `datctl conf` from what was active on this node.\n{lines}");
    show(json, &entries.iter().map(described).collect::<Value>(), &text).map(|()| true)
}
