"""The cases of this folder share one guest with two Soft-RoCE devices. Each undoes what it has changed there."""

import socket

import pytest
from commands import run


@pytest.fixture(scope="session", autouse=True)
def in_the_guest():
    assert socket.gethostname() == "lab1", "these change devices and /etc, so they run only through tests/run"


@pytest.fixture
def iwarp():
    """The guest's devices are Soft-iWARP for this case."""
    run("siw up")
    yield
    run("siw down")
