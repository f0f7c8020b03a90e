"""Settings that are printed and saved, and the way to run with no launcher."""

import shutil
from pathlib import Path

import pytest
from commands import ROOT
from lab import BY_HAND, DATCTL, FOR_BOTH_RAILS, LAUNCHER, PREFIX, shell

SAVED = Path(__file__).with_name("saved-0.1")
# Environment Modules' commands, as far as our modulefiles use them.
MODULES = """
proc setenv {name value} { set ::env($name) $value }
proc prepend-path {name item} { set ::env($name) $item[expr {[info exists ::env($name)] ? ":$::env($name)" : ""}] }
proc append-path {name item} { set ::env($name) [expr {[info exists ::env($name)] ? "$::env($name):" : ""}]$item }
source [lindex $argv 0]
exec {*}[lrange $argv 1 end] >@stdout 2>@stderr
"""


def test_by_hand(cluster):
    job = cluster.run("$MPIEXEC -n 2 $APP", under=BY_HAND)
    assert job.passed and job.fabrics == {"dapl"} and not job.our_lines


@pytest.mark.parametrize(
    ("file", "more", "fabric"),
    [
        ("settings.sh", "", "dapl"),
        ("settings.sh", "I_MPI_DAPL_PROVIDER=ofa-v2-ib0", "dapl"),
        ("settings.sh", "I_MPI_FABRICS_LIST=tcp", "tcp"),
        ("rails.sh", "", "dapl"),
        ("modulefile", "", "dapl"),
    ],
)
def test_settings_saved_with_version_0_1_still_work(cluster, file, more, fabric):
    key = cluster.folder / "home/.config/udapl/key"
    key.parent.mkdir(parents=True)
    key.write_text("0123456789abcdef" * 4 + "\n")
    key.chmod(0o600)
    cluster.write("modules.tcl", MODULES)
    load = f"tclsh modules.tcl {SAVED / file}" if file == "modulefile" else f". {SAVED / file};"
    job = cluster.run(
        f"{load} env {more} {FOR_BOTH_RAILS} sh -c 'echo key $DAPL_SOFT_KEY; $MPIEXEC -n 2 $APP'", under=""
    )
    assert job.passed and job.fabrics == {fabric}
    assert f"key {key.read_text()}" in job.output
    assert job.networks == ({"eno1", "fast0"} if file == "rails.sh" else {"eno1"})


LOADERS = {
    "sh": 'eval "$("$DATCTL" run --print)"; env',
    "csh_eval": """PATH=${DATCTL%/*}:$PATH tcsh -fc 'eval "`datctl run --print csh`"; env'""",
    "csh_source": """"$DATCTL" run --print csh >saved; tcsh -fc 'source saved; env'""",
    "modulefile": '"$DATCTL" run --print modulefile >saved; tclsh modules.tcl saved env',
}


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("tree", ["plain", 'it\'s a "$odd" [pre{fix\\ !x `y`'], ids=["plain", "odd"])
@pytest.mark.parametrize(
    "before", ["", "export LD_LIBRARY_PATH=/mine DAT_STAND_IN=soft I_MPI_GTOOL=nice:0;"], ids=["bare", "own"]
)
def test_printed_settings_are_those_of_the_launcher(cluster, loader, tree, before):
    copy = cluster.folder / tree
    shutil.copytree(PREFIX, copy, symlinks=True)
    cluster.environment["DATCTL"] = f"{copy}/bin/datctl"
    cluster.write("modules.tcl", MODULES)

    def settings(script):
        lines = cluster.run(before + script, under="").output.splitlines()
        return sorted(line for line in lines if line.startswith(("LD_", "DAT_", "DAPL_", "I_MPI_", "MPIRUN_", "ERROR")))

    wanted = settings('"$DATCTL" run env')
    assert f"DAT_RUN={copy}/bin/datctl" in wanted
    assert settings(LOADERS[loader]) == wanted


def test_a_job_runs_on_printed_settings_though_its_script_replaces_the_preload(cluster):
    script = f'eval "$({DATCTL} run --print)"; export LD_PRELOAD=$BIN/mpi_profiler.so; $MPIEXEC -n 2 $APP'
    job = cluster.run(script, under="")
    assert job.passed and job.fabrics == {"dapl"}


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ("", "132000 16 270000 1"),
        ("APP=$BIN/mpi_job_spawning;", "33000 8 100000 1"),
        ("I_MPI_DAPL_BUFFER_NUM=4 I_MPI_DAPL_TRANSLATION_CACHE=0 I_MPI_EAGER_THRESHOLD=9000", "- 4 - 0"),
        ("DAT_RUN_TUNE=0", "- - - -"),
        ("I_MPI_FABRICS=tcp", "- - - -"),
    ],
)
def test_intel_mpi_is_tuned_but_for_what_the_user_set(cluster, settings, wanted):
    names = " ".join(
        f"I_MPI_DAPL_{name}" for name in ["BUFFER_SIZE", "BUFFER_NUM", "DIRECT_COPY_THRESHOLD", "TRANSLATION_CACHE"]
    )
    job = cluster.run(f"{settings} $MPIEXEC -n 2 $APP show {names}", under=LAUNCHER)
    assert job.passed and job.output.count(f"settings: {wanted}\n") == 2


def on_processors(count):
    """Replaces what mpiexec tells a rank about its host."""
    return f"env I_MPI_INFO_LCPU={count}"


@pytest.mark.parametrize(("settings", "fabric"), [("", "tcp"), ("I_MPI_FABRICS=shm:dapl", "dapl")])
def test_a_job_with_a_crowded_host_keeps_its_own_tcp_unless_it_demands_dapl(cluster, settings, fabric):
    ranks = f"-host near -n 1 $APP : -host far -n 5 {on_processors(1)} $APP"
    job = cluster.run(f"I_MPI_PIN=0 {settings} mpiexec.hydra $FLAGS {ranks}", under=LAUNCHER)
    assert job.passed and job.fabrics == {fabric}
    assert ["slower with 5 ranks to a processor" in line for line in job.our_lines] == [True] * (fabric == "tcp")


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [("", "1 64000 -"), pytest.param("I_MPI_DAPL_UD=0", "0 - 33000", marks=pytest.mark.slow)],
)
def test_a_large_job_takes_datagrams_unless_it_has_chosen(cluster, settings, wanted):
    names = "I_MPI_DAPL_UD I_MPI_DAPL_UD_MAX_MSG_SIZE I_MPI_DAPL_BUFFER_SIZE"
    job = cluster.run(f"I_MPI_PIN=0 {settings} $PAIRS -n 64 {on_processors(32)} $APP show {names}", under=LAUNCHER)
    assert job.passed and job.fabrics == {"dapl"} and job.output.count(f"settings: {wanted}\n") == 64
    assert job.our_lines == []


def test_datagram_mode_with_a_threshold_below_its_packets(cluster):
    settings = "I_MPI_DAPL_UD=1 I_MPI_DAPL_UD_DIRECT_COPY_THRESHOLD=2000"
    job = cluster.run(f"{settings} $MPIEXEC -n 2 $APP", under=LAUNCHER)
    assert job.passed and job.fabrics == {"dapl"}


def test_make_takes_neither_dist_nor_built_from_the_environment(tmp_path):
    commands = shell(
        f"DIST={tmp_path}/dist BUILT={tmp_path}/built MAKEFLAGS= make -C {ROOT} -nB libraries programs headers"
    )
    assert "target/dist/lib/libdat2.so.2" in commands and str(tmp_path) not in commands
