"""`datctl run` as a new user meets it: a copied prefix, 64 KiB of locked memory, no dat.conf, and Intel's own mpiexec."""

import resource
import shlex
import shutil
from pathlib import Path

import pytest
from commands import BIN, OFED_CONF, OFED_LIBS, ROOT, cases, entry, run, says
from mpi import QUICK_CHECK, passes_on

PREFIX = Path("/run/copy")
RUN = f"{PREFIX}/bin/datctl run"
BY_HAND = f"env LD_LIBRARY_PATH={PREFIX}/lib LD_PRELOAD={PREFIX}/lib/libudapl-preload.so I_MPI_FABRICS=shm:dapl"
ONE_HOST = f"mpiexec -genv I_MPI_DEBUG 2 -n 2 {QUICK_CHECK}"
TWO_HOSTS = (
    f"mpiexec -genv I_MPI_DEBUG 2 -bootstrap rsh -bootstrap-exec /run/bin/rsh -hosts near,far -ppn 2 -n 4 {QUICK_CHECK}"
)
AUTO = "ofa-v2-soft-auto"
OLD = "ofa-v2-mlx4_0-1u"
OLD_SCRIPT = f"DAT_OVERRIDE={OFED_CONF} I_MPI_FABRICS=shm:dapl I_MPI_DAPL_PROVIDER={OLD}"
SERVED = [f"DAT: this node has no hardware for {OLD}, so {AUTO} serves under that name"]
MIXED = f"I_MPI_DAPL_UD=1 I_MPI_DAPL_UD_RDMA_MIXED=1 I_MPI_DAPL_UD_PROVIDER={OLD}"
ONLY_LOOPBACK = """unshare --net --uts sh -c 'ip link set lo up && hostname localhost && exec "$@"' -"""
# The kernel takes note of links once a second, so of two changes in a row the second waits.
JUST_UP = r"printf 'link set eno1 %s\n' down up down up | ip -batch - &&"
LIMITS = """sh -c 'ulimit -l; python3 -c "import resource; print(resource.getrlimit(resource.RLIMIT_MEMLOCK))"'"""


@pytest.fixture(scope="module", autouse=True)
def copied_prefix():
    run(f"make -s -o all install PREFIX=/run/first && cp -a /run/first {PREFIX} && rm -r /run/first")
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (65536, 65536))


@pytest.fixture(autouse=True)
def new_user(env):
    del env["DAT_OVERRIDE"], env["LD_LIBRARY_PATH"]


@cases(
    "command, name, our_lines",
    [
        ("one host that asks for it", f"I_MPI_FABRICS=dapl {RUN} {ONE_HOST}", AUTO, []),
        ("one host that has only loopback", f"I_MPI_FABRICS=dapl {ONLY_LOOPBACK} {RUN} -- {ONE_HOST}", AUTO, []),
        ("two hosts", f"{RUN} {TWO_HOSTS}", AUTO, []),
        ("an old script, with OFED's stock file", f"{OLD_SCRIPT} {RUN} {TWO_HOSTS}", OLD, SERVED),
        ("with datagrams", f"{OLD_SCRIPT} I_MPI_DAPL_UD=1 {RUN} {TWO_HOSTS}", f"{AUTO} with IB UD extension", []),
        ("in mixed mode", f"{OLD_SCRIPT} {MIXED} {RUN} {TWO_HOSTS}", f"{OLD} with IB UD extension", SERVED),
        ("names that are set later", f"{RUN} env I_MPI_DAPL_PROVIDER_LIST={OLD},ofa-v2-scif0 {TWO_HOSTS}", OLD, SERVED),
        ("a name in I_MPI_DEVICE", f"{RUN} env I_MPI_DEVICE=rdssm:{OLD} {TWO_HOSTS}", OLD, SERVED),
        ("a script that puts OFED's libraries first", f"{RUN} env LD_LIBRARY_PATH={OFED_LIBS} {TWO_HOSTS}", AUTO, []),
        ("no launcher, no dat.conf", f"{BY_HAND} {TWO_HOSTS}", AUTO, []),
    ],
)
def test_a_job_runs_on_dapl(command, name, our_lines):
    passes_on(command, name, our_lines)


def test_with_no_launcher_a_subnet_entry_serves(conf):
    conf(entry("cluster", parameters="10.77.0.0/24"))
    passes_on(f"{BY_HAND} {TWO_HOSTS}", "cluster")


@cases(
    "command, status, pattern",
    [
        ("one host keeps to shared memory", f"{RUN} {ONE_HOST}", 0, " shm data transfer mode\n[^D]*passed"),
        ("--strict", f"{OLD_SCRIPT} {RUN} --strict {ONE_HOST}", 254, f"cannot open {OLD}: there is no RDMA device"),
        ("no launcher, so an old name fails", f"{BY_HAND} {OLD_SCRIPT} {ONE_HOST}", 254, f"cannot open {OLD}"),
        ("the user's fabric stays", f"I_MPI_FABRICS=tcp {RUN} {ONE_HOST}", 0, " tcp data transfer mode\n"),
        ("so does one that is chosen later", f"{RUN} env I_MPI_FABRICS_LIST=tcp {TWO_HOSTS}", 0, "shm and tcp data"),
        ("a program that opens its own name", f"{RUN} {BIN}/cancel-dat OpenIB-cma-name 1", 0, f"so {AUTO} serves"),
        ("the command's own status", f"{RUN} sh -c 'exit 7'", 7, "^$"),
        ("its own signal", f"{RUN} sh -c 'kill $$'", 143, "^$"),
        ("a missing command", f"{RUN} no-such --json", 127, 'cannot run "no-such"'),
        ("other programs see the real limit", f"{RUN} mpiexec -n 1 {LIMITS}", 0, r"^64\n\(65536, 65536\)$"),
        ("a link that has only just come up", f"{JUST_UP} {RUN} datctl info {AUTO}", 0, r"10\.77\.0\.1"),
    ],
)
def test_what_a_command_does(command, status, pattern):
    says(command, pattern, status)


def test_a_second_launcher_changes_nothing():
    assert sorted(run(f"{RUN} env").splitlines()) == sorted(run(f"{RUN} {RUN} env").splitlines())


def test_a_prefix_with_each_character_that_means_something_to_a_shell_or_to_tcl(tmp_path):
    odd = shutil.copytree(PREFIX, tmp_path / 'it\'s a "$odd" [pre{fix\\', symlinks=True)
    passes_on(f"{shlex.quote(str(odd))}/bin/datctl run {TWO_HOSTS}", AUTO)


def test_a_prefix_that_the_loader_cannot_search(tmp_path):
    shutil.copytree(PREFIX, tmp_path / "a:b", symlinks=True)
    says(f"{tmp_path}/a:b/bin/datctl run true", "has a colon", 2)


def test_the_readmes_first_lines(tmp_path):
    """With no cargo on the path, `make install` takes what is staged."""
    head = "\n".join((ROOT / "README.md").read_text().splitlines()[:24])
    lines = head.split("```")[1].split("\n", 1)[1]
    assert "\ndatctl run " in lines
    run(f"ln -s {ROOT}/* {tmp_path} && ln -s {BIN}/mpi_check {tmp_path}/solver")
    home = f"env -iC {tmp_path} HOME={tmp_path} PATH=/run/bin:/usr/bin:/bin CARGO=none"
    says(f"{home} bash -ec {shlex.quote(lines)}", f"mpi_check: passed.*MPI will take {AUTO}$")
