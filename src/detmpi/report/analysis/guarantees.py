"""The theorems' bound E[G_K] ≤ 2(f(x⁰) − f*)/(gm(D)·K), and how far tuning goes past them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detmpi.report.analysis.comparison import Comparison
from detmpi.report.analysis.curves import Curves
from detmpi.report.analysis.minimum import KNOWN, LEAST_SEEN, REFERENCE
from detmpi.report.analysis.variants import Variant

# What stands for f*, from the surest to the least sure.
LOWER_BOUND = "lower bound"
BASES = KNOWN, REFERENCE, LOWER_BOUND, LEAST_SEEN
_SETTLED = 1e-9  # a reference without a certificate serves if it leaves no larger gap open


@dataclass(frozen=True)
class Bound:
    """The fields are keys of `report --json`."""

    value: float  # after the run's last round
    f_star: float
    rests_on: str  # one of BASES


def bound(run: Curves) -> Bound | None:
    """None unless a theorem bounds the run's G, which must then be a mean over every round."""
    if not (run.attributes["bounded"] and run.is_proven and run.is_always_observed and run.rounds):
        return None
    least = run.minimum
    if least.is_certified or (least.rests_on == REFERENCE and run.least_gap <= _SETTLED):
        f_star, basis = least.floor, least.rests_on
    elif run.attributes.get("lower_bound", np.inf) <= least.loss:  # a user's may be disproved
        f_star, basis = run.attributes["lower_bound"], LOWER_BOUND
    else:
        f_star, basis = least.loss, LEAST_SEEN
    gap = run.observed["loss"][0] - f_star
    return Bound(float(2 * gap / (run.attributes["step_geomean"] * run.rounds)), f_star, basis)


def pooled_bound(runs: Sequence[Curves]) -> Bound | None:
    """The median of the repeats' bounds, if all have one."""
    bounds = [found for run in runs if (found := bound(run))]
    if len(bounds) < len(runs):
        return None
    value, f_star = np.median([(one.value, one.f_star) for one in bounds], axis=0).tolist()
    return Bound(value, f_star, max((one.rests_on for one in bounds), key=BASES.index))


@dataclass(frozen=True)
class TunedStep:
    """Steps are in multiples of the one that `rule` proves."""

    variant: Variant
    best: float
    diverged: float  # the shortest step of a trial that did; NaN if none did
    at_edge: bool

    @property
    def rule(self) -> str:
        """A printed step has no proof of its own, and is set against the theorem's."""
        own = str(self.variant.runs[0].attributes["rule"])
        return "theorem" if own == "printed" else own


def tuned_steps(comparison: Comparison) -> list[TunedStep]:
    """For each tuned variant whose method has a proven step."""
    found = []
    for variant in comparison.ranked():
        winners = [run for run in variant.runs if run.attributes.get("tuning") == "winner"]
        if not winners or not 0 < (best := variant.attribute("step_over_proven")) < np.inf:
            continue
        diverged = [
            trial.attributes.get("step_over_proven", np.nan)
            for run in winners
            for trial in run.result.runs.values()
            if trial.status == "diverged" and trial.attributes.get("tuned_run") == run.name
        ]
        at_edge = any(run.attributes["tuning_at_edge"] for run in winners)
        found.append(TunedStep(variant, best, min(diverged, default=np.nan), at_edge))
    return found
