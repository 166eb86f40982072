"""Search for step multipliers and parameters, with the same number of trials for every method."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from detmpi.comm.group import Group
from detmpi.core.options import Values
from detmpi.core.quality import is_clearly_worse
from detmpi.core.state import Parameter
from detmpi.run.progress import Progress
from detmpi.run.setup.runs import Setup
from detmpi.run.spec import RunSpec
from detmpi.store.run_result import RunResult
from detmpi.store.schema import layer_multipliers, multipliers

FIRST_STRIDE = 2.0  # in powers of two
Point = tuple[float, ...]  # log₂ of each layer's multiplier, then of each parameter's
_CONVERGED, _FINISHED, _DIVERGED = range(3)  # from best to worst
# A trial that converged, yet lowered the loss by less than this share, has stalled. Too long a step
# does that to a network: its units die, and the gradient is then zero.
_STALLED_BELOW = 0.1
Train = Callable[[str, RunSpec, dict[str, Any]], None]  # a run's name, spec and tuning attributes


def tune(
    name: str,
    setup: Setup,
    train: Train,
    results: dict[str, RunResult],
    group: Group,
    progress: Progress,
) -> None:
    """Train each trial as a run of its own, and give the best one the run's name.

    Call it on all ranks. Only the server has `results`, to which `train` adds.
    """
    spec = setup.specs[name]

    def run(number: int, point: Point) -> Trial:
        trial, tried = f"{name},trial={number}", _scaled(spec, point)
        if trial in results and _as_tuned(tried, results[trial].attributes) != tried:
            del results[trial]  # an earlier search made it at another point
        if not group.share(trial in results and results[trial].has_ended):
            train(trial, tried, {"tuning": "trial", "tuned_run": name, "trial": number})
        return group.on_server(lambda: Trial.of(results[trial]))

    layers = len(setup.first.problem.layers) if spec.shape == "layerwise" else 1
    winner = search(run, layers, cast(int, setup.config.tune), len(spec.tuned.split()))
    if group.is_server:
        best = results.pop(f"{name},trial={winner.trial}")
        tuning_tags = {"tuning": "winner", "tuning_at_edge": winner.at_edge}
        results[name] = replace(best, attributes=best.attributes | tuning_tags)
        _announce(name, winner, best.attributes, progress)


def repeat(
    name: str, spec: RunSpec, tuned: str, train: Train, results: dict[str, RunResult], group: Group
) -> None:
    """Train a further repeat with what tuning found for the run named `tuned`."""
    winner = group.on_server(lambda: results[tuned].attributes)
    train(name, _as_tuned(spec, winner), {"tuning": "repeat"})


def _announce(name: str, winner: Winner, attributes: dict[str, Any], progress: Progress) -> None:
    scales, parameters = multipliers(attributes), json.loads(attributes["parameters"])
    found = "".join(f", with {n}={parameters[n]:.4g}" for n in attributes["tuned"].split())
    progress.say(f"{name}: the best of {winner.trials} trials scales the step by {scales}{found}")
    if winner.at_edge:
        progress.warn(f"{name}: the winner lies at the edge of what was tried; raise --tune")


class Trial(NamedTuple):
    """What the search needs to know of a run."""

    status: str
    rounds: int
    first_loss: float
    least_loss: float
    loss: float  # where it met the target, or else the mean over its last tenth of the rounds
    target: float

    @classmethod
    def of(cls, run: RunResult) -> Trial:
        status, rounds, losses = run.status, run.attributes["rounds"], run.series.column("loss")
        last = losses[-1:] if status == "converged" else losses[-1 - rounds // 10 :]
        if status == "diverged":  # a loss may fall without end, and that is no minimum
            return cls(status, rounds, losses[0], losses[0], np.inf, np.nan)
        # A loss is NaN where its round was not observed.
        least, mean = float(np.nanmin(losses)), float(np.nanmean(last))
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
        """Where to look next from here, in order: 1 is a longer step, and -1 a shorter one."""
        if self.status == "diverged":
            return (-1,)
        has_stalled = self.first_loss - self.loss < _STALLED_BELOW * abs(self.first_loss)
        return (-1, 1) if self.status == "converged" and has_stalled else (1, -1)


class Winner(NamedTuple):
    trial: int
    trials: int  # fewer than the budget, if the search could go no finer
    at_edge: bool  # whether it is the furthest that was tried along some axis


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
    all_layers = axes[:layers].sum(axis=0)
    directions = [all_layers, *axes] if layers > 1 else list(axes)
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


def _scaled(spec: RunSpec, point: Point) -> RunSpec:
    """The spec with the multipliers and parameters of this point."""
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


def _as_tuned(spec: RunSpec, trial: dict[str, Any]) -> RunSpec:
    """The spec with the multipliers and parameters of the trial whose attributes these are."""
    return spec.replace(
        step_multiplier=trial["step_multiplier"],
        layer_multipliers=layer_multipliers(trial),
        parameters=Values({**spec.parameters, **json.loads(trial["parameters"])}),
    )
