"""The conformance suite on a kernel RDMA device."""

import pytest
from commands import slow, whole_suite


@pytest.mark.parametrize("entry", ["scm", slow("ucm"), "cma"])
def test_the_suite(entry):
    whole_suite(entry)
