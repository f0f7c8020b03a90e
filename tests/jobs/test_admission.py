"""Only the job reaches the job, and only the user reaches a program that is called by its host's name."""

import os
import re
import socket
import threading
from pathlib import Path

import pytest
from lab import BIN, BY_HAND, DATCTL, LAUNCHER, PREFIX, shell

HOMES = {
    "shared_home": "",
    "different_homes": "mount -t tmpfs none $HOME",
    "no_home": None,
}
ON_FAR = "ip netns exec far"
OTHER_USER = "setpriv --reuid 20002 --regid 20002 --clear-groups env HOME=/run/other"
LIBRARIES = f"env LD_LIBRARY_PATH={PREFIX}/lib"


@pytest.fixture(autouse=True)
def other_users_home():
    shell("mkdir -p /run/other && chown 20002 /run/other")


def listening(job):
    """The qualifier and the TCP port of the listener on this host."""
    qualifier = job.wait_for(r"listening on 10\.77\.0\.1, qualifier (\d+)")[1]
    return qualifier, re.search(r":(\d+) ", shell("ss -Htln src 10.77.0.1"))[1]


@pytest.mark.parametrize("home", HOMES)
@pytest.mark.parametrize("under", [LAUNCHER, BY_HAND], ids=["launcher", "by_hand"])
def test_stray_calls_reach_a_rank_and_leave_its_job_running(cluster, under, home):
    if HOMES[home] is None:
        cluster.environment["HOME"] = "/dev/null"
    cluster.prepare_far(HOMES[home] or "")
    job = cluster.start("DAPL_DBG_TYPE=0x1000b $MPIEXEC -n 2 $APP until done", under=under)
    job.wait_for("mpi_job: waiting")
    qualifier, port = listening(job)
    conf = cluster.write(
        "stray.conf", f'stray u2.0 nonthreadsafe default libdaplsoft.so.2 dapl.2.0 "auto ports={port}:{port}" ""'
    )
    strays = {
        "env": "admits only its own job",
        "env DAPL_SOFT_KEY=": "admits only its own job",
        # A rank of another job, which has an address with another token.
        "env PMI_RANK=0 STRAY_TOKEN=1": "not of the listener's job",
    }
    for count, (stray, cause) in enumerate(strays.items(), 1):
        call = cluster.run(
            f"{ON_FAR} {stray} DAT_OVERRIDE={conf} {BIN}/stray stray 10.77.0.1 {qualifier}", under=LIBRARIES
        )
        assert "stray: refused" in call.output and cause in call.output
        assert job.output().count(f"dropping 10.77.0.2 from qualifier {qualifier}") == count
    (cluster.folder / "done").touch()
    outcome = job.finish()
    assert outcome.passed and outcome.fabrics == {"dapl"}


class Capture(threading.Thread):
    """Every packet on every interface of this host."""

    def __init__(self):
        super().__init__()
        self.socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
        self.socket.setsockopt(socket.SOL_SOCKET, 33, 256 << 20)  # SO_RCVBUFFORCE
        self.socket.settimeout(0.5)
        self.packets, self.is_over = [], False
        self.start()

    def run(self):
        while True:
            try:
                self.packets.append(self.socket.recv(1 << 17))
            except TimeoutError:
                if self.is_over:
                    return

    def finish(self):
        self.is_over = True
        self.join()
        return b"".join(self.packets)


def test_the_key_is_on_no_wire_and_in_no_environment(cluster):
    key = cluster.run(f"{DATCTL} key", under="").output.strip()
    assert len(key) == 64
    capture = Capture()
    job = cluster.start("CANARY=yellow-bird $MPIEXEC -n 2 $APP until done")
    job.wait_for("mpi_job: waiting")
    processes = shell("pgrep 'mpi_job|pmi_proxy|mpiexec'").split()
    environments = b"".join(Path(f"/proc/{pid}/environ").read_bytes() for pid in processes)
    (cluster.folder / "done").touch()
    assert job.finish().passed
    traffic = capture.finish()
    assert b"yellow-bird" in traffic and b"DAPLSOFT" in traffic and environments.count(b"yellow-bird") >= 3
    for secret in (key[:16].encode(), bytes.fromhex(key)[:8], b"DAPL_SOFT_KEY"):
        assert secret not in traffic and secret not in environments


def dtest(cluster, server="env", client="env", host="near"):
    """Gives the server's job, and what became of the client."""
    listener = cluster.start(f"exec {server} {PREFIX}/bin/dtest -P ofa-v2-soft-auto", under=LIBRARIES)
    listener.wait_for("Accepting")
    return listener, cluster.run(f"{client} {PREFIX}/bin/dtest -P ofa-v2-soft-auto -h {host}", under=LIBRARIES)


@pytest.mark.parametrize(
    ("server", "client"),
    [
        ("env", ON_FAR),
        ("env", "env"),
        ("env PMI_RANK=0", f"{ON_FAR} env PMI_RANK=1"),
        ("env DAPL_SOFT_KEY=shared", f"{ON_FAR} {OTHER_USER} DAPL_SOFT_KEY=shared"),
        ("env DAPL_SOFT_KEY=", f"{ON_FAR} {OTHER_USER} DAPL_SOFT_KEY="),
    ],
    ids=["other_host", "same_host", "under_mpiexec", "given_key", "openly"],
)
def test_dtest_by_host_name_connects(cluster, server, client):
    listener, call = dtest(cluster, server, client)
    assert (call.status, listener.finish().status) == (0, 0)


@pytest.mark.parametrize(
    ("server", "client", "cause"),
    [
        ("env", f"{ON_FAR} {OTHER_USER}", "the two keys differ"),
        ("env", OTHER_USER, "the two keys differ"),
        ("env", f"{ON_FAR} {OTHER_USER} DAPL_SOFT_KEY=", "the listener wants the user's key"),
        ("env HOME=/dev/null", f"{ON_FAR} {OTHER_USER} DAPL_SOFT_KEY=", "admits only its own job"),
        (
            "env HOME=/dev/null",
            f"{ON_FAR} env HOME=/dev/null",
            "This side has no key, since the key file .* cannot be made",
        ),
    ],
    ids=["other_user", "other_user_on_the_same_host", "no_key", "server_with_no_home", "neither_has_a_home"],
)
def test_dtest_by_host_name_is_refused_with_a_cause(cluster, server, client, cause):
    listener, call = dtest(cluster, server, client)
    assert call.status == 1 and re.search(cause, call.output)
    assert listener.process.poll() is None and "dropping 10.77.0" in listener.output()
    listener.stop()


def test_a_challenge_that_is_relayed_to_another_listener_is_refused(cluster):
    """The relay listens at 10.77.1.1, and passes every byte on to the real listener at 10.77.0.1."""
    listener = cluster.start(f"DAPL_DBG_TYPE=0x1000b exec {PREFIX}/bin/dtest -P ofa-v2-soft-auto", under=LIBRARIES)
    qualifier, port = map(int, listening(listener))
    kinds = []

    def relay(door):
        with door, door.accept()[0] as caller, socket.create_connection(("10.77.0.1", port)) as real:
            for source, target in [(caller, real), (real, caller)] * 2:
                message = source.recv(4096)
                kinds.append(message[10])
                target.sendall(message)

    thread = threading.Thread(target=relay, args=[socket.create_server(("10.77.1.1", port))], daemon=True)
    thread.start()
    call = cluster.run(f"{ON_FAR} {BIN}/stray ofa-v2-soft-auto 10.77.1.1 {qualifier}", under=LIBRARIES)
    # Nonce, nonce, proof and refusal.
    assert kinds == [7, 7, 8, 5] and "stray: refused" in call.output and "relay" in call.output
    assert listener.process.poll() is None
    # With no relay, the same call gets through to the program, which has no use for it.
    cluster.run(f"{ON_FAR} {BIN}/stray ofa-v2-soft-auto 10.77.0.1 {qualifier}", under=LIBRARIES)
    assert "refused a client that is not this dtest" in listener.finish().output


def test_a_peer_of_version_1_is_refused_clearly(cluster):
    listener = cluster.start(f"exec {PREFIX}/bin/dtest -P ofa-v2-soft-auto", under=LIBRARIES)
    listener.wait_for("Accepting")
    port = int(re.search(r":(\d+) ", shell("ss -Htln src 10.77.0.1"))[1])
    with socket.create_connection(("10.77.0.1", port)) as old:
        old.sendall(b"DAPLSOFT\1\0\1\0".ljust(56, b"\0"))
        assert old.recv(12) == b"DAPLSOFT\2\0\5\0"
    listener.wait_for("it speaks version 1 of the protocol, and we speak 2")
    listener.stop()


@pytest.mark.parametrize("ending", ["exit", "_exit", "exec", "stop"])
@pytest.mark.parametrize("entry", ["soft", "soft-tcp", "soft-rails"])
def test_a_posted_write_lands_whatever_the_process_does_next(cluster, entry, ending):
    lengths = "64 1024 8384 30000 100000 1000000 8000000"
    conf = Path.cwd() / "tests/lab/dat.conf"
    assert cluster.run(f"DAT_OVERRIDE={conf} $BIN/last_write {entry} {ending} {lengths}", under=LIBRARIES).passed


@pytest.fixture
def boards():
    """Makes files with a board's name in this process."""
    made = []

    def make(size, version, is_sparse):
        made.append(os.memfd_create("dapl-status"))
        os.ftruncate(made[-1], size) if is_sparse else os.posix_fallocate(made[-1], 0, size)
        os.pwrite(made[-1], version.to_bytes(8, "little"), 0)
        return made

    yield make
    for descriptor in made:
        os.close(descriptor)


def test_status_checks_a_board_before_it_trusts_it_and_takes_bounded_memory(cluster, boards):
    honest = cluster.start(f"exec {OTHER_USER} {PREFIX}/bin/dtest -P ofa-v2-soft-auto", under=LIBRARIES)
    honest.wait_for("Accepting")
    for _ in range(20):
        boards(600 << 20, 2, is_sparse=True)
    boards(32 << 20, 99, is_sparse=False)
    made = boards(96 << 20, 2, is_sparse=False)
    made.extend([os.dup(made[-1]) for _ in range(200)])
    status = cluster.run(f"ulimit -v 60000; {DATCTL} status", under="")
    honest.stop()
    assert status.status == 0 and "dtest" in status.output and "python" not in status.output
    assert "some processes of uid 0 are left out" in status.output
