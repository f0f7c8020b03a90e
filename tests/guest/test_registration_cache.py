"""The registration cache, on a kernel RDMA device."""

import pytest
from commands import BIN, conformance, prints, says
from mpi import checked_job


@pytest.fixture(autouse=True)
def cache_is_on(env):
    env["DAPL_REGISTRATION_CACHE"] = "1"


def test_no_stale_page_is_sent_and_the_limits_hold():
    prints(f"DAPL_REGISTRATION_CACHE_MB=4 {BIN}/cache_check scm", "^passed")


def test_children_have_their_memory_with_rdmav_fork_safe_too():
    prints(f"RDMAV_FORK_SAFE=1 {BIN}/cache_check scm", "^passed")


@pytest.mark.slow
def test_the_doctor_finds_it_on():
    says("datctl doctor scm", "the registration cache is on")


@pytest.mark.slow
def test_the_doctor_says_why_it_is_not():
    refused = "strace -f -o /dev/null -e trace=userfaultfd -e inject=userfaultfd:error=EPERM"
    says(f"{refused} datctl doctor scm", "registration cache stays off.*userfaultfd")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("entry", "mode"),
    [("scm", ""), ("ucm", ""), ("cma", ""), ("scm", "DAPL_TRANSLATION_CACHE"), ("scm", "DAPL_RDMA_RNDV_WRITE")],
)
def test_a_checked_job(entry, mode):
    checked_job(entry, 2, mode)


@pytest.mark.slow
def test_the_suite():
    conformance("scm --skip load/")
