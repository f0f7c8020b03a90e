"""datctl, the demo, and life with no dat.conf, as far as they need no RDMA device."""

import pytest
from commands import (
    ALONE,
    BIN,
    DIST,
    FAILURE,
    LAB_CONF,
    OFED_CONF,
    OFED_LIBS,
    cases,
    entry,
    expect_line,
    prints,
    run,
    says,
)
from mpi import QUICK_CHECK

JOB = f"impi run -n 2 {QUICK_CHECK}"
ONLY_PASSED = r"^mpi_check: passed[^\n]*$"


@pytest.fixture(autouse=True)
def mixed_conf(conf):
    return conf(
        entry("far-1", "libdaploscm.so.2", "nodevice0 1"),
        entry("far-2", "libdaplofa.so.2", "nointerface0 0"),
        entry("misspelt", "libdaplsfot.so.2"),
        entry("crashes", BIN / "libforeign.so", "crash"),
        entry("old", "libdaplsoft.so.1", version="u1.2"),
        entry("older", "libdaplsoft.so.1", version="u1.1"),
        entry("mixed", DIST / "lib/libdaplsoft.so.1"),
        entry("good"),
        "broken u2.0",
    )


WHOLE_REPORT = (
    r"udapl's.*dat.conf:9: .*crashes \(DAT 2.0\): [^\n]*crashed.*old \(DAT 1.2\): opens, connects.*"
    r"good \(DAT 2.0\): opens, connects.*lacks: far-1, far-2\n.*TRANSLATION_CACHE=0.*MPI will take good$"
)


@cases(
    "under, arguments, status, pattern",
    [
        ("the whole report", "", "", 0, WHOLE_REPORT),
        ("a misspelt entry", "", "goood", 1, "nearest name is good"),
        ("a misspelt library", "", "misspelt", 1, "cannot open shared object.*nearest library is libdaplsoft.so.2"),
        ("absent hardware", "", "far-1", 1, 'no RDMA port "nodevice0 1"'),
        ("a name of the other version", "", "old", 0, "exists only for DAT 1.2"),
        ("a version that nobody asks for", "", "older", 1, "it is for DAT 1.1"),
        ("the other version's library", "", "mixed", 1, "not for DAT 2.0.*nearest library is libdaplsoft.so.2"),
        ("--rdma does not settle for soft", "", "--rdma good", 1, "opens, connects"),
        ("a job that names a broken entry", "I_MPI_DAPL_PROVIDER=misspelt", "", 1, "take misspelt, which fails"),
        ("settings", "DAPL_ACK_RETRY=9 DAPL_IB_PKY=1", "good", 0, "RETRY=9 is ignored.*nearest name is DAPL_IB_PKEY"),
        ("a low limit", "prlimit --memlock=65536", "good", 0, r"warn  [^\n]*RLIMIT_MEMLOCK\) is 64 KiB.*inside a job"),
        (
            "OFED's stock file",
            f"DAT_OVERRIDE={OFED_CONF}",
            "",
            1,
            r"lacks: [^\n]* more\n.*lines that .datctl conf. prints",
        ),
        ("an empty file", "DAT_OVERRIDE=/dev/null", "", 1, r"/dev/null [^\n]*has no entries"),
        ("a missing file", "DAT_OVERRIDE=/no/such", "", 1, r"cannot read [^\n]*No such file"),
        ("OFED's libdat2", f"LD_LIBRARY_PATH={OFED_LIBS}", "far-1", 1, "OFED's, or one like it"),
        ("no libdat2", "env -u LD_LIBRARY_PATH", "good", 1, "cannot load libdat2.so.2.*export LD_LIBRARY_PATH="),
        ("no colour in a pipe", "", "good | cat", 0, r"^[^\x1b]*$"),
    ],
)
def test_the_doctor(under, arguments, status, pattern):
    says(f"{under} datctl doctor {arguments}", pattern, status)


def test_the_doctor_has_colour_on_a_terminal():
    says("env -u NO_COLOR TERM=xterm script -qec 'datctl doctor good' /dev/null", r"\x1b\[32mok")


def test_the_doctor_on_a_provider_that_hangs(conf):
    conf(entry("hangs", BIN / "libforeign.so", "hang"))
    says("datctl doctor --timeout 2", "hung for 2 s", 1)


def test_the_doctor_on_another_vendors_libdat2(tmp_path):
    run(f"echo 'int dat_ia_openv;' | cc -shared -xc - -o {tmp_path}/libdat2.so.2")
    says(f"LD_LIBRARY_PATH={tmp_path} datctl doctor good", "lacks dats_get_ia_handle", 1)


def test_the_doctor_with_no_unversioned_link(tmp_path):
    run(f"cp {DIST}/lib/{{libdat2.so.2,libdaplsoft.so.2}} {tmp_path}")
    says(f"LD_LIBRARY_PATH={tmp_path} datctl doctor good", "there is no libdat2.so,")


@cases(
    "files, status, pattern",
    [
        ("alike", "a.json a.json", 0, "agree"),
        ("another choice", "a.json a.json b.json", 1, r"MPI takes\n[^\n]*b.json: misspelt\n[^\n]*a.json: good"),
        ("not a report", "a.json dat.conf", 2, "not a report"),
    ],
)
def test_diff(tmp_path, files, status, pattern):
    run(f"datctl doctor --json >{tmp_path}/a.json")
    run(f"I_MPI_DAPL_PROVIDER=misspelt datctl doctor --json >{tmp_path}/b.json", 1)
    says(f"cd {tmp_path} && datctl diff {files}", pattern, status)


@pytest.mark.parametrize("command", ["list", "doctor"])
def test_a_hidden_entry_is_named(conf, command):
    conf(entry("twice"), entry("twice", parameters="tcp"))
    says(f"datctl {command}", r"dat.conf:2: twice is hidden by [^\n]* line 1")


def test_list_says_why_it_is_empty(conf):
    conf(entry("unseen").replace(" default ", " nondefault "))
    says("datctl list", "dat.conf has no entries that programs see: each is nondefault", 1)


def test_list():
    says("datctl list", "old +1.2 +libdaplsoft.so.1")


def test_conf_prints_what_is_listed_with_no_file(env, conf):
    del env["DAT_OVERRIDE"]
    listed = run(f"{BIN}/registry-list")
    expect_line(conf(run("datctl conf")).read_text(), "^ofa-v2-soft u2.0 ")
    assert run(f"{BIN}/registry-list") == listed


def test_ping_with_no_server():
    says("datctl ping 127.0.0.1 --entry good --port 1", "Is .datctl ping --listen. running", 1)


def test_the_demo():
    says("examples/demo", r"checked.*latency +[0-9.]+ us.*bandwidth +\d+ MB/s")


def test_a_job_with_no_dat_conf_prints_nothing_of_ours():
    says(f"env -u DAT_OVERRIDE {ALONE} {JOB}", ONLY_PASSED)


def test_nor_does_one_with_ofeds_stock_file_and_one_entry(conf):
    conf(OFED_CONF.read_text(), entry("good"))
    says(JOB, ONLY_PASSED)


def test_dapl_dbg_type_traces_the_open_the_connect_and_each_call():
    traced = r":SOFT:[0-9a-f]+:[0-9a-f]+: \d+ us.*dat_ia_open.*dat_ep_connect.*dat_ep_post_send"
    says(f"DAPL_DBG_TYPE=0xffff DAT_OVERRIDE={LAB_CONF} {BIN}/dat12-both soft12 soft", traced)


def test_a_job_on_a_misspelt_name_is_told_the_nearest():
    prints(f"env -u DAT_OVERRIDE I_MPI_DAPL_PROVIDER=ofa-v2-sotf {ALONE} {JOB}", "nearest name is ofa-v2-soft", FAILURE)


def test_a_job_with_no_working_entry_is_told_why():
    prints(f"DAT_OVERRIDE={OFED_CONF} {JOB}", "hardware that this node lacks", FAILURE)
