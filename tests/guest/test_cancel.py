"""Threads that are cancelled inside DAT calls, on a device whose driver has cancellation points of its own."""

import pytest
from commands import BIN, prints


@pytest.mark.parametrize("entry", ["scm", "ucm", "cma", "scm-rails"])
def test_dat_2(entry):
    prints(f"{BIN}/cancel-dat2 {entry} 8", "passed")
