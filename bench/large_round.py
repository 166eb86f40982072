"""A round of 3 GB on 6 ranks, and rank 0's peak memory: python bench/large_round.py [PYTHON]

PYTHON is that of another installation, such as one with Open MPI. The job needs 8 GB in all.
"""

import os
import sys
import tempfile
from pathlib import Path

import common
import numpy as np

import detmpi
from detmpi.core.formatting import size, table

RANKS, CLIENTS, FEATURES = common.sized((6, 378, 10**6), (2, 4, 1000))
# Open MPI starts no more ranks than there are cores, unless it is told to.
OVERSUBSCRIBE = {
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}


def measure(python: Path, out: Path, exchange: str) -> tuple[int, list[int], np.ndarray]:
    """The bytes of a round, each rank's peak memory, and the last iterate."""
    flags = common.flags(
        data="synthetic", features=FEATURES, clients=CLIENTS, method="gd", rounds=2,
        exchange=exchange, keep_state=0, out=out, force=True,
    )  # fmt: skip
    common.timed(RANKS, "-m", "detmpi.run", *flags, python=python)
    with detmpi.read(out) as result:
        [run] = result.runs.values()
        return int(run["bytes/uplink"][:, -1].sum()), result.system["peak_memory"], run["x"]


def main() -> None:
    python = Path(sys.argv[1] if sys.argv[1:] else sys.executable).absolute()
    os.environ.update(OVERSUBSCRIBE)
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "large.h5")
        results = {way: measure(python, out, way) for way in ("gather", "reduce")}
    rows = [
        [way, size(sent), size(peaks[0]), size(max(peaks[1:]))]
        for way, (sent, peaks, _) in results.items()
    ]
    print(table(["exchange", "a round's uplink", "rank 0's peak", "the others' peak"], rows))
    (sent, peaks, x), (*_, summed_x) = results.values()
    difference = np.abs(x - summed_x).max() / np.abs(x).max()
    print(f"The iterates differ by {difference:.1e} of their largest entry.")
    if not difference < 1e-12:
        sys.exit("the gathered round gave a wrong iterate")
    if peaks[0] > sent / 2:
        common.miss("rank 0 took more than half of the round's size")


if __name__ == "__main__":
    main()
