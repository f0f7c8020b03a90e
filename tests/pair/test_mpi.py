"""Intel MPI between two hosts, in every mode that it has for the verbs providers, and beside a rank on OFED."""

import re

import pytest
from commands import CACHE, DIST, VERBS_CONF, slow
from mpi import ON_OFED, QUICK_CHECK, checked_job, each_way, passes, tracing_processes

DATAGRAMS = "I_MPI_DAPL_UD=enable I_MPI_DAPL_UD_PROVIDER="


def test_one_job_takes_both_paths_of_the_software_provider():
    checked_job("soft-net", 4, launch="impi run2")


@pytest.mark.parametrize(
    ("settings", "providers"),
    [
        ("I_MPI_DAPL_PROVIDER=scm", "SCM"),
        ("I_MPI_DAPL_PROVIDER=cma", "CMA"),
        ("I_MPI_DAPL_PROVIDER=ucm", "UCM"),
        (f"{DATAGRAMS}scm", "SCM"),
        (f"{DATAGRAMS}ucm", "UCM"),
        slow(f"{DATAGRAMS}ucm I_MPI_DAPL_UD_RDMA_MIXED=enable", "UCM"),
        ("", "UCM"),
        slow("I_MPI_DAPL_PROVIDER=ucm1", "UCM"),
        slow("I_MPI_DAPL_PROVIDER_LIST=ucm,scm1", "SCM UCM"),
    ],
)
def test_a_job_on_roce_v2(settings, providers):
    """The providers' own traces must show that just these joined queue pairs."""
    traced = f"DAT_OVERRIDE={VERBS_CONF} DAPL_DBG_TYPE=0x8003 DAPL_DBG_LEVEL=0x8003"
    output = passes(f"{traced} {settings} impi run2 -n 2 {QUICK_CHECK}")
    assert set(re.findall(":(SCM|UCM|CMA):.*(?:is connected to|has a route to)", output)) == set(providers.split())
    # Between our own peers, no queue pair may be left on a link-local GID.
    assert "GID fe80" not in output


@pytest.mark.parametrize("ofeds_rank", [0, slow(1)])
@pytest.mark.parametrize("ours", ["scm", "cma", "ucm", slow("scm-rails")])
def test_a_job_with_a_rank_on_ofed(ours, ofeds_rank):
    program = f"{QUICK_CHECK} --no-read-only"
    # On RoCE, OFED's ucm runs only with a preload, which reaches no other host.
    launch, preload = ("run", f":{CACHE}/ofed-grh.so") if ours == "ucm" else ("run2", "")
    theirs = f"{ON_OFED} LD_PRELOAD={DIST}/lib/libudapl-preload.so{preload} {program}"
    ranks = each_way(theirs, f"env I_MPI_DAPL_PROVIDER={ours} DAPL_DBG_TYPE=0x8003 {program}", ofeds_rank)
    output = passes(f"I_MPI_DAPL_PROVIDER={ours.removesuffix('-rails')} impi {launch} {ranks}")
    # Only our libraries trace a connection like this.
    assert len(tracing_processes(output, "is connected to")) == 1
