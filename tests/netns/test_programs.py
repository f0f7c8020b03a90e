"""Our dapltest and dtest family on the software provider: when all is well, and when it is not."""

import signal

import pytest
from commands import DIST, Process, cases, expect_line, prints
from ofed_suite import ALL, Suite
from programs import FEATURES, OTHER_MODES, dapltest_serves_several_clients, mode_passes, serve

HERE = "127.0.0.1"


@pytest.mark.parametrize("name", ALL)
def test_as_ofeds_are_used(name):
    Suite("soft", programs=DIST / "bin").run(name)


@pytest.mark.parametrize("mode", OTHER_MODES)
def test_other_modes(mode):
    mode_passes("soft", HERE, mode)


def test_dtestx_queries():
    prints("dtestx -q -P soft", "DAT_IB_PROVIDER_NAME")


def test_dapltest_with_several_clients(tmp_path):
    dapltest_serves_several_clients("soft", HERE, tmp_path)


@pytest.mark.parametrize("feature", FEATURES)
def test_dapltests_features(feature):
    prints(f"dapltest -T F -D soft -f {feature} -t 2", "PASSED")


def test_every_limit_test():
    prints("dapltest -T L -D soft -m 20 -w 2", "Largest LMR")


@cases(
    "command, pattern",
    [
        ("an unknown entry", "dtest -P nowhere", "cannot open nowhere"),
        ("no server", f"dtestx -P soft -h {HERE}", "no dtestx server answers"),
        ("a bad transfer", f"dapltest -T T -D soft -s {HERE} client XX", "SR, RR or RW"),
    ],
)
def test_a_program_fails_by_itself_and_says_why(command, pattern):
    prints(command, pattern, [1, 2], seconds=30)


@cases(
    "server, client, pattern",
    [
        ("another program", "dtest", "dtestcm", "the peer is dtestcm"),
        ("OFED's dtest", "dtest", "ofed tool dtest", "OFED's test programs"),
        ("OFED's dtestsrq", "dtestsrq", "ofed tool dtestsrq", "OFED's test programs"),
    ],
)
def test_a_server_names_a_wrong_client(server, client, pattern):
    process = serve(f"{server} -P soft")
    Process(f"{client} -P soft -h {HERE}")
    expect_line(process.finish(1), pattern)


def test_a_server_shows_its_progress_and_fails_when_its_client_dies():
    server = serve("dtest -P soft")
    client = Process(f"dtest -P soft -h {HERE} -W -B 4000000000")
    server.wait_for("round trips")
    client.signal(signal.SIGKILL)
    assert "FAILED" in server.finish(1)


@cases(
    "server, ready, client",
    [
        ("dtest", "dtest -P soft", "waiting for client", f"dtest -P soft -h {HERE}"),
        ("dapltest", "dapltest -T S -D soft", "Ready", f"dapltest -T Q -D soft -s {HERE}"),
    ],
)
def test_a_client_names_ofeds_server(server, ready, client):
    # OFED's server may wait for ever.
    serve(f"timeout 2 ofed tool {server}", ready)
    prints(client, "OFED's test programs", [1, 2], seconds=30)
