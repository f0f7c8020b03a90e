"""The cases of this folder run in the first of two guests that are cabled together."""

import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from commands import run
from links import Guests


@pytest.fixture
def shared():
    """A folder that both guests see."""
    return Path(tempfile.mkdtemp(dir="/run/job"))


@pytest.fixture
def hosts():
    with closing(Guests()) as hosts:
        yield hosts


@pytest.fixture
def new_devices():
    """An interface that goes down ends Soft-RoCE's connection manager, so the devices are made anew after such a case."""
    yield
    for number in (0, 1):
        run(f"""ip link set rdma{number} up && rdma link del rxe{number} &&
            rdma link add rxe{number} type rxe netdev rdma{number}""")
