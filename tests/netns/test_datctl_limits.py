"""datctl under what a script or a batch system may do to it. No input makes it panic."""

import os
import re
import subprocess

import pytest
from commands import DIST, Process, entry, eventually, run, says
from status import processes

HERE = "--hosts near --rsh /run/bin/here"
# Each command with its exit status.
COMMANDS = {
    "list": 0,
    "conf": 0,
    "key": 0,
    "info": 0,
    "status": 0,
    "status 99999": 1,
    "trace off 99999": 1,
    "run --print": 0,
    "run true": 0,
    "run /no/such": 127,
    "run --summary true": 0,
    f"status {HERE}": 0,
    "run datctl doctor": 0,
    "diff /no/such /no/such": 2,
    "ping 127.0.0.1 --port 1": 1,
    f"check {HERE}": 0,
    "selftest --only adapter/ -o /run/selftest.json": 0,
    "--help": 0,
    "no-such-command": 2,
}
each_command = pytest.mark.parametrize(("command", "status"), COMMANDS.items())


@pytest.fixture(scope="module", autouse=True)
def remote_shell_to_this_host():
    run("""printf '#!/bin/sh\\nshift; exec sh -c "$*"\\n' >/run/bin/here && chmod +x /run/bin/here""")


@pytest.fixture(autouse=True)
def one_entry(conf):
    conf(entry("good"), "a bad line")


@each_command
def test_nobody_reads_its_output(command, status):
    reader, writer = os.pipe()
    os.close(reader)
    ended = subprocess.run(["datctl", *command.split()], stdout=writer, stderr=writer, timeout=60, check=False)
    os.close(writer)
    assert ended.returncode == status


@each_command
def test_sigchld_is_ignored(command, status):
    assert "No child" not in run(f"env --ignore-signal=CHLD datctl {command}", status)


def test_the_launchers_command_still_ignores_sigchld():
    ignored = "grep SigIgn /proc/self/status"
    assert run(f"env --ignore-signal=CHLD datctl run {ignored}") == run(f"env --ignore-signal=CHLD {ignored}")


@each_command
def test_only_path_is_set(command, status):
    assert "cannot load" not in run(f"env -i PATH={DIST}/bin:/usr/bin:/bin datctl {command}", status)


def test_ping_with_only_path_set():
    ping = f"env -i PATH={DIST}/bin datctl ping --entry ofa-v2-soft"
    server = Process(f"{ping} --listen --port 0")
    port = server.wait_for(r" (\d+)\n")[1]
    says(f"{ping} 127.0.0.1 --port {port} --time 10", "checked")
    server.finish()


@pytest.mark.parametrize("command", ["list", "doctor", "info", "conf", f"check {HERE}"])
def test_a_very_long_parameter(conf, command):
    conf(entry("long", parameters="x" * 65536))
    assert "panicked" not in run(f"datctl {command}", [0, 1])


@pytest.mark.parametrize("command", ["list", "doctor", "info", "status", "run --print", f"check {HERE}"])
def test_settings_that_are_not_utf8(command):
    assert "panicked" not in run(
        f"DAPL_IB_SL=$'\\xff' I_MPI_FABRICS=$'\\xff' DAT_RUN=$'\\xff' datctl {command}", [0, 1]
    )


@pytest.mark.parametrize("limit", ["-v 2000000", "-v 260000", "-v 200000", "-v 140000", "-d 140000"])
def test_the_most_nodes_in_little_memory(limit):
    output = run(f"ulimit {limit}; datctl check --rsh false --hosts $(seq -s, 1024)", [1, 2])
    assert re.search("1020 more: unreachable|datctl: cannot ", output)


def test_threads_never_hold_much_more_than_their_stacks(tmp_path):
    """A heap for each, or a trial allocation, could take the last of a limit on memory from another thread."""
    shell = tmp_path / "rsh"
    shell.write_text(f"#!/bin/sh\nread -r order\ngrep VmPeak /proc/$PPID/status >>{tmp_path}/peaks\n")
    shell.chmod(0o755)
    run(f"ulimit -v 2000000; datctl check --rsh {shell} --hosts $(seq -s, 16)", 1)
    kilobytes = [int(peak) for peak in re.findall(r"\d+", (tmp_path / "peaks").read_text())]
    assert len(kilobytes) == 16 and max(kilobytes) < 48 << 10


def test_a_hosts_name_that_is_too_long():
    says(f"datctl check --rsh false --hosts {'n' * 70000}", "over 320 bytes", 2)


def test_completions_on_a_full_disk(tmp_path):
    run(f"mkdir -p {tmp_path}/zsh/site-functions && ln -s /dev/full {tmp_path}/zsh/site-functions/_datctl")
    says(f"datctl generate {tmp_path}", "No space left", 2)


@pytest.mark.parametrize("name", ["ofa-v2-soft", "ofa-v2-soft-tcp"])
@pytest.mark.parametrize("victim", [0, 1])
def test_ping_says_why_its_transfer_was_flushed(conf, name, victim):
    conf(entry("ofa-v2-soft"), entry("ofa-v2-soft-tcp", parameters="tcp"))
    server = Process(f"exec datctl ping --listen --port 0 --entry {name}")
    port = server.wait_for(r" (\d+)\n")[1]
    ends = [server, Process(f"exec datctl ping 127.0.0.1 --port {port} --entry {name} --time 60000")]
    eventually(
        "they talked", lambda: any(it["messages_sent"] > 100 for one in processes() for it in one["connections"])
    )
    ends[victim].popen.kill()
    output = ends[1 - victim].finish(1)
    assert "FLUSHED" not in output and re.search("connection to 127.0.0.1 ended .*its process has ended", output)
