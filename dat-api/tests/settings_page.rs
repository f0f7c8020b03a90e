//! docs/settings.md is this test's output. `UPDATE=1 cargo test -p dat-api` rewrites it.

use dat_api::settings::{ALL, Setting, Values};

const INTRODUCTION: &str = "# Settings

Settings are environment variables, with OFED's names. A number is decimal, hexadecimal after `0x`, or octal after `0`.
A value that is not a number, or is out of range, gets one warning and the default is used. `datctl doctor` shows the
settings in force.

<!-- Generated from dat-api/src/settings/table.rs by `make generated`. -->
";

const TRACE_BITS: &str = "
## Trace bits

Tracing is in every build. `DAPL_DBG_TYPE=0xffff` shows the open, each connection step and each call.
A provider's line reads `HOST:PROVIDER:PID:THREAD: T us(D us): TEXT`. PID and THREAD are hexadecimal, T counts from the
first line, and D from the line before.

| `DAPL_DBG_TYPE` | topic | `DAPL_DBG_TYPE` | topic |
|---|---|---|---|
| 0x1 | errors | 0x400 | exceptions |
| 0x2 | warnings | 0x800 | shared receive queues |
| 0x4 | event dispatchers | 0x1000 | counters |
| 0x8 | connection steps | 0x2000 | connection lists |
| 0x10 | endpoints | 0x4000 | threads |
| 0x20 | opening and querying devices | 0x8000 | connections established |
| 0x40 | callbacks | 0x10000 | connection warnings |
| 0x80 | failed completions | 0x20000 | extensions |
| 0x100 | calls | 0x1000000 | the version |
| 0x200 | return values | | |

| `DAT_DBG_TYPE` | topic |
|---|---|
| 0x1 | errors |
| 0x2 | opening and closing adapters |
| 0x4 | dat.conf and loading libraries |
| 0x8 | providers registering |
| 0x10 | the registry's calls into providers |
| 0x20 | the consumer's calls into the registry |
";

fn row(setting: &Setting) -> String {
    let (values, default) = match &setting.values {
        Values::Text | Values::Secret => ("text".into(), "unset".into()),
        Values::Word { words, unset } => (words.join(" or "), unset.to_string()),
        Values::Ignored => ("any".into(), "unset".into()),
        Values::Number { range, default, unset } => (
            match *range.end() {
                end if end >= i32::MAX as u64 => format!("{} or more", range.start()),
                end => format!("{} to {end}", range.start()),
            },
            unset.map_or(default.to_string(), String::from),
        ),
    };
    format!("| `{}` | {} | {values} | {default} |\n", setting.name, setting.meaning)
}

#[test]
fn the_page_matches_the_table() {
    let mut page = INTRODUCTION.to_owned();
    for group in ALL.chunk_by(|a, b| a.scope == b.scope) {
        page += &format!("\n## {}\n\n| variable | meaning | values | default |\n|---|---|---|---|\n", group[0].scope);
        page.extend(group.iter().map(|setting| row(setting)));
    }
    page += TRACE_BITS;

    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/settings.md");
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "docs/settings.md is stale: run `make generated`");
}
