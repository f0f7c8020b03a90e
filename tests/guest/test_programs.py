"""Our dapltest and dtest family on a kernel RDMA device."""

import pytest
from commands import DIST, FAILURE, prints, run
from ofed_suite import ALL, USUAL, Suite
from programs import FEATURES, OTHER_MODES, dapltest_serves_several_clients, mode_passes, serve

pytestmark = pytest.mark.slow

HERE = "192.0.2.1"


@pytest.mark.parametrize(
    ("entry", "name"),
    [(entry, name) for entry, names in [("scm", ALL), ("ucm", ALL), ("cma", USUAL)] for name in names],
)
def test_as_ofeds_are_used(entry, name):
    Suite(entry, HERE, DIST / "bin").run(name)


def test_cma_has_no_datagrams():
    server = serve("dtestx -P cma")
    run(f"dtestx -P cma -h {HERE} -u", FAILURE, seconds=30)
    assert "no datagram endpoints" in server.finish(1)


@pytest.mark.parametrize("mode", [*OTHER_MODES, "dtestsrq -u -c 3 -B 2"])
def test_other_modes(mode):
    mode_passes("ucm", HERE, mode)


def test_dtestx_queries():
    prints("dtestx -q -P ucm", "DAT_IB_PROVIDER_NAME")


def test_dapltest_with_several_clients(tmp_path):
    dapltest_serves_several_clients("ucm", HERE, tmp_path)


@pytest.mark.parametrize("feature", FEATURES)
def test_dapltests_features(feature):
    prints(f"dapltest -T F -D ucm -f {feature} -t 2", "PASSED")
