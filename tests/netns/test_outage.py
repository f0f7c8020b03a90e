"""The software provider survives stops and short outages, and says why when a link stays down."""

import time

import pytest
from commands import slow
from traffic import survives_outage, survives_stops

busy_or_idle = pytest.mark.parametrize("is_idle", [False, True], ids=["busy", "idle"])


@pytest.mark.parametrize("entry", ["soft", slow("soft-tcp")])
def test_an_mpi_job_survives_stops(hosts, entry):
    survives_stops(hosts, entry)


@busy_or_idle
def test_an_outage_of_4_s_with_a_timeout_of_6_s(traffic, is_idle):
    traffic.start_dat("cable", settings="DAPL_SOFT_TIMEOUT_MS=6000")
    survives_outage(traffic, is_idle, 4)


@pytest.mark.slow
@busy_or_idle
def test_a_long_outage_with_default_settings(env, traffic, is_idle):
    traffic.start_dat("cable")
    survives_outage(traffic, is_idle, int(env.get("OUTAGE_SECONDS") or 27))


@busy_or_idle
def test_a_link_that_stays_down_breaks_the_connection_on_both_sides(traffic, is_idle):
    job = traffic.start_dat("cable", settings="DAPL_SOFT_TIMEOUT_MS=2000")
    traffic.await_traffic()
    if is_idle:
        traffic.idle()
        # The last acknowledgements may be delayed.
        time.sleep(0.5)
    traffic.hosts.link.spoil("cut")
    for rank in job.processes:
        # Less patience than the default timeout shows that the setting counts.
        rank.wait_for("BROKEN", 60)
        assert "DAPL_SOFT_TIMEOUT_MS" in rank.output
