"""A round with each compressor, beside another detmpi: python bench/compressors.py PYTHON [REPEATS]

PYTHON has that detmpi. The two take turns, on one rank. Each figure is the time that a tenth of a
run's rounds beat, since other work on the machine only ever adds time. A ratio above 1 is our gain.
The median turn counts, since a cache that other machines share can make any one of them lucky.
"""

import sys
import tempfile
from pathlib import Path

import common
import h5py
import numpy as np

from detmpi.core.formatting import table
from detmpi.data import known

NEWS = {"positive": list(range(1, 11)), "scale": "rows", "reg": 1e-5}
CASES = {
    "news20, 8 clients": {"data": "news20", **NEWS, "clients": 8, "rounds": 60},
    "a1a, 1 client": {"data": "a1a", "clients": 1, "rounds": 1000},
    "a1a, 50 clients": {"data": "a1a", "clients": 50, "rounds": 1000},
}
if common.TINY:
    CASES = {"a1a": {"data": "a1a", "clients": 2, "rounds": 3}}
UNBIASED = "rand", "perm", "natural", "qsgd:7", "dither:4", "dither:11"
METHODS = ["gd", *(f"dasha,sketch={name}" for name in UNBIASED), "ef21,sketch=top"]
PHASES = "compress", "server", "gradient", "uplink", "downlink", "wait"


def round_us(python: Path, data: str, **options: object) -> dict[str, np.ndarray]:
    """Of each run: a whole round, and the two phases in which messages are made and read."""
    with tempfile.TemporaryDirectory() as folder:
        out, found = Path(folder, "out.h5"), {}
        flags = common.flags(data=known.locate(data), method=METHODS, out=out, **options)
        common.timed(0, "-m", "detmpi.run", *flags, python=python)
        with h5py.File(out) as file:
            for run in file["runs"].values():
                phases = 1e6 * np.array([run["seconds"][phase][0, 1:] for phase in PHASES])
                name = f"{run.attrs['method']} {run.attrs['sketch']}"
                found[name] = np.quantile([phases.sum(0), phases[:2].sum(0)], 0.1, axis=1)
        return found


def main(other: str, repeats: str = common.sized("7", "1")) -> None:
    print(f"{common.hardware()}; the median of {repeats} runs")
    pythons = Path(other).absolute(), Path(sys.executable)
    for case, options in CASES.items():
        turns = [[round_us(python, **options) for python in pythons] for _ in range(int(repeats))]
        rows = []
        for name in turns[0][0]:
            times = np.array([[side[name] for side in turn] for turn in turns])
            theirs, ours = np.median(times, axis=0)
            ratios = (f"{ratio:.2f}" for ratio in np.median(times[:, 0] / times[:, 1], axis=0))
            rows.append([name, f"{theirs[0]:,.1f}", f"{ours[0]:,.1f}", *ratios])
        print(table([case, "other, us", "ours, us", "ratio", "of compress and server"], rows))


if __name__ == "__main__":
    common.need_data(*{options["data"] for options in CASES.values()})
    main(*common.arguments_with_python(__doc__))
