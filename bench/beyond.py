"""Whitening on four data sets, news20, and a million features: python bench/beyond.py"""

import tempfile
from pathlib import Path

import common
import numpy as np
from scipy.sparse import random_array

import detmpi
from detmpi.core.formatting import size, table

DATA = common.sized(["a1a", "a9a", "w8a", "mushrooms"], ["a1a"])
SEEDS, TARGET = common.sized(([0, 1, 2, 3, 4], 1e-6), ([0], 0.5))
WIDE_ROWS, WIDE_FEATURES = common.sized((100_000, 10**6), (200, 60))


def uplink(run: detmpi.Run) -> float:
    """Set-up included; infinite if the target was not reached."""
    sent = run["bytes/uplink"].sum() + run["setup/uplink"].sum()
    return sent if run.status == "converged" else np.inf


def whitening(folder: Path) -> None:
    rows, out = [], folder / "out.h5"
    for data in DATA:
        options = {"data": data, "clients": 16, "reg": 0.001, "tau": 10, "method": "det-marina"}
        medians = []
        for more in {"rule": "theorem"}, {"whiten": True}:
            common.run(
                2,
                out,
                seed=SEEDS,
                target=TARGET,
                rounds=common.sized(10**6, 500),
                **options,
                **more,
            )
            with detmpi.read(out) as result:
                medians.append(np.median([uplink(run) for run in result.runs.values()]))
        common.run(2, out, rule="sharp", shape=["inverse", "optimal"], rounds=1, **options)
        with detmpi.read(out) as result:
            inverse, optimal = (run.attributes["step_geomean"] for run in result.runs.values())
        rows.append(
            [
                data,
                *map(size, medians),
                f"{medians[0] / medians[1]:.1f}",
                f"{optimal / inverse:.2f}",
            ]
        )
    print(table(["data", "theorem", "whitened", "ratio", "gm(D), optimal over inverse"], rows))


def wide(folder: Path) -> None:
    rng = np.random.default_rng(0)
    shape = WIDE_ROWS, WIDE_FEATURES
    matrix = random_array(shape, density=50 / WIDE_FEATURES, format="csr", random_state=rng)
    labels = np.sign(matrix @ rng.normal(size=WIDE_FEATURES))
    arrays = {name: getattr(matrix, name) for name in ("data", "indices", "indptr", "shape")}
    np.savez(folder / "million.npz", y=labels, **arrays)
    news = {"data": "news20", "positive": list(range(1, 11)), "clients": 8, "rounds": 20_000}
    news |= {"method": ["marina,rule=theorem", "det-marina", "det-gd"]}
    million = {"data": folder / "million.npz", "method": "det-marina", "rounds": 300}
    rows, out = [], folder / "out.h5"
    jobs = [news | {"reg": 1e-5}, million | {"reg": 1e-6}]
    for options in common.sized(jobs, jobs[1:]):
        common.run(2, out, scale="rows", whiten=True, target=1e-4, **options)
        with detmpi.read(out) as result:
            for name, run in result.runs.items():
                setup = f"{run['setup/seconds'].max():.1f} s", size(run["setup/uplink"].sum())
                memory = size(max(result.system["peak_memory"]))
                rows.append(
                    [
                        result.data["name"],
                        name,
                        run.status,
                        str(run.rounds),
                        size(uplink(run)) if run.status == "converged" else "not reached",
                        *setup,
                        memory,
                    ]
                )
    header = [
        "data",
        "method",
        "status",
        "rounds",
        "uplink in all",
        "set-up",
        "its uplink",
        "memory",
    ]
    print(table(header, rows, 3))


if __name__ == "__main__":
    common.need_data(*DATA, "news20")
    print(common.hardware())
    with tempfile.TemporaryDirectory() as name:
        whitening(Path(name))
        wide(Path(name))
