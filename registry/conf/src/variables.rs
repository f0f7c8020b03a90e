//! A process's environment at one moment.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default)]
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    /// It reads the environment itself, and so sees past the preload's `getenv`.
    pub fn current() -> Self {
        let mut variables = BTreeMap::new();
        dapl_os::each_variable("", |variable| {
            if let Some((name, value)) = String::from_utf8_lossy(variable).split_once('=') {
                variables.entry(name.to_owned()).or_insert_with(|| value.to_owned());
            }
        });
        Self(variables)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// Without white space around it, unless it is unset or blank.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name).map(str::trim).filter(|text| !text.is_empty())
    }

    pub fn number(&self, name: &str) -> Option<u32> {
        self.text(name)?.parse().ok()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn set(&mut self, name: &str, value: Option<&str>) {
        match value {
            Some(value) => self.0.insert(name.into(), value.into()),
            None => self.0.remove(name),
        };
    }

    /// From words such as `A=1 B=2`, where `~` stands for `I_MPI_`.
    #[cfg(test)]
    pub(crate) fn of(words: &str) -> Self {
        let pairs = words.split_whitespace().filter_map(|pair| pair.split_once('='));
        Self(pairs.map(|(name, value)| (name.replace('~', "I_MPI_"), value.into())).collect())
    }
}
