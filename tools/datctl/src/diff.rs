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

pub fn run(paths: &[PathBuf], json: bool) -> Result<bool> {
    let reports = paths.iter().map(|path| read(path)).collect::<Result<Vec<_>>>()?;
    let topics: BTreeSet<&String> = reports.iter().flat_map(|report| report.facts.keys()).collect();
    // For each topic, each value and the reports that have it.
    let mut differences: BTreeMap<&String, BTreeMap<&str, Vec<String>>> = BTreeMap::new();
    for topic in topics {
        for (path, report) in paths.iter().zip(&reports) {
            let value = report.facts.get(topic).map_or("(none)", String::as_str);
            differences.entry(topic).or_default().entry(value).or_default().push(path.display().to_string());
        }
    }
    differences.retain(|_, values| values.len() > 1);

    let mut text = if differences.is_empty() { format!("The {} reports agree.\n", paths.len()) } else { String::new() };
    for (topic, values) in &differences {
        text += &format!("{HEADING}{topic}{HEADING:#}\n");
        let mut rarest_first: Vec<_> = values.iter().collect();
        rarest_first.sort_by_key(|(_, files)| files.len());
        text.extend(rarest_first.iter().map(|(value, files)| format!("  {}: {value}\n", some_of(files, 4))));
    }
    show(json, &differences, &text).map(|()| differences.is_empty())
}
