"""datctl ping between two hosts."""

import pytest
from commands import Process, says

pytestmark = pytest.mark.slow


def ping(server_entry, client_entry, status, pattern):
    """The server is here and the client on lab2, and both exit with this status."""
    server = Process(f"datctl ping --listen --port 0 --entry {server_entry}")
    port = server.wait_for(r" (\d+)\n")[1]
    says(f"on-lab2 datctl ping lab1 --port {port} --entry {client_entry} --time 100", pattern, status)
    server.finish(status)


@pytest.mark.parametrize("entry", ["ucm", "scm", "cma", "soft-net"])
def test_ping(entry):
    ping(entry, entry, 0, "checked.*latency.*bandwidth")


def test_ping_between_different_providers_says_so():
    ping("ucm", "scm", 1, "different providers")
