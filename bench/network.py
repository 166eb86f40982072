"""Two hosts and a slow link, as root and with MPICH: python bench/network.py [PIECE ...]

`counters` checks the byte counters against the interface. The others test the what-if model, which
gets the link's figures and a run on shared memory, against the same run over the link.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import common
from hosts import OVER_TCP, Hosts, hosts

import detmpi
from detmpi.core.formatting import size, table

RATES, DELAY_MS, TOLERANCE = {"slow": "10Mbit", "delayed": "100Mbit"}, 5, 0.25
# MPICH would otherwise send half of each large reduction, here observation's, away from the server.
TREE = {"MPIR_CVAR_REDUCE_INTRA_ALGORITHM": "binomial"}
TWO_WAY = "det-dasha,whiten=True,sketch=dither:4,downlink=dither:4,smoothness=narrow"
MIXED = {
    "data": "a9a",
    "clients": 64,
    "reg": 0.1,
    "target": 1e-6,
    "method": [
        *("gd", "det-gd", "det-marina", TWO_WAY, "lbfgs", "det-qn"),
        *("det-gd,exchange=reduce", "det-dasha,exchange=relay", "det-dasha,exchange=peers"),
        "det-marina,participation=0.5",
    ],
}
WIDE = {
    "problem": "quadratic",
    "features": 3000,
    "condition": 3,
    "target": 1e-6,
    "method": ["gd", "gd,exchange=reduce", "gd,exchange=peers", "marina", "gd,downlink=dither:6"],
}
LOW_RANK = {
    "data": "a1a",
    "target": 1e-6,
    "rule": "theorem",
    "smoothness": "lowrank:4",
    "method": "det-marina",
    "clients": [4, 16],
}
# The link, its packets' bytes, and the job. A shaper lets one packet through at once, so small
# messages need small packets, or the two directions overlap as on no real link.
PIECES = {
    "slow": ("slow", 256, MIXED),
    "slow-wide": ("slow", 1500, WIDE),
    "delayed": ("delayed", 1500, MIXED),
    "delayed-lowrank": ("delayed", 1500, LOW_RANK),
}
HOP = """
import time
from mpi4py.MPI import COMM_WORLD as world
world.Barrier()
started, trips = time.perf_counter(), 150
for _ in range(trips):
    world.bcast(world.gather(0))
if world.rank == 0:
    print((time.perf_counter() - started) / trips / 2)
"""


def launch(network: Hosts, *arguments: object, ranks: int = 2) -> str:
    return on_hosts(network, "-m", "detmpi", *arguments, ranks=ranks)


def on_hosts(network: Hosts, *arguments: object, ranks: int = 2) -> str:
    spread = "-launcher", "rsh", "-launcher-exec", network.shell, "-hosts", ",".join(network.names)
    command = "mpirun", *spread, "-n", ranks, "-ppn", ranks // len(network.names)
    command += sys.executable, *arguments
    return subprocess.check_output(
        network.on(network.names[0], *command),
        env=os.environ | OVER_TCP | TREE,
        text=True,
        stdin=subprocess.DEVNULL,
    )


@contextmanager
def linked(folder: Path, kind: str, packet: int) -> Iterator[Hosts]:
    with hosts(folder) as network:
        network.shape(RATES[kind], packet)
        with network.delayed(DELAY_MS) if kind == "delayed" else nullcontext():
            yield network


def counters(network: Hosts, out: Path, tau: int) -> list[float]:
    """Up and down, ours and the interface's: the difference of two jobs, which cancels set-up."""
    totals = []
    for rounds in 2, 12:
        before = network.counted()
        options = {"problem": "quadratic", "features": 10_000, "clients": 8, "tau": tau}
        flags = common.flags(out=out, force=True, method="dasha", rounds=rounds, **options)
        launch(network, "run", *flags, "--smoothness", "lowrank:1", "--condition", 1)
        with detmpi.read(out) as result:
            run = result.runs["dasha"]
            ours = (
                run["bytes/uplink"][1].sum() + run["observation/uplink"][1],
                run["bytes/downlink"][1].sum(),
            )
        totals.append(
            [*ours, *(now - then for now, then in zip(network.counted(), before, strict=True))]
        )
    return [long - short for short, long in zip(*totals, strict=True)]


def check_counters(network: Hosts, out: Path) -> None:
    """Each direction by itself, since one carries the other's acknowledgements."""
    up, _, received, _ = counters(network, out, 5000)
    _, down, _, sent = counters(network, out, 1)
    rows = []
    for way, ours, seen in ("up, with observation", up, received), ("down", down, sent):
        if seen < ours:
            sys.exit(f"the link carried {size(seen)} of {size(ours)}: MPI found another way")
        rows.append([way, size(ours), size(seen), f"{seen / ours:.3f}"])
    print(table(["direction", "counters", "interface", "ratio"], rows))


def modelled(local: Path, link: list[object]) -> dict[str, dict]:
    """The model's row for each run."""
    _, report = common.timed(1, "-m", "detmpi", "report", local, "--json", *link)
    found = {}
    for contest in json.loads(report)["contests"]:
        rows = {row["label"]: row for row in contest["modelled"]}
        found |= {entry["runs"][0]["name"]: rows[entry["label"]] for entry in contest["entries"]}
    return found


def check_model(network: Hosts, folder: Path, kind: str, options: dict) -> bool:
    calibration, local, remote = (folder / f"{name}.h5" for name in ("link", "local", "remote"))
    if kind == "delayed":  # the delaying programs share the ranks' cores, so calibrate may refuse
        hop = float(on_hosts(network, "-c", HOP))
        print(f"a hop takes {1e3 * hop:.2f} ms")
        link = common.flags(latency=f"{hop:.6f}s", bandwidth=RATES[kind])
    else:
        print(launch(network, "calibrate", "--out", calibration, "--largest", 2**19))
        link = common.flags(calibration=calibration)
    options = {"rounds": 5000} | options
    common.run(2, local, **options)
    launch(network, "run", *common.flags(out=remote, **options))
    model, rows, errors = modelled(local, link), [], []
    with detmpi.read(remote) as result:
        for name, run in result.runs.items():
            rounds, setup = run.attributes["seconds"], run["setup/seconds"].max()
            errors.append(model[name]["seconds_with_setup"] / (rounds + setup) - 1)
            counts = run.rounds, run["setup/round_trips"]
            of_rounds = model[name]["seconds"] / rounds - 1
            shown = f"{rounds:.3f}", f"{setup:.3f}", f"{of_rounds:+.0%}", f"{errors[-1]:+.0%}"
            rows.append([name, *map(str, counts), *shown])
    header = "run", "rounds", "set-up trips", "seconds", "set-up", "model's error", "with set-up"
    print(table(list(header), rows))
    return max(map(abs, errors)) <= TOLERANCE


def model_alone() -> None:
    """What can be tried without a link."""
    with tempfile.TemporaryDirectory() as folder:
        local, smaller = Path(folder, "local.h5"), {"data": "a1a", "clients": 4, "target": 0.5}
        common.run(2, local, **MIXED | smaller)
        model = modelled(local, common.flags(latency="1ms", bandwidth=RATES["slow"]))
    print({name: row["seconds_with_setup"] for name, row in model.items()})


def main(pieces: list[str]) -> None:
    if unknown := set(pieces) - {"counters", *PIECES}:
        sys.exit(f"no piece {unknown.pop()}; choose among counters, {', '.join(PIECES)}")
    common.need_data("a1a", "a9a")
    if common.TINY:
        model_alone()
        common.skip("only the model ran; the link needs root and minutes")
    if os.geteuid():
        common.skip("it needs root")
    print(common.hardware())
    missed = []
    for piece in pieces:
        kind, packet, options = PIECES.get(piece, ("slow", 1500, None))
        print(f"\n{piece}", flush=True)
        with tempfile.TemporaryDirectory() as name, linked(Path(name), kind, packet) as network:
            if options is None:
                check_counters(network, Path(name, "out.h5"))
            elif not check_model(network, Path(name), kind, options):
                missed.append(piece)
    if missed:
        sys.exit(f"the model is off by more than {TOLERANCE:.0%} in {', '.join(missed)}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["counters", *PIECES])
