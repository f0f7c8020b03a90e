//! The headers in include/ are this test's output. `make generated` rewrites them.
//!
//! cbindgen writes the types and prototypes. It cannot write macros, and gives wide constants the wrong type, so those
//! come from the files in c/ and from here.

mod bindings;
mod calls;
mod items;
mod v12;

use items::{Item, read};
use std::path::Path;

const NOTICE: &str =
    "/* Generated from the dat-api crate by `make generated`. SPDX-License-Identifier: MIT OR Apache-2.0 */";

fn header(name: &str, preamble: &str, parts: &[&str]) -> (String, String) {
    let guard = format!("_{}_", name.to_uppercase().replace('.', "_"));
    let body = parts.iter().map(|part| part.trim()).collect::<Vec<_>>().join("\n\n");
    let text = format!(
        "{NOTICE}\n#ifndef {guard}\n#define {guard}\n\n{}\n\n#ifdef __cplusplus\nextern \"C\" {{\n#endif\n\n{body}\n\n\
         #ifdef __cplusplus\n}}\n#endif\n\n#endif\n",
        preamble.trim()
    );
    (name.into(), text)
}

/// The headers that both versions have. `macros` and `registry` are the version's own additions.
fn common(folder: &str, items: &[Item], calls: &[calls::Call], macros: &str, registry: &str) -> Vec<(String, String)> {
    let include = |name| format!("#include <{folder}/{name}>");
    let types = bindings::generate(items);
    let prototypes = calls::prototypes(calls);
    let mut files = vec![
        header("udat.h", include_str!("c/platform.h"), &[&types, &prototypes, include_str!("c/udat.h"), macros]),
        header("udat_redirection.h", &format!("#include <stdarg.h>\n{}", include("udat.h")), &[&calls::table(calls)]),
        header("dat_registry.h", &include("udat_redirection.h"), &[include_str!("c/registry.h"), registry]),
    ];
    let in_udat =
        ["dat", "dat_error", "dat_platform_specific", "dat_vendor_specific", "udat_config", "udat_vendor_specific"];
    for (name, whole) in
        in_udat.map(|name| (name, "udat.h")).into_iter().chain([("dat_redirection", "udat_redirection.h")])
    {
        files.push((
            format!("{name}.h"),
            format!("{NOTICE}\n/* Programs include this name too. */\n{}\n", include(whole)),
        ));
    }
    files
}

fn check(folder: &str, files: &[(String, String)]) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../include").join(folder);
    for (name, text) in files {
        let path = folder.join(name);
        if std::env::var_os("UPDATE").is_some() {
            std::fs::create_dir_all(&folder).unwrap();
            std::fs::write(&path, text).unwrap();
        }
        assert!(
            std::fs::read_to_string(&path).is_ok_and(|found| found == *text),
            "{name} is stale: run `make generated`"
        );
    }
    assert_eq!(folder.read_dir().unwrap().count(), files.len(), "{folder:?} holds a file that is not generated");
}

fn core_items() -> Vec<Item> {
    read(&["abi/base", "abi/status", "abi/memory", "abi/adapter", "abi/endpoint", "abi/connection", "abi/event"])
}

#[test]
fn the_dat2_headers_are_current() {
    let mut files =
        common("dat2", &core_items(), &calls::dat2(), include_str!("c/udat2.h"), include_str!("c/registry2.h"));
    let types = bindings::generate(&read(&["abi/ib", "abi/counters"]));
    files.push(header("dat_ib_extensions.h", "#include <dat2/udat.h>", &[&types, include_str!("c/ib.h")]));
    check("dat2", &files);
}

#[test]
fn the_dat12_headers_are_current() {
    check("dat", &common("dat", &v12::items(core_items()), &calls::dat12(), include_str!("c/udat12.h"), ""));
}
