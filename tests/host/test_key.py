"""DAPL_SOFT_KEY, and the key file."""

import re

import pytest
from commands import BIN, FAILURE, Process, cases, run, says
from mpi import QUICK_CHECK, each_way, logging_errors

SECRET = "correct-horse-battery"
WAYS = [("soft", ""), ("soft-tcp", ""), ("soft", "I_MPI_DAPL_UD=1")]


def job(entry, setting, keys, errors):
    first, second = (f"{logging_errors(errors)} env DAPL_SOFT_KEY={key} {QUICK_CHECK}" for key in keys)
    names = f"I_MPI_DAPL_PROVIDER={entry} I_MPI_DAPL_UD_PROVIDER={entry}"
    return f"{names} {setting} impi run {each_way(first, second, 0)}"


@pytest.mark.parametrize(("entry", "setting"), WAYS)
def test_ranks_with_the_same_key_connect(tmp_path, entry, setting):
    says(job(entry, setting, [SECRET, SECRET], tmp_path / "errors"), "mpi_check: passed")


@pytest.mark.parametrize(("entry", "setting"), WAYS)
@cases("keys", [("different", [SECRET, "other"]), ("rank 0 only", [SECRET, ""]), ("rank 1 only", ["", SECRET])])
def test_ranks_with_other_keys_are_told(tmp_path, entry, setting, keys):
    run(job(entry, setting, keys, tmp_path / "errors"), FAILURE, seconds=30)
    assert "DAPL_SOFT_KEY differs" in (tmp_path / "errors").read_text()


TRACED = f"DAPL_DBG_TYPE=0xffffffff DAT_DBG_TYPE=0xffff strace -f -s 400 -e trace=sendto,sendmsg {BIN}/cancel-dat2"


@cases(
    "command, pattern",
    [
        ("what is sent or traced", f"{TRACED} soft-tcp 0", r"DAPLSOFT\\2\\0\\10"),
        ("the doctor", f"DAPL_SOFTKEY={SECRET} datctl doctor", r"DAPL_SOFT_KEY=\(hidden\)"),
        ("its report", "datctl doctor --json", r'"DAPL_SOFT_KEY": "\(hidden\)"'),
        ("printed settings", "datctl run --print", "LD_PRELOAD"),
        ("those in JSON", "datctl run --print --json", "LD_PRELOAD"),
    ],
)
def test_the_key_is_not_shown(env, command, pattern):
    env["DAPL_SOFT_KEY"] = SECRET
    assert SECRET not in says(command, pattern, [0, 1])


@pytest.fixture
def key_file(env, tmp_path):
    env["HOME"] = str(tmp_path)
    env.pop("DAPL_SOFT_KEY", None)
    return tmp_path / ".config/udapl/key"


def test_programs_that_start_together_make_one_key_for_the_user_alone(key_file):
    programs = [Process("datctl key") for _ in range(8)]
    assert {it.finish().strip() for it in programs} == {key_file.read_text().strip()}
    assert re.fullmatch("[0-9a-f]{64}\n?", key_file.read_text()) and key_file.stat().st_mode & 0o777 == 0o600


def test_the_launcher_leaves_the_users_own_key(key_file):
    assert run("DAPL_SOFT_KEY=mine datctl run printenv DAPL_SOFT_KEY") == "mine\n"


def test_the_launcher_sets_no_key(key_file):
    run("datctl key")
    assert run("datctl run printenv DAPL_SOFT_KEY", 1) == ""


@cases(
    "content, mode, status, pattern",
    [
        ("from an editor", b"\xef\xbb\xbf typed \r\n", 0o600, 0, "^typed$"),
        ("empty", b"", 0o600, 2, "key.* is empty"),
        ("that others can read", b"", 0o644, 2, "chmod 600"),
    ],
)
def test_a_key_file(key_file, content, mode, status, pattern):
    run("datctl key")
    key_file.write_bytes(content)
    key_file.chmod(mode)
    says("datctl key", pattern, status)


def test_a_home_that_cannot_be_written(key_file):
    says("HOME=/dev/null datctl key", "cannot be made", 2)
