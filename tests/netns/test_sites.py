"""An MPI job through each recipe of docs/sites.md, with no dat.conf. test_sites.sh has the lab."""

import pytest
from commands import BIN, CACHE, expect, run, says
from mpi import MPIEXEC, QUICK_CHECK, each_srun

pytestmark = pytest.mark.slow

HERE = f"{MPIEXEC} -bootstrap fork -localhost 127.0.0.1 -hosts 127.0.0.1 -n 2 -genv I_MPI_FABRICS dapl {QUICK_CHECK}"
ON_DAPL = "dapl data transfer mode.*mpi_check: passed"
DATCTL = "$TEST_SCRATCH/udapl/bin/datctl"


@pytest.fixture(autouse=True)
def talkative_mpi(env):
    env["I_MPI_DEBUG"] = "2"


@pytest.fixture
def module(env, tmp_path):
    """The words that load our module."""
    run(f"{DATCTL} run --print modulefile >{tmp_path}/udapl")
    env["MODULEPATH"] = str(tmp_path)
    return "source /usr/share/modules/init/bash && module load udapl &&"


def test_an_environment_module(module):
    says(f"{module} {HERE}", ON_DAPL)


def test_a_container():
    podman = "podman --root /run/containers --storage-driver vfs --cgroup-manager cgroupfs --events-backend none"
    # crun refuses a host that has both versions of cgroups, even with none in use.
    run("mount -t cgroup2 none /sys/fs/cgroup")
    try:
        run(f"{podman} import {CACHE}/debian.tar base", seconds=600)
        recipe = "-f packaging/sites/Containerfile target/portable"
        run(f"{podman} build --pull=never --build-arg BASE=base -t udapl {recipe}", seconds=600)
        mounts = " ".join(f"-v {path}:{path}:ro" for path in (CACHE / "impi", BIN / "mpi_check"))
        options = f"--rm --network=host --ipc=host --cgroups=disabled --ulimit=host -e 'I_MPI_*' {mounts}"
        says(f"{podman} run {options} udapl {HERE}", ON_DAPL)
    finally:
        run("umount /sys/fs/cgroup")


def test_a_conda_package(tmp_path):
    run(f"$MICROMAMBA create -qy --offline -p {tmp_path}/env $TEST_SCRATCH/conda/linux-64/udapl-*.conda")
    says(f"$MICROMAMBA run -p {tmp_path}/env datctl run datctl doctor", f"libdat2.so.2 is {tmp_path}/env/")
    says(f"$MICROMAMBA run -p {tmp_path}/env datctl run {HERE}", ON_DAPL)


def test_a_slurm_job_script(tmp_path):
    options = f"--wait --output={tmp_path}/job.out --nodes=2 --ntasks-per-node=2"
    run(f"PATH=$TEST_SCRATCH/udapl/bin:$PATH sbatch {options} packaging/sites/job.sbatch {QUICK_CHECK}")
    expect(run(f"cat {tmp_path}/job.out"), f"ok  2 nodes: nothing is odd.*{ON_DAPL} on 4 ranks")


def test_srun_starts_the_ranks(module):
    pmi = "I_MPI_PMI_LIBRARY=/usr/lib/x86_64-linux-gnu/libpmi.so.0"
    says(f"{module} {pmi} srun --nodes=2 {QUICK_CHECK}", f"{ON_DAPL} on 2 ranks")


@each_srun
def test_the_ranks_of_srun_are_tuned_for_their_number(module, srun):
    job = f"{module} {srun} --nodes=2 --ntasks=3"
    says(f"{job} {BIN}/mpi_job show I_MPI_DAPL_BUFFER_SIZE", "settings: 132000\n.*mpi_job: passed")
    says(f"{job} {BIN}/mpi_one_sided 1 3", "dapl data transfer mode.*mpi_one_sided: passed")


@each_srun
def test_the_ranks_of_srun_compare_their_settings(module, srun):
    differs = """sh -c '[ $SLURM_PROCID = 0 ] || export I_MPI_DAPL_BUFFER_SIZE=9000; exec "$0"'"""
    output = says(f"{module} {srun} --nodes=2 {differs} {BIN}/mpi_job", "tcp data transfer mode.*mpi_job: passed")
    expect(output, "own fabric, since I_MPI_DAPL_BUFFER_SIZE differs between rank 1 and the first")


def test_srun_datctl_check(module):
    check = f"srun --nodes=2 --ntasks-per-node=2 {DATCTL} check --slow 0"
    says(f"{module} {check}", r" 2 n2 +\d+ .*\nok  2 nodes: nothing is odd")
