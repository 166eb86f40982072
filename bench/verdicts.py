"""Does `detmpi compare` tell faults from noise? On 2 idle cores: python bench/verdicts.py [TRIALS]

Each trial runs a job, the same job again, and the job with each of three planted faults. The goal
is no false alarm, and each fault caught and named in 19 of 20 trials. The work is arithmetic and
not sleep, so that it meets the machine's noise. Nothing is passed to `compare` but the two files.
"""

import io
import os
import random
import re
import statistics
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import common
import numpy as np

import detmpi
from detmpi.cli.main import main
from detmpi.core.formatting import table

TRIALS, REPEATS, ROUNDS = common.sized((20, 10, 100), (1, 3, 4))
PASSES = 40  # over a matrix, in one gradient
STALL, STALL_CHANCE = 0.015, 0.15  # seconds, on one client in random rounds
SETUP = 0.6  # seconds more, in making the objective
# What the verdict must say of each fault.
FAULTS = {
    "none": None,
    "25% more work": r"^gd +[\d.]+ times slower",
    "stalls": r"^gd +[\d.]+ times slower",
    "slower set-up": r"set-up .*slower",
}


class Planted:
    dimension, smoothness, start = 400, 1.0, np.ones(400)

    def __init__(self, client: object) -> None:
        fault = os.environ["PLANTED_FAULT"]
        self._matrix = np.eye(self.dimension)
        self._passes = PASSES * 5 // 4 if fault == "25% more work" else PASSES
        self._stall_chance = STALL_CHANCE * (fault == "stalls" and client.index == 1)
        time.sleep(SETUP * (fault == "slower set-up"))

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        for _ in range(self._passes):
            gradient = self._matrix @ x
        if random.random() < self._stall_chance:
            time.sleep(STALL)
        return x @ gradient / 2, gradient


def job(out: Path, fault: str) -> float:
    """Its median repeat's seconds."""
    os.environ["PLANTED_FAULT"] = fault
    options = {"rounds": ROUNDS, "repeats": REPEATS, "observe_every": ROUNDS}
    common.run(2, out, problem="verdicts:Planted", method="gd", step_multiplier=0.01, **options)
    with detmpi.read(out) as result:
        return statistics.median(run.table()["seconds"][-1] for run in result.runs.values())


def compare(old: Path, new: Path) -> tuple[int, str]:
    with redirect_stdout(io.StringIO()) as text:
        return main(["compare", str(old), str(new)]), text.getvalue()


def count(folder: Path, trials: int) -> bool:
    old, new = folder / "old.h5", folder / "new.h5"
    right, ratios = dict.fromkeys(FAULTS, 0), {fault: [] for fault in FAULTS}
    for _ in range(trials):
        before = job(old, "none")
        for fault in random.sample(list(FAULTS), len(FAULTS)):  # so that none is always nearest
            ratios[fault].append(job(new, fault) / before)
            (status, text), named = compare(old, new), FAULTS[fault]
            if (status == 1 and re.search(named, text, re.MULTILINE)) if named else status == 0:
                right[fault] += 1
            else:
                print(f"wrong on the fault {fault!r}:\n{text}\n", file=sys.stderr)
    rows = [
        [
            fault,
            f"{right[fault]} of {trials}",
            *(f"{ratio:.2f}" for ratio in np.percentile(ratios[fault], [0, 50, 100])),
        ]
        for fault in FAULTS
    ]
    print(table(["fault", "right verdicts", "new/old, least", "median", "most"], rows))
    return right["none"] == trials and 20 * min(right.values()) >= 19 * trials


if __name__ == "__main__":
    os.chdir(common.BENCH)  # where the ranks find Planted
    print(f"{common.hardware()}; {REPEATS} repeats of {ROUNDS} rounds on 2 ranks")
    with tempfile.TemporaryDirectory() as folder:
        if not count(Path(folder), int(sys.argv[1]) if sys.argv[1:] else TRIALS):
            common.miss("compare gave a false alarm, or missed a fault")
