//! The ABI's declarations, cut out of its source files, which rustfmt keeps regular.

use regex_lite::Regex;

#[derive(Clone)]
pub enum Item {
    /// A type alias, structure or union, as Rust source.
    Type {
        name: String,
        source: String,
    },
    Enum {
        name: String,
        doc: String,
        values: Vec<(String, u64)>,
    },
    Constant {
        name: String,
        type_name: String,
        value: u64,
    },
}

impl Item {
    pub fn name(&self) -> &str {
        let (Item::Type { name, .. } | Item::Enum { name, .. } | Item::Constant { name, .. }) = self;
        name
    }
}

fn number(text: &str) -> u64 {
    text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16)).unwrap()
}

pub fn read(modules: &[&str]) -> Vec<Item> {
    let item =
        Regex::new(r"((?: *(?:///|#\[).*\n)*) *pub (type|struct|union|enum|const) (\w+)( \{[^}]*\}|.*;)").unwrap();
    let value = Regex::new(r"(\w+) = (\w+)[,;]").unwrap();
    let mut items = Vec::new();
    for module in modules {
        let source = std::fs::read_to_string(format!("{}/src/{module}.rs", env!("CARGO_MANIFEST_DIR"))).unwrap();
        for found in item.captures_iter(&source) {
            let name = found[3].to_owned();
            let mut values =
                value.captures_iter(found.get(4).unwrap().as_str()).map(|it| (it[1].to_owned(), number(&it[2])));
            items.push(match &found[2] {
                "enum" => Item::Enum { name, doc: found[1].into(), values: values.collect() },
                "const" => {
                    let (type_name, value) = values.next().unwrap();
                    Item::Constant { name, type_name, value }
                }
                _ => Item::Type { name, source: found[0].into() },
            });
        }
    }
    items
}
