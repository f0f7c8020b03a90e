"""A rank of the last release beside one of ours, on the software provider, whose protocol has changed since."""

import pytest
from commands import FAILURE, expect, run
from mpi import QUICK_CHECK, each_way, last_release, logging_errors


@pytest.mark.slow
@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("entry", ["soft", "soft-tcp"])
def test_the_job_is_refused_with_the_cause(tmp_path, entry, order):
    program = f"{logging_errors(tmp_path / 'errors')} {QUICK_CHECK}"
    ranks = each_way(f"{last_release()[1]} {program}", f"datctl run --strict {program}", order)
    settings = f"I_MPI_DAPL_PROVIDER={entry} I_MPI_CHECK_DAPL_PROVIDER_COMPATIBILITY=0 I_MPI_FABRICS=dapl"
    run(f"{settings} impi bare {ranks}", FAILURE)
    expect((tmp_path / "errors").read_text(), "speaks version [12] of the protocol, and we speak [12]")
