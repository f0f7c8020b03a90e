"""Jobs under `datctl run`, with no dat.conf, between two hosts of which one cannot always have RDMA."""

import re

import pytest
from commands import BIN, FAILURE, ROOT, Process, ask, expect, run, says, slow
from links import OneHost
from mpi import MPIEXEC, QUICK_CHECK, each_srun
from status import processes
from traffic import Traffic

START = f"{MPIEXEC} -bootstrap rsh -bootstrap-exec {ROOT}/tests/lab/impi -genv I_MPI_DEBUG 2"
TWO = "-hosts lab1,lab2 -ppn 1 -n 2"
NO_ADAPTER = """unshare --mount sh -c 'mount -t tmpfs none /sys/class/infiniband && exec "$@"' -"""
DATAGRAMS = "I_MPI_DAPL_UD=1"
NAMED = "I_MPI_DAPL_PROVIDER=ofa-v2-auto I_MPI_DAPL_UD_PROVIDER=ofa-v2-auto"
CABLES = "rdma0 rdma1"


@pytest.fixture(autouse=True)
def new_user(env):
    del env["DAT_OVERRIDE"], env["LD_LIBRARY_PATH"]
    env.update(I_MPI_FALLBACK="0", DAPL_RNR_TIMER="24")


class Block:
    """No RoCE packet reaches lab2."""

    is_on = False

    def start(self):
        run(f"on-lab2 block-roce on {CABLES}")
        self.is_on = True

    def lift(self):
        counts = run("on-lab2 tc -s qdisc show dev rdma0 ingress")
        run(f"on-lab2 block-roce off {CABLES}")
        self.is_on = False
        expect(counts, "dropped [1-9]")


@pytest.fixture
def block():
    block = Block()
    yield block
    if block.is_on:
        block.lift()


@pytest.fixture
def traffic(shared):
    with Traffic(OneHost(shared), most=256 << 10, rest=300) as traffic:
        yield traffic


def start(traffic, ranks, command):
    """`command` has {} where the program goes."""
    job, arguments = traffic.new_job("mpi", ranks)
    job.processes = [Process(command.replace("{}", f"{BIN}/mpi_traffic {arguments}"))]
    traffic.await_traffic()
    return job


def connections(job):
    """Those of its first rank."""
    return processes(job.ranks[0].look().pid)[0]["connections"]


def finish(traffic, job):
    """Gives the lines of our providers."""
    traffic.finish()
    expect(job.processes[0].output, "dapl data transfer mode")
    return re.findall(r"(?m)^.*:AUTO:.*", job.processes[0].output)


def test_healthy_hosts_use_rdma_alone(traffic):
    job = start(traffic, 2, f"datctl run {START} {TWO} {{}}")
    assert [it["path"] for it in connections(job)] == ["rdma"]
    assert finish(traffic, job) == []
    expect(job.processes[0].output, "DAPL provider ofa-v2-auto\n")


@pytest.mark.slow
def test_spawned_ranks_take_their_parents_entry():
    output = says(
        f"datctl run {START} {TWO} env DAT_STAND_IN=scm {BIN}/mpi_job_spawning spawn", "(mpi_job: passed.*){2}"
    )
    assert re.findall(r"startup\(\): DAPL provider (\S+)", output) == ["ofa-v2-rxe0-1"] * 7


@pytest.mark.parametrize("mode", ["", slow(DATAGRAMS), slow(f"{DATAGRAMS} I_MPI_DAPL_UD_RDMA_MIXED=1")])
def test_a_port_that_leads_nowhere_costs_a_probe_and_a_line(block, mode):
    block.start()
    four = "-hosts lab1,lab2 -ppn 2 -n 4"
    output = says(f"{NAMED} {mode} DAPL_DBG_TYPE=0xb datctl run {START} {four} {BIN}/mpi_job", "mpi_job: passed")
    expect(output, "dapl(_ud)? data transfer mode")
    probers = re.findall(r"(?m)^(\w+:AUTO:\w+):.*the probe of .*Err", output)
    lines = re.findall(r"(?m)^(\w+):.*the connections with lab\d .* take TCP, since RDMA packets do not", output)
    assert probers and len(probers) <= (2 if mode else 1) * len(set(probers))
    assert lines and len(lines) == len(set(lines))


@pytest.mark.parametrize("library", ["", slow("I_MPI_DAT_LIBRARY=libdat.so.1")])
def test_a_job_that_rdma_joins_nowhere_takes_soft_with_its_tuning(block, library):
    block.start()
    job = f"{library} datctl run {START} -hosts lab1,lab2 -ppn 2 -n 4 {BIN}/mpi_job show I_MPI_DAPL_BUFFER_SIZE"
    output = says(job, "settings: 132000\n.*mpi_job: passed")
    [line] = re.findall(r"(?m)^DAT: .*", output)
    expect(line, r"takes soft and no RDMA, because on lab1 the connections with lab2 .* RDMA packets do not get there")
    expect(output, r"DAPL provider \S+-soft-auto\n")


@pytest.mark.slow
def test_datagram_mode_takes_soft_only_on_an_adapter_with_no_datagrams(shared):
    job = f"{DATAGRAMS} datctl run {START} {TWO} {{}} {BIN}/mpi_job show I_MPI_DAPL_UD_MAX_MSG_SIZE"
    assert "DAT: " not in says(job.format(""), "settings: -\n.*mpi_job: passed")
    # A rank's preloads do not reach the datctl that rehearses for it.
    wrapper = shared / "datctl"
    wrapper.write_text('#!/bin/sh\nexec as-adapter mana datctl "$@"\n')
    wrapper.chmod(0o755)
    on_mana = job.format(f"env DAT_RUN={wrapper} as-adapter mana")
    says(on_mana, "takes soft .* the adapter has no datagrams.*settings: 64000\n.*mpi_job: passed")


@pytest.fixture
def firewall():
    """lab2 takes no call on the TCP ports of ranks. The ephemeral ones stay open, since Slurm's PMI needs them."""
    rule = "u32 match ip protocol 6 0xff match ip dport 24576 0xe000 match u8 0x02 0x12 at 33 action drop"
    run("on-lab2 tc qdisc add dev rdma0 ingress")
    run(f"on-lab2 tc filter add dev rdma0 ingress protocol ip {rule}")
    yield
    counts = run("on-lab2 tc -s qdisc show dev rdma0 ingress")
    run("on-lab2 tc qdisc del dev rdma0 ingress")
    expect(counts, "dropped [1-9]")


@pytest.mark.parametrize("mode", ["", slow(DATAGRAMS)])
def test_behind_a_firewall_a_job_takes_ucm(firewall, mode):
    job = f"{mode} I_MPI_PORT_RANGE=25000:30000 datctl run {START} -hosts lab1,lab2 -ppn 2 -n 4"
    output = says(f"{job} {BIN}/mpi_job", "mpi_job: passed")
    [line] = re.findall(r"(?m)^DAT: .*", output)
    expect(line, "takes ucm in place of auto, because on lab1 a call to TCP port 25000 of lab2 does not get through")


@pytest.mark.slow
def test_so_does_one_whose_starter_caches_all(firewall):
    job = f"I_MPI_PORT_RANGE=25000:30000 datctl run {START} -pmi-connect cache {TWO} {BIN}/mpi_job"
    says(job, "takes ucm in place of auto.*mpi_job: passed")


# The profile acts inside libibverbs, and the launcher's rules read sysfs.
ON_INFINIBAND = """#!/bin/sh
for port in /sys/class/infiniband/*/ports/1; do mount --bind link_layer "$port/link_layer" || exit; done
exec as-adapter infiniband "$@"
"""


@pytest.mark.slow
def test_another_mpi_on_infiniband_needs_no_tcp_port(firewall, shared):
    (shared / "link_layer").write_text("InfiniBand\n")
    (shared / "on-infiniband").write_text(ON_INFINIBAND)

    def job(settings):
        (shared / "card").unlink(missing_ok=True)
        rank = (
            f"env -C {shared} {settings} I_MPI_PORT_RANGE=25000:30000 MPI_HASIC_UDAPL=ofa-v2-ib0 MPI_IC_ORDER=UDAPL "
            "MPI_RANKID={} unshare --mount sh on-infiniband timeout 40 "
            f"datctl run {BIN}/load_main {BIN}/platform_rank.so"
        )
        return f"on-lab2 {rank.format(0)} & {rank.format(1)} && wait $!"

    says(job(""), "ofa-v2-rxe0-1u serves under that name.*platform_rank: passed")
    says(job("DAT_STAND_IN=ofa-v2-auto"), "firewall", FAILURE)


@pytest.fixture
def slurm(env, shared):
    """Both guests are its nodes."""
    env["SLURM_CONF"] = f"{shared}/slurm.conf"
    run(f"slurm configure {shared} lab1 'lab[1-2]'")
    run(f"slurm munge {shared} && on-lab2 slurm munge {shared}")
    run("slurmctld && slurmd && on-lab2 sh -c 'slurmd >/dev/null 2>&1' && srun --nodes=2 true", seconds=200)
    yield
    for host in ("", "on-lab2"):
        run(f"{host} sh -c \"pkill -KILL -x 'slurm(ctl)?d|munged'; rm -r /run/munge /run/slurm-*\"")


@pytest.mark.slow
@each_srun
def test_so_does_one_that_srun_starts(slurm, firewall, srun):
    job = f"I_MPI_PORT_RANGE=25000:30000 datctl run {srun} --nodes=2 --ntasks=4 {BIN}/mpi_job"
    [line] = re.findall(r"(?m)^DAT: .*", says(job, "mpi_job: passed"))
    expect(line, "takes ucm in place of auto, because on lab1 a call to TCP port 25000 of lab2 does not get through")


@pytest.mark.slow
@each_srun
def test_under_srun_a_job_takes_soft_only_once_roce_is_blocked(slurm, block, srun):
    job = f"I_MPI_DEBUG=2 datctl run {srun} --nodes=2 {BIN}/mpi_job"
    assert "TCP" not in says(job, "DAPL provider ofa-v2-auto\n.*mpi_job: passed")
    block.start()
    says(job, "takes soft and no RDMA, because .* RDMA packets do not get there.*mpi_job: passed")


@pytest.mark.slow
def test_the_doctor_foresees_the_firewall(firewall):
    says(f"I_MPI_PORT_RANGE=25000:30000 datctl run {START} {TWO} datctl doctor --ranks", "takes ucm in place of auto")


@pytest.mark.slow
@pytest.mark.parametrize("entry", ["", NAMED], ids=["unnamed", "named"])
@pytest.mark.parametrize("mode", ["", DATAGRAMS])
def test_a_checked_job_passes_with_roce_blocked(block, mode, entry):
    block.start()
    says(f"{entry} {mode} datctl run {START} {TWO} {QUICK_CHECK}", "take TCP.*mpi_check: passed", seconds=300)


@pytest.mark.slow
def test_strict_fails_there_with_the_cause(block):
    block.start()
    job = f"I_MPI_DAPL_PROVIDER=ofa-v2-auto datctl run --strict {START} {TWO} {BIN}/mpi_job"
    says(job, r"cannot connect with lab\d .* RDMA packets do not get there.* TCP is ruled out", FAILURE)


@pytest.mark.slow
def test_check_passes_healthy_hosts_and_names_a_port_that_leads_nowhere(block):
    check = f"datctl run {START} {TWO} datctl check"
    says(f"{check} --json", "ofa-v2-auto", seconds=300)
    block.start()
    says(check, "RDMA packets do not get there", FAILURE, seconds=300)


def test_a_host_with_no_adapter_leaves_rdma_to_the_others(traffic):
    ranks = f"-host lab1 -n 2 {{}} : -host lab2 -n 1 {NO_ADAPTER} {{}}"
    job = start(traffic, 3, f"I_MPI_FABRICS=dapl datctl run {START} {ranks}")
    traffic.wait("it had both paths", lambda: sorted(it["path"] for it in connections(job)) == ["rdma", "tcp"])
    expect(ask(f"datctl status {job.ranks[0].look().pid}"), "rdma.*tcp|tcp.*rdma")
    [line] = finish(traffic, job)
    expect(line, r"the connections with lab2 \(192.0.2.2\) take TCP, since that host has no RDMA port")


@pytest.mark.slow
def test_it_is_tuned_for_tcp_there_but_caches_no_registration():
    program = f"{BIN}/mpi_job show I_MPI_DAPL_BUFFER_SIZE I_MPI_DAPL_TRANSLATION_CACHE"
    ranks = f"-host lab1 -n 2 {program} : -host lab2 -n 1 {NO_ADAPTER} {program}"
    output = says(f"I_MPI_FABRICS=dapl datctl run {START} {ranks}", "mpi_job: passed")
    assert re.findall(r"settings: .*", output) == ["settings: 132000 -"] * 3


@pytest.mark.slow
def test_datagram_mode_runs_there_too():
    ranks = f"-host lab1 -n 2 {QUICK_CHECK} : -host lab2 -n 1 {NO_ADAPTER} {QUICK_CHECK}"
    says(f"{DATAGRAMS} I_MPI_FABRICS=dapl datctl run {START} {ranks}", "without RDMA.*mpi_check: passed", seconds=300)


@pytest.mark.slow
@pytest.mark.parametrize("entry", ["", "DAT_RUN_RAILS='auto rxe0 1, no-rdma'"], ids=["two ports", "one port"])
def test_under_rails_a_job_outlives_all_its_rdma_and_returns_to_it(traffic, block, entry):
    job = start(traffic, 2, f"{entry} datctl run --rails {START} {TWO} {{}}")

    def carried():
        """The bytes by RDMA and by TCP, over some more traffic."""
        before = [rail["bytes"] for rail in connections(job)[0]["rails"]]
        traffic.await_traffic()
        traffic.await_traffic()
        *by_rdma, by_tcp = (rail["bytes"] - count for rail, count in zip(connections(job)[0]["rails"], before))
        return sum(by_rdma) > 0, by_tcp > 0

    def await_path(path):
        traffic.wait(f"it was on {path}", lambda: connections(job)[0]["path"] == path)

    assert carried() == (True, False)
    block.start()
    await_path("tcp")
    traffic.wait("it had said so", lambda: "TCP carries its traffic" in job.processes[0].output)
    assert carried() == (False, True)
    block.lift()
    await_path("rdma")
    traffic.wait("the other side was back too", lambda: carried() == (True, False))
    finish(traffic, job)
