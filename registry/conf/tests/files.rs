//! dat.conf as people save it, and as they break it.

use dat_conf::{Conf, Entry, parse};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const FIRST: &str = r#"fast-1 u2.0 nonthreadsafe default libdaploscm.so.2 dapl.2.0 "mlx5_0 1" """#;
const MIDDLE: &str = r#"fast-1u u2.0 nonthreadsafe default libdaploucm.so.2 dapl.2.0 "mlx5_0 1" """#;
const LAST: &str = r#"old u1.2 threadsafe default libdaplcma.so.1 dapl.1.2 "ib0 0" """#;

/// A file whose line 4 is `middle`.
fn around(middle: &str) -> String {
    format!("# Café's cluster\n\n{FIRST}\n{middle}\n{LAST}\n")
}

fn lines(entries: &[Entry]) -> Vec<String> {
    entries.iter().map(Entry::to_string).collect()
}

#[track_caller]
fn assert_clean(bytes: impl AsRef<[u8]>) {
    let (entries, bad_lines) = parse(bytes.as_ref());
    assert_eq!(bad_lines, []);
    assert_eq!(lines(&entries), [FIRST, MIDDLE, LAST]);
    assert_eq!(entries[1].line, 4);
}

#[test]
fn any_encoding_reads_like_a_clean_file() {
    let text = around(MIDDLE).replace('\n', "\r\n");
    for text in [format!("\u{feff}{text}"), text.clone()] {
        assert_clean(&text);
        assert_clean(text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
        assert_clean(text.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>());
    }
    assert_clean(encoding_rs::WINDOWS_1252.encode(&text.replace(" \"", "\u{a0}“").replace('"', "”")).0);
}

#[test]
fn any_line_ends_and_spacing_read_like_a_clean_file() {
    let text = around(MIDDLE);
    for end in ["\r\n", "\r", "\r\r\n", " \t\n", "\n  ", "\u{2028}"] {
        assert_clean(text.replace('\n', end));
    }
    for space in ["\t", "   ", "\u{a0}", "\u{3000}", " \u{200b}", "&nbsp;"] {
        assert_clean(text.replace(' ', space));
    }
    assert_clean(text.trim_end());
    assert_clean(text + "\x1a");
}

#[test]
fn other_spellings_of_a_line_mean_the_same() {
    for (from, to) in [
        ("u2.0 nonthreadsafe default", "U2.0 NonThreadSafe DEFAULT"),
        (r#""mlx5_0 1" """#, "“mlx5_0 1” “”"),
        (r#""mlx5_0 1" """#, "'mlx5_0 1' ‘’"),
        ("\"", "&quot;"),
        ("fast-1u", "\u{feff}fast\u{2011}1u"),
        (" \"\"", ""),
        (" \"\"", " \"\"# it's \"big\" \\"),
        (" \"\"", " # no last field"),
        (" dapl", " \\ \n\tdapl"),
        ("mlx5_0 1", "mlx5_0 \\\n  1"),
    ] {
        assert_clean(around(&MIDDLE.replace(from, to)));
    }
}

#[test]
fn a_bad_line_is_named_with_its_cause_and_the_rest_survives() {
    for (from, to, cause) in [
        ("so.2", "so.2\"", "stray quote"),
        ("1\" ", "1 ", "not closed"),
        ("mlx5_0 1", "mlx5_0\n1", "not closed"),
        (" libdapl", "\nlibdapl", "4 of the 8 fields"),
        (MIDDLE, &MIDDLE.repeat(2), "a line break is missing before `fast-1u"),
        ("default", "defualt", "`defualt` must be default or nondefault"),
        ("nonthreadsafe", "unsafe", "threadsafe or nonthreadsafe"),
        ("u2.0", "2.0", "like u2.0"),
        ("dapl.2.0 ", "", "like dapl.2.0"),
        (r#" "mlx5_0 1" """#, "", "parameters"),
        (r#""mlx5_0 1" """#, "mlx5_0 1", "need quotes"),
        (" \"\"", " \"\" ; remark", "a comment starts with #"),
        ("fast-1u", &"n".repeat(256), "256 bytes"),
        (MIDDLE, "root@node:~# cat dat.conf", "not an entry"),
    ] {
        let (entries, bad_lines) = parse(around(&MIDDLE.replace(from, to)).as_bytes());
        assert_eq!(lines(&entries), [FIRST, LAST], "{to}");
        assert!(bad_lines[0].line == 4 && bad_lines[0].cause.contains(cause), "{to}: {bad_lines:?}");
    }
}

#[test]
fn windows_paths_keep_their_backslashes() {
    for (field, library) in [
        (r"C:\a\b.dll", r"C:\a\b.dll"),
        (r#""C:\My Files\b.dll""#, r"C:\My Files\b.dll"),
        (r#""C:\\a\"b""#, r#"C:\a"b"#),
    ] {
        assert_eq!(parse(MIDDLE.replace("libdaploucm.so.2", field).as_bytes()).0[0].library, library);
    }
}

#[test]
fn softs_dll_stands_for_its_library_and_a_path_with_spaces_needs_quotes() {
    let with = |library| parse(MIDDLE.replace("libdaploucm.so.2", library).as_bytes());
    assert_eq!(with("DAPL2-soft.dll").0[0].library_to_load(), "libdaplsoft.so.2");
    assert_eq!(with("/opt/dapl2-soft.dll").0[0].library_to_load(), "/opt/dapl2-soft.dll");
    assert!(with(r"C:\My Own Files\b.dll").1[0].cause.contains(r"`C:\My` has spaces, and needs quotes"));
}

#[test]
fn only_default_user_entries_are_listed_and_each_key_once() {
    let long = "n".repeat(255);
    let more = [
        ("libdaploscm", "libother"),
        ("u2.0", "k2.0"),
        ("u2.0", "u1.1"),
        (" default", " nondefault"),
        ("fast-1", &long),
    ];
    let text = around(&more.map(|(from, to)| FIRST.replace(from, to)).join("\n"));
    let conf = Conf { entries: parse(text.as_bytes()).0, ..Conf::default() };
    let listed: Vec<_> = conf.listed().iter().map(|entry| (entry.key.name.as_str(), entry.key.major)).collect();
    assert_eq!(listed, [("fast-1", 2), ("fast-1", 1), (&long, 2), ("old", 1)]);
    let libraries: Vec<_> = conf.matching(&conf.entries[0].key).map(Entry::library_to_load).collect();
    assert_eq!(libraries, ["libdaploscm.so.2", "libother.so.2"]);
    assert_eq!(conf.entries[3].library_to_load(), "libdaplscm.so.1");
    assert_eq!(parse(b""), (vec![], vec![]));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn junk_in_one_line_never_harms_another(junk in "[ -~“”é\t]{0,12}", at in 0..MIDDLE.len()) {
        let damaged = format!("{}{junk}{}", &MIDDLE[..at], &MIDDLE[at..]);
        let lines = lines(&parse(around(&damaged).as_bytes()).0);
        prop_assert_eq!([&lines[0], &lines[lines.len() - 1]], [FIRST, LAST]);
    }

    #[test]
    fn random_bytes_make_no_entry(bytes: Vec<u8>) {
        prop_assert_eq!(parse(&bytes).0, []);
    }
}

#[test]
fn a_field_with_any_kind_of_space_is_written_so_that_it_reads_back() {
    let (entries, _) = parse(b"\"a\tb\" u2.0 nonthreadsafe default \"c\x0bd\" dapl.2.0 \"\" \"\"");
    assert_eq!(parse(entries[0].to_string().as_bytes()).0, entries);
}
