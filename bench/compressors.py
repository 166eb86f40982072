"""A round with each compressor on news20: python bench/compressors.py PYTHON [REPEATS]

PYTHON is that of another installation of detmpi, whose rounds are timed in turn with ours.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import common
import h5py
import numpy as np

from detmpi.core.formatting import table
from detmpi.data import known

NEWS = {"positive": list(range(1, 11)), "scale": "rows", "reg": 1e-5, "clients": 8}
COMPRESSED = [
    {"method": "gd"},
    {"method": "dasha", "sketch": ["rand", "perm", "natural", "qsgd:7"]},
    {"method": "ef21", "sketch": "top"},
]


def round_ms(python: str, data: str, rounds: int, **options: object) -> dict[str, float]:
    """Each run's whole loop, observation included, over its rounds; on one rank."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "out.h5"
        flags = common.flags(data=known.locate(data), rounds=rounds, out=out, **options)
        done = subprocess.run([python, "-m", "detmpi.run", *map(str, flags)], capture_output=True)
        if done.returncode:
            sys.exit(done.stderr.decode())
        with h5py.File(out) as file:
            return {
                f"{run.attrs['method']} {run.attrs['sketch']}": (
                    1e3 * run["loop_seconds"][0] / len(run["loss"])
                )
                for run in file["runs"].values()
            }


def against(other: str, repeats: int) -> None:
    lines = []
    for options in COMPRESSED:
        pairs = [
            [
                round_ms(python, "news20", 60, **NEWS, **options)
                for python in (other, sys.executable)
            ]
            for _ in range(repeats)
        ]
        for name in pairs[0][0]:
            theirs, ours = np.array([[side[name] for side in pair] for pair in pairs]).T
            lines.append([name, *(f"{np.median(v):.1f}" for v in (theirs, ours, theirs / ours))])
    print(f"{common.hardware()}; medians of {repeats}")
    print(table(["news20, 8 clients", "other, ms", "ours, ms", "ratio"], lines))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    against(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 3)
