"""Whatever job script passes without us passes with us, on the same network, and the doctor agrees."""

import re
from dataclasses import dataclass

import pytest
from lab import BIN, DATCTL, firewall

OWN_FABRIC = "DAT: this job runs on Intel MPI's own fabric, since "
SERVES = "DAT: this node has no hardware for {}, so ofa-v2-soft-auto serves under that name"
OLD_NAME = "ofa-v2-mlx4_0-1u"
ENTRY = 'site u2.0 nonthreadsafe default libdaplsoft.so.2 dapl.2.0 "{}" ""'
# The program fails unless this library is loaded.
KEEPS_PRELOAD = f"{BIN}/mpi_job needs mpi_profiler.so"


@dataclass
class Row:
    name: str
    script: str
    # Why the job does not run on DAPL.
    why_not: str = ""
    # A pattern for all that we print.
    says: str = ""
    app: str = f"{BIN}/mpi_job"
    network: str = "eno1"
    open_ports: str = ""
    far: str = ""
    # It asks for DAPL, which the hosts lack without us.
    needs_us: bool = False


ROWS = [
    Row("plain", "$MPIEXEC -n 2 $APP"),
    Row("several ranks on a host", "$PAIRS -n 4 $APP"),
    Row(
        "a machine file with uneven hosts",
        "printf 'near:1\\nfar:2\\n' >hosts; mpiexec.hydra $FLAGS -machinefile hosts $APP",
    ),
    Row("mpirun", "mpirun $FLAGS -hosts near,far -ppn 1 -n 2 $APP"),
    Row("a tree of proxies", "mpiexec.hydra $FLAGS -hosts near,far,farther -branch-count 1 -genvnone -ppn 1 -n 3 $APP"),
    Row("no PMI cache", "$MPIEXEC -pmi-connect nocache -n 2 $APP"),
    Row("a full PMI cache and a slow host", "$MPIEXEC -pmi-connect cache -n 2 $APP", far="sleep 0.3"),
    Row("two jobs at once", "$MPIEXEC -n 2 $APP & $MPIEXEC -n 2 $APP && wait $!"),
    Row("csh", "tcsh -fc 'setenv LD_PRELOAD $BIN/mpi_profiler.so; $MPIEXEC -n 2 $APP'", app=KEEPS_PRELOAD),
    Row("no home", "HOME=/nonexistent $MPIEXEC -n 2 $APP"),
    # The script's own libraries and environment.
    Row("exported preload", "export LD_PRELOAD=$BIN/mpi_profiler.so; $MPIEXEC -n 2 $APP", app=KEEPS_PRELOAD),
    Row("preload by flag", "$MPIEXEC -genv LD_PRELOAD $BIN/mpi_profiler.so -n 2 $APP", app=KEEPS_PRELOAD),
    Row("preload in a wrapper", '$MPIEXEC -n 2 sh -c "LD_PRELOAD=$BIN/mpi_profiler.so exec $APP"', app=KEEPS_PRELOAD),
    Row(
        "preload from the login shell of each host",
        "LD_PRELOAD=$BIN/mpi_profiler.so $MPIEXEC -genvnone -n 2 $APP",
        far=f"export LD_PRELOAD={BIN}/mpi_profiler.so",
        app=KEEPS_PRELOAD,
    ),
    Row("unset preload", "unset LD_PRELOAD LD_LIBRARY_PATH; $MPIEXEC -n 2 $APP"),
    Row("OFED first in the search", "LD_LIBRARY_PATH=$OFED $MPIEXEC -n 2 $APP"),
    Row("genvnone", "$MPIEXEC -genvnone -n 2 $APP"),
    Row("genvlist", "$MPIEXEC -genvlist PATH,HOME -n 2 $APP"),
    Row("envnone for one program", "$MPIEXEC -n 1 $APP : -n 1 -envnone $APP"),
    Row("several programs and genvnone", "$MPIEXEC -genvnone -n 1 $APP : -n 1 $APP : -n 1 $APP"),
    Row(
        "a config file",
        'printf -- "-n 1 -host %s -env LD_PRELOAD libm.so.6 $APP\\n" near far >config; '
        "mpiexec.hydra $FLAGS -configfile config",
    ),
    Row(
        "ssh",
        "ln -sf rsh ssh; mpiexec.hydra -bootstrap ssh -bootstrap-exec $PWD/ssh -genv I_MPI_DEBUG 2 "
        "-hosts near,far -ppn 1 -genvnone -n 2 $APP",
    ),
    Row(
        "a preload that Python sets",
        """python3 -c 'import os; os.putenv("LD_PRELOAD", "libm.so.6"); exit(os.system("$MPIEXEC -genvnone -n 2 $APP") != 0)'""",
    ),
    Row("a tool of its own", "$MPIEXEC -gtool 'nice:all' -n 2 $APP"),
    Row("tuning off on one host", "DAT_RUN_TUNE=0 $MPIEXEC -genvnone -n 2 $APP"),
    # What the user chose.
    Row("iface", "$MPIEXEC -iface fast0 -n 2 $APP", network="fast0"),
    Row("iface by variable", "I_MPI_HYDRA_IFACE=fast0 $MPIEXEC -n 2 $APP", network="fast0"),
    Row("TCP netmask", "I_MPI_TCP_NETMASK=10.77.1.0/24 $MPIEXEC -n 2 $APP", network="fast0"),
    Row("netmask by name", "$MPIEXEC -genv I_MPI_NETMASK fast0 -n 2 $APP", network="fast0"),
    Row("netmask that nothing matches", "I_MPI_TCP_NETMASK=ib0 $MPIEXEC -n 2 $APP"),
    Row(
        "iface against the site's entry",
        f"echo '{ENTRY.format('10.77.0.0/24')}' >conf; DAT_OVERRIDE=$PWD/conf $MPIEXEC -iface fast0 -n 2 $APP",
        network="fast0",
    ),
    Row(
        "hosts by their fast addresses",
        "mpiexec.hydra $FLAGS -hosts 10.77.1.1,10.77.1.2 -ppn 1 -n 2 $APP",
        network="fast0",
    ),
    Row("port range", "I_MPI_PORT_RANGE=50000:50100 $PAIRS -n 4 $APP", open_ports="50000-50100"),
    Row("only ephemeral ports open", "$MPIEXEC -n 2 $APP", open_ports="32768-60999"),
    Row("its own fabric", "I_MPI_FABRICS=shm:tcp $MPIEXEC -n 2 $APP", why_not="the script chose TCP"),
    Row("its own device", "$MPIEXEC -genv I_MPI_DEVICE ssm -n 2 $APP", why_not="the script chose TCP"),
    Row("its own list", "I_MPI_FABRICS_LIST=tcp,dapl $MPIEXEC -n 2 $APP", why_not="the script chose TCP"),
    Row(
        "a fabric that the program sets",
        "$MPIEXEC -n 2 env SET=I_MPI_FABRICS=shm:tcp $APP",
        why_not="the program chose TCP",
    ),
    Row("a fabric beside an old device", "I_MPI_FABRICS=shm:dapl I_MPI_DEVICE=sock $MPIEXEC -n 2 $APP", needs_us=True),
    Row("flag dapl", "$MPIEXEC -dapl -n 2 $APP"),
    Row("flag DAPL", "$MPIEXEC -DAPL -n 2 $APP", needs_us=True),
    Row("wait mode", "I_MPI_WAIT_MODE=1 $MPIEXEC -n 2 $APP"),
    Row("datagrams", "I_MPI_DAPL_UD=enable $MPIEXEC -n 2 $APP"),
    Row("mixed mode", "I_MPI_DAPL_UD=1 I_MPI_DAPL_UD_RDMA_MIXED=1 $MPIEXEC -n 2 $APP"),
    Row("connections on demand", "I_MPI_DYNAMIC_CONNECTION=1 $MPIEXEC -n 2 $APP"),
    Row(
        "addresses made from names", "$MPIEXEC -n 1 -env I_MPI_DAPL_HOST near $APP : -n 1 -env I_MPI_DAPL_HOST far $APP"
    ),
    # What old scripts name.
    Row("an old entry", f"I_MPI_DAPL_PROVIDER={OLD_NAME} $MPIEXEC -n 2 $APP", says=SERVES.format(OLD_NAME)),
    Row(
        "three names",
        f"I_MPI_DAPL_PROVIDER_LIST={OLD_NAME},ofa-v2-scif0,ofa-v2-mcm-1 $MPIEXEC -n 2 $APP",
        says=SERVES.format(OLD_NAME),
    ),
    Row("an absent library", "I_MPI_DAT_LIBRARY=/usr/lib64/libdat2.so $MPIEXEC -n 2 $APP"),
    Row("an absent library of another name", "I_MPI_DAT_LIBRARY=/opt/vendor/libudapl.so $MPIEXEC -n 2 $APP"),
    Row("OFED's library", "I_MPI_DAT_LIBRARY=$OFED/libdat2.so.2 $MPIEXEC -n 2 $APP"),
    Row("the library of DAT 1", "I_MPI_DAT_LIBRARY=/usr/lib64/libdat.so.1 $MPIEXEC -n 2 $APP"),
    Row("an absent dat conf", "DAT_OVERRIDE=/etc/rdma/gone.conf $MPIEXEC -n 2 $APP"),
    Row("OFED's dat conf", "DAT_OVERRIDE=$OFED/../../../etc/dat.conf $MPIEXEC -n 2 $APP"),
    Row(
        "a dat conf for one host",
        f"echo '{ENTRY.format('127.0.0.1')}' >conf; DAT_OVERRIDE=$PWD/conf $MPIEXEC -n 2 $APP",
    ),
    Row(
        "a cloud's runbook",
        "$MPIEXEC -iface fast0 -genv I_MPI_FABRICS=shm:dapl -genv DAT_OVERRIDE=/etc/gone.conf -genv I_MPI_FALLBACK=0 "
        "-genv I_MPI_DAT_LIBRARY=/usr/lib64/libdat2.so -genv I_MPI_DAPL_PROVIDER=ofa-v2-cma-roe-fast0 -n 2 $APP",
        says=SERVES.format("ofa-v2-cma-roe-fast0"),
        network="fast0",
        needs_us=True,
    ),
    # Where DAPL cannot serve.
    Row(
        "buffers that differ",
        "I_MPI_DAPL_BUFFER_SIZE=16000 $MPIEXEC -genvnone -n 2 $APP",
        why_not="ranks whose buffers differ would hang",
        says=OWN_FABRIC + "I_MPI_DAPL_BUFFER_SIZE differs between rank 1 and the first.*",
    ),
    Row(
        "protocols that differ",
        "I_MPI_DAPL_RDMA_RNDV_WRITE=1 $MPIEXEC -genvnone -n 2 $APP",
        why_not="ranks whose protocols differ would crash",
        says=OWN_FABRIC + "I_MPI_DAPL_RDMA_RNDV_WRITE differs.*",
    ),
    Row(
        "wait mode with connections on demand",
        "I_MPI_WAIT_MODE=1 I_MPI_DYNAMIC_CONNECTION=1 $MPIEXEC -n 2 $APP",
        why_not="a rank may end while others still connect to it",
        says=OWN_FABRIC + "in wait mode, with connections on demand.*",
    ),
    Row(
        "a rank that shuns us",
        "$MPIEXEC -n 1 env -u DAT_RUN -u LD_PRELOAD -u LD_LIBRARY_PATH $APP : -n 1 $APP",
        why_not="one rank has no DAPL",
        says=OWN_FABRIC + "rank 0 runs without udapl's preload.*",
    ),
    Row(
        "a host without our tree",
        "$MPIEXEC -n 2 $APP",
        far="mount -t tmpfs none /run/udapl/lib",
        why_not="one host has no DAPL",
        says=OWN_FABRIC + "rank 1 runs without udapl's preload.*",
    ),
    Row(
        "a dat conf that one host cannot read",
        "$MPIEXEC -n 1 $APP : -n 1 -env DAT_OVERRIDE /run $APP",
        why_not="one host has no entries",
        says=OWN_FABRIC + "/run cannot be read.*",
    ),
    Row(
        "a stand-in that no host has",
        "DAT_STAND_IN=ucm $MPIEXEC -n 2 $APP",
        why_not="the user ruled soft out",
        says=OWN_FABRIC + "this node has nothing for DAT_STAND_IN=ucm.*",
    ),
    Row("a wiped environment", 'env -i PATH="$PATH" $MPIEXEC -n 2 $APP', why_not="nothing of the launcher's is left"),
    # What programs do.
    Row("one-sided calls", "$MPIEXEC -n 2 $APP", app=f"{BIN}/mpi_one_sided 1 6"),
    Row(
        "one-sided calls behind a profiler",
        "LD_PRELOAD=$BIN/mpi_profiler.so $MPIEXEC -n 2 $APP",
        app=f"{BIN}/mpi_one_sided 2 6",
    ),
    Row("an MPI that is loaded late", "$MPIEXEC -n 2 $APP", app=f"{BIN}/load_main {BIN}/mpi_one_sided.so 3 6"),
    Row("spawned ranks", "$MPIEXEC -n 2 $APP", app=f"{BIN}/mpi_job_spawning spawn"),
    Row("spawned ranks and genvnone", "$MPIEXEC -genvnone -n 2 $APP", app=f"{BIN}/mpi_job_spawning spawn"),
    Row(
        "spawned ranks and a full PMI cache",
        "$MPIEXEC -pmi-connect cache -n 2 $APP",
        app=f"{BIN}/mpi_job_spawning spawn",
    ),
    Row(
        "spawned ranks whose parent keeps its own fabric",
        "$MPIEXEC -n 1 env I_MPI_DAPL_RDMA_RNDV_WRITE=1 $APP : -n 1 $APP",
        why_not="they could not connect to their parent",
        says=f"({OWN_FABRIC}I_MPI_DAPL_RDMA_RNDV_WRITE differs.*\n?){{2}}",
        app=f"{BIN}/mpi_job_spawning spawn",
    ),
    Row("thread-local arrays", "ulimit -Ss 8192; $MPIEXEC -n 2 $APP", app=f"{BIN}/mpi_job_large_tls"),
    Row("floating-point traps", "$MPIEXEC -n 2 $APP", app=f"{BIN}/mpi_job trap"),
    # Intel MPI reads past a string of its own.
    Row(
        "AddressSanitizer",
        "ASAN_OPTIONS=detect_leaks=0:intercept_strstr=0 $MPIEXEC -n 2 $APP",
        app=f"{BIN}/mpi_job_asan",
    ),
]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name.replace(" ", "_"))
def test_script(cluster, row):
    cluster.prepare_far(row.far)
    if row.open_ports:
        firewall(row.open_ports)

    without = cluster.run(row.script, under="", app=row.app)
    assert without.passed != row.needs_us
    assert row.needs_us or (without.fabrics, without.networks) == ({"tcp"}, {row.network})

    job = cluster.run(row.script, app=row.app)
    assert job.passed
    assert job.fabrics == {"tcp" if row.why_not else "dapl"}
    assert job.networks == {row.network}
    assert re.fullmatch(row.says, "\n".join(job.our_lines))

    # The doctor takes the place of the program, and so has all that the script gives to a rank.
    doctor = cluster.run(row.script.replace("env SET=", "env "), app=f"{DATCTL} doctor --ranks")
    assert (doctor.status == 0) == (not row.why_not)
    assert doctor.output.count("Libraries\n") >= 1, "the doctor has not run"
