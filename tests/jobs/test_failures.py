"""A job that cannot run fails or says so, soon and with its cause."""

import re

import pytest
from lab import BIN, LAUNCHER, firewall, on_both, shell

DEMANDED = "I_MPI_FABRICS=shm:dapl "


@pytest.mark.parametrize(
    ("under", "script", "cause"),
    [
        (
            LAUNCHER,
            "I_MPI_DAPL_BUFFER_NUM=4 $MPIEXEC -genvlist I_MPI_FABRICS -n 2 $APP",
            "I_MPI_DAPL_BUFFER_NUM differs",
        ),
        (LAUNCHER, "$MPIEXEC -n 1 $APP : -n 1 -env DAT_STAND_IN ucm $APP", "nothing for DAT_STAND_IN=ucm"),
        (LAUNCHER + " --strict", "I_MPI_DAPL_PROVIDER=ofa-v2-ib0 $MPIEXEC -n 2 $APP", "cannot open ofa-v2-ib0"),
        (LAUNCHER + " --strict", "DAT_OVERRIDE=/gone.conf $MPIEXEC -n 2 $APP", "/gone.conf cannot be read"),
        (
            LAUNCHER,
            "I_MPI_PORT_RANGE=50000:50002 $PAIRS -n 8 $APP",
            "all TCP ports 50000:50002 of .* are taken",
        ),
    ],
    ids=["settings_differ", "one_host_has_no_entry", "strict_name", "strict_file", "too_few_ports"],
)
def test_a_job_that_demands_dapl_fails_with_our_cause(cluster, under, script, cause):
    # mpiexec may drop what a rank prints just before the job's end.
    cluster.write("app", f"#!/bin/sh\nexec {BIN}/mpi_job 2>>{cluster.folder}/errors\n")
    job = cluster.run(DEMANDED + script, under=under, app=f"{cluster.folder}/app")
    assert job.status != 0
    assert re.search(cause, (cluster.folder / "errors").read_text())


@pytest.mark.parametrize("verdict", ["drop", "reject", "reject with icmp type admin-prohibited"])
def test_a_firewall_is_reported_within_15_seconds_with_the_host_and_the_port(cluster, verdict):
    firewall("32768-60999", verdict)
    job = cluster.start(DEMANDED + "$MPIEXEC -n 2 $APP")
    report = job.wait_for(r"SOFT:.*10\.77\.0\.[12].* TCP port (\d+).*firewall", seconds=15)
    job.stop()
    assert 1024 <= int(report[1]) < 32768


# Rank 0 leaves itself three descriptors, and then seven ranks call it.
CROWD = "printf '%s\\n' {} >hosts; {} I_MPI_DYNAMIC_CONNECTION=1 mpiexec.hydra $FLAGS -machinefile hosts $APP crowd"
PLACES = pytest.mark.parametrize(
    "script", [CROWD.format("near:1 far:7", ""), CROWD.format("near:8", "I_MPI_FABRICS=dapl")], ids=["tcp", "shm"]
)


@PLACES
def test_the_soft_limit_on_descriptors_is_raised(cluster, script):
    job = cluster.run("ulimit -Sn 200; " + script)
    assert job.passed and job.fabrics == {"dapl"} and not job.our_lines
    assert "the limit on descriptors went from 200 to 400" in job.output


@PLACES
def test_at_the_hard_limit_on_descriptors_the_job_fails_with_that_cause(cluster, script):
    job = cluster.run("ulimit -n 200; " + script)
    assert job.status != 0
    assert "the hard limit (`ulimit -Hn`) is 200" in job.output


def test_a_job_whose_starter_has_lost_its_rail_ends_once_there_is_another_route(cluster):
    job = cluster.start("DAPL_RAIL_TIMEOUT_MS=400 $MPIEXEC -n 2 $APP until done", under=f"{LAUNCHER} --rails")
    job.wait_for("mpi_job: waiting")
    on_both("""nft 'table inet test { chain input { type filter hook input priority 0;
        iifname { "eno1", "enp9s0" } drop; }; }'""")
    job.wait_for("rail 10.77.0.0/24 is lost")
    (cluster.folder / "done").touch()
    routes = "ip route {0} 10.77.0.2 via 10.77.1.2; ip -n far route {0} 10.77.0.1 via 10.77.1.1"
    shell(routes.format("add"))
    try:
        assert job.finish().passed
    finally:
        shell(routes.format("del"))
