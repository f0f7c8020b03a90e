//! Any bytes as dat.conf. What is taken for an entry is the same entry when it is written and read again.
#![no_main]

use dat_conf::{Conf, Entry, Key, parse};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (entries, bad_lines) = parse(bytes);
    for entry in &entries {
        assert_eq!(parse(entry.to_string().as_bytes()).0, [Entry { line: 1, ..entry.clone() }]);
    }
    let conf = Conf { entries, bad_lines, ..Conf::default() };
    assert!(conf.listed().len() + conf.hidden().len() <= conf.entries.len());
    assert!(!conf.explain_miss(&Key::usual("ofa-v2-ib0", 2)).is_empty());
});
