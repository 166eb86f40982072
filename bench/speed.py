"""detmpi, the baseline and the floor in turn, on 2 ranks: python bench/speed.py [REPEATS]

With `--against PYTHON`, another installation of detmpi takes the baseline's place.
"""

import argparse
import math
import sys
import tempfile
from pathlib import Path

import common
import h5py
import numpy as np

from detmpi.core.formatting import table
from detmpi.data import known

REG = 0.1
# data, rows kept, clients, rounds, target ratio
CASES = [
    ("a9a", None, 2, 30_000, 5),
    ("a1a", None, 2, 200_000, 5),
    ("w8a", None, 2, 30_000, 5),
    ("a1a", None, 100, 30_000, 40),
    ("a1a", 50, 2, 100_000, None),
]


def once(
    folder: Path, data: str, rows: int | None, clients: int, rounds: int, other: Path | None
) -> list[float]:
    """Seconds of the whole process and of the loop, for the baseline, detmpi and the floor."""
    path, d, out = known.locate(data), known.KNOWN[data].features, folder / "out.h5"
    if rows:
        (folder / "few").write_text("".join(path.read_text().splitlines(True)[:rows]))
        path = folder / "few"
    tau = math.ceil(d / 10)
    script, plain = common.BENCH / "baseline.py", (path, d, clients, tau, REG, rounds, out)
    options = {"data": path, "features": d, "clients": clients, "tau": tau, "reg": REG}
    options |= {"method": "det-dasha", "rule": "theorem"}  # the step that the baseline takes
    options |= {"rounds": rounds, "out": out, "force": True}
    program = ("-m", "detmpi.run", *common.flags(**options))
    if other:
        baseline = common.timed(2, *program, python=other)[0]
    else:
        baseline, baseline_loop = common.timed(2, script, "baseline", *plain)
    with h5py.File(out) as file:
        theirs = file["runs/det-dasha"] if other else file
        expected = theirs["loss"][-1]
        baseline_loop = theirs["loop_seconds"][0] if other else baseline_loop
    ours = common.timed(2, *program)[0]
    with h5py.File(out) as file:
        run = file["runs/det-dasha"]
        # Other shuffles and sketches, so the two agree only roughly.
        if not math.isclose(run["loss"][-1], expected, rel_tol=0.01):
            sys.exit(f"detmpi ends at a loss of {run['loss'][-1]}, the baseline at {expected}")
        loop = run["loop_seconds"][0]
    floor_loop = common.timed(2, script, "floor", *plain)[1]
    return [baseline, ours, float(baseline_loop), loop, float(floor_loop)]


def spread(values: np.ndarray) -> str:
    return f"{np.median(values):.1f} ({values.min():.1f} to {values.max():.1f})"


def main(repeats: int, other: Path | None) -> None:
    common.need_data("a1a", "a9a", "w8a")
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        for data, rows, clients, rounds, target in common.sized(
            CASES, [("a1a", 50, 2, 2000, None)]
        ):
            runs = np.array(
                [once(Path(folder), data, rows, clients, rounds, other) for _ in range(repeats)]
            )
            baseline, ours, baseline_loop, loop, floor = runs.T * 1e6 / rounds
            lines.append(
                [
                    data + (f", {rows} rows" if rows else ""),
                    str(clients),
                    f"{rounds:,}",
                    *(f"{np.median(us):.1f}" for us in (baseline, ours, floor)),
                    *map(spread, (baseline / ours, baseline_loop / loop, loop - floor)),
                    "ratio 1" if other else f"ratio {target}" if target else "25 us over",
                ]
            )
    print(f"{common.hardware()}; us a round; median (range) of {repeats}")
    header = ["data", "clients", "rounds", "baseline", "detmpi", "floor", "ratio", "loops only"]
    print(table([*header, "loop over floor", "target"], lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("repeats", nargs="?", type=int, default=common.sized(3, 1))
    parser.add_argument("--against", type=Path, metavar="PYTHON")
    chosen = parser.parse_args()
    main(chosen.repeats, chosen.against)
