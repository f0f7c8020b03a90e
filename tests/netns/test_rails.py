"""Entries with several rails, on the software provider."""

import os
import signal

import pytest
from commands import ALONE, BIN, Process, cases, conformance, entry, eventually, expect, prints, says, slow, warns
from mpi import MODES, QUICK_CHECK, checked_job, each_way, passes
from status import counts_a_job, processes, soon_says
from traffic import Traffic, connects_without, outlives_rails, rail_news, shares_the_load


@pytest.fixture(autouse=True)
def entries(env, hosts):
    env["DAPL_RAIL_TIMEOUT_MS"] = "400"
    hosts.add_entries(
        entry("first", parameters=hosts.rails[0].subnet),
        entry("four", parameters="127.0.0.1 tcp,127.0.0.2 ,  127.0.0.3, 127.0.0.4"),
        entry("near", parameters="127.0.0.1, 127.0.0.2"),
        entry("half", parameters="eth7, 10.78.1.0/24"),
        entry("five", parameters="127.0.0.1, 127.0.0.2, 127.0.0.3, 127.0.0.4, 127.0.0.5"),
        entry("twice", parameters="cable1, 10.78.1.0/24"),
        entry("comma", parameters="cable1,"),
        entry("rails12", "libdaplsoft.so.1", "127.0.0.1, 127.0.0.2 tcp", "u1.2"),
        entry("cma-rails", "libdaplofa.so.2", "cable1, cable2"),
    )


@pytest.fixture
def traffic(hosts):
    with Traffic(hosts, rest=10) as traffic:
        yield traffic


@pytest.mark.parametrize("name", ["soft-rails", slow("four")])
def test_conformance(name):
    conformance(f"{name} --skip load/")


def test_an_mpi_job_shares_its_load(traffic):
    shares_the_load(traffic, "rails", 200)


@pytest.mark.parametrize("turns", [4, slow(20)])
def test_jobs_outlive_each_rail(traffic, turns):
    outlives_rails(traffic, "rails", turns, ["cut", "down"])


@pytest.mark.parametrize("fault", ["cut", "down"])
@pytest.mark.parametrize("rail", [0, 1])
def test_connecting_without_a_rail(traffic, rail, fault):
    connects_without(traffic, "rails", rail, fault)


@cases(
    "fault, amount, advice",
    [
        ("lossy", "lose", 20, "often lost or late|passes short packets|check its link"),
        ("slow", "slow", 2000, "often lost or late"),
        ("short of MTU", "mtu", 1000, "passes short packets but not long ones"),
        ("short of jumbo frames", "mtu", 8800, "passes short packets but not long ones"),
        ("one way", "one-way", 0, "check its link"),
    ],
)
def test_a_sick_rail_is_left_and_named_once_and_then_regained(traffic, fault, amount, advice):
    job = traffic.start_dat("rails", settings="DAPL_RAIL_TIMEOUT_MS=1000")
    rail = traffic.hosts.rails[0]
    traffic.await_traffic()
    rail.spoil(fault, amount)
    traffic.await_rail(0, False, [job])
    traffic.await_round(job.ranks[0], job.ranks[0].look().rounds + 50)
    assert rail.has_bitten()
    rail.mend()
    traffic.await_rail(0, True, [job])
    traffic.finish()
    [lost], [regained] = rail_news(job)
    expect(lost, f"rail {rail.subnet} is lost on the way to .*({advice})")
    expect(regained, f"rail {rail.subnet} is regained")


@pytest.mark.parametrize("survivor", [0, 1])
def test_a_death_is_seen_while_a_rail_is_silent(traffic, survivor):
    job = traffic.start_dat("rails")
    traffic.await_traffic()
    traffic.idle()
    traffic.hosts.rails[0].spoil("cut")
    os.kill(job.ranks[1 - survivor].look().pid, signal.SIGKILL)
    traffic.wake()
    # The silent rail's own timeout is two minutes, and more than this wait.
    job.processes[survivor].wait_for("connection event 0x400[56]", seconds=60)
    assert traffic.hosts.rails[0].has_bitten()
    assert "is lost" not in job.processes[survivor].output


def test_the_last_rail_ends_the_connection(traffic):
    rank = traffic.start_dat("rails", settings="DAPL_SOFT_TIMEOUT_MS=2000").processes[0]
    traffic.await_traffic()
    for rail in traffic.hosts.rails:
        rail.spoil("cut")
    rank.wait_for("connection event 0x4006, BROKEN")
    expect(rank.output, r"is broken: its last rail, 10\.78[^\n]*DAPL_SOFT_TIMEOUT_MS")


def test_a_job_on_four_rails():
    checked_job("four", 3)


@pytest.mark.slow
@pytest.mark.parametrize("mode", [*MODES, "DAPL_UD"])
def test_each_mode_of_intel_mpi(mode):
    checked_job("soft-rails", 4, mode, "")


@cases(
    "near, far, setting",
    [
        ("a peer with one rail", "rails", "first", ""),
        ("the other way round", "first", "rails", ""),
        ("in wait mode", "first", "rails", "I_MPI_WAIT_MODE=1"),
        ("a peer that lacks the first rail", "rails", "half", ""),
    ],
)
def test_a_mixed_job(hosts, near, far, setting):
    first, second = (f"env I_MPI_DAPL_PROVIDER={name} {setting} {QUICK_CHECK}" for name in (near, far))
    passes(f"impi run {each_way(first, f'{hosts.far} {second}', 0)}")


def test_ranks_of_one_host_keep_to_shared_memory(tmp_path):
    counts_a_job(tmp_path, "near", "shm")


def test_dat_1_joins_dat_2():
    prints(f"{BIN}/dat12-both rails12 soft-rails", "^passed")


def test_status_shows_the_rails(traffic):
    def are_shared_evenly():
        connections = [process["connections"][0] for process in processes()]
        assert [(it["path"], it["peer_pid"] is not None) for it in connections] == [("tcp", True)] * 2
        assert all([rail["name"] for rail in it["rails"]] == ["10.78.2.0/24", "10.78.1.0/24"] for it in connections)
        return all(rail["up"] and rail["share"] > 0.2 for it in connections for rail in it["rails"])

    traffic.await_round(traffic.start_dat("rails").ranks[0], 10)
    eventually("the shares had evened out", are_shared_evenly)
    says("datctl status", r"\n  rail 10.78.2.0/24: up, [0-9.]+ .B, \d+% of the traffic\n")
    traffic.hosts.rails[1].spoil("cut")
    soon_says("datctl status", r"has lost a rail to pid \d+: 10.78.1.0/24.*rail 10.78.1.0/24: lost on 1 connection")
    prints("datctl status --prometheus", r'udapl_rail_up\{.*rail="10.78.1.0/24"\} 0')
    traffic.hosts.rails[1].mend()
    traffic.finish()


@cases(
    "name, status, pattern",
    [
        ("each rail is tried", "rails", 0, "ok +rails .*on each of its 2 rails"),
        ("one that is absent", "half", 0, 'rail eth7: this node has no interface "eth7"'),
        ("too many", "five", 1, "names 5 rails, and the limit is 4"),
        ("one twice", "twice", 1, "are one and the same"),
        ("a comma too many", "comma", 1, "a comma too many"),
        ("cma names what can", "cma-rails", 1, "cma takes one; use scm .* ucm .* soft"),
    ],
)
def test_the_doctor(name, status, pattern):
    says(f"datctl doctor {name}", pattern, status)


def test_the_doctor_names_a_rail_that_is_down(hosts):
    hosts.rails[1].spoil("down")
    says(
        "datctl doctor rails", "warn +rails .*only 1 of its 2 rails\n +rail 10.78.1.0/24: the interface cable1 is down"
    )


def test_the_launcher_finds_the_rails(traffic):
    job, arguments = traffic.new_job("mpi", 2)
    launch = "datctl run --rails mpiexec -bootstrap rsh -hosts near,far -ppn 1 -n 2"
    job.processes = [
        Process(f"DAT_OVERRIDE= I_MPI_DAPL_PROVIDER=ofa-v2-mlx4_0-1u {launch} {BIN}/mpi_traffic {arguments}")
    ]
    traffic.await_round(job.ranks[0], 10)
    first = processes()[0]
    used = [rail["name"] for rail in first["connections"][0]["rails"] if rail["up"] and rail["bytes"] > 0]
    assert (first["entry"], used) == ("ofa-v2-mlx4_0-1u", ["10.77.0.0/24", "10.78.1.0/24", "10.78.2.0/24"])
    traffic.finish()


def test_the_launcher_on_a_node_with_one_port():
    job = f"env -u DAT_OVERRIDE I_MPI_FABRICS=dapl {ALONE} datctl run --rails impi bare -n 2 {QUICK_CHECK}"
    warns(job, "no two working ports")
