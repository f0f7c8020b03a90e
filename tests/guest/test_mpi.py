"""Intel MPI on scm and a kernel RDMA device."""

import pytest
from commands import slow
from links import OneHost
from mpi import MODES, benchmark_job, checked_job
from traffic import survives_stops


@pytest.mark.parametrize("mode", ["", *map(slow, MODES)])
def test_a_checked_job(mode):
    checked_job("scm", 2, mode)


@pytest.mark.slow
@pytest.mark.parametrize("program", ["IMB-MPI1", "IMB-RMA"])
def test_the_benchmarks(program):
    benchmark_job("scm", 2, program, [8, 9000], 2)


@pytest.mark.slow
@pytest.mark.parametrize("entry", ["scm", "ucm", "cma"])
def test_a_job_survives_stops(tmp_path, entry):
    survives_stops(OneHost(tmp_path), entry)
