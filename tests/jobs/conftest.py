"""The fixtures. They run inside the namespaces of tests/lab/two-hosts, on the host `near`."""

import os
import socket

import pytest
from lab import PREFIX, Cluster, on_both, shell


@pytest.fixture(scope="session", autouse=True)
def network_and_tree():
    """Adds a second network, `fast0` on both hosts, and installs the product where every user can read it."""
    assert socket.gethostname() == "near", "run these through tests/run"
    shell("ip link add fast0 type veth peer name fast0 netns far")
    shell("ip address add 10.77.1.1/24 dev fast0 && ip -n far address add 10.77.1.2/24 dev fast0")
    on_both("ip link set fast0 up")
    # A third name, for a tree of proxies.
    shell("ip -n far address add 10.77.0.3/24 dev enp9s0 && echo 10.77.0.3 farther >>/etc/hosts")
    # The kernel takes note of a new link within a second.
    on_both("until ip link show fast0 | grep -q 'state UP'; do sleep 0.05; done")
    shell(f"PREFIX={PREFIX} packaging/install-tree install target/dist")
    os.umask(0o022)


@pytest.fixture
def cluster(tmp_path):
    yield Cluster(tmp_path)
    on_both("nft flush ruleset")
