"""Search for step multipliers and parameters, with the same number of trials for every method."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from detmpi.job.progress import Progress
from detmpi.methods.base import Parameter
from detmpi.options import Values
from detmpi.spec import RunSpec
from detmpi.store.layout import Node, layer_multipliers, multipliers

FIRST_STRIDE = 2.0  # in powers of two
Point = tuple[float, ...]  # log₂ of each layer's multiplier, then of each parameter's
Score = tuple[float, ...]  # the smaller the better


_CONVERGED, _FINISHED, _DIVERGED = range(3)


def score_of(trial: Node, point: Point) -> Score:
    """Trials rank by rounds to the target, or else by the mean loss of their last tenth."""
    status, rounds = trial.attributes["status"], trial.attributes["rounds"]
    if status == "diverged" or trial.series is None:
        return _DIVERGED, sum(point)
    if status == "converged":
        return _CONVERGED, rounds
    losses = np.concatenate([values[:, 0].copy() for _, values, _ in trial.series.slabs()])
    last = losses[-1 - rounds // 10 :]
    last = last[~np.isnan(last)]  # rounds that were not observed
    return _FINISHED, float(last.mean()) if len(last) else np.inf


class Winner(NamedTuple):
    trial: int
    trials: int  # fewer than the budget, if the search could go no finer
    at_edge: bool


def search(
    score: Callable[[int, Point], Score], layers: int, budget: int, parameters: int = 0
) -> Winner:
    """A compass search from all ones. It depends on the scores alone, so a resumed job replays it.

    It moves all layers together, then each layer and parameter by itself, as far as that helps;
    then it halves its stride.
    """
    tried: dict[Point, Score] = {}

    def improves(point: Point) -> bool:
        if point not in tried and len(tried) < budget:
            tried[point] = score(len(tried), point)
        return point in tried and (point == best or tried[point] < tried[best])

    best: Point = (0.0,) * (layers + parameters)
    improves(best)
    axes = np.eye(layers + parameters)
    directions = [axes[:layers].sum(axis=0), *axes[0 if layers > 1 else 1 :]]
    stride = FIRST_STRIDE
    while len(tried) < budget and stride > 1e-6:
        for direction in directions:
            # Where the start diverges, only smaller steps can help.
            for sign in (-1,) if tried[best][0] == _DIVERGED else (1, -1):
                start = best
                while improves(point := tuple((best + sign * stride * direction).tolist())):
                    best = point
                if best != start:
                    break
        stride /= 2
    points = np.array(list(tried))
    at_edge = (points.max(axis=0) == best) | (points.min(axis=0) == best)
    return Winner(list(tried).index(best), len(tried), bool(at_edge.any()))


def scaled(spec: RunSpec, point: Point) -> RunSpec:
    names = spec.tuned.split()
    point, powers = point[: len(point) - len(names)], point[len(point) - len(names) :]
    moved = {
        name: _moved(spec.recipe.parameters[name], spec.parameters[name], 2**power)
        for name, power in zip(names, powers, strict=True)
    }
    spec = spec.replace(parameters=Values({**spec.parameters, **moved}))
    if len(point) == 1:
        return spec.replace(step_multiplier=spec.step_multiplier * 2 ** point[0])
    pairs = zip(spec.layer_multipliers or [1.0] * len(point), point, strict=True)
    return spec.replace(layer_multipliers=tuple(start * 2**power for start, power in pairs))


def _moved(parameter: Parameter, value: float, factor: float) -> float:
    """Between two bounds the odds are scaled, so that a momentum of 0.9 can go on to 0.97."""
    low, high = parameter.low, parameter.high
    if parameter.option.kind is float and high - low < np.inf and factor != 1:
        share = min(max((value - low) / (high - low), 0.01), 0.99) if high > low else 0
        return low + (high - low) * factor * share / (factor * share + 1 - share)
    moved = min(max(value * factor, low), high)
    return round(moved) if parameter.option.kind is int else moved


def crown(winner: Winner, name: str, runs: dict[str, Node], progress: Progress) -> None:
    """Give the winning trial the run's own name."""
    run = runs[name] = runs.pop(f"{name},trial={winner.trial}")
    run.attributes.update(tuning="winner", tuning_at_edge=winner.at_edge)
    scales = multipliers(run.attributes)
    parameters = json.loads(run.attributes.get("parameters", "{}"))
    found = "".join(
        f", with {n}={parameters[n]:.4g}" for n in run.attributes.get("tuned", "").split()
    )
    progress.say(f"{name}: the best of {winner.trials} trials scales the step by {scales}{found}")
    if winner.at_edge:
        progress.warn(f"{name}: the winner lies at the edge of what was tried; raise --tune")


def as_winner(spec: RunSpec, won: dict[str, Any]) -> RunSpec:
    """The spec with the multipliers and parameters of the trial whose attributes are `won`."""
    return spec.replace(
        step_multiplier=won["step_multiplier"],
        layer_multipliers=layer_multipliers(won),
        parameters=Values({**spec.parameters, **json.loads(won.get("parameters", "{}"))}),
    )
