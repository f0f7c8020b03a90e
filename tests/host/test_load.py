"""The soak, a burst of callers, and the cost of a connection at 200 and at 2,000, on the software provider."""

import pytest
from commands import IN_FULL, conformance, slow


@pytest.mark.parametrize("entry", ["soft", "soft-tcp", slow("soft-rails")])
def test_under_load(env, entry):
    length = "--soak-connections 100000 --soak-seconds 1200 --seconds 1400" if env.get("DAPL_TEST_LONG_SOAK") else ""
    conformance(f"{entry} load/ --jobs 1 {length} {'' if IN_FULL else '--skip load/slow'}", seconds=3000)
