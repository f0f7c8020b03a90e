"""OFED's test programs on our libraries or with one side on OFED's, and each registry with the other's providers."""

import pytest
from commands import BIN, CACHE, DIST, LAB_CONF, OFED_LIBS, cases, run, slow
from ofed_suite import PAIRS, USUAL, Suite

HERE = "192.0.2.1"
OURS = DIST / "lib"
# The others are variants of these.
MAIN_PAIRS = [
    "dapltest-mixed",
    "dapltest-threads",
    "dapltest-rsp",
    "dtest",
    "dtest-write",
    "dtestcm",
    "dtestx",
    "dtestsrq",
]

# OFED's programs fail on ucm, its own too.
on_scm_and_cma = pytest.mark.parametrize("entry", ["scm", "cma"])
on_each_provider = pytest.mark.parametrize("entry", ["scm", "ucm", "cma"])
crossed = cases("registry, providers", [("our registry", OURS, OFED_LIBS), ("OFED's registry", OFED_LIBS, OURS)])


@pytest.mark.slow
@pytest.mark.parametrize("name", USUAL)
@on_scm_and_cma
def test_its_programs_on_our_libraries(entry, name):
    Suite(entry, HERE).run(name)


@pytest.mark.parametrize("name", [name if name in MAIN_PAIRS else slow(name) for name in PAIRS])
@pytest.mark.parametrize("side", ["server", "client"])
@on_scm_and_cma
def test_with_one_side_on_ofed(entry, side, name):
    Suite(entry, HERE, on_ofed=side).run(name)


@pytest.fixture
def by_path(env, conf, registry, providers):
    """dat.conf names the providers by their paths."""
    conf(LAB_CONF.read_text().replace(" libdapl", f" {providers}/libdapl"))
    env["LD_LIBRARY_PATH"] = str(registry)


@on_each_provider
@crossed
def test_a_registry_runs_the_others_provider(by_path, registry, providers, entry):
    """The program loads the registry with RTLD_LOCAL, connects two endpoints, and prints the libraries that it has."""
    preload = f"LD_PRELOAD={CACHE}/ofed-grh.so" if (entry, providers) == ("ucm", OFED_LIBS) else ""
    mapped = run(f"{preload} {BIN}/load_locally {BIN}/one_write.so {entry} 2>/dev/null").splitlines()
    assert len(mapped) == 2
    assert any(it.startswith(f"{registry}/libdat2") for it in mapped)
    assert any(it.startswith(f"{providers}/libdapl") for it in mapped)


@on_each_provider
@crossed
def test_a_private_registry_opens_the_others_provider(by_path, registry, providers, entry):
    run(f"{BIN}/registry-local {registry}/libdat2.so.2 {entry}")
