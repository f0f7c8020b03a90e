"""Running out of memory, mappings and threads, on a kernel RDMA device."""

import os

import pytest
from commands import BIN, prints


def passes(command):
    prints(f"DAPL_DBG_TYPE=0 DAT_DBG_TYPE=0 {BIN}/{command}", "^passed", seconds=7200)


def sweep(entry):
    passes(f"starve {entry} 1 {os.environ.get('DAPL_TEST_STRIDE', '37')}")


def test_queues_that_cannot_be_mapped_as_they_grow():
    passes("lost-mapping scm")


def test_no_room_for_librdmacms_table_of_ids():
    passes("many-ids cma")


@pytest.mark.slow
@pytest.mark.parametrize("entry", ["scm", "ucm", "cma", "scm-rails", "ucm-rails"])
def test_each_allocation_fails_in_turn(entry):
    sweep(entry)


@pytest.mark.slow
def test_each_allocation_fails_in_turn_on_iwarp(iwarp):
    sweep("cma")


@pytest.mark.slow
def test_objects_up_to_the_limit_on_address_space():
    passes("hoard scm address-space")
