"""What `make install`, `make deb`, `make rpm` and `make portable` produce, each used away from the checkout."""

import re

import pytest
from commands import DIST, Process, ask, expect_line, prints, run, says
from mpi import QUICK_CHECK, passes

MAKE = "make -s -o all"


@pytest.fixture(autouse=True)
def away_from_the_checkout(env):
    del env["DAT_OVERRIDE"], env["LD_LIBRARY_PATH"]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run(f"{MAKE} install PREFIX={folder}")
    return folder


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    run(f"{MAKE} portable rpm PACKAGES={folder}", seconds=1500)
    return folder


def runs_jobs(lib, tree):
    datctl = tree / "bin/datctl"
    says(f"{datctl} run {datctl} doctor ofa-v2-soft", f"libdat2.so.2 is {lib}/.*opens, connects")
    says(f"LD_LIBRARY_PATH={lib} {datctl} doctor OpenIB-soft", "opens, connects")
    passes(f"DIST={tree} I_MPI_DAPL_PROVIDER=ofa-v2-soft impi run -n 2 {QUICK_CHECK}")


def test_make_install_gives_every_library(prefix):
    assert {it.name for it in (prefix / "lib").glob("lib*")} == {it.name for it in (DIST / "lib").glob("lib*")}


def test_the_installed_libraries_run_an_mpi_job(prefix):
    runs_jobs(prefix / "lib", prefix)


def test_the_example_builds_with_pkg_config_and_runs(env, prefix, tmp_path):
    env.update(LD_LIBRARY_PATH=f"{prefix}/lib", PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig")
    source = prefix / "share/doc/udapl/hello.c"
    run(f"cc -Wall -Wextra -Werror {source} $(pkg-config --cflags --libs dat2) -o {tmp_path}/hello")
    server = Process(f"{tmp_path}/hello ofa-v2-soft")
    qualifier = server.wait_for(r"^(\d+)\n")[1]
    run(f"{tmp_path}/hello ofa-v2-soft 127.0.0.1 {qualifier}")
    assert "received: hello through DAT" in server.finish()


def test_manual_pages_and_completions_are_installed(prefix):
    for page in ["man1/datctl.1", "man1/datctl-doctor.1", "man1/dapltest.1", "man1/dtest.1", "man5/dat.conf.5"]:
        expect_line((prefix / "share/man" / page).read_text(), r"^\.SH NAME")
    run(f"source {prefix}/share/bash-completion/completions/datctl && complete -p datctl")


def test_install_and_uninstall_leave_dat_conf_alone_and_nothing_else_behind(tmp_path):
    files = {tmp_path / "etc/dat.conf", tmp_path / "usr/local/etc/dat.conf"}
    for file in files:
        file.parent.mkdir(parents=True)
        file.write_text("mine")
    run(f"{MAKE} install DESTDIR={tmp_path}")
    expect_line((tmp_path / "usr/local/lib/pkgconfig/dat.pc").read_text(), "^libdir=/usr/local/lib$")
    run(f"{MAKE} uninstall DESTDIR={tmp_path}")
    assert {it for it in tmp_path.rglob("*") if it.is_symlink() or not it.is_dir()} == files
    assert {file.read_text() for file in files} == {"mine"}


def test_the_deb_runs_an_mpi_job(tmp_path):
    run(f"{MAKE} deb PACKAGES={tmp_path} && dpkg-deb -x {tmp_path}/*.deb {tmp_path}/deb", seconds=300)
    prints(f"dpkg-deb -f {tmp_path}/*.deb Replaces", "libdapl2, libdapl-dev, dapl2-utils")
    runs_jobs(tmp_path / "deb/usr/lib" / ask("cc -print-multiarch").strip(), tmp_path / "deb/usr")


@pytest.mark.slow
def test_make_portable_and_make_rpm_give_one_file_each(packages):
    assert [len(list(packages.glob(pattern))) for pattern in ("*.tar.gz", "*.rpm")] == [1, 1]


@pytest.mark.slow
def test_the_portable_build_needs_only_glibc_2_17_and_runs_an_mpi_job(packages, tmp_path):
    run(f"tar -C {tmp_path} --strip-components=1 -xf {packages}/*.tar.gz")
    needed = re.findall(r"GLIBC_2\.(\d+)", ask(f"readelf -V {tmp_path}/bin/* {tmp_path}/lib/*.so.*"))
    assert max(map(int, needed)) <= 17
    usual, portable = (ask(f"nm -D --defined-only -j {tree}/lib/*.so.* | grep @@") for tree in (DIST, tmp_path))
    assert usual == portable != ""
    runs_jobs(tmp_path / "lib", tmp_path)


@pytest.mark.slow
def test_the_rpm_has_every_library(packages):
    prints(f"rpm -qp --provides {packages}/*.rpm", r"libdat2.so.2\(DAT_2.0\)")
    listed = re.findall(r"(?m)^/usr/lib64/(lib.*)", run(f"rpm -qpl {packages}/*.rpm"))
    assert set(listed) == {it.name for it in (DIST / "lib").glob("lib*")}
