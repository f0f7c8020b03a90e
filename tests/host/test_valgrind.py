"""The conformance suite under valgrind, on the software provider. An error or a leak fails the case that has it."""

import pytest
from commands import cases, conformance

MEMCHECK = (
    "valgrind -q --error-exitcode=9 --fair-sched=yes --suppressions=tests/support/valgrind.supp "
    "--soname-synonyms=somalloc=nouserintercepts"
)
LEAKS = "--leak-check=full --show-leak-kinds=definite --errors-for-leak-kinds=definite"
# These measure the process's own time, memory or descriptors, which valgrind changes.
MEASURING = "--skip={load/,no_processor,leaks_nothing,abrupt_close_frees,descriptors}"


@pytest.mark.slow
@cases(
    "options, arguments",
    [
        ("soft", LEAKS, f"soft {MEASURING} --skip={{host/child,host/fork,stop/of_}}"),
        # A child of fork loses whatever its parent's other threads held, so there a leak means nothing.
        ("children of fork", "", "soft host/child host/fork stop/of_"),
        # TCP differs only in how connections are made and bytes move.
        ("soft-tcp", LEAKS, "soft-tcp transfer/ bad_request/ dead_peer/ model/ junk"),
        ("soft-rails", LEAKS, "soft-rails transfer/ bad_request/ dead_peer/ srq/"),
    ],
)
def test_it_is_clean(options, arguments):
    conformance(f"--jobs 2 {arguments}", f"{MEMCHECK} {options}")
