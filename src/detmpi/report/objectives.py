"""Which runs minimise the same function."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from detmpi.config import OPTIONS, Config
from detmpi.data.options import identity as data_identity
from detmpi.formatting import counted
from detmpi.options import Affects
from detmpi.problems import catalogue as problems
from detmpi.store.reader import Result, Run

DEFAULTS = {entry.name: entry.default for entry in fields(Config)}
_OF_PROBLEMS = {entry.name for entry in fields(problems.ProblemOptions)}
# Seeds are pooled, and a problem says itself which of the job's options are its own.
OBJECTIVE_OPTIONS = [
    name
    for name, option in OPTIONS.items()
    if option.affects is Affects.OBJECTIVE and name != "seed"
    if option.sweep or name not in _OF_PROBLEMS
]
_SAME_START = 1e-5  # relative; gradients in single precision differ by less


def option_of(result: Result, run: Run, name: str) -> Any:
    """None where it does not apply. A file from before the option counts as its default."""
    of_job = DEFAULTS[name] if OPTIONS[name].sweep else result.config.get(name, DEFAULTS[name])
    value = run.attributes.get(name, of_job)
    return tuple(value) if isinstance(value, list) else None if value != value else value


def objective_of(result: Result, run: Run) -> dict[str, Any]:
    return {
        **data_identity(result.data, result.config),
        **problems.identity(result.config),
        **{name: option_of(result, run, name) for name in OBJECTIVE_OPTIONS},
    }


@dataclass
class Objective:
    """The runs on one objective. Each seed partitions the rows anew, so f differs a little."""

    facts: dict[str, Any]
    runs: list[tuple[Result, Run]] = field(default_factory=list)
    starts: dict[int, tuple[float, float]] = field(default_factory=dict)  # f and ‖∇f‖², by seed
    least_losses: dict[int, float] = field(default_factory=dict)  # by seed

    @classmethod
    def of(cls, result: Result, run: Run) -> Objective:
        loss, seed = run["loss"], run.attributes["seed"]
        least = np.min(loss, initial=np.inf, where=np.isfinite(loss))
        # A loss may fall without end, and that is no minimum.
        seen = {seed: loss[0] if run.status == "diverged" else least}
        start = {seed: (loss[0], run["grad_norm2"][0])}
        return cls(objective_of(result, run), [(result, run)], start, seen)

    def differences(self, other: Objective) -> list[str]:
        """The facts that differ. Two functions may share all, so first values are compared too."""
        names = self.facts | other.facts
        if differing := [n for n in names if self.facts.get(n) != other.facts.get(n)]:
            return differing
        same = all(
            np.allclose(self.starts[seed], start, _SAME_START, atol=0, equal_nan=True)
            for seed, start in other.starts.items()
            if seed in self.starts
        )
        return [] if same else ["its first loss or gradient"]

    def join(self, other: Objective) -> None:
        self.runs += other.runs
        self.starts |= other.starts
        for seed, loss in other.least_losses.items():
            self.least_losses[seed] = min(loss, self.least_losses.get(seed, np.inf))

    @property
    def minimum(self) -> float | None:
        """f*, if the problem knows it."""
        return problems.declaration(self.facts["problem"]).least_loss

    def title(self) -> str:
        result, facts = self.runs[0][0], self.facts
        name = result.data.get("name") or result.data.get("source")
        parts = [name, counted(facts["clients"], "client")]
        if problems.declaration(facts["problem"]).targets:
            parts += [problems.title(result.config), f"λ = {facts['reg'] or 0:g}"]
        if facts["partition"] not in ("shuffle", "none", None):
            parts.append(facts["partition"])
        if facts["scale"] != "none":
            parts.append(f"{facts['scale']} scaled")
        return ", ".join(filter(None, parts))


def objectives(results: Sequence[Result]) -> list[Objective]:
    """A file's seeds are joined first, so that they stay together."""
    return _joined(
        objective
        for result in results
        for objective in _joined(Objective.of(result, run) for run in result.runs.values())
    )


def _joined(some: Iterable[Objective]) -> list[Objective]:
    by_facts: dict[tuple[Any, ...], list[Objective]] = defaultdict(list)
    for objective in some:
        alike = by_facts[tuple(objective.facts.items())]
        if same := next((other for other in alike if not other.differences(objective)), None):
            same.join(objective)
        else:
            alike.append(objective)
    return [objective for alike in by_facts.values() for objective in alike]


def titles(found: Sequence[Objective]) -> list[str]:
    """A different title for each objective."""
    first: dict[str, Objective] = {}
    for objective in found:
        title = objective.title()
        if title in first:
            differing = ", ".join(first[title].differences(objective))
            differing = differing.replace("sha256", "its data")
            title += f" ({objective.runs[0][0].path}, which differs in {differing})"
        if title in first:
            title += f" #{len(first) + 1}"
        first[title] = objective
    return list(first)
