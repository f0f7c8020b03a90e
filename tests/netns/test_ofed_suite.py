"""OFED's own test programs on the software provider."""

import pytest
from commands import BIN
from ofed_suite import USUAL, Suite

each_pair = pytest.mark.parametrize("name", USUAL)


@each_pair
@pytest.mark.parametrize("entry", ["soft", "soft-tcp"])
def test_on_our_libraries(entry, name):
    Suite(entry).run(name)


@pytest.mark.slow
@each_pair
def test_with_cross_memory_calls_refused(name):
    Suite("soft", under=f"{BIN}/no_cross_memory").run(name)
