//! What every version of PMI offers.

use std::io;

pub trait Store: Send {
    /// The others can get it after the next barrier. The value must be [one word](as_word), of at most 1,023 bytes.
    fn put(&mut self, key: &str, value: &str) -> io::Result<()>;

    fn get(&mut self, key: &str) -> io::Result<Option<String>>;

    fn barrier(&mut self) -> io::Result<()>;
}

/// As JSON that can be a value in the store. Compact JSON has the protocols' separators only inside its strings.
pub fn as_word(data: &impl serde::Serialize) -> String {
    let json = serde_json::to_string(data).expect("it is plain data");
    json.replace(' ', "\\u0020").replace('=', "\\u003d").replace(';', "\\u003b")
}

/// The MPI goes on using its own descriptor.
#[cfg(unix)]
pub(super) fn copy_of_socket(descriptor: u32) -> io::Result<std::fs::File> {
    dapl_os::copy_of_socket(descriptor).ok_or_else(|| io::Error::other("PMI_FD is set, but no launcher is there"))
}

/// The value of one of an answer's `name=value` pairs.
pub(super) fn field<'a>(answer: &'a str, name: &str) -> Option<&'a str> {
    answer.split([' ', ';', '\n']).find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}
