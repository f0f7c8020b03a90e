"""Running out of memory, mappings and threads, on the software provider."""

import pytest
from commands import BIN, IN_FULL, prints

QUIET = "DAPL_DBG_TYPE=0 DAT_DBG_TYPE=0"


@pytest.mark.parametrize(("entry", "setting"), [("soft", ""), ("soft-tcp", "DAPL_SOFT_KEY=k"), ("soft-rails", "")])
def test_each_allocation_fails_in_turn(entry, setting):
    prints(f"{QUIET} {setting} {BIN}/starve {entry} {1 if IN_FULL else 5}", "^passed", seconds=600)


@pytest.mark.parametrize("limit", ["data", "address-space"])
def test_objects_up_to_the_limit(limit):
    prints(f"{QUIET} {BIN}/hoard soft {limit}", "^passed", seconds=600)
