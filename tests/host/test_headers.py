"""Our headers against OFED's and against the Rust types, and the libraries' exports against the headers."""

import re

import pytest
from abi import OFED_INCLUDE, probe_source
from commands import DIST, OFED_LIBS, ask, run

OURS = DIST / "include"
# These exist only in C.
NOT_IN_RUST = r"_FUNC(_STR)?$|^DAT_EXTENSIONS$|^DAT_ATTR_COUNTERS$|^DAT_(QUERY|PRINT)_COUNTERS_OP$"


def layout(include, folder):
    """A line for each constant, type, field, function and macro that OFED's headers have."""
    run(f"c++ -w -I{include} {probe_source(folder)} -o {folder}/probe")
    return ask(f"{folder}/probe").splitlines()


@pytest.fixture(scope="module")
def our_layout(tmp_path_factory):
    return layout(OURS, tmp_path_factory.mktemp("probe"))


def test_everything_is_as_in_ofeds_headers(our_layout, tmp_path):
    assert our_layout == layout(OFED_INCLUDE, tmp_path)
    assert len(our_layout) > 1400


def assertion(kind, name, *values):
    """A line of the layout, for rustc."""
    if re.search(NOT_IN_RUST, name):
        return ""
    if kind == "constant" and re.search("HANDLE_NULL|ASYNC_EXISTS|OUT_OF_SCOPE", name):
        return f"assert_eq!({name}.addr(), {values[0]});"
    if kind == "constant":
        return f'assert_eq!({name} as i64, {values[0]}, "{name}");'
    if kind == "text":
        return f'assert_eq!({name}, c"{values[0]}");'
    if kind == "type":
        return f'assert_eq!((size_of::<{name}>(), align_of::<{name}>()), ({values[0]}, {values[1]}), "{name}");'
    if kind == "field":
        field = re.sub("^type$", "type_", values[0])
        if name == "DAT_IB_EXTENSION_EVENT_DATA" and field in ("remote_ah", "coll"):
            field = f"target.{field}"
        return f'assert_eq!(offset_of!({name}, {field}), {values[1]}, "{name}.{field}");'
    return ""


def test_everything_is_as_in_the_rust_types(our_layout, tmp_path):
    assertions = [it for line in our_layout if (it := assertion(*line.split()))]
    assert len(assertions) > 1000
    source = tmp_path / "probe.rs"
    source.write_text("\n".join(["use dat_api::*; use std::mem::offset_of; fn main() {", *assertions, "}"]))
    crate = "--extern dat_api=target/release/libdat_api.rlib -L target/release/deps"
    run(f"rustc --edition 2024 {crate} {source} -o {tmp_path}/probe && {tmp_path}/probe")


def test_the_headers_have_ofeds_file_names():
    ours, theirs = ({it.name for it in (folder / "dat2").iterdir()} for folder in (OURS, OFED_INCLUDE))
    assert ours == theirs


@pytest.mark.parametrize("compiler", ["cc -std=gnu89 -xc", "cc -std=c11 -xc", "c++ -xc++"])
def test_each_header_compiles_cleanly_by_itself(compiler):
    headers = f"{OURS}/dat*/{{udat,dat,dat_registry,dat_redirection}}.h {OURS}/dat2/dat_ib_extensions.h"
    run(f"{compiler} -Wall -Wextra -Werror -fsyntax-only -I{OURS} {headers}")


def exports(library):
    return set(re.findall(r" T (\S+)", ask(f"nm -D --defined-only {library}")))


@pytest.mark.parametrize(
    ("folder", "library", "version", "undeclared"),
    [("dat2", "libdat2.so.2", "DAT_2.0", []), ("dat", "libdat.so.1", "DAT_1.2", ["dat_extension_op"])],
)
def test_a_registry_exports_what_its_headers_declare(folder, library, version, undeclared):
    headers = "".join(it.read_text() for it in (OURS / folder).glob("*.h"))
    names = [*re.findall(r"(?m)^DAT_RETURN (dat_[a-z_]*)", headers), "dats_get_ia_handle", "udapl_open_failure"]
    assert exports(DIST / "lib" / library) == {f"{name}@@{version}" for name in names + undeclared}


@pytest.mark.parametrize("library", ["libdat2.so.2", "libdaploscm.so.2", "libdaploucm.so.2", "libdaplofa.so.2"])
def test_a_library_has_ofeds_soname_symbols_and_symbol_versions(library):
    assert set() < exports(OFED_LIBS / library) <= exports(DIST / "lib" / library)
    assert f"soname: [{library}]" in ask(f"readelf -d {DIST}/lib/{library}")
