"""Checked MPI and DAT traffic between two hosts on both cables, which fail and return."""

import re

import pytest
from commands import IN_FULL, VERBS_CONF, slow
from traffic import Traffic, connects_without, outlives_rails, shares_the_load

ENTRIES = ["soft-net-rails", "scm-rails", "ucm-rails"]


@pytest.fixture
def traffic(env, hosts):
    del env["DAPL_SCM_NETDEV"]
    with Traffic(hosts, most=1 << 20, rest=300) as traffic:
        yield traffic


@pytest.mark.slow
@pytest.mark.parametrize("entry", ENTRIES)
def test_a_job_shares_its_load(traffic, entry):
    shares_the_load(traffic, entry)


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
