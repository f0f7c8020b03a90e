"""Platform MPI cannot be had, so a small client of our own keeps the rules of its manuals: see platform_rank.c."""

import pytest
from lab import DATCTL, LAUNCHER, PREFIX

# Its ranks get their settings by -e alone, and its options by MPIRUN_OPTIONS too.
MPIRUN = """#!/bin/bash
set -- $MPIRUN_OPTIONS "$@"
settings=() order=ibv:udapl:tcp
while [[ $1 == -* ]]; do
    case $1 in
    -e) settings+=("$2") && shift ;;
    *) order=${1#-}:$order ;;
    esac
    shift
done
rm -f card
./rsh far "cd $PWD; env ${settings[*]} MPI_IC_ORDER=$order MPI_RANKID=1 $*" &
env -i "${settings[@]}" MPI_IC_ORDER=$order MPI_RANKID=0 "$@" && wait $!
"""
NAMED = "-e MPI_HASIC_UDAPL=ofa-v2-cma-roe-enp94s0f0 -UDAPL"


def run(cluster, flags, under=LAUNCHER):
    cluster.write("mpirun", MPIRUN)
    return cluster.run(f"./mpirun {flags} $BIN/load_main $BIN/platform_rank.so", under=under)


def test_a_script_that_names_hardware_which_is_gone_runs_under_the_launcher(cluster):
    assert "udapl is not available" in run(cluster, NAMED, under="").output
    job = run(cluster, NAMED)
    assert job.passed and job.output.count("uses udapl") == 2


def test_a_ranks_own_libraries_stay(cluster):
    job = run(cluster, f"{NAMED} -e LD_LIBRARY_PATH=/mine")
    assert job.passed and job.output.count(f"searches {PREFIX}/lib/udapl:/mine\n") == 2


@pytest.mark.parametrize("flags", ["", "-TCP", "-TCP -e MPI_HASIC_UDAPL=ofa-v2-ib0"])
def test_a_script_that_does_not_choose_udapl_keeps_its_interconnect(cluster, flags):
    for under in ("", LAUNCHER):
        assert run(cluster, flags, under).output.count("uses tcp") == 2


def test_the_named_entry_is_among_the_first_ten(cluster):
    line = '{} u2.0 nonthreadsafe default libdaplsoft.so.2 dapl.2.0 "10.77.0.0/24" ""\n'
    conf = cluster.write("dat.conf", "".join(line.format(f"e{number}") for number in range(12)))
    assert run(
        cluster, f"-e LD_LIBRARY_PATH={PREFIX}/lib -e DAT_OVERRIDE={conf} -e MPI_HASIC_UDAPL=e11 -UDAPL", under=""
    ).passed


@pytest.mark.parametrize(
    ("under", "settings", "status", "finding"),
    [
        (LAUNCHER, "MPI_HASIC_UDAPL=ofa-v2-ib0", 0, "ofa-v2-soft-auto serves under the name ofa-v2-ib0"),
        (LAUNCHER, "MPI_IC_ORDER=UDAPL", 1, "give mpirun -e MPI_HASIC_UDAPL=ofa-v2-soft-auto"),
        (LAUNCHER + " --strict", "MPI_HASIC_UDAPL=ofa-v2-ib0", 1, "nothing active on this node has this name"),
        ("", "MPI_HASIC_UDAPL=ofa-v2-soft-auto", 1, "can load neither libdat2.so nor libdat.so"),
    ],
)
def test_the_doctor_agrees(cluster, under, settings, status, finding):
    doctor = cluster.run(f"{settings} {DATCTL} doctor", under=under)
    assert doctor.status == status and finding in doctor.output
    assert run(cluster, f"-e {settings} -UDAPL", under).passed == (status == 0)
