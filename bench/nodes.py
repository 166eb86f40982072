"""Several ranks a host on a slow link, as root and with MPICH: python bench/nodes.py

It checks that `--exchange nodes` gives the iterates of `gather`, that a whole vector crosses the
wire once for each host, and that the model predicts both. It also times a short job's start.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import common
import numpy as np
from hosts import Hosts, hosts
from network import launch, modelled

import detmpi
from detmpi.core.formatting import table

RATE, FEATURES, TOLERANCE, ROUNDING = "10Mbit", 20_000, 0.2, 1e-12
LAYOUTS = (2, 3), (3, 2)  # hosts, and ranks on each
PROBLEM = {"problem": "quadratic", "features": FEATURES, "condition": 3, "force": True}
JOB = PROBLEM | {
    "method": ["lbfgs", "ef21,sketch=top,tau=10000,smoothness=lowrank:1"],
    "exchange": ["gather", "nodes"],
    "target": 1e-2,
}


def vectors_a_round(network: Hosts, ranks: int, out: Path, exchange: str) -> float:
    """Into rank 0's host, by its interface. Two jobs' difference cancels all else."""
    counts = []
    for rounds in 2, 12:
        before = network.counted()
        job = PROBLEM | {"method": "gd", "smoothness": "lowrank:1", "observe_every": 100}
        flags = common.flags(out=out, rounds=rounds, exchange=exchange, **job)
        launch(network, "run", *flags, ranks=ranks)
        counts.append(np.subtract(network.counted(), before))
    return (counts[1] - counts[0])[0] / 10 / (8 * FEATURES)


def check(folder: Path, count: int, per_host: int) -> bool:
    out, ranks, rows, errors, distances = folder / "out.h5", count * per_host, [], [], []
    with hosts(folder, count) as network:
        wire = {way: vectors_a_round(network, ranks, out, way) for way in JOB["exchange"]}
        network.shape(RATE, packets=10)  # with one, a busy machine falls short of the rate
        launch(network, "run", *common.flags(out=out, **JOB), ranks=ranks)
    model = modelled(out, common.flags(latency="50us", bandwidth=RATE))
    with detmpi.read(out) as result:
        for name, run in result.runs.items():
            twin = result.runs[name.replace("nodes", "gather")]["x"]
            apart, seconds = abs(run["x"] - twin).max() / abs(twin).max(), run.attributes["seconds"]
            distances.append(apart)
            errors.append(model[name]["seconds"] / seconds - 1)
            shown = f"{apart:.1g}", f"{seconds:.2f}", f"{errors[-1]:+.0%}"
            rows.append([f"{run.attributes['method']}, {run.attributes['exchange']}", *shown])
    print(f"\n{count} hosts of {per_host} ranks, at {RATE}/s")
    print(table(["run", "x off gather's", "seconds", "model's error"], rows))
    for way, up in wire.items():
        print(f"gd, {way}: {up:.2f} whole vectors a round reach rank 0's host")
    is_predicted, agrees = max(map(abs, errors)) <= TOLERANCE, max(distances) <= ROUNDING
    return is_predicted and agrees and wire["nodes"] < count - 1 + 0.2


def start_seconds(folder: Path, rate: str | None) -> float:
    with hosts(folder) as network:
        if rate:
            network.shape(rate)
        flags = common.flags(out=folder / "out.h5", force=True, problem="quadratic", features=10)
        started = time.perf_counter()
        launch(network, "run", *flags, "--method", "gd", "--rounds", 2, ranks=6)
        return time.perf_counter() - started


def main() -> None:
    if common.TINY or os.geteuid():
        common.skip("it needs root and minutes")
    print(common.hardware())
    with tempfile.TemporaryDirectory() as name:
        met = [check(Path(name), *layout) for layout in LAYOUTS]
        fast, slow = (start_seconds(Path(name), rate) for rate in (None, "1Mbit"))
    print(f"\nA job of 2 rounds on 6 ranks takes {fast:.1f} s, and {slow:.1f} s at 1 Mbit/s")
    if not all(met):
        sys.exit(f"the model is off by over {TOLERANCE:.0%}, or `nodes` strays or sends too much")


if __name__ == "__main__":
    main()
