"""DAT 1.2 on Soft-RoCE."""

import pytest
from commands import BIN, prints
from mpi import benchmark_job, checked_job

pytestmark = pytest.mark.parametrize("provider", ["scm", "cma"])


@pytest.fixture(autouse=True)
def old_registry(env):
    env["I_MPI_DAT_LIBRARY"] = "libdat.so.1"


def test_one_process_joins_both_versions(provider):
    prints(f"{BIN}/dat12-both {provider}12 {provider}", "^passed")


def test_a_checked_job(provider):
    checked_job(f"{provider}12")


@pytest.mark.slow
def test_the_benchmarks(provider):
    benchmark_job(f"{provider}12", 2, "IMB-MPI1", [8, 300000], 1)
