"""The portable tarball and the RPM's files on glibc 2.17 and rdma-core 28.9, here and in a guest."""

import pytest
from commands import conformance, expect_line, prints, run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    run(f"make -s -o all portable rpm PACKAGES={folder}", seconds=1500)
    run(f"""cd {folder} && mkdir tarball rpm && tar -C tarball --strip-components=1 -xf *.tar.gz &&
        rpm2cpio *.rpm | cpio -id --quiet -D rpm""")
    # A guest cannot fetch the old system.
    run(f"other-system old {folder}/tarball/lib {folder}/tarball/bin/datctl --version", seconds=600)
    return folder


def rpms_suite(folder):
    return f"other-system old {folder}/rpm/usr/lib64 {folder}/rpm/usr/libexec/udapl/conformance"


def test_make_portable_and_make_rpm_give_the_registry(folder):
    assert (folder / "tarball/lib/libdat2.so.2").is_file() and (folder / "rpm/usr/lib64/libdat2.so.2").is_file()


def test_the_tarball_passes_on_soft(folder):
    program = folder / "tarball/libexec/udapl/conformance"
    conformance("soft --skip stranger/", f"other-system old {folder}/tarball/lib", program)


def test_the_rpms_files_pass_on_soft_tcp(folder):
    conformance("soft-tcp --skip stranger/", program=rpms_suite(folder))


def test_the_old_libraries_are_the_ones_that_load(folder):
    loaded = run(f"rxe-vm env LD_DEBUG=files {rpms_suite(folder)} cma connection/reaches_its_own -v", seconds=300)
    for library in ("libc.so.6", "librxe-rdmav25", "librdmacm"):
        expect_line(loaded, f"calling init: .*glibc-2.17.*{library}")


def test_the_rpms_files_pass_on_scm_ucm_and_cma(folder):
    # A new guest has no entropy until somebody reads for it, and without glibc's getrandom a library only polls.
    some = "connection/{carries,reject} transfer/{sends_of,gathers,mixed} datagram/resolves"
    script = f"head -c 1 /dev/random >/dev/null; for entry in scm ucm cma; do {rpms_suite(folder)} $entry {some} || exit; done"
    assert run(f"rxe-vm bash -c '{script}'", seconds=300).count(" 0 failed") == 3


def test_the_tarballs_datctl_runs(folder):
    prints(
        f"env -u DAT_OVERRIDE other-system old {folder}/tarball/lib {folder}/tarball/bin/datctl conf", "^ofa-v2-soft "
    )
