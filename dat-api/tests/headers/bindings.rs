//! Declarations to C, through cbindgen.

use crate::items::Item;
use regex_lite::{Captures, Regex};
use std::sync::atomic::{AtomicUsize, Ordering};

/// The C for `source`: its exported functions, and the types that are named in `types`.
pub fn cbindgen(source: &str, types: Vec<String>) -> String {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let run = RUNS.fetch_add(1, Ordering::Relaxed);
    let path = format!("{}/headers-{}-{run}.rs", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    std::fs::write(&path, source).unwrap();

    let mut config = cbindgen::Config {
        language: cbindgen::Language::C,
        no_includes: true,
        line_length: 120,
        tab_width: 4,
        documentation_style: cbindgen::DocumentationStyle::C99,
        ..Default::default()
    };
    config.export.include = types;
    let mut text = Vec::new();
    cbindgen::Builder::new().with_config(config).with_src(&path).generate().unwrap().write(&mut text);
    std::fs::remove_file(path).unwrap();
    String::from_utf8(text).unwrap()
}

pub fn replace(text: &str, pattern: &str, with: impl Fn(&Captures) -> String) -> String {
    Regex::new(pattern).unwrap().replace_all(text, with).into_owned()
}

fn literal(value: u64, is_bits: bool) -> String {
    if is_bits || value > 0xff { format!("{value:#x}") } else { value.to_string() }
}

pub fn generate(items: &[Item]) -> String {
    let mut source = String::new();
    let mut constants = String::new();
    let mut types = Vec::new();
    for item in items {
        match item {
            Item::Type { source: text, .. } => source += &format!("{text}\n"),
            Item::Enum { name, doc, values } => {
                let values: String = values.iter().map(|(name, value)| format!("{name} = {value},")).collect();
                source += &format!("{doc}#[repr(C)] pub enum {name} {{ {values} }}\n");
            }
            Item::Constant { name, type_name, value } => {
                let text = match type_name.as_str() {
                    mask if mask.ends_with("_MASK") => format!("UINT64_C({})", literal(*value, true)),
                    "DAT_HA_LB" => format!("(({type_name}){value})"),
                    _ if name == "DAT_NAME_MAX_LENGTH" => value.to_string(),
                    _ => literal(*value, false),
                };
                constants += &format!("#define {name} {text}\n");
                continue;
            }
        }
        types.push(item.name().to_owned());
    }
    constants + "\n" + &in_dat_style(&cbindgen(&source, types))
}

/// Gives cbindgen's output the tags and the spelling that programs expect, and keeps it valid C89.
fn in_dat_style(text: &str) -> String {
    let mut text = replace(text, r"(typedef )?(struct|union|enum) (DAT_\w+)", |found| match found.get(1) {
        None => found[3].into(),
        Some(_) => {
            let prefixed = !found[3].ends_with("_ASYNC_ERROR_REASON");
            format!("typedef {} {}", &found[2], found[3][if prefixed { 0 } else { 4 }..].to_lowercase())
        }
    });
    // An alias of a structure is no new tag.
    text = replace(&text, r"typedef (?:struct|union|enum) (\w+) (\w+);", |it| {
        format!("typedef {} {};", it[1].to_uppercase(), &it[2])
    });
    text = replace(&text, r"(\w+) = (\d+),", |found| {
        let is_bits = found[1].ends_with("_FLAG") || found[1].contains("_FIELD_");
        format!("{} = {},", &found[1], literal(found[2].parse().unwrap(), is_bits))
    });
    text = replace(&text, r"// (.*)", |found| format!("/* {} */", &found[1]));
    [
        (",\n}", "\n}"),
        (
            "typedef unsigned long DAT_UVERYLONG;",
            "#ifdef _WIN32\ntypedef unsigned long DAT_UVERYLONG;\n#else\ntypedef unsigned long long DAT_UVERYLONG;\n#endif",
        ),
        ("typedef sockaddr", "typedef struct sockaddr"),
        (" type_;", " type;"),
        ("void *ah;", "struct ibv_ah *ah;"),
        (
            "DAT_IB_EVENT_TARGET target;",
            "__extension__ union {\n        DAT_IB_ADDR_HANDLE remote_ah;\n        DAT_IB_COLLECTIVE_EVENT_DATA coll;\n    };",
        ),
    ]
    .iter()
    .fold(text, |text, (from, to)| text.replace(from, to))
}
