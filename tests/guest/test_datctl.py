"""The doctor on faults staged in the guest's kernel, and life with no dat.conf on a node that has RDMA."""

from pathlib import Path

import pytest
from commands import BIN, CACHE, LAB_CONF, OFED_CONF, OFED_LIBS, cases, entry, lab_entry, run, says
from mpi import QUICK_CHECK

pytestmark = pytest.mark.slow

NO_CONF = "env -u DAT_OVERRIDE"
LIST = f"{NO_CONF} {BIN}/registry-list"
JOB = f"impi run -n 2 {QUICK_CHECK}"
PASSED = r"mpi_check: passed[^\n]*$"
# Root without its right to ignore permissions and limits.
PLAIN = "setpriv --bounding-set=-dac_override,-dac_read_search,-ipc_lock"
STAGED = """unshare -m sh -c '{} && exec "$@"' -"""
NO_NODES = STAGED.format("mount -t tmpfs none /dev/infiniband")
CLOSED_NODES = STAGED.format(
    "cp -a /dev/infiniband /run/closed && chmod 0 /run/closed/* && mount --bind /run/closed /dev/infiniband"
)
PLACES = ["/usr/local/etc", "/etc/rdma", "/etc"]


def test_the_usual_names_are_listed_rdma_first():
    soft = "ofa-v2-soft-auto\nofa-v2-soft\nofa-v2-soft-rdma0"
    says(LIST, f"^ofa-v2-rxe0-1u\n.*\nofa-v2-cma-roe-rdma0\n.*\n{soft}\n.*OpenIB-cma\n")


def test_the_doctor_finds_that_every_entry_works():
    found = r"GID 1: ::ffff:192.0.2.1 RoCE v2.*OpenIB-rxe1-1 \(DAT 1.2\): opens.*take ofa-v2-rxe0-1u$"
    assert "FAIL" not in says(f"{NO_CONF} datctl doctor --rdma --timeout 60", found)


def test_mpi_with_no_dat_conf_takes_the_same():
    says(f"{NO_CONF} I_MPI_DEBUG=2 {JOB}", "provider ofa-v2-rxe0-1u.*mpi_check: passed")


def test_with_ofeds_stock_file_and_one_entry_a_job_prints_nothing_of_ours(conf):
    conf(OFED_CONF.read_text(), lab_entry("scm"))
    says(JOB, f"^{PASSED}")


def test_a_job_that_falls_back_to_soft_says_why_once():
    says(f"{NO_CONF} {NO_NODES} {JOB}", rf"^DAT: using ofa-v2-soft-auto, without RDMA, because [^\n]*\n{PASSED}")


SCM = r"scm \(DAT 2.0\): "


@cases(
    "under, status, pattern",
    [
        ("a missing device node", NO_NODES, 1, f"{SCM}the device node /dev/infiniband/uverbs0 is missing.*mknod"),
        (
            "its permissions",
            f"{CLOSED_NODES} {PLAIN}",
            1,
            f"{SCM}cannot open /dev/infiniband/uverbs0: Permission denied",
        ),
        ("a low limit", f"prlimit --memlock=65536 {PLAIN}", 1, f"is 64 KiB.*{SCM}.*fix: raise the locked-memory limit"),
        ("a wrong P_Key", "DAPL_IB_PKEY=0x8001", 1, f"{SCM}rxe0 port 1 lacks the P_Key 0x8001; it has 0xffff"),
        ("OFED's libraries work too", f"LD_LIBRARY_PATH={OFED_LIBS}", 0, f"{SCM}opens, connects"),
    ],
)
def test_the_doctor(under, status, pattern):
    says(f"{under} datctl doctor scm", pattern, status)


def test_the_doctor_on_an_unloaded_module(tmp_path):
    initrd = max(CACHE.glob("guest-*/initrd"), key=lambda it: it.stat().st_mtime)
    run(f"cpio -i --quiet --to-stdout '*rdma_ucm.ko' <{initrd} >{tmp_path}/rdma_ucm.ko && rmmod rdma_ucm")
    try:
        says("datctl doctor cma", r"cma \(DAT 2.0\): the kernel module rdma_ucm is not loaded.*modprobe rdma_ucm", 1)
    finally:
        run(f"insmod {tmp_path}/rdma_ucm.ko")


@pytest.fixture
def spare_device(conf):
    conf(LAB_CONF.read_text().replace("rxe0", "rxe9").replace("rdma0", "spare0"))
    run("ip link add spare0 type dummy && rdma link add rxe9 type rxe netdev spare0")
    yield
    run("rdma link delete rxe9 && ip link delete spare0")


def test_the_doctor_on_a_port_that_is_down(spare_device):
    says("datctl doctor ucm", r"ucm \(DAT 2.0\): rxe9 port 1 is DOWN.*ip link set spare0 up", 1)


def test_the_doctor_on_an_interface_with_no_address(spare_device):
    run("ip link set spare0 up && ip address flush dev spare0")
    says("datctl doctor cma", r"cma \(DAT 2.0\): the interface spare0 has no IP address", 1)


@pytest.fixture
def files():
    """Each has one entry, which is named after its place."""
    files = [Path(place, "dat.conf") for place in PLACES]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(entry(file.parent))
    yield files
    for file in files:
        file.unlink(missing_ok=True)


@pytest.mark.parametrize("place", PLACES)
def test_a_file_comes_before_the_places_after_it(files, place):
    for file in files[PLACES.index(place) + 1 :]:
        file.unlink()
    assert run(LIST) == f"{place}\n"


def test_an_unreadable_file_is_no_reason_to_look_further(files):
    files[-1].chmod(0)
    says(f"{PLAIN} {LIST}", r"^DAT: cannot read /etc/dat.conf: Permission denied[^\n]*$", 1)


def test_the_doctor_on_an_unreadable_file_and_those_that_it_hides(files):
    files[-1].chmod(0)
    found = "cannot read /etc/dat.conf: Permission denied.*/etc/rdma/dat.conf is hidden"
    says(f"{NO_CONF} {PLAIN} datctl doctor", found, 1)
