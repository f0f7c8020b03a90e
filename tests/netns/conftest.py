"""The cases of this folder run on the host `near` of tests/lab/two-hosts, unless their file has a lab of its own."""

from contextlib import closing

import pytest
from chaos import SEED
from links import Namespaces
from traffic import Traffic


@pytest.fixture
def hosts(tmp_path):
    with closing(Namespaces(tmp_path, SEED)) as hosts:
        yield hosts


@pytest.fixture
def traffic(hosts):
    with Traffic(hosts) as traffic:
        yield traffic
