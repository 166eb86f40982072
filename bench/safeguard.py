"""Whether det-qn obeys its theorem, and what the safeguard costs: python bench/safeguard.py

It runs the repeats of each workload of the convex division untuned, or of those that are named.
Then it takes some of them with planners that are of no use. Losses, gradients, ℓ and f* come from
SciPy. The exit status is 1 if a claim of docs/quasi-newton.md fails, or a share is 5% or more.
"""

import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from math import ceil, log, log2
from pathlib import Path
from typing import Any
from unittest.mock import patch

import common
import numpy as np
from numpy.linalg import norm
from scipy.optimize import minimize
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import svds
from scipy.special import expit

import detmpi
from detmpi.core.formatting import table
from detmpi.core.plugins import reference_to
from detmpi.data import load
from detmpi.methods.coded_search import CodedSearch
from detmpi.suite.division import read_division

GOAL = 0.05
WITH_BAD_PLANNERS = common.sized(["even", "skewed", "tiny"], ["even"])
BAD_SETTING = {"target": common.sized(1e-3, 0.01), "rounds": 20_000, "passes": None, "repeats": 1}
PLANNERS: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "uphill": lambda move, _: -move,
    "still": lambda move, _: np.zeros(len(move)),
    "random": lambda move, seed: np.random.default_rng(seed).normal(size=len(move)),
}


def misled(entry: str, planner: Callable[[np.ndarray, int], np.ndarray]) -> str:
    """The entry, with a subclass whose moves the planner replaces."""
    name, comma, settings = entry.partition(",")

    class Misled(detmpi.method_class(name)):
        def direction(self, net: detmpi.Network) -> np.ndarray:
            return planner(super().direction(net), net.round)

    return reference_to(Misled) + comma + settings


class Logistic:
    """The objective of `--penalty l2 --weights rows`, which no partition changes."""

    def __init__(self, rows: Any, signs: np.ndarray, reg: float) -> None:
        self.rows, self.reg = diags_array(signs.astype(float)) @ csr_array(rows), reg

    def __call__(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        margins = self.rows @ x
        gradient = 2 * self.reg * x - self.rows.T @ expit(-margins) / len(margins)
        return np.logaddexp(0, -margins).mean() + self.reg * x @ x, gradient

    @cached_property
    def ell(self) -> float:
        [top] = svds(self.rows, 1, return_singular_vectors=False, random_state=0)
        return top**2 / (4 * self.rows.shape[0]) + 2 * self.reg

    @cached_property
    def most_fall(self) -> float:
        """f(0) − f*. A search that ends early only makes the bound harder to meet."""
        start = np.zeros(self.rows.shape[1])
        return self(start)[0] - minimize(self, start, jac=True, method="L-BFGS-B", tol=1e-10).fun


@dataclass
class Anchor:
    """Once a point has been judged: the truth at the last accepted one, and the server's view."""

    round: int
    loss: float
    slope: float  # ‖∇f‖
    miss: float  # ‖∇f − g‖
    size: float  # ‖g‖
    error: float
    ell: float
    marks: int
    acts: bool  # whether the next point is the safeguard's
    steps: bool  # and a safe step


@dataclass
class Trail:
    blind: int = 0  # points before the first anchor
    anchors: list[Anchor] = field(default_factory=list)
    spread: float = 1.0  # of the scales


def watch(f: Logistic, **options: Any) -> list[tuple[detmpi.RunSummary, Trail]]:
    """Run a job on one rank, and note the anchor after every point."""
    trails: list[Trail] = []
    plain = CodedSearch.round

    def watched(method: Any, net: detmpi.Network) -> None:
        if net.round == 1:
            trails.append(Trail())
        judges, guard, trail = method.reports.are_in, method.guard, trails[-1]
        plain(method, net)
        trail.blind += judges and not guard.ell
        trail.spread = max(trail.spread, np.max(method.coding.scale) / np.min(method.coding.scale))
        if judges and guard.ell:
            loss, gradient = f(method.x_a)
            # A new start has forgotten g.
            sizes = norm(gradient - method.g_a) * method.has_begun, norm(method.g_a)
            view = guard.error, guard.ell, guard.marks, guard.is_acting, guard.has_stepped
            trail.anchors.append(Anchor(net.round, loss, norm(gradient), *sizes, *view))

    with patch.object(CodedSearch, "round", watched), tempfile.TemporaryDirectory() as folder:
        runs = detmpi.train(detmpi.Config(out=Path(folder, "out.h5"), **options)).runs
    for run, trail in zip(runs, trails, strict=True):  # a block of rounds may outlast the run
        trail.anchors = [anchor for anchor in trail.anchors if anchor.round <= run.rounds]
    return list(zip(runs, trails, strict=True))


def faults(f: Logistic, trail: Trail) -> set[str]:
    """The claims of the theorem and its proof that this run breaks."""
    if not trail.anchors:  # the first guess met the target
        return set()
    anchors, first = trail.anchors, trail.anchors[0]
    ell_0 = (first.size + first.error) ** 2 / (2 * max(first.loss, 1))
    largest = max(ell_0, 2 * f.ell) * (1 + 1e-9)
    least = np.minimum.accumulate([a.slope for a in anchors])
    shrinking = 10 * trail.spread * max(a.error for a in anchors) / least[-1]
    refinements = ceil(log(max(shrinking, 2), 7700))
    failed = [a.steps and b.marks == a.marks for a, b in pairwise(anchors)]
    marks = [0, *(k + 1 for k, (a, b) in enumerate(pairwise(anchors)) if b.marks > a.marks)]
    claims = {
        "e bounds the error": all(a.miss <= a.error + 1e-12 * first.slope for a in anchors),
        "λ ≤ Λ": all(a.ell <= largest for a in anchors),
        "the first anchor comes by the third point": trail.blind <= 2,
        "a safe step fails only while λ < ℓ": all(
            a.ell < f.ell for a, has_failed in zip(anchors, failed, strict=False) if has_failed
        ),
        "at most D safe steps fail": sum(failed) <= max(0, ceil(log2(f.ell / ell_0))),
        "the loss falls between marks": all(
            anchors[j].loss - anchors[k].loss + 1e-15
            >= min(a.slope for a in anchors[j : k + 1]) ** 2 / (8 * anchors[k].ell)
            for j, k in pairwise(marks)
        ),
        "the bound": all(
            count * least[k] ** 2 <= 8 * largest * f.most_fall for count, k in enumerate(marks)
        ),
        "the points of a mark": all(
            k - j <= 8 + (refinements + 1) * (1 + sum(failed[j:k])) + _starts(anchors[j:k])
            for j, k in pairwise([*marks, len(anchors) - 1])
        ),
    }
    return {claim for claim, holds in claims.items() if not holds}


def _starts(anchors: list[Anchor]) -> bool:
    return any(not a.size for a in anchors)


def objective(options: dict[str, Any]) -> Logistic:
    source = load.read(options["data"])
    rows, labels = source.rows.matrix, source.rows.labels
    rows.resize(len(labels), source.width)
    if options.get("scale") == "rows":
        lengths = np.sqrt((rows * rows).sum(axis=1))
        rows = diags_array(1 / np.where(lengths, lengths, 1)) @ rows
    is_positive = np.isin(labels, options.get("positive", labels.max()))
    return Logistic(rows, np.where(is_positive, 1, -1), options["reg"])


def line(f: Logistic, entry: str, options: dict[str, Any]) -> tuple[list[str], float, set[str]]:
    """The totals over repeats, a client's mean bytes, and what went wrong."""
    runs, trails = zip(*watch(f, method=entry, **options), strict=True)
    found = set().union(*(faults(f, trail) for trail in trails))
    found |= {"it missed the target" for run in runs if run.status != "converged"}
    anchors = [anchor for trail in trails for anchor in trail.anchors]
    totals = [
        len(anchors) + sum(trail.blind for trail in trails),
        sum(trail.anchors[-1].marks for trail in trails if trail.anchors),
        sum(anchor.acts for anchor in anchors),
        sum(anchor.steps for anchor in anchors),
    ]
    acted = sum(any(anchor.acts for anchor in trail.anchors) for trail in trails)
    cells = [*map("{:,}".format, totals), f"{acted} of {len(runs)}", "no" if found else "yes"]
    return cells, float(np.mean([run.client_bytes for run in runs])), found


def main() -> None:
    workloads = read_division(
        "convex", "full", None, common.sized(sys.argv[1:], ["even"])
    ).workloads
    common.need_data(*{workload.data for workload in workloads})
    sound, bad, wrong, dear = [], [], [], []
    for workload in workloads:
        options = workload.options | {"tune": None, "tune_for": None}
        options |= common.sized({}, {"repeats": 1})
        f = objective(options)
        cells, cost, found = line(f, "det-qn", options)
        plain = [run for run, _ in watch(f, method="det-qn,safeguard=false", **options)]
        without = np.mean([r.client_bytes if r.status == "converged" else np.inf for r in plain])
        share = 1 - without / cost
        sound.append([workload.name, *cells, f"{cost:,.0f}", f"{without:,.0f}", f"{share:.1%}"])
        wrong += [f"{workload.name}: {claim}" for claim in found]
        dear += [workload.name] * bool(share >= GOAL)
        for name, planner in PLANNERS.items() if workload.name in WITH_BAD_PLANNERS else ():
            cells, _, found = line(f, misled("det-qn", planner), options | BAD_SETTING)
            bad.append([workload.name, name, *cells])
            wrong += [f"{workload.name}, {name}: {claim}" for claim in found]
    counts = ["points judged", "marks", "its points", "safe steps", "acted in", "holds"]
    print(table(["workload", *counts, "bytes", "without", "share"], sound))
    if bad:
        print(f"\nTo a target of {BAD_SETTING['target']:g}:")
        print(table(["workload", "planner", *counts], bad, text_columns=2))
    if wrong:
        sys.exit("these fail: " + "; ".join(wrong))
    if dear:
        common.miss(f"the safeguard takes {GOAL:.0%} of the bytes or more on {', '.join(dear)}")


if __name__ == "__main__":
    main()
