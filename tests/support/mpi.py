"""Intel MPI jobs."""

import re
import subprocess
import tempfile
from pathlib import Path

from commands import ANY_STATUS, BIN, CACHE, OFED_LIBS, Process, cases, expect_line, prints, says

# The settings that change which DAT calls Intel MPI makes.
MODES = ["WAIT_MODE", "DYNAMIC_CONNECTION", "DAPL_TRANSLATION_CACHE", "DAPL_RDMA_RNDV_WRITE"]
QUICK_CHECK = f"{BIN}/mpi_check --quick"
MPIEXEC = CACHE / "impi/bin/mpiexec.hydra"
# Words that put a rank on OFED's libraries.
ON_OFED = f"env -u DAT_RUN LD_LIBRARY_PATH={OFED_LIBS}:{CACHE}/impi/lib"
# The ways in which Intel MPI reaches the key-value store when Slurm starts its ranks.
each_srun = cases(
    "srun",
    [
        ("library", "env I_MPI_PMI_LIBRARY=libpmi.so.0 srun"),
        ("wire", "srun --mpi=pmi2"),
        ("pmi2", "env I_MPI_PMI2=yes I_MPI_PMI_LIBRARY=libpmi2.so.0 srun --mpi=pmi2"),
    ],
)


def passes(command, ranks=2, seconds=120):
    return prints(command, f"^mpi_check: passed on {ranks} ranks", seconds=seconds)


def checked_job(entry, ranks=2, modes="", arguments="--quick", launch="impi run"):
    """mpi_check, with each of the modes switched on."""
    settings = " ".join(f"I_MPI_{mode}=1" for mode in modes.split())
    names = f"I_MPI_DAPL_PROVIDER={entry} I_MPI_DAPL_UD_PROVIDER={entry}"
    passes(f"{names} {settings} {launch} -n {ranks} {BIN}/mpi_check {arguments}", ranks)


def benchmark_job(entry, ranks, program, sizes, iterations, launch="impi run"):
    """One of the Intel MPI Benchmarks, to its end."""
    with tempfile.NamedTemporaryFile("w") as file:
        print(*sizes, sep="\n", file=file, flush=True)
        job = f"{launch} -n {ranks} {CACHE}/imb/{program} -npmin {ranks} -msglen {file.name} -iter {iterations}"
        prints(f"I_MPI_DAPL_PROVIDER={entry} {job}", "All processes entering MPI_Finalize")


def each_way(first, second, order):
    """The arguments of mpiexec for one rank of each, with the first as rank `order`."""
    return " : ".join(f"-n 1 {rank}" for rank in ([first, second] if order == 0 else [second, first]))


def tracing_processes(output, pattern):
    """The processes that have traced a line like this."""
    return set(re.findall(rf"^([^:]+:\w+:\w+):.*{pattern}", output, re.MULTILINE))


def logging_errors(file):
    """Words that send a rank's errors to a file, since mpiexec may drop what comes just before an abort."""
    return f"""sh -c 'exec "$@" 2>>"$0"' {file}"""


def doctor_and_job_agree(under, status, cause):
    """The doctor exits with this status and prints this cause. The job runs on DAPL just if that is 0."""
    prints(f"{under} datctl doctor --timeout 60", cause, status)
    job = Process(f"{under} timeout -k 5 100 env I_MPI_DEBUG=2 impi bare -n 2 {QUICK_CHECK}")
    output = job.finish(ANY_STATUS)
    is_on_dapl = re.search("dapl.* data transfer mode", output) and re.search("(?m)^mpi_check: passed", output)
    assert bool(job.status == 0 and is_on_dapl) == (status == 0), "the job does not do as the doctor says"
    assert status != 0 or not re.search("(?m)^DAT: (cannot|no entry)", output), "the job reports a failure"


def last_release():
    """The folder of its libraries, and the words that put a rank on them."""
    folder = Path(subprocess.run(["tests/lab/release"], stdout=subprocess.PIPE, text=True, check=True).stdout.strip())
    return folder, f"env -u DAT_RUN LD_LIBRARY_PATH={folder} LD_PRELOAD={folder}/libudapl-preload.so"


def passes_on(command, entry, our_lines=()):
    """Every rank takes the entry, the data is right, and we print just these lines."""
    output = says(command, "(?m)^mpi_check: passed")
    expect_line(output, "dapl data transfer mode")
    assert set(re.findall(r"MPI startup\(\): DAPL provider (.*)", output)) == {entry}, "the ranks took other entries"
    assert re.findall(r"(?m)^DAT.*|^.*(?::SOFT:|ld\.so).*", output) == list(our_lines), "we printed other lines"
