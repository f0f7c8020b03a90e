"""OFED's own test programs, or ours of the same names, as judged pairs of a server and a client.

These programs often exit with 0 after a failure. So a side passes only if it exits with 0, prints its closing line and
prints no complaint. They use fixed ports, so only one pair can run at a time on a host.
"""

import os
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

from commands import ANY_STATUS, CACHE, OFED_LIBS, Process, end_all, eventually

THEIR_PROGRAMS = CACHE / "ofed/usr/bin"
COMPLAINT = (
    r".*(\bERR|[Ee]rror|FAILED|[Ff]ail(ed|ure|s)?\b|unexpected|wrong |bad |Warning|mismatch|Could not|Couldn.t).*"
)
SECONDS = 60

# The arguments of the client. A dapltest server needs none, and the others take the same.
PAIRS = {
    "dapltest-quit": "dapltest -T Q",
    "dapltest-send": "dapltest -T T -i 100 -V client SR 4096 server SR 4096",
    "dapltest-mixed": "dapltest -T T -i 50 -V client RW 4096 1 server RW 2048 4 server RR 1024 1 client RR 2048 1 "
    "client SR 1024 3 -f server SR 256 3 -f",
    "dapltest-poll": "dapltest -T T -i 20 -P client RW 4096 1 server RR 1024 1 client SR 256 -f server SR 256 -f",
    "dapltest-threads": "dapltest -T T -i 20 -t 2 -w 4 -V client SR 8192 3 server SR 8192 3",
    "dapltest-rsp": "dapltest -T T -i 20 -r client SR 256 server SR 256",
    "dapltest-perf-write": "dapltest -T P -i 200 -p 8 -m b RW 4096 2",
    "dapltest-perf-read": "dapltest -T P -i 200 -p 4 -m b RR 4096 1",
    "dapltest-perf-poll": "dapltest -T P -i 200 -p 1 -m p RW 4 1",
    "dtest": "dtest -b 4096",
    "dtest-poll": "dtest -b 4096 -p",
    "dtest-cno": "dtest -b 4096 -c",
    "dtest-write": "dtest -b 65536 -w -B 100",
    "dtest-pingpong": "dtest -b 512 -D -B 50",
    "dtestcm": "dtestcm -c 50 -b 10 -w",
    "dtestcm-poll": "dtestcm -c 20 -b 1",
    "dtestcm-listeners": "dtestcm -c 20 -b 5 -w -m",
    "dtestx": "dtestx",
    # One connection: on Soft-RoCE a freed endpoint's asynchronous event comes twice, which derails the next.
    "dtestsrq": "dtestsrq -c 1 -B 8 -t 5 -b 1024",
    "dtestsrq-off": "dtestsrq -c 4 -B 4 -t 3 -b 1024 -S 0",
}
# These have one side only.
LIMITS = {
    f"dapltest-limit-{kind}": f"dapltest -T L -m 16 limit_{kind}"
    for kind in ["ia", "pz", "cno", "evd", "ep", "rsp", "psp", "lmr", "rpost"]
}
# OFED's cma has no datagrams, its scm needs ofed-grh.so for them, and its dtestx crashes as it frees its address handles.
DATAGRAMS = {"dtestcm-ud": "dtestcm -c 10 -b 5 -w -u", "dtestx-ud": "dtestx -u", "dtestx-ud-many": "dtestx -U 2 -m"}
USUAL = PAIRS | LIMITS
ALL = USUAL | DATAGRAMS

CLOSING_LINES = {
    "dtest": "Test Complete. PASSED",
    "dtestcm": "Connection Test Complete",
    "dtestx": "IB extension test - .* PASSED",
    "dtestsrq": "SRQ Test Complete",
    "Q": "End of Work",
    # A run that takes less than dapltest's millisecond ends with the second in place of its figures.
    "T": "Total WQE|Test completed successfully",
    "P": "Total Data",
    "L": "(?m)^LimitTest: .*: 16$",
}

# Races within OFED's programs, by the program and the failure that each ends in. They alone earn another try.
RACES = {
    # The server counts events without reading their kind, so it trips when the first disconnect overtakes the last
    # establishment. It frees that endpoint early, and then complains of its disconnect or waits for it for ever.
    "dtestcm": "the server said: .*disconnect_eps: DAT_INVALID_HANDLE|the server still runs.*CONNECTED on Server",
    # The client disconnects once it has the last reply, and that can overtake the device's acknowledgement.
    "dtestsrq": "the server said: .*DTO REQ size (0|1024), status 1$",
    # The server of a performance test does the same once it has the closing message.
    "dapltest": "the client said: .*Client_Sync_Send-reaping DTO problem.*, though the server has that message$",
}


class Failure(AssertionError):
    pass


class Side(Process):
    def __init__(self, name, command):
        super().__init__(command)
        self.name = name

    def last_words(self):
        return (self.output.strip().splitlines() or [""])[-1]

    def check_complaints(self):
        if complaint := re.search(COMPLAINT, self.output):
            raise Failure(f"the {self.name} said: {complaint[0]}")

    def judge(self, closing_line):
        try:
            output = self.finish(ANY_STATUS, SECONDS)
        except AssertionError:
            raise Failure(f"the {self.name} still runs after {SECONDS} s: {self.last_words()}") from None
        self.check_complaints()
        if self.status != 0:
            raise Failure(f"the {self.name} exited with {self.status} after: {self.last_words()}")
        if not re.search(closing_line, output):
            raise Failure(f"the {self.name} never printed {closing_line!r}")

    def has_side_channel(self):
        """The dtest family trades addresses over TCP port 15828 before it connects through DAT."""
        assert self.status is None, f"the server got no further than: {self.last_words()}"
        tables = "".join(table.read_text() for table in Path("/proc/net").glob("tcp*"))
        return re.search(r":3DD4 \S+ 0A ", tables)


@dataclass
class Suite:
    entry: str
    # This machine's own, as the entry's provider listens on it.
    address: str = "127.0.0.1"
    programs: Path = THEIR_PROGRAMS
    # The side that runs on OFED's libraries, if any.
    on_ofed: str = ""
    # Words before each command.
    under: str = ""

    def start(self, side, arguments):
        libraries = OFED_LIBS if side == self.on_ofed else os.environ["LD_LIBRARY_PATH"]
        return Side(side, f"LD_LIBRARY_PATH={libraries} {self.under} stdbuf -oL {self.programs}/{arguments}")

    def run_dapltest(self, kind, arguments):
        if kind == "L":
            return self.start("client", f"dapltest -T L -D {self.entry} {arguments}").judge(CLOSING_LINES[kind])
        server = self.start("server", f"dapltest -T S -D {self.entry}")
        server.wait_for("Service Point Ready")
        client = self.start("client", f"dapltest -T {kind} -D {self.entry} -s {self.address} {arguments}")
        try:
            client.judge(CLOSING_LINES[kind])
        except Failure as failure:
            if kind != "P" or "Client_Sync_Send" not in str(failure):
                raise
            server.wait_for("Finished performance test")
            server.check_complaints()
            raise Failure(f"{failure}, though the server has that message") from None
        if kind == "Q":
            return server.judge("Exiting")
        # After any other client the server must live on.
        server.wait_for("Finished")
        return server.check_complaints()

    def run_once(self, command):
        program, _, arguments = command.partition(" ")
        if program == "dapltest":
            return self.run_dapltest(arguments[3], arguments[4:])
        server = self.start("server", f"{program} -P {self.entry} {arguments}")
        if program == "dtestsrq":
            server.wait_for("Accepting")
        else:
            eventually("the server listened", server.has_side_channel)
        role = "-c" if program == "dtestx" else ""
        client = self.start("client", f"{program} -P {self.entry} {role} -h {self.address} {arguments}")
        client.judge(CLOSING_LINES[program])
        return server.judge(CLOSING_LINES[program])

    def is_ofeds_own(self, command, failure):
        if self.programs != THEIR_PROGRAMS:
            return False
        # In a mixed pair, the side that runs nothing but OFED's code now and then dies of SIGSEGV.
        has_crashed = self.on_ofed and failure.startswith(f"the {self.on_ofed} exited with 139")
        race = RACES.get(command.split()[0])
        return bool(has_crashed or (race and re.search(race, failure)))

    def run(self, name):
        for _ in range(2):
            try:
                return self.run_once(ALL[name])
            except Failure as failure:
                if not self.is_ofeds_own(ALL[name], str(failure)):
                    raise
                warnings.warn(f"{name} on {self.entry} runs again, since {failure}", stacklevel=1)
                end_all()
        return self.run_once(ALL[name])
