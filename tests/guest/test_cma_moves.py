"""cma when its link goes down and up or its address moves, and over IPv6. It has interfaces and devices of its own."""

from pathlib import Path

import pytest
from commands import BIN, conformance, entry, run, says

pytestmark = pytest.mark.slow

MOVE = f"{BIN}/move_check"
each_kind = pytest.mark.parametrize("kind", ["rxe", "siw"], indirect=True)


@pytest.fixture(autouse=True)
def own_devices(conf):
    places = {"v4": "203.0.113.1", "v6": "2001:db8::1", "bonded": "bond9"}
    conf(*(entry(name, "libdaplofa.so.2", f"{place} 0") for name, place in places.items()))
    run("load-modules crc32c_generic libcrc32c siw tls bonding && echo 'driver siw' >/etc/libibverbs.d/siw.driver")
    run("ip link add one type dummy && ip link add two type dummy")
    yield
    for device in Path("/sys/class/infiniband").glob("*-*"):
        run(f"rdma link del {device.name}")
    for name in ("one", "two", "bond9"):
        if Path("/sys/class/net", name).exists():
            run(f"ip link del {name}")


def add_device(kind, interface):
    run(f"ip link set {interface} up && rdma link add {kind}-{interface} type {kind} netdev {interface}")


@pytest.fixture
def kind(request):
    add_device(request.param, "one")
    add_device(request.param, "two")
    run("ip address add 203.0.113.1/24 dev one && ip address add 2001:db8::1/64 dev one nodad")
    return request.param


def connects_again(kind):
    return f"1: the old ones connect\n1: new ones connect on {kind}-one"


@each_kind
def test_ipv6(kind):
    says(f"{MOVE} v6", "over IPv6")


@pytest.mark.parametrize("kind", ["rxe"], indirect=True)
def test_the_suites_connections_on_ipv6(kind):
    conformance("v6 connection/ service_point/ --skip cut_to_a")


@each_kind
def test_the_cable_is_pulled_and_put_back(kind):
    says(f"{MOVE} v4 'ip link set one carrier off; sleep 2; ip link set one carrier on; sleep 1'", connects_again(kind))


# On Soft-RoCE that would stop the queue pair of the kernel's own connection manager, for good.
@pytest.mark.parametrize("kind", ["siw"], indirect=True)
def test_the_interface_goes_down_and_up(kind):
    says(f"{MOVE} v4 'ip link set one down; sleep 1; ip link set one up'", connects_again(kind))


@each_kind
def test_the_address_moves_to_another_device_and_back(kind):
    move = "'ip address del 203.0.113.1/24 dev {}; ip address add 203.0.113.1/24 dev {}'"
    there = f"moved to another device.*1: the old ones do not connect\n1: new ones connect on {kind}-two"
    back = f"2: the old ones connect\n2: new ones connect on {kind}-one"
    says(f"{MOVE} v4 {move.format('one', 'two')} {move.format('two', 'one')}", f"{there}.*{back}")


def test_a_bond_fails_over():
    run("""ip link add bond9 type bond mode active-backup fail_over_mac active &&
        ip link set one master bond9 && ip link set two master bond9 && ip address add 203.0.113.1/24 dev bond9""")
    add_device("rxe", "bond9")
    moved = r"has moved, and qualifier \d+ listens there.*1: the old ones connect\n.*1: new ones connect"
    says(f"DAPL_DBG_TYPE=0xb {MOVE} bonded 'ip link set bond9 type bond active_slave two'", moved)
