"""One run as the result file will hold it. On the server."""

import json
from functools import partial
from math import nan
from typing import Any

import numpy as np

from detmpi.core.arrays import Array
from detmpi.data.shards import Shards
from detmpi.run import growth
from detmpi.run.rounds.history import History
from detmpi.run.setup.objectives import Objective
from detmpi.run.setup.steps import Steps
from detmpi.run.spec import RunSpec
from detmpi.store.schema import SECONDS, Node
from detmpi.store.spool import Series

SEARCHED_SHAPE = "checkpoint/shape"


class RunRecord:
    def __init__(
        self,
        spec: RunSpec,
        objective: Objective,
        steps: Steps,
        test: Shards | None,
        marks: dict[str, Any],
        series: Series,
        earlier: Node | None,
    ) -> None:
        """`earlier` is the stored part of a resumed run. `series` then holds its rounds."""
        self._spec, self._objective, self._step = spec, objective, steps.of(spec)
        self._searched_shape = steps.searched_shape(spec)
        self._marks, self._earlier = marks, earlier
        self.first, self._costs_before = len(series), series.cost_totals.copy()
        self.stored = earlier.arrays if earlier else {}
        score = partial(objective.problem.test_metrics, test)
        is_trial = marks.get("tuning") == "trial"
        self.history = History(
            spec, steps.shape(spec), series, score, is_trial, objective.input_sizes
        )
        if earlier:
            self.history.restore(earlier.arrays)

    def node(self, totals: Array, more: dict[str, Array], allocation: int) -> Node:
        """`totals` has a row for each rank: set-up's three costs, wall time, observed bytes.

        `more` holds the timeline, and the method's state if that is kept.
        """
        has_state = any(path.startswith("checkpoint/") for path in more)
        arrays = self._totals(totals) | self.history.arrays(has_state) | more
        if self._searched_shape is not None and has_state:
            arrays[SEARCHED_SHAPE] = self._searched_shape
        if self.history.ended:
            arrays = growth.as_ended(arrays)
        spans = self.stored["allocations"].tolist() if self._earlier else []
        arrays["allocations"] = np.array([*spans, [allocation, len(totals), self.first]])
        arrays["rows_per_client"] = self._objective.rows_per_client
        return Node(self._attributes() | self._marks, arrays, self.history.series)

    def _totals(self, totals: Array) -> dict[str, Any]:
        """A resumed run repeats its set-up, but is charged for the first alone."""
        series, before = self.history.series, self.stored

        def padded(values: Any) -> Array:
            return np.pad(values, (0, series.ranks - len(values)))

        seconds, uplink, downlink, wall, observed = map(padded, totals.T)
        wall += padded(before.get("loop_seconds", []))
        observed += padded(before.get("observation/uplink", []))
        return {
            "setup/seconds": padded(before.get("setup/seconds", seconds)),
            "setup/uplink": padded(before.get("setup/uplink", uplink)).astype(np.int64),
            "setup/downlink": padded(before.get("setup/downlink", downlink)).astype(np.int64),
            "setup/client_bytes": before.get("setup/client_bytes", self._step.client_bytes),
            "setup/round_trips": before.get("setup/round_trips", self._step.round_trips),
            "loop_seconds": wall,
            "observation/seconds": (wall - series.cost_totals[:, SECONDS].sum(axis=1)).clip(0),
            "observation/uplink": observed.astype(np.int64),
        }

    def _attributes(self) -> dict[str, Any]:
        spec, step, series = self._spec, self._step, self.history.series
        spent = (series.cost_totals - self._costs_before)[:, SECONDS].sum(axis=1).max()
        largest = spec.step_multiplier * max(spec.layer_multipliers or [1])
        return {
            **{name: nan if value is None else value for name, value in spec.items()},
            "parameters": json.dumps(dict(spec.parameters)),
            "max_rounds": spec.rounds,
            "rounds": len(series) - 1,
            "status": self.history.status,
            "seconds": spent + (self._earlier.attributes["seconds"] if self._earlier else 0),
            "momentum": nan,
            **step.constants,
            "gamma": step.gamma * spec.step_multiplier,
            "step_geomean": step.gamma * spec.step_multiplier * self.history.shape_geomean,
            "step_over_proven": step.over_proven * largest,
            **({"step_caveat": step.caveat} if step.caveat else {}),
            "bounded": step.bounded,
        }
