"""Our dtest and Intel MPI between two hosts on Soft-iWARP."""

import pytest
from commands import cases, run
from mpi import QUICK_CHECK
from programs import both_pass

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def iwarp():
    run("siw up")
    yield
    run("siw down")


@pytest.mark.parametrize("client", ["dtest", "dtest -a -D -b 70000 -B 4"])
def test_dtest(client):
    both_pass("on-lab2 stdbuf -oL dtest -P cma", f"{client} -P cma -h 192.0.2.2")


@cases(
    "ranks, settings",
    [
        ("as it is", 2, ""),
        ("in wait mode", 2, "I_MPI_WAIT_MODE=1"),
        ("with dynamic connections", 2, "I_MPI_DYNAMIC_CONNECTION=1"),
        ("with both", 4, "I_MPI_WAIT_MODE=1 I_MPI_DYNAMIC_CONNECTION=1"),
    ],
)
def test_a_job_says_that_it_passed_and_nothing_else(ranks, settings):
    output = run(f"I_MPI_DAPL_PROVIDER=cma {settings} impi run2 -n {ranks} {QUICK_CHECK}")
    assert output == f"mpi_check: passed on {ranks} ranks\n"
