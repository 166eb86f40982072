"""The server's account of one run: its series, and whether it is over."""

from collections.abc import Callable
from typing import Any

import numpy as np

from detmpi.core.arrays import Floats
from detmpi.core.operators import Explicit
from detmpi.core.quality import gradient_left
from detmpi.core.randomness import Purpose, stream, uniforms
from detmpi.run.rounds.observer import Block, is_scored
from detmpi.run.spec import RunSpec
from detmpi.store.schema import OBSERVED, SCALED_NORM, TALLIES, VALUES
from detmpi.store.spool import Series

# Of the loss, in units of max(|f(x⁰)|, 1). A trial that rises that far will not win.
DIVERGED_RISE, DROPPED_TRIAL_RISE = 1e3, 10
_NORM, _SCALED, *_TALLIES = map(VALUES.index, ("grad_norm2", SCALED_NORM, *TALLIES))


class History:
    """Cuts a run at the very round that ended it, so results do not depend on the blocks."""

    def __init__(
        self,
        spec: RunSpec,
        shape: Explicit,
        series: Series,
        score: Callable[[Floats], dict[str, float]],
        is_trial: bool,
        input_sizes: Floats | None,
    ) -> None:
        """`input_sizes`, of badly scaled data, are those of the column that each weight meets."""
        self._scaling = None if input_sizes is None else input_sizes**-2.0
        self._rise = DROPPED_TRIAL_RISE if is_trial else DIVERGED_RISE
        self.spec, self.series, self._score = spec, series, score
        self._scores: dict[int, dict[str, float]] = {}
        self._shape, self.shape_geomean = shape, shape.geomean()
        self._sampling = stream(spec.seed, Purpose.SAMPLED_ITERATE, spec.repeat)
        self.status = "interrupted"
        self.x = self.x_sampled = self._sampled_next = np.empty(0)
        self.first = np.empty(0)

    def add(self, block: Block) -> None:
        start = len(self.series)
        gradients = block.gradients
        observed = np.full((len(VALUES), len(gradients)), np.nan)
        norms = in_step_norm = np.vecdot(gradients, gradients)
        if not self._shape.is_identity:
            in_step_norm = np.vecdot(gradients, self._shape.apply(gradients)) / self.shape_geomean
        observed[: len(OBSERVED)] = block.losses, norms, in_step_norm
        if self._scaling is not None:
            observed[_SCALED] = gradients**2 @ self._scaling
        values = np.full((len(block.iterates), len(VALUES)), np.nan)  # if a round is not observed
        values[block.observed], values[:, _TALLIES] = observed.T, block.tallies
        if start == 0:
            self.first = values[0]
            self._sampled_next = block.iterates[0]
        kept = self._judge(values, block, start)
        self.series.append(values[:kept], block.costs[:kept])
        self.x = block.iterates[kept - 1]
        self._sample(block.iterates[:kept], start)
        self._scores |= {k: found for k, found in block.scores.items() if k < start + kept}

    @property
    def ended(self) -> bool:
        return self.status != "interrupted"

    def arrays(self, goes_on: bool) -> dict[str, Any]:
        """With what a checkpoint needs, if the run `goes_on` now or later."""
        arrays: dict[str, Any] = {"x": self.x, "x_sampled": self.x_sampled}
        if self._scores:
            scores = self._scores | {len(self.series) - 1: self._score(self.x)}
            arrays["test_round"] = list(scores)
            for name in scores[0]:
                arrays[f"test_{name}"] = [metrics.get(name, np.nan) for metrics in scores.values()]
        if goes_on:
            arrays["checkpoint/sampled_next"] = self._sampled_next
        return arrays

    def restore(self, arrays: dict[str, Any]) -> None:
        self.first, self._sampled_next = self.series.first_values, arrays["checkpoint/sampled_next"]
        paths = [path for path in arrays if path.startswith("test_") and path != "test_round"]
        self._scores = {
            int(k): {path.removeprefix("test_"): arrays[path][index] for path in paths}
            for index, k in enumerate(arrays.get("test_round", ()))
            if is_scored(int(k))
        }

    def _judge(self, values: Floats, block: Block, start: int) -> int:
        """Set the status, and tell how many of these rounds belong to the run."""
        ceiling = self.first[0] + self._rise * max(abs(self.first[0]), 1)
        diverged = values[:, 0] > ceiling
        diverged[block.observed] |= ~np.isfinite(values[block.observed, : len(OBSERVED)]).all(
            axis=1
        )
        norms = [_NORM] if np.isnan(self.first[_SCALED]) else [_NORM, _SCALED]
        converged = gradient_left(values[:, norms], self.first[norms]) <= (self.spec.target or -1)
        if (ended := diverged | converged).any():
            index = int(ended.argmax())
            self.status = "diverged" if diverged[index] else "converged"
            return index + 1
        if start + len(values) > self.spec.rounds:
            self.status = "finished"
        return len(values)

    def _sample(self, iterates: list[Floats], start: int) -> None:
        """Reservoir sampling. The draw is among x⁰ … x^(K−1), so the newest iterate waits."""
        counts = np.arange(start, start + len(iterates)) + 1
        chosen = np.flatnonzero(uniforms(self._sampling, len(iterates), start) * counts < 1)
        earlier = chosen[chosen < len(iterates) - 1]
        self.x_sampled = iterates[earlier[-1]] if len(earlier) else self._sampled_next
        self._sampled_next = iterates[chosen[-1]] if len(chosen) else self.x_sampled
