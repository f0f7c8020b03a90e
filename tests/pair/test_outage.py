"""Connections on scm and ucm survive an outage that is shorter than the transport's retries."""

import pytest
from traffic import Traffic, survives_outage


@pytest.mark.slow
@pytest.mark.parametrize("is_idle", [False, True], ids=["busy", "idle"])
def test_an_outage(env, hosts, is_idle):
    """It lasts OUTAGE_SECONDS, with default settings. Without that, it is 8 s of the 15 s that timer 19 gives."""
    seconds = env.get("OUTAGE_SECONDS")
    with Traffic(hosts, most=256 << 10) as traffic:
        for entry in ("scm1", "ucm1"):
            traffic.start_dat(entry, settings="" if seconds else "DAPL_ACK_TIMER=19")
        survives_outage(traffic, is_idle, int(seconds or 8))
