"""DAT 1.2 on the software provider."""

import pytest
from commands import ALONE, BIN, prints, run
from mpi import QUICK_CHECK, benchmark_job, checked_job, passes


@pytest.fixture(autouse=True)
def old_registry(env):
    env["I_MPI_DAT_LIBRARY"] = "libdat.so.1"


def test_the_headers_have_its_layouts_and_numbers():
    run("cc -fsyntax-only -Itarget/dist/include tests/dat12/layout.c")


@pytest.mark.parametrize("peer", ["soft", "soft-tcp"])
def test_one_process_joins_both_versions(peer):
    prints(f"{BIN}/dat12-both soft12 {peer}", "^passed")


@pytest.mark.parametrize(("mode", "arguments"), [("", ""), ("WAIT_MODE", "--quick")])
def test_a_checked_job(mode, arguments):
    checked_job("soft12", 2, mode, arguments)


def test_a_job_that_names_no_provider_among_entries_of_both_versions():
    passes(f"env -u DAT_OVERRIDE {ALONE} impi run -n 2 {QUICK_CHECK}")


def test_the_benchmarks():
    benchmark_job("soft12", 2, "IMB-MPI1", [0, 8, 9000, 1048576], 10)
