"""Checked MPI and DAT traffic between two hosts on both cables, which fail and return."""

import re
import time

import pytest
from commands import IN_FULL, VERBS_CONF, expect, says, slow
from traffic import Traffic, connects_without, outlives_rails, rail_news, shares_the_load

ENTRIES = ["soft-net-rails", "scm-rails", "ucm-rails"]


@pytest.fixture
def traffic(env, hosts):
    del env["DAPL_SCM_NETDEV"]
    with Traffic(hosts, most=1 << 20, rest=300) as traffic:
        yield traffic


@pytest.mark.slow
@pytest.mark.parametrize("entry", ENTRIES)
def test_a_job_shares_its_load(traffic, entry):
    shares_the_load(traffic, entry, 30)


@pytest.mark.parametrize("entry", [slow("soft-net-rails"), slow("scm-rails"), "ucm-rails"])
def test_jobs_outlive_cuts(traffic, entry):
    outlives_rails(traffic, entry, 20 if IN_FULL else 2, ["cut"])


@pytest.mark.slow
@pytest.mark.parametrize("entry", ENTRIES)
def test_jobs_outlive_each_interface(new_devices, traffic, entry):
    outlives_rails(traffic, entry, 4, ["down"])


@pytest.mark.slow
@pytest.mark.parametrize("entry", ENTRIES)
def test_connecting_with_the_second_rail_cut(traffic, entry):
    connects_without(traffic, entry, 1, "cut")


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["cut", "down"])
@pytest.mark.parametrize("entry", ENTRIES[:2])
def test_connecting_without_the_first_rail(env, new_devices, traffic, shared, entry, fault):
    """The first cable carries on-lab2, so the entry's rails are turned round."""
    (shared / "dat.conf").write_text(re.sub(r'"([^"]*), ([^"]*)" ""', r'"\2, \1" ""', VERBS_CONF.read_text()))
    env["DAT_OVERRIDE"] = str(shared / "dat.conf")
    connects_without(traffic, entry, 1, fault, rail=0)


@pytest.mark.slow
def test_a_rail_that_connects_and_carries_nothing_is_lost_once_and_never_regained(env, traffic):
    """scm's TCP takes the first cable. The second one's port stays active, and its neighbours answer."""
    env["DAPL_SCM_NETDEV"] = "rdma0"
    traffic.hosts.block_roce()
    jobs = [traffic.start_mpi("scm-rails"), traffic.start_dat("scm-rails")]
    traffic.await_traffic()
    traffic.await_rail(1, False, jobs)
    # The rail gets two more lanes meanwhile.
    time.sleep(12)
    traffic.await_traffic()
    traffic.finish()
    says("tc -s qdisc show dev rdma1 parent 1:2", "dropped [1-9]")
    [lost], regained = rail_news(jobs[1])
    expect(lost, "rail rxe1 1 is lost .* check its link")
    assert not regained


@pytest.mark.slow
@pytest.mark.parametrize("entry", ENTRIES[1:])
def test_a_rail_that_is_down_has_no_partition_key_yet(env, new_devices, traffic, entry):
    env.update(DAPL_IB_PKEY="0x8102", DAPL_SCM_NETDEV="rdma0")
    rail = traffic.hosts.rails[1]
    rail.spoil("down")
    job = traffic.start_dat(entry, wrapper="as-adapter infiniband")
    traffic.await_traffic()
    rail.mend()
    if entry == "scm-rails":
        traffic.await_rail(1, True, [job])
    else:
        expect(job.processes[0].output, "rail rxe1 1 is left out: rxe1 port 1 is DOWN")
    traffic.finish()
