"""A round and a short job, beside another detmpi: python bench/versions.py OTHER_PYTHON [REPEATS]

OTHER_PYTHON has that detmpi, and its mpirun beside it. The two take turns, on 2 ranks.
"""

import sys
import tempfile
from pathlib import Path

import common
import numpy as np

import detmpi
from detmpi.core.formatting import table

METHODS = ["gd", "det-marina", "det-dasha", "fedavg", "lbfgs", "det-qn"]
ROUNDS = {
    "a1a, 2 clients": {"data": "a1a", "clients": 2, "rounds": 5000},
    "a9a, 100 clients": {"data": "a9a", "clients": 100, "rounds": 1000},
    "mlp, batches": {"problem": "mlp", "batch": 32, "rounds": 500, "method": ["gd", "fedavg"]},
}
JOBS = {
    "det-dasha": {"method": "det-dasha"},
    "det-dasha on a9a": {"method": "det-dasha", "data": "a9a"},
    "the default methods": {},
}


def run(python: Path, out: Path, **options: object) -> float:
    flags = common.flags(out=out, force=True, **options)
    return common.timed(2, "-m", "detmpi.run", *flags, python=python)[0]


def measure(python: Path, out: Path) -> dict[str, float]:
    found = {}
    for case, options in ROUNDS.items():
        run(python, out, **{"method": METHODS} | options)
        with detmpi.read(out) as result:
            for name, own in result.runs.items():
                found[f"{case}: {name}, us a round"] = 1e6 * own.attributes["seconds"] / own.rounds
                found[f"{case}: {name}, with observation"] = (
                    1e6 * own["loop_seconds"][0] / own.rounds
                )
    for name, options in JOBS.items():
        found[f"30 rounds of {name}, ms"] = 1e3 * run(python, out, rounds=30, **options)
    return found


def main(other: str, repeats: str = "5") -> None:
    pythons = Path(sys.executable), Path(other).absolute()
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out.h5")
        turns = [[measure(python, out) for python in pythons] for _ in range(int(repeats))]
    rows = []
    for name in turns[0][0]:
        ours, theirs = np.median([[times[name] for times in turn] for turn in turns], axis=0)
        rows.append([name, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"])
    print(common.hardware())
    print(table(["median", "ours", "other", "ratio"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
