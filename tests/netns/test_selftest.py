"""`datctl selftest`, from an installed tree that has been moved."""

import json
import os

import pytest
from commands import cases, entry, run, says


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("selftest")
    run(f"make -s -o all install PREFIX={folder}/first && mv {folder}/first {folder}/tree")
    return folder / "tree"


@pytest.fixture
def selftest(env, tree, tmp_path, monkeypatch):
    del env["DAT_OVERRIDE"], env["LD_LIBRARY_PATH"]
    monkeypatch.chdir(tmp_path)
    return f"{tree}/bin/datctl selftest"


@pytest.fixture
def failing(selftest, conf):
    conf(entry("gone", "libdaploscm.so.2", "nodevice0 1"))
    return f"{selftest} gone --only transfer/nothing"


def report(folder):
    return json.loads((folder / "udapl-selftest.json").read_text())


def test_it_shows_progress_and_a_verdict(selftest):
    shown = r"^\[1/\d+\] window/\w+: passed\n.*provider +soft.*: [1-9]\d* passed, 0 failed, 0 left out\n"
    says(f"{selftest} --only window/", shown)


def test_it_leaves_a_report(selftest, tmp_path):
    run(f"{selftest} --only window/")
    left = report(tmp_path)
    assert left["passed"] == len(left["cases"]) > 0 and left["system"]["kernel"] == os.uname().release


def test_json_prints_the_report(selftest, tmp_path):
    printed = run(f"{selftest} ofa-v2-soft --only transfer/nothing --json -o named.json 2>/dev/null")
    assert printed == (tmp_path / "named.json").read_text()


def test_a_failure_is_shown_with_its_cause(failing):
    says(failing, "FAILED transfer/nothing.*no RDMA device nodevice0.*0 passed, 1 failed", 1)


def test_a_failure_is_in_the_report(failing, tmp_path):
    run(failing, 1)
    assert report(tmp_path)["failed"] == 1 and "nodevice0" in str(report(tmp_path)["cases"][0]["output"])


@cases(
    "arguments, pattern",
    [
        ("an unknown entry", "nowhere", 'there is no DAT 2.0 entry "nowhere"'),
        ("an unknown case", "--only nothing-at-all", "no case has such a name"),
        ("a report that cannot be written", "-o missing/report", '^datctl: cannot write "missing/report"'),
    ],
)
def test_it_refuses(selftest, arguments, pattern):
    says(f"{selftest} {arguments}", pattern, 2)
