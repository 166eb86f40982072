"""`detmpi calibrate` beside the Intel MPI Benchmarks, and beside two busy loops.

python bench/calibration.py PATH/IMB-MPI1 [shared] [tcp] [shaped] [busy]

IMB-MPI1 is in Intel's `impi-rt` wheel; install that elsewhere. Here it loads this environment's
MPICH, as detmpi does. `tcp` and `shaped` need root.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import common
import numpy as np
from hosts import OVER_TCP, Hosts, hosts

from detmpi.core.formatting import duration, size, table
from detmpi.store.calibration import fit, read_link

REPEATS, BUSY_TRIES = 3, 20
LARGEST = {"shared": 21, "tcp": 21, "shaped": 17, "busy": 19}  # as powers of 2
RATE = "100mbit"
TIME_COLUMN = {"PingPong": 2, "Bcast": 3}  # of the slower rank, in IMB's table


def launch(network: Hosts | None, *program: object) -> subprocess.CompletedProcess[str]:
    command = ["mpirun", "-n", "2", *map(str, program)]
    environment = os.environ | {"LD_LIBRARY_PATH": f"{sys.prefix}/lib"}
    if network:
        command[1:1] = "-launcher", "rsh", "-launcher-exec", str(network.shell)
        command[1:1] = "-hosts", ",".join(network.names)
        command, environment = network.on(network.names[0], *command), environment | OVER_TCP
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, stdin=subprocess.DEVNULL
    )


def ours(network: Hosts | None, power: int, out: Path) -> tuple[float, float] | None:
    """The latency and the broadcast's bandwidth; None if it refused."""
    options = "--largest", 2**power, "--out", out, "--force"
    done = launch(network, sys.executable, "-m", "detmpi", "calibrate", *options)
    if "no calibration was written" in done.stderr:
        return None
    done.check_returncode()
    link = read_link(out)
    return link.latency, link.downlink


def theirs(network: Hosts | None, power: int, imb: str, benchmark: str) -> tuple[float, float]:
    """The same line, through a benchmark's one-way times at the same sizes."""
    megabytes = 2**power * 16 // 10**6  # for each size
    done = launch(network, imb, "-msglog", f"3:{power}", "-iter", f"1000,{megabytes}", benchmark)
    done.check_returncode()
    rows = [line.split() for line in done.stdout.splitlines() if line.strip()[:1].isdecimal()]
    columns = np.array(rows, float)[1::2].T
    line = fit(columns[0], columns[TIME_COLUMN[benchmark]] / 1e6)
    return line.fixed, 1 / line.per_byte


def compare(link: str, imb: str, folder: Path) -> list[str]:
    with ExitStack() as stack:
        network = None if link == "shared" else stack.enter_context(hosts(folder))
        if network and link == "shaped":
            network.shape(RATE)
        power, tries = LARGEST[link], []
        for _ in range(REPEATS):
            if own := ours(network, power, folder / "c.h5"):
                tries.append([own, *(theirs(network, power, imb, name) for name in TIME_COLUMN)])
    if not tries:
        sys.exit("calibrate refused every time: this machine is not idle")
    (latency, ping_pong, _), (bandwidth, *others) = np.median(tries, axis=0).T
    return [
        link,
        duration(latency),
        f"{duration(ping_pong)} ({latency / ping_pong - 1:+.0%})",
        f"{size(bandwidth)}/s",
        *(f"{size(other)}/s ({bandwidth / other - 1:+.0%})" for other in others),
    ]


def beside_busy_loops(folder: Path) -> None:
    with ExitStack() as stack:
        for _ in range(2):
            loop = subprocess.Popen([sys.executable, "-c", "while 1: 0"], start_new_session=True)
            stack.callback(stack.enter_context(loop).kill)
        tries = [ours(None, LARGEST["busy"], folder / "c.h5") for _ in range(BUSY_TRIES)]
    print(f"Beside two busy loops, {tries.count(None)} of {BUSY_TRIES} tries were refused.")
    for latency, bandwidth in filter(None, tries):
        print(f"{duration(latency)}, {size(bandwidth)}/s")


def main() -> None:
    if common.TINY:
        with tempfile.TemporaryDirectory() as folder:
            print(ours(None, 13, Path(folder, "c.h5")))
        common.skip("only our own side ran; the rest needs IMB-MPI1, root and idle cores")
    imb, *parts = sys.argv[1:]
    parts = parts or list(LARGEST)
    with tempfile.TemporaryDirectory() as folder:
        if rows := [compare(link, imb, Path(folder)) for link in parts if link != "busy"]:
            print(table(["link", "latency", "PingPong", "bandwidth", *TIME_COLUMN], rows))
        if "busy" in parts:
            beside_busy_loops(Path(folder))


if __name__ == "__main__":
    main()
