"""The aarch64 tarball, under qemu-user."""

import re

import pytest
from commands import conformance, run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arm")
    # With little optimising, which would take longer than all else here.
    quick = "CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_OPT_LEVEL=0 CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16"
    make = f"make -s -o all portable ARCH=aarch64 PACKAGES={folder}"
    run(f"{quick} packaging/with-rust-for aarch64-unknown-linux-gnu {make}", seconds=1500)
    run(f"mkdir {folder}/tree && tar -C {folder}/tree --strip-components=1 -xf {folder}/*-aarch64.tar.gz")
    return folder / "tree"


def on_arm(tree, arguments):
    conformance(arguments, f"other-system arm {tree}/lib", tree / "libexec/udapl/conformance")


def test_make_portable_gives_a_tarball(tree):
    assert (tree / "lib/libdat2.so.2").is_file()


def test_the_tarball_is_all_for_aarch64(tree):
    headers = run(f"readelf -h {tree}/{{bin/*,lib/*.so.*,libexec/*/*}}")
    assert set(re.findall(r"Machine: +(\S+)", headers)) == {"AArch64"}


def test_conformance_on_soft(tree):
    # qemu-user 7.2 aborts if the child of a process with threads starts one, and makes up /proc/self/stat.
    on_arm(tree, "soft --jobs 5 --skip={load/,host/child_gets_errors,host/fork_beside,host/main_thread_ends}")


def test_some_of_it_on_soft_tcp(tree):
    on_arm(tree, "soft-tcp connection/carries transfer/{gathers,mixed}")
