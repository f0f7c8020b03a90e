"""The soak, a burst of callers, and the cost of a connection at 200 and at 2,000, on a kernel RDMA device."""

import pytest
from commands import conformance


@pytest.mark.slow
@pytest.mark.parametrize("entry", ["scm", "ucm", "cma"])
def test_under_load(env, entry):
    if env.get("DAPL_TEST_LONG_SOAK"):
        cases = "load/ --soak-connections 100000 --soak-seconds 300 --seconds 500"
    else:
        # 2,000 connections are slow to emulate, and large jobs take ucm.
        cases = "load/ --seconds 300" if entry == "ucm" else "load/soak load/burst"
    conformance(f"{entry} --jobs 1 {cases}", seconds=1500)
