"""A rank on our libraries and one on OFED's, on two hosts whose ports a profile presents as InfiniBand."""

import re

import pytest
from commands import BIN, FAILURE, cases, expect, run, says
from mpi import ON_OFED, QUICK_CHECK, each_way, passes, tracing_processes
from programs import serve

pytestmark = pytest.mark.slow

PROGRAM = f"as-adapter mlx4,infiniband {QUICK_CHECK} --no-read-only"
DATAGRAMS = "I_MPI_DAPL_UD=enable I_MPI_DAPL_UD_PROVIDER="


@pytest.fixture(autouse=True)
def partition(env):
    env.update(DAPL_IB_PKEY="0x8102", DAPL_IB_SL="5")


def lines(journal, kinds):
    return " ".join(sorted(set(re.findall(f"(?m)^(?:{kinds}).*", journal.read_text()))))


@cases(
    "settings, our_settings, ofeds_rank",
    [
        ("scm", "I_MPI_DAPL_PROVIDER=scm", "", 0),
        ("ucm, OFED as rank 0", "I_MPI_DAPL_PROVIDER=ucm", "", 0),
        ("ucm, OFED as rank 1", "I_MPI_DAPL_PROVIDER=ucm", "", 1),
        ("two rails, OFED as rank 0", "I_MPI_DAPL_PROVIDER=ucm", "I_MPI_DAPL_PROVIDER=ucm-rails", 0),
        ("two rails, OFED as rank 1", "I_MPI_DAPL_PROVIDER=ucm", "I_MPI_DAPL_PROVIDER=ucm-rails", 1),
        ("datagrams on ucm", f"I_MPI_DAPL_PROVIDER=ucm {DATAGRAMS}ucm", "", 0),
        ("datagrams on scm", f"I_MPI_DAPL_PROVIDER=ucm {DATAGRAMS}scm", "", 1),
    ],
)
def test_both_go_by_lid_in_the_partition_and_on_the_level(shared, settings, our_settings, ofeds_rank):
    ours = f"env LAB_JOURNAL={shared}/ours DAPL_DBG_TYPE=0x8003 DAPL_UCM_FIRST_PKEY=1 {our_settings} {PROGRAM}"
    theirs = f"{ON_OFED} LAB_JOURNAL={shared}/theirs {PROGRAM}"
    output = passes(f"{settings} impi run2 {each_way(theirs, ours, ofeds_rank)}")
    assert len(tracing_processes(output, "goes to QP.*LID 0x120[12]")) == 1
    for side in ("ours", "theirs"):
        # ucm's own messages have the default key.
        expect(lines(shared / side, "pkey|path"), "^path lid 0x120[12] sl 5 global 0 pkey 0x8102( pkey 0xffff)?$")


def test_by_default_ucms_own_messages_are_in_the_partition_too(shared):
    run(f"LAB_JOURNAL={shared}/ours as-adapter infiniband {BIN}/quirk_check ucm write")
    assert lines(shared / "ours", "pkey") == "pkey 0x8102"


@cases("servers_key, status", [("one partition carries data", "0x8102", 0), ("two do not", "0x8001", FAILURE)])
def test_partitions(servers_key, status):
    server = serve(f"on-lab2 env DAPL_IB_PKEY={servers_key} timeout 20 stdbuf -oL as-adapter infiniband dtest -P scm")
    run("DAPL_ACK_TIMER=12 timeout 20 as-adapter infiniband dtest -P scm -h 192.0.2.2", status)
    server.finish(status)


def test_a_key_that_the_port_lacks_is_refused():
    refusal = "only these partition keys: 0xffff, 0x8001, 0x8102"
    says("DAPL_IB_PKEY=0x8003 as-adapter infiniband dtest -P scm", refusal, 1)
