"""Our dapltest and dtest family, as servers and clients."""

from commands import Process, prints


def serve(command, ready="Accepting"):
    server = Process(f"stdbuf -oL {command}")
    server.wait_for(ready)
    return server


def both_pass(server, client):
    """The server is given no options, since it follows the client's."""
    process = serve(server)
    prints(client, "PASSED|Test Complete")
    process.finish()


# What OFED's own uses of these programs leave out.
OTHER_MODES = [
    "dtest -a -D -b 70000 -B 4",
    "dtest -w -u -S 7 -B 300 -t",
    "dtestx -p -b 5000",
    "dtestsrq -c 5 -B 4",
]
FEATURES = ["hwconn", "endpoint", "pz", "mem", "queryinfo"]


def mode_passes(entry, address, mode):
    both_pass(f"{mode.split()[0]} -P {entry}", f"{mode} -P {entry} -h {address}")


def dapltest_serves_several_clients(entry, address, folder):
    """One server serves them all, two of them at once, and then quits."""
    server = serve(f"dapltest -D {entry}", "Ready")
    script = folder / "script"
    script.write_text(f"-D {entry} -s {address} -T T -i 9 -V -Q # from a file\nserver RW 70001 2 client RR 1\n")
    first = Process(f"dapltest -f {script}")
    prints(f"dapltest -D {entry} -s {address} -T F -f connmgt -i 5", "case1.*PASSED")
    assert "Total WQE" in first.finish(), "the client with a script printed no figures"
    prints(f"dapltest -D {entry} -s {address} -T Q", "End of Work")
    server.finish()
