"""A round and a short job, beside another detmpi: python bench/versions.py OTHER_PYTHON [REPEATS]

OTHER_PYTHON has that detmpi, and its mpirun beside it. The two take turns, on 2 ranks. Each
figure is the fastest of many short runs, since other work on the machine only ever adds time.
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
    "a1a, 2 clients": {"data": "a1a", "clients": 2, "rounds": 1000},
    "a9a, 100 clients": {"data": "a9a", "clients": 100, "rounds": 200},
    "mlp, batches": {"problem": "mlp", "batch": 32, "rounds": 100, "method": ["gd", "fedavg"]},
}
JOBS = {
    "det-dasha": {"method": "det-dasha"},
    "det-dasha on a9a": {"method": "det-dasha", "data": "a9a"},
    "the default methods": {},
}
if common.TINY:
    ROUNDS, JOBS = {"a1a": {"data": "a1a", "rounds": 3}}, {"gd": {"method": "gd"}}


def run(python: Path, out: Path, **options: object) -> float:
    flags = common.flags(out=out, force=True, **options)
    return common.timed(2, "-m", "detmpi.run", *flags, python=python)[0]


def measure(python: Path, out: Path) -> dict[str, float]:
    found = {}
    for case, options in ROUNDS.items():
        run(python, out, **{"method": METHODS, "repeats": common.sized(6, 1)} | options)
        with detmpi.read(out) as result:
            for own in result.runs.values():
                name = f"{case}: {own.attributes['method']}"
                times = own.attributes["seconds"], own["loop_seconds"][0]
                for what, seconds in zip(("us a round", "with observation"), times, strict=True):
                    key = f"{name}, {what}"
                    found[key] = min(found.get(key, np.inf), 1e6 * seconds / own.rounds)
    for name, options in JOBS.items():
        found[f"30 rounds of {name}, ms"] = 1e3 * run(python, out, rounds=30, **options)
    return found


def main(other: str, repeats: str = common.sized("5", "1")) -> None:
    pythons = Path(sys.executable), Path(other).absolute()
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out.h5")
        turns = [[measure(python, out) for python in pythons] for _ in range(int(repeats))]
    rows = []
    for name in turns[0][0]:
        ours, theirs = np.min([[times[name] for times in turn] for turn in turns], axis=0)
        rows.append([name, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"])
    print(common.hardware())
    print(table(["fastest", "ours", "other", "ratio"], rows))


if __name__ == "__main__":
    common.need_data("a1a", "a9a")
    main(*common.arguments_with_python(__doc__))
