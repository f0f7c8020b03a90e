"""Checked MPI and DAT traffic on scm, ucm and cma, while ranks are stopped and a cable misbehaves."""

from functools import partial

from chaos import SECONDS, SEED, Chaos, Limits
from commands import IN_FULL
from traffic import Traffic

ENTRIES = ["scm1", "ucm1", "cma1"]
# A lane that has gone leaves the other alone for a while, so jobs on rails keep the usual retries.
FOR_RAILS = "DAPL_ACK_TIMER= DAPL_SCM_NETDEV="


def test_no_job_and_no_byte_is_lost(env, hosts):
    # With timer 17 the retries last for 3.5 s, as with the one that the kernel gives cma. Soft-RoCE also spends a retry on
    # each loss within a long message, so a lossy spell must be shorter than all of them together. A long run meets slow
    # spells, and so takes the default timer.
    env.update(DAPL_ACK_TIMER="20" if SECONDS else "17", DAPL_UCM_KEEPALIVE_MS="500")
    # A send that waits for a receive uses up a retry with each loss, and gets none back. So it is sent only every 0.33 s.
    env["DAPL_RNR_TIMER"] = "30"
    limits = Limits(longest_outage=1.5, longest_lossy_stop=1.5, worst_share=3)
    if SECONDS or IN_FULL:
        mpi_entries, rails, shape = ENTRIES, ["scm-rails", "ucm-rails"], {"most": 3 << 20, "rest": 1000}
    else:
        # Under emulation Intel MPI is slow to start, and a sick rail to recover.
        hosts.sicknesses = ()
        mpi_entries, rails, shape = [ENTRIES[SEED % 3]], ["scm-rails"], {"most": 256 << 10, "rest": 300}
    starters = [
        *(partial(Traffic.start_mpi, entry=entry) for entry in mpi_entries),
        *(partial(Traffic.start_dat, entry=entry) for entry in ENTRIES),
        *(partial(Traffic.start_dat, entry=entry, settings=FOR_RAILS) for entry in rails),
    ]
    with Traffic(hosts, **shape) as traffic:
        Chaos(traffic, starters, limits).run()
