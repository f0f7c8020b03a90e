"""The conformance suite on the software provider, also on kernels that refuse it some calls."""

from pathlib import Path

import pytest
from commands import BIN, conformance, prints, whole_suite

# As under Yama or a container's seccomp profile.
NO_CROSS_MEMORY = f"{BIN}/no_cross_memory"
# As RHEL has up to 7.2.
NO_MEMFD = f"{NO_CROSS_MEMORY} --no-memfd"


@pytest.mark.parametrize("entry", ["soft", "soft-tcp"])
def test_the_suite(entry):
    whole_suite(entry)


@pytest.mark.slow
def test_with_cross_memory_calls_refused():
    conformance("soft", NO_CROSS_MEMORY)


@pytest.mark.slow
@pytest.mark.parametrize("entry", ["soft", "soft-tcp"])
def test_with_no_memfd(entry):
    conformance(f"{entry} connection/ transfer/ datagram/ promise/", NO_MEMFD)


@pytest.mark.slow
def test_the_doctor_with_no_memfd():
    prints(f"{NO_MEMFD} datctl doctor soft", "opens, connects")


@pytest.mark.slow
def test_with_no_memfd_no_file_is_left_behind():
    conformance("soft connection/carries", NO_MEMFD)
    assert list(Path("/dev/shm").glob("dapl-soft-*")) == []
