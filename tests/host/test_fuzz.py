"""A few seconds of each fuzz target. `make fuzz` runs them for longer."""

import tomllib
from pathlib import Path

import pytest
from commands import prints

TARGETS = [it["name"] for it in tomllib.loads(Path("tests/fuzz/Cargo.toml").read_text())["bin"]]


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_it_finds_nothing(target):
    prints(f"FUZZ_SECONDS=3 FUZZ_SEED=1 tests/fuzz/run {target}", r"cov: \d+, Done \d+ runs", seconds=900)
