//! What differs between nodes' reports.

use crate::output::{HEADING, show, some_of};
use anyhow::{Context, Result};
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

#[derive(Deserialize)]
struct Report {
    facts: BTreeMap<String, String>,
}

fn read(path: &Path) -> Result<Report> {
    let file = std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_json::from_reader(std::io::BufReader::new(file))
        .with_context(|| format!("{} is not a report from `datctl doctor --json`", path.display()))
}

/// For each topic that differs, each value and the reports that have it.
pub type Differences<'a> = BTreeMap<&'a String, BTreeMap<&'a str, Vec<String>>>;

pub fn compare<'a>(reports: &[(String, &'a BTreeMap<String, String>)]) -> Differences<'a> {
    let topics: BTreeSet<&String> = reports.iter().flat_map(|(_, facts)| facts.keys()).collect();
    let mut differences = Differences::new();
    for topic in topics {
        for (name, facts) in reports {
            let value = facts.get(topic).map_or("(none)", String::as_str);
            differences.entry(topic).or_default().entry(value).or_default().push(name.clone());
        }
    }
    differences.retain(|_, values| values.len() > 1);
    differences
}

pub fn run(paths: &[PathBuf], json: bool) -> Result<bool> {
    let reports = paths.iter().map(|path| read(path)).collect::<Result<Vec<_>>>()?;
    let named: Vec<_> = paths.iter().zip(&reports).map(|(path, it)| (path.display().to_string(), &it.facts)).collect();
    let differences = compare(&named);
    let mut text = if differences.is_empty() { format!("The {} reports agree.\n", paths.len()) } else { String::new() };
    for (topic, values) in &differences {
        text += &format!("{HEADING}{topic}{HEADING:#}\n");
        let mut rarest_first: Vec<_> = values.iter().collect();
        rarest_first.sort_by_key(|(_, files)| files.len());
        text.extend(rarest_first.iter().map(|(value, files)| format!("  {}: {value}\n", some_of(files, 4))));
    }
    show(json, &differences, &text).map(|()| differences.is_empty())
}
