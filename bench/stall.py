"""Are the timings true, and what does --sync cost? On 2 ranks: python bench/stall.py

Gradients take 10 ms, and one client stalls for 40 ms more in every third round.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import common
import numpy as np

from detmpi.core.formatting import duration, table

USUAL, STALL = 0.01, 0.04
ROUNDS = common.sized(150, 12)


class Stalling:
    dimension, lower_bound, start, smoothness = 5, 0.0, np.ones(5), 50 * np.eye(5)

    def __init__(self, client: object) -> None:
        self._stalls, self._calls = client.index == 1, 0

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        self._calls += 1
        time.sleep(USUAL + STALL * (self._stalls and self._calls % 3 == 0))
        return x @ x / 2, x.copy()


def entries(out: Path, **options: object) -> dict[str, dict]:
    common.run(2, out, **options)
    command = [sys.executable, "-m", "detmpi", "report", "--json", out]
    [contest] = json.loads(subprocess.check_output(command))["contests"]
    return {entry["runs"][0]["name"].partition(",repeat")[0]: entry for entry in contest["entries"]}


def stalls(out: Path) -> bool:
    methods, rows = ["gd", "dasha", "gd,sync", "dasha,sync"], []
    for name, entry in entries(
        out, problem="stall:Stalling", method=methods, rounds=ROUNDS
    ).items():
        phases, [run] = entry["phase_seconds"], entry["runs"]
        median, share = entry["round_seconds"]["median"], run["timed_seconds"] / run["wall_seconds"]
        transfer, blamed = (
            phases["uplink"] + phases["downlink"],
            run["imbalance"]["ranks"][0]["rank"],
        )
        sound = median < 1.2 * USUAL and share > 0.98 and blamed == 1
        sound &= "sync" not in name or transfer < phases["wait"] / 20
        times = map(duration, (median, transfer, phases["wait"]))
        rows.append([name, "ok" if sound else "WRONG", *times, f"{share:.1%}", str(blamed)])
    print(table(["run", "", "median round", "transfer", "wait", "of the loop", "blamed"], rows, 2))
    return all(row[1] == "ok" for row in rows)


def cost_of_sync(out: Path) -> None:
    rows = []
    for rows_of_data in common.sized([1_000, 30_000], [100]):
        options = {"data": f"synthetic:{rows_of_data}", "rounds": 20 * ROUNDS, "repeats": 3}
        found = entries(out, method=["det-dasha", "det-dasha,sync"], **options)
        plain, synced = (found[name]["round_seconds"]["median"] for name in sorted(found))
        rows.append([f"{rows_of_data:,}", duration(plain), duration(synced)])
    print(table(["rows", "median round", "with --sync"], rows, 0))


if __name__ == "__main__":
    os.chdir(common.BENCH)  # where the ranks find Stalling
    print(common.hardware())
    with tempfile.TemporaryDirectory() as folder:
        sound = stalls(Path(folder, "out.h5"))
        cost_of_sync(Path(folder, "out.h5"))
    if not sound:
        common.miss("the timings are wrong")
