"""The conformance suite on Soft-iWARP."""

import pytest
from commands import conformance, expect_line, says


def test_the_cases_that_iwarp_makes_hard(iwarp):
    conformance(
        "cma connection/{reject,nobody,times_out,giving_up,many} evd/{resize_keeps_c,one_evd} "
        "transfer/{send_waits,nothing,the_passive,a_write_completes,mixed} disconnect/{flushes,short}"
    )


@pytest.mark.slow
def test_the_suite(iwarp):
    # iWARP has no atomics or immediate data, and its sends are not acknowledged and do not always wait.
    expect_line(conformance("cma --skip load/"), " 0 failed, 10 left out$")


def test_selftest_names_the_device_and_what_it_left_out(iwarp, tmp_path):
    named = "device +siw0 port 1 .*driver +Software iWARP.*firmware .*0 failed, 1 left out"
    says(f"datctl selftest cma --only extension/fetch -o {tmp_path}/report | xargs", named)
