"""Entries with two rails on kernel RDMA devices, within one host."""

import pytest
from commands import IN_FULL, conformance, says


def test_conformance_on_scm():
    # tests/netns/test_rails.py has the other topics, on the software provider.
    topics = "" if IN_FULL else "connection/ disconnect/ transfer/ extension/ promise/"
    conformance(f"scm-rails --skip load/ {topics}")


@pytest.mark.slow
def test_conformance_on_ucm():
    conformance("ucm-rails --skip load/")


def test_the_doctor_tries_each_rail():
    says("datctl doctor ucm-rails", "ok +ucm-rails .*on each of its 2 rails")


def test_the_launcher_finds_the_rails():
    says("datctl run --rails datctl doctor", "on each of its 2 rails.*MPI will take ofa-v2-rails")
