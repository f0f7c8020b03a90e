"""The cases of this folder share one guest with two Soft-RoCE devices. Each undoes what it has changed there."""

import socket
from pathlib import Path

import pytest
from commands import run


@pytest.fixture(scope="session", autouse=True)
def in_the_guest():
    assert socket.gethostname() == "lab1", "these change devices and /etc, so they run only through tests/run"


@pytest.fixture(scope="session", autouse=True)
def ports_of_the_dtest_family(in_the_guest):
    """On scm they listen among the ephemeral ports, which an earlier case's sockets can hold in TIME_WAIT."""
    Path("/proc/sys/net/ipv4/ip_local_reserved_ports").write_text("46248-46347")


@pytest.fixture
def iwarp():
    """The guest's devices are Soft-iWARP for this case."""
    run("siw up")
    yield
    run("siw down")
