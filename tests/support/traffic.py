"""Jobs of checked traffic that run until they are told to finish, and whose ranks can be stopped.

tests/chaos/rank.h has the files by which they are steered.
"""

import os
import re
import tempfile
import time
from collections import namedtuple
from pathlib import Path

from commands import BIN, Process, ask, eventually
from status import processes

Progress = namedtuple("Progress", "pid rounds state")


class Rank:
    def __init__(self, job, number):
        self.job = job
        self.number = number
        self.is_far = number % 2 == 1

    def __repr__(self):
        return f"{self.job.name}/{self.number}"

    def look(self):
        """Its pid is 0 until it has started."""
        try:
            pid, rounds, state = (self.job.folder / f"rank.{self.number}").read_text().split()[:3]
        except (FileNotFoundError, ValueError):
            return Progress(0, 0, "absent")
        return Progress(int(pid), int(rounds), state)

    def ask_to_pause(self):
        """The rank stops itself as it connects or, once an MPI job runs, with a message half received."""
        (self.job.folder / f"pause.{self.number}").touch()


class Job:
    def __init__(self, name, folder, ranks):
        self.name = name
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        self.ranks = [Rank(self, number) for number in range(ranks)]
        # An MPI job has one, and a DAT job one for each rank.
        self.processes = []


class Traffic:
    """Some jobs on the same hosts. As a context, it shows and ends those that are left."""

    def __init__(self, hosts, most=4 << 20, rest=100, least=1):
        self.hosts = hosts
        self.shape = (least, most, rest)
        self.jobs = []
        # The next job takes these two. If `pausing` is a number, it picks a rank to stop as it connects.
        self.seed = 1
        self.pausing = None
        self.paused = []
        # Jobs run side by side, so none may have a core to itself.
        os.environ.update(I_MPI_PIN="0", I_MPI_DYNAMIC_CONNECTION="1")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if not self.jobs:
            return
        # A job that hangs prints nothing, so only its connections can tell why.
        for host in {"", self.hosts.far}:
            print(ask(f"timeout 20 {host} datctl status"))
        for rank in self.ranks:
            print(rank, rank.look())
            if rank.look().state not in ("absent", "done"):
                self.on_ranks(lambda pids, is_far: self.hosts.signal("KILL", pids, is_far), [rank])

    @property
    def ranks(self):
        return [rank for job in self.jobs for rank in job.ranks]

    def new_job(self, name, ranks):
        """Gives the job, and the arguments of its program."""
        job = Job(name, self.hosts.folder, ranks)
        self.jobs.append(job)
        if self.pausing is not None:
            self.paused.append(job.ranks[self.pausing % ranks])
            self.paused[-1].ask_to_pause()
        return job, " ".join(map(str, [job.folder, self.seed, *self.shape]))

    def start_mpi(self, entry, ranks=2, across=True, settings=""):
        job, arguments = self.new_job(f"mpi-{entry}", ranks)
        launch = self.hosts.mpi_across(ranks) if across else f"impi run -n {ranks}"
        job.processes = [Process(f"{settings} I_MPI_DAPL_PROVIDER={entry} nice {launch} {BIN}/mpi_traffic {arguments}")]
        return job

    def start_dat(self, entry, across=True, settings="", wrapper=""):
        job, arguments = self.new_job(f"dat-{entry}", 2)
        for rank, host in enumerate(["", self.hosts.far if across else ""]):
            job.processes.append(
                Process(f"{settings} {host} nice {wrapper} {BIN}/dat_traffic {arguments} {entry} {rank}")
            )
        return job

    def wait(self, what, condition):
        """No job may fail meanwhile. TCP may wait two minutes before it tries again."""

        def holds():
            failed = [job.name for job in self.jobs if any(process.status for process in job.processes)]
            result = condition()
            assert result or not failed, f"{failed} failed before {what}"
            return result

        return eventually(what, holds, 200, self.hosts.pause)

    def await_round(self, rank, number):
        self.wait(f"{rank} had moved more data", lambda: rank.look().rounds > number)

    def await_traffic(self):
        """Every rank ends a further round."""
        for rank, rounds in [(rank, rank.look().rounds) for rank in self.ranks]:
            self.await_round(rank, rounds)

    def idle(self):
        for job in self.jobs:
            (job.folder / "idle").touch()
        self.wait("every rank was idle", lambda: all(rank.look().state == "idle" for rank in self.ranks))

    def wake(self):
        for job in self.jobs:
            (job.folder / "idle").unlink(missing_ok=True)

    def finish(self):
        for job in self.jobs:
            (job.folder / "finish").touch()
        everything = [process for job in self.jobs for process in job.processes]
        self.wait("the jobs had finished", lambda: all(process.status == 0 for process in everything))
        assert all(rank.look().state == "done" for rank in self.ranks), "a rank left before its end"
        for process in everything:
            process.finish()
        self.jobs = []

    def on_ranks(self, action, ranks):
        """Acts once on each host, with the process ids of the ranks there."""
        pids = {rank: rank.look().pid for rank in ranks}
        if not all(pids.values()):
            return False
        by_host = {is_far: [pid for rank, pid in pids.items() if rank.is_far == is_far] for is_far in (False, True)}
        outcomes = [action(its, is_far) for is_far, its in by_host.items() if its]
        return all(outcomes)

    def are_stopped(self, ranks):
        return self.on_ranks(self.hosts.are_stopped, ranks)

    def signal(self, name, ranks):
        assert self.on_ranks(lambda pids, is_far: self.hosts.signal(name, pids, is_far), ranks), (
            f"cannot signal {ranks}"
        )

    def stop(self, ranks):
        self.signal("STOP", ranks)
        self.wait(f"{ranks} had stopped", lambda: self.are_stopped(ranks))

    def resume(self, ranks):
        self.signal("CONT", ranks)

    def await_rail(self, rail, is_up, jobs):
        """Each job's first rank shows that rail as up, or not, on all its connections."""

        def is_so():
            shown = processes(*(job.ranks[0].look().pid for job in jobs))
            states = [{it["rails"][rail]["up"] for it in one["connections"] if it.get("rails")} for one in shown]
            return states == [{is_up}] * len(jobs)

        self.wait(f"rail {rail} was {'up' if is_up else 'lost'}", is_so)

    def lose_rail(self, rail, fault, jobs):
        """Those jobs go on without it, and then have it again."""
        self.await_rail(1 - rail, True, jobs)
        self.hosts.rails[rail].spoil(fault)
        self.await_rail(rail, False, jobs)
        self.await_traffic()
        self.hosts.rails[rail].mend()
        self.await_rail(rail, True, jobs)


def carried(rail):
    """The bytes that this host has sent and received on it."""
    counts = re.search(f"{rail.device}:(.*)", Path("/proc/net/dev").read_text())[1].split()
    return int(counts[0]) + int(counts[8])


def shares_the_load(traffic, entry, rounds):
    """Each rail carries more than a third of an MPI job's bytes."""
    before = [carried(rail) for rail in traffic.hosts.rails]
    traffic.await_round(traffic.start_mpi(entry).ranks[0], rounds)
    traffic.finish()
    first, second = (carried(rail) - count for rail, count in zip(traffic.hosts.rails, before, strict=True))
    assert 2 * first > second and 2 * second > first, f"the rails carried {first} and {second} bytes"


def rail_news(job):
    """The lines of its first rank about a loss, and about a return. It has printed nothing else."""
    lines = job.processes[0].output.splitlines()
    news = [[line for line in lines if re.search(f"rail .* is {word}", line)] for word in ("lost", "regained")]
    assert sum(map(len, news)) == len(lines), "the job printed something else too"
    return news


def outlives_rails(traffic, entry, turns, faults):
    """The rails fail and return in turn. Each time one line says so, until a rail has failed four times."""
    jobs = [traffic.start_mpi(entry), traffic.start_dat(entry)]
    traffic.await_traffic()
    for turn in range(turns):
        traffic.lose_rail(turn % 2, faults[turn // 2 % len(faults)], jobs)
    traffic.await_traffic()
    traffic.finish()
    lost, regained = rail_news(jobs[1])
    assert min(turns, 8) <= len(lost) <= 8 and min(turns, 6) <= len(regained) <= 6


def connects_without(traffic, entry, cable, fault, rail=None):
    """It takes the rail into use once that is there. The rail has the cable's number, unless that is given."""
    traffic.hosts.rails[cable].spoil(fault)
    job = traffic.start_dat(entry)
    traffic.await_traffic()
    traffic.hosts.rails[cable].mend()
    traffic.await_rail(cable if rail is None else rail, True, [job])
    traffic.finish()


def survives_outage(traffic, is_idle, seconds):
    traffic.await_traffic()
    if is_idle:
        traffic.idle()
        # The last acknowledgements may be delayed.
        time.sleep(0.5)
    traffic.hosts.link.spoil("cut")
    time.sleep(seconds)
    assert is_idle or traffic.hosts.link.has_bitten(), "no packet was lost"
    traffic.hosts.link.mend()
    traffic.wake()
    traffic.await_traffic()
    traffic.finish()


def survives_stops(hosts, entry):
    """With 64 MiB on their way, all ranks are stopped, and later one, as by a batch system or a debugger."""
    seconds = int(os.environ.get("STOP_SECONDS") or 6)
    shortest_timeouts = "" if os.environ.get("STOP_SECONDS") else "DAPL_SOFT_TIMEOUT_MS=2000 DAPL_UCM_KEEPALIVE_MS=500"
    with Traffic(hosts, least=64 << 20, most=64 << 20, rest=0) as traffic:
        first, second = traffic.start_mpi(entry, across=False, settings=shortest_timeouts).ranks
        traffic.await_traffic()
        second.ask_to_pause()
        traffic.wait("rank 1 had stopped in mid-message", lambda: traffic.are_stopped([second]))
        # Rank 0 fills what buffers there are.
        time.sleep(0.3)
        traffic.stop([first])
        time.sleep(seconds)
        traffic.resume([first, second])
        traffic.await_traffic()

        first.ask_to_pause()
        traffic.wait("rank 0 had stopped in mid-message", lambda: traffic.are_stopped([first]))
        time.sleep(seconds)
        traffic.resume([first])
        traffic.finish()
