"""The second cable loses packets, or is pulled. The first stays whole, since it carries on-lab2."""

import time

import pytest
from commands import ANY_STATUS, BIN, FAILURE, VERBS_CONF, Process, cases, eventually, expect_line, prints, run

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def second_cable(env):
    env.update(DAT_OVERRIDE=str(VERBS_CONF), DAPL_SCM_NETDEV="rdma1")


def start(shared, entry, mode, settings=""):
    """A process here, and one on lab2."""
    ends = [("", "active"), ("on-lab2", "passive")]
    return [Process(f"{settings} {host} {BIN}/link_check {entry} {shared}/it {role} {mode}") for host, role in ends]


def await_files(shared, pattern, count, here):
    def are_there():
        assert here.status is None, "the active side has ended"
        return len(list(shared.glob(pattern))) == count

    eventually(f"there were {count} of {pattern}", are_there, 120, 0.2)


@pytest.fixture
def lossy():
    for host in ("", "on-lab2"):
        run(f"{host} tc qdisc add dev rdma1 root netem loss 3% duplicate 2%")
    yield
    for host in ("", "on-lab2"):
        run(f"{host} tc qdisc del dev rdma1 root")


# The kernel chooses cma's timeout, which is long.
@pytest.mark.parametrize(("entry", "rounds"), [("scm1", 25), ("ucm1", 25), ("cma1", 8)])
def test_whole_data_gets_through_loss_both_ways(lossy, shared, entry, rounds):
    for end in start(shared, entry, rounds, "DAPL_ACK_TIMER=16"):
        expect_line(end.finish(seconds=600), f"^disconnected after {rounds} whole")
    prints("tc -s qdisc show dev rdma1", "dropped [1-9]")


@cases(
    "entry, steps",
    [
        ("a read is answered behind an empty write", "scm1", "rw"),
        ("a read is answered behind ucm's probe", "ucm1", "rp"),
        ("an empty write is sent before a read", "scm1", "wr"),
        ("ucm's probe is sent before a read", "ucm1", "pr"),
        # A connection's first read takes its second rail.
        ("a read is answered behind ucm's probe of a lane", "ucm-rails", "rp"),
    ],
)
def test_when_all_answers_are_lost_once(shared, entry, steps):
    """In a pause, ucm finds its peer silent and probes it."""
    settings = "DAPL_ACK_TIMER=19 DAPL_UCM_KEEPALIVE_MS=500 DAPL_RAIL_TIMEOUT_MS=60000"
    here, there = start(shared, entry, f"={steps}", settings)
    await_files(shared, "*.running", 2, here)
    run("on-lab2 tc qdisc add dev rdma1 root netem loss 100%")
    try:
        (shared / "it.cut").touch()
        await_files(shared, "it.active.posted", 1, here)
        time.sleep(0.5)
    finally:
        run("on-lab2 tc qdisc del dev rdma1 root")
    expect_line(here.finish(), "^disconnected after 1 whole")
    there.finish(ANY_STATUS)


# scm's idle connections are watched by TCP's keepalive, and ucm's by our own. cma's are not watched.
@pytest.mark.parametrize(
    ("entry", "mode"), [("scm1", "stream"), ("ucm1", "stream"), ("cma1", "stream"), ("scm1", "idle"), ("ucm1", "idle")]
)
def test_a_port_that_goes_down_breaks_the_connection_at_both_ends(new_devices, shared, entry, mode):
    here, there = start(shared, entry, mode, "DAPL_ACK_TIMER=18 DAPL_UCM_KEEPALIVE_MS=5000 DAPL_SCM_TIMEOUT_MS=20000")
    await_files(shared, "*.running", 2, here)
    time.sleep(2)
    run("ip link set rdma1 down")
    for end in (here, there):
        expect_line(
            end.finish(seconds=300), "^broken after [1-9][0-9]* whole" if mode == "stream" else "^broken after 0 whole"
        )
    assert "reported its port" in here.output


@pytest.mark.parametrize("entry", ["scm1", "ucm1", "cma1"])
def test_an_entry_does_not_open_on_a_port_that_is_down(new_devices, shared, entry):
    run("ip link set rdma1 down")
    output = prints(f"{BIN}/link_check {entry} {shared}/it active 1", "rxe1 port 1 is DOWN", FAILURE)
    expect_line(output, "dat_ia_open.* gave 0x[0-9]*120000")
