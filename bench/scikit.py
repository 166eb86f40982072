"""l2 logistic regression on 2 ranks beside scikit-learn on both cores: python bench/scikit.py

Both start at 0 and stop at the same gradient norm, with scikit-learn's default C = 1 and no
intercept. Each side gets its fastest solver, and scikit-learn the loosest `tol` that suffices.
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import common
import numpy as np
from kernels import shuffled
from scipy.sparse import csr_array, vstack
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import detmpi
from detmpi.core.formatting import table
from detmpi.data.shards import Shards
from detmpi.problems.linear import blocks as layout

TARGET = 1e-8  # of the first ‖∇f‖²
CASES = common.sized([("a9a", 10), ("news20", 1)], [("a1a", 1)])  # data, and copies of its rows
METHODS = "lbfgs", "det-qn"
SOLVERS = "newton-cholesky", "newton-cg", "lbfgs", "liblinear"
MOST_CHOLESKY_FEATURES = 2000
GOAL = 4


def squared_gradient(rows: csr_array, labels: np.ndarray, x: np.ndarray) -> float:
    return float(np.sum((x - rows.T @ (labels * expit(-labels * (rows @ x)))) ** 2))


def fit(rows: csr_array, labels: np.ndarray, solver: str, tolerance: float) -> tuple[float, bool]:
    """Its seconds, and whether it reached the target."""
    model = LogisticRegression(solver=solver, tol=tolerance, fit_intercept=False, max_iter=10_000)
    started = time.perf_counter()
    x = model.fit(rows, labels).coef_[0]
    seconds = time.perf_counter() - started
    first, last = (squared_gradient(rows, labels, point) for point in (0 * x, x))
    return seconds, last <= TARGET * first


def scikit_learn(
    rows: csr_array, labels: np.ndarray, solver: str, repeats: int, best: float
) -> float:
    """Infinite once a fit that falls short has taken longer than the `best` solver so far."""
    with threadpool_limits(2), warnings.catch_warnings(action="ignore"):
        for tolerance in 10 ** -np.arange(3, 9, 0.5):
            seconds, reached = fit(rows, labels, solver, tolerance)
            if reached:
                return min(
                    [seconds]
                    + [fit(rows, labels, solver, tolerance)[0] for _ in range(repeats - 1)]
                )
            if seconds > best:
                break
    return np.inf


def ours(rows: csr_array, labels: np.ndarray, folder: Path, repeats: int) -> dict[str, float]:
    """Wall seconds of set-up and of the rounds, with their observation."""
    data, out = folder / "rows.detmpi", folder / "out.h5"
    detmpi.prepare((rows, labels), data, force=True)
    options = {"penalty": "l2", "weights": "rows", "reg": 1 / (2 * len(labels)), "target": TARGET}
    common.run(2, out, data=data, method=list(METHODS), rounds=5000, repeats=repeats, **options)
    best = dict.fromkeys(METHODS, np.inf)
    with detmpi.read(out) as result:
        for run in result.runs.values():
            first, last = (squared_gradient(rows, labels, x) for x in (0 * run["x"], run["x"]))
            if last <= TARGET * first:
                seconds = run["loop_seconds"][0] + run["setup/seconds"].max()
                best[run.attributes["method"]] = min(best[run.attributes["method"]], seconds)
    return best


def seconds_to_arrange(rows: csr_array, labels: np.ndarray) -> float:
    """Each rank does this with its half while it loads."""
    half = len(labels) // 2
    shards, started = Shards(rows[:half], labels[:half], np.array([0, half])), time.perf_counter()
    layout.arrange(shards)
    return time.perf_counter() - started


def compare(name: str, copies: int, folder: Path, repeats: int) -> list[str]:
    shards = shuffled(name, 1)
    rows, labels = vstack([shards.matrix] * copies, format="csr"), np.tile(shards.labels, copies)
    solvers = SOLVERS if rows.shape[1] <= MOST_CHOLESKY_FEATURES else SOLVERS[1:]
    theirs: dict[str, float] = {}
    for solver in solvers:
        best = min(theirs.values(), default=np.inf)
        theirs[solver] = scikit_learn(rows, labels, solver, repeats, best)
    mine, arranging = ours(rows, labels, folder, repeats), seconds_to_arrange(rows, labels)
    print(
        name,
        *(f"{who} {seconds:.3f};" for who, seconds in theirs.items()),
        "detmpi:",
        *(f"{who} {seconds:.3f};" for who, seconds in mine.items()),
        flush=True,
    )
    their_best, my_best = min(theirs.values()), min(mine.values())
    return [
        f"{copies} x {name}",
        *(f"{seconds:.3f}" for seconds in (their_best, my_best, arranging)),
        *(f"{their_best / seconds:.1f}" for seconds in (my_best, my_best + arranging)),
        str(GOAL),
    ]


def main(repeats: int) -> None:
    common.need_data(*(name for name, _ in CASES))
    print(f"{common.hardware()}; seconds to {TARGET:g} of the first |grad|^2; best of {repeats}")
    with tempfile.TemporaryDirectory() as folder:
        lines = [compare(name, copies, Path(folder), repeats) for name, copies in CASES]
    header = ["data", "scikit-learn", "detmpi", "arranging", "ratio", "with arranging", "target"]
    print(table(header, lines))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else common.sized(3, 1))
