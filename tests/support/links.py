"""Where the ranks of checked traffic run, and the links between them that can be spoiled.

Odd ranks run on the far host. A fault is `cut`, which loses every packet and tells nobody; `down`, of which the near host
knows; `lose` or `reorder`, in percent; or `delay`, in milliseconds. Of two rails, the second is the link that misbehaves.
A rail can also be `slow`, in kbit/s; short of `mtu`, in bytes; or `one-way`, when it loses all that the near host sends.
"""

import os
import re
import socket
import subprocess
import tempfile
from pathlib import Path

from commands import BIN, LAB_CONF, VERBS_CONF, ask, entry, run


class OneHost:
    # Words that run a command on the far host, and that start an MPI job across both.
    far = ""
    # Seconds between looks at the jobs.
    pause = 0.05

    def __init__(self, folder):
        # Both hosts see it.
        self.folder = folder

    def signal(self, name, pids, is_far):
        return subprocess.run(["bash", "-c", f"kill -{name} {' '.join(map(str, pids))}"], check=False).returncode == 0

    def are_stopped(self, pids, is_far):
        return all(Path(f"/proc/{pid}/stat").read_text().split()[2] == "T" for pid in pids)

    def close(self):
        pass


class Cable:
    """A process between two TUN devices, one on each host of tests/lab/two-hosts."""

    def __init__(self, number, seed):
        self.device = f"cable{number}"
        self.subnet = f"10.78.{number}.0/24"
        command = [BIN / "cable", self.device, f"far{number}", str(seed)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.order("count")
        run(f"""set -e
            ip link set far{number} netns far
            ip address add 10.78.{number}.1/24 dev {self.device}
            ip link set {self.device} mtu 9000 up
            ip -n far address add 10.78.{number}.2/24 dev far{number}
            ip -n far link set far{number} mtu 9000 up""")

    def order(self, words):
        print(words, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, "the cable is gone"
        return answer

    def spoil(self, fault, amount=0):
        orders = {
            "cut": "set 100 0 0",
            "down": "set 0 0 0",
            "lose": f"set {amount} 0 0",
            "delay": f"set 0 {amount} 0",
            "reorder": f"set 0 2 {amount}",
            "slow": f"limit {amount} 10000 10000",
            "mtu": f"limit 0 {amount} {amount}",
            "one-way": "limit 0 0 10000",
        }
        self.order(orders[fault])
        if fault == "down":
            run(f"ip link set {self.device} down")

    def has_bitten(self):
        """Whether a packet has met the last fault, mended or not."""
        return int(self.order("count")) > 0

    def mend(self):
        self.order("mend")
        run(f"ip link set {self.device} up")


class Namespaces(OneHost):
    """The entry `rails` has both cables, and the entry `cable` the second."""

    far = "ip netns exec far"
    faults = ("cut", "down", "lose", "delay", "reorder")
    # What the first rail may suffer, with the range of each amount.
    sicknesses = (("lose", 1, 50), ("slow", 100, 10_000), ("mtu", 200, 8000), ("one-way", 0, 0))

    def __init__(self, folder, seed=1):
        super().__init__(folder)
        # With small buffers, a stopped peer's window soon closes.
        for host in ("", self.far):
            run(f"{host} sh -c 'echo 4096 65536 262144 >/proc/sys/net/ipv4/tcp_rmem'")
        self.rails = [Cable(2, seed), Cable(1, seed)]
        self.link = self.rails[1]
        self.conf = folder / "dat.conf"
        self.conf.write_text(LAB_CONF.read_text())
        self.add_entries(
            entry("cable", parameters=self.link.subnet),
            entry("rails", parameters=", ".join(rail.subnet for rail in self.rails)),
        )
        os.environ["DAT_OVERRIDE"] = str(self.conf)

    def add_entries(self, *lines):
        with self.conf.open("a") as file:
            print(*lines, sep="\n", file=file)

    def mpi_across(self, ranks):
        return f"""impi run -n {ranks} sh -c '[ $((PMI_RANK % 2)) = 0 ] || exec {self.far} "$@"; exec "$@"' -"""

    def close(self):
        for rail in self.rails:
            rail.process.kill()
            rail.process.communicate()


class GuestRail:
    """A cable between the guests. Meanwhile lab2 may be out of reach, so these faults act on this guest alone."""

    def __init__(self, device, shape):
        self.device = device
        self.shape = shape

    def count(self):
        """The packets that netem has dropped or, on a slow link, sent."""
        return sum(map(int, re.findall(self.counter, ask(f"tc -s qdisc show dev {self.device}"))))

    def spoil(self, fault, amount=0):
        self.counter = r"(\d+) pkt" if fault == "slow" else r"dropped (\d+)"
        if fault == "down":
            run(f"ip link set {self.device} down")
        else:
            self.shape({"cut": "loss 100%", "lose": f"loss {amount}%", "slow": f"rate {amount}kbit"}[fault])
        self.count_before = self.count()

    def has_bitten(self):
        return self.count() > self.count_before

    def mend(self):
        run(f"ip link set {self.device} up")
        self.shape("")


def tc(*lines):
    """A command line that does all of these in one process."""
    return "/usr/sbin/tc -batch - <<<$'" + r"\n".join(lines) + "'"


def shaping(options="", for_requests=""):
    """Changes what a guest sends on the second cable. With a rate, netem keeps the order even when a delay ends."""
    change = "qdisc change dev rdma1 parent 1:{} netem limit 100000 rate 100gbit {}"
    return tc(change.format(1, f"{options} {for_requests}"), change.format(2, options))


class GuestLink:
    """The second cable, spoiled by netem on both guests."""

    def __init__(self, on_both):
        self.on_both = on_both

    def count(self):
        return int(re.search(rf"{self.counter} (\d+)", ask("tc -s qdisc show dev rdma1 parent 1:1"))[1])

    def spoil(self, fault, amount=0):
        self.counter, *options = {
            "cut": ("dropped", "loss 100%"),
            "lose": ("dropped", f"loss {amount}%"),
            "delay": ("Sent", f"delay {amount}ms"),
            "reorder": ("requeues", "delay 5ms", f"reorder {amount}%"),
        }[fault]
        self.count_before = self.count()
        # A cut one way stops all traffic too, and a busy lab2 cannot make it last too long.
        (run if fault == "cut" else self.on_both)(shaping(*options))

    def has_bitten(self):
        return self.count() > self.count_before

    def mend(self):
        self.on_both(shaping())


class Guests(OneHost):
    """The first cable carries mpiexec and our commands."""

    far = "on-lab2"
    pause = 0.25
    # `down` would end Soft-RoCE's connection manager for good.
    faults = ("cut", "lose", "delay", "reorder")
    sicknesses = (("lose", 1, 20), ("slow", 100, 2000))

    def __init__(self):
        super().__init__(Path(tempfile.mkdtemp(dir="/run/job")))
        # Sending again every 0.64 ms to a receiver that is late would use up an emulated processor.
        os.environ.update(DAT_OVERRIDE=str(VERBS_CONF), DAPL_SCM_NETDEV="rdma1", DAPL_RNR_TIMER="24")
        # This is the shell that on-lab2 gets. A new one for each signal is too slow.
        self.lab2 = socket.create_connection(("192.0.2.2", 514)).makefile("rw")
        # Soft-RoCE fails when an acknowledgement comes amid a later read's response (docs/rdma.md). So responses have a
        # queue of their own, which keeps its order. The queues stay from start to end, since a packet that is sent while
        # one is swapped is fatal to Soft-RoCE's queue pair.
        response = (
            "filter add dev rdma1 parent 1: protocol ip u32 match ip dport 4791 0xffff match u8 {} at 28 flowid 1:2"
        )
        self.on_both(
            tc(
                "qdisc add dev rdma1 root handle 1: prio bands 2 priomap" + " 0" * 16,
                *(f"qdisc add dev rdma1 parent 1:{band} netem limit 100000 rate 100gbit" for band in (1, 2)),
                *map(response.format, ["0x0d 0xff", "0x0e 0xfe", "0x10 0xfe", "0x12 0xff"]),
            )
        )
        run("tc qdisc add dev rdma0 root netem limit 100000")
        self.link = GuestLink(self.on_both)
        # netem keeps its last rate unless it is given another.
        plain = "tc qdisc change dev rdma0 root netem limit 100000"
        self.rails = [
            GuestRail(
                "rdma0", lambda options: run(f"{plain} {options if 'rate' in options else f'rate 100gbit {options}'}")
            ),
            GuestRail("rdma1", lambda options: run(shaping(options))),
        ]

    def block_roce(self):
        """This guest's RoCE packets on the second cable are lost from now on, and all others pass."""
        run(
            tc(
                "filter add dev rdma1 parent 1: protocol ip u32 match ip dport 4791 0xffff flowid 1:2",
                "qdisc change dev rdma1 parent 1:2 netem limit 100000 loss 100%",
            )
        )

    def there(self, command):
        print(f"{{ {command}; }} &>/dev/null; echo $?", file=self.lab2, flush=True)
        return self.lab2.readline() == "0\n"

    def on_both(self, command):
        run(command)
        assert self.there(command), f"{command} failed on lab2"

    def mpi_across(self, ranks):
        return f"impi run2 -n {ranks}"

    def signal(self, name, pids, is_far):
        return self.there(f"kill -{name} {' '.join(map(str, pids))}") if is_far else super().signal(name, pids, False)

    def are_stopped(self, pids, is_far):
        tests = (f"read -ra it </proc/{pid}/stat && [[ ${{it[2]}} == T ]]" for pid in pids)
        return self.there(" && ".join(tests)) if is_far else super().are_stopped(pids, False)

    def close(self):
        run("ip link set rdma0 up && ip link set rdma1 up && tc qdisc del dev rdma0 root")
        self.on_both("/usr/sbin/tc qdisc del dev rdma1 root")
        self.lab2.close()
