"""A rank of the last release beside one of ours, on a kernel RDMA device."""

import pytest
from mpi import QUICK_CHECK, each_way, last_release, passes


@pytest.mark.slow
@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("ours", ["scm", "ucm", "cma", "scm-rails", "ucm-rails"])
def test_the_job_passes(tmp_path, ours, order):
    folder, on_release = last_release()
    program = f"LD_DEBUG=files LD_DEBUG_OUTPUT={tmp_path}/loaded {QUICK_CHECK}"
    theirs = f"{on_release} I_MPI_DAPL_PROVIDER={ours.removesuffix('-rails')} {program}"
    passes(f"impi run {each_way(theirs, f'env I_MPI_DAPL_PROVIDER={ours} {program}', order)}")
    # The loader must show that exactly one rank has the release's provider.
    assert sum(f"calling init: {folder}/libdapl" in it.read_text() for it in tmp_path.glob("loaded.*")) == 1
