"""A client's bytes under each set-up, against det-gd with exact matrices: python bench/narrow.py"""

import sys
import tempfile
from pathlib import Path

import common
import numpy as np

import detmpi
from detmpi.core.formatting import table

DATA = common.sized(["a1a", "a9a", "w8a", "mushrooms", "phishing"], ["a1a"])
SEEDS, TARGET = common.sized((5, 1e-6), (1, 0.1))
TARGET_RATIO = 3
PLAIN = "det-dasha,sketch=dither:6,downlink=dither:6"
METHODS = {
    "det-gd, dense": "det-gd,smoothness=dense",
    "6 bits, dense": f"{PLAIN},smoothness=dense",
    "6 bits, local shape, dense": f"{PLAIN},shape=local,smoothness=dense",
    "6 bits, narrow": f"{PLAIN},smoothness=narrow",
    "4 bits, whitened, narrow": "det-dasha,whiten=True,sketch=dither:4,downlink=dither:4,"
    "smoothness=narrow",
}


def costs(data: str, out: Path) -> np.ndarray:
    """[methods, (in all, set-up)]: a client's bytes, as medians over the seeds."""
    options = {"clients": 16, "reg": 0.001, "target": TARGET, "rounds": 20_000}
    common.run(1, out, data=data, method=[*METHODS.values()], seed=[*range(SEEDS)], **options)
    with detmpi.read(out) as result:
        runs = list(result.runs.values())
        if unfit := [
            r.name for r in runs if r.status != "converged" or not r.attributes["bounded"]
        ]:
            sys.exit(f"{unfit[0]} did not converge on {data} with a proven step")
        runs.sort(key=lambda run: run.attributes["seed"])
        found = [(run.table()["client_bytes"][-1], run.setup_client_bytes()) for run in runs]
    return np.median(np.reshape(found, (SEEDS, len(METHODS), 2)), axis=0)


if __name__ == "__main__":
    common.need_data(*DATA)
    with tempfile.TemporaryDirectory() as name:
        kilobytes = np.stack([costs(data, Path(name, "out.h5")) for data in DATA], axis=1) / 1e3
    ratios = np.exp(np.log(kilobytes[0, :, 0] / kilobytes[:, :, 0]).mean(axis=1))
    rows = [
        [label, *(f"{whole:,.0f} ({setup:.0f})" for whole, setup in row), f"{ratio:.1f}"]
        for label, row, ratio in zip(METHODS, kilobytes, ratios, strict=True)
    ]
    print(table(["kB (of which set-up)", *DATA, "ratio"], rows))
    if ratios.max() < TARGET_RATIO:
        common.miss(f"no proven method is {TARGET_RATIO} times cheaper than det-gd")
