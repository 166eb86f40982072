"""Search for step multipliers and parameters, with the same number of trials for every method."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from detmpi.core.options import Values
from detmpi.core.quality import is_clearly_worse
from detmpi.core.state import Parameter
from detmpi.run.progress import Progress
from detmpi.run.spec import RunSpec
from detmpi.store.schema import Node, layer_multipliers, multipliers

FIRST_STRIDE = 2.0  # in powers of two
Point = tuple[float, ...]  # log₂ of each layer's multiplier, then of each parameter's
_CONVERGED, _FINISHED, _DIVERGED = range(3)
_HARDLY = 0.1  # of the first loss. A network whose units have died has a zero gradient about there


class Trial(NamedTuple):
    status: str
    rounds: int
    first_loss: float
    least_loss: float
    loss: float  # where it met the target, or else the mean over its last tenth of the rounds
    target: float

    @classmethod
    def of(cls, run: Node) -> Trial:
        assert run.series is not None
        status, rounds = run.attributes["status"], run.attributes["rounds"]
        losses = np.concatenate([values[:, 0].copy() for _, values, _ in run.series.slabs()])
        last = losses[-1 - rounds // 10 * (status != "converged") :]
        if status == "diverged":  # a loss may fall without end, and that is no minimum
            return cls(status, rounds, losses[0], losses[0], np.inf, np.nan)
        least, mean = np.nanmin(losses), np.nanmean(last)  # NaN where a round was not observed
        return cls(status, rounds, losses[0], least, mean, run.attributes["target"])

    def rank(self, point: Point, least_loss: float) -> tuple[float, ...]:
        """The smaller the better. A small gradient counts only near the least loss of any trial."""
        if self.status == "diverged":
            return _DIVERGED, sum(point)
        if self.status == "converged" and not is_clearly_worse(
            self.loss, least_loss, self.first_loss, self.target
        ):
            return _CONVERGED, self.rounds
        return _FINISHED, self.loss

    @property
    def signs(self) -> tuple[int, ...]:
        """The ways in which a search looks on from here, in their order."""
        if self.status == "diverged":
            return (-1,)
        has_stalled = self.first_loss - self.loss < _HARDLY * abs(self.first_loss)
        return (-1, 1) if self.status == "converged" and has_stalled else (1, -1)


class Winner(NamedTuple):
    trial: int
    trials: int  # fewer than the budget, if the search could go no finer
    at_edge: bool


def search(
    run: Callable[[int, Point], Trial], layers: int, budget: int, parameters: int = 0
) -> Winner:
    """A compass search from all ones. It depends on the trials alone, so a resumed job replays it.

    It moves all layers together, then each layer and parameter by itself, as far as that helps;
    then it halves its stride.
    """
    tried: dict[Point, Trial] = {}

    def best() -> Point:
        least = min(trial.least_loss for trial in tried.values())
        return min(tried, key=lambda point: tried[point].rank(point, least))

    def improves(point: Point) -> bool:
        if point in tried or len(tried) == budget:
            return False
        tried[point] = run(len(tried), point)
        return best() == point

    improves((0.0,) * (layers + parameters))
    axes = np.eye(layers + parameters)
    directions = [axes[:layers].sum(axis=0), *axes[0 if layers > 1 else 1 :]]
    stride = FIRST_STRIDE
    while len(tried) < budget and stride > 1e-6:
        for direction in directions:
            start = best()
            for sign in tried[start].signs:
                while improves(tuple((best() + sign * stride * direction).tolist())):
                    pass
                if best() != start:
                    break
        stride /= 2
    points = np.array(list(tried))
    at_edge = (points.max(axis=0) == best()) | (points.min(axis=0) == best())
    return Winner(list(tried).index(best()), len(tried), bool(at_edge.any()))


def scaled(spec: RunSpec, point: Point) -> RunSpec:
    names = spec.tuned.split()
    point, powers = point[: len(point) - len(names)], point[len(point) - len(names) :]
    moved = {
        name: _moved(spec.algorithm.parameters[name], spec.parameters[name], 2**power)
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
    parameters = json.loads(run.attributes["parameters"])
    found = "".join(f", with {n}={parameters[n]:.4g}" for n in run.attributes["tuned"].split())
    progress.say(f"{name}: the best of {winner.trials} trials scales the step by {scales}{found}")
    if winner.at_edge:
        progress.warn(f"{name}: the winner lies at the edge of what was tried; raise --tune")


def as_tuned(spec: RunSpec, trial: dict[str, Any]) -> RunSpec:
    """The spec with the multipliers and parameters of the trial whose attributes these are."""
    return spec.replace(
        step_multiplier=trial["step_multiplier"],
        layer_multipliers=layer_multipliers(trial),
        parameters=Values({**spec.parameters, **json.loads(trial["parameters"])}),
    )
