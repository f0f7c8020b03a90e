"""datctl status, trace, info and check on RDMA devices."""

import pytest
from commands import says, slow
from status import counts_a_job, names_a_missing_receive, traces_on_demand


@pytest.mark.parametrize("entry", ["scm", slow("ucm"), slow("cma")])
def test_the_counts_of_an_mpi_job(tmp_path, entry):
    counts_a_job(tmp_path, entry, "rdma")


@pytest.mark.slow
def test_a_receive_that_nobody_posts():
    names_a_missing_receive("scm")


@pytest.mark.slow
def test_tracing_on_and_off():
    traces_on_demand("cma")


def test_info():
    says("datctl info ucm", "provider +ucm\n +device +rxe0\n.*datagrams +yes")


@pytest.mark.slow
def test_check_under_mpiexec():
    says("impi run -n 2 datctl check --entry ucm --slow 0", "2 nodes: nothing is odd")
