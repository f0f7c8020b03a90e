"""Threads that are cancelled inside DAT calls, on the software provider."""

import pytest
from commands import BIN, prints, slow


@pytest.mark.parametrize("entry", ["soft", slow("soft-tcp"), "soft-rails"])
def test_dat_2(entry):
    prints(f"{BIN}/cancel-dat2 {entry} 200", "passed")


def test_dat_1():
    prints(f"{BIN}/cancel-dat soft12 200", "passed")


def test_with_calls_traced():
    prints(f"DAT_DBG_TYPE=0x21 DAPL_DBG_TYPE=0x100 {BIN}/cancel-dat2 soft 20 2>/dev/null", "passed")
