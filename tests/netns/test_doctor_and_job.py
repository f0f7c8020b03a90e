"""The doctor's exit status is the job's, in good set-ups and bad, with no RDMA device and 64 KiB of locked memory."""

from commands import BIN, DIST, LAB_CONF, OFED_CONF, OFED_LIBS, cases, entry, lab_entry
from mpi import doctor_and_job_agree

HAND = f"env LD_PRELOAD={DIST}/lib/libudapl-preload.so I_MPI_FABRICS=dapl"
RUN = "env -u LD_LIBRARY_PATH datctl run"
# On one host Intel MPI takes DAPL only if it is told to.
ASKED = f"env I_MPI_FABRICS=dapl {RUN}"
NAME = "I_MPI_DAPL_PROVIDER"
UD = "I_MPI_DAPL_UD"
LIBRARY = "I_MPI_DAT_LIBRARY"
STOCK = f"DAT_OVERRIDE={OFED_CONF}"
AUTO = "take ofa-v2-soft-auto"

SET_UPS = [
    ("a low limit", "env I_MPI_FABRICS=dapl", 1, "will decline DAPL|fix: start the job with .datctl run"),
    ("a low limit, under the launcher", f"env -u DAT_OVERRIDE {ASKED}", 0, AUTO),
    ("a low limit, with the preload", HAND, 0, "take soft$"),
    ("another fabric", f"env I_MPI_FABRICS=tcp {RUN}", 1, "I_MPI_FABRICS=tcp keeps MPI off DAPL"),
    ("another device, chosen later", f"{RUN} env I_MPI_DEVICE=sock", 1, "I_MPI_DEVICE=sock keeps"),
    ("a list of fabrics without it", f"{HAND} I_MPI_FABRICS_LIST=tcp", 1, "I_MPI_FABRICS_LIST=tcp keeps"),
    ("a good name", f"{HAND} {NAME}=soft-tcp", 0, "take soft-tcp"),
    ("a misspelt name", f"{HAND} {NAME}=sofft", 1, "nearest name is soft"),
    ("absent hardware", f"{HAND} {NAME}=scm", 1, "take scm, which fails"),
    ("absent hardware, under the launcher", f"env {NAME}=scm {ASKED}", 0, "serves under the name scm"),
    ("absent hardware, with --strict", f"env {NAME}=scm {ASKED} --strict", 1, "take scm, which fails"),
    ("a stand-in that the node lacks", f"env {NAME}=scm DAT_STAND_IN=ucm {ASKED}", 1, "DAT_STAND_IN=soft works"),
    ("OFED's stock file", f"{HAND} {STOCK}", 1, "no entry for this node's hardware"),
    ("OFED's stock file, under the launcher", f"env {STOCK} {ASKED}", 0, AUTO),
    ("an empty file", f"{HAND} DAT_OVERRIDE=/dev/null", 1, "has no entries"),
    ("a missing file", f"env DAT_OVERRIDE=/no/such {ASKED}", 0, AUTO),
    ("a missing file, with --strict", f"env DAT_OVERRIDE=/no/such {ASKED} --strict", 1, "cannot read"),
    ("a list overrides a name", f"{HAND} {NAME}=sofft {NAME}_LIST=soft-tcp", 0, "take soft-tcp"),
    ("a list with an unknown second name", f"{HAND} {NAME}_LIST=soft,sofft", 0, "take soft$"),
    ("a list with a failing second name", f"{HAND} {NAME}_LIST=soft,scm", 1, "also take scm"),
    ("a name in the device", f"{RUN} --strict env I_MPI_DEVICE=rdma:sofft {NAME}=soft", 1, "sofft: "),
    ("a DAT 1.2 name", f"{HAND} {NAME}=soft12", 0, "take soft12"),
    ("DAT 1.2's library", f"{HAND} {LIBRARY}=libdat.so.1", 0, "take soft12"),
    ("DAT 1.2's library and a 2.0 name", f"{HAND} {LIBRARY}=libdat.so.1 {NAME}=soft", 1, "only for DAT 2.0"),
    ("DAT 1.2's library and an old name", f"env {LIBRARY}=libdat.so.1 {NAME}=OpenIB-cma {ASKED}", 0, "take OpenIB-cma"),
    ("a library by its path", f"{HAND} LD_LIBRARY_PATH= {LIBRARY}={DIST}/lib/libdat2.so.2", 0, "take soft$"),
    ("a missing library", f"env {LIBRARY}=/no/such.so {ASKED}", 0, "take soft$"),
    ("a missing library, with --strict", f"env {LIBRARY}=/no/such.so {ASKED} --strict", 1, f"cannot use {LIBRARY}"),
    ("OFED's libraries", f"{HAND} LD_LIBRARY_PATH={OFED_LIBS}", 1, "OFED's, or one like it"),
    ("datagrams pass over the usual name", f"{HAND} {UD}=on {NAME}=sofft", 0, "take soft$"),
    ("datagrams on a misspelt name", f"{HAND} {UD}=1 {UD}_PROVIDER=sofft", 1, "nearest name is soft"),
    ("that name without datagrams", f"{HAND} {UD}_PROVIDER=sofft", 0, "take soft$"),
    ("mixed mode", f"{HAND} {UD}_RDMA_MIXED=1 {UD}_PROVIDER=soft-tcp", 0, "take soft-tcp"),
    ("datagrams on DAT 1.2", f"{HAND} {UD}=1 {UD}_PROVIDER=soft12", 1, "no datagram endpoints"),
]


def agree(under, status, cause):
    doctor_and_job_agree(f"prlimit --memlock=65536 {under}", status, cause)


@cases("under, status, cause", SET_UPS)
def test_they_agree(under, status, cause):
    agree(under, status, cause)


def test_they_agree_with_only_dat_1_entries(conf):
    conf(lab_entry("soft12"))
    agree(HAND, 0, "take soft12")


@cases("setting", [("none is named", ""), ("another is named", f"{NAME}=soft")])
def test_a_provider_that_crashes_is_not_shown_under_a_low_limit(conf, setting):
    conf(entry("crashes", BIN / "libforeign.so", "crash"), LAB_CONF.read_text())
    agree(f"{HAND} {setting}", 0, "take soft$")
