"""Intel MPI on the software provider, with 2 ranks and with more ranks than cores."""

import os

import pytest
from commands import BIN, slow
from mpi import MODES, benchmark_job, checked_job

CROWD = len(os.sched_getaffinity(0)) + 2
SIZES = [0, 8, 9000, 1048576]
NO_CROSS_MEMORY = f"{BIN}/no_cross_memory impi run"

on_each_path = pytest.mark.parametrize("entry", ["soft", "soft-tcp"])
each_benchmark = pytest.mark.parametrize("program", ["IMB-MPI1", "IMB-RMA"])


@on_each_path
@pytest.mark.parametrize("modes", ["", *MODES, "WAIT_MODE DAPL_RDMA_WRITE_IMM", "DAPL_UD"])
def test_two_ranks(entry, modes):
    checked_job(entry, 2, modes, "")


@on_each_path
@pytest.mark.parametrize("modes", ["", *MODES, "DAPL_UD DAPL_UD_RDMA_MIXED"])
def test_a_crowd_briefly(entry, modes):
    checked_job(entry, CROWD, modes)


@on_each_path
def test_a_crowd(entry):
    checked_job(entry, CROWD, "", "")


@on_each_path
@each_benchmark
@pytest.mark.parametrize(("ranks", "iterations"), [(2, 10), slow(CROWD, 2)])
def test_the_benchmarks(entry, program, ranks, iterations):
    benchmark_job(entry, ranks, program, SIZES, iterations)


@pytest.mark.parametrize("modes", ["", *MODES])
def test_two_ranks_with_cross_memory_calls_refused(modes):
    checked_job("soft", 2, modes, "", NO_CROSS_MEMORY)


def test_a_crowd_with_cross_memory_calls_refused():
    checked_job("soft", CROWD, launch=NO_CROSS_MEMORY)


@pytest.mark.slow
@each_benchmark
def test_the_benchmarks_with_cross_memory_calls_refused(program):
    benchmark_job("soft", 2, program, SIZES, 10, NO_CROSS_MEMORY)
