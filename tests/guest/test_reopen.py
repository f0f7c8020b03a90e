"""Further adapters of one entry, on a device of the case's own, since its address and its port change."""

import pytest
from commands import BIN, VERBS_CONF, ask, eventually, run


@pytest.fixture
def own_device(env, conf):
    """The kernel's own connection requests get no answer on a device that has been down, so each case has a new one."""
    conf(VERBS_CONF.read_text().replace("rxe0", "rxe9").replace("rdma0", "rdma9"))
    env["DAPL_SCM_NETDEV"] = "rdma9"
    run("""ip link add rdma9 type dummy && ip address add 203.0.113.1/24 dev rdma9 && ip link set rdma9 up &&
        rdma link add rxe9 type rxe netdev rdma9""")
    gids = "cat /sys/class/infiniband/rxe9/ports/1/gids/[0-3] 2>/dev/null"
    eventually("the device had its GID", lambda: "ffff:cb00:7101" in ask(gids))
    yield
    run("rdma link delete rxe9 && ip link delete rdma9")


@pytest.mark.parametrize("entry", ["scm", "ucm", "cma"])
def test_an_entry_shares_its_device_only_while_nothing_changes(own_device, entry):
    run(f"{BIN}/reopen_check {entry} rdma9")
